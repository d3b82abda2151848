package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// The request for an upgrade has a socket of its own, and a form that no
// release may change, since it is how a supervisor comes to speak a new Protocol.
//
// The mom sends one byte, the newest handoverFormat that it reads, with a
// descriptor of its executable. The supervisor writes the reason if it cannot
// become that program. The connection ends when there is nothing to wait for.
func upgradeSocket(dir string) string { return filepath.Join(dir, "upgrade.sock") }

const (
	// OwnProgram is this process's executable, even once the file has been replaced.
	OwnProgram = "/proc/self/exe"
	// restPatience is how long an upgrade waits for launches and clearing up.
	restPatience = 2 * time.Second
)

// Upgrade has the folder's supervisor, if there is one, execute that program
// unless it already does. After an error the supervisor carries on as it was.
func Upgrade(ctx context.Context, dir, program string) error {
	// A descriptor cannot come to mean another file, as a path or a pid can.
	fd, err := unix.Open(program, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("%s: %w", program, err)
	}
	defer unix.Close(fd)
	conn, err := api.Dial(ctx, upgradeSocket(dir))
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A broken connection is a supervisor that has exited.
	_, _, _ = conn.(*net.UnixConn).WriteMsgUnix([]byte{handoverFormat}, unix.UnixRights(fd), nil)
	if reason, _ := io.ReadAll(conn); len(reason) > 0 {
		return errors.New(string(reason))
	}
	return ctx.Err()
}

func (s *supervisor) acceptUpgrades() {
	for conn := nextCaller(s.post.upgrades); conn != nil; conn = nextCaller(s.post.upgrades) {
		refuse := func(err error) {
			slog.Warn("cannot upgrade now", "error", err)
			_, _ = io.WriteString(conn, err.Error()) // the mom may have gone
		}
		if err := s.serveUpgrade(conn, refuse); err != nil {
			refuse(err)
		}
		_ = conn.Close()
	}
}

func (s *supervisor) serveUpgrade(conn *net.UnixConn, refuse func(error)) error {
	program, format, err := readUpgrade(conn)
	if err != nil {
		return err
	}
	defer program.Close()
	theirs, theirErr := program.Stat()
	ours, ourErr := os.Stat(OwnProgram)
	if err := errors.Join(theirErr, ourErr); err != nil || os.SameFile(theirs, ours) {
		return err
	}
	if format < handoverFormat {
		return fmt.Errorf("the supervisor hands jobs over in format %d, but this older pbsmom reads only up to %d", handoverFormat, format)
	}
	for deadline := time.Now().Add(restPatience); !s.active.TryLock(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("a job is still being started or cleared up after")
		}
	}
	defer s.active.Unlock()
	return s.handOver(fmt.Sprintf("/proc/self/fd/%d", program.Fd()), refuse)
}

func readUpgrade(conn *net.UnixConn) (program *os.File, format byte, err error) {
	_ = conn.SetDeadline(time.Now().Add(firstMomPatience)) // fails only once closed, as the read then does
	request, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.ReadMsgUnix(request, control)
	if err != nil {
		return nil, 0, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:length]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) > 0 {
			return os.NewFile(uintptr(fds[0]), "the new program"), request[0], nil
		}
	}
	return nil, 0, errors.New("the request came without a program")
}

// spawn runs work, which an upgrade waits for unless it rests.
func (s *supervisor) spawn(work func()) {
	s.active.RLock()
	go func() {
		defer s.active.RUnlock()
		work()
	}()
}

// rest lets an upgrade happen during wait. Only a run's own goroutine calls
// it, at a point from which recover could carry on.
func (s *supervisor) rest(wait func()) {
	s.active.RUnlock()
	defer s.active.RLock()
	wait()
}
