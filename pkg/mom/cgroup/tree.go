package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

const (
	treePrefix = "peerbatch-"
	// mostSpares bounds the empty groups that wait for a job.
	mostSpares = 512
)

// Tree is a node's group, and those of its jobs beneath it. Making and
// removing a group costs more than a short job does, so groups are used again.
type Tree struct {
	layout Layout
	// claim is locked for as long as the tree has an owner.
	claim *os.File
	// home has, under version 1, the tasks file that leads out of each of the tree's folders.
	home map[string]*os.File

	mu     sync.Mutex
	spares []*Group
}

// TreeIn is the place for the tree of that name.
func TreeIn(own Layout, name string) Layout { return own.child(treePrefix + name) }

// FindTree returns the tree of that name, if there is one at the noted place or beneath our own group.
func FindTree(noted Layout, name string) (Layout, bool) {
	if filepath.Base(noted.Freezer) == treePrefix+name && cgroups.PathExists(noted.Freezer) {
		return noted, true
	}
	own, err := locate(func(dir string) (Layout, error) { return layoutV2(dir), nil })
	tree := TreeIn(own, name)
	return tree, err == nil && cgroups.PathExists(tree.Freezer)
}

// Open creates a tree, or takes over the one that is there.
func Open(layout Layout) (*Tree, error) {
	t := &Tree{layout: layout}
	var err error
	if t.claim, err = claim(layout.Freezer); err != nil {
		return nil, err
	}
	if err := t.setUp(); err != nil {
		_ = t.Close() // the first error says more
		return nil, err
	}
	sweepBeside(layout)
	return t, nil
}

func (t *Tree) setUp() error {
	l := t.layout
	if err := l.create(); err != nil {
		return err
	}
	if l.Unified {
		return enableControllers(l.Freezer)
	}
	// Old kernels have this off, and new ones never do.
	_ = cgroups.WriteFile(l.Memory, "memory.use_hierarchy", "1")
	if l.CPU != "" {
		// Together the jobs weigh as much as a process on each CPU.
		_ = cgroups.WriteFile(l.CPU, "cpu.shares", strconv.Itoa(1024*runtime.NumCPU()))
	}
	t.home = map[string]*os.File{}
	for _, dir := range l.dirs() {
		file, err := cgroups.OpenFile(filepath.Dir(dir), "tasks", unix.O_WRONLY)
		if err != nil {
			return err
		}
		t.home[dir] = file
	}
	return nil
}

// claim makes and locks a folder, which another node's sweep may be removing.
func claim(dir string) (*os.File, error) {
	for {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
			return nil, err
		}
		file, err := os.Open(dir)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Shared, so that only a sweep is waited for.
		if err := unix.Flock(int(file.Fd()), unix.LOCK_SH); err != nil {
			return nil, errors.Join(err, file.Close())
		}
		locked, lockedErr := file.Stat()
		if present, err := os.Stat(dir); err == nil && lockedErr == nil && os.SameFile(locked, present) {
			return file, nil
		}
		_ = file.Close()
	}
}

// sweepBeside removes the empty trees of nodes that were killed.
func sweepBeside(l Layout) {
	others, _ := filepath.Glob(filepath.Join(filepath.Dir(l.Freezer), treePrefix+"*")) // the pattern is sound
	for _, other := range others {
		Sweep(l.child("../" + filepath.Base(other)))
	}
}

// Sweep removes a tree that has neither an owner nor a process.
func Sweep(l Layout) {
	file, err := os.Open(l.Freezer)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return
	}
	if pids, err := cgroups.GetAllPids(l.Freezer); err == nil && len(pids) == 0 {
		_ = l.remove() // the next sweep tries again
	}
}

// Layout is where the tree is.
func (t *Tree) Layout() Layout { return t.layout }

// Close removes the tree, which must have no process left.
func (t *Tree) Close() error {
	for _, file := range t.home {
		_ = file.Close()
	}
	return errors.Join(t.layout.remove(), t.claim.Close())
}

// LimitMemory bounds all jobs together; 0 lifts the bound.
func (t *Tree) LimitMemory(bytes int64) error {
	if t.layout.Unified {
		// A lower memory.max would kill what it cannot reclaim.
		if used, err := readNumber(t.layout.Memory, "memory.current"); bytes > 0 && err == nil && used > bytes {
			return fmt.Errorf("the jobs hold %d bytes already", used)
		}
		return cgroups.WriteFile(t.layout.Memory, "memory.max", orNone(bytes, "max"))
	}
	return cgroups.WriteFile(t.layout.Memory, "memory.limit_in_bytes", orNone(bytes, "-1"))
}

// Take returns an empty group of that shape.
func (t *Tree) Take(shape Shape) (*Group, error) {
	if g := t.spare(shape); g != nil {
		if g.Reshape(shape) == nil {
			return g, nil
		}
		_ = g.layout.remove() // Close gets what stays
	}
	g := t.group(Mark{Name: rand.Text()[:10]})
	err := g.layout.create()
	if err == nil {
		err = errors.Join(g.deny(shape.Denied), g.Reshape(shape))
	}
	if err != nil {
		_ = g.layout.remove() // as above
		return nil, err
	}
	return g, nil
}

// spare prefers a group that needs no change. Devices cannot be given back.
func (t *Tree) spare(shape Shape) *Group {
	t.mu.Lock()
	defer t.mu.Unlock()
	best := -1
	for i, g := range slices.Backward(t.spares) {
		if !slices.Equal(g.shape.Denied, shape.Denied) {
			continue
		}
		if same := g.shape.Memory == shape.Memory && g.shape.CPUs == shape.CPUs && slices.Equal(g.shape.Pinned, shape.Pinned); same {
			best = i
			break
		} else if best < 0 {
			best = i
		}
	}
	if best < 0 {
		return nil
	}
	g := t.spares[best]
	t.spares = slices.Delete(t.spares, best, best+1)
	return g
}

// Put takes back a group, with the reading that was made once it was empty.
func (t *Tree) Put(g *Group, last Usage) error {
	if g.renew(last) {
		t.mu.Lock()
		t.spares = append(t.spares, g)
		if len(t.spares) <= mostSpares {
			t.mu.Unlock()
			return nil
		}
		g = t.spares[0]
		t.spares = slices.Delete(t.spares, 0, 1)
		t.mu.Unlock()
	}
	return g.Remove()
}

func (t *Tree) group(mark Mark) *Group {
	return &Group{tree: t, mark: mark, layout: t.layout.child(mark.Name)}
}

// Adopt returns a group that an earlier process took, or nil if it is gone.
func (t *Tree) Adopt(mark Mark) *Group {
	g := t.group(mark)
	if g.worn = true; !cgroups.PathExists(g.layout.Freezer) {
		return nil
	}
	return g
}

// Groups lists all, in use or not.
func (t *Tree) Groups() []*Group {
	entries, _ := os.ReadDir(t.layout.Freezer) // a tree that is gone has none
	var groups []*Group
	for _, entry := range entries {
		if entry.IsDir() {
			groups = append(groups, t.group(Mark{Name: entry.Name()}))
		}
	}
	return groups
}

// Probe tries, on a thread that ends with it, whether a process can be born in a group.
func (t *Tree) Probe() error {
	g, err := t.Take(Shape{Memory: 1 << 30, CPUs: 1})
	if err != nil {
		return err
	}
	outcome := make(chan error)
	var try func()
	try = func() {
		runtime.LockOSThread()
		if unix.Gettid() == self {
			// Held, so that the next attempt gets another thread.
			defer runtime.UnlockOSThread()
			done := make(chan struct{})
			go func() { try(); close(done) }()
			<-done
			return
		}
		var forkErr error
		attr := new(syscall.SysProcAttr)
		// The empty name fails after the fork.
		err := g.Bear(attr, true, func() { _, forkErr = syscall.ForkExec("", nil, &syscall.ProcAttr{Sys: attr}) })
		if !errors.Is(forkErr, unix.ENOENT) {
			err = errors.Join(err, forkErr)
		}
		outcome <- err
	}
	go try()
	return errors.Join(<-outcome, g.Remove())
}
