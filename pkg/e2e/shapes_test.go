package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// starred is the select of the best candidate in a table.
func starred(t *testing.T, told string) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^ +\* (\S+) `).FindStringSubmatch(told)
	if match == nil {
		t.Fatalf("no candidate is the best in\n%s", told)
	}
	return match[1]
}

func TestAFlexibleJobTakesTheWidthThatEndsSooner(t *testing.T) {
	c := startCluster(t, "--ncpus", "4")
	const script = "#!/bin/sh\n#PBS -S /bin/sh\n#PBS -l select=1:ncpus=1-4:mpiprocs=1-4,walltime=1:00:00\necho $NCPUS $(wc -l < $PBS_NODEFILE) > $PBS_O_WORKDIR/$PBS_JOBNAME\n"
	equal(t, "the best on an idle node", starred(t, c.script(script, "--dry-run")), "1:ncpus=4:mpiprocs=4")
	wide := c.finish(c.script(script, "-N", "wide"), 0)
	equal(t, "what the wide job saw", c.read("wide"), "4 4\n")
	equal(t, "its select", wide["Resource_List.select"], "1:ncpus=4:mpiprocs=4")
	equal(t, "its walltime", wide["Resource_List.walltime"], "01:00:00")
	c.finish(c.script(script, "-N", "thrifty", "-W", "objective=least"), 0)
	equal(t, "what the job that uses least saw", c.read("thrifty"), "1 1\n")

	// Two CPUs now end sooner than four in ten hours.
	long := c.sh(until("go"), "-l", "ncpus=2,walltime=10:00:00")
	c.await(long, "R")
	c.finish(c.script(script, "-N", "narrow"), 0)
	equal(t, "what the narrow job saw", c.read("narrow"), "2 2\n")
	contains(t, "an ordinary job's dry run", c.script("true\n", "--dry-run", "-l", "ncpus=4"), "Candidates", "* 1:ncpus=4")

	// Four in ten hours end sooner than two that take forty.
	patient := c.sh("true", "-l", "select=1:ncpus=2|1:ncpus=4|1:ncpus=8,walltime=40:00:00|1:00:00|1:00:00")
	c.eventually("the reason", func() bool { return strings.Contains(c.job(patient)["comment"], "waits for select=1:ncpus=4") })
	contains(t, "the note", c.job(patient)["shapes_note"], "shape select=1:ncpus=8 is dropped", "ncpus")
	equal(t, "the best for the waiting job", starred(t, c.run("qstat", "--why", patient)), "1:ncpus=4")
	c.refuses(166, "a deadline is promised for one shape", "qalter", "-W", "deadline=+99:00:00", patient)
	altered := c.sh("true", "-l", "ncpus=4", "-h", "-N", "altered")
	c.run("qalter", "-l", "select=1-4,walltime=1:00:00", "-W", "objective=least", altered)
	c.run("qrls", altered)
	equal(t, "the CPUs of the altered job", c.finish(altered, 0)["Resource_List.ncpus"], "1")
	c.touch("go")
	equal(t, "the walltime of the job that waited", c.finish(patient, 0)["Resource_List.walltime"], "01:00:00")
}

func TestTheHookRulesOnEachShape(t *testing.T) {
	c := startCluster(t, "--ncpus", "4")
	hook := c.write("hook", `#!/bin/sh
case $(cat) in
*'"ncpus":4'*) echo '{"reject": "four is too many"}';;
*'"ncpus":3'*) echo '{"resources": {"walltime": "30:00"}}';;
esac`)
	must(t, os.Chmod(hook, 0o755))
	c.qmgr("set server submit_hook = " + hook)
	job := c.sh("true", "-h", "-l", "ncpus=2-4,walltime=2:00:00")
	contains(t, "the note", c.job(job)["shapes_note"], "ncpus=4 is dropped", "four is too many")
	c.refuses(32, "four is too many", "qalter", "-l", "select=4:ncpus=1|1:ncpus=4", job)
	c.run("qalter", "-l", "ncpus=1-4", job)
	equal(t, "the shapes", c.job(job)["shapes"], "1:ncpus=1|1:ncpus=2|1:ncpus=3")
	c.run("qrls", job)
	ran := c.finish(job, 0)
	equal(t, "the shape that ran", ran["Resource_List.ncpus"]+" "+ran["Resource_List.walltime"], "3 00:30:00")
}
