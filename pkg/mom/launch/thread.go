package launch

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stalled is how long a task counts against the limit on concurrent ones.
// After that it is taken to wait for a file system, and others pass it.
const stalled = 50 * time.Millisecond

// threads runs tasks on threads that have a working directory, a umask and
// credentials of their own. Threads are kept, since making one costs a good
// part of a launch.
type threads struct {
	turns chan struct{}
	idle  chan chan<- task
}

type task struct {
	work func(*thread) error
	done chan error
}

func newThreads() *threads {
	n := 2 * runtime.NumCPU()
	return &threads{turns: make(chan struct{}, n), idle: make(chan chan<- task, 4*n)}
}

// do waits for work, which starts with the daemon's rights.
func (p *threads) do(work func(*thread) error) error {
	p.turns <- struct{}{}
	yield := sync.OnceFunc(func() { <-p.turns })
	defer yield()
	defer time.AfterFunc(stalled, yield).Stop()
	t := task{work: work, done: make(chan error, 1)}
	select {
	case inbox := <-p.idle:
		inbox <- t
	default:
		go p.serve(t)
	}
	return <-t.done
}

// as is do with the user's rights.
func (p *threads) as(user User, work func() error) error {
	return p.do(func(t *thread) error {
		if err := t.become(user); err != nil {
			return err
		}
		return work()
	})
}

// serve never unlocks its thread, which therefore ends with it. The runtime
// makes no new thread from a locked one.
func (p *threads) serve(next task) {
	runtime.LockOSThread()
	if unix.Gettid() == unix.Getpid() {
		// The main thread is kept for orphans; see proc.Tracker.
		go p.serve(next)
		return
	}
	t, err := newThread()
	if err != nil {
		next.done <- fmt.Errorf("cannot set up a thread: %w", err)
		return
	}
	for inbox := make(chan task, 1); ; next = <-inbox {
		err, kept := next.work(t), false
		if !t.spoiled && t.restore() == nil && unix.Chdir("/") == nil {
			select {
			case p.idle <- inbox:
				kept = true
			default:
			}
		}
		next.done <- err
		if !kept {
			return
		}
	}
}

// thread holds the daemon's own rights while it has a user's. Its real and
// effective ids never change, so the user can neither signal nor trace it.
type thread struct {
	capabilities [2]unix.CapUserData
	groups       []int
	switched     bool
	// spoiled is true if it may still be confined like a job.
	spoiled bool
}

func capabilityHeader() *unix.CapUserHeader {
	return &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
}

func newThread() (*thread, error) {
	groups, err := unix.Getgroups()
	t := &thread{groups: groups}
	return t, errors.Join(err,
		unix.Unshare(unix.CLONE_FS),
		unix.Capget(capabilityHeader(), &t.capabilities[0]),
		// Jobs inherit the mask.
		unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil))
}

// become makes the file system treat this thread as the user.
func (t *thread) become(user User) error {
	unix.Umask(user.Umask)
	if !user.Switch {
		return nil
	}
	t.switched = true
	groups := make([]int, len(user.Groups))
	for i, gid := range user.Groups {
		groups[i] = int(gid)
	}
	err := setIdentity(int(user.UID), int(user.GID), groups)
	if err == nil && user.UID != 0 {
		none := t.capabilities
		none[0].Effective, none[1].Effective = 0, 0
		err = unix.Capset(capabilityHeader(), &none[0])
	}
	if err != nil {
		return fmt.Errorf("cannot take the rights of uid %d: %w", user.UID, err)
	}
	return nil
}

// restore brings back the daemon's rights. The umask and directory stay.
func (t *thread) restore() error {
	if !t.switched {
		return nil
	}
	err := errors.Join(unix.Capset(capabilityHeader(), &t.capabilities[0]), setIdentity(unix.Geteuid(), unix.Getegid(), t.groups))
	t.switched = err != nil
	return err
}

// setIdentity changes this thread alone, as unix.Setgroups does and
// syscall.Setgroups does not. setfsuid never fails: it returns the id that
// was in force, so only a second call shows whether the first took effect.
func setIdentity(uid, gid int, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	_, _ = unix.SetfsgidRetGid(gid)
	_, _ = unix.SetfsuidRetUid(uid)
	gotGID, _ := unix.SetfsgidRetGid(gid)
	gotUID, _ := unix.SetfsuidRetUid(uid)
	if gotUID != uid || gotGID != gid {
		return syscall.EPERM
	}
	return nil
}

// open refuses the links of /proc/self, which lead to the daemon's own files.
func open(path string, flags int) (int, error) {
	how := unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if flags&unix.O_CREAT != 0 {
		how.Mode = 0o666
	}
	for {
		if fd, err := unix.Openat2(unix.AT_FDCWD, path, &how); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func enter(dir string) error {
	fd, err := open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Fchdir(fd)
}
