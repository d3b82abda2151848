package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestBackfillingAndTheStoryOfAWaitingJob(t *testing.T) {
	c := startCluster(t, "--ncpus", "2")
	c.qmgr("set sched policy = easy")
	first := c.sh(until("go"), "-l", "walltime=1:00:00")
	c.await(first, "R")
	wide := c.sh("true", "-l", "ncpus=2,walltime=10:00")
	long := c.sh("true", "-l", "walltime=2:00:00")
	c.finish(c.sh("true", "-l", "walltime=30:00"), 0)
	c.eventually("a reason and an estimate", func() bool {
		job := c.job(long)
		return strings.Contains(job["comment"], "conflict with top job "+wide+", which is to have 2 CPUs by") && job["estimated.start_time"] != ""
	})
	contains(t, "the estimate", c.job(wide)["estimated.exec_vnode"], "(node1:ncpus=2)")

	told := c.run("qstat", "--why", wide)
	for _, part := range []string{"1 of 2 in line, under policy easy", "on node1; no job behind it may put that off", "ncpus: (R: 2 A: 1 T: 2)", first + " ("} {
		contains(t, "the story", told, part)
	}
	var story pbs.Story
	if err := json.Unmarshal([]byte(c.run("qstat", "--why", "-F", "json", long)), &story); err != nil {
		t.Fatal(err)
	}
	equal(t, "the place", story.Prospect.Place, 2)
	c.refuses(153, "Unknown Job Id 99", "qstat", "--why", "99")
	array := c.sh("true", "-h", "-J", "1-2")
	contains(t, "the stories", c.run("qstat", "--why", array, strings.Replace(array, "[]", "[2]", 1)), "[2].head (STDIN) is held")

	// The short job backfills only if the policy lets it.
	c.qmgr("set sched policy = fcfs")
	short := c.sh("true", "-l", "walltime=30:00")
	c.eventually("the reason under fcfs", func() bool {
		return strings.Contains(c.job(short)["comment"], "job "+wide+", which needs 2 CPUs, came first")
	})
	c.qmgr("set sched policy = easy")
	c.finish(short, 0)
	c.touch("go")
	c.finish(wide, 0)
	c.finish(long, 0)
}

func TestAnExpressJobSuspendsOrRequeuesAnother(t *testing.T) {
	c := startCluster(t, "--ncpus", "1", "--mem", "8gb")
	c.qmgr("create queue now queue_type = Execution, enabled = True, started = True, Priority = 150", "set sched preempt_order = SR")
	old := c.sh("echo started >> starts; "+until("end"), "-l", "mem=4gb")
	c.awaitFile("starts", "started\n")
	small := c.sh(until("small"), "-q", "now", "-l", "mem=1gb")
	c.await(old, "S")
	contains(t, "the story", c.run("qstat", "--why", old), small+" (")
	c.touch("small")
	c.await(old, "R")
	c.finish(c.sh("true", "-q", "now", "-l", "mem=6gb"), 0)
	c.touch("end")
	equal(t, "the runs", c.finish(old, 0)["run_count"], "2")
}

func TestAJobThatOutlivesItsTrialRunsAgainLater(t *testing.T) {
	c := startCluster(t, "--ncpus", "1")
	c.qmgr("set sched quanta = 1s, trial_run = 1s")
	old := c.sh(until("end"), "-l", "walltime=1:00:00")
	c.await(old, "R")
	tried := c.sh(until("end"), "-l", "walltime=2:00:00")
	c.eventually("the end of the trial", func() bool { return strings.Contains(c.run("tracejob", tried), "outlived its trial run") })
	c.await(old, "R")
	c.touch("end")
	equal(t, "the runs of the old job", c.finish(old, 0)["run_count"], "1")
	equal(t, "the runs of the new job", c.finish(tried, 0)["run_count"], "2")
}
