package sitescript

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// MostOutput is how much of each stream is kept.
const MostOutput = 1 << 20

// Call is one run of a program, as the daemon's user. A process that has a
// proc.Tracker must not make one.
type Call struct {
	Path string
	// Env is the whole environment but for PATH.
	Env     []string
	Stdin   []byte
	Timeout time.Duration
}

// Ran is the outcome of a Call.
type Ran struct {
	Stdout, Stderr []byte
	// Problem completes "the program ...", and is empty after exit status 0.
	Problem string
	// Gone is closed once the process is, which one that is stuck in the
	// kernel can put off for good.
	Gone <-chan struct{}
}

// Run returns within the time-out, whatever the program does.
func (c Call) Run(ctx context.Context) Ran {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	var stdout, stderr capture
	gone, ended := make(chan struct{}), make(chan string, 1)
	go func() {
		defer close(gone)
		ended <- c.execute(ctx, &stdout, &stderr)
	}()
	var problem string
	select {
	case problem = <-ended:
	case <-ctx.Done():
		problem = "was interrupted"
	}
	if problem != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		problem = TimedOut(c.Timeout)
	}
	return Ran{Stdout: stdout.bytes(), Stderr: stderr.bytes(), Problem: problem, Gone: gone}
}

// TimedOut is the Problem of a program that took too long.
func TimedOut(limit time.Duration) string { return fmt.Sprintf("timed out after %s", limit) }

func (c Call) execute(ctx context.Context, stdout, stderr *capture) (problem string) {
	if err := Check(c.Path); err != nil {
		return "cannot be run: " + err.Error()
	}
	cmd := exec.CommandContext(ctx, c.Path)
	cmd.Dir, cmd.Env = "/", append([]string{"PATH=" + SearchPath}, c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(c.Stdin), stdout, stderr
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	if err := cmd.Start(); err != nil {
		return "cannot be run: " + err.Error()
	}
	// Until the leader is reaped, the number of its group cannot be reused.
	for errors.Is(unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		continue
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // mostly none are left
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return "was lost: " + err.Error()
	} else if !cmd.ProcessState.Success() {
		return Ending(cmd.ProcessState.Sys().(syscall.WaitStatus))
	}
	return ""
}

// capture keeps the beginning of a stream.
type capture struct {
	mu   sync.Mutex
	kept []byte
}

func (c *capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = append(c.kept, p[:min(len(p), MostOutput-len(c.kept))]...)
	return len(p), nil
}

func (c *capture) bytes() []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.kept)
}
