package proc

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Tracker makes this process a subreaper and reaps all its children, so
// nothing else in the process may start or wait for one.
//
// The kernel hands orphans to the main thread. As long as jobs are started
// from other threads, that thread's list of children is therefore short, and
// mostly empty: the end of a job costs one read and no scan of /proc. After a
// HandOver it also has the leaders of that time, until they end.
type Tracker struct {
	// mu is held while reaping, so under it no child's pid can be reused.
	mu       sync.Mutex
	families map[*Family]struct{}
	// starting are the families whose leader's pid is not known yet.
	starting map[*Family]struct{}
	children map[int]*Family
	// strays are orphans that could belong to several families.
	strays     map[int]stray
	orphanList *os.File
	buffer     []byte

	// surveyMu guards surveyed, and lets adopted families share a scan of /proc.
	surveyMu sync.Mutex
	surveyed time.Duration
}

type stray struct {
	process
	uid uint32
	// recheck is when to read its marker once more, or 0. A process shows no
	// environment while it is in exec, as a new daemon often is.
	recheck time.Duration
}

// reaped is what wait4 said of a child.
type reaped struct {
	status syscall.WaitStatus
	usage  syscall.Rusage
}

// NewTracker may be called once in a process. It carries on with the lineages
// of a HandOver, and returns their families by marker.
func NewTracker(lineages []Lineage) (*Tracker, map[string]*Family, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, nil, fmt.Errorf("cannot become a subreaper: %w", err)
	}
	list, err := os.Open(fmt.Sprintf("/proc/self/task/%d/children", os.Getpid()))
	if err != nil {
		return nil, nil, fmt.Errorf("tracking jobs needs /proc and a kernel with CONFIG_PROC_CHILDREN: %w", err)
	}
	t := &Tracker{
		families: map[*Family]struct{}{}, starting: map[*Family]struct{}{},
		children: map[int]*Family{}, strays: map[int]stray{},
		orphanList: list, buffer: make([]byte, 4096),
	}
	inherited := map[string]*Family{}
	for _, lineage := range lineages {
		inherited[lineage.Origin.Marker] = t.inherit(lineage)
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	// The signals for children that ended during the exec are lost.
	t.reap()
	go func() {
		for range ended {
			t.reap()
		}
	}()
	return t, inherited, nil
}

// Start runs a program as the leader of a new session. The environment must
// hold the origin's marker.
func (t *Tracker) Start(origin Origin, path string, args []string, attr *syscall.ProcAttr) (*Family, error) {
	origin.After = Uptime()
	f := t.newFamily(origin)
	t.mu.Lock()
	t.families[f], t.starting[f] = struct{}{}, struct{}{}
	t.mu.Unlock()

	attr.Sys.Setsid = true
	pid, err := syscall.ForkExec(path, args, attr)

	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.starting, f)
	if err != nil {
		t.release(f)
		return nil, err
	}
	f.origin.PID, f.origin.Before, f.session = pid, Uptime(), pid
	t.own(f, pid)
	if end, ok := f.early[pid]; ok {
		t.collect(pid, end)
	}
	f.early = nil
	return f, nil
}

func (t *Tracker) own(f *Family, pid int) {
	t.children[pid], f.children[pid] = f, struct{}{}
	delete(t.strays, pid)
}

func (t *Tracker) reap() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// First, because a zombie still shows its session and so whose CPU time it is.
	t.claimOrphans()
	for {
		var end reaped
		pid, err := syscall.Wait4(-1, &end.status, syscall.WNOHANG, &end.usage)
		if err != nil || pid == 0 {
			return
		}
		t.collect(pid, end)
	}
}

func (t *Tracker) collect(pid int, end reaped) {
	delete(t.strays, pid)
	if f := t.children[pid]; f != nil {
		delete(t.children, pid)
		f.collect(pid, end)
		return
	}
	for f := range t.starting {
		if f.early == nil {
			f.early = map[int]reaped{}
		}
		f.early[pid] = end
	}
}

// release forgets a family, and kills the strays that only it could still own.
func (t *Tracker) release(f *Family) {
	delete(t.families, f)
	for _, s := range t.strays {
		if len(t.suspects(s)) == 0 {
			_ = syscall.Kill(s.pid, syscall.SIGKILL) // an unreaped child
		}
	}
}

// claimOrphans finds the family of each process that has become our child.
func (t *Tracker) claimOrphans() {
	for _, pid := range t.orphans() {
		switch s, known := t.strays[pid]; {
		case known && s.recheck != 0 && Uptime() > s.recheck:
			s.recheck = 0
			t.strays[pid] = s
			t.claimMarked(s, s.badge())
		case !known && t.children[pid] == nil:
			if p, ok := inspect(pid); ok {
				t.claim(p)
			}
		}
	}
}

func (t *Tracker) orphans() []int {
	for {
		n, _ := t.orphanList.ReadAt(t.buffer, 0) // a short read is the whole list
		if n < len(t.buffer) {
			return parsePIDs(t.buffer[:n])
		}
		t.buffer = make([]byte, 2*n)
	}
}

func (t *Tracker) claim(p process) {
	for f := range t.families {
		if f.fosters() && f.knows(p) {
			t.own(f, p.pid)
			return
		}
	}
	shown := p.badge()
	s := stray{process: p, uid: shown.uid, recheck: Uptime() + time.Second}
	t.strays[p.pid] = s
	switch suspects := t.suspects(s); len(suspects) {
	case 0:
		_ = syscall.Kill(p.pid, syscall.SIGKILL) // an unreaped child
	case 1:
		t.own(suspects[0], p.pid)
	default:
		t.claimMarked(s, shown)
	}
}

func (t *Tracker) claimMarked(s stray, shown badge) {
	for _, f := range t.suspects(s) {
		if f.origin.badge() == shown {
			t.own(f, s.pid)
		}
	}
}

// suspects are the families that an orphan could descend from: those that are
// older than it and, if its user has any, only that user's and root's. A root
// process may come from anyone's sudo.
func (t *Tracker) suspects(s stray) []*Family {
	var older, likely []*Family
	usersOwn := false
	for f := range t.families {
		if !f.fosters() || !f.origin.precedes(s.process) {
			continue
		}
		older = append(older, f)
		if f.origin.UID == s.uid || f.origin.UID == 0 {
			likely = append(likely, f)
		}
		usersOwn = usersOwn || f.origin.UID == s.uid
	}
	if usersOwn && s.uid != 0 {
		return likely
	}
	return older
}
