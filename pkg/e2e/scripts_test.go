package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
)

// siteScript writes a site's program that works in the work folder.
func (c *cluster) siteScript(name, commands string) string {
	return c.write(name, "#!/bin/sh\ncd "+c.work+"\n"+commands+"\n")
}

// siteSetting is a line of pbsmom.toml.
func siteSetting(key, value string) string { return fmt.Sprintf("%s = %q", key, value) }

func (c *cluster) addMomSettings(mom string, lines ...string) {
	c.t.Helper()
	path := filepath.Join(c.dir, mom, "pbsmom.toml")
	content, err := os.ReadFile(path)
	must(c.t, err)
	must(c.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"+string(content)), 0o600))
}

// siteNode restarts the first mom with more settings.
func (c *cluster) siteNode(lines ...string) {
	c.t.Helper()
	c.addMomSettings("mom1", lines...)
	c.kill("mom1")
}

func (c *cluster) siteSupervisor() int {
	c.t.Helper()
	content, err := os.ReadFile(filepath.Join(c.dir, "mom1", "supervisor.pid"))
	must(c.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(content)))
	must(c.t, err)
	return pid
}

func TestPrologueAndEpilogueSurroundAJob(t *testing.T) {
	c := startCluster(t, "--nodes", "2")
	for _, mom := range []string{"mom1", "mom2"} {
		c.addMomSettings(mom,
			siteSetting("prologue", c.siteScript("pro", `printf 'pro'; printf '<%s>' "$@"; echo; echo "uid $(id -u) secret '$SECRET'" >&2; echo "pro $1 $PBS_NODE_ROLE $PBS_NODENAME" >> roles`)),
			siteSetting("epilogue", c.siteScript("epi", `printf 'epi'; printf '<%s>' "$@"; echo; echo "epi $1 $PBS_NODE_ROLE $PBS_NODENAME" >> roles; [ "$4" != fail ] || { echo scratch is stuck >&2; exit 4; }`)))
		c.kill(mom)
	}
	user := c
	if os.Getuid() == 0 {
		user = c.as("daemon")
	}
	id := user.sh("echo job; exit 7", "-N", "$(id);x", "-o", "out", "-e", "err", "-A", "acct", "-v", "SECRET=s", "-l", "walltime=100")
	job := c.finish(id, 7)
	lines := strings.Split(c.read("out"), "\n")
	if len(lines) != 4 {
		t.Fatalf("the output is %q", lines)
	}
	contains(t, "the prologue's arguments", lines[0], "pro<"+id+"><"+user.user+"><", "><$(id);x><", "walltime=00:01:40", "><workq><acct>")
	equal(t, "the job's line", lines[1], "job")
	contains(t, "the epilogue's arguments", lines[2], "epi<"+id+">", "<$(id);x><"+job["session_id"]+"><", "><cpupercent=", "><workq><acct><7>")
	equal(t, "who ran the prologue", c.read("err"), fmt.Sprintf("uid %d secret ''\n", os.Getuid()))

	id = c.sh("true", "-N", "fail", "-e", "err2", "-l", "select=1:host=node1+1:host=node2")
	contains(t, "the comment", c.finish(id, 0)["comment"], "the epilogue exited with status 4: scratch is stuck")
	contains(t, "stderr", c.read("err2"), "=>> PBS: the epilogue exited with status 4")
	contains(t, "the roles", c.read("roles"), "pro "+id+" sister node2\npro "+id+" first node1\n", "epi "+id+" first node1", "epi "+id+" sister node2")
	contains(t, "the trace", c.run("tracejob", id), "On node node2: the epilogue exited with status 4")
}

func TestAPrologueAbortsOrRequeues(t *testing.T) {
	c := startCluster(t)
	prologue := c.siteScript("pro", `[ -e "tried.$1" ] && exit 0; touch "tried.$1"
case $4 in abort) echo no licence; exit 1;; retry) echo not mounted >&2; exit 2;; hang) sleep 1000;; esac`)
	c.siteNode(siteSetting("prologue", prologue), siteSetting("prologue_timeout", "3s"), siteSetting("epilogue", c.siteScript("epi", `echo "$4 ${10}" >> ended`)))

	id := c.sh("touch ran", "-N", "abort", "-j", "oe", "-o", "abort.out")
	contains(t, "the comment", c.finish(id, -1)["comment"], "the prologue exited with status 1: no licence")
	equal(t, "the output", c.read("abort.out"), "no licence\n=>> PBS: the prologue exited with status 1: no licence\n")
	equal(t, "whether the job ran", exists(filepath.Join(c.work, "ran")), false)

	for name, reason := range map[string]string{"retry": "the prologue exited with status 2: not mounted", "hang": "the prologue timed out after 3s"} {
		id = c.sh("true", "-N", name, "-r", "n")
		equal(t, "the runs", c.finish(id, 0)["run_count"], "2")
		contains(t, "the trace", c.run("tracejob", id), reason)
	}
	contains(t, "the epilogues", c.read("ended"), "abort -1\n", "retry -3\nretry 0\n", "hang -3\nhang 0\n")

	must(t, os.Chmod(prologue, 0o777))
	id = c.sh("touch ran")
	contains(t, "the node", c.awaitNode("node1", "offline"), "the prologue cannot be run", "chmod go-w")
	equal(t, "whether an unsafe prologue ran", exists(filepath.Join(c.work, "tried."+id)), false)
}

func TestNoEpilogueIsSkipped(t *testing.T) {
	c := startCluster(t)
	c.siteNode(siteSetting("prologue_timeout", "5m"),
		siteSetting("prologue", c.siteScript("pro", `[ "$4" = before ] && [ ! -e pro.pid ] || exit 0; echo $$ > pro.pid; sleep 1000`)),
		siteSetting("epilogue", c.siteScript("epi", `echo "${10}" >> "$4.epi"; case $4 in after|upgrade) `+until(`"$4.go"`)+`;; esac; echo swept; [ "$4" != upgrade ]`)))
	kill := func() { must(t, syscall.Kill(c.siteSupervisor(), syscall.SIGKILL)) }

	id := c.sh("true", "-N", "before")
	c.awaitFile("pro.pid", "\n")
	kill()
	c.finish(id, 0)
	equal(t, "the epilogues after a kill in the prologue", c.read("before.epi"), "-3\n0\n")

	must(t, os.Remove(filepath.Join(c.work, "pro.pid")))
	id = c.sh("true", "-N", "before")
	c.awaitFile("pro.pid", "\n")
	c.run("qdel", id)
	c.finish(id, 271)
	equal(t, "the epilogues after a qdel in the prologue", c.read("before.epi"), "-3\n0\n271\n")

	id = c.sh("echo up > during; "+until("during.go"), "-N", "during")
	c.awaitFile("during", "up")
	kill()
	c.touch("during.go")
	c.finish(id, -4)
	equal(t, "the epilogues after a kill in the job", c.read("during.epi"), "-4\n")

	id = c.sh("exit 3", "-N", "after", "-o", "after.out")
	c.awaitFile("after.epi", "3")
	kill()
	c.touch("after.go")
	c.finish(id, 3)
	// A kill just after the fork may repeat it.
	contains(t, "the output after a kill in the epilogue", c.read("after.out"), "swept\n")

	id = c.sh("exit 5", "-N", "upgrade", "-o", "upgrade.out")
	c.awaitFile("upgrade.epi", "5")
	program, err := os.ReadFile(filepath.Join(binDir, "pbsmom"))
	must(t, err)
	must(t, supervisor.Upgrade(t.Context(), filepath.Join(c.dir, "mom1"), c.write("pbsmom", string(program))))
	c.touch("upgrade.go")
	contains(t, "the comment", c.finish(id, 5)["comment"], "the epilogue exited with status 1")
	equal(t, "the epilogues across an upgrade", c.read("upgrade.epi")+c.read("upgrade.out"), "5\nswept\n")
}

func TestAHealthCheckKeepsJobsAwayUntilItPasses(t *testing.T) {
	c := startCluster(t)
	fare := func(commands string) { must(t, os.Rename(c.write("next", commands), filepath.Join(c.work, "fate"))) }
	shows := func(text string) {
		t.Helper()
		c.eventually("pbsnodes shows "+text, func() bool { return strings.Contains(c.run("pbsnodes", "node1"), text) })
	}
	fare("sleep 1000")
	c.siteNode(siteSetting("health_check", c.siteScript("check", ". ./fate")), siteSetting("health_interval", "50ms"), siteSetting("health_timeout", "2s"))
	id := c.sh("true")
	shows("the health check failed: it timed out after 2s")
	fare("echo checking; echo 'ERROR /scratch is full'")
	shows("the health check failed: ERROR /scratch is full")
	fare("echo no InfiniBand; exit 3")
	shows("it exited with status 3: no InfiniBand")
	c.awaitNode("node1", "offline")
	equal(t, "the runs on a node that was never healthy", c.job(id)["run_count"], "")
	fare("echo fine")
	c.finish(id, 0)
	c.awaitNode("node1", "free")
}

func TestBadSiteSettingsStopAMomWithTheReason(t *testing.T) {
	c := startCluster(t)
	folder := filepath.Join(c.dir, "other")
	c.run("pbsmom", "join", c.token(), "--dir", folder, "--name", "other")
	for setting, want := range map[string]string{
		`prologue = "pro"`:                      "write a full path",
		`health_interval = "5"`:                 "write a time with its unit",
		`harvest = "yes"`:                       `choose "suspend" or "requeue"`,
		siteSetting("epilogue", c.work+"/none"): "epilogue in pbsmom.toml",
	} {
		must(t, os.WriteFile(filepath.Join(folder, "pbsmom.toml"), []byte("servers = [\""+c.status().Servers[0].Address+"\"]\n"+setting), 0o600))
		c.refuses(1, want, "pbsmom", "--dir", folder)
	}
}
