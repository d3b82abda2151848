package e2e

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

var refusedForNow = pbs.ErrUnavailable.ExitStatus()

// promised submits commands that must be promised their deadline.
func (c *cluster) promised(commands, says string, options ...string) string {
	c.t.Helper()
	got := c.feed(commands, "qsub", append([]string{"-S", "/bin/sh"}, options...)...)
	contains(c.t, "what qsub says", got.stderr, "promised to end by ", says)
	if got.status != 0 || len(strings.Fields(got.stdout)) != 1 {
		c.t.Fatalf("qsub: %+v", got)
	}
	return strings.TrimSpace(got.stdout)
}

func TestADeadlineIsKeptOutOfTurnAndThroughAChangeOfLeader(t *testing.T) {
	c := startCluster(t, "--servers", "3", "--ncpus", "1")
	c.qmgr("set sched policy = fcfs")
	running := c.sh(until("go"), "-l", "walltime=10:00")
	c.await(running, "R")
	first := c.sh("echo first >> order", "-l", "walltime=10:00")
	endless := c.sh("echo endless >> order; "+until("never"), "-l", "walltime=10:00:00")
	urgent := c.promised("#PBS -W deadline=+30:00\ncd $PBS_O_WORKDIR; echo urgent >> order", "planned start ", "-l", "walltime=1:00")
	before := c.job(urgent)
	equal(t, "the state of the deadline", before["deadline_state"], "promised")
	contains(t, "the comment", before["comment"], "planned to start by "+before["deadline_plan.start_time"])

	leader := c.awaitVoters(3).Leader
	thaw := c.freeze(leader, "sched"+strings.TrimPrefix(leader, "server"))
	c.eventually("another server leads", func() bool { now := c.status().Leader; return now != leader && now != "" })
	// Only the promise stands in the way of this one.
	c.eventually("the new scheduler has its node", func() bool {
		return strings.Contains(c.try("qsub", "-l", "walltime=9:30", "-W", "deadline=+30:00", "--", "/bin/true").stderr, "promised: the earliest that can be kept")
	})
	for _, name := range []string{"deadline", "deadline_state", "deadline_plan.start_time", "estimated.exec_vnode"} {
		equal(t, name+" under the new leader", c.job(urgent)[name], before[name])
	}
	thaw()

	c.touch("go")
	equal(t, "the state of the deadline", c.finish(urgent, 0)["deadline_state"], "met")
	c.finish(first, 0)
	c.awaitFile("order", "endless")
	equal(t, "the order", c.read("order"), "first\nurgent\nendless\n")
	c.run("qdel", endless)
}

func TestDeadlinesAreNegotiated(t *testing.T) {
	c := startCluster(t, "--ncpus", "1")
	mailer, inbox := mailtest.Sendmail(t, "true")
	c.qmgr("set server mailer = "+mailer, "set sched suspension = False")
	running := c.sh(until("go"), "-l", "walltime=1:00:00")
	c.await(running, "R")
	impossible := []string{"-l", "walltime=10:00", "-W", "deadline=+20:00", "--", "/bin/true"}
	c.refuses(refusedForNow, "(-W deadline=+01:1", "qsub", impossible...)
	c.refuses(refusedForNow, "(-W deadline=+01:1", "qsub", append([]string{"--dry-run"}, impossible...)...)
	contains(t, "a dry run", c.run("qsub", "--dry-run", "-l", "walltime=1", "-W", "deadline=+2:00:00", "--", "/bin/true"), "deadline_plan.start_time")
	c.refuses(pbs.ErrInvalidRequest.ExitStatus(), "add -l walltime", "qsub", "-W", "deadline=+9:00:00", "--", "/bin/true")
	contains(t, "a malformed deadline", c.try("qsub", "-W", "deadline=soon", "--", "/bin/true").stderr, `deadline="soon": write +`)

	declining := c.console("qsub", impossible...)
	declining.expect("[y/N] ")
	declining.press("\r")
	equal(t, "the status after no", declining.exitStatus(), refusedForNow)
	accepting := c.console("qsub", impossible...)
	accepting.expect("the earliest that can be kept")
	accepting.expect("[y/N] ")
	accepting.press("y\r")
	accepting.expect("planned start")
	// No refusal has used up a number.
	const id = "1.head"
	accepting.expect(id)
	equal(t, "the status after yes", accepting.exitStatus(), 0)

	c.refuses(refusedForNow, "the earliest that can be kept", "qalter", "-l", "walltime=30:00", id)
	contains(t, "what qalter says", c.try("qalter", "-l", "walltime=30:00", "-W", "deadline=+2:00:00", id).stderr, id+": promised to end by ")
	c.run("pbsnodes", "-o", "node1")
	c.mailAbout(inbox, id, "Deadline at risk")
	contains(t, "the record", c.job(id)["deadline_state"], "at risk: ", "out of service")
	c.run("pbsnodes", "-r", "node1")
	c.eventually("the deadline is promised again", func() bool { return c.job(id)["deadline_state"] == "promised" })
	c.touch("go")
	equal(t, "the state of the deadline", c.finish(id, 0)["deadline_state"], "met")
}

func TestAPeerKeepsADeadlineThatHomeCannot(t *testing.T) {
	l := startLender(t, "daemon:daemon")
	// Once a job has gone over, home has heard of the peer's room.
	l.user.finish(l.user.sh("true"), 0)
	options := []string{"-l", "walltime=1:00", "-W", "deadline=+5:00"}
	id := l.user.promised("true", "it has started at b", options...)
	ended := l.user.finish(id, 0)
	equal(t, "the site and the state of the deadline", ended["exec_server"]+" "+ended["deadline_state"], "b met")

	l.b.qmgr("set sched deadlines = False")
	l.user.refuses(refusedForNow, "b was asked, and did not take the job", "qsub", append(options, "--", "/bin/true")...)
	equal(t, "the jobs that are left", strings.TrimSpace(l.user.run("qselect")), l.blocker)
}
