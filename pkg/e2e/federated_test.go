package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mail/mailtest"
)

// lender is site a, whose one CPU is taken, and its peer b, as root and as the user who submits at a.
type lender struct {
	a, b, user *cluster
	blocker    string
}

func startLender(t *testing.T, users string) lender {
	t.Helper()
	sites := federation(t, site{"a", []string{"--ncpus", "1"}}, site{name: "b"})
	l := lender{a: sites[0], b: sites[1], user: sites[0].as("daemon")}
	l.blocker = l.user.sh(until("unblock"), "-W", "peer=False")
	l.user.await(l.blocker, "R")
	l.a.qmgr("set queue workq peer_export = True")
	l.b.qmgr("set peer a users = " + users)
	return l
}

func (l lender) in(t *testing.T) lender { return lender{l.a.in(t), l.b.in(t), l.user.in(t), l.blocker} }

func (c *cluster) awaitComment(id, text string) {
	c.t.Helper()
	var comment string
	defer func() {
		if !strings.Contains(comment, text) {
			c.t.Logf("the comment is %q", comment)
		}
	}()
	c.eventually(fmt.Sprintf("the comment of %s has %q", id, text), func() bool {
		comment = c.job(id)["comment"]
		return strings.Contains(comment, text)
	})
}

func (c *cluster) awaitAccounting(text string) (line string) {
	c.t.Helper()
	c.eventually("the accounting log has "+text, func() bool {
		logs, _ := filepath.Glob(filepath.Join(c.dir, "server1", "accounting", "*"))
		for _, path := range logs {
			content, _ := os.ReadFile(path)
			for line = range strings.Lines(string(content)) {
				if strings.Contains(line, text) {
					return true
				}
			}
		}
		return false
	})
	return line
}

func TestALentJobKeepsItsIDAndAnswersToItsHome(t *testing.T) {
	l := startLender(t, "daemon:daemon")
	for name, test := range map[string]func(*testing.T, lender){
		"runs": func(t *testing.T, l lender) {
			mailer, inbox := mailtest.Sendmail(t, "true")
			l.a.qmgr("set server mailer = " + mailer)
			id := l.user.sh("echo $PBS_JOBID $PBS_O_SERVER; exit 3", "-N", "plain", "-m", "be")
			after := l.user.sh("true", "-W", "depend=afternotok:"+id)
			job := l.user.finish(id, 3)
			equal(t, "exec_server", job["exec_server"], "b")
			equal(t, "exec_host", job["exec_host"], "node1@b/0")
			equal(t, "run_count", job["run_count"], "1")
			equal(t, "the output", l.user.read("plain.o"+number(id)), id+" a\n")
			contains(t, "tracejob", l.user.run("tracejob", id), "Job lent to b", "Exit_status=3")
			l.user.finish(after, 0)
			l.a.mailAbout(inbox, id, "Begun execution")
			l.a.mailAbout(inbox, id, "Exit_status=3")
			contains(t, "home's accounting", l.a.awaitAccounting(";E;"+id+";"), "exec_server=b", "Exit_status=3", "resources_used.ncpus=1")
			contains(t, "the host's accounting", l.b.awaitAccounting("peer_origin="+id+" start="), "user=daemon", "jobname=plain")
			l.user.refuses(7, "", "qsub", "-W", "block=true", "--", "/bin/sh", "-c", "exit 7")
		},
		"is controlled": func(t *testing.T, l lender) {
			id := l.user.sh("trap 'echo got' USR1; echo up; while :; do sleep 0.05; done", "-o", "loop", "-l", "walltime=1:00:00")
			l.user.await(id, "R")
			l.user.awaitFile("loop", "up")
			equal(t, "qpeek", l.user.run("qpeek", id), "up\n")
			l.user.run("qsig", "-s", "USR1", id)
			l.user.awaitFile("loop", "got")
			l.user.run("qmsg", "-E", "hello", id)
			contains(t, "the errors", l.user.run("qpeek", "-e", id), "hello")
			l.user.refuses(168, "only that site can enter it", "qshell", id)
			l.a.refuses(168, "only that site can give it more time", "qalter", "-l", "walltime=2:00:00", id)
			l.user.run("qalter", "-l", "walltime=0:30:00", id)
			l.b.eventually("b has the new walltime", func() bool { return l.b.job(id)["Resource_List.walltime"] == "00:30:00" })
			l.b.run("qsig", "-s", "suspend", id)
			l.user.await(id, "S")
			l.b.run("qsig", "-s", "resume", id)
			l.user.await(id, "R")
			l.user.run("qhold", id)
			l.a.run("qrerun", id)
			l.user.await(id, "H")
			l.user.run("qrls", id)
			l.user.awaitFile("loop", "got\nup")
			l.user.run("qdel", id)
			equal(t, "run_count", l.user.finish(id, 271)["run_count"], "2")
		},
		"spreads within its limit": func(t *testing.T, l lender) {
			id := l.user.sh("mkdir slot1 2>&- && s=1 || { mkdir slot2 && s=2; } || exit 1; echo $PBS_JOBID >>indices; rmdir slot$s", "-J", "1-12%2")
			l.user.finish(id, 0)
			equal(t, "runs", strings.Count(l.user.read("indices"), "].a\n"), 12)
		},
		"stays where it must": func(t *testing.T, l lender) {
			kept, secret := l.user.sh("true", "-W", "peer=False"), l.user.sh("true", "-V")
			l.user.awaitComment(l.user.sh("true", "-k", "oe"), "its output is not on the submit host")
			stranger := l.a.as("bin").sh("true")
			l.user.awaitComment(kept, "no peer may take it, as it says -W peer=False")
			l.user.awaitComment(secret, "-V may carry secrets")
			l.a.awaitComment(stranger, "peer b: it has no account for user bin")
			l.user.run("qalter", "-W", "peer=True", secret)
			equal(t, "exec_server", l.user.finish(secret, 0)["exec_server"], "b")
			l.a.await(kept, "Q")
			l.b.refuses(153, "Unknown Job Id", "qstat", stranger)
		},
	} {
		t.Run(name, func(t *testing.T) { test(t, l.in(t)) })
	}
}

func TestJobsGoToThePeerThatCanRunThem(t *testing.T) {
	l := startLender(t, "daemon:daemon")
	l.user.touch("unblock")
	l.user.finish(l.blocker, 0)
	equal(t, "where a job that fits at home runs", l.user.finish(l.user.sh("true"), 0)["exec_server"], "")

	l.b.qmgr("create resource fpga type=long, flag=nh", "set node node1 resources_available.fpga = 1")
	var got result
	l.a.eventually("a knows of b's resource", func() bool {
		got = l.user.try("qsub", "-l", "select=1:fpga=1", "--", "/bin/true")
		return got.status == 0
	})
	equal(t, "exec_server", l.user.finish(strings.TrimSpace(got.stdout), 0)["exec_server"], "b")
	l.user.awaitComment(l.user.sh("true", "-l", "select=1:fpga=2"), "Only a peer can run it")
	wide := l.user.sh("pbsdsh /bin/true", "-l", "select=2:ncpus=2")
	equal(t, "exec_vnode", l.user.finish(wide, 0)["exec_vnode"], "(node1@b:ncpus=2)+(node1@b:ncpus=2)")

	l.a.qmgr("create queue far queue_type = Route, route_destinations = workq@b, enabled = True, started = True")
	moved := l.user.sh("true", "-h")
	l.user.run("qmove", "@b", moved)
	l.user.run("qrls", moved)
	for _, id := range []string{l.user.sh("true", "-q", "workq@b"), l.user.sh("true", "-q", "far"), moved} {
		equal(t, "exec_server of "+id, l.user.finish(id, 0)["exec_server"], "b")
	}
	l.b.qmgr("create queue guests queue_type = Execution, enabled = True, started = True, from_route_only = True, acl_host_enable = True, acl_hosts = a", "set peer a queue = guests")
	l.user.finish(l.user.sh(`[ $PBS_QUEUE = guests ] && qstat -f $PBS_JOBID | grep -q "peer_origin = $PBS_JOBID"`, "-q", "@b"), 0)
	l.user.awaitComment(strings.TrimSpace(l.user.run("qsub", "-q", "@b", "--", "/no/such/program")), `peer b: cannot run "/no/such/program"`)
	l.user.refuses(170, "nor one of its peers: b", "qsub", "-q", "workq@bb", "--", "/bin/true")
	astray := l.user.sh("true", "-q", "gpu@b")
	l.user.awaitComment(astray, "peer b: it takes this site's jobs only in queue guests")
	l.user.run("qmove", "workq", astray)
	equal(t, "exec_server after the move home", l.user.finish(astray, 0)["exec_server"], "")
}

func TestFilesTravelOverThePeerLink(t *testing.T) {
	l := startLender(t, "daemon:bin")
	t.Run("another account writes nothing in place", func(t *testing.T) {
		c := l.user.in(t)
		c.finish(c.sh("id -un", "-o", "who"), 0)
		equal(t, "the output", c.read("who"), "bin\n")
		equal(t, "its owner and mode", c.ownerAndMode("who"), "daemon 600")
	})
	t.Run("a stage-in ends the job only if its source is missing", func(t *testing.T) {
		c := l.user.in(t)
		c.write("source", "input\n")
		id := c.sh("true", "-W", "stagein=/proc/copy@localhost:"+c.work+"/source")
		c.awaitComment(id, "peer b: cannot stage in")
		c.run("qdel", id)
		equal(t, "exec_server", c.finish(c.sh("true", "-P", "other", "-W", "stagein=/tmp/copy@localhost:"+c.work+"/none"), -1)["exec_server"], "b")
	})
	far := l.b.with()
	far.work = l.a.work
	node := far.joinBlindNode()
	c := l.user

	lost := c.sh("true")
	c.awaitComment(lost, "peer b: its user there does not see the submit directory")
	equal(t, "run_count of a job that came back", c.job(lost)["run_count"], "")

	c.write("in/data", "input\n")
	store := c.folder("store")
	id := strings.TrimSpace(c.run("qsub", "-N", "staged", "-d", ".", "-W", "stagein=data@localhost:"+c.work+"/in/data,stageout=result@localhost:"+store,
		"--", "/bin/sh", "-c", "tr a-z A-Z <data >result; echo so far; "+until("go")))
	c.await(id, "R")
	c.eventually("qpeek shows the output", func() bool { return c.try("qpeek", id).stdout == "so far\n" })
	node.disk.touch("go")
	c.finish(id, 0)
	equal(t, "the result", c.read("store/result"), "INPUT\n")
	equal(t, "the output", c.run("qpeek", id), "so far\n")

	gone := c.folder("gone")
	id = strings.TrimSpace(c.run("qsub", "-h", "-W", "peer=True", "-j", "oe", "-o", gone+"/out", "--", "/bin/echo", "kept"))
	must(t, os.Remove(gone))
	c.run("qrls", id)
	contains(t, "the comment", c.finish(id, 0)["comment"], "qfetch -n far@b")
	l.a.as("bin").refuses(1, "only its owner", "qfetch", "-n", "far@b", id)
	c.run("qfetch", id)
	equal(t, "the fetched output", c.read(number(id)+".kept/out"), "kept\n")

	c.touch("unblock")
	equal(t, "where the job that came back runs", c.finish(lost, 0)["exec_server"], "")
}

func TestALentJobOutlastsTheServersOfBothSites(t *testing.T) {
	l := startLender(t, "daemon:bin")
	id := l.user.sh("echo run; "+until("go"), "-o", "once")
	quiet := l.user.sh(until("go")+"; exit 5", "-o", "/dev/null", "-e", "/dev/null")
	l.user.await(id, "R")
	l.user.await(quiet, "R")
	l.b.kill("server1")
	l.a.kill("server1")
	l.user.await(id, "R")
	thaw := l.a.freeze("server1")
	l.a.touch("go")
	local := l.b.sh("true", "-l", "ncpus=4")
	l.b.finish(local, 0)
	l.b.kill("server1")
	thaw()
	l.user.finish(quiet, 5)
	equal(t, "run_count", l.user.finish(id, 0)["run_count"], "1")
	equal(t, "the output", l.user.read("once"), "run\n")

	id = l.user.sh("[ -e again ] || sleep 600")
	l.user.await(id, "R")
	guest := strings.TrimSpace(l.b.run("qselect", "-s", "R"))
	l.a.refuses(156, "b is connected", "pbsserver", "peer", "reclaim", "b")
	fingerprint := l.a.site("b").Fingerprint
	l.a.refuses(179, "1 jobs are under way", "pbsserver", "peer", "remove", "b")
	l.a.run("pbsserver", "peer", "remove", "--force", "b")
	l.user.awaitComment(id, "b is not connected, and may be running it")
	l.a.touch("again")
	l.a.run("pbsserver", "peer", "reclaim", "b")
	l.user.await(id, "Q")
	l.a.run("pbsserver", "peer", "approve", "b", fingerprint)
	l.b.await(guest, "F")
	equal(t, "run_count after the reclaim", l.user.finish(id, 0)["run_count"], "2")
}

func TestGuestsHoldNoRoomWhileTheirHomeIsAway(t *testing.T) {
	sites := federation(t, site{"a", []string{"--ncpus", "1"}}, site{"b", []string{"--nodes", "3", "--ncpus", "2"}})
	a, b, user := sites[0], sites[1], sites[0].as("daemon")
	a.qmgr("set queue workq peer_export = True")
	b.qmgr("set peer a users = daemon:bin")
	wide := user.sh("echo wide; "+until("go"), "-l", "select=2:ncpus=2", "-o", "wide")
	user.await(wide, "R")

	thawNodes := b.freeze("mom1", "mom2", "mom3")
	user.write("source", "input\n")
	staging := user.sh("true", "-l", "ncpus=2,walltime=5", "-W", "stagein=/proc/copy@localhost:"+user.work+"/source")
	b.eventually("both guests are admitted", func() bool { return len(strings.Fields(b.run("qselect", "-s", "R"))) == 2 })
	user.run("qhold", staging)
	thawHome := a.freeze("server1")
	thawNodes()
	a.touch("go")
	b.finish(b.sh("true", "-l", "select=3:ncpus=2"), 0)

	thawHome()
	user.finish(wide, 0)
	equal(t, "the output", user.read("wide"), "wide\n")
	user.await(staging, "H")
	equal(t, "run_count of the job that could not stage in", user.job(staging)["run_count"], "")

	doomed := user.sh("sleep 600", "-q", "@b")
	user.await(doomed, "R")
	b.freeze("server1")
	user.run("qdel", doomed)
	user.awaitComment(doomed, "which b has yet to confirm")
}
