package launch

import (
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Launcher starts jobs and clears up after them. A call that touches a user's
// files can hang with their file system, but holds up no other call.
type Launcher struct {
	tracker *proc.Tracker
	threads *threads
	spool   spool
}

// NewLauncher keeps its files in dir, and removes those that none of the sites uses.
func NewLauncher(tracker *proc.Tracker, dir string, sites []*Site) (*Launcher, error) {
	fd, err := open("/", unix.O_PATH)
	if err != nil {
		return nil, fmt.Errorf("opening users' files safely needs openat2, from Linux 5.6: %w", err)
	}
	_ = unix.Close(fd)
	// A signal that we inherited as ignored would stay so in jobs; one that is
	// caught has its default action there. Go catches all others already.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGCONT, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU)
	// Nor may descriptors that we inherited reach jobs. Linux can do this from 5.11.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)

	l := &Launcher{tracker: tracker, threads: newThreads(), spool: spool{dir: dir, users: map[string]int{}}}
	// Users reach their files by name, and cannot list those of others.
	if err := os.Mkdir(dir, 0o711); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	if err := os.Chmod(dir, 0o711); err != nil {
		return nil, err
	}
	return l, l.spool.sweep(sites)
}

type command struct {
	Path      string
	Args, Env []string
}

// spawn leaves the thread with the daemon's rights, which the child needs to
// take the user's for good. The child inherits the directory and the umask.
func (l *Launcher) spawn(t *thread, user User, origin proc.Origin, c command, fds ...int) (*proc.Family, error) {
	if err := t.restore(); err != nil {
		return nil, err
	}
	return l.tracker.Start(origin, c.Path, c.Args, attributes(user, c, fds))
}

func attributes(user User, c command, fds []int) *syscall.ProcAttr {
	attr := &syscall.ProcAttr{Env: c.Env, Sys: &syscall.SysProcAttr{}}
	for _, fd := range fds {
		attr.Files = append(attr.Files, uintptr(fd))
	}
	if user.Switch {
		attr.Sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	return attr
}

// ExitStatus is the Exit_status of a job whose top process ended so.
func ExitStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return pbs.SignalBase + int(status.Signal())
	}
	return status.ExitStatus()
}
