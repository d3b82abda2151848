package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestQsubRunsScriptsAsPeopleWriteThem(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	c.write("logs/keep", "")
	torque := c.write("torque job.sh", strings.ReplaceAll("\ufeff"+`#!/bin/sh
#PBS -S /bin/sh
#PBS –l nodes=2:ppn=2, mem=1.5GB   # pasted from the wiki
#PBS -l walltime = 1:00:00:00
#PBS -j oe -o logs/${PBS_JOBNAME}.$PBS_JOBID -d .
#PBS -v GREETING="hello, world" -F "one 'two three'"
echo "$GREETING|$2|$(wc -l < "$PBS_NODEFILE")|$(ls logs/keep)"
#PBS -N late
`, "\n", "\r\n"))
	first := strings.TrimSpace(c.run("qsub", torque))
	payload := "\x89PNG\r\n\x1a\n\x00\xff\r\n"
	second := c.script("#!/bin/sh\n#PBS -S /bin/sh -o logs -N unpack\ntail -n +5 \"$0\"\nexit\n" + payload)
	array := c.script("#!/bin/sh\n#PBS -S /bin/sh -t 1,3 -o logs/part\necho $PBS_ARRAYID\n", "-W", "depend=afterok:"+number(second))

	job := c.finish(first, 0)
	equal(t, "output", c.read("logs/torque_job.sh."+first), "hello, world|two three|4|logs/keep\n")
	equal(t, "select", job["Resource_List.select"], "2:ncpus=2:mem=786432KB:mpiprocs=2")
	equal(t, "walltime", job["Resource_List.walltime"], "24:00:00")
	contains(t, "notes", job["Submit_notes"], "line 8 (#PBS -N late) did not apply")
	c.finish(array, 0)
	equal(t, "payload", c.read("logs/"+second+".OU"), payload)
	equal(t, "subjob's output", c.read("logs/part-3"), "3\n")
}

func TestQsubObeysEveryFormOfFirstLine(t *testing.T) {
	c := startCluster(t)
	for _, row := range []struct{ interpreter, head, body, want string }{
		{"bash", "#!/bin/bash -l", "shopt -q login_shell && echo login", "login"},
		{"bash", "#!/bin/bash --login", "shopt -q login_shell && echo login", "login"},
		{"bash", "#!/bin/bash -ex", "echo $SHELLOPTS", "errexit:hashall:interactive-comments:xtrace"},
		{"bash", "#! /bin/bash", "echo {a,b}", "a b"},
		{"bash", "#!/usr/bin/env bash", "echo {a,b}", "a b"},
		{"csh", "#!/usr/bin/env csh", "@ n = 6 * 7; echo $n", "42"},
		{"tcsh", "#!/usr/bin/env tcsh", "@ n = 6 * 7; echo $n", "42"},
		{"zsh", "#!/usr/bin/env zsh", "echo ${(U):-zsh}", "ZSH"},
		{"perl", "#!/usr/bin/env perl", `print "ab" x 2, "\n";`, "abab"},
		{"sh", "\n# a comment\n#!/bin/sh", "echo late", "late"},
	} {
		t.Run(row.head, func(t *testing.T) {
			if _, err := exec.LookPath(row.interpreter); err != nil {
				t.Skip(err)
			}
			t.Parallel()
			c := c.in(t)
			id := c.script(row.head + "\n#PBS -S /bin/sh -N form\n" + row.body + "\n")
			c.finish(id, 0)
			contains(t, "output", c.read("form.o"+number(id)), row.want+"\n")
		})
	}
}

func TestQsubPassesTheEnvironmentByteForByte(t *testing.T) {
	variables := []string{"BASH_FUNC_module%%=() {  eval \"$(x 'a,b')\"\n}", "RAW=\xff\xfe,\\,\"=\t ", "EMPTY="}
	c := startCluster(t)
	user := c.with(append(variables, "OVERRIDDEN=old", "PBS_JOBID=1[9].head", "PBS_ARRAY_INDEX=9")...)
	user.run("qsub", "-Wblock=true", "-V", "-v", "OVERRIDDEN='new,\xe9'", "-o", "all", "--", "/bin/cat", "/proc/self/environ")
	all := "\x00" + c.read("all")
	for _, variable := range append(variables, "OVERRIDDEN=new,\xe9", "PBS_O_HOME="+c.work, "PBS_O_PATH="+binDir+":"+os.Getenv("PATH")) {
		name, _, _ := strings.Cut(variable, "=")
		contains(t, "the environment", all, "\x00"+variable+"\x00")
		equal(t, "entries for "+name, strings.Count(all, "\x00"+name+"="), 1)
	}
	equal(t, "another job's index is passed on", strings.Contains(all, "PBS_ARRAY_INDEX"), false)
	user.run("qsub", "-Wblock=true", "-v", "EMPTY", "-o", "few", "--", "/bin/cat", "/proc/self/environ")
	equal(t, "RAW is passed without -V", strings.Contains(c.read("few"), "RAW="), false)
}

func TestQsubLeavesNothingBehindWhenItRefusesOrOnlyShows(t *testing.T) {
	c := startCluster(t)
	c.qmgr("set queue workq resources_max.walltime = 02:00:00")
	for _, row := range []struct {
		directive string
		status    int
		text      string
	}{
		{"-q nowhere", 170, "qsub: Unknown queue"},
		{"-l select=1:ncpu=2", 187, "the nearest known name is ncpus"},
		{"-l mem=lots", 166, "Resource_List.mem"},
		{"-l walltime=3:00:00", 188, "queue workq allows at most 02:00:00"},
		{"-W depend=afterok:999", 206, "999"},
		{"-o missing/out", 1, "create the directory first"},
		{"-N two words", 1, "directive error"},
	} {
		got := c.feed("#!/bin/sh\n#PBS -e err\n#PBS "+row.directive+"\n", "qsub")
		equal(t, row.directive+": status", got.status, row.status)
		equal(t, row.directive+": stdout", got.stdout, "")
		contains(t, row.directive, got.stderr, row.text, "(script line 3)")
	}
	shown := c.script("#PBS -l nodes=1:ppn=2 -N trial\n", "--dry-run", "-J", "1-3")
	contains(t, "dry run", shown, "Resource_List.select = 1:ncpus=2:mpiprocs=2\n", "Resource_List.walltime = 02:00:00\n", "queue = workq\n", "/trial.o<number>.^array_index^\n")
	equal(t, "the dry run has a time", strings.Contains(shown, "ctime"), false)
	contains(t, "a request that no node holds", c.try("qsub", "--dry-run", "-l", "ncpus=99").stderr, "warning", "ncpus")

	equal(t, "jobs", c.run("qstat", "-x"), "")
	files, err := os.ReadDir(c.work)
	must(t, err)
	equal(t, "files", len(files), 0)
}

func TestQsubAppliesTheSitesDefaultsAndChecksPathsAsTheUser(t *testing.T) {
	c := startCluster(t)
	user := c
	if os.Getuid() == 0 {
		user = c.as("daemon")
	}
	locked := filepath.Join(c.work, "locked")
	must(t, os.Mkdir(locked, 0o555))
	inLocked := *user
	inLocked.work = locked
	user.refuses(1, "permission denied", "qsub", "-e", "locked/err", "--", "/bin/true")
	inLocked.refuses(1, "submit from another directory", "qsub", "--", "/bin/true")

	c.qmgr(`set server default_qsub_arguments = "-h -A site -P site -j oe -o ` + c.work + `"`)
	for _, from := range []*cluster{user, &inLocked} {
		id := from.script("#PBS -P mine\n")
		job := c.job(id)
		equal(t, "settings", job["Account_Name"]+" "+job["project"]+" "+job["job_state"], "site mine H")
		contains(t, "Output_Path", job["Output_Path"], c.work+"/"+id+".OU")
	}
	equal(t, "jobs", strings.Count(c.run("qselect"), "\n"), 2)
}

func TestQsubBlocks(t *testing.T) {
	c := startCluster(t)
	got := c.try("qsub", "-z", "-W", "block=true", "--", "/bin/sh", "-c", "echo done; exit 7")
	equal(t, "a job that fails", got, result{status: 7})

	// start returns once a blocking qsub has printed its held job's id.
	start := func() (id string, process *os.Process, wait func() result) {
		var stderr strings.Builder
		cmd := c.command("qsub", "-h", "-Wblock=true", "--", "/bin/true")
		cmd.Stderr = &stderr
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		id, err = bufio.NewReader(stdout).ReadString('\n')
		must(t, err)
		return strings.TrimSpace(id), cmd.Process, func() result {
			_ = cmd.Wait() // the status is what is checked
			return result{stderr: stderr.String(), status: cmd.ProcessState.ExitCode()}
		}
	}
	id, _, wait := start()
	c.run("qdel", id)
	got = wait()
	equal(t, "status after qdel", got.status, 3)
	contains(t, "stderr after qdel", got.stderr, "qsub: "+id+" Job to be deleted at request of "+c.user+"@")

	id, process, wait := start()
	must(t, process.Signal(syscall.SIGTERM))
	equal(t, "status after a signal", wait().status, 2)
	equal(t, "state after a signal", c.job(id)["job_state"], "F")

	id, _, wait = start()
	c.kill("server1")
	c.run("qrls", id)
	equal(t, "across a restart of the server", wait(), result{})
}

func TestQalter(t *testing.T) {
	c := startCluster(t)
	c.write("logs/keep", "")
	id := c.sh("echo $PBS_JOBNAME $NCPUS; "+until("go"), "-h", "-N", "old", "-l", "nodes=1:ppn=2,walltime=10:00")
	c.refuses(2, "qalter: illegal -j value", "qalter", "-j", "x", id)
	c.refuses(1, "create the directory", "qalter", "-o", "missing/out", id)
	c.refuses(155, "depend", "qalter", "-W", "depend=afterok:"+id, id)
	c.refuses(166, "Resource_List.walltime "+id, "qalter", "-N", "lost", "-l", "walltime=soon", id)
	equal(t, "name after a refusal", c.job(id)["Job_Name"], "old")
	c.refuses(153, "Unknown Job Id 999.head", "qalter", "-p", "5", "999", id)
	equal(t, "priority of the job after the unknown one", c.job(id)["Priority"], "5")
	c.refuses(1, "illegally formed job identifier", "qalter", "-p", "5", "999", "abc")
	contains(t, "what qalter says", c.try("qalter", "-l", "soft_walltime=10", id).stderr, "soft_walltime has no effect")

	c.run("qalter", "-N", "new", "-l", "select=1:ncpus=3,walltime=20:00", id, "-e", "logs", "-h", "n")
	c.awaitFile("old.o"+number(id), "new 3\n")
	c.refuses(167, "Cannot modify attribute while job running  Resource_List.select "+id, "qalter", "-l", "select=1", id)
	c.run("qalter", "-l", "walltime=15:00", id)
	c.touch("go")
	equal(t, "walltime", c.finish(id, 0)["Resource_List.walltime"], "00:15:00")
	equal(t, "stderr", c.read("logs/"+id+".ER"), "")
	c.refuses(35, "Job has finished", "qalter", "-N", "late", id)

	array := c.sh("true", "-h", "-t", "1-5%1")
	c.run("qalter", "-t", "%4", array)
	equal(t, "max_run_subjobs", c.job(array)["max_run_subjobs"], "4")
}
