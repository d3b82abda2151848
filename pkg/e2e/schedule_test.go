package e2e

import (
	"strings"
	"testing"
)

func TestAShortJobSuspendsADemotedOne(t *testing.T) {
	for _, policy := range []string{"mlfq", "mlfq-strict"} {
		t.Run(policy, func(t *testing.T) {
			c := startCluster(t, "--ncpus", "1")
			c.qmgr("set sched policy = "+policy, `set sched quanta = "200ms,1h"`)
			long := c.sh("echo $$ > pid; " + until("finish-long") + "; echo long >> order")
			c.awaitFile("pid", "\n")
			c.eventually("the long job is demoted", func() bool { return strings.Contains(c.run("tracejob", long), "feedback level 1") })
			// The short job must not use up its own quantum while the test looks.
			c.qmgr(`set sched quanta = "30m,1h"`)

			short := c.sh(until("finish-short")+"; echo short >> order", "-l", "walltime=10:00")
			contains(t, "comment", c.await(long, "S")["comment"], "to let "+short+" run")
			c.await(short, "R")
			pid := nodePIDs(c, "pid", 1)[0]
			c.eventually("the long job's process is stopped", func() bool { return nodeState(pid) == "T" })

			c.touch("finish-long")
			c.kill("sched1")
			c.touch("finish-short")
			c.finish(short, 0)
			equal(t, "run_count", c.finish(long, 0)["run_count"], "1")
			equal(t, "the order of finishing", c.read("order"), "short\nlong\n")
		})
	}
}

func TestEveryWaitingJobSaysWhy(t *testing.T) {
	c := startCluster(t)
	c.qmgr("create queue stopped queue_type=Execution, enabled=True")
	running := c.sh(until("go"), "-l", "ncpus=3")
	c.await(running, "R")
	for want, options := range map[string][]string{
		"Not Running: Insufficient amount of resource: ncpus (R: 2 A: 1 T: 4)":       {"-l", "ncpus=2"},
		"Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 4 T: 4)":    {"-l", "ncpus=99"},
		"Can Never Run: Insufficient amount of resource: mem (R: 1tb A: 8gb T: 8gb)": {"-l", "mem=1tb"},
		"Not Running: Queue not started.":                                            {"-q", "stopped"},
		"Not Running: Job is held":                                                   {"-h"},
		"Not Running: Job is waiting for afterok:" + running:                         {"-W", "depend=afterok:" + number(running)},
		"Not Running: Job is waiting for its Execution_Time, Fri":                    {"-a", "210001010000"},
	} {
		contains(t, "the comment", c.job(c.sh("true", options...))["comment"], want)
	}
	c.run("pbsnodes", "-o", "node1")
	contains(t, "the comment", c.job(c.sh("true"))["comment"], "1 of 1 nodes down or offline")
	c.touch("go")
}

func TestDependenciesThroughTheCommands(t *testing.T) {
	c := startCluster(t)
	first := c.sh(until("go")+"; exit $PBS_ARRAY_INDEX", "-J", "0-1")
	onSubjob := c.sh("true", "-W", "depend=afterok:"+number(first)+"[0]")
	onAll := c.sh("true", "-W", "depend=afterok:"+first)
	behindDropped := c.sh("true", "-W", "depend=afterany:"+onAll)
	cleanUp := c.sh("true", "-W", "depend=afternotok:"+first+",afterok:"+onSubjob)
	equal(t, "Hold_Types", c.job(onAll)["Hold_Types"], "s")
	contains(t, "the array's depend", c.job(first)["depend"], "beforeok:"+onAll)
	c.refuses(206, "names no known job", "qsub", "-W", "depend=afterok:999", "--", "/bin/true")

	c.kill("server1")
	c.touch("go")
	c.finish(first, 1)
	c.finish(cleanUp, 0)
	for id, why := range map[string]string{onAll: first + " ended with Exit_status 1", behindDropped: onAll + " never ran"} {
		job := c.await(id, "F")
		equal(t, "Exit_status", job["Exit_status"], "")
		contains(t, "the comment", job["comment"], why)
		contains(t, "tracejob", c.run("tracejob", id), why)
	}
}

func TestAnArrayOfAMillion(t *testing.T) {
	c := startCluster(t)
	array := c.sh("echo $PBS_ARRAY_INDEX >> ran; "+until("go"), "-J", "1-1000000%2", "-o", "/dev/null", "-j", "oe")
	c.awaitFile("ran", "1\n")
	c.awaitFile("ran", "2\n")
	job := c.job(array)
	equal(t, "counts", job["array_state_count"], "Queued:999998 Running:2 Exiting:0 Expired:0")
	contains(t, "the comment", job["comment"], "max_run_subjobs = 2")
	equal(t, "the last subjob", c.job(number(array) + "[1000000]")["job_state"], "Q")
	c.refuses(3, "1000000", "qsub", "-J", "0-1000000", "--", "/bin/true")

	c.run("qdel", number(array)+"[4-1000000]")
	c.touch("go")
	equal(t, "counts", c.finish(array, 1)["array_state_count"], "Queued:0 Running:0 Exiting:0 Expired:1000000")
	equal(t, "subjobs that ran", len(strings.Fields(c.read("ran"))), 3)
}

func TestHistoryEndsWithItsDuration(t *testing.T) {
	c := startCluster(t)
	job := c.sh("true")
	c.finish(job, 0)
	c.refuses(35, "Job has finished", "qstat", job)
	c.qmgr("set server job_history_duration = 1")
	c.eventually("the job is purged", func() bool { return c.try("qstat", "-x", job).status == 153 })
	equal(t, "the listing", c.run("qstat", "-x"), "")

	c.qmgr("set server job_history_enable = False")
	c.refuses(36, "not configured to maintain job history", "qstat", "-x")
	equal(t, "a blocking qsub's status without history", c.try("qsub", "-W", "block=true", "--", "/bin/sh", "-c", "exit 4").status, 4)
}
