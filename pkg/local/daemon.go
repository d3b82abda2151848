package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	restartDelay = time.Second
	stopPatience = 20 * time.Second
)

// daemon is one process of the cluster.
type daemon struct {
	name, dir, program string
	args               []string
	out                io.Writer
}

// startFailure is a daemon that gave up before the cluster took jobs.
type startFailure struct {
	daemon *daemon
	cause  error
}

func (f *startFailure) Error() string {
	log, _ := os.ReadFile(f.daemon.logPath())
	lines := strings.Split(strings.TrimSpace(string(log)), "\n")
	return fmt.Sprintf("%s did not start (%v); %s ends:\n%s", f.daemon.name, f.cause, f.daemon.logPath(), lines[len(lines)-1])
}

func (d *daemon) logPath() string { return filepath.Join(d.dir, "log") }

// keep runs the daemon again and again. It returns when the whole cluster
// should stop.
func (d *daemon) keep(ctx context.Context, ready <-chan struct{}) error {
	// The kernel sends Pdeathsig when the starting thread ends, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		err := d.runOnce(ctx)
		exit, exited := errors.AsType[*exec.ExitError](err)
		if ctx.Err() != nil || exited && exit.ExitCode() == ExitTerminated {
			return nil
		}
		if exited && exit.ExitCode() == ExitExpelled {
			fmt.Fprintf(d.out, "%s has been removed from the cluster, and stays stopped\n", d.name)
			<-ctx.Done()
			return nil
		}
		select {
		case <-ready:
		default:
			if killed := exited && !exit.Exited(); err != nil && !killed {
				return &startFailure{daemon: d, cause: err}
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(restartDelay):
		}
		fmt.Fprintf(d.out, "%s ended (%v) and is started again; see %s\n", d.name, cmp.Or(err, errors.New("exit status 0")), d.logPath())
	}
}

func (d *daemon) runOnce(ctx context.Context) error {
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(d.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	process := exec.CommandContext(ctx, d.program, d.args...)
	process.Dir, process.Stdout, process.Stderr = "/", log, log
	// A group of its own keeps Ctrl-C from reaching it behind our back.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	process.WaitDelay = stopPatience
	if err := process.Start(); err != nil {
		return err
	}
	pidPath := filepath.Join(d.dir, "pid")
	if err := announce(pidPath, strconv.Itoa(process.Process.Pid)+"\n"); err != nil {
		return errors.Join(err, process.Process.Kill(), process.Wait())
	}
	err = process.Wait()
	if ctx.Err() != nil {
		return os.Remove(pidPath)
	}
	return err
}
