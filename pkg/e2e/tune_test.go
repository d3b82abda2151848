package e2e

import (
	"fmt"
	"strings"
	"testing"
)

func TestLearntRulesChangeTheOrderOfRealJobs(t *testing.T) {
	c := startCluster(t, "--ncpus", "4")
	// Each hour a wide job waits for a narrow one that is smaller, but much longer.
	var log strings.Builder
	for hour := range 100 {
		fmt.Fprintf(&log, "%d %d 0 200 1 -1 -1 1 200 -1 1 1 1 -1 -1 -1 -1 -1\n", 2*hour+1, 3600*hour)
		fmt.Fprintf(&log, "%d %d 0 60 4 -1 -1 4 60 -1 1 2 1 -1 -1 -1 -1 -1\n", 2*hour+2, 3600*hour)
	}
	lines := c.run("pbssched", "tune", c.write("site.swf", log.String()), "--nodes", "1:ncpus=4", "--budget", "16000")
	_, rule, _ := strings.Cut(strings.TrimSpace(lines), "\nset sched rules = ")
	contains(t, "the rule in\n"+lines, rule, " then ")
	c.succeeded(c.feed(lines, "qmgr"), "qmgr", nil)

	dump := c.run("qmgr", "-c", "print sched")
	c.qmgr("unset sched rules")
	c.succeeded(c.feed(dump, "qmgr"), "qmgr", nil)
	c.stop()
	c.start()
	equal(t, "the settings", c.run("qmgr", "-c", "print sched"), dump)

	race := func(file, why string) string {
		c.qmgr("set queue workq started = False")
		narrow := c.sh("echo narrow >> "+file, "-l", "ncpus=1,walltime=200")
		wide := c.sh("echo wide >> "+file, "-l", "ncpus=4,walltime=60")
		c.eventually("qstat --why to say "+why, func() bool { return strings.Contains(c.run("qstat", "--why", narrow, wide), why) })
		c.qmgr("set queue workq started = True")
		c.finish(narrow, 0)
		c.finish(wide, 0)
		return c.read(file)
	}
	equal(t, "the order with the rules", race("with", rule+" fits"), "wide\nnarrow\n")
	c.qmgr("unset sched rules")
	equal(t, "the order without", race("without", "under policy mlfq"), "narrow\nwide\n")
}
