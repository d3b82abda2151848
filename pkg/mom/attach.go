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

// upgradeInterval is the time between requests to a supervisor of another protocol.
const upgradeInterval = time.Second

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
		if at, otherProtocol := a.dial(dialing); at != nil {
			return at, nil
		} else if otherProtocol != 0 {
			slog.Warn("waiting for the supervisor to be upgraded, or for its jobs to end", "its_protocol", otherProtocol, "our_protocol", supervisor.Protocol)
			exited = nil
			pause(ctx, upgradeInterval)
		}
		if exited == nil {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			var err error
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

// dial first asks the supervisor to become this program. It returns an
// attachment, or the other protocol that the supervisor speaks, or neither.
func (a *agent) dial(ctx context.Context) (at *attachment, otherProtocol int) {
	if err := supervisor.Upgrade(ctx, a.dir, supervisor.OwnProgram); err != nil && ctx.Err() == nil {
		slog.Warn("the supervisor stays on its earlier program for now", "error", err)
	}
	conn, err := api.Dial(ctx, supervisor.Socket(a.dir))
	if err != nil {
		return nil, 0
	}
	stream := api.NewStream[supervisor.Order, supervisor.Report](conn, conn)
	defer context.AfterFunc(ctx, stream.Close)()
	// The number comes first, so it is read even if the rest cannot be.
	first, err := stream.Receive()
	if first.Protocol != supervisor.Protocol {
		stream.Close()
		return nil, first.Protocol
	}
	if err != nil || first.Hello == nil {
		stream.Close()
		return nil, 0
	}
	return &attachment{stream: stream, hello: *first.Hello}, 0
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
		Path: supervisor.OwnProgram, Args: []string{a.program, SuperviseCommand, a.dir},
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
