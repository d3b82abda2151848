package e2e

import (
	"regexp"
	"testing"
)

// raceBehind queues a like job for each user while the blocker has the only
// CPU, and returns their names in the order in which the jobs then ran.
// Deleting the blocker keeps it out of its owner's history.
func (c *cluster) raceBehind(blocker string, users ...string) string {
	var jobs []string
	for _, user := range users {
		jobs = append(jobs, c.as(user).sh("umask 0; id -un >> order"))
	}
	c.run("qdel", blocker)
	for _, job := range jobs {
		c.finish(job, 0)
	}
	return c.read("order")
}

func TestAHeavyUsersJobYieldsToALightUsers(t *testing.T) {
	c := startCluster(t, "--ncpus", "1")
	blocker := c.as("daemon").sh(until("never"))
	c.await(blocker, "R")
	held := c.as("daemon").sh("true")
	contains(t, "the reason", c.run("qstat", "--why", held), "user daemon has 100% of recent usage")
	c.run("qdel", held)
	equal(t, "the order", c.raceBehind(blocker, "daemon", "bin"), "bin\ndaemon\n")
}

func TestSharesFromAResourceGroupFileHold(t *testing.T) {
	c := startCluster(t, "--ncpus", "1")
	c.run("pbsfs", "--load", c.write("resource_group", resourceGroup))
	// daemon has used more than bin, but less than its 75%. sys has no shares.
	c.run("pbsfs", "-s", "daemon", "60000")
	c.run("pbsfs", "-s", "bin", "40000")
	blocker := c.sh(until("never"))
	c.await(blocker, "R")
	equal(t, "the order", c.raceBehind(blocker, "sys", "bin", "daemon"), "daemon\nbin\nsys\n")
}

func TestUsageAndPredictionsSurviveARestart(t *testing.T) {
	c := startCluster(t)
	c.qmgr("set sched fairshare_decay_time = 36500d", "set sched fairshare_usage_res = 1000*ncpus*walltime")
	c.finish(c.sh("sleep 0.1"), 0)
	c.qmgr("set queue workq started = False")
	again := c.sh("sleep 0.1")
	prediction := func() (line string) {
		c.eventually("a prediction", func() bool {
			line = regexp.MustCompile(`about \S+, going by earlier jobs`).FindString(c.run("qstat", "--why", again))
			return line != ""
		})
		return line
	}
	predicted, usage := prediction(), c.run("pbsfs")
	equal(t, "a usage of at least 100 in "+usage, regexp.MustCompile(`Usage: \d{3}`).MatchString(usage), true)
	// After a crash they may come from the log, and after a stop from the state file.
	for _, restart := range []func(){func() { c.kill("server1") }, func() { c.stop(); c.start() }} {
		restart()
		equal(t, "the usage", c.run("pbsfs"), usage)
		equal(t, "the prediction", prediction(), predicted)
	}
}

func TestAJobOverASoftLimitGivesWay(t *testing.T) {
	c := startCluster(t, "--ncpus", "2")
	greedy, modest := c.as("daemon"), c.as("bin")
	c.qmgr("set server max_run_soft = [u:PBS_GENERIC=1]")
	both := []string{greedy.sh(until("end"), "-l", "mem=100mb"), greedy.sh(until("end"), "-l", "mem=100mb")}
	for _, job := range both {
		c.await(job, "R")
	}
	third := greedy.sh("true", "-l", "mem=100mb")
	contains(t, "the reason", c.run("qstat", "--why", third), "max_run_soft of the server is 1 for user daemon (2 running, 1 asked for)")
	newcomer := modest.sh(until("go"), "-l", "mem=100mb")
	c.await(newcomer, "R")
	states := func() string { return c.job(both[0])["job_state"] + c.job(both[1])["job_state"] }
	if got := states(); got != "RS" && got != "SR" {
		t.Fatalf("the jobs over the limit are in states %s, want one suspended", got)
	}
	c.touch("go")
	c.finish(newcomer, 0)
	c.eventually("the suspended job to resume", func() bool { return states() == "RR" })
	c.touch("end")
	c.finish(third, 0)
}
