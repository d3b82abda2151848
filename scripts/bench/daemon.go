package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	stopPatience = 30 * time.Second
	pollInterval = 2 * time.Millisecond
)

// daemon is a process that we started in the foreground.
type daemon struct {
	name, log string
	process   *os.Process
	// exited is closed once status is set.
	exited chan struct{}
	status error
}

func startDaemon(user account, dir string, environment []string, command ...string) (*daemon, error) {
	d := &daemon{name: filepath.Base(command[0]), exited: make(chan struct{})}
	d.log = filepath.Join(dir, d.name+".out")
	log, err := os.Create(d.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := user.command(context.Background(), dir, environment, command)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d.process = cmd.Process
	go func() {
		d.status = cmd.Wait()
		close(d.exited)
	}()
	return d, nil
}

// await waits for a condition that only a live daemon can bring about.
func (d *daemon) await(ctx context.Context, what string, holds func() bool) error {
	err := poll(ctx, d.name+" "+what, func() (bool, error) {
		select {
		case <-d.exited:
			return false, errors.Join(fmt.Errorf("%s ended", d.name), d.status)
		default:
			return holds(), nil
		}
	})
	if err != nil {
		log, _ := os.ReadFile(d.log) // the error stands without it
		return fmt.Errorf("%w\n%s", err, strings.TrimSpace(string(log[max(0, len(log)-1000):])))
	}
	return nil
}

// awaitListening spares the first command a refused connection, after which
// it might sleep before it tries again.
func (d *daemon) awaitListening(ctx context.Context, dial func() (net.Conn, error)) error {
	return d.await(ctx, "takes connections", func() bool {
		conn, err := dial()
		return err == nil && conn.Close() == nil
	})
}

// stop signals the daemon and waits for its end. One that is nil or has ended
// needs nothing.
func (d *daemon) stop(signal syscall.Signal) error {
	if d == nil {
		return nil
	}
	if err := d.process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	select {
	case <-d.exited:
		return nil
	case <-time.After(stopPatience):
		return errors.Join(fmt.Errorf("%s did not stop within %v, and is killed", d.name, stopPatience), d.process.Kill())
	}
}

func poll(ctx context.Context, what string, holds func() (bool, error)) error {
	for {
		if done, err := holds(); done || err != nil {
			return err
		}
		if err := sleep(ctx, pollInterval); err != nil {
			return fmt.Errorf("waiting until %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pause):
		return nil
	}
}
