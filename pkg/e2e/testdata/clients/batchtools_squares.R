# Sums squares in an array of four subjobs, and prints the sum, the states that
# batchtools saw and each task's log.
library(batchtools)
options(batchtools.verbose = FALSE, batchtools.progress = FALSE)

registry <- makeRegistry("registry", conf.file = NA)
registry$cluster.functions <- makeClusterFunctionsTORQUE("torque.tmpl")

# A task waits for the file "go", so that qselect has something to list.
squares <- function(first) {
  while (!file.exists("go")) Sys.sleep(0.05)
  cat("task", first, "ran in", Sys.getenv("PBS_JOBID"), "\n")
  sum(seq(first, 100, by = 4)^2)
}
tasks <- batchMap(squares, first = 1:4)
tasks$chunk <- 1L
submitJobs(tasks, resources = list(walltime = 600L, memory = 1024L, chunks.as.arrayjobs = TRUE))

# The test's node has room for two subjobs at a time.
while (nrow(findRunning()) < 2L) Sys.sleep(0.1)
states <- rep(c("running", "queued"), c(nrow(findRunning()), nrow(findQueued())))
invisible(file.create("go"))
stopifnot(waitForJobs(sleep = 0.5, stop.on.error = TRUE, stop.on.expire = TRUE))

cat(jsonlite::toJSON(auto_unbox = TRUE, list(
  version = format(packageVersion("batchtools")),
  sum = reduceResults(`+`),
  jobs = getJobTable()$batch.id,
  states = states,
  logs = vapply(tasks$job.id, function(id) paste(getLog(id), collapse = "\n"), "")
)))
