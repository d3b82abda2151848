package proc

import (
	"errors"
	"maps"
	"slices"
	"syscall"
	"time"
)

// MarkerVariable is in the environment of a job's processes, and names their run.
const MarkerVariable = "PBS_RUN"

// killPatience is how long processes get to die of SIGKILL.
const killPatience = 30 * time.Second

// Origin identifies a family, to a later process too.
type Origin struct {
	// Marker is the value of MarkerVariable. Anyone can copy it, so it counts
	// only in a process of UID.
	Marker string `json:"marker"`
	UID    uint32 `json:"uid,omitzero"`
	// Stdin is the inode of the pipe that the leader starts with.
	Stdin uint64 `json:"stdin,omitzero"`
	// PID is the leader. It started between After and Before, by Uptime, which
	// says as much as its start time and costs no read of /proc.
	PID    int           `json:"pid,omitzero"`
	After  time.Duration `json:"after"`
	Before time.Duration `json:"before,omitzero"`
}

func (o Origin) badge() badge { return badge{uid: o.UID, marker: o.Marker} }

func (o Origin) precedes(p process) bool { return p.born >= o.After.Truncate(tick) }

// Usage is what a family has consumed. Memory is the peak, in bytes.
type Usage struct {
	CPU  time.Duration `json:"cpu,omitzero"`
	Mem  int64         `json:"mem,omitzero"`
	VMem int64         `json:"vmem,omitzero"`
}

// Family is a leader and all that descends from it.
type Family struct {
	tracker *Tracker
	// adopted families were started by an earlier supervisor, and are not our children.
	adopted bool
	exited  chan struct{}
	// shrunk is signalled when a child has been reaped.
	shrunk chan struct{}

	// The tracker's lock guards the rest.
	origin Origin
	// session is 0 if its number may have been reused.
	session  int
	children map[int]struct{}
	// seen has the start time of each member found, so that one is still known
	// after it has left its parent, session and environment behind.
	seen map[int]time.Duration
	// early holds what was reaped while the leader's pid was not known.
	early     map[int]reaped
	status    *syscall.WaitStatus
	reapedCPU time.Duration
	usage     Usage

	joiners []Joiner
	// hosting is true once a guest has been started, and attached once a process has been attached.
	hosting, attached bool
	// arriving counts the guests that are being started.
	arriving int
}

func (t *Tracker) newFamily(origin Origin) *Family {
	return &Family{tracker: t, origin: origin, children: map[int]struct{}{}, exited: make(chan struct{}), shrunk: make(chan struct{}, 1)}
}

// Origin is what Adopt needs to find the family again.
func (f *Family) Origin() Origin { return f.origin }

// Exited is closed when the leader has ended.
func (f *Family) Exited() <-chan struct{} { return f.exited }

// Status is how the leader ended, or nil if that is not known.
func (f *Family) Status() *syscall.WaitStatus {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	return f.status
}

func (f *Family) knows(p process) bool {
	if p.pid == f.session && p.born > f.origin.Before {
		f.session = 0
	}
	born, seen := f.seen[p.pid]
	return seen && born == p.born || f.session != 0 && p.session == f.session || f.inJoinersSession(p)
}

func (f *Family) collect(pid int, end reaped) {
	delete(f.children, pid)
	f.reapedCPU += time.Duration(end.usage.Utime.Nano() + end.usage.Stime.Nano())
	f.usage.CPU = max(f.usage.CPU, f.reapedCPU)
	f.usage.Mem = max(f.usage.Mem, ownPeak(&end.usage))
	f.usage.VMem = max(f.usage.VMem, f.usage.Mem)
	if pid == f.origin.PID && f.status == nil && !f.adopted {
		f.status = &end.status
		close(f.exited)
	}
	select {
	case f.shrunk <- struct{}{}:
	default:
	}
}

// ownPeak is a child's peak memory, or 0 if the figure may be ours: a child
// shares our memory until it calls exec, and the kernel counts that.
func ownPeak(child *syscall.Rusage) int64 {
	const slackKB = 1024 // the kernel's counters are approximate
	var self syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &self) != nil || child.Maxrss <= self.Maxrss+slackKB {
		return 0
	}
	return int64(child.Maxrss) << 10 //nolint:unconvert // 32 bits on some machines
}

// members lists the family, parents before children, and updates its usage.
func (f *Family) members() []process {
	t := f.tracker
	t.mu.Lock()
	t.claimOrphans()
	now, cpu := Uptime(), f.reapedCPU
	roots, seen := slices.Collect(maps.Keys(f.children)), maps.Clone(f.seen)
	var outside []int
	for pid := range seen {
		if _, child := f.children[pid]; !child && (f.adopted || f.attached) {
			outside = append(outside, pid)
		}
	}
	t.mu.Unlock()

	var found []process
	for _, pid := range outside {
		if p, ok := inspect(pid); ok && p.born == seen[pid] {
			found = append(found, p)
		}
	}
	for _, pid := range roots {
		// A child that is younger than the list has only reused a pid.
		if p, ok := inspect(pid); ok && p.born <= now {
			found = append(found, p)
		}
	}
	found = withDescendants(found, f.origin.PID)

	var resident, virtual int64
	t.mu.Lock()
	defer t.mu.Unlock()
	for pid := range seen {
		delete(f.seen, pid)
	}
	for _, p := range found {
		f.see(p)
		cpu, resident, virtual = cpu+p.cpu, resident+p.resident, virtual+p.virtual
	}
	f.joiners = slices.DeleteFunc(f.joiners, func(j Joiner) bool { return f.seen[j.PID] != j.Born })
	f.usage = Usage{CPU: max(f.usage.CPU, cpu), Mem: max(f.usage.Mem, resident), VMem: max(f.usage.VMem, virtual)}
	return slices.DeleteFunc(found, func(p process) bool { return p.dead })
}

func (f *Family) see(p process) {
	if f.seen == nil {
		f.seen = map[int]time.Duration{}
	}
	f.seen[p.pid] = p.born
}

// withDescendants completes a list, and orders it from the top down with the
// leader first.
func withDescendants(some []process, leader int) []process {
	given := map[int]bool{}
	for _, p := range some {
		given[p.pid] = true
	}
	all := slices.DeleteFunc(some, func(p process) bool { return given[p.parent] })
	if at := slices.IndexFunc(all, func(p process) bool { return p.pid == leader }); at > 0 {
		all[0], all[at] = all[at], all[0]
	}
	listed := map[int]bool{}
	for i := 0; i < len(all); i++ {
		for _, pid := range all[i].children() {
			if child, ok := inspect(pid); ok && child.parent == all[i].pid && !listed[pid] {
				all, listed[pid] = append(all, child), true
			}
		}
	}
	return all
}

// current is members, after a search for those of an adopted family that init
// has taken.
func (f *Family) current() []process {
	if f.scattered() {
		f.tracker.survey(0)
	}
	return f.members()
}

// Measure reads the usage of the living members.
func (f *Family) Measure() Usage {
	if f.scattered() {
		f.tracker.survey(time.Second)
	}
	f.members()
	return f.Usage()
}

// Usage is the latest reading, and all of it once the family is closed.
func (f *Family) Usage() Usage {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	return f.usage
}

// Alive reports whether any member is.
func (f *Family) Alive() bool {
	if len(f.current()) > 0 {
		return true
	}
	// A walk misses a process whose parent ends meanwhile.
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	f.tracker.claimOrphans()
	return len(f.children) > 0
}

// Signal goes to every member. The leader is first, so that it dies of the
// signal rather than reporting the death of its child.
func (f *Family) Signal(signal syscall.Signal) error {
	var errs []error
	for _, p := range f.current() {
		errs = append(errs, p.signal(signal))
	}
	return errors.Join(errs...)
}

// Suspend stops every member. A process with a stop pending cannot complete a
// fork, so passes are repeated until one finds nobody new. Another thread of
// it briefly can: the caller should repeat Suspend a moment later.
func (f *Family) Suspend() {
	const mostPasses = 100
	signalled := map[int]bool{}
	for range mostPasses {
		before := len(signalled)
		for _, p := range f.current() {
			if !p.stopped && !signalled[p.pid] {
				signalled[p.pid] = true
				_ = p.signal(syscall.SIGSTOP) // a setuid program may be out of reach
			}
		}
		if len(signalled) == before {
			return
		}
	}
}

// Resume continues every member. Children are first, since the kernel hangs up
// a stopped process group whose parent ends.
func (f *Family) Resume() {
	for _, p := range slices.Backward(f.current()) {
		_ = p.signal(syscall.SIGCONT) // one out of reach was not stopped
	}
}

// Close kills every member, waits until all are gone, and ends the tracking.
// It reports false if some outlast its patience, stuck in the kernel or
// running as another user.
func (f *Family) Close() bool {
	deadline := Uptime() + killPatience
	for pause := time.Millisecond; !f.releaseIfEmpty(); pause = min(2*pause, time.Second) {
		if Uptime() > deadline {
			f.tracker.mu.Lock()
			defer f.tracker.mu.Unlock()
			f.tracker.release(f)
			return false
		}
		_ = f.Signal(syscall.SIGKILL) // survivors are noticed by the loop
		select {
		case <-f.shrunk:
		case <-time.After(pause):
		}
	}
	return true
}

// releaseIfEmpty relies on this: every living descendant has an ancestor that
// is our child. The last family that could own a stray takes it along.
func (f *Family) releaseIfEmpty() bool {
	if f.scattered() && f.Alive() {
		return false
	}
	t := f.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	t.claimOrphans()
	for pid, s := range t.strays {
		if slices.Equal(t.suspects(s), []*Family{f}) {
			t.own(f, pid)
		} else if s.recheck != 0 {
			t.claimMarked(s, s.badge())
		}
	}
	if len(f.children) > 0 || f.arriving > 0 {
		return false
	}
	t.release(f)
	return true
}
