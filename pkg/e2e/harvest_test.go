package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// workstation makes node1 one whose only device is a file, and returns the
// means to say whether its owner is at work.
func (c *cluster) workstation(mode string) (owner func(atWork bool)) {
	device := c.write("tty1", "")
	owner = func(atWork bool) {
		at := time.Now()
		if !atWork {
			at = at.Add(-2 * time.Hour)
		}
		must(c.t, os.Chtimes(device, at, at))
	}
	owner(true)
	c.siteNode(siteSetting("harvest", mode), siteSetting("harvest_idle", "1h"), "harvest_load = 0", fmt.Sprintf("harvest_devices = [%q]", c.work+"/tty*"))
	contains(c.t, "the node", c.awaitNode("node1", "busy"), "its owner is using it: there was keyboard, mouse or terminal input")
	return owner
}

func (c *cluster) awaitStopped(pid string, stopped bool) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("process %s is stopped: %v", pid, stopped), func() bool {
		status, err := os.ReadFile("/proc/" + pid + "/status")
		must(c.t, err)
		return strings.Contains(string(status), "T (stopped)") == stopped
	})
}

func TestAWorkstationYieldsToItsOwnerWithOrWithoutAServer(t *testing.T) {
	c := startCluster(t)
	owner := c.workstation("suspend")
	id := c.sh("echo $$ > pid; exec sleep 1000")
	equal(t, "the state while the owner works", c.job(id)["job_state"], "Q")
	owner(false)
	c.awaitFile("pid", "\n")
	pid := strings.TrimSpace(c.read("pid"))
	owner(true)
	contains(t, "the comment", c.await(id, "S")["comment"], "its owner is using it")
	c.awaitStopped(pid, true)
	owner(false)
	c.await(id, "R")
	c.awaitStopped(pid, false)

	thaw := c.freeze("server1")
	owner(true)
	c.awaitStopped(pid, true)
	owner(false)
	c.awaitStopped(pid, false)
	thaw()
	c.run("qdel", id)
	equal(t, "the runs", c.finish(id, 271)["run_count"], "1")
}

func TestAWorkstationRequeuesWhatMayBeRerun(t *testing.T) {
	c := startCluster(t)
	owner := c.workstation("requeue")
	owner(false)
	again, once := c.sh("echo up > again; "+until("go")), c.sh("echo up > once; "+until("go"), "-r", "n")
	c.awaitFile("again", "up")
	c.awaitFile("once", "up")
	owner(true)
	c.await(again, "Q")
	c.await(once, "S")
	c.touch("go")
	owner(false)
	equal(t, "the runs", c.finish(again, 0)["run_count"]+c.finish(once, 0)["run_count"], "21")
}

func TestLoadThatIsNoJobsShowsTheOwnerAtWork(t *testing.T) {
	c := startCluster(t)
	c.siteNode(siteSetting("harvest", "suspend"), "harvest_load = 0.02", "harvest_devices = []")
	spinner := c.command("/bin/sh", "-c", "while :; do :; done")
	must(t, spinner.Start())
	defer spinner.Wait()         //nolint:errcheck // it is killed
	defer spinner.Process.Kill() //nolint:errcheck // it never ends by itself
	contains(t, "the node", c.awaitNode("node1", "busy"), "other programs have kept its CPUs busy")
}

func TestAWorkstationVouchesForNobody(t *testing.T) {
	c := startCluster(t)
	if got := c.try("pbsserver", "token", "--workstation", "--admin"); got.status == 0 || !strings.Contains(got.stderr, "leave out --admin") {
		t.Errorf("a token for a workstation with managers: %+v", got)
	}
	desk, user := c.joinNode("desk", "--workstation"), c.as("daemon")
	id := user.sh("qsub -- /bin/true 2> refusal", "-l", "select=1:host=desk")
	c.finish(id, 159)
	contains(t, "a job's qsub", c.read("refusal"), "workstation desk speaks for no user")
	desk.refuses(159, "speaks for no user", "qstat")
}
