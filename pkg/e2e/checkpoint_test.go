package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// example copies one of the documented examples to the work folder.
func (c *cluster) example(name string) string {
	c.t.Helper()
	content, err := os.ReadFile(filepath.Join("..", "..", "docs", "examples", name))
	must(c.t, err)
	return c.write(name, string(content))
}

func (c *cluster) awaitTrace(id, text string) {
	c.t.Helper()
	c.eventually("tracejob shows "+text, func() bool { return strings.Contains(c.run("tracejob", id), text) })
}

// recordTypes is the types of a job's accounting records, once it has an E.
func (c *cluster) recordTypes(id string) (types string) {
	c.t.Helper()
	c.eventually(id+" has an E record", func() bool {
		types = ""
		logs, _ := filepath.Glob(filepath.Join(c.dir, "server1", "accounting", "*"))
		for _, log := range logs {
			content, _ := os.ReadFile(log)
			for _, match := range regexp.MustCompile(`;(.);`+regexp.QuoteMeta(id)+`;`).FindAllStringSubmatch(string(content), -1) {
				types += match[1]
			}
		}
		return strings.HasSuffix(types, "E")
	})
	return types
}

func TestTheCheckpointExampleSurvivesAHold(t *testing.T) {
	c := startCluster(t)
	c.siteNode(siteSetting("checkpoint_command", c.example("checkpoint-by-signal.sh")), siteSetting("checkpoint_dir", c.work))
	user := c
	if os.Getuid() == 0 {
		user = c.as("daemon")
	}
	id := strings.TrimSpace(user.run("qsub", "-o", "out", "-r", "n", c.example("counter.sh")))
	c.awaitFile("out", "counting from 0")
	user.run("qhold", id)
	c.await(id, "H")
	saved := regexp.MustCompile(`saving (\d+)\n`).FindStringSubmatch(c.read("out"))
	if saved == nil {
		t.Fatalf("nothing was saved:\n%s", c.read("out"))
	}
	user.run("qrls", id)
	c.eventually("the job restarts", func() bool { return strings.Count(c.read("out"), "counting from") == 2 })
	c.touch("enough")
	c.finish(id, 0)
	_, later, _ := strings.Cut(c.read("out"), saved[0])
	contains(t, "the second run", later, "counting from "+saved[1]+"\n")
	contains(t, "the trace", c.run("tracejob", id), "Job checkpointed to "+c.work, "Job restarted from checkpoint "+c.work)
	equal(t, "the accounting records", c.recordTypes(id), "QSCRSTE")
	left, _ := filepath.Glob(filepath.Join(c.work, "*.CK"))
	equal(t, "the checkpoints left by a job that succeeded", len(left), 0)
}

func TestARequeuedJobRestartsFromItsLastGoodCheckpoint(t *testing.T) {
	c := startCluster(t)
	c.siteNode(siteSetting("checkpoint_interval", "100ms"), siteSetting("checkpoint_dir", c.work),
		siteSetting("checkpoint_command", c.siteScript("save", `if [ -e "once.$1" ]; then echo torn > "$3/state"; echo disk full; exit 1; fi; echo "good $(id -u)" > "$3/state"; touch "once.$1"`)),
		siteSetting("restart_command", c.siteScript("restart", `echo "$1 $(cat "$2/state")"; shift 2; exec "$@"`)))
	user := c
	if os.Getuid() == 0 {
		user = c.as("daemon")
	}
	const commands = `[ -n "$PBS_RESTART_DIR" ] || sleep 1000; echo restarted`
	jobs := map[string]string{
		"program": user.sh(commands, "-c", "periodic", "-o", "program"),
		"script":  user.script(commands, "-c", "w", "-S", "/bin/sh", "-o", "script"),
	}
	uid := strings.TrimSpace(user.run("/usr/bin/id", "-u"))
	for out, id := range jobs {
		c.awaitTrace(id, "the checkpoint command exited with status 1: disk full")
		c.run("qrerun", id)
		c.finish(id, 0)
		equal(t, "the output", c.read(out), id+" good "+uid+"\nrestarted\n")
	}
}

func TestAJobRunsOnIfItsCheckpointFails(t *testing.T) {
	c := startCluster(t)
	for value, want := range map[string]string{"depth=3": "only the last checkpoint", "w=0": "whole minutes", "n,periodic": "and for none", "x": "write n, s"} {
		if got := c.try("qsub", "-c", value, "--", "/bin/true"); got.status == 0 || !strings.Contains(got.stderr, want) {
			t.Errorf("qsub -c %s: %+v", value, got)
		}
	}
	plain, id := c.sh(until("go")), c.sh("echo up; "+until("go"), "-c", "s", "-j", "oe", "-o", "out")
	c.awaitFile("out", "up")
	c.await(plain, "R")
	c.run("qhold", plain)
	const problem = "the checkpoint failed, and the job runs on: the node has no checkpoint_command"
	c.refuses(196, problem, "qhold", id)
	contains(t, "the comment", c.job(id)["comment"], problem)
	c.awaitFile("out", "=>> PBS: "+problem)
	c.touch("go")
	equal(t, "the runs", c.finish(id, 0)["run_count"]+c.finish(plain, 0)["run_count"], "11")
}

func TestAHoldOutlastsTheDaemonsAndALostCheckpointIsTold(t *testing.T) {
	c := startCluster(t)
	c.siteNode(siteSetting("checkpoint_command", c.siteScript("save", "echo began >> attempts; "+until("go"))))
	id := c.sh(`[ -e go ] || sleep 1000`, "-c", "enabled,dir="+c.work+"/saved", "-e", "err")
	c.await(id, "R")
	hold := c.command("qhold", id)
	must(t, hold.Start())
	c.awaitFile("attempts", "began")
	must(t, syscall.Kill(c.siteSupervisor(), syscall.SIGKILL))
	c.awaitFile("attempts", "began\nbegan\n")
	c.kill("mom1")
	c.kill("server1")
	c.touch("go")
	c.await(id, "H")
	must(t, hold.Wait())
	must(t, os.RemoveAll(filepath.Join(c.work, "saved")))
	c.run("qrls", id)
	c.finish(id, 0)
	contains(t, "stderr", c.read("err"), "so the job starts from the top")
	equal(t, "the accounting records", c.recordTypes(id), "QSCRSE")
}
