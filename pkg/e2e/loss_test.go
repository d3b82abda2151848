package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/conf"
)

// firstRunWaits is a job whose first run notes its pid and waits for "go", and
// whose later ones exit with 3.
func firstRunWaits(name string) string {
	return "[ -e " + name + " ] && exit 3; echo $$ > " + name + "; " + until("go") + "; exit 5"
}

// onFarNode starts jobs on a node of the test's own, and kills its pbsmom.
// node1 stays free for the jobs that run again.
func onFarNode(c *cluster, jobs ...[]string) (far *host, ids []string) {
	c.t.Helper()
	far = c.joinNode("far")
	c.qmgr("set node far resources_available.ncpus = 8")
	c.run("pbsnodes", "-o", "node1")
	for i, options := range jobs {
		ids = append(ids, c.sh(firstRunWaits("pid"+strconv.Itoa(i)), options...))
		c.awaitFile("pid"+strconv.Itoa(i), "\n")
		c.eventually("the run has been sampled", func() bool { return c.job(ids[i])["session_id"] != "" })
	}
	c.run("pbsnodes", "-r", "node1")
	far.signal(syscall.SIGKILL)
	c.awaitNode("far", "down")
	return far, ids
}

func (c *cluster) lives(pidFile string) bool {
	return exists("/proc/" + strings.TrimSpace(c.read(pidFile)))
}

func TestASilentNodeKeepsItsJobsAndDeliversTheirResults(t *testing.T) {
	c := startCluster(t)
	far, ids := onFarNode(c, nil)
	contains(t, "the comment", c.await(ids[0], "R")["comment"], "node far is not connected, and may still be running it")
	c.kill("server1")
	c.touch("go")
	c.eventually("the job has ended", func() bool { return !c.lives("pid0") })
	c.await(ids[0], "R")
	far.launch()
	equal(t, "runs", c.finish(ids[0], 5)["run_count"], "1")
}

func TestANodeThatIsDeclaredDeadKillsItsRunsWhenItReturns(t *testing.T) {
	c := startCluster(t)
	c.refuses(1, "is connected", "pbsnodes", "--dead", "node1")
	far, ids := onFarNode(c, nil, []string{"-r", "n"})
	c.run("pbsnodes", "--dead", "far")
	equal(t, "runs", c.finish(ids[0], 3)["run_count"], "2")
	contains(t, "the comment", c.finish(ids[1], -4)["comment"], "node far was declared dead by "+c.user)
	far.launch()
	c.eventually("the superseded runs are killed", func() bool { return !c.lives("pid0") && !c.lives("pid1") })
	c.finish(ids[0], 3)
	contains(t, "the node", c.awaitNode("far", "free"), "resources_assigned.ncpus = 0")
}

func TestANodeThatReturnsWithoutItsRuns(t *testing.T) {
	c := startCluster(t)
	far, ids := onFarNode(c, nil, []string{"-r", "n"})
	// As after a new installation: the folder is gone, and its supervisor kills the jobs.
	must(t, os.RemoveAll(far.folder))
	c.eventually("the runs are gone", func() bool { return !c.lives("pid0") && !c.lives("pid1") })
	c.refuses(223, "--replace", "pbsmom", "join", c.token(), "--dir", far.folder, "--name", "far")
	c.await(ids[0], "R")
	c.joinNode("far", "--replace")
	equal(t, "runs", c.finish(ids[0], 3)["run_count"], "2")
	contains(t, "the comment", c.finish(ids[1], -4)["comment"], "node far came back without the run")
}

func TestASilentNodesRunIsGivenUpOnceItsWalltimeIsOver(t *testing.T) {
	c := startCluster(t)
	c.qmgr("set queue workq kill_delay = 0")
	_, ids := onFarNode(c, nil, []string{"-l", "walltime=10"})
	c.finish(ids[1], 3)
	contains(t, "tracejob", c.run("tracejob", ids[1]), "node far stayed silent until the walltime was over")
	equal(t, "the first run outlived its walltime", c.lives("pid1"), false)

	c.await(ids[0], "R")
	c.qmgr("set server node_fail_requeue = 5")
	c.finish(ids[0], 3)
	contains(t, "tracejob", c.run("tracejob", ids[0]), "silent for node_fail_requeue, 00:00:05")
}

func TestAFrozenNodeIsMarkedDownAndComesBack(t *testing.T) {
	c := startCluster(t)
	thaw := c.freeze("mom1")
	job := c.sh("echo ran >> runs", "-r", "n")
	c.await(job, "R")
	c.awaitNode("node1", "down")
	c.run("pbsnodes", "--dead", "node1")
	c.finish(job, -4)
	// The order to start the job still waits in the node's connection.
	thaw()
	c.finish(c.sh("true"), 0)
	equal(t, "the job that was given up ran", exists(filepath.Join(c.work, "runs")), false)
}

// joinBrokenNode adds a node that starts no job until the folder "scratch" is back.
func (c *cluster) joinBrokenNode(name string) {
	c.t.Helper()
	node := c.joinNode(name)
	node.signal(syscall.SIGTERM)
	settings, err := conf.ReadMom(node.folder)
	must(c.t, err)
	settings.Scratch = filepath.Dir(c.write("scratch/file", ""))
	must(c.t, settings.Write(node.folder))
	node.launch()
	c.awaitNode(name, "free")
	must(c.t, os.RemoveAll(settings.Scratch))
}

func TestANodeThatCannotStartJobsGoesOffline(t *testing.T) {
	c := startCluster(t)
	c.joinBrokenNode("far")
	equal(t, "runs", c.finish(c.sh("exit 5"), 5)["run_count"], "4")
	contains(t, "the node", c.awaitNode("far", "offline"), "3 jobs in a row failed to start", "TMPDIR")
}
