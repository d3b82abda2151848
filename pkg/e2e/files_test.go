package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// blindNode is the only node that takes jobs. In its mount namespace the work
// folder is another one, which the test sees as disk.work.
type blindNode struct {
	*host
	disk *cluster
}

func (c *cluster) joinBlindNode() *blindNode {
	c.t.Helper()
	unshare, err := exec.LookPath("unshare")
	if os.Getuid() != 0 || err != nil || exec.Command(unshare, "-m", "true").Run() != nil {
		c.t.Skip("a node in a mount namespace needs root and unshare")
	}
	disk := c.with()
	disk.work = c.work + "-of-the-node"
	must(c.t, os.Mkdir(disk.work, 0o755))
	must(c.t, os.Chmod(disk.work, 0o777))
	unshare, err = filepath.Rel(binDir, unshare)
	must(c.t, err)
	h := c.host("far", unshare, "-m", "/bin/sh", "-c", `mount --bind "$1" "$2" && shift 2 && exec "$@"`, "sh", disk.work, c.work, filepath.Join(binDir, "pbsmom"))
	c.succeeded(c.feed(c.token()+"\n", "pbsmom", "join", "-", "--dir", h.folder, "--name", "far", "--ncpus", "16"), "pbsmom join", nil)
	h.launch()
	c.awaitNode("far", "free")
	c.run("pbsnodes", "-o", "node1")
	return &blindNode{h, disk}
}

// parcels are the runs whose files the node holds.
func (n *blindNode) parcels() []string {
	found, _ := filepath.Glob(filepath.Join(n.folder, "output", "*", "*"))
	return found
}

// folder makes a folder of the user's in the work folder.
func (c *cluster) folder(name string) string {
	c.t.Helper()
	c.run("/bin/mkdir", "-p", name)
	return filepath.Join(c.work, name)
}

func (c *cluster) ownerAndMode(name string) string {
	c.t.Helper()
	return strings.TrimSpace(c.run("/usr/bin/stat", "-c", "%U %a", name))
}

func TestFilesReachANodeThatDoesNotSeeThem(t *testing.T) {
	root := startCluster(t)
	node := root.joinBlindNode()
	for name, test := range map[string]func(*testing.T, *cluster){
		"output": func(t *testing.T, c *cluster) {
			c.run("qsub", "-W", "block=true,umask=027", "-N", "plain", "-o", "plain.out", "-e", c.folder("logs"), "--", "/bin/sh", "-c", "echo out; echo err >&2")
			equal(t, "the output once qsub returns", c.read("plain.out"), "out\n")
			equal(t, "its owner and mode", c.ownerAndMode("plain.out"), "daemon 640")
			equal(t, "the errors", c.run("/bin/sh", "-c", "cat logs/*.head.ER"), "err\n")
			equal(t, "written on the node's own disk", exists(node.disk.work+"/plain.out"), false)

			id := c.sh("echo new; echo too >&2", "-j", "oe", "-o", "plain.out")
			equal(t, "Stageout_status", c.finish(id, 0)["Stageout_status"], "1")
			equal(t, "joined output in an old file", c.read("plain.out"), "new\ntoo\n")
			c.finish(c.sh("echo x", "-R", "o", "-o", "dropped", "-e", "$PBS_QUEUE.$WORD", "-v", "WORD=w"), 0)
			equal(t, "a file that -R drops", exists(c.work+"/dropped"), false)
			equal(t, "a path with variables", c.read("workq.w"), "")
			c.finish(nodeProgram(c, "-e", "why", "--", "/no/such/program"), 254)
			contains(t, "the errors of a job that could not start", c.read("why"), "cannot run")
		},
		"reruns append": func(t *testing.T, c *cluster) {
			id := c.sh("echo run; [ -e ran ] && exit; touch ran; sleep 600", "-o", "again")
			node.disk.in(t).awaitFile("ran", "")
			root.in(t).run("qrerun", id)
			c.finish(id, 0)
			equal(t, "the output", c.read("again"), "run\nrun\n")
		},
		"arrays": func(t *testing.T, c *cluster) {
			id := c.sh("echo $PBS_ARRAY_INDEX", "-J", "1-5", "-N", "wide")
			c.finish(id, 0)
			for i := 1; i <= 5; i++ {
				equal(t, "a subjob's output", c.read(fmt.Sprintf("wide.o%s.%d", number(id), i)), fmt.Sprintln(i))
			}
			equal(t, "qpeek of a subjob", c.run("qpeek", number(id)+"[4]"), "4\n")
			c.refuses(166, "name one of the array's subjobs", "qpeek", id)
		},
		"staging": func(t *testing.T, c *cluster) {
			store, scratch := c.folder("store"), node.disk.in(t).as("daemon").folder("exec")
			c.folder("exec")
			c.run("/bin/sh", "-c", "cd store; mkdir -p in/sub; echo 1 >in/sub/a; ln -s sub/a in/link; printf '#!/bin/sh\necho 2\n' >tool; chmod 750 tool")
			id := c.sh("cd exec; mkdir -p tree/deep; cat data/link >tree/deep/x; ln -s ../deep/x tree/deep/y; ./tool >a.res; echo 3 >b.res; echo 4 >one",
				"-d", "exec", "-W", "stagein=data@localhost:"+store+"/in,tool@localhost:"+store+"/tool",
				"-W", "stageout=tree@localhost:"+store+",*.res@localhost:"+store+",one@localhost:"+store+"/renamed")
			equal(t, "Stageout_status", c.finish(id, 0)["Stageout_status"], "1")
			equal(t, "the results", c.run("/bin/sh", "-c", "cd store; cat tree/deep/y a.res b.res renamed; readlink tree/deep/y"), "1\n2\n3\n4\n../deep/x\n")
			equal(t, "their owner and mode", c.ownerAndMode("store/a.res"), "daemon 600")
			equal(t, "what is left on the node", c.run("/bin/ls", "-A", scratch), "")

			job := c.finish(c.sh("true", "-d", "exec", "-W", "stagein=x@localhost:"+store+"/missing"), -1)
			contains(t, "the comment", job["comment"], "cannot stage in", "no such file")
		},
		"links gain nothing": func(t *testing.T, c *cluster) {
			links := c.folder("links")
			for _, side := range []*cluster{root.in(t), node.disk.in(t)} {
				must(t, os.Chmod(side.write("private/secret", "root's"), 0o600))
				side.as("daemon").run("/bin/sh", "-c", "mkdir -p links; ln -s ../private/secret links/bad; ln -s ../private links/dir")
			}
			for _, staging := range []string{"stagein=loot@localhost:" + links + "/bad", "stagein=bad@localhost:/etc/passwd,bad@localhost:" + c.write("harmless", "x")} {
				contains(t, staging, c.finish(c.sh("true", "-d", "links", "-W", staging), -1)["comment"], "ermission denied")
			}
			for _, staging := range []string{"bad@localhost:" + links + "/loot", "own@localhost:" + links + "/bad", "own@localhost:" + links + "/dir"} {
				job := c.finish(c.sh("echo x >links/own", "-d", "links", "-W", "stageout="+staging), 0)
				contains(t, staging, job["comment"], "permission denied")
			}
			id := c.sh("echo x", "-h", "-o", "links/out")
			c.run("/bin/ln", "-s", "../private/secret", "links/out")
			c.run("qrls", id)
			contains(t, "output to a link", c.finish(id, 0)["comment"], "permission denied")
			c.run("qfetch", "-d", "links/fetched", id)
			root.in(t).refuses(1, "permission denied", "qpeek", id)

			for _, side := range []*cluster{root.in(t), node.disk.in(t)} {
				equal(t, "root's folder", side.run("/bin/sh", "-c", "ls -A private; cat private/secret"), "secret\nroot's")
				equal(t, "a copy of the secret", exists(side.work+"/links/loot"), false)
			}
		},
		"qpeek": func(t *testing.T, c *cluster) {
			id := c.sh("echo early; echo trouble >&2; "+until("peeked")+"; echo late", "-h", "-o", "peek.out")
			c.refuses(168, "has not started", "qpeek", id)
			follower := c.command("qpeek", "-f", id)
			pipe, err := follower.StdoutPipe()
			must(t, err)
			must(t, follower.Start())
			c.run("qrls", id)
			followed := bufio.NewReader(pipe)
			line, _ := followed.ReadString('\n')
			equal(t, "the first line from -f", line, "early\n")
			equal(t, "for the owner", c.run("qpeek", id), "early\n")
			c.eventually("a manager sees the errors", func() bool { return root.in(t).run("qpeek", "-e", id) == "trouble\n" })
			other := root.in(t).as("bin")
			other.refuses(159, "only its owner and managers", "qpeek", id)
			equal(t, "another user's look at the spool", other.try("/bin/ls", filepath.Join(node.folder, "output", fmt.Sprint(c.credential.Uid))).status, 2)
			c.refuses(1, "no files", "qfetch", id)

			node.disk.in(t).touch("peeked")
			rest, _ := io.ReadAll(followed)
			must(t, follower.Wait())
			equal(t, "the rest from -f", string(rest), "late\n")
			equal(t, "once it has finished", c.run("qpeek", "-f", id), "early\nlate\n")
			c.refuses(153, "Unknown Job Id", "qpeek", "9999")
		},
		"a node cannot choose the paths": func(t *testing.T, c *cluster) {
			id := c.sh(`qalter -o "$PWD/chosen" $PBS_JOBID; qalter -N renamed $PBS_JOBID && echo ok; `+until("asked"), "-j", "oe", "-o", "fixed")
			c.eventually("the job has tried", func() bool { return strings.HasSuffix(c.try("qpeek", id).stdout, "ok\n") })
			// The test's user has no run on this node, or on the server's host.
			for _, conf := range []string{node.folder, c.dir} {
				found, err := api.ReadConf(conf + "/pbs.conf")
				must(t, err)
				client := &api.Client{Conf: found}
				must(t, client.Jobs(t.Context(), &api.Query{States: "R"}, func(line api.Listed) error {
					_, err := client.Exchange(t.Context(), api.ExchangeRequest{Run: line.Job.Run.ID})
					contains(t, "asking for another's run", fmt.Sprint(err), "has no run")
					return nil
				}))
			}
			c.run("qalter", "-o", c.folder("moved")+"/out", id)
			node.disk.in(t).touch("asked")
			c.finish(id, 0)
			contains(t, "the output, where the owner moved it", c.read("moved/out"), "a compute node may not change")
			equal(t, "the node's choice", exists(c.work+"/chosen"), false)
		},
		"shared folders are written in place": func(t *testing.T, c *cluster) {
			shared := c.with()
			shared.work = c.work + "-shared"
			must(t, os.Mkdir(shared.work, 0o755))
			must(t, os.Chmod(shared.work, 0o777))
			id := shared.sh("echo now; "+until("seen"), "-o", "out")
			shared.awaitFile("out", "now")
			equal(t, "qpeek", c.run("qpeek", id), "now\n")
			shared.touch("seen")
			c.finish(id, 0)
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, root.in(t).as("daemon")) })
	}
}

func TestOutputFindsEveryKindOfSubmitHost(t *testing.T) {
	c := startCluster(t, "--servers", "3")
	node := c.joinBlindNode()
	c.awaitVoters(3)
	for _, folder := range []string{"login1", "server1", "server2", "server3", "mom1"} {
		from := c.with("PBS_CONF_FILE=" + filepath.Join(c.dir, folder, "pbs.conf")).as("daemon")
		id := from.sh("echo "+folder, "-o", folder)
		c.finish(id, 0)
		equal(t, "the output", c.read(folder), folder+"\n")
		equal(t, "qpeek", from.run("qpeek", id), folder+"\n")
	}
	equal(t, "parcels left on the node", len(node.parcels()), 0)
}

func TestUndeliveredFilesAreKept(t *testing.T) {
	root := startCluster(t)
	node, c := root.joinBlindNode(), root.as("daemon")
	address, inbox := mailtest.SMTP(t)
	root.qmgr("set server smtp_server = " + address)
	login := root.joinNode("login", "--role", "login")
	from := login.as("daemon")
	lone := from.sh("echo precious; echo 42 >result", "-h", "-j", "oe", "-o", "lone.out", "-d", c.work, "-W", "stageout=result@localhost:"+c.work+"/stored")
	array := from.sh("echo $PBS_ARRAY_INDEX", "-h", "-J", "1-2", "-j", "oe", "-o", "same")
	needy := from.sh("cat in", "-h", "-o", "needy.out", "-d", c.work, "-W", "stagein=in@localhost:"+c.write("input", "data"))
	login.signal(syscall.SIGKILL)
	c.run("qrls", lone, array, needy)

	job := c.finish(lone, 0)
	equal(t, "Stageout_status", job["Stageout_status"], "0")
	contains(t, "the comment", job["comment"], "login: it is not connected", "qfetch -n far '"+lone+"'")
	contains(t, "the mail", c.mailAbout(inbox, lone, "Post job file processing error"), "qfetch -n far")
	equal(t, "qpeek of kept output", c.run("qpeek", lone), "precious\n")
	root.as("bin").refuses(1, "no files", "qfetch", lone)
	c.run("qdel", "-x", lone)
	c.refuses(153, "name its node with -n", "qfetch", lone)
	kept := number(lone) + ".kept/"
	equal(t, "what qfetch brings", c.run("qfetch", "-n", "far", lone), kept+"result\n"+kept+"lone.out\n")
	equal(t, "the files", c.read(kept+"result")+c.read(kept+"lone.out"), "42\nprecious\n")
	c.refuses(1, "no files", "qfetch", "-n", "far", lone)

	contains(t, "the array's comment", c.finish(array, 0)["comment"], "qfetch -n far")
	c.run("qfetch", "-d", "all", array)
	equal(t, "the subjobs' files", c.read("all/same")+c.read("all/same.2"), "1\n2\n")

	c.await(needy, "W")
	contains(t, "why it waits", c.run("tracejob", needy), "cannot reach the submit host")
	login.launch()
	login.awaitLog("following a leader")
	from.run("qalter", "-a", "200001010000", needy)
	c.finish(needy, 0)
	equal(t, "its output once the host is back", c.read("needy.out"), "data")
	equal(t, "parcels left on the node", len(node.parcels()), 0)
}

// peakMemory is a process's VmHWM in bytes, or 0 once it has gone.
func peakMemory(pid int) (peak int64) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, _ = fmt.Sscan(rest, &peak)
	return peak << 10
}

// watchHelpers samples the helpers of the programs under test, until peak is called.
func watchHelpers() (peak func() int64) {
	var most int64
	var watcher sync.WaitGroup
	stop := make(chan struct{})
	watcher.Go(func() {
		for {
			entries, _ := os.ReadDir("/proc")
			for _, entry := range entries {
				if line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); string(line) == filepath.Join(binDir, "pbs_files")+"\x00" {
					pid, _ := strconv.Atoi(entry.Name())
					most = max(most, peakMemory(pid))
				}
			}
			select {
			case <-stop:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	})
	return func() int64 { close(stop); watcher.Wait(); return most }
}

// PEERBATCH_OUTPUT_SIZE=1gb makes this the measurement in docs/files.md.
func TestLargeOutputOutlastsTheDaemons(t *testing.T) {
	const flat = 96 << 20
	size := int64(128 << 20)
	if typed := os.Getenv("PEERBATCH_OUTPUT_SIZE"); typed != "" {
		value, err := pbs.ParseValue(pbs.KindSize, typed)
		must(t, err)
		size = value.N
	}
	root := startCluster(t)
	node, c := root.joinBlindNode(), root.as("daemon")
	supervisor := func() int {
		pid, _ := strconv.Atoi(strings.TrimSpace(c.run("/bin/cat", node.folder+"/supervisor.pid")))
		return pid
	}
	id := c.sh(fmt.Sprintf("{ head -c %d /dev/urandom | tee -a /dev/fd/3 | sha256sum >&2; } 3>&1; touch written; %s", size, until("end")), "-o", "big", "-e", "sum")
	node.disk.awaitFile("written", "")
	first := supervisor()
	must(t, syscall.Kill(first, syscall.SIGKILL))
	c.eventually("another supervisor has the job", func() bool { return supervisor() != first && c.try("qsig", "-s", "0", id).status == 0 })

	helpersPeak, began := watchHelpers(), time.Now()
	node.disk.touch("end")
	var arrived int64
	c.eventually("the output is on its way", func() bool {
		if info, err := os.Stat(c.work + "/big"); err == nil {
			arrived = info.Size()
		}
		return arrived > 0
	})
	second := supervisor()
	must(t, node.cmd.Process.Signal(syscall.SIGSTOP))
	must(t, syscall.Kill(second, syscall.SIGKILL))
	node.signal(syscall.SIGKILL)
	c.kill("server1")
	node.launch()
	// The status of an adopted job is lost, but not its output.
	job := c.await(id, "F")
	took := time.Since(began)
	c.awaitNode("far", "free")
	t.Logf("%d MiB took %v, with the daemons killed after %d MiB", size>>20, took, arrived>>20)
	equal(t, "Stageout_status", job["Stageout_status"], "1")

	for name, peak := range map[string]int64{
		"a helper": helpersPeak(), "pbsserver": peakMemory(c.pid("server1")), "pbsmom": peakMemory(node.cmd.Process.Pid), "the supervisor": peakMemory(supervisor()),
	} {
		if t.Logf("%s had at most %d MiB", name, peak>>20); peak == 0 || peak > flat {
			t.Errorf("the peak memory of %s is %d bytes", name, peak)
		}
	}
	file, err := os.Open(c.work + "/big")
	must(t, err)
	defer file.Close()
	sum := sha256.New()
	length, err := io.Copy(sum, file)
	must(t, err)
	equal(t, "the length", length, size)
	equal(t, "the checksum", fmt.Sprintf("%x  -\n", sum.Sum(nil)), c.read("sum"))
}
