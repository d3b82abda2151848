package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

var twoNodes = []string{"-l", "select=2:ncpus=2:mpiprocs=2,place=scatter", "-j", "oe", "-o", "out"}

func sortedLines(text string) string {
	return strings.Join(slices.Sorted(strings.Lines(text)), "")
}

func TestPbsdshAndTheRemoteShells(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	c.refuses(1, "pbsdsh: not executing under PBS", "pbsdsh", "true")
	c.refuses(255, "pbs_tmrsh: not executing under PBS", "pbs_tmrsh", "node1", "true")
	c.write("job", `
		say='echo $PBS_VNODENUM $PBS_NODENUM $PBS_TASKNUM $PBS_JOBID $KEPT$LOCAL'; export LOCAL=local
		pbsdsh -- sh -c "$say" > all
		pbsdsh -u -s -- sh -c "$say" > unique
		pbsdsh -c 5 -- sh -c 'echo $PBS_VNODENUM' > copies
		pbsdsh -n 3 -- sh -c 'exit 3' 2> failed; echo $? >> failed
		pbsdsh -h node2 -- no-such-program 2> missing; echo $? >> missing
		pbsdsh -o -n 2 -- sh -c "cd $PWD; `+until("detached")+`; echo late" > late; touch detached
		head -c 3000000 /dev/urandom > bytes
		pbs_tmrsh node2 cat < bytes | cmp - bytes && echo same
		pbs_tmrsh node2 -n echo '$HOME; true'
		pbs_rsh -x node2 'echo $PBS_NODENUM' '>&2;' exit 7; echo $?
		pbs_rsh node2 "pbs_rsh node1 'echo back on \$PBS_NODENUM'"
		pbs_rsh node2 yes | head -n 1
		pbs_tmrsh node9 true; echo $?
		pbs_tmrsh node2 -l somebody true; echo $?
		while [ ! -s late ]; do sleep 0.05; done`)
	job := c.sh(". ./job", append(twoNodes, "-v", "KEPT=kept")...)
	c.finish(job, 0)
	equal(t, "all", sortedLines(c.read("all")), "0 0 00000002 0.head kept\n1 0 00000003 0.head kept\n2 1 00000004 0.head kept\n3 1 00000005 0.head kept\n")
	equal(t, "unique", c.read("unique"), "0 0 00000002 0.head kept\n2 1 00000003 0.head kept\n")
	equal(t, "copies", sortedLines(c.read("copies")), "0\n0\n1\n2\n3\n")
	equal(t, "failed", c.read("failed"), "pbsdsh: task 0x00000002 exit status 3\n3\n")
	contains(t, "missing", c.read("missing"), "on node2", "no-such-program", "127\n")
	contains(t, "the output", c.read("out"), "same\n$HOME; true\n1\n7\nback on 0\ny\n", `"node9" is not one of the job's nodes: node1, node2`+"\n255\n", "bad user")
}

func TestAJobIsSuspendedCountedAndKilledOnAllItsNodes(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	job := c.sh(`pbs_rsh node2 "cd $PWD; (setsid sleep 1000 & echo \$! > daemon) >/dev/null 2>&1; echo \$\$ > rank; while :; do echo >> ticks; done"`, twoNodes...)
	c.awaitFile("rank", "\n")
	c.eventually("the second node's CPU time counts", func() bool { return c.job(job)["resources_used.cput"] >= "00:00:01" })
	ticks := func() int64 {
		info, err := os.Stat(filepath.Join(c.work, "ticks"))
		must(t, err)
		return info.Size()
	}
	c.run("qsig", "-s", "suspend", job)
	var paused int64
	c.eventually("the rank stands still", func() bool {
		paused = ticks()
		c.finish(c.sh("sleep 0.2", "-l", "select=1:host=node2:ncpus=4"), 0)
		return ticks() == paused
	})
	c.run("qsig", "-s", "resume", job)
	c.eventually("the rank goes on", func() bool { return ticks() > paused })
	c.run("qdel", job)
	if used := c.await(job, "F")["resources_used.cput"]; used < "00:00:01" || c.lives("rank") || c.lives("daemon") {
		t.Errorf("the job used %s; its rank lives: %t, its daemon: %t", used, c.lives("rank"), c.lives("daemon"))
	}
}

func TestTasksOutlastTheDaemons(t *testing.T) {
	c := startCluster(t, "--nodes", "2", "--servers", "3")
	job := c.sh(`pbs_rsh node2 "cd $PWD; n=0; while [ ! -e go ]; do n=\$((n+1)); echo \$n; sleep 0.01; done; exit 5"`, twoNodes...)
	for _, victim := range []string{"mom2", c.status().Leader, "mom1"} {
		c.awaitFile("out", "\n")
		c.kill(victim)
		lines := strings.Count(c.read("out"), "\n")
		c.awaitFile("out", "\n"+strconv.Itoa(lines+5)+"\n")
	}
	c.touch("go")
	equal(t, "runs", c.finish(job, 5)["run_count"], "1")
	for i, line := range strings.Fields(c.read("out")) {
		if line != strconv.Itoa(i+1) {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
}

func TestAJobStartsOnAllItsNodesOrOnNone(t *testing.T) {
	c := startCluster(t)
	c.joinBrokenNode("sister")
	job := c.sh("echo ran >> runs", append(twoNodes, "-r", "n")...)
	c.awaitNode("sister", "offline")
	c.await(job, "Q")
	equal(t, "the script has run", exists(filepath.Join(c.work, "runs")), false)
	contains(t, "tracejob", c.run("tracejob", "-w", "500", job), "on node sister: the node cannot make TMPDIR")
	c.write("scratch/file", "")
	c.run("pbsnodes", "-r", "sister")
	c.finish(job, 0)
	equal(t, "runs", c.read("runs"), "ran\n")
}

func TestALostSister(t *testing.T) {
	c := startCluster(t)
	sister := c.joinNode("sister")
	c.qmgr("set node sister resources_available.ncpus = 8")
	again, once := c.sh(firstRunWaits("again"), twoNodes...), c.sh(firstRunWaits("once"), append(twoNodes, "-r", "n")...)
	c.awaitFile("again", "\n")
	c.awaitFile("once", "\n")
	sister.signal(syscall.SIGKILL)
	c.awaitNode("sister", "down")
	contains(t, "the comment", c.await(again, "R")["comment"], "node sister is not connected")
	c.run("pbsnodes", "--dead", "sister")
	contains(t, "the comment", c.finish(once, -14)["comment"], "node sister was declared dead")
	c.await(again, "Q")
	equal(t, "a first run lives", c.lives("again") || c.lives("once"), false)
	sister.launch()
	equal(t, "runs", c.finish(again, 3)["run_count"], "2")
}

func TestARankOverItsMemoryOnASister(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	const greedy = "pbs_rsh node2 'dd if=/dev/zero bs=200M count=1 2>/dev/null | %s'; %s"
	options := []string{"-l", "select=2:mem=64mb,place=scatter", "-j", "oe", "-o", "out"}
	patient := c.sh(fmt.Sprintf(greedy, "sleep 300", "sleep 300"), options...)
	contains(t, "the comment", c.finish(patient, -27)["comment"], "and exceeded resource mem on node node2")
	contains(t, "the output", c.read("out"), "=>> PBS: job killed: mem ", "exceeded limit 65536kb on node node2\n")

	if strings.Contains(c.run("pbsnodes", "node2"), "containment = tracking") {
		t.Skip("only the kernel kills a rank before its node has noticed")
	}
	for _, end := range []string{"exit 0", "exit 137"} {
		hasty := c.sh(fmt.Sprintf(greedy, "cat > /dev/null", end), options...)
		contains(t, "the comment", c.finish(hasty, -27)["comment"], "and exceeded resource mem on node node2")
	}
}

func TestTasksStartInTheFolderOfDashD(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	c.finish(c.sh("pbsdsh -u -- pwd", append(twoNodes, "-d", c.work)...), 0)
	equal(t, "the tasks' folders", c.read("out"), c.work+"\n"+c.work+"\n")

	c.joinBlindNode()
	c.run("pbsnodes", "-r", "node1")
	unseen := c.folder("unseen")
	c.finish(c.sh("pbsdsh -n 1 -- pwd", "-l", "select=1:host=node1+1:host=far", "-o", "out", "-d", unseen), 0)
	equal(t, "a node is in a folder that it lacks", c.read("out") == unseen+"\n", false)
}

func TestReleasingNodes(t *testing.T) {
	c := startCluster(t, "--nodes", "3")
	job := c.sh(`pbs_rsh node3 "cd $PWD; sleep 1000 >/dev/null 2>&1 & echo \$! > rank"
		pbs_release_nodes node1; pbs_release_nodes node3; cat $PBS_NODEFILE > nodes; pbs_rsh node3 true; `+until("go"),
		"-l", "select=3:ncpus=4", "-j", "oe", "-o", "out")
	c.finish(c.sh("true", "-l", "select=1:host=node3"), 0)
	equal(t, "the rank lives", c.lives("rank"), false)
	c.awaitFile("out", "not one of the job's nodes")
	contains(t, "the output", c.read("out"), "node1 runs the script")
	equal(t, "the node file", c.read("nodes"), "node1\nnode2\n")
	equal(t, "exec_host", c.await(job, "R")["exec_host"], "node1/0*4+node2/0*4")
	c.run("pbs_release_nodes", "-j", job, "-a")
	c.awaitNode("node2", "free")
	c.touch("go")
	c.finish(job, 0)
	equal(t, "free nodes", strings.Count(c.run("pbsnodes", "-a"), "resources_assigned.ncpus = 0"), 3)
}

func TestOnlyTheOwnerGetsIntoAJob(t *testing.T) {
	c := startCluster(t)
	c.run("pbsnodes", "-o", "node1")
	far := c.joinNode("far")
	owner, other := far.as("daemon"), c.as("bin")
	pam := func(user string, options ...string) result {
		return c.with("PAM_USER="+user).try("pbsmom", append([]string{"pam", "--dir", far.folder}, options...)...)
	}
	equal(t, "pam without a job", pam("daemon"), result{stderr: "pbsmom: daemon has no job running on this node: start one with qsub -I\n", status: 1})
	job := c.as("daemon").sh("echo $TMPDIR > scratch; " + until("go"))
	c.awaitFile("scratch", "\n")
	for user, want := range map[string]int{"daemon": 0, "root": 0, "bin": 1} {
		equal(t, "pam for "+user, pam(user).status, want)
	}
	equal(t, "pam for an allowed group", pam("bin", "--allow", "bin").status, 0)

	equal(t, "qshell", c.as("daemon").feed("echo $TMPDIR; id -un; exit 4", "qshell", job), result{stdout: c.read("scratch") + "daemon\n", status: 4})
	other.refuses(159, "only that user may enter it", "qshell", job, "true")
	c.refuses(159, "only that user may enter it", "qshell", job, "true")

	owner.refuses(196, "node far", "pbs_attach", "-j", job, "-p", strconv.Itoa(os.Getpid()))
	attached := owner.command("pbs_attach", "-j", job, "/bin/sh", "-c", "echo > attached; exec sleep 1000")
	must(t, attached.Start())
	c.awaitFile("attached", "\n")
	c.touch("go")
	c.finish(job, 0)
	contains(t, "the end of an attached process", attached.Wait().Error(), "signal")
	c.as("daemon").refuses(168, "it is not running", "qshell", job, "true")
}
