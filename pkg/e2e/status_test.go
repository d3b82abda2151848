package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// tableRows is the fields of each row of a table that qstat prints for jobs.
func tableRows(table string) (rows [][]string) {
	for line := range strings.Lines(table) {
		if number(line) != "" {
			rows = append(rows, strings.Fields(line))
		}
	}
	return rows
}

// lists checks which jobs a run of qstat or qselect prints, and in what order.
func (c *cluster) lists(commandLine string, want ...string) {
	c.t.Helper()
	words := strings.Fields(commandLine)
	var got []string
	for _, row := range tableRows(c.run(words[0], words[1:]...)) {
		got = append(got, row[0])
	}
	equal(c.t, commandLine, strings.Join(got, " "), strings.Join(want, " "))
}

// subjobOf is the id of one subjob of an array, or of a range of them.
func subjobOf[Index int | string](array string, index Index) string {
	return strings.Replace(array, "[]", fmt.Sprintf("[%v]", index), 1)
}

// decodeListing returns the records under one key of JSON from qstat or pbsnodes.
func decodeListing(t *testing.T, text, key string) (records map[string]map[string]any) {
	t.Helper()
	var envelope map[string]json.RawMessage
	if err := json.Unmarshal([]byte(text), &envelope); err != nil || json.Unmarshal(envelope[key], &records) != nil || records == nil {
		t.Fatalf("not JSON with the key %s (%v):\n%s", key, err, text)
	}
	return records
}

func TestStatusOfJobs(t *testing.T) {
	c := startCluster(t)
	equal(t, "qstat with no job", c.run("qstat")+c.run("qstat", "-a")+c.run("qstat", "-f")+c.run("qselect"), "")
	c.qmgr("create queue side queue_type=Execution, enabled=True", "create queue entry queue_type=Route, route_destinations=side, enabled=True",
		`set server comment = "back at noon"`)
	done := c.sh("exit 3")
	c.finish(done, 3)
	running := c.sh(idleForTest, "-N", "runner", "-l", "select=1:ncpus=2:mem=1500mb,walltime=10:00:00", "-A", "acct", "-P", "proj")
	held := c.sh("true", "-h", "-p", "7", "-r", "n")
	later := time.Now().UTC().AddDate(2, 0, 0)
	waiting := c.sh("true", "-a", later.Format("200601021504"))
	queued := c.sh("true", "-q", "side")
	routed := c.sh("true", "-q", "entry")
	array := c.sh(`[ $PBS_ARRAY_INDEX = 1 ] || `+idleForTest, "-J", "1-3%1")
	first, second, third := subjobOf(array, 1), subjobOf(array, 2), subjobOf(array, 3)
	c.await(running, "R")
	c.await(second, "R")

	t.Run("which jobs", func(t *testing.T) {
		c := c.in(t)
		c.lists("qstat", running, held, waiting, queued, routed, array)
		c.lists("qstat -x", done, running, held, waiting, queued, routed, array)
		c.lists("qstat -H", done)
		c.lists("qstat -i", held, waiting, queued, routed)
		c.lists("qstat -rt", running, second)
		c.lists("qstat -r "+held, held)
		c.lists("qstat -e", running, held, waiting, queued, array)
		c.lists("qstat -J", array)
		c.lists("qstat -Jt", first, second, third)
		c.lists("qstat -tc "+array, array, second, third)
		c.lists("qstat "+subjobOf(array, "2-3"), second, third)
		c.lists("qstat -u nobody,"+c.user+" side", queued)
		c.lists("qstat -u nobody")
		c.lists("qstat "+held+" side@head "+number(running)+" entry", held, queued, running, routed)
		c.lists("qstat -E "+array+" "+held+" "+running, running, held, array)
		c.lists("qstat -T "+held+" "+waiting+" "+running, running, waiting, held)
	})
	t.Run("columns", func(t *testing.T) {
		c := c.in(t)
		equal(t, "the first line", strings.Fields(c.run("qstat"))[0], "Job")
		equal(t, "an ended subjob's state", tableRows(c.run("qstat", "-t", array))[1][4], "X")
		equal(t, "-p", tableRows(c.run("qstat", "-p", array))[0][3], "33")
		equal(t, "-G", tableRows(c.run("qstat", "-G", running))[0][7], "2gb")
		equal(t, "-M", tableRows(c.run("qstat", "-M", running))[0][7], "188mw")
		equal(t, "-T", tableRows(c.run("qstat", "-T", waiting))[0][10], later.Format("2006"))
		contains(t, "-n", c.run("qstat", "-n", running), "\nhead: back at noon\n", " 1   2 1500mb 10:00 R 00:0", "\n   node1/0*2\n")
		contains(t, "-n1", c.run("qstat", "-n1", running), " node1/0*2\n")
		contains(t, "-s", c.run("qstat", "-sw", queued), "\n   Not Running: Queue not started")
	})
	t.Run("full listings", func(t *testing.T) {
		c := c.in(t)
		contains(t, "-f -u", c.run("qstat", "-f", "-u", c.user), "Job Id: "+held+"\n    Job_Name = STDIN\n")
		contains(t, "-f -a", c.run("qstat", "-fa"), "Req'd")
		contains(t, "-f", c.run("qstat", "-f", held), "\n\t")
		equal(t, "-f -1", c.run("qstat", "-f", "-1", held), strings.ReplaceAll(c.run("qstat", "-f", held), "\n\t", ""))
		contains(t, "dsv", c.run("qstat", "-f", "-F", "dsv", "-D", ";", running), "Job Id: "+running+";Job_Name=runner;")
		equal(t, "jobs in JSON", len(decodeListing(t, c.run("qstat", "-fFjson", "-u", c.user), "Jobs")), 6)
		equal(t, "-f -H", decodeListing(t, c.run("qstat", "-fHFjson"), "Jobs")[done]["Exit_status"], any(3.0))
	})
	t.Run("failures", func(t *testing.T) {
		c := c.in(t)
		got := c.try("qstat", "999", "1x", held, "nowhere", done)
		equal(t, "the last failure's status", got.status, 35)
		equal(t, "rows", len(tableRows(got.stdout)), 1)
		contains(t, "stderr", got.stderr, "qstat: Unknown Job Id 999.head\nqstat: illegally formed job identifier: 1x\nqstat: Unknown queue destination nowhere",
			"\nqstat: "+done+" Job has finished, use -x or -H to obtain historical job information\n")
		c.refuses(170, "Unknown queue destination nowhere", "qstat", done, "nowhere")
		c.refuses(1, "illegally formed", "qstat", "999", "")
		c.refuses(153, "Unknown Job Id", "qstat", subjobOf(array, 4))
		c.refuses(1, "cannot write", "/bin/sh", "-c", "qstat >/dev/full")
	})
	t.Run("queues and server", func(t *testing.T) {
		c := c.in(t)
		contains(t, "-Q", c.run("qstat", "-Q"), "\nside                 0     1 yes  no     1     0     0     0     0     0 Exe*\n", " Rou*\n")
		equal(t, "-Qe shows the routing queue", strings.Contains(c.run("qstat", "-Qe"), "entry"), false)
		contains(t, "-q", c.run("qstat", "-q", "workq@head"), "\nserver: head\n", "     1     2   --   E R\n")
		contains(t, "-Qf", c.run("qstat", "-Qfw", "workq"), "Queue: workq\n    queue_type = Execution\n", "Held:1 Waiting:1 Running:1 Exiting:0 Begun:1 \n")
		equal(t, "-Qf in JSON", decodeListing(t, c.run("qstat", "-QfFjson"), "Queue")["side"]["total_jobs"], any(1.0))
		contains(t, "-B", c.run("qstat", "-B", "head"), "\nhead                 0     6     2     1     1     1     0     0 Active")
		equal(t, "-Bf in JSON", decodeListing(t, c.run("qstat", "-BfFjson"), "Server")["head"]["default_queue"], any("workq"))
		c.refuses(170, "qstat: Unknown queue nowhere\n", "qstat", "-Q", "nowhere", "workq")
		c.refuses(255, "cannot connect to server elsewhere", "qstat", "-B", "elsewhere")
	})
	t.Run("qselect", func(t *testing.T) {
		c := c.in(t)
		c.lists("qselect", running, held, waiting, queued, routed, array)
		c.lists("qselect -s R", running)
		c.lists("qselect -T -s R", running, second)
		c.lists("qselect -J", array)
		c.lists("qselect -JT", second, third)
		c.lists("qselect -JT -s X", first)
		c.lists("qselect -H", done)
		c.lists("qselect -x -s FH -u "+c.user, done, held)
		c.lists("qselect -u nobody")
		c.lists("qselect -q side", queued)
		c.lists("qselect -N runner -A acct -P proj -c u", running)
		c.lists("qselect -h u -r n -p .gt.0", held)
		c.lists("qselect -l ncpus.gt.1,mem.le.2gb", running)
		c.lists("qselect -a "+later.Format("200601021504"), waiting)
		c.lists("qselect -t s.gt.200001010000 -t s.lt."+later.Format("0601021504"), running, array)
		c.refuses(170, "Unknown queue", "qselect", "-q", "nowhere")
		c.refuses(187, "Unknown resource Resource_List.cores", "qselect", "-l", "cores.gt.1")
		c.refuses(166, "Resource_List.mem", "qselect", "-l", "mem.gt.lots")
	})
	t.Run("another user", func(t *testing.T) {
		other := c.in(t).as("daemon")
		listing := other.run("qstat", "-fw", running) + other.run("qstat", "-fFjson", running)
		contains(t, "the listing", listing, "Job_Name = runner")
		for _, private := range []string{"Variable_List", "sleep"} {
			contains(t, "the owner's listing", c.in(t).run("qstat", "-fw", running), private)
			equal(t, "another user sees "+private, strings.Contains(listing, private), false)
		}
	})
	t.Run("without history", func(t *testing.T) {
		c := c.in(t)
		c.qmgr("set server job_history_enable = False")
		c.refuses(36, "qstat: PBS is not configured to maintain job history", "qstat", "-x")
		contains(t, "tracejob", c.run("tracejob", running), "Job run")
	})
	c.run("qdel", "-W", "0", "all")
	c.eventually("no job is left", func() bool { return c.run("qstat") == "" })
}

func TestQselectListsTorqueArraysBySubjob(t *testing.T) {
	c := startCluster(t)
	array := c.sh(`[ $PBS_ARRAYID = 1 ] || `+until("go"), "-t", "1-3%1", "-N", "map")
	second, third := subjobOf(array, 2), subjobOf(array, 3)
	c.await(second, "R")
	c.lists("qselect -u "+c.user+" -s QW", third)
	c.lists("qselect -u "+c.user+" -s EHRT", second)
	c.lists("qselect -N map", second, third)
	c.lists("qselect -J", array)
	c.run("qsig", "-s", "suspend", second)
	c.lists("qselect -s EHRT", second)
	c.lists("qselect -s R")
	c.run("qsig", "-s", "resume", second)
	c.touch("go")
	c.run("qstat", "--wait", array)
	c.lists("qselect")
	c.lists("qselect -x", subjobOf(array, 1), second, third)
}

func TestQstatWait(t *testing.T) {
	c := startCluster(t)
	t.Run("outcomes", func(t *testing.T) {
		c := c.in(t)
		good, bad, dropped := c.sh("true"), c.sh("exit 4"), c.sh("true", "-h")
		array := c.sh("exit $((PBS_ARRAY_INDEX == 2))", "-J", "1-3")
		c.run("qdel", dropped)
		equal(t, "output", c.run("qstat", "--wait", good, subjobOf(array, 3)), "")
		c.refuses(1, "qstat: "+bad+" failed with Exit_status 4", "qstat", "--wait", bad, good)
		c.refuses(1, dropped+" never ran", "qstat", "--wait", dropped)
		c.refuses(1, array+" failed: 1 of 3 subjobs did not succeed\n", "qstat", "--wait", number(array))
		c.refuses(153, "Unknown Job Id 999.head", "qstat", "--wait", good, "999")
	})
	t.Run("on a terminal, across a restart", func(t *testing.T) {
		c := c.in(t)
		array := c.sh(`[ $PBS_ARRAY_INDEX = 1 ] || `+until("go"), "-J", "1-3")
		screen, terminal := openStatusTerminal(t)
		waiting := c.command("qstat", "--wait", array)
		waiting.Stdout, waiting.Stderr = terminal, terminal
		must(t, waiting.Start())
		awaitOnScreen(t, screen, "] 1/3 ended, 2 running")
		c.kill("server1")
		c.touch("go")
		awaitOnScreen(t, screen, "[################] 3/3 ended, 0 running\r\n")
		must(t, waiting.Wait())
		equal(t, "the state once qstat has returned", c.job(array)["job_state"], "F")
	})
}

// openStatusTerminal returns the two ends of a pseudo-terminal.
func openStatusTerminal(t *testing.T) (screen, terminal *os.File) {
	t.Helper()
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	must(t, err)
	screen = os.NewFile(uintptr(master), "ptmx")
	t.Cleanup(func() { screen.Close() })
	must(t, unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0))
	index, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	must(t, err)
	terminal, err = os.OpenFile(fmt.Sprintf("/dev/pts/%d", index), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { terminal.Close() })
	return screen, terminal
}

func awaitOnScreen(t *testing.T, screen *os.File, text string) {
	t.Helper()
	must(t, screen.SetReadDeadline(time.Now().Add(patience)))
	var seen strings.Builder
	for !strings.HasSuffix(seen.String(), text) {
		if _, err := io.CopyN(&seen, screen, 1); err != nil {
			t.Fatalf("%q never came (%v): %q", text, err, &seen)
		}
	}
}

func TestPbsnodes(t *testing.T) {
	c := startCluster(t, "--nodes", "2", "--ngpus", "1")
	job := c.sh(until("go"), "-l", "select=1:ncpus=3:mem=2gb:ngpus=1:vnode=node1")
	c.await(job, "R")
	contains(t, "-a", c.run("pbsnodes", "-av"), "node1\n     Mom = ", "\n     state = free\n", "\n     jobs = "+job+"/0, "+job+"/1, "+job+"/2\n", "\n\nnode2\n")
	contains(t, "-aSj", c.run("pbsnodes", "-aSj"), "\nnode1           free                 1     1      0      6gb/8gb     1/4     0/0     0/1 "+number(job)+"\n")
	contains(t, "-SL", c.run("pbsnodes", "-SL", "-s", "head", "node2"), "\nnode2           free ", " 8gb       4       0       1 --\n")
	contains(t, "dsv", c.run("pbsnodes", "-F", "dsv", "-D", ";", "-v", "node2"), "Name=node2;Mom=")
	nodes := decodeListing(t, c.run("pbsnodes", "-aFjson"), "nodes")
	equal(t, "jobs in JSON", fmt.Sprint(nodes["node1"]["jobs"]), "["+job+"]")
	contains(t, "-H", c.run("pbsnodes", "-H", nodes["node2"]["Mom"].(string)), "node2\n")
	c.refuses(1, "Node: node3,  Error: Unknown node \n", "pbsnodes", "node3", "node1")
	c.refuses(1, "cannot connect to server elsewhere, error=15010", "pbsnodes", "-a", "-s", "elsewhere")

	equal(t, "-l", c.run("pbsnodes", "-l"), "")
	c.run("pbsnodes", "-o", "-C", "bad dimm", "node1", "node2")
	equal(t, "-l", c.run("pbsnodes", "-l"), "node1                offline bad dimm\nnode2                offline bad dimm\n")
	next := c.sh("true")
	equal(t, "the job on an offline node", c.job(job)["job_state"], "R")
	c.run("pbsnodes", "-r", "node2")
	contains(t, "exec_host", c.finish(next, 0)["exec_host"], "node2/")
	contains(t, "after -r", c.run("pbsnodes", "node2"), "state = free\n", "comment = bad dimm\n")
	c.run("pbsnodes", "-c", "-N", "", "node1")
	equal(t, "a comment after -N ''", strings.Contains(c.run("pbsnodes", "node1"), "comment"), false)
	equal(t, "-l", c.run("pbsnodes", "-l"), "")
	c.touch("go")
	c.finish(job, 0)

	t.Run("another user", func(t *testing.T) {
		c.in(t).as("daemon").refuses(1, "Error marking node node1 - Unauthorized Request ", "pbsnodes", "-o", "node1")
	})
}

func TestTracejob(t *testing.T) {
	c := startCluster(t)
	job := c.sh("exit 7", "-h", "-N", "traced")
	dependent := c.sh("true", "-W", "depend=afterok:"+job)
	contains(t, "a waiting job's trace", c.run("tracejob", dependent), c.job(dependent)["comment"])
	c.run("qalter", "-p", "3", job)
	c.run("qrls", job)
	c.finish(job, 7)
	lines := []string{
		"S    Job Queued at request of " + c.user + "@.*, job name = traced, queue = workq", "S    Job Modified .*Priority.*", "S    Holds u released .*",
		"L    Job run", `S    Job Run on exec_vnode \(node1:ncpus=1\)`, `M    Started, pid = \d+`, "S    Exit_status=7 resources_used.*",
	}
	stamp := `\n\d\d/\d\d/\d{4} \d\d:\d\d:\d\d  `
	if got := c.run("tracejob", "-v", "-a", "-n", "2", number(job)); !regexp.MustCompile(`^\nJob: ` + job + `\n` + stamp + strings.Join(lines, stamp) + `\n$`).MatchString(got) {
		t.Errorf("tracejob:\n%s", got)
	}
	equal(t, "lines with -s -m", strings.Count(c.run("tracejob", "-s", "-m", job), "\n"), 4)
	contains(t, "a dropped job's trace", c.run("tracejob", dependent), "  S    "+c.await(dependent, "F")["comment"]+"\n")
	c.refuses(0, "tracejob: Unknown Job Id 999.head", "tracejob", "999")
}
