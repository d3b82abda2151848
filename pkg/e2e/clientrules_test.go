package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These tests replay what third-party tools run, and read the answers by the
// tools' own rules. The tools that can be installed have tests of their own.

// startClientCluster spares the tools' scripts the tester's login shell.
func startClientCluster(t *testing.T) *cluster {
	t.Helper()
	c := startCluster(t, "--nodes", "2", "--ngpus", "1")
	c.qmgr(`set server default_qsub_arguments = "-S /bin/sh"`)
	return c
}

// submitAsClient writes a script with those directives, and submits it.
func (c *cluster) submitAsClient(directives []string, body string, options ...string) string {
	c.t.Helper()
	script := "#!/bin/sh\n\n#PBS " + strings.Join(directives, "\n#PBS ") + "\ncd \"$PBS_O_WORKDIR\"\n" + body + "\n"
	return strings.TrimSpace(c.run("qsub", append(options, c.write(filepath.Base(c.t.Name())+".sh", script))...))
}

// readFullListing reads qstat -f as AiiDA, ReFrame and Open OnDemand do, and
// fails on any line that one of them would stumble over.
func readFullListing(t *testing.T, listing string) map[string]attributes {
	t.Helper()
	jobs := map[string]attributes{}
	blocks := strings.Split(strings.ReplaceAll(listing, "\n\t", ""), "\n\n")
	equal(t, "the text after the last blank line", blocks[len(blocks)-1], "")
	for _, block := range blocks[:len(blocks)-1] {
		lines := strings.Split(block, "\n")
		id, ok := strings.CutPrefix(lines[0], "Job Id: ")
		if !ok {
			t.Fatalf("a block starts with %q", lines[0])
		}
		jobs[id] = attributes{}
		for _, line := range lines[1:] {
			jobs[id][clientMatch(t, `^    ([\w.]+) = .+$`, line)] = strings.SplitN(line, " = ", 2)[1]
		}
	}
	return jobs
}

// clientMatch is the last group of a pattern that must match.
func clientMatch(t *testing.T, pattern, text string) string {
	t.Helper()
	groups := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if groups == nil {
		t.Fatalf("%q does not match %s", text, pattern)
	}
	return groups[len(groups)-1]
}

const clientDuration = `^\d{2,}:\d\d:\d\d$`

func TestClientInvariants(t *testing.T) {
	c := startClientCluster(t)
	const awkward = "a,b \"c\"\n\nJob Id: 99.head\n    job_state = F\t\x1b[31m\xff\\"
	done := c.sh("exit 5", "-N", "quiet")
	c.finish(done, 5)
	running := c.with("AWKWARD="+awkward).startLooping(":", "-V", "-N", "my long name of many words", "-l", "select=2:ncpus=2+1:ncpus=1,walltime=100:00:00")
	array := c.sh("true", "-h", "-J", "1-2")
	invariant := func(name string, check func(t *testing.T, c *cluster)) {
		t.Run(name, func(t *testing.T) { check(t, c.in(t)) })
	}

	invariant("1 qsub prints the id and nothing else", func(t *testing.T, c *cluster) {
		got := c.feed("#PBS -l select=1:ncpus=999\ntrue\n#PBS -N ignored\n", "qsub")
		equal(t, "stderr and status", fmt.Sprint(got.stderr, got.status), "0")
		c.run("qdel", clientMatch(t, `^(\d+\.head)\n$`, got.stdout))
	})
	invariant("2 ids start with the sequence number", func(t *testing.T, c *cluster) {
		clientMatch(t, `^\d+\.head \d+\[\]\.head \d+\[1\]\.head$`, running+" "+array+" "+tableRows(c.run("qstat", "-Jt"))[0][0])
	})
	invariant("3 every command takes the bare number", func(_ *testing.T, c *cluster) {
		job := number(c.sh(idleForTest, "-a", "209901010000"))
		for _, command := range []string{
			"qstat", "qhold", "qalter -p 1", "qmove workq", "qorder " + number(array), "qrls", "qrun", "qmsg hello", "qsig -s 0", "qrerun", "tracejob", "qdel -W 0",
		} {
			words := strings.Fields(command)
			c.run(words[0], append(words[1:], job)...)
		}
		c.await(job, "F")
		c.lists("qstat "+number(array), array)
	})
	invariant("4 an id has one spelling", func(t *testing.T, c *cluster) {
		equal(t, "a file named by $PBS_JOBID", exists(filepath.Join(c.work, running+".ready")), true)
		equal(t, "Job Id:", readFullListing(t, c.run("qstat", "-f"))[running]["job_state"], "R")
		equal(t, "the JSON key", decodeListing(t, c.run("qstat", "-fFjson"), "Jobs")[running]["job_state"], any("R"))
		c.lists("qselect -s R", running)
	})
	invariant("5 finished jobs are not listed", func(_ *testing.T, c *cluster) {
		c.lists("qstat", running, array)
		c.lists("qselect", running, array)
	})
	invariant("7 history is on", func(t *testing.T, c *cluster) {
		job := readFullListing(t, c.run("qstat", "-x", "-f", done))[done]
		equal(t, "state and status", job["job_state"]+job["Exit_status"], "F5")
	})
	invariant("8 unknown and finished jobs have their messages", func(t *testing.T, c *cluster) {
		for id, want := range map[string]result{"999": {stderr: "Unknown Job Id", status: 153}, done: {stderr: "Job has finished", status: 35}} {
			got := c.try("qstat", "-f", running, id, array)
			contains(t, "stderr", got.stderr, want.stderr)
			equal(t, "status", got.status, want.status)
			equal(t, "jobs still printed", len(readFullListing(t, got.stdout)), 2)
		}
	})
	invariant("9 no new state letters", func(t *testing.T, c *cluster) {
		waiting, queued := c.sh("true", "-a", "209901010000"), c.sh("true", "-l", "ncpus=999")
		begun := c.sh(`[ $PBS_ARRAY_INDEX = 1 ] || `+idleForTest, "-J", "1-2%1")
		c.await(subjobOf(begun, 2), "R")
		c.run("qsig", "-s", "suspend", begun)
		var letters []string
		for _, row := range tableRows(c.run("qstat", "-xt")) {
			letters = append(letters, row[4])
		}
		slices.Sort(letters)
		equal(t, "the states", strings.Join(slices.Compact(letters), ""), "BFHQRSWX")
		c.deleteAndAwait(waiting, queued, begun)
	})
	invariant("10 the full listing keeps its framing", func(t *testing.T, c *cluster) {
		jobs := readFullListing(t, c.run("qstat", "-f"))
		equal(t, "jobs", len(jobs), 2)
		contains(t, "Variable_List", jobs[running]["Variable_List"], `AWKWARD=a\,b "c"\n\n`)
	})
	invariant("11 JSON is valid and typed", func(t *testing.T, c *cluster) {
		jobs := decodeListing(t, c.run("qstat", "-xfFjson"), "Jobs")
		equal(t, "Exit_status", jobs[done]["Exit_status"], any(5.0))
		equal(t, "ctime", jobs[done]["ctime"], any(c.job(done)["ctime"]))
		equal(t, "the variable", jobs[running]["Variable_List"].(map[string]any)["AWKWARD"], any(strings.ToValidUTF8(awkward, "\ufffd")))
	})
	invariant("12 times, durations and exec_host have their forms", func(t *testing.T, c *cluster) {
		job := c.job(running)
		utc, err := time.Parse(time.ANSIC, job["stime"])
		must(t, err)
		if east := "Etc/GMT-3"; exists("/usr/share/zoneinfo/" + east) {
			equal(t, "stime elsewhere", c.with("TZ="+east, "LC_ALL=de_DE.UTF-8").job(running)["stime"], utc.Add(3*time.Hour).Format(time.ANSIC))
		}
		equal(t, "walltime", job["Resource_List.walltime"], "100:00:00")
		clientMatch(t, clientDuration, job["resources_used.cput"])
		clientMatch(t, `^node\d/\d\*2\+node\d/\d\*2\+node\d/\d$`, job["exec_host"])
	})
	invariant("13 the default table has six fields", func(t *testing.T, c *cluster) {
		c.qmgr(`set server comment = "maintenance on Friday"`)
		lines := strings.Split(strings.TrimSuffix(c.run("qstat", "-xt"), "\n"), "\n")
		clientMatch(t, `^Job .*\n---`, lines[0]+"\n"+lines[1])
		for _, line := range lines[2:] {
			clientMatch(t, `^(\S+ +){4}[A-Z] \S+ *$`, line)
		}
	})
	invariant("14 both output files exist once the job is gone", func(t *testing.T, c *cluster) {
		job := c.sh("true", "-N", "brief")
		c.eventually("the job leaves the list", func() bool { return c.try("qstat", job).status != 0 })
		equal(t, "the files", c.read("brief.o"+number(job))+c.read("brief.e"+number(job)), "")
	})
	invariant("15 options may follow operands and be bundled", func(t *testing.T, c *cluster) {
		equal(t, "state", decodeListing(t, c.run("qstat", "-f", done, "-F", "json", "-x"), "Jobs")[done]["job_state"], any("F"))
		c.lists("qstat -ru"+c.user, running)
		equal(t, "ncpus", c.finish(c.sh("true", "-lselect=1:ncpus=2"), 0)["Resource_List.ncpus"], "2")
	})
	invariant("16 the script is copied at submission", func(t *testing.T, c *cluster) {
		script := c.write("fleeting.sh", "exit 6\n")
		job := strings.TrimSpace(c.run("qsub", "-h", script))
		must(t, os.Remove(script))
		c.run("qrls", job)
		c.finish(job, 6)
	})
	invariant("17 output does not depend on a terminal that is not there", func(t *testing.T, c *cluster) {
		dressed := c.with("TERM=xterm-256color", "COLUMNS=20", "PAGER=/bin/false", "CLICOLOR_FORCE=1")
		for _, args := range [][]string{{"qstat", "-x", done}, {"qstat", "-xf", done}, {"qstat", "-Q"}, {"pbsnodes", "-aS"}, {"tracejob", done}} {
			got := dressed.run(args[0], args[1:]...)
			equal(t, strings.Join(args, " "), got, c.run(args[0], args[1:]...))
			equal(t, "escapes", strings.ContainsAny(got, "\x1b\r"), false)
		}
		equal(t, "escapes from --wait", strings.ContainsAny(dressed.try("qstat", "--wait", done).stderr, "\x1b\r"), false)
	})
	invariant("6 a live job is never missing", func(t *testing.T, c *cluster) {
		job := c.sh("true", "-h")
		c.lists("qstat "+job, job)
		victim := c.pid("server1")
		if victim == 0 {
			t.Fatal("server1 has no pid file")
		}
		must(t, syscall.Kill(victim, syscall.SIGKILL))
		c.eventually("the next server answers", func() bool {
			got := c.try("qstat")
			if got.status == 0 {
				contains(t, "a listing", got.stdout, job, running)
			} else {
				contains(t, "a failure", got.stderr, "cannot connect to server")
			}
			return got.status == 0 && c.pid("server1") != victim
		})
		c.deleteAndAwait(running)
		c.stop()
		for command, status := range map[string]int{"qstat": 255, "qstat -fFjson " + job: 255, "qselect": 162, "qdel " + job: 162, "pbsnodes -a": 1} {
			words := strings.Fields(command)
			got := c.try(words[0], words[1:]...)
			equal(t, command, fmt.Sprint(got.stdout, got.status), strconv.Itoa(status))
			contains(t, command, got.stderr, "Connection refused\n", "cannot connect to server head")
		}
	})
}

func TestClientRules(t *testing.T) {
	c := startClientCluster(t)
	for _, client := range []struct {
		name   string
		replay func(*testing.T, *cluster)
	}{
		{"Nextflow", replayNextflow}, {"PSI-J", replayPSIJ}, {"ReFrame", replayReFrame}, {"AiiDA", replayAiiDA}, {"Cylc", replayCylc},
		{"Toil", replayToil}, {"OnDemand", replayOnDemand}, {"HyperQueue", replayHyperQueue}, {"XDMoD", replayXDMoD},
	} {
		t.Run(client.name, func(t *testing.T) { client.replay(t, c.in(t)) })
	}
}

func replayNextflow(t *testing.T, c *cluster) {
	poll := func(args ...string) map[string]string {
		states, id := map[string]string{}, ""
		for line := range strings.Lines(c.run("qstat", args...)) {
			if _, after, ok := strings.Cut(line, "Job Id:"); ok {
				id = strings.TrimSpace(after)
			} else if _, after, ok := strings.Cut(line, "job_state ="); ok {
				states[id] = strings.TrimSpace(after)
			}
		}
		return states
	}
	server := clientMatch(t, `(?m)^Server: (\S+)$`, c.run("qstat", "-B", "-f"))
	for _, executor := range []struct{ array, index, resources, poll string }{
		{"-J 0-0", "PBS_ARRAY_INDEX", "-l select=1:ncpus=2:mem=512mb", "-f @" + server},
		{"-t 0-1", "PBS_ARRAYID", "-l nodes=1:ppn=2 -l mem=1.5gb", "-f -1 workq"},
	} {
		equal(t, "jobs at the start", len(poll(strings.Fields(executor.poll)...)), 0)
		common := []string{"-j oe", "-q workq", executor.resources, "-l walltime=00:10:00", "-P proj"}
		task := c.submitAsClient(append(common, "-N nf-align_1", "-o "+c.work+"/.command.log"), idleForTest, "-N", "nf-align_1")
		c.await(task, "R")
		equal(t, "the state", poll(strings.Fields(executor.poll)...)[task], "R")
		array := c.submitAsClient(append(common, executor.array, "-o /dev/null"), "echo $PBS_JOBID >"+executor.index+".$"+executor.index)
		c.awaitFile(executor.index+".0", subjobOf(array, 0)+"\n")
		c.run("qdel", task)
		c.eventually("all are gone", func() bool { return len(poll(strings.Fields(executor.poll)...)) == 0 })
	}
}

func replayPSIJ(t *testing.T, c *cluster) {
	common := []string{`-N="psij-job"`, "-V", "-l walltime=00:10:00", "-A acct", "-q nowhere", "-q workq", "-e /dev/null", "-o /dev/null"}
	failing := c.submitAsClient(append(common, "-l select=2:ncpus=2:mpiprocs=2:mem=1073741824", "-l place=scatter:exclhost"), "exit 2")
	c.finish(failing, 2)
	classic := c.submitAsClient(append(common, "-l nodes=1:ppn=2:gpus=1:mem=1073741824", "-n"), idleForTest)
	c.await(classic, "R")
	var listed []string
	for _, line := range strings.Split(strings.TrimSpace(c.run("qstat", "-u", c.user)), "\n")[2:] {
		listed = append(listed, strings.Fields(line)[0])
	}
	equal(t, "listed", slices.Contains(listed, classic), true)
	c.run("qdel", classic)
	c.await(classic, "F")
	jobs := decodeListing(t, c.run("qstat", "-f", "-F", "json", "-x", failing, classic), "Jobs")
	equal(t, "the failed job", fmt.Sprint(jobs[failing]["job_state"], jobs[failing]["Exit_status"]), "F2")
	equal(t, "the name", jobs[failing]["Job_Name"], any("psij-job"))
	contains(t, "the cancelled job's comment", fmt.Sprint(jobs[classic]["comment"]), "terminated")
	null, err := os.Stat("/dev/null")
	must(t, err)
	equal(t, "/dev/null is still a device", null.Mode()&os.ModeCharDevice != 0, true)
}

func replayReFrame(t *testing.T, c *cluster) {
	for at, resources := range []string{"-l select=2:mpiprocs=2:ncpus=3", "-l nodes=2:ppn=3"} {
		stem := "rfm" + strconv.Itoa(at)
		job := c.submitAsClient([]string{"-N rfm_check", "-o x.out", "-e x.err", "-l walltime=0:10:0", resources}, until(stem)+"; echo passed", "-o", stem+".out", "-e", stem+".err")
		c.await(job, "R")
		equal(t, "exec_host", readFullListing(t, c.run("qstat", "-f", job))[job]["exec_host"], "node1/0*3+node2/0*3")
		c.touch(stem)
		c.eventually("the job is complete", func() bool {
			status := c.try("qstat", "-f", job).status
			if status != 0 && status != 35 {
				t.Fatalf("exit status %d is fatal to ReFrame", status)
			}
			return status == 35
		})
		equal(t, "the output", c.read(stem+".out")+c.read(stem+".err"), "passed\n")
		equal(t, "Exit_status", readFullListing(t, c.run("qstat", "-xf", job))[job]["Exit_status"], "0")
		equal(t, "Exit_status in JSON", decodeListing(t, c.run("qstat", "-xf", "-F", "json", job), "Jobs")[job]["Exit_status"], any(0.0))
	}
	unknown := c.try("qstat", "-xf", "-F", "json", "999")
	equal(t, "the status", unknown.status, 153)
	equal(t, "jobs", len(decodeListing(t, unknown.stdout, "Jobs")), 0)
}

func replayAiiDA(t *testing.T, c *cluster) {
	job := c.submitAsClient([]string{
		"-r n", "-m n", "-N aiida-42", "-V", "-o _scheduler-stdout.txt", "-e _scheduler-stderr.txt", "-q workq", "-A acct", "-p 10",
		"-l walltime=00:30:00", "-l select=2:mpiprocs=2:mem=1048576kb",
	}, idleForTest)
	c.await(job, "R")
	got := c.try("qstat", "-f", job, "999")
	for line := range strings.Lines(got.stderr) {
		clientMatch(t, "Unknown Job Id|Job has finished", line)
	}
	listed := readFullListing(t, got.stdout)[job]
	for name, pattern := range map[string]string{
		"Job_Name": "^aiida-42$", "comment": "^Job run at ", "job_state": "^R$", "substate": "^42$", "queue": "^workq$", "Job_Owner": "^" + c.user + `@\S+$`,
		"exec_host": `^\w+/\d+(\*\d+)?\+\w+/\d+(\*\d+)?$`, "Resource_List.ncpus": `^\d+$`, "Resource_List.mpiprocs": "^4$", "Resource_List.nodect": "^2$",
		"Resource_List.walltime": "^00:30:00$", "resources_used.walltime": clientDuration, "resources_used.cput": clientDuration,
	} {
		clientMatch(t, pattern, listed[name])
	}
	for _, name := range []string{"ctime", "stime"} {
		_, err := time.Parse(time.ANSIC, listed[name])
		must(t, err)
	}
	c.run("qdel", job)
	c.await(job, "F")
	contains(t, "tracejob", c.run("tracejob", "-v", job), "Job to be deleted at request of "+c.user, "Exit_status=")
}

func replayCylc(t *testing.T, c *cluster) {
	name := "task.1." + strings.Repeat("w", 229)
	job := c.submitAsClient([]string{"-N " + name, "-o " + c.work + "/job.out", "-e " + c.work + "/job.err", "-l walltime=600"}, idleForTest)
	equal(t, "the name", c.await(job, "R")["Job_Name"], name)
	// Release 8.0 compares whole ids, and later ones the leading digits.
	c.lists("qstat "+job+" "+number(job), job, job)
	c.run("qdel", number(job))
	c.await(job, "F")
	gone := c.try("qstat", number(job))
	equal(t, "a finished job looks like an outage, or is listed", strings.Contains(gone.stderr, "onnect") || gone.stdout != "", false)
}

func replayToil(t *testing.T, c *cluster) {
	contains(t, "the version", c.run("pbsnodes", "--version"), "PBSPro")
	submit := func(body string) string {
		return c.submitAsClient([]string{"-o " + c.work + "/toil.${PBS_JOBID}.out", "-e " + c.work + "/toil.${PBS_JOBID}.err"}, body,
			"-S", "/bin/sh", "-V", "-N", "toil_job_1", "-v", "A=1,B=2", "-l", "select=1:mem=2048K:ncpus=1")
	}
	job, endless := submit("echo $A$B; exit 9"), submit(idleForTest)
	c.await(endless, "R")
	c.await(job, "F")
	rows := tableRows(c.run("qstat", "-x", number(job), number(endless)))
	equal(t, "the states", rows[0][4]+rows[1][4], "FR")
	clientMatch(t, `^0$|`+clientDuration, rows[1][3])
	equal(t, "Exit_status", clientMatch(t, `(?m)^\s*[Ee]xit_status = (.*)$`, c.run("qstat", "-x", "-f", number(job))), "9")
	equal(t, "the output", c.read("toil."+job+".out"), "12\n")
	c.run("qdel", endless+"\n")
	c.await(endless, "F")
}

func replayOnDemand(t *testing.T, c *cluster) {
	c = c.with("PBS_DEFAULT=head", "PBS_EXEC="+filepath.Dir(binDir))
	app := c.script(idleForTest, "-h", "-r", "n", "-M", "a@example.org,b@example.org", "-m", "n", "-N", "sys/dashboard/sys/jupyter", "-S", "/bin/sh",
		"-o", c.work+"/output.log", "-q", "workq", "-p", "1", "-a", "202001010000.00", "-A", "acct", "-l", "walltime=01:00:00", "-l", "ncpus=3", "-v", "K=V", "-V", "-j", "oe")
	array := c.script("true", "-J", "1-2", "-W", "depend=after:"+app+",afterok:"+app)
	c.run("qrls", app)
	c.await(app, "R")
	c.run("qhold", array)
	jobs := readFullListing(t, c.run("qstat", "-f", "-t"))
	equal(t, "records", len(jobs), 4)
	equal(t, "the app", jobs[app]["Job_Name"]+" "+jobs[app]["Account_Name"]+" "+jobs[app]["exec_host"], "sys/dashboard/sys/jupyter acct node1/0*3")
	equal(t, "a subjob", readFullListing(t, c.run("qstat", "-f", "-t", array))[subjobOf(array, 2)]["job_state"], "H")
	c.lists("qselect -u nobody,"+c.user, app, array)
	c.lists("qselect -T", app, subjobOf(array, 1), subjobOf(array, 2))
	node := decodeListing(t, c.run("pbsnodes", "-aSj", "-F", "json"), "nodes")["node1"]
	equal(t, "the node", fmt.Sprintln(node["state"], node["ncpus f/t"], node["ngpus f/t"]), "free 1/4 1/1\n")
	c.deleteAndAwait(array, app)
	for _, command := range []string{"qhold", "qrls", "qdel"} {
		c.refuses(35, "Job has finished", command, app)
		c.refuses(153, "Unknown Job Id", command, "999")
	}
}

func replayHyperQueue(t *testing.T, c *cluster) {
	directives := []string{"-l select=1", "-N hq-1-1", "-o " + c.work + "/hq.out", "-e " + c.work + "/hq.err", "-l walltime=01:00:00"}
	c.run("qdel", c.submitAsClient(directives, "true", "-h"))
	inside := fmt.Sprintf("PBS_CONF_FILE=%s/pbs.conf %s/qstat -f $PBS_JOBID -F json >hq.json", c.dir, binDir)
	job := c.submitAsClient(directives, inside)
	c.finish(job, 0)
	own := decodeListing(t, c.read("hq.json"), "Jobs")[job]
	equal(t, "the limit", own["Resource_List"].(map[string]any)["walltime"], any("01:00:00"))
	clientMatch(t, clientDuration, own["resources_used"].(map[string]any)["walltime"].(string))
	final := decodeListing(t, c.run("qstat", "-f", job, "-F", "json", "-x"), "Jobs")[job]
	equal(t, "Exit_status", final["Exit_status"], any(0.0))
	for _, name := range []string{"stime", "mtime"} {
		_, err := time.Parse(time.ANSIC, final[name].(string))
		must(t, err)
	}
}

// replayXDMoD also reads the records that the other clients have left.
func replayXDMoD(t *testing.T, c *cluster) {
	job := c.sh("exit 1", "-N", "two words; a=b", "-A", "acct", "-l", "select=2:ncpus=3:mem=1gb,walltime=600")
	var log string
	c.eventually("the job's E record is written", func() bool {
		days, _ := filepath.Glob(filepath.Join(c.dir, "server1", "accounting", "*"))
		log = ""
		for _, day := range days {
			clientMatch(t, `^\d{8}$`, filepath.Base(day))
			content, err := os.ReadFile(day)
			must(t, err)
			log += string(content)
		}
		return strings.Contains(log, ";E;"+job+";") && strings.HasSuffix(log, "\n")
	})
	record := map[string]string{}
	for line := range strings.Lines(log) {
		text := clientMatch(t, `^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;\w;\d+(?:\[\d*\])?\.head;(.*)\n$`, line)
		if strings.Contains(line, ";E;"+job+";") {
			for _, pair := range strings.Fields(text) {
				name, value, _ := strings.Cut(pair, "=")
				record[strings.ToLower(name)] = value
			}
		}
	}
	for names, pattern := range map[string]string{
		"user": "^" + c.user + "$", "group": `^\S+$`, "account": `^"acct"$`, "jobname": "^two.words", "queue": "^workq$", "exit_status": "^1$",
		"ctime qtime etime start end": `^\d{10}$`, "session": `^\d+$`, "exec_host": `^node1/0\*3\+node2/0\*3$`,
		"resource_list.ncpus": "^6$", "resource_list.nodect": "^2$", "resource_list.mem resources_used.mem resources_used.vmem": `^\d+[kmg]b$`,
		"resource_list.walltime resources_used.walltime resources_used.cput": clientDuration,
	} {
		for name := range strings.FieldsSeq(names) {
			clientMatch(t, pattern, record[name])
		}
	}
}
