package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// nodeCases runs cases side by side on one cluster that has a CPU for each job.
func nodeCases(t *testing.T, cases map[string]func(*testing.T, *cluster)) {
	c := startCluster(t, "--ncpus", "64")
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t))
		})
	}
}

// nodeOutput waits for a job that has no -N, -o or -e, and returns its two files.
func nodeOutput(c *cluster, id string, status int) (stdout, stderr string) {
	c.t.Helper()
	c.finish(id, status)
	return c.read("STDIN.o" + number(id)), c.read("STDIN.e" + number(id))
}

func nodeProgram(c *cluster, args ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.run("qsub", args...))
}

func nodeVariables(listing string) map[string]string {
	variables := map[string]string{}
	for name, value := range pbs.Environment(listing).All() {
		variables[name] = value
	}
	return variables
}

// nodePIDs waits until a job has written that many lines of pids.
func nodePIDs(c *cluster, file string, count int) []int {
	c.t.Helper()
	var pids []int
	c.eventually(fmt.Sprintf("%s has %d pids", file, count), func() bool {
		content, _ := os.ReadFile(filepath.Join(c.work, file))
		pids = nil
		for _, field := range strings.Fields(string(content)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
		return len(pids) >= count
	})
	return pids
}

// nodeState is the letter that ps shows for a process, or "" if it has ended. A frozen one counts as stopped.
func nodeState(pid int) string {
	if programs.Stopped(pid) {
		return "T"
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return ""
	}
	return strings.Trim(strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))[0], "ZX")
}

func nodeAllGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		if state := nodeState(pid); state != "" {
			t.Errorf("process %d outlived its job, in state %s", pid, state)
		}
	}
}

// nodeDaemons is shell code that leaves four processes behind, each further
// out of reach than the one before, and waits until file has their pids.
func nodeDaemons(file string) string {
	sleeper := `/bin/sh -c 'echo $$ >> ` + file + `; exec sleep 300'`
	return ": > " + file + "; " + sleeper + " & (" + sleeper + " &); (setsid " + sleeper + " &); (setsid env -i " + sleeper + " <&- &); " +
		`while [ $(wc -l < ` + file + `) -lt 4 ]; do sleep 0.05; done; `
}

func TestNodeEnvironment(t *testing.T) {
	nodeCases(t, map[string]func(*testing.T, *cluster){
		"variables": func(t *testing.T, c *cluster) {
			id := nodeProgram(c.with("SECRET=x"), "-A", "acct", "-l", "nodes=1:ppn=2,walltime=5:00", "-v", "GIVEN=a b", "--", "env", "-0")
			stdout, _ := nodeOutput(c, id, 0)
			got := nodeVariables(stdout)
			for name, want := range map[string]string{
				"PBS_JOBID": id, "PBS_JOBNAME": "STDIN", "PBS_QUEUE": "workq", "PBS_O_QUEUE": "workq", "PBS_O_SERVER": "head",
				"PBS_ENVIRONMENT": "PBS_BATCH", "PBS_O_WORKDIR": c.work, "PBS_O_HOME": c.work, "PBS_O_TZ": "UTC", "USER": c.user,
				"NCPUS": "2", "PBS_NP": "2", "PBS_NUM_PPN": "2", "PBS_NUM_NODES": "1", "PBS_WALLTIME": "300", "PBS_ACCOUNT": "acct",
				"GIVEN": "a b", "SECRET": "", "GORACE": "", "PBS_ARRAY_INDEX": "",
			} {
				equal(t, name, got[name], want)
			}
		},
		"-V is exact but brings nothing stale": func(t *testing.T, c *cluster) {
			const odd = "a\xff\n'\"$b"
			id := nodeProgram(c.with("ODD="+odd, "PBS_JOBID=1[3].old", "PBS_ARRAY_INDEX=3", "TMPDIR=/tmp", "NCPUS=9"), "-V", "--", "env", "-0")
			stdout, _ := nodeOutput(c, id, 0)
			got := nodeVariables(stdout)
			equal(t, "ODD", got["ODD"], odd)
			equal(t, "job variables", got["PBS_JOBID"]+","+got["PBS_ARRAY_INDEX"]+","+got["NCPUS"], id+",,1")
			contains(t, "TMPDIR", got["TMPDIR"], "/pbs."+id)
		},
		"process": func(t *testing.T, c *cluster) {
			id := c.sh(`umask; cat; cat /dev/stdin; cat $PBS_NODEFILE; ls /proc/self/fd | wc -l;`+
				`test "$(cut -d' ' -f6 /proc/$$/stat)" = $$`, "-d", c.work, "-l", "select=2:ncpus=2:mpiprocs=2+ncpus=1")
			stdout, stderr := nodeOutput(c, id, 0)
			equal(t, "output", stdout+stderr, "0077\n"+strings.Repeat("node1\n", 5)+"4\n")
		},
		"signals": func(t *testing.T, c *cluster) {
			// The signals from 32 on include glibc's own, which make leaves ignored.
			const standard = 1<<31 - 1
			stdout, _ := nodeOutput(c, c.sh(`grep -E '^Sig(Blk|Ign)' /proc/self/status`), 0)
			var blocked, ignored uint64
			_, err := fmt.Sscanf(stdout, "SigBlk: %x\nSigIgn: %x", &blocked, &ignored)
			must(t, err)
			equal(t, "blocked signals", blocked&standard, 0)
			equal(t, "ignored signals", ignored&standard, 0)
		},
		"TMPDIR": func(t *testing.T, c *cluster) {
			kept := c.write("precious/file", "x")
			id := c.sh(`echo $TMPDIR; stat -c %a $TMPDIR; mkdir -p $TMPDIR/a/b; ln -s $PWD/precious $TMPDIR/a/link; chmod 500 $TMPDIR/a`, "-J", "4-5")
			c.finish(id, 0)
			dir, mode, _ := strings.Cut(c.read("STDIN.o"+number(id)+".4"), "\n")
			if strings.ContainsAny(dir, "[]") || exists(dir) || mode != "700\n" || !exists(kept) {
				t.Errorf("TMPDIR %q had mode %q; it exists: %v; the linked file exists: %v", dir, mode, exists(dir), exists(kept))
			}
		},
		"limits of a process": func(t *testing.T, c *cluster) {
			const show = `ulimit -v; ulimit -m; ulimit -t; ulimit -f; nice; echo $GOMEMLIMIT; ulimit -n`
			plain, _ := nodeOutput(c, c.sh("ulimit -n"), 0)
			stdout, _ := nodeOutput(c, c.sh(show, "-l", "pvmem=100mb,pmem=50mb,pcput=70,file=1mb,nice=19", "-v", "GOMEMLIMIT=bad"), 0)
			equal(t, "limits", stdout, "102400\n51200\n70\n2048\n19\nbad\n"+plain)
		},
		"start folder": func(t *testing.T, c *cluster) {
			dir := filepath.Dir(c.write("start here/x", ""))
			stdout, _ := nodeOutput(c, nodeProgram(c, "-d", dir, "--", "/bin/sh", "-c", "pwd; echo $PBS_JOBDIR"), 0)
			equal(t, "folders", stdout, dir+"\n"+dir+"\n")
		},
		"exit codes": func(t *testing.T, c *cluster) {
			c.finish(c.sh("exit 7"), 7)
			c.finish(c.sh("kill -9 $$"), 265)
			c.finish(c.script("#!/bin/sh\nkill -9 $$\n", "-S", "/bin/sh"), 137)
			c.finish(c.script("#!/no/such\n", "-S", "/bin/sh"), 127)
			_, stderr := nodeOutput(c, nodeProgram(c, "--", "no-such-program"), 254)
			contains(t, "stderr", stderr, `cannot run "no-such-program"`)
			contains(t, "comment", c.finish(c.script("true\n", "-S", "/no/shell"), -1)["comment"], "/no/shell", "-S")
		},
		"program on the submitter's PATH": func(t *testing.T, c *cluster) {
			tool := c.write("tools/tool", "#!/bin/sh\necho \"$1\"\n")
			stdout, _ := nodeOutput(c, nodeProgram(c.with("PATH="+filepath.Dir(tool)), "--", "tool", "$a; b"), 0)
			equal(t, "argument", stdout, "$a; b\n")
		},
	})
}

func TestNodeLoginShells(t *testing.T) {
	const script = "#!/bin/sh\ntr '\\0' '\\n' < /proc/$PPID/cmdline; stat -c %a \"$0\"; cat; printf '<%s>' \"$@\"; qstat $PBS_JOBID >/dev/null && echo \"$0\" >&2; exit 3\n"
	cases := map[string]func(*testing.T, *cluster){}
	for _, name := range []string{"sh", "bash", "zsh", "tcsh"} {
		cases[name] = func(t *testing.T, c *cluster) {
			shell, err := exec.LookPath(name)
			if err != nil {
				t.Skip(err)
			}
			stdout, stderr := nodeOutput(c, c.script(script, "-S", shell, "-F", `"it's" '$x !y' *`), 3)
			contains(t, "stdout", stdout, "-"+name+"\n700\n<it's><$x !y><*>")
			contains(t, "stderr", stderr, ".SC\n")
			if words := strings.Fields(stderr); len(words) > 0 && exists(words[len(words)-1]) {
				t.Errorf("the script's copy is still there: %s", stderr)
			}
			stdout, _ = nodeOutput(c, c.script("echo plain\n", "-S", shell), 0)
			contains(t, "stdout without #!", stdout, "plain\n")
		}
	}
	nodeCases(t, cases)
}

func TestNodeOutput(t *testing.T) {
	const both = "echo out; echo err >&2; echo more"
	nodeCases(t, map[string]func(*testing.T, *cluster){
		"live, private and replaced": func(t *testing.T, c *cluster) {
			c.write("live.err", "old")
			id := c.sh("echo early; "+until("live.go"), "-d", c.work, "-o", "live.out", "-e", "live.err")
			c.awaitFile("live.out", "early\n")
			c.run("qmsg", "-O", "a note", id)
			c.touch("live.go")
			c.finish(id, 0)
			equal(t, "files", c.read("live.out")+c.read("live.err"), "early\na note\n")
			info, err := os.Stat(filepath.Join(c.work, "live.out"))
			must(t, err)
			equal(t, "mode", info.Mode(), 0o600)
		},
		"one path for both": func(t *testing.T, c *cluster) {
			c.finish(c.sh(both, "-d", c.work, "-o", "same", "-e", c.work+"/../work/same", "-W", "umask=022"), 0)
			equal(t, "file", c.read("same"), "out\nerr\nmore\n")
			info, err := os.Stat(filepath.Join(c.work, "same"))
			must(t, err)
			equal(t, "mode", info.Mode(), 0o644)
		},
		"joined": func(t *testing.T, c *cluster) {
			c.finish(c.sh(both, "-d", c.work, "-j", "eo", "-o", "j.out", "-e", "j.err"), 0)
			equal(t, "file", c.read("j.err"), "out\nerr\nmore\n")
			equal(t, "the other exists", exists(filepath.Join(c.work, "j.out")), false)
		},
		"-R": func(t *testing.T, c *cluster) {
			link := filepath.Join(c.work, "null")
			must(t, os.Symlink(os.DevNull, link))
			c.finish(c.sh(both, "-R", "oe", "-o", "r.out", "-e", link), 0)
			c.finish(c.sh("exit 1", "-R", "oe", "-o", "r.kept", "-e", link), 1)
			equal(t, "what exists", fmt.Sprint(exists(filepath.Join(c.work, "r.out")), exists(filepath.Join(c.work, "r.kept")), exists(link)), "false true true")
		},
		"a rerun appends": func(_ *testing.T, c *cluster) {
			id := c.sh("echo run; "+until("rerun.go"), "-o", "rerun")
			c.awaitFile("rerun", "run\n")
			c.run("qrerun", id)
			c.awaitFile("rerun", "run\nrun\n")
			c.touch("rerun.go")
			c.finish(id, 0)
		},
		"the folder has gone": func(t *testing.T, c *cluster) {
			dir := filepath.Dir(c.write("gone/x", ""))
			id := c.sh("true", "-h", "-o", "gone/out")
			must(t, os.RemoveAll(dir))
			c.run("qrls", id)
			contains(t, "comment", c.finish(id, 0)["comment"], "gone/out", "qfetch")
		},
		"the folder never came": func(t *testing.T, c *cluster) {
			id := c.sh("true", "-W", "depend=afterok:"+c.sh("true"), "-o", "never/gone/out")
			contains(t, "comment", c.finish(id, -1)["comment"], "gone/out", "-o")
			contains(t, "stderr", c.read("STDIN.e"+number(id)), "gone/out")
		},
		"a FIFO stalls only its job": func(t *testing.T, c *cluster) {
			read, unread := c.sh("echo piped", "-h", "-o", "read"), c.sh("touch ran", "-h", "-o", "unread")
			for _, name := range []string{"read", "unread"} {
				must(t, syscall.Mkfifo(filepath.Join(c.work, name), 0o600))
			}
			c.run("qrls", read, unread)
			c.await(unread, "R")
			c.finish(c.sh("true"), 0)
			equal(t, "the FIFO", c.read("read"), "piped\n")
			c.run("qdel", unread)
			c.finish(unread, 271)
			equal(t, "the stalled job ran", exists(filepath.Join(c.work, "ran")), false)
		},
		"staging": func(t *testing.T, c *cluster) {
			dir, store := filepath.Dir(c.write("exec/own", "")), filepath.Dir(c.write("store/in/data", "42"))
			c.finish(nodeProgram(c, "-d", dir, "-W", "stagein=copy@localhost:"+store, "-W", "stageout=*.res@localhost:"+store,
				"--", "/bin/sh", "-c", "cp copy/data a.res; cp copy/data b.res"), 0)
			equal(t, "results", c.read("store/in/a.res")+c.read("store/in/b.res"), "4242")
			left, _ := filepath.Glob(dir + "/*")
			equal(t, "what is left", fmt.Sprint(left), "["+dir+"/own]")

			job := c.finish(nodeProgram(c, "-d", dir, "-W", "stageout=own@localhost:/no/such/folder", "--", "/bin/true"), 0)
			equal(t, "Stageout_status", job["Stageout_status"], "0")
			c.finish(nodeProgram(c, "-d", dir, "-W", "stageout=own@localhost:"+dir, "--", "/bin/true"), 0)
			equal(t, "the file is kept", exists(dir+"/own"), true)
			c.finish(nodeProgram(c, "-d", dir, "-W", "stagein=back@localhost:"+store+"/data", "-W", "stageout=back@localhost:"+dir, "--", "/bin/true"), 0)
			equal(t, "a result that is stored where it was staged in", c.read("exec/back"), "42")
			job = c.finish(c.sh("true", "-d", dir, "-W", "stagein=x@localhost:/no/such"), -1)
			contains(t, "comment", job["comment"], "/no/such")
			equal(t, "Stageout_status after a failed stage-in", job["Stageout_status"], "")
			equal(t, "Stageout_status of the shortest job", c.finish(nodeProgram(c, "--", "/bin/true"), 0)["Stageout_status"], "1")
		},
	})
}

func TestNodeEnforcement(t *testing.T) {
	nodeCases(t, map[string]func(*testing.T, *cluster){
		"walltime": func(t *testing.T, c *cluster) {
			id := c.sh("exec sleep 300", "-l", "walltime=1")
			_, stderr := nodeOutput(c, id, -29)
			contains(t, "stderr", stderr, "=>> PBS: job killed: walltime ", " exceeded limit 1\n")
			contains(t, "comment", c.job(id)["comment"], "exceeded resource walltime")
		},
		"walltime lowered": func(_ *testing.T, c *cluster) {
			id := c.sh("echo up; exec sleep 300", "-l", "walltime=10:00", "-o", "lowered")
			c.awaitFile("lowered", "up")
			c.run("qalter", "-l", "walltime=1", id)
			c.finish(id, -29)
		},
		"cput of a daemon": func(t *testing.T, c *cluster) {
			id := c.sh("(setsid sh -c 'while :; do :; done' &); sleep 300", "-l", "cput=1")
			_, stderr := nodeOutput(c, id, -28)
			contains(t, "stderr", stderr, "=>> PBS: job killed: cput ")
			if used := c.job(id)["resources_used.cput"]; used < "00:00:01" {
				t.Errorf("cput is %q", used)
			}
		},
		"memory and session": func(t *testing.T, c *cluster) {
			id := c.sh("echo $$ > session; dd if=/dev/zero bs=100M count=1 | { "+until("memory.go")+"; }", "-e", os.DevNull)
			session := nodePIDs(c, "session", 1)[0]
			c.eventually("the usage shows", func() bool {
				job := c.job(id)
				kb, _ := strconv.Atoi(strings.TrimSuffix(job["resources_used.mem"], "kb"))
				return job["session_id"] == strconv.Itoa(session) && kb > 100<<10 && kb < 150<<10
			})
			c.touch("memory.go")
			if mem := c.finish(id, 0)["resources_used.mem"]; len(mem) != len("102400kb") {
				t.Errorf("the peak is %q", mem)
			}
		},
		"a handler gets its time": func(t *testing.T, c *cluster) {
			id := c.script("#!/bin/sh\ntrap 'echo usr1' USR1; trap 'sleep 0.3; echo saved; exit' TERM; echo up; while :; do sleep 0.1; done 2>/dev/null\n", "-S", "/bin/sh", "-o", "handler")
			c.awaitFile("handler", "up\n")
			c.run("qsig", "-s", "USR1", id)
			c.awaitFile("handler", "usr1\n")
			c.run("qdel", id)
			c.finish(id, 271)
			contains(t, "stdout", c.read("handler"), "up\nusr1\nsaved\n")
		},
		"SIGKILL follows": func(_ *testing.T, c *cluster) {
			id := c.sh("trap '' TERM; echo up; sleep 300", "-o", "deaf")
			c.awaitFile("deaf", "up")
			c.run("qdel", "-W", "1", id)
			c.finish(id, 265)
		},
		"-K 0 overrides the queue's delay": func(t *testing.T, c *cluster) {
			c.qmgr("create queue patient queue_type=e, enabled=t, started=t, kill_delay=3600")
			id := c.sh("trap '' TERM; echo up; sleep 300", "-q", "patient", "-K", "0", "-o", "hasty")
			c.awaitFile("hasty", "up")
			c.run("qdel", id)
			equal(t, "kill_delay", c.finish(id, 265)["kill_delay"], "0")
		},
		"suspension": func(t *testing.T, c *cluster) {
			id := c.sh(`(setsid sh -c 'echo $$ >> paused; exec sleep 300' &); echo $$ >> paused; exec sleep 300`)
			pids := nodePIDs(c, "paused", 2)
			for _, step := range [][2]string{{"suspend", "TT"}, {"resume", "SS"}, {"suspend", "TT"}} {
				c.run("qsig", "-s", step[0], id)
				c.eventually("the job follows "+step[0], func() bool { return nodeState(pids[0])+nodeState(pids[1]) == step[1] })
			}
			c.run("qdel", id)
			c.finish(id, 271)
			nodeAllGone(t, pids)
		},
	})
}

func TestNodeKillsTheWholeTree(t *testing.T) {
	c := startCluster(t)
	c.finish(c.sh(nodeDaemons("alone")+"exit 5"), 5)
	nodeAllGone(t, nodePIDs(c, "alone", 4))

	// The daemons of a job outlast another job, even where nothing shows whose they are.
	older := c.sh("echo up; "+until("older.go"), "-o", "older")
	c.awaitFile("older", "up")
	id := c.sh(nodeDaemons("beside") + until("beside.go"))
	pids := nodePIDs(c, "beside", 4)
	c.touch("older.go")
	c.finish(older, 0)
	for _, pid := range pids {
		if nodeState(pid) == "" {
			t.Errorf("process %d died with another job", pid)
		}
	}
	c.touch("beside.go")
	c.finish(id, 0)
	nodeAllGone(t, pids)
}

func nodeSupervisor(c *cluster) int {
	content, _ := os.ReadFile(filepath.Join(c.dir, "mom1", "supervisor.pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return pid
}

func nodeKillSupervisor(c *cluster) {
	c.t.Helper()
	var victim int
	c.eventually("there is a supervisor", func() bool { victim = nodeSupervisor(c); return victim != 0 })
	must(c.t, syscall.Kill(victim, syscall.SIGKILL))
	c.eventually("the supervisor is replaced", func() bool { pid := nodeSupervisor(c); return pid != victim && pid != 0 })
}

func TestNodeAdoptsJobsOfAKilledSupervisor(t *testing.T) {
	c := startCluster(t)
	lost := c.sh(`echo $$ >> lost; (setsid sh -c 'echo $$ >> lost; exec sleep 300' &); echo $TMPDIR; `+until("lost.go"), "-o", "lost.out")
	limited := c.sh("echo $$ > limited; exec sleep 300", "-l", "walltime=10:00")
	paused := c.sh("echo $$ > paused; exec sleep 300")
	pids := append(append(nodePIDs(c, "paused", 1), nodePIDs(c, "limited", 1)...), nodePIDs(c, "lost", 2)...)
	c.run("qsig", "-s", "suspend", paused)
	c.eventually("the job is stopped", func() bool { return nodeState(pids[0]) == "T" })

	nodeKillSupervisor(c)
	nodeKillSupervisor(c)
	c.finish(c.sh("exit 4"), 4)
	c.run("qsig", "-s", "resume", paused)
	c.eventually("the job runs again", func() bool { return nodeState(pids[0]) == "S" })
	c.run("qdel", paused)
	c.run("qalter", "-l", "walltime=1", limited)
	c.touch("lost.go")

	c.finish(limited, -29)
	c.finish(paused, -4)
	equal(t, "run_count", c.finish(lost, -4)["run_count"], "1")
	equal(t, "TMPDIR exists", exists(strings.TrimSpace(c.read("lost.out"))), false)
	equal(t, "pids written", len(nodePIDs(c, "lost", 2)), 2)
	nodeAllGone(t, pids)
}

func TestNodeRunsNothingTwiceWhileSupervisorsDie(t *testing.T) {
	const tasks = 300
	c := startCluster(t, "--ncpus", "16")
	id := c.sh("echo $PBS_ARRAY_INDEX >> ran", "-J", fmt.Sprintf("1-%d", tasks), "-o", os.DevNull, "-e", os.DevNull)
	for round := range 5 {
		nodePIDs(c, "ran", 1+round*tasks/10)
		nodeKillSupervisor(c)
	}
	c.await(id, "F")
	runs := map[int]int{}
	for _, index := range nodePIDs(c, "ran", 1) {
		runs[index]++
	}
	listing := c.run("qstat", "-xftw", id)
	for index := 1; index <= tasks; index++ {
		_, job, _ := strings.Cut(listing, fmt.Sprintf("Job Id: %s[%d].", number(id), index))
		job, _, _ = strings.Cut(job, "Job Id:")
		// A supervisor that dies just before a fork leaves no proof that nothing ran.
		if lost := strings.Contains(job, "Exit_status = -4\n"); runs[index] > 1 || !lost && (runs[index] == 0 || !strings.Contains(job, "Exit_status = 0\n")) {
			t.Errorf("task %d ran %d times: %s", index, runs[index], job)
		}
	}
}

func TestNodeKeepsEveryStatusWhileItsSupervisorIsUpgraded(t *testing.T) {
	const tasks = 200
	c := startCluster(t, "--ncpus", "8")
	release := filepath.Join(c.work, "pbsmom")
	c.run("/bin/cp", fmt.Sprintf("/proc/%d/exe", c.pid("mom1")), release)
	watcher := nodeSupervisor(c)
	id := c.sh("echo $PBS_ARRAY_INDEX >> ran; sleep 0.0$((PBS_ARRAY_INDEX % 10)); exit $PBS_ARRAY_INDEX",
		"-J", fmt.Sprintf("1-%d", tasks), "-o", os.DevNull, "-e", os.DevNull)
	upgrades := 0
	// Each waits for more tasks, or upgrades could leave no time to start any.
	for started := 0; started < tasks; started = len(nodePIDs(c, "ran", min(started+4, tasks))) {
		// The mom, whose connection ends, then has it change back.
		if supervisor.Upgrade(t.Context(), filepath.Join(c.dir, "mom1"), release) == nil {
			upgrades++
		}
	}
	c.await(id, "F")
	if upgrades < 2 || nodeSupervisor(c) != watcher {
		t.Errorf("after %d upgrades the supervisor is %d, and was %d", upgrades, nodeSupervisor(c), watcher)
	}
	equal(t, "starts", len(nodePIDs(c, "ran", tasks)), tasks)
	listing := c.run("qstat", "-xftw", id)
	for index := 1; index <= tasks; index++ {
		_, job, _ := strings.Cut(listing, fmt.Sprintf("Job Id: %s[%d].", number(id), index))
		job, _, _ = strings.Cut(job, "Job Id:")
		contains(t, "the task", job, fmt.Sprintf("Exit_status = %d\n", index))
	}
}

func TestNodeIsNotBlamedForAUsersProcesses(t *testing.T) {
	c := startCluster(t, "--ncpus", "4").as("daemon")
	for range 2 {
		c.sh("echo $$ >> pids; exec sleep 300")
	}
	nodePIDs(c, "pids", 2)
	// Jobs inherit the limit, which does not bind root.
	must(t, unix.Prlimit(nodeSupervisor(c), unix.RLIMIT_NPROC, &unix.Rlimit{Cur: 1, Max: 1}, nil))
	job := c.finish(c.sh("true"), -1)
	contains(t, "comment", job["comment"], "ulimit -u")
	equal(t, "run_count", job["run_count"], "1")
}

func TestNodeServesAnotherUser(t *testing.T) {
	root := startCluster(t)
	c := root.as("daemon")
	account, err := user.Lookup("daemon")
	must(t, err)
	id := c.script("id -u; id -G; grep CapEff /proc/self/status; stat -c '%U %a' \"$0\" $TMPDIR $PBS_NODEFILE; cat /dev/stdin; ulimit -t\n", "-S", "/bin/sh", "-l", "pcput=90")
	stdout, _ := nodeOutput(c, id, 0)
	contains(t, "stdout", stdout, account.Uid+"\n"+c.run("/usr/bin/id", "-G", "daemon")+"CapEff:\t0000000000000000\ndaemon 700\ndaemon 700\nroot 644\n90\n")
	equal(t, "the output's owner", c.run("/usr/bin/stat", "-c", "%U", "STDIN.o"+number(id)), "daemon\n")

	secret := root.write("secret", "root's")
	id = c.sh("echo overwritten", "-h", "-o", "link")
	c.run("/bin/ln", "-s", secret, "link")
	c.run("qrls", id)
	contains(t, "comment", c.finish(id, -1)["comment"], "permission denied")
	equal(t, "root's file", c.read("secret"), "root's")

	// The threads that have just acted for another user are root's again.
	root.finish(root.sh("echo mine", "-o", "secret"), 0)
	equal(t, "root's file", c.read("secret"), "mine\n")

	if homeless, err := user.Lookup("nobody"); err == nil && !exists(homeless.HomeDir) {
		c := root.as("nobody")
		stdout, stderr := nodeOutput(c, nodeProgram(c, "--", "/bin/pwd"), 0)
		equal(t, "folder", stdout, "/\n")
		contains(t, "stderr", stderr, homeless.HomeDir, "starting in /")
	}
}
