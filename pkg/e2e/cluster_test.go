package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// patience bounds every wait. No test passes or fails by being quick.
const patience = 90 * time.Second

// cluster is a "pbsserver local" named "head", and a user's view of it.
type cluster struct {
	t *testing.T
	// dir is the cluster's folder, and work the folder that commands run in.
	dir, work string
	// user is who runs the commands; credential is nil for the tests' own user.
	user       string
	credential *syscall.Credential
	env        []string
	local      *launcher
}

type launcher struct {
	flags []string
	log   string
	cmd   *exec.Cmd
}

// startCluster starts a cluster that ends with the test, which it makes
// parallel. Without flags it has one node of four CPUs and 8gb.
func startCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	t.Parallel()
	return launchCluster(t, flags...)
}

func launchCluster(t *testing.T, flags ...string) *cluster {
	t.Helper()
	root, err := publicTempDir()
	must(t, err)
	c := &cluster{t: t, dir: filepath.Join(root, "cluster"), work: filepath.Join(root, "work"), user: strconv.Itoa(os.Getuid())}
	if self, err := user.LookupId(c.user); err == nil {
		c.user = self.Username
	}
	must(t, os.Mkdir(c.work, 0o755))
	must(t, os.Chmod(c.work, 0o777|os.ModeSticky))
	c.env = []string{
		"PATH=" + binDir + ":" + os.Getenv("PATH"), "HOME=" + c.work, "TZ=UTC",
		"PBS_CONF_FILE=" + filepath.Join(c.dir, "pbs.conf"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1",
	}
	c.local = &launcher{
		flags: append([]string{"local", "--dir", c.dir, "--name", "head", "--ncpus", "4", "--mem", "8gb"}, flags...),
		log:   filepath.Join(root, "local.log"),
	}
	t.Cleanup(func() {
		c.stop()
		c.checkLogs()
		must(t, os.RemoveAll(root))
	})
	c.start()
	return c
}

// start runs "pbsserver local" on the cluster's folder until it takes jobs.
func (c *cluster) start() {
	c.t.Helper()
	log, err := os.OpenFile(c.local.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(c.t, err)
	defer log.Close()
	cmd := exec.Command(filepath.Join(binDir, "pbsserver"), c.local.flags...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.env, log, log
	must(c.t, cmd.Start())
	c.local.cmd = cmd
	c.eventually("the cluster takes jobs", func() bool { return exists(filepath.Join(c.dir, "env")) })
}

// stop ends "pbsserver local" as Ctrl-C would.
func (c *cluster) stop() {
	if cmd := c.local.cmd; cmd != nil {
		c.local.cmd = nil
		_ = cmd.Process.Signal(syscall.SIGTERM) // Wait tells if it had died
		overdue := time.AfterFunc(patience, func() { _ = cmd.Process.Kill() })
		defer overdue.Stop()
		if err := cmd.Wait(); err != nil {
			c.t.Errorf("pbsserver local: %v", err)
		}
	}
}

// checkLogs fails the test if a daemon crashed or raced, which a restart
// would otherwise hide.
func (c *cluster) checkLogs() {
	logs, _ := filepath.Glob(filepath.Join(c.dir, "*", "*log"))
	var all strings.Builder
	for _, path := range append(logs, c.local.log) {
		content, _ := os.ReadFile(path)
		for _, sign := range []string{"DATA RACE", "panic:", "panic serving", "fatal error:"} {
			if bytes.Contains(content, []byte(sign)) {
				c.t.Errorf("%s has %q", path, sign)
			}
		}
		fmt.Fprintf(&all, "--- %s\n%s", path, content[max(0, len(content)-6000):])
	}
	if c.t.Failed() {
		c.t.Log(all.String())
	}
}

// pid is the process id in a daemon's folder, such as "server1", or 0.
func (c *cluster) pid(daemon string) int {
	content, _ := os.ReadFile(filepath.Join(c.dir, daemon, "pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return pid
}

// kill sends SIGKILL to a daemon, and waits until its successor has started.
func (c *cluster) kill(daemon string) {
	c.t.Helper()
	victim := c.pid(daemon)
	if victim == 0 {
		c.t.Fatalf("%s has no pid file", daemon)
	}
	must(c.t, syscall.Kill(victim, syscall.SIGKILL))
	c.eventually(daemon+" is restarted", func() bool { pid := c.pid(daemon); return pid != victim && pid != 0 })
}

// as is the cluster as another user sees it. It skips the test without root.
// Every Linux system has "daemon" and "bin"; their jobs need -S or --, since
// they have no login shell.
func (c *cluster) as(name string) *cluster {
	c.t.Helper()
	account, err := user.Lookup(name)
	if os.Getuid() != 0 || err != nil {
		c.t.Skipf("acting as user %s needs root and that account", name)
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	other := *c
	other.user, other.credential = name, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return &other
}

// with is the cluster with more NAME=VALUE variables for its commands.
func (c *cluster) with(variables ...string) *cluster {
	other := *c
	other.env = append(append([]string{}, c.env...), variables...)
	return &other
}

// in is the cluster reporting to a subtest.
func (c *cluster) in(t *testing.T) *cluster {
	other := *c
	other.t = t
	return &other
}

// result is how a command ended.
type result struct {
	stdout, stderr string
	status         int
}

// command prepares one of the built commands, or any program by its full path.
func (c *cluster) command(name string, args ...string) *exec.Cmd {
	if !filepath.IsAbs(name) {
		name = filepath.Join(binDir, name)
	}
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = c.work, c.env, &syscall.SysProcAttr{Credential: c.credential}
	return cmd
}

// feed runs a command with that standard input.
func (c *cluster) feed(stdin, name string, args ...string) result {
	c.t.Helper()
	var stdout, stderr strings.Builder
	cmd := c.command(name, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || !exit.Exited() {
			c.t.Errorf("%s %q: %v\n%s", name, args, err, &stderr)
		}
	}
	return result{stdout: stdout.String(), stderr: stderr.String(), status: cmd.ProcessState.ExitCode()}
}

// try runs a command that may fail.
func (c *cluster) try(name string, args ...string) result {
	c.t.Helper()
	return c.feed("", name, args...)
}

// run runs a command that must succeed with nothing on stderr, and returns stdout.
func (c *cluster) run(name string, args ...string) string {
	c.t.Helper()
	return c.succeeded(c.try(name, args...), name, args)
}

func (c *cluster) succeeded(got result, name string, args []string) string {
	c.t.Helper()
	if got.status != 0 || got.stderr != "" {
		c.t.Fatalf("%s %q: exit status %d, stderr:\n%s", name, args, got.status, got.stderr)
	}
	return got.stdout
}

// refuses runs a command that must fail with that status and that text on stderr.
func (c *cluster) refuses(status int, text, name string, args ...string) {
	c.t.Helper()
	if got := c.try(name, args...); got.status != status || !strings.Contains(got.stderr, text) {
		c.t.Errorf("%s %q: got status %d and %q, want %d and %q", name, args, got.status, got.stderr, status, text)
	}
}

// qmgr runs directives that must succeed.
func (c *cluster) qmgr(directives ...string) {
	c.t.Helper()
	c.run("qmgr", "-a", "-c", strings.Join(directives, "\n"))
}

// sh submits shell commands with qsub's options and returns the job's id. It
// uses no login shell, whose profile could be slow or talkative.
func (c *cluster) sh(commands string, options ...string) string {
	c.t.Helper()
	args := append(append([]string{}, options...), "--", "/bin/sh", "-c", `cd "$PBS_O_WORKDIR" || exit 99; `+commands)
	return strings.TrimSpace(c.run("qsub", args...))
}

// script submits a script on standard input and returns the job's id.
func (c *cluster) script(text string, options ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.succeeded(c.feed(text, "qsub", options...), "qsub", options))
}

// until is shell code that waits for a file in the work folder; see touch.
func until(file string) string {
	return "while [ ! -e " + file + " ]; do sleep 0.05; done"
}

// touch creates a file in the work folder.
func (c *cluster) touch(name string) { c.write(name, "") }

// write puts a file in the work folder and returns its full path.
func (c *cluster) write(name, content string) string {
	c.t.Helper()
	path := filepath.Join(c.work, name)
	must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(c.t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

// read returns a file of the work folder, which must exist.
func (c *cluster) read(name string) string {
	c.t.Helper()
	content, err := os.ReadFile(filepath.Join(c.work, name))
	must(c.t, err)
	return string(content)
}

// awaitFile waits until a file of the work folder holds that text.
func (c *cluster) awaitFile(name, text string) {
	c.t.Helper()
	c.eventually(fmt.Sprintf("%s holds %q", name, text), func() bool {
		content, err := os.ReadFile(filepath.Join(c.work, name))
		return err == nil && strings.Contains(string(content), text)
	})
}

// attributes is a job's full listing by attribute name.
type attributes map[string]string

// job is what qstat -xfw says about one job.
func (c *cluster) job(id string) attributes {
	c.t.Helper()
	listed := attributes{}
	for line := range strings.Lines(c.run("qstat", "-xfw", id)) {
		if name, value, ok := strings.Cut(line, " = "); ok {
			listed[strings.TrimSpace(name)] = strings.TrimSuffix(value, "\n")
		}
	}
	return listed
}

// await waits until a job is in one of the states with those letters.
func (c *cluster) await(id, states string) attributes {
	c.t.Helper()
	var job attributes
	c.eventually(id+" is in state "+states, func() bool {
		job = c.job(id)
		if job["job_state"] == "F" && !strings.Contains(states, "F") {
			c.t.Fatalf("%s finished before it was in state %s: %v", id, states, job)
		}
		return job["job_state"] != "" && strings.Contains(states, job["job_state"])
	})
	return job
}

// finish waits until a job has finished with that Exit_status.
func (c *cluster) finish(id string, status int) attributes {
	c.t.Helper()
	job := c.await(id, "FX")
	if job["Exit_status"] != strconv.Itoa(status) {
		c.t.Fatalf("%s: Exit_status is %q, want %d: %v", id, job["Exit_status"], status, job)
	}
	return job
}

// eventually waits for a condition.
func (c *cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	deadline := time.Now().Add(patience)
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// number is the sequence number of an id.
func number(id string) string {
	return id[:len(id)-len(strings.TrimLeft(id, "0123456789"))]
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, what, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", what, want, got)
		}
	}
}
