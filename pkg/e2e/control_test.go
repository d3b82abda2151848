package e2e

import (
	"strconv"
	"strings"
	"testing"
)

// idleForTest is shell code for a job that runs until it is stopped. Jobs outlive
// the daemons, so it also ends once the test has removed its folder.
const idleForTest = `while [ -d "$PBS_O_WORKDIR" ]; do sleep 0.1; done`

// startLooping submits a job that runs setup and then goes on until it is
// ended, and waits until setup is done.
func (c *cluster) startLooping(setup string, options ...string) string {
	c.t.Helper()
	id := c.sh(setup+`; echo >"$PBS_JOBID.ready"; `+idleForTest, options...)
	c.awaitFile(id+".ready", "\n")
	return id
}

// deleteAndAwait frees the CPUs of jobs that a test is done with.
func (c *cluster) deleteAndAwait(ids ...string) {
	c.t.Helper()
	c.run("qdel", append([]string{"-W", "0"}, ids...)...)
	for _, id := range ids {
		c.await(id, "F")
	}
}

func TestQdel(t *testing.T) {
	c := startCluster(t)
	t.Run("a waiting job", func(t *testing.T) {
		c := c.in(t)
		job := c.sh("true", "-h")
		c.run("qdel", "-m", "wrong input", "-Wsuppress_email=-1", number(job))
		deleted := c.job(job)
		equal(t, "state and Exit_status", deleted["job_state"]+deleted["Exit_status"], "F")
		contains(t, "comment", deleted["comment"], "wrong input")
		c.refuses(35, "qdel: Job has finished "+job+"\n", "qdel", job)
		c.run("qdel", "-x", job)
		c.refuses(153, "Unknown Job Id", "qstat", "-x", job)
	})
	t.Run("a running job", func(t *testing.T) {
		c := c.in(t)
		c.qmgr("set queue workq kill_delay = 3600")
		meek, stubborn := c.startLooping(":"), c.startLooping(`trap 'echo TERM >got' TERM`)
		c.run("qdel", meek, stubborn)
		c.finish(meek, 271)
		c.awaitFile("got", "TERM")
		equal(t, "the state during kill_delay", c.job(stubborn)["job_state"], "R")
		c.run("qdel", "-W", "0", stubborn)
		c.finish(stubborn, 265)
	})
	t.Run("by force", func(t *testing.T) {
		c := c.in(t)
		for _, flag := range []string{"-p", "-Wforce"} {
			job := c.startLooping(`trap '' TERM`)
			c.run("qdel", flag, job)
			equal(t, "the state after "+flag, c.job(job)["job_state"], "F")
		}
	})
	t.Run("subjobs", func(t *testing.T) {
		c := c.in(t)
		array := c.sh("true", "-h", "-J", "1-9")
		c.run("qdel", subjobOf(array, 1), subjobOf(array, "3-4"))
		c.run("qdel", "-t", "6,8-9", array)
		c.lists("qstat -Jtc", subjobOf(array, 2), subjobOf(array, 5), subjobOf(array, 7))
		c.refuses(55, "Request invalid for finished array subjob "+subjobOf(array, 1), "qdel", subjobOf(array, 1))
		c.deleteAndAwait(array)
	})
	t.Run("every operand is tried", func(t *testing.T) {
		c := c.in(t)
		one, two := c.sh("true", "-h"), c.sh("true", "-h")
		c.refuses(153, "qdel: illegally formed job identifier: x\nqdel: Unknown Job Id 999.head\n", "qdel", "x", one, "999", two)
		c.lists("qstat")
		c.refuses(1, "Unknown Job Id", "qdel", "999", "x")
	})
	t.Run("100000 operands", func(t *testing.T) {
		c := c.in(t)
		job := c.sh("true", "-h")
		var ids []string
		for seq := range 99_999 {
			ids = append(ids, strconv.Itoa(100_000+seq))
		}
		got := c.try("qdel", append(ids, job)...)
		equal(t, "failures", strings.Count(got.stderr, "Unknown Job Id"), len(ids))
		c.lists("qstat")
	})
	t.Run("all", func(t *testing.T) {
		c := c.in(t)
		c.run("qdel", "all")
		c.sh("true", "-W", "depend=afterok:"+c.sh("true", "-h"))
		c.sh("true", "-h", "-J", "1-5")
		c.run("qdel", "all")
		c.lists("qstat")
	})
	t.Run("other users' jobs", func(t *testing.T) {
		c := c.in(t)
		other := c.as("daemon")
		mine, theirs := c.sh("true", "-h"), other.sh("true", "-h")
		other.refuses(159, "qdel: Unauthorized Request  "+mine+"\n", "qdel", mine)
		c.with("USER=daemon", "LOGNAME=daemon").run("qdel", "all")
		c.lists("qstat", theirs)
		c.run("qdel", theirs)
	})
}

func TestControlOfWaitingJobs(t *testing.T) {
	c := startCluster(t)
	c.qmgr("create queue short queue_type=Execution, resources_max.walltime=60, enabled=True")
	t.Run("qhold and qrls", func(t *testing.T) {
		c := c.in(t)
		job := c.sh("true", "-q", "short")
		c.run("qhold", job)
		c.run("qhold", "-h", "os", job)
		equal(t, "Hold_Types", c.await(job, "H")["Hold_Types"], "uos")
		c.run("qrls", job)
		c.run("qrls", job)
		equal(t, "Hold_Types", c.await(job, "H")["Hold_Types"], "os")
		c.run("qrls", "-hso", job)
		equal(t, "state", c.job(job)["job_state"], "Q")
		array := c.sh("true", "-q", "short", "-J", "1-2")
		c.refuses(156, "qhold: Invalid request", "qhold", subjobOf(array, 1))
		c.deleteAndAwait(job, array)
		c.refuses(35, "qhold: Job has finished", "qhold", job)
	})
	t.Run("qmove and qorder", func(t *testing.T) {
		c := c.in(t)
		one, two, running := c.sh("true", "-h"), c.sh("true", "-h"), c.startLooping(":")
		c.run("qorder", one, two)
		c.lists("qstat", two, one, running)
		c.run("qmove", "short@head", one)
		c.lists("qstat short", one)
		c.run("qorder", one, two)
		c.lists("qstat short", two)
		c.refuses(170, "Unknown queue", "qmove", "nowhere", one)
		c.refuses(168, "qmove: Request invalid for state of job "+running, "qmove", "short", running)
		c.refuses(168, "qorder: Request invalid for state of job "+one+" or "+running+"\n", "qorder", one, running)
		c.refuses(153, "Unknown Job Id 999.head", "qorder", one, "999")
		c.deleteAndAwait(one, two, running)
	})
	t.Run("queue switches", func(t *testing.T) {
		c := c.in(t)
		c.run("qstop", "@head")
		job := c.sh("true")
		c.run("qdisable", "workq@head", "short")
		c.refuses(173, "Queue is not enabled", "qsub", "--", "/bin/true")
		contains(t, "comment", c.job(job)["comment"], "Queue not started")
		c.refuses(2, "qstart: Unknown queue nowhere", "qstart", "nowhere", "workq")
		c.finish(job, 0)
		c.run("qenable", "@head")
		contains(t, "qstat -q", c.run("qstat", "-q"), " E R\n", " E S\n")
	})
	t.Run("rights", func(t *testing.T) {
		c := c.in(t)
		other := c.as("daemon")
		mine, theirs := c.sh("true", "-q", "short"), other.sh("true", "-h", "-l", "walltime=120")
		for _, args := range [][]string{{"qhold", mine}, {"qrls", mine}, {"qmove", "workq", mine}, {"qorder", theirs, mine}, {"qhold", "-ho", theirs}, {"qterm"}} {
			other.refuses(159, "Unauthorized Request", args[0], args[1:]...)
		}
		other.refuses(188, "violates queue", "qmove", "short", theirs)
		for _, name := range []string{"qstart", "qstop", "qenable", "qdisable"} {
			other.refuses(2, name+": Unauthorized Request  workq", name, "workq")
		}
		other.refuses(2, "qrun: Unauthorized Request", "qrun", theirs)
		c.qmgr("set server operators = daemon@*")
		other.run("qhold", "-ho", mine)
		other.refuses(159, "Unauthorized Request", "qhold", "-hs", mine)
		other.run("qstop", "short")
	})
}

func TestControlOfRunningJobs(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	c.qmgr("create queue stopped queue_type=Execution, enabled=True")
	t.Run("qsig", func(t *testing.T) {
		c := c.in(t)
		job := c.startLooping(`trap 'echo usr1 >>signals' USR1`)
		for sent, name := range []string{"USR1", "SIGUSR1", "10"} {
			c.run("qsig", "-s", name, job)
			c.awaitFile("signals", strings.Repeat("usr1\n", sent+1))
		}
		c.run("qsig", "-s", "SIGNULL", job)
		c.refuses(165, "qsig: Unknown/illegal signal name", "qsig", "-s", "NOISE", job)
		for _, prefix := range []string{"", "admin-"} {
			c.run("qsig", "-s", prefix+"suspend", job)
			c.await(job, "S")
			equal(t, "maintenance after "+prefix+"suspend", strings.Contains(c.run("pbsnodes", "-l"), "maintenance"), prefix != "")
			c.run("qsig", "-s", prefix+"resume", job)
			c.await(job, "R")
		}
		c.run("qsig", job)
		c.finish(job, 271)
		c.refuses(168, "qsig: Request invalid for state of job", "qsig", c.sh("true", "-h"))
	})
	t.Run("qmsg", func(t *testing.T) {
		c := c.in(t)
		job := c.startLooping(":", "-o", "out", "-e", "err")
		c.run("qmsg", "one", job)
		c.awaitFile("err", "one\n")
		c.run("qmsg", "-O", "two $HOME", job)
		c.awaitFile("out", "two $HOME\n")
		c.run("qmsg", "-EO", "three", job)
		c.awaitFile("err", "one\nthree\n")
		c.awaitFile("out", "three\n")
		equal(t, "the output file", c.read("out"), "two $HOME\nthree\n")
		c.deleteAndAwait(job)
	})
	t.Run("qrerun", func(t *testing.T) {
		c := c.in(t)
		job, once := c.startLooping("echo run >>runs"), c.startLooping(":", "-r", "n")
		c.run("qrerun", job)
		c.awaitFile("runs", "run\nrun\n")
		c.run("qrerun", "-W", "force", job)
		c.awaitFile("runs", "run\nrun\nrun\n")
		equal(t, "run_count", c.job(job)["run_count"], "3")
		c.refuses(190, "qrerun: job is not rerunnable "+once, "qrerun", once)
		c.deleteAndAwait(job, once)
	})
	t.Run("qrun", func(t *testing.T) {
		c := c.in(t)
		plain := c.sh("true", "-q", "stopped")
		c.run("qrun", "-a", plain)
		c.finish(plain, 0)
		job := c.sh(idleForTest, "-q", "stopped", "-l", "select=2:ncpus=2:mem=1gb")
		c.refuses(2, "chunk 2 of "+job+" does not ask for ncpus=3", "qrun", "-H", "(node2:ncpus=2)+(node1:ncpus=3)", job)
		c.refuses(2, "Unknown node", "qrun", "-H", "(node9)", job)
		c.run("qrun", "-H", "(node2:ncpus=2:mem=1048576kb)+(node1)", job)
		equal(t, "exec_host", c.await(job, "R")["exec_host"], "node2/0*2+node1/0*2")
		c.refuses(2, "qrun: Request invalid for state of job "+job, "qrun", job)
		c.run("qrerun", job)
		c.await(job, "Q")
		c.run("qrun", "-H", "-", job)
		equal(t, "exec_host after -H -", c.await(job, "R")["exec_host"], "node2/0*2+node1/0*2")
		c.deleteAndAwait(job)
	})
	t.Run("rights", func(t *testing.T) {
		c := c.in(t)
		other := c.as("daemon")
		mine, theirs := c.startLooping(":"), other.startLooping(":")
		for _, args := range [][]string{{"qsig", mine}, {"qmsg", "hello", mine}, {"qrerun", theirs}, {"qsig", "-s", "suspend", theirs}} {
			other.refuses(159, "Unauthorized Request", args[0], args[1:]...)
		}
		other.run("qsig", "-s", "KILL", theirs)
		c.finish(theirs, 265)
		c.deleteAndAwait(mine)
	})
}

func TestQterm(t *testing.T) {
	for manner, want := range map[string]string{"quick": "1 R", "delay": "2 R", "immediate": "2 F"} {
		t.Run(manner, func(t *testing.T) {
			c := startCluster(t)
			rerunnable, once := c.startLooping(":"), c.startLooping(":", "-r", "n")
			c.refuses(162, "cannot connect to server elsewhere", "qterm", "elsewhere")
			daemons := []int{c.pid("server1")}
			args := []string{"-t", manner, "head"}
			if manner == "quick" {
				daemons, args = append(daemons, c.pid("sched1"), c.pid("mom1")), []string{"-s", "-m"}
			}
			c.run("qterm", args...)
			for _, pid := range daemons {
				c.eventually("the daemon has stopped", func() bool { return !exists("/proc/" + strconv.Itoa(pid)) })
			}
			c.refuses(255, "cannot connect to server head", "qstat")
			c.stop()
			c.start()
			c.eventually("the runs of one job and the state of the other are "+want, func() bool {
				return c.job(rerunnable)["run_count"]+" "+c.job(once)["job_state"] == want
			})
			c.await(rerunnable, "R")
			c.run("qdel", "all")
			c.await(rerunnable, "F")
			c.await(once, "F")
		})
	}
}
