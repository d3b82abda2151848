package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/conf"
)

func TestCommandsRideThroughChangesOfLeader(t *testing.T) {
	c := startCluster(t, "--servers", "3", "--nodes", "2")
	through := c.sh("echo start; " + until("go") + "; echo end; exit 42")
	c.await(through, "R")
	waited := make(chan result)
	go func() { waited <- c.try("qstat", "--wait", through) }()
	b := startBurst(c)
	for range 2 {
		b.advance(5)
		c.kill(c.awaitVoters(3).Leader)

		b.advance(5)
		frozen := c.awaitVoters(3).Leader
		thaw := c.freeze(frozen, "sched"+strings.TrimPrefix(frozen, "server"))
		b.advance(5)
		c.finish(c.sh("true", "-o", "/dev/null", "-e", "/dev/null"), 0)
		thaw()

		b.advance(5)
		leader := c.host(c.awaitVoters(3).Leader)
		handOvers := strings.Count(leader.log(), "handed the lead over")
		must(t, syscall.Kill(c.pid(filepath.Base(leader.folder)), syscall.SIGTERM))
		c.eventually("the lead is handed over", func() bool { return strings.Count(leader.log(), "handed the lead over") > handOvers })
	}
	b.advance(5)
	b.end()
	c.touch("go")
	b.verify()
	equal(t, "qstat --wait", (<-waited).status, 1)
	c.finish(through, 42)
	equal(t, "the output of the job that ran through it all", c.read("STDIN.o"+number(through)), "start\nend\n")
	for _, server := range c.awaitVoters(3).Servers {
		c.host(server.Name).finish(through, 42)
	}
}

func TestWithoutAQuorumCommandsFailAndJobsGoOn(t *testing.T) {
	c := startCluster(t, "--servers", "3")
	c.qmgr("set server node_fail_requeue = 2")
	job := c.sh("echo $$ > pid; "+until("go")+"; exit 5", "-l", "walltime=600")
	c.awaitFile("pid", "\n")
	survivor := c.host(c.status().Leader)
	thaw := c.freeze(slices.DeleteFunc([]string{"server1", "server2", "server3"}, func(name string) bool { return name == filepath.Base(survivor.folder) })...)
	survivor.awaitLog("no longer leading")
	c.host("login1").eventually("the login node has noticed", func() bool { return strings.Contains(c.try("qstat").stderr, "no server leads") })

	statusDone := make(chan result)
	go func() { statusDone <- survivor.try("pbsserver", "status") }()
	refused := c.try("qsub", "--", "/bin/true")
	contains(t, "qsub", refused.stderr, "cannot connect to server head", "more than half of the servers must be running")
	if refused.status == 0 || strings.Contains(refused.stderr, "may have taken effect") {
		t.Errorf("qsub: %+v", refused)
	}
	status := <-statusDone
	equal(t, "the status of pbsserver status", status.status, 1)
	contains(t, "pbsserver status", status.stdout, "leader: none", filepath.Base(survivor.folder))

	c.touch("go")
	c.eventually("the job has ended", func() bool { return !exists("/proc/" + strings.TrimSpace(c.read("pid"))) })
	thaw()
	c.awaitVoters(3)
	equal(t, "runs", c.finish(job, 5)["run_count"], "1")
	equal(t, "the next id", c.sh("true"), "1.head")
}

// joinServer adds a server, with a scheduler, beside the first one's address.
func (c *cluster) joinServer(name string) *host {
	c.t.Helper()
	h := c.host(name, "pbsserver", "run")
	c.run("pbsserver", "join", c.token("--role", "server"), "--dir", h.folder, "--name", name, "--address", freeAddress(c.t))
	h.launch()
	c.host(name, "pbssched").launch()
	return h
}

func TestEveryServerCanBeReplaced(t *testing.T) {
	c := startCluster(t)
	login := c.joinNode("gate", "--role", "login", "--admin").cluster
	job := login.sh(until("go") + "; exit 5")
	login.await(job, "R")
	login.refuses(179, "only server with a vote", "pbsserver", "remove", "--server", "server1")
	second, third := c.joinServer("second"), c.joinServer("third")
	login.awaitVoters(3)

	third.signal(syscall.SIGKILL)
	login.refuses(179, "no quorum", "pbsserver", "remove", "--server", "second")
	login.refuses(223, "remove --server third", "pbsserver", "join", login.token("--role", "server"), "--dir", filepath.Join(c.dir, "again"), "--name", "third", "--address", freeAddress(t))
	login.run("pbsserver", "remove", "--server", "third")
	third.launch()
	equal(t, "the exit status of a removed server", third.exitStatus(), 4)

	// A server whose store is lost must not come back with an empty one.
	must(t, os.RemoveAll(filepath.Join(third.folder, "data")))
	third.launch()
	equal(t, "the exit status without a store", third.exitStatus(), 1)
	must(t, os.RemoveAll(third.folder))
	login.joinServer("third")
	login.awaitVoters(3)

	login.run("pbsserver", "remove", "--server", "server1")
	login.awaitVoters(2)
	second.signal(syscall.SIGTERM)
	second.launch()
	// The node was told of no server but the first when it joined.
	settings, err := conf.ReadMom(filepath.Join(c.dir, "mom1"))
	must(t, err)
	equal(t, "configured servers", len(settings.Servers), 1)
	c.kill("mom1")
	c.touch("go")
	equal(t, "runs", login.finish(job, 5)["run_count"], "1")
	login.finish(login.sh("exit 6"), 6)
}
