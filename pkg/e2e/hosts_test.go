package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// host is a daemon that the test runs itself, so nothing restarts it.
type host struct {
	*cluster
	folder  string
	program []string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// host is the daemon of a folder in the cluster's. Its commands use that daemon.
func (c *cluster) host(name string, program ...string) *host {
	folder := filepath.Join(c.dir, name)
	h := &host{cluster: c.with("PBS_CONF_FILE=" + filepath.Join(folder, "pbs.conf")), folder: folder, program: append(program, "--dir", folder)}
	c.t.Cleanup(func() { h.signal(syscall.SIGKILL) })
	return h
}

func (c *cluster) token(options ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.run("pbsserver", append([]string{"token"}, options...)...))
}

// joinNode adds a node with a token of those options, and waits until it serves.
func (c *cluster) joinNode(name string, options ...string) *host {
	c.t.Helper()
	h := c.host(name, "pbsmom")
	c.succeeded(c.feed(c.token(options...)+"\n", "pbsmom", "join", "-", "--dir", h.folder, "--name", name), "pbsmom join", nil)
	h.launch()
	if !strings.Contains(strings.Join(options, " "), "login") {
		c.awaitNode(name, "free")
	}
	return h
}

// launch starts the daemon, and waits until it listens or has exited.
func (h *host) launch() {
	h.t.Helper()
	log, err := os.OpenFile(filepath.Join(h.folder, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(h.t, err)
	defer log.Close()
	socket := filepath.Join(h.folder, "pbs.sock")
	if h.program[0] != "pbssched" {
		must(h.t, os.RemoveAll(socket))
	}
	cmd, exited := exec.Command(filepath.Join(binDir, h.program[0]), h.program[1:]...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr = h.env, log, log
	must(h.t, cmd.Start())
	go func() {
		defer close(exited)
		_ = cmd.Wait() // exitStatus tells
	}()
	h.cmd, h.exited = cmd, exited
	h.eventually(h.folder+" listens", func() bool {
		select {
		case <-exited:
			return true
		default:
			return exists(socket)
		}
	})
}

// signal ends the daemon.
func (h *host) signal(signal syscall.Signal) {
	if h.cmd != nil {
		_ = h.cmd.Process.Signal(signal) // it may have exited
		h.exitStatus()
	}
}

func (h *host) exitStatus() int {
	h.t.Helper()
	select {
	case <-h.exited:
	case <-time.After(patience):
		h.t.Fatalf("%s does not exit", h.folder)
	}
	return h.cmd.ProcessState.ExitCode()
}

func (h *host) log() string {
	content, _ := os.ReadFile(filepath.Join(h.folder, "log"))
	return string(content)
}

func (h *host) awaitLog(text string) {
	h.t.Helper()
	h.eventually(h.folder+" logs "+text, func() bool { return strings.Contains(h.log(), text) })
}

// awaitNode waits until pbsnodes shows a node in that state.
func (c *cluster) awaitNode(name, state string) (listing string) {
	c.t.Helper()
	c.eventually(name+" is "+state, func() bool {
		listing = c.try("pbsnodes", name).stdout
		return strings.Contains(listing, "state = "+state+"\n")
	})
	return listing
}

// clusterStatus is what pbsserver status --json prints.
type clusterStatus struct {
	Leader  string             `json:"leader"`
	Epoch   uint64             `json:"epoch"`
	Servers []pbs.ServerStatus `json:"servers"`
}

func (c *cluster) status() (status clusterStatus) {
	c.t.Helper()
	must(c.t, json.Unmarshal([]byte(c.run("pbsserver", "status", "--json")), &status))
	return status
}

// awaitVoters waits until just that many servers belong, and all run and vote.
func (c *cluster) awaitVoters(count int) (status clusterStatus) {
	c.t.Helper()
	c.eventually(strconv.Itoa(count)+" servers vote", func() bool {
		if json.Unmarshal([]byte(c.try("pbsserver", "status", "--json").stdout), &status) != nil {
			return false
		}
		voters := 0
		for _, server := range status.Servers {
			if server.Serves() {
				voters++
			}
		}
		return status.Leader != "" && voters == count && len(status.Servers) == count
	})
	return status
}

// freeze stops daemons of "pbsserver local" until thaw is called.
func (c *cluster) freeze(daemons ...string) (thaw func()) {
	var pids []int
	for _, daemon := range daemons {
		pids = append(pids, c.pid(daemon))
		must(c.t, syscall.Kill(c.pid(daemon), syscall.SIGSTOP))
	}
	thaw = func() {
		for _, pid := range pids {
			must(c.t, syscall.Kill(pid, syscall.SIGCONT))
		}
		pids = nil
	}
	c.t.Cleanup(thaw)
	return thaw
}
