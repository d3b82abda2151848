package e2e

import (
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func TestAKilledJobIsToldWhy(t *testing.T) {
	c := startCluster(t)
	contains(t, "pbsnodes", c.run("pbsnodes", "node1"), "containment = ")
	greedy := c.sh("dd if=/dev/zero bs=100M count=1 2>/dev/null | sleep 300", "-l", "select=2:mem=16mb", "-e", "greedy")
	contains(t, "the comment", c.finish(greedy, -27)["comment"], "exceeded resource mem")
	contains(t, "stderr", c.read("greedy"), "=>> PBS: job killed: mem ", "exceeded limit 32768kb")

	id := c.sh("echo up; sleep 300", "-o", "up", "-e", "deleted")
	c.awaitFile("up", "up")
	c.run("qdel", id)
	contains(t, "the comment", c.finish(id, 271)["comment"], "terminated by "+c.user+"@")
	contains(t, "stderr", c.read("deleted"), "=>> PBS: job killed: deleted by "+c.user+"@")
}

func TestNodesThatShareAMachineDoNotPin(t *testing.T) {
	c := startCluster(t, "--nodes", "2", "--ncpus", "1")
	c.finish(c.sh("env -u OMP_NUM_THREADS nproc", "-o", "cpus"), 0)
	equal(t, "the job's CPUs", strings.TrimSpace(c.read("cpus")), strconv.Itoa(runtime.NumCPU()))
}
