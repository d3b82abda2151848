package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	serverCount = 3
	nodeCount   = 4
	nodeCPUs    = 3
	// patience bounds every wait. No trial passes or fails by being quick.
	patience = 90 * time.Second
)

// shape is what a cluster is made of, and where it stands.
type shape struct {
	name           string
	servers, nodes int
	// bridge, if set, gives each host a network of its own with a cable to that bridge.
	bridge       string
	firstAddress int
	// disks gives each server a small one of its own.
	disks bool
	// mounts, if set, makes it a site of a federation. It is the folder in /proc
	// of a process whose mount namespace all the hosts share.
	mounts string
}

// cluster is some servers, some compute nodes and a login node.
type cluster struct {
	shape
	t   *testing.T
	dir string
	// user, if set, submits the jobs, and wants their output.
	user           string
	servers, nodes []*host
	login          *host

	// open ends when the daemons are to stop.
	open    context.Context
	keepers sync.WaitGroup

	mu   sync.Mutex
	past history
}

type host struct {
	cluster       *cluster
	name, dir, ip string
	// network is the file of its namespace, if it has one.
	network string
	// daemon is pbsserver or pbsmom.
	daemon, scheduler *daemon
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startCluster sets a cluster up in dir as an admin would. It ends with the test.
func startCluster(t *testing.T, dir string, shape shape) *cluster {
	c := &cluster{shape: shape, t: t, dir: dir, open: t.Context()}
	t.Cleanup(func() {
		c.keepers.Wait()
		for _, node := range c.nodes {
			node.killAll()
		}
	})
	for _, folder := range []string{"logs", "scratch"} {
		must(t, os.MkdirAll(filepath.Join(dir, folder), 0o755))
	}
	for number := 1; number <= shape.servers; number++ {
		c.addServer(number)
	}
	for number := 1; number <= shape.nodes; number++ {
		node := c.addHost("node"+strconv.Itoa(number), 10+number)
		c.nodes = append(c.nodes, node)
		node.join(c.token("--role", "compute"), "--ncpus", strconv.Itoa(nodeCPUs))
	}
	c.login = c.addHost("login", 100)
	// Only such a host may submit jobs for root, whom the tests may run as.
	c.login.join(c.token("--role", "login", "--admin"))
	// A short quantum has the long jobs suspended for the short ones.
	for _, directive := range []string{"set server acl_roots = root", "set sched quanta = 2s"} {
		c.servers[0].run("qmgr", "-c", directive)
	}
	must(t, c.await("every host has joined", func() bool {
		status, err := c.status()
		return err == nil && status.whole()
	}))
	return c
}

func (c *cluster) addHost(name string, number int) *host {
	h := &host{cluster: c, name: name, dir: filepath.Join(c.dir, name)}
	if c.mounts != "" {
		h.name = c.name + "-" + name
		h.dir = filepath.Join(c.dir, c.name, h.name)
	}
	must(c.t, os.Mkdir(h.dir, 0o755))
	if c.bridge != "" {
		h.plugIn(c.firstAddress + number)
	}
	return h
}

func (c *cluster) addServer(number int) {
	h := c.addHost("server"+strconv.Itoa(number), number)
	c.servers = append(c.servers, h)
	address := h.ip
	if c.disks {
		h.mountDisk()
	}
	if c.bridge == "" {
		var err error
		address, err = link.FreeLoopbackAddress()
		must(c.t, err)
	}
	setUp := []string{"init", "--cluster", c.name}
	if number > 1 {
		setUp = []string{"join", c.token("--role", "server")}
	}
	h.run("pbsserver", append(setUp, "--dir", h.dir, "--name", h.name, "--address", address)...)
	h.daemon, h.scheduler = h.keep("pbsserver", "run"), h.keep("pbssched")
	must(c.t, c.await(h.name+" listens", func() bool {
		_, err := os.Stat(h.socket())
		return err == nil
	}))
}

func (c *cluster) token(options ...string) string {
	return strings.TrimSpace(c.servers[0].run("pbsserver", append([]string{"token"}, options...)...))
}

func (h *host) join(token string, options ...string) {
	h.run("pbsmom", append([]string{"join", token, "--dir", h.dir, "--name", h.name}, options...)...)
	// A reboot leaves the jobs' TMPDIRs behind.
	settings, err := conf.ReadMom(h.dir)
	must(h.cluster.t, err)
	settings.Scratch = filepath.Join(h.cluster.dir, "scratch")
	must(h.cluster.t, settings.Write(h.dir))
	h.daemon = h.keep("pbsmom")
}

func (h *host) socket() string       { return filepath.Join(h.dir, "pbs.sock") }
func (h *host) confVariable() string { return "PBS_CONF_FILE=" + filepath.Join(h.dir, "pbs.conf") }

// command is one of the programs under test, on this host.
func (h *host) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return h.tool(ctx, filepath.Join(binDir, program), args...)
}

func (h *host) tool(ctx context.Context, program string, args ...string) *exec.Cmd {
	if h.network != "" {
		options := []string{"--net=" + h.network}
		if mounts := h.cluster.mounts; mounts != "" {
			options = append(options, "--mount="+mounts+"/ns/mnt", "--wd="+mounts+"/root"+workDir(h.cluster.dir))
		}
		program, args = "nsenter", slices.Concat(options, []string{program}, args)
	}
	cmd := exec.CommandContext(ctx, program, args...)
	// In the test's process group, a frozen daemon would be hung up on when the
	// shell that started the test exits.
	cmd.Dir, cmd.SysProcAttr = h.cluster.dir, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Env = []string{h.confVariable(), "PATH=" + os.Getenv("PATH"), "HOME=" + h.cluster.dir, "TZ=UTC", "GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	return cmd
}

// try returns a command's output, or an error that has its complaint.
func (h *host) try(program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(h.cluster.open, 2*patience)
	defer cancel()
	return output(h.command(ctx, program, args...))
}

// tryAs is try for an ordinary user or, without a name, for the test's own.
func (h *host) tryAs(name, program string, args ...string) (string, error) {
	if name == "" {
		return h.try(program, args...)
	}
	account, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(h.cluster.open, 2*patience)
	defer cancel()
	return output(h.tool(ctx, "setpriv", append([]string{"--reuid", account.Uid, "--regid", account.Gid, "--clear-groups", filepath.Join(binDir, program)}, args...)...))
}

func (h *host) runAs(name, program string, args ...string) string {
	h.cluster.t.Helper()
	text, err := h.tryAs(name, program, args...)
	must(h.cluster.t, err)
	return text
}

func output(cmd *exec.Cmd) (string, error) {
	text, err := cmd.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", cmd, err, failure.Stderr)
	}
	return string(text), err
}

func (h *host) run(program string, args ...string) string {
	h.cluster.t.Helper()
	text, err := h.try(program, args...)
	must(h.cluster.t, err)
	return text
}

func (h *host) decode(into any, program string, args ...string) error {
	text, err := h.try(program, args...)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), into)
}

func (c *cluster) note(change func(*history)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.past)
}

func (c *cluster) await(what string, holds func() bool) error {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s in vain until %s", patience, what)
		}
	}
	return nil
}

// clusterStatus is what pbsserver status --json prints.
type clusterStatus struct {
	Leader    string             `json:"leader"`
	Servers   []pbs.ServerStatus `json:"servers"`
	Scheduler bool               `json:"scheduler_connected"`
	NodesUp   int                `json:"nodes_up"`
	Jobs      int                `json:"jobs"`
	// wanted is what the cluster should have.
	wanted shape
}

func (c *cluster) status() (status clusterStatus, err error) {
	status.wanted = c.shape
	err = c.login.decode(&status, "pbsserver", "status", "--json")
	return status, err
}

// serving reports whether every server has its vote, and a scheduler plans.
func (s clusterStatus) serving() bool {
	return s.Scheduler && len(s.Servers) == s.wanted.servers && !slices.ContainsFunc(s.Servers, func(server pbs.ServerStatus) bool {
		return !server.Serves()
	})
}

func (s clusterStatus) whole() bool { return s.serving() && s.NodesUp == s.wanted.nodes }
