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

func skippedAhead(t *testing.T, id string) {
	t.Helper()
	if seq, err := strconv.Atoi(number(id)); err != nil || seq < 1_000_000 {
		t.Errorf("the first id of a new epoch is %q", id)
	}
}

func TestARestoreRunsNothingAgainUnasked(t *testing.T) {
	c := startCluster(t)
	counted := func(name, commands string, options ...string) string {
		return c.sh("echo ran >> "+name+"; "+commands, options...)
	}
	old := counted("old", "exit 1")
	c.finish(old, 1)
	going, ends := counted("going", until("go")+"; exit 2"), counted("ends", until("soon"))
	ran, starts, waits := counted("ran", "true", "-h"), counted("starts", until("go")+"; exit 3", "-h"), counted("waits", "exit 4", "-l", "ncpus=4")
	c.awaitFile("going", "ran")
	c.awaitFile("ends", "ran")
	backup := filepath.Join(c.work, "backup")
	c.run("pbsserver", "backup", backup)
	info, err := os.Stat(backup)
	must(t, err)
	equal(t, "the backup's mode", info.Mode(), 0o600)

	c.run("qhold", waits)
	c.run("qrls", ran, starts)
	c.touch("soon")
	c.finish(ends, 0)
	c.finish(ran, 0)
	unknown := counted("unknown", until("later")+"; echo whole >> unknown")
	c.awaitFile("starts", "ran")
	c.awaitFile("unknown", "ran")
	c.stop()

	folder := filepath.Join(c.dir, "server1")
	settings, err := conf.ReadServer(folder)
	must(t, err)
	restore := func(file string) []string {
		return []string{"restore", file, "--dir", folder, "--name", "server1", "--address", settings.Address}
	}
	c.refuses(1, "belongs to a cluster already", "pbsserver", restore(backup)...)
	must(t, os.RemoveAll(folder))
	whole := c.read("backup")
	c.refuses(1, "no whole backup", "pbsserver", restore(c.write("short", whole[:len(whole)-5]))...)
	equal(t, "a refused restore made its folder", exists(folder), false)
	contains(t, "restore", c.run("pbsserver", restore(backup)...), "5 unfinished jobs are held")
	c.start()

	c.finish(old, 1)
	c.await(going, "R")
	c.await(starts, "R")
	for _, id := range []string{ends, ran, waits} {
		contains(t, id, c.await(id, "H")["comment"], "it may have run since")
	}
	c.refuses(153, "Unknown Job Id", "qstat", unknown)
	contains(t, "the node", c.awaitNode("node1", "busy"), "takes no jobs until 1")
	fresh := c.sh("true")
	skippedAhead(t, fresh)
	c.touch("later")
	c.finish(fresh, 0)
	c.touch("go")
	c.finish(going, 2)
	c.finish(starts, 3)
	c.run("qrls", waits)
	c.finish(waits, 4)
	for _, name := range []string{"old", "going", "ends", "ran", "starts", "waits"} {
		equal(t, name, c.read(name), "ran\n")
	}
	equal(t, "the job that the backup lacks", c.read("unknown"), "ran\nwhole\n")
}

func TestRecoveryFromALostQuorum(t *testing.T) {
	c := startCluster(t, "--servers", "3")
	running, waiting := c.sh(until("go")+"; exit 5"), c.sh("exit 6", "-l", "ncpus=4")
	c.await(running, "R")
	before := c.status()
	c.eventually("every server has it all", func() bool {
		servers := c.status().Servers
		return servers[0].Applied == servers[1].Applied && servers[1].Applied == servers[2].Applied
	})
	survivor, lost := c.host("server2", "pbsserver", "run"), c.host("server3", "pbsserver", "run")
	survivor.refuses(1, "another pbsserver is using", "pbsserver", "recover", "--dir", survivor.folder)
	c.stop()
	lost.launch()
	survivor.refuses(1, "server server3 is running", "pbsserver", "recover", "--dir", survivor.folder)
	lost.signal(syscall.SIGKILL)

	contains(t, "recover", c.run("pbsserver", "recover", "--dir", survivor.folder), "2 unfinished jobs are held")
	survivor.launch()
	c.host("server2", "pbssched").launch()
	c.host("mom1", "pbsmom").launch()
	if after := survivor.awaitVoters(1); after.Epoch <= before.Epoch {
		t.Errorf("epoch %d follows %d", after.Epoch, before.Epoch)
	}
	lost.launch()
	equal(t, "the exit status of a server of the old epoch", lost.exitStatus(), 4)
	c.touch("go")
	equal(t, "runs", survivor.finish(running, 5)["run_count"], "1")
	survivor.await(waiting, "H")
	survivor.run("qrls", "-h", "n", waiting)
	survivor.finish(waiting, 6)
}

func TestCompactionUnderLoad(t *testing.T) {
	c := startCluster(t)
	b := startBurst(c)
	for range 3 {
		b.advance(5)
		contains(t, "compact", c.run("pbsserver", "compact"), "now have")
	}
	c.kill("server1")
	b.advance(5)
	b.end()
	b.verify()
}

func TestAFullDiskRefusesNewJobsAndLosesNone(t *testing.T) {
	c := startCluster(t)
	c.stop()
	disk := filepath.Join(c.dir, "server1")
	must(t, os.Rename(disk, disk+".aside"))
	must(t, os.Mkdir(disk, 0o755))
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=16m,mode=755"); err != nil {
		t.Skipf("a small disk needs the right to mount: %v", err)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	must(t, os.Remove(filepath.Join(disk+".aside", "data", "reserve")))
	c.run("/bin/cp", "-a", disk+".aside/.", disk)
	c.start()
	running, array := c.sh(until("go")+"; exit 5", "-l", "ncpus=4"), c.sh("true", "-J", "1-100", "-o", "/dev/null", "-e", "/dev/null")
	c.await(running, "R")
	c.eventually("the reserve is set aside", func() bool { return exists(filepath.Join(disk, "data", "reserve")) })
	server := c.pid("server1")

	filler := filepath.Join(disk, "filler")
	c.refuses(1, "No space left", "/bin/dd", "if=/dev/zero", "of="+filler, "bs=64k")
	c.refuses(196, "the disk of server server1 is full", "qsub", "--", "/bin/true")
	contains(t, "the status", c.run("pbsserver", "status"), "its disk is full")
	c.touch("go")
	c.finish(running, 5)
	c.finish(array, 0)
	equal(t, "the server's pid", c.pid("server1"), server)

	must(t, os.Remove(filler))
	c.kill("server1")
	equal(t, "the next id", c.sh("true"), "2.head")
	equal(t, "subjobs that ran once", strings.Count(c.run("qstat", "-xft", array), "run_count = "+strconv.Itoa(1)+"\n"), 100)
}
