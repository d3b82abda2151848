package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestMPI runs on the machines of the admin guide, each with its own network
// and processes, and none with ssh.
func TestMPI(t *testing.T) {
	flavours := []string{"openmpi", "mpich"}
	for _, flavour := range flavours {
		if _, err := exec.LookPath("mpicc." + flavour); err != nil {
			t.Skip("this needs Debian's libopenmpi-dev and libmpich-dev")
		}
	}
	g := openGuide(t)
	g.follow("A cluster of three machines", 4)
	g.follow("Adding and removing nodes", 1)
	for _, machine := range []string{"a", "b", "c"} {
		g.run(machine+"#", `printf '127.0.0.1 localhost\n10.0.0.1 a\n10.0.0.2 b\n10.0.0.3 c\n' > /etc/hosts`)
		// MPICH's transport looks for the machine's network in sysfs.
		g.run(machine+"#", "mkdir /run/sys && mount -n -t sysfs sysfs /run/sys && for dir in class/net devices/virtual/net; do mount -n --bind /run/sys/$dir /sys/$dir; done")
	}
	g.run("a#", "pbsnodes -o a; qmgr -c 'set node b,c resources_available.ncpus = 2'")
	for _, flavour := range flavours {
		if output, err := exec.Command("mpicc."+flavour, "-o", filepath.Join(g.dir, "home/alice", flavour), "testdata/mpi/ranks.c").CombinedOutput(); err != nil {
			t.Fatalf("mpicc.%s: %v\n%s", flavour, err, output)
		}
		launcher, err := filepath.EvalSymlinks("/usr/bin/mpirun." + flavour)
		must(t, err)
		must(t, os.Chmod(filepath.Join(g.dir, "home/alice", flavour), 0o755))
		submit := func(options, arguments string) string {
			// With one kernel beneath them, it would take the machines for one, and try shared memory.
			return g.run("alice@login$", fmt.Sprintf("echo %s ./%s %s | qsub -v 'UCX_TLS=\"tcp,self\"' -j oe -o out -l select=2:ncpus=2:mpiprocs=2 %s", launcher, flavour, arguments, options))
		}
		ranks := func() int {
			return strings.Count(g.run("b#", "cat /proc/*/comm; :")+"\n"+g.run("c#", "cat /proc/*/comm; :")+"\n", flavour+"\n")
		}

		id := submit("-W block=true || { cat out; false; }", "")
		var got []string
		for line := range strings.Lines(g.run("alice@login$", "cat out") + "\n") {
			if strings.HasPrefix(line, "rank") {
				got = append(got, line)
			}
		}
		slices.Sort(got)
		equal(t, flavour, strings.Join(got, ""), fmt.Sprintf("rank 0 on b in %s: sum 6\nrank 1 on b in %[1]s: sum 6\nrank 2 on c in %[1]s: sum 6\nrank 3 on c in %[1]s: sum 6\n", id))

		g.run("alice@login$", "rm out")
		id = submit("", "wait")
		g.await("alice@login$", "grep -c rank out", "4")
		// The ranks' way to the first node leads through these.
		g.stop("c", "pbsmom", "KILL")
		g.startAgain("c", "pbsmom")
		g.await("a#", "pbsnodes c", "     state = job-busy")
		equal(t, "ranks", ranks(), 4)
		g.run("alice@login$", "qdel "+id+"; qstat --wait "+id+"; :")
		equal(t, "ranks after qdel", ranks(), 0)
	}
}

func TestOpenMPIOnOneMachine(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	if _, err := exec.LookPath("mpicc.openmpi"); err != nil {
		t.Skip("this needs Debian's libopenmpi-dev")
	}
	if output, err := exec.Command("mpicc.openmpi", "-o", filepath.Join(c.work, "ranks"), "testdata/mpi/ranks.c").CombinedOutput(); err != nil {
		t.Fatalf("mpicc: %v\n%s", err, output)
	}
	for _, each := range []struct {
		request, options string
		ranks            int
	}{
		{"2:ncpus=2:mpiprocs=2,place=scatter", "", 4},
		{"2:ncpus=4:mpiprocs=1:ompthreads=4", "", 2},
		{"1:ncpus=3", "-np 3", 3},
	} {
		c.finish(c.sh("mpirun.openmpi --allow-run-as-root "+each.options+" ./ranks", "-l", "select="+each.request, "-o", "out", "-e", "errors"), 0)
		equal(t, "ranks of "+each.request, strings.Count(c.read("out"), "rank "), each.ranks)
		equal(t, "complaints about shared memory", strings.Contains(c.read("errors"), "shared memory"), false)
	}
}
