package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

const (
	// handoverFormat numbers all that a supervisor leaves to the program it
	// becomes: its arguments, the handover and the journal. Raise it when an
	// older program would misread them, and keep reading the older forms.
	handoverFormat = 1
	// handoverVariable holds the descriptor of the handover.
	handoverVariable = "PBS_SUPERVISOR_HANDOVER"
)

// handover is what the journal does not hold.
type handover struct {
	Format int `json:"format"`
	// Lock, Moms and Upgrades are the descriptors of the post.
	Lock     int            `json:"lock"`
	Moms     int            `json:"moms"`
	Upgrades int            `json:"upgrades"`
	Families []proc.Lineage `json:"families,omitzero"`
}

// post is what makes a process the supervisor of a folder. It stays open
// across an upgrade, so no rival gets in and no mom is turned away.
type post struct {
	lock           *Lock
	moms, upgrades net.Listener
}

func pidFile(dir string) string { return filepath.Join(dir, "supervisor.pid") }

// takePost also returns the families that this process had before an upgrade.
func takePost(dir string) (p post, families []proc.Lineage, err error) {
	if number, upgraded := os.LookupEnv(handoverVariable); upgraded {
		return resumePost(number)
	}
	// A child that a dying supervisor has forked holds this lock until it has
	// called exec, so by now every survivor shows its marker.
	if p.lock, err = TakeLock(filepath.Join(dir, "supervisor.lock")); err != nil {
		return p, nil, err
	}
	if err := os.WriteFile(pidFile(dir)+"~", []byte(strconv.Itoa(os.Getpid())+"\n"), 0o644); err != nil {
		return p, nil, err
	}
	if err := os.Rename(pidFile(dir)+"~", pidFile(dir)); err != nil {
		return p, nil, err
	}
	if p.upgrades, err = api.Listen(upgradeSocket(dir), 0o600); err != nil {
		return p, nil, err
	}
	p.moms, err = api.Listen(Socket(dir), 0o600)
	return p, nil, err
}

func resumePost(number string) (post, []proc.Lineage, error) {
	fd, err := strconv.Atoi(number)
	if err != nil {
		return post{}, nil, fmt.Errorf("%s: %w", handoverVariable, err)
	}
	file := os.NewFile(uintptr(fd), "handover")
	defer file.Close()
	var h handover
	if err := json.NewDecoder(io.NewSectionReader(file, 0, 1<<40)).Decode(&h); err != nil {
		return post{}, nil, fmt.Errorf("cannot read the handover: %w", err)
	}
	unix.CloseOnExec(h.Lock)
	moms, momsErr := resumeListener(h.Moms)
	upgrades, upgradesErr := resumeListener(h.Upgrades)
	p := post{lock: &Lock{file: os.NewFile(uintptr(h.Lock), "supervisor.lock")}, moms: moms, upgrades: upgrades}
	return p, h.Families, errors.Join(momsErr, upgradesErr, os.Unsetenv(handoverVariable))
}

func resumeListener(fd int) (net.Listener, error) {
	file := os.NewFile(uintptr(fd), "listener")
	defer file.Close()
	return net.FileListener(file)
}

// leave removes the pid file while the lock still makes it ours.
func (p post) leave(dir string) {
	_, _ = p.moms.Close(), p.upgrades.Close()
	if !p.lock.Deleted() {
		_ = os.Remove(pidFile(dir)) // the next supervisor replaces it
	}
	p.lock.Release()
}

// handOver executes the program in place, and returns only if it cannot. Every
// run must be at rest, so nothing forks while descriptors are inheritable.
func (s *supervisor) handOver(program string, refuse func(error)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	for _, r := range s.runs {
		if !r.reported {
			r.save()
		}
	}
	// The file may have been deleted or damaged since it was read.
	if err := s.journal.Rewrite(); err != nil {
		return fmt.Errorf("cannot write the journal: %w", err)
	}
	h := handover{Format: handoverFormat}
	for fd, source := range map[*int]syscall.Conn{&h.Lock: s.post.lock.file, &h.Moms: s.post.moms.(syscall.Conn), &h.Upgrades: s.post.upgrades.(syscall.Conn)} {
		var err error
		if *fd, err = inheritable(source); err != nil {
			return err
		}
		defer unix.Close(*fd)
	}
	fd, err := unix.MemfdCreate("handover", 0)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), "handover")
	defer file.Close()
	environment := append(os.Environ(), handoverVariable+"="+strconv.Itoa(fd))
	return s.tracker.HandOver(func(families []proc.Lineage) error {
		h.Families = families
		if err := json.NewEncoder(file).Encode(&h); err != nil {
			return err
		}
		slog.Info("upgrading", "running", len(families))
		refuse(fmt.Errorf("cannot execute the new program: %w", syscall.Exec(program, os.Args, environment)))
		// Even a failed Exec lowers the limit on open files to what jobs get. Only
		// a fresh start raises it for this process without raising it for them.
		slog.Error("cannot restart", "error", syscall.Exec(OwnProgram, os.Args, environment))
		return nil
	})
}

// inheritable returns a second descriptor, which stays open across exec.
func inheritable(source syscall.Conn) (fd int, err error) {
	raw, err := source.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = unix.Dup(int(original)) })
	return fd, errors.Join(controlErr, err)
}
