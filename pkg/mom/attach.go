package mom

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
)

// attachment is a connection to the supervisor, and its account of the runs.
type attachment struct {
	stream *api.Stream[supervisor.Order, supervisor.Report]
	hello  api.Hello
}

func (at *attachment) close() {
	if at != nil {
		at.stream.Close()
	}
}

// attach connects to the supervisor, and starts one if there is none. One
// that it has started it waits for even after ctx has ended, so that the
// supervisor sees its mom come and go, and does not linger.
func (a *agent) attach(ctx context.Context) (*attachment, error) {
	// exited is nil while no supervisor of ours is coming up.
	var exited <-chan error
	for wait := time.Millisecond; ; wait = min(2*wait, longestPause) {
		if a.lock.Deleted() {
			return nil, fmt.Errorf("the folder %s has been deleted", a.dir)
		}
		dialing := ctx
		if exited != nil {
			dialing = context.WithoutCancel(ctx)
		}
		at, err := a.dial(dialing)
		if at != nil || err != nil {
			return at, err
		}
		if exited == nil {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			if exited, err = a.startSupervisor(); err != nil {
				return nil, fmt.Errorf("cannot start the supervisor: %w", err)
			}
		}
		select {
		case err := <-exited:
			if exit, ok := err.(*exec.ExitError); ok && exit.Exited() { //nolint:errorlint // Wait returns it bare
				return nil, fmt.Errorf("the supervisor failed (%w): see %s", err, a.supervisorLog())
			}
			exited = nil
			pause(ctx, wait)
		case <-time.After(wait):
		}
	}
}

// dial returns neither an attachment nor an error if no supervisor answers.
func (a *agent) dial(ctx context.Context) (*attachment, error) {
	conn, err := api.Dial(ctx, supervisor.Socket(a.dir))
	if err != nil {
		return nil, nil
	}
	stream := api.NewStream[supervisor.Order, supervisor.Report](conn, conn)
	defer context.AfterFunc(ctx, stream.Close)()
	first, err := stream.Receive()
	if err != nil {
		stream.Close()
		return nil, nil
	}
	if first.Protocol != supervisor.Protocol || first.Hello == nil {
		stream.Close()
		return nil, fmt.Errorf("the running supervisor speaks protocol %d, and this pbsmom %d: start it again once the node's jobs have ended", first.Protocol, supervisor.Protocol)
	}
	return &attachment{stream: stream, hello: *first.Hello}, nil
}

func (a *agent) supervisorLog() string { return filepath.Join(a.dir, "supervisor.log") }

func (a *agent) startSupervisor() (<-chan error, error) {
	log, err := os.OpenFile(a.supervisorLog(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// Not a.program, which an upgrade may have replaced by another version.
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{a.program, SuperviseCommand, a.dir},
		Dir: "/", Stdout: log, Stderr: log, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		if err != nil {
			slog.Warn("the supervisor died", "pid", cmd.Process.Pid, "error", err)
		}
		exited <- err
	}()
	return exited, nil
}
