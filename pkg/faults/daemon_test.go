package faults

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

const restartPause = 100 * time.Millisecond

// daemon is a program that is started again when it ends, as a service manager
// would do, unless a fault keeps it down.
type daemon struct {
	host    *host
	program string
	args    []string

	mu      sync.Mutex
	process *os.Process
	// downs counts the faults that keep it down.
	downs  int
	killed bool
}

// keep runs a daemon until the cluster is closed.
func (h *host) keep(program string, args ...string) *daemon {
	d := &daemon{host: h, program: program, args: append(args, "--dir", h.dir)}
	log, err := os.OpenFile(h.logPath(program), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(h.cluster.t, err)
	h.cluster.keepers.Go(func() {
		defer log.Close()
		for ctx := h.cluster.open; ctx.Err() == nil; sleep(ctx, restartPause) {
			if d.runOnce(ctx, log) && ctx.Err() == nil {
				h.cluster.note(func(past *history) {
					past.Exits = append(past.Exits, exit{Host: h.name, Program: program, At: time.Now()})
				})
			}
		}
	})
	return d
}

func (d *daemon) runOnce(ctx context.Context, log *os.File) (endedByItself bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.downs > 0 {
		return false
	}
	cmd := d.host.command(ctx, d.program, d.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if cmd.Start() != nil {
		return true
	}
	d.process, d.killed = cmd.Process, false
	d.mu.Unlock()
	_ = cmd.Wait() // no status makes it right for a daemon to end
	d.mu.Lock()
	d.process = nil
	return !d.killed
}

// kill keeps the daemon down until revive is called, and reports whether it was up.
func (d *daemon) kill() (revive func(), hit bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	hit = d.process != nil && !d.killed && d.process.Kill() == nil
	d.downs, d.killed = d.downs+1, true
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.downs--
	}, hit
}

func (d *daemon) freeze() (thaw func(), hit bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	process := d.process
	if process == nil || d.killed || process.Signal(syscall.SIGSTOP) != nil {
		return func() {}, false
	}
	return func() { _ = process.Signal(syscall.SIGCONT) }, true // another fault may have killed it
}

// processes returns all that was started on the host, at any remove. Each has
// the host's folder, which is this trial's alone, in its environment.
func (h *host) processes() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && slices.Contains(procList(pid, "environ"), h.confVariable()) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func procList(pid int, file string) (list []string) {
	content, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), file)) // it may have ended
	for entry := range bytes.SplitSeq(content, []byte{0}) {
		list = append(list, string(entry))
	}
	return list
}

// killAll looks several times, since a process has no environment while in exec.
func (h *host) killAll() {
	const cleanLooks = 3
	for clean := 0; clean < cleanLooks; time.Sleep(10 * time.Millisecond) {
		clean++
		for _, pid := range h.processes() {
			clean = 0
			programs.Kill(pid)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func (h *host) logPath(program string) string {
	return filepath.Join(h.cluster.dir, "logs", h.name+"-"+program)
}
