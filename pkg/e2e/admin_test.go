package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func adminDump(t *testing.T, name string) string {
	content, err := os.ReadFile(filepath.Join("..", "cli", "qmgr", "testdata", name))
	must(t, err)
	return string(content)
}

// adminLoad feeds qmgr a dump that must load without an error, and returns its notes.
func (c *cluster) adminLoad(dump string) string {
	c.t.Helper()
	got := c.feed(dump, "qmgr")
	for line := range strings.Lines(got.stderr) {
		if !strings.HasPrefix(line, "qmgr: not carried over: ") {
			c.t.Errorf("qmgr printed %q", line)
		}
	}
	equal(c.t, "qmgr's exit status", got.status, 0)
	return got.stderr
}

// adminRoundTrip checks that the cluster's dump rebuilds it in a fresh one, and returns the dump.
func (c *cluster) adminRoundTrip() string {
	c.t.Helper()
	const everything = "print server; print node @default"
	dump := c.run("qmgr", "-c", everything)
	c.stop()
	must(c.t, os.RemoveAll(c.dir))
	c.start()
	equal(c.t, "notes on our own dump", c.adminLoad(dump), "")
	equal(c.t, "the rebuilt cluster's dump", c.run("qmgr", "-c", everything), dump)
	return dump
}

func (c *cluster) adminQueue(name string, settings ...string) {
	c.t.Helper()
	c.qmgr("create queue " + name + " " + strings.Join(append([]string{"queue_type=e, enabled=t, started=t"}, settings...), ", "))
}

// adminTakeTurns checks that a second job waits, for that reason, until the first has ended.
func (c *cluster) adminTakeTurns(reason string, options ...string) {
	c.t.Helper()
	gate := "gate" + strings.Join(options, "")
	first := c.sh(until(gate), options...)
	c.await(first, "R")
	second := c.sh("test -e "+gate, options...)
	c.finish(c.sh("true", "-q", "workq"), 0)
	job := c.job(second)
	equal(c.t, "the second job's state", job["job_state"], "Q")
	contains(c.t, "its comment", job["comment"], reason)
	c.touch(gate)
	c.finish(second, 0)
}

func TestAdminOpenPBSDump(t *testing.T) {
	c := startCluster(t)
	notes := c.adminLoad(adminDump(t, "openpbs-server.qmgr") + adminDump(t, "openpbs-nodes.qmgr"))
	for _, name := range []string{"hook require_account", "hook pbs_cgroups", "job_sort_formula", "sched gpu_sched", "route_destinations"} {
		equal(t, "notes on "+name, strings.Count(notes, "not carried over: "+name+": "), 1)
	}
	equal(t, "a listed queue", c.run("qmgr", "-c", "list queue short max_run,priority"),
		"Queue short\n    Priority = 100\n    max_run = [u:PBS_GENERIC=8],[u:bob=3]\n\n")
	contains(t, "a node that has not joined", c.run("pbsnodes", "gpu01"), "offline", "resources_available.Qlist = gpu,short", "queue = gpu")
	equal(t, "a routed job's queue", c.finish(c.sh("true", "-l", "walltime=02:00:00,matlab=1"), 0)["queue"], "long")

	c.qmgr(`set sched quanta = "250ms,1h"`, `set queue long comment = "it's "'"so"'`)
	contains(t, "the dump", c.adminRoundTrip(), "set queue short max_run = [u:bob=3]\n", "set queue long max_run_res.ncpus = [o:PBS_ALL=1024]\n",
		"set queue gpu acl_users = -mallory\nset queue gpu acl_users += alice\n", "set server next_job_number = 1\n", "set sched quanta = 250ms\n")
}

func TestAdminTorqueDump(t *testing.T) {
	c := startCluster(t)
	contains(t, "the notes", c.adminLoad(adminDump(t, "torque.qmgr")), "keep_completed: ", `the property "10gbe"`, "submit_hosts: ", "(queue himem)")
	id := c.sh("true", "-q", "himem", "-l", "nodes=1:ppn=6:infiniband")
	equal(t, "the first job's id", id, "481516.head")
	c.finish(id, 0)
	c.qmgr("set node node1 properties -= bigmem")
	contains(t, "a job whose queue needs a property that no node has", c.try("qsub", "-q", "himem", "--", "/bin/true").stdout, "481517.head")
	contains(t, "its comment", c.job("481517")["comment"], "bigmem")
	c.refuses(188, "nodect", "qsub", "-l", "nodes=17", "--", "/bin/true")
	c.refuses(0, "it is 481518 already", "qmgr", "-c", "set server next_job_number = 5")

	c.qmgr("delete queue workq", "unset server default_queue")
	contains(t, "the dump", c.adminRoundTrip(), "job_history_duration = 336:00:00\n", "set node n02 resources_available.ngpus = 2\n", "set node n02 state = offline\n")
	equal(t, "the first id after a restore", c.sh("true", "-q", "batch"), "481518.head")
}

func TestAdminCommandLine(t *testing.T) {
	c := startCluster(t)
	equal(t, "a refusal", c.try("qmgr", "-c", "create queue workq"),
		result{stderr: "qmgr obj=workq svr=default: Queue already exists\nqmgr: Error (15025) returned from server\n", status: 177})
	equal(t, "a syntax error", c.try("qmgr", "-c", "frob"), result{stderr: "qmgr: Illegal operation: frob\n", status: 1})
	equal(t, "-z", c.try("qmgr", "-z", "-c", "delete queue nope"), result{status: 170})
	c.refuses(1, "obj=nope svr=default: Unknown queue", "qmgr", "-c", "list queue nope")
	c.refuses(1, "the nearest is scheduling", "qmgr", "-c", "list server sheduling")
	c.refuses(154, "the nearest is enabled", "qmgr", "-c", "set queue workq started=f, enable=f")
	c.refuses(166, "invalid option -- 'Z'", "qmgr", "-c", `set server default_qsub_arguments = "-V -Z"`)
	c.refuses(156, "does not run hooks", "qmgr", "-c", "create hook h")
	c.refuses(1, "no queue is named or active", "qmgr", "-c", "active queue workq; active queue nope; set queue started=f")
	c.refuses(162, "cannot connect to server elsewhere", "qmgr", "-c", "set server scheduling=f", "elsewhere")
	equal(t, "what the refusals left", c.run("qmgr", "-c", "l s scheduling; p q workq started", "head"),
		"Server head\n    scheduling = True\n\nset queue workq started = True\n")

	const file = "create queue a\n\nset queue nope enabled=t\ncreate queue b\n"
	equal(t, "-n -e", c.feed(file, "qmgr", "-n", "-e"), result{stdout: strings.ReplaceAll(file, "\n\n", "\n")})
	contains(t, "-a", c.feed(file, "qmgr", "-a").stderr, "Unknown queue (line 3)\n")
	c.refuses(1, "Unknown queue", "qmgr", "-c", "list queue b")
	got := c.feed(file+"quit\ndelete queue b\n", "qmgr")
	equal(t, "the last error's status", got.status, 170)
	contains(t, "its errors", got.stderr, "Queue already exists (line 1)\n")

	equal(t, "active queues and @default", c.run("qmgr", "-c", "s q @default Priority=1; a q a,b; s q Priority+=2; a q b; u q Priority; p q @default Priority"),
		"set queue workq Priority = 1\nset queue a Priority = 3\n")
	utf16 := "\xff\xfe" + strings.Join(strings.Split("p q a Priority\r\n", ""), "\x00") + "\x00"
	equal(t, "UTF-16 input", c.feed(utf16, "qmgr"), result{stdout: "set queue a Priority = 3\n"})
	equal(t, "an empty file", c.feed("", "qmgr"), result{stderr: "qmgr: the input held no directives, so nothing was done\n"})
	contains(t, "help", c.run("qmgr", "-c", "help set sched"), "quantum_clock")
	equal(t, "a printed resource", c.run("qmgr", "-c", "c r fpga type=long,flag=nh; p r fpga"),
		"#\n# Create and define resource fpga\n#\ncreate resource fpga\nset resource fpga type = long\nset resource fpga flag = hn\n")
}

func TestAdminResourcesAndLimits(t *testing.T) {
	c := startCluster(t)
	c.qmgr("create resource lic,seat type=long, flag=q", "create resource scratch type=size, flag=nh",
		"set server resources_available.lic = 3", "set node node1 resources_available.scratch = 10gb")
	c.adminQueue("seats", "resources_available.seat = 1")
	c.adminTakeTurns("server resource: lic", "-l", "lic=2")
	c.adminTakeTurns("queue resource: seat", "-q", "seats", "-l", "seat=1")
	c.adminTakeTurns("resource: scratch", "-l", "select=1:scratch=6gb")
	c.refuses(179, "node node1", "qmgr", "-c", "delete resource scratch")

	c.adminQueue("one", "max_run = [u:PBS_GENERIC=1]")
	c.adminQueue("old", "max_user_res.mem = 1gb", "max_queuable = 2")
	c.adminTakeTurns("max_run", "-q", "one")
	c.adminTakeTurns("max_user_res.mem", "-q", "old", "-l", "mem=600mb")
	c.refuses(37, "Cannot mix old and new style", "qmgr", "-c", "set queue old max_run = [u:bob=1]")
	c.refuses(198, "Maximum number of jobs already in queue", "qsub", "-q", "old", "-J", "1-3", "--", "/bin/true")

	c.adminQueue("few", "max_queued = [u:PBS_GENERIC=1]", "max_array_size = 5")
	c.sh("true", "-h", "-q", "few")
	c.refuses(38, "would exceed queue generic's per-user limit", "qsub", "-q", "few", "--", "/bin/true")
	c.qmgr("set queue few max_queued += [u:" + c.user + "=100]")
	c.sh("true", "-h", "-q", "few")
	c.refuses(3, "max_array_size", "qsub", "-q", "few", "-J", "1-6", "--", "/bin/true")
	c.refuses(179, "Cannot delete busy object", "qmgr", "-c", "delete queue few")
}

func TestAdminRoutingAndDefaults(t *testing.T) {
	c := startCluster(t)
	c.adminQueue("submit", "queue_type = route", `route_destinations = "short,long"`)
	c.adminQueue("short", "from_route_only = t", "resources_max.walltime = 10:00", "default_chunk.mem = 64mb")
	c.adminQueue("long", "from_route_only = t", "resources_min.walltime = 10:01", "resources_max.walltime = 02:00:00", "enabled = f")
	c.qmgr("set server default_queue = submit, resources_default.cput = 50")

	job := c.finish(c.sh("true"), 0)
	equal(t, "the queue", job["queue"], "short")
	equal(t, "a maximum as the default", job["Resource_List.walltime"], "00:10:00")
	equal(t, "the server's default", job["Resource_List.cput"], "00:00:50")
	contains(t, "the chunk", job["exec_vnode"], "mem=65536kb")
	c.refuses(174, "Access to queue is denied", "qsub", "-q", "short", "--", "/bin/true")
	c.refuses(191, "Job rejected by all possible destinations", "qsub", "-l", "walltime=03:00:00", "--", "/bin/true")

	waiting := c.sh("true", "-l", "walltime=01:00:00")
	equal(t, "the queue while the destination is disabled", c.job(waiting)["queue"], "submit")
	c.qmgr("set queue long enabled = True")
	equal(t, "the queue afterwards", c.finish(waiting, 0)["queue"], "long")

	c.qmgr("delete queue submit")
	c.refuses(189, "No default queue specified", "qsub", "--", "/bin/true")
	c.qmgr("set server jobscript_max_size = 1kb")
	c.refuses(71, "jobscript_max_size", "qsub", "-q", "workq", c.write("big.sh", strings.Repeat("true\n", 300)))
}

func TestAdminRights(t *testing.T) {
	c := startCluster(t)
	daemon, bin := c.as("daemon"), c.as("bin")
	submit := []string{"-h", "-q", "club", "--", "/bin/true"}
	c.adminQueue("club", "acl_user_enable = t", `acl_users = "-bin,*"`)
	held := strings.TrimSpace(daemon.run("qsub", submit...))
	bin.refuses(159, "acl_users", "qsub", submit...)
	c.qmgr("unset queue club acl_user_enable", "set queue club acl_group_enable = t, acl_groups = bin")
	bin.run("qsub", submit...)
	daemon.refuses(159, "acl_groups", "qsub", submit...)
	c.qmgr("set queue club acl_host_enable = t, acl_hosts = *.invalid")
	bin.refuses(160, "acl_hosts", "qsub", submit...)

	contains(t, "a user's listing", bin.run("qmgr", "-c", "list queue club"), "acl_groups = bin")
	bin.refuses(159, "Unauthorized Request", "qmgr", "-c", "set queue club enabled = f")
	bin.refuses(159, "Unauthorized Request", "qdel", held)

	c.qmgr("set server operators += bin@*, managers += daemon@*")
	bin.qmgr("set queue club enabled = f", "set node node1 state += offline", "set server scheduling = f")
	bin.run("qdel", held)
	for _, directive := range []string{"create queue mine", "set server managers += bin@*", "set server mailer = /bin/true", "unset queue club acl_hosts"} {
		bin.refuses(159, "Unauthorized Request", "qmgr", "-c", directive)
		daemon.qmgr(directive, "set server managers = daemon@*")
	}
	c.qmgr("unset server operators")
	bin.refuses(159, "Unauthorized Request", "qmgr", "-c", "set queue club enabled = t")
}

// adminRecords waits for a job's last record, and returns the text of every
// record by "TYPE;ID". Each line must have the form that Open XDMoD demands.
func (c *cluster) adminRecords(last string) map[string][]string {
	c.t.Helper()
	var log string
	c.eventually("the accounting log has "+last, func() bool {
		files, _ := filepath.Glob(filepath.Join(c.dir, "server1", "accounting", "????????"))
		log = ""
		for _, file := range files {
			content, err := os.ReadFile(file)
			must(c.t, err)
			log += string(content)
		}
		return strings.Contains(log, ";"+last+";") && strings.HasSuffix(log, "\n")
	})
	form := regexp.MustCompile(`^\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;(\w;[^;]+);([^;]*)\n$`)
	records := map[string][]string{}
	for line := range strings.Lines(log) {
		parts := form.FindStringSubmatch(line)
		if parts == nil {
			c.t.Fatalf("malformed record %q", line)
		}
		records[parts[1]] = append(records[parts[1]], parts[2])
	}
	return records
}

func TestAdminAccounting(t *testing.T) {
	c := startCluster(t)
	var want []string
	expect := func(id, types string) {
		for _, letter := range types {
			want = append(want, string(letter)+";"+id)
		}
	}
	plain := c.sh("exit 7", "-A", "grant 7", "-l", "select=1:ncpus=2:mem=100mb")
	array := c.sh("true", "-J", "1-2")
	deleted := c.sh("true", "-h")
	orphan := c.sh("true", "-W", "depend=afterok:"+deleted)
	c.run("qalter", "-N", "renamed", deleted)
	c.run("qdel", deleted)
	c.run("qstat", "--wait", array)
	c.finish(plain, 7)
	expect(plain, "QSE")
	expect(array, "QSE")
	expect(deleted, "QaD")
	expect(orphan, "QA")
	for index := range 2 {
		expect(strings.Replace(array, "[]", "["+strconv.Itoa(index+1)+"]", 1), "SE")
	}
	var ids []string
	for range 3 {
		for range 8 {
			ids = append(ids, c.sh("true"))
			expect(ids[len(ids)-1], "QSE")
		}
		c.kill("server1")
	}
	c.run("qstat", append([]string{"--wait"}, ids...)...)
	last := c.sh("true", "-h")
	expect(last, "Q")

	records := c.adminRecords("Q;" + last)
	for key, texts := range records {
		if len(texts) != 1 || !slices.Contains(want, key) {
			t.Errorf("%s appears %d times", key, len(texts))
		}
	}
	for _, key := range want {
		if records[key] == nil {
			t.Fatalf("%s is missing", key)
		}
	}
	contains(t, "a job's E record", records["E;"+plain][0], "user="+c.user+" ", ` account="grant_7" `, " exec_host=node1/0*2 ",
		" Resource_List.mem=100mb ", " Exit_status=7 ", " resources_used.walltime=")
	equal(t, "an array's E record has a host", strings.Contains(records["E;"+array][0], "exec_host"), false)
	contains(t, "the D record", records["D;"+deleted][0], "requestor="+c.user+"@")
}
