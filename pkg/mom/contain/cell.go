package contain

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/mom/cgroup"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

// leastLimit is enough for the kernel to start a process in. A lower mem is enforced by sampling.
const leastLimit = 8 << 20

// Seat is what a later supervisor must know of a cell.
type Seat struct {
	Share launch.Share `json:"share,omitzero"`
	// A Pinnable job has no CPUs while it is suspended, or while too few are free.
	Pinnable bool         `json:"pinnable,omitzero"`
	CPUs     []int        `json:"cpus,omitzero"`
	GPUs     []int        `json:"gpus,omitzero"`
	Group    *cgroup.Mark `json:"group,omitzero"`
}

// Cell is one job's place on the node.
type Cell struct {
	node   *Node
	tree   *cgroup.Tree
	denied []cgroup.Device
	born   time.Time

	// mu is taken before the node's.
	mu   sync.Mutex
	seat Seat
	// group is nil under tracking. It is set before the job starts, and stays.
	group               *cgroup.Group
	family              *proc.Family
	last                cgroup.Usage
	suspended, released bool
	// vacated is true once no process is left, and last is final.
	vacated bool
	// doomed is true once it is being killed, which a freeze would hold up.
	doomed bool
	paging paging
}

// Seat is for the journal.
func (c *Cell) Seat() *Seat {
	c.mu.Lock()
	defer c.mu.Unlock()
	return new(c.seat)
}

func (c *Cell) hasCPUSet() bool { return c.tree != nil && c.tree.Layout().CPUSet != "" }

// shape has a quota of CPU time unless a cpuset makes that needless.
func (c *Cell) shape() cgroup.Shape {
	shape := cgroup.Shape{Pinned: c.seat.CPUs, Denied: c.denied}
	if mem := c.seat.Share.Mem; mem > 0 {
		shape.Memory = max(mem, leastLimit)
	}
	if cpus := c.seat.Share.CPUs; cpus < runtime.NumCPU() && (c.seat.CPUs == nil || !c.hasCPUSet()) {
		shape.CPUs = cpus
	}
	return shape
}

func cpuSet(cpus []int) *unix.CPUSet {
	if len(cpus) == 0 {
		cpus = ownCPUs()
	}
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return &set
}

// Bear implements launch.Confiner.
func (c *Cell) Bear(attr *syscall.SysProcAttr, fork func()) (err error) {
	seat := c.Seat()
	if seat.CPUs != nil && !c.hasCPUSet() {
		if err := unix.SchedSetaffinity(0, cpuSet(seat.CPUs)); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, unix.SchedSetaffinity(0, cpuSet(nil))) }()
	}
	if c.group == nil {
		fork()
		return nil
	}
	return c.group.Bear(attr, seat.Pinnable, fork)
}

// Enclose implements launch.Confiner. The process's children stay where they are.
func (c *Cell) Enclose(pid int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.vacated || c.released {
		return proc.ErrClosed
	}
	if c.seat.CPUs != nil && !c.hasCPUSet() {
		proc.Pin(pid, cpuSet(c.seat.CPUs))
	}
	if c.group == nil {
		return nil
	}
	return c.group.Add(pid)
}

// Attach makes a process, and those that descend from it, part of the job.
func (c *Cell) Attach(pid int) error {
	if err := c.family.Attach(pid); err != nil {
		return err
	}
	// A child that is born during a pass may have missed the move.
	const mostPasses = 10
	enclosed := map[int]bool{}
	for range mostPasses {
		before := len(enclosed)
		for _, member := range proc.Descent(pid, c.family.Origin().UID) {
			if !enclosed[member] {
				if err := c.Enclose(member); err != nil {
					return fmt.Errorf("process %d will end with the job, but cannot be put under its limits: %w", member, err)
				}
				enclosed[member] = true
			}
		}
		if len(enclosed) == before {
			break
		}
	}
	return nil
}

// Hold tells the cell of its job, which has started and may have been suspended.
func (c *Cell) Hold(family *proc.Family, suspended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.family, c.suspended = family, suspended
	if c.group != nil {
		family.Enrol(c.group.Members)
	}
}

// Thaw undoes a freeze, and nothing else of a suspension.
func (c *Cell) Thaw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.group != nil {
		_ = c.group.Freeze(false) // a group that is gone holds nobody
	}
}

// Suspend stops the job and frees its CPUs. Repeating it catches those that have escaped.
func (c *Cell) Suspend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.doomed {
		return
	}
	if c.suspended = true; c.group == nil || c.group.Freeze(true) != nil {
		c.family.Suspend()
	}
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	free(c.node.cpus, c.seat.CPUs, c)
	c.seat.CPUs = nil
}

// Resume continues the job. One that is only to end takes no CPUs, which the server counts as free.
func (c *Cell) Resume(toEnd bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.vacated {
		return
	}
	if c.suspended = false; c.seat.Pinnable && !toEnd {
		c.takeCPUs()
		c.applyCPUs()
	}
	c.seat.Pinnable = c.seat.Pinnable && !toEnd
	if c.group == nil || c.group.Freeze(false) != nil {
		c.family.Resume()
	}
}

// Settle pins a job that had to go without CPUs, and reports whether it did.
func (c *Cell) Settle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.seat.Pinnable || c.seat.CPUs != nil || c.suspended || !c.takeCPUs() {
		return false
	}
	c.applyCPUs()
	return true
}

func (c *Cell) takeCPUs() bool {
	c.node.mu.Lock()
	defer c.node.mu.Unlock()
	if c.seat.CPUs == nil {
		c.seat.CPUs = c.node.takeCPUs(c)
	}
	return c.seat.CPUs != nil
}

// applyCPUs leaves alone a job that has its CPUs back, and so keeps the binding of its ranks.
func (c *Cell) applyCPUs() {
	if c.group != nil {
		if err := c.group.Reshape(c.shape()); err != nil {
			slog.Warn("cannot move a job to its CPUs", "error", err)
		}
	}
	if !c.hasCPUSet() {
		c.family.Pin(cpuSet(c.seat.CPUs))
	}
}

// Reading is a job's usage, and the limit on memory that it has broken, if any.
type Reading struct {
	proc.Usage
	// OverMem and OverVMem are the bytes that the job wanted, if that was too many.
	OverMem, OverVMem int64
	// Crowded is true if the kernel killed a process because the node, not the job, was out of memory.
	Crowded bool
}

// Measure reads the usage of a job that is going.
func (c *Cell) Measure() Reading {
	usage := c.family.Measure()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.group != nil && time.Since(c.born) >= youth {
		// It fails for a real-time process, which no quota applies to.
		_ = c.group.Throttle()
	}
	reading, share := c.read(usage), c.seat.Share
	if share.VMem > 0 && usage.VMem > share.VMem {
		reading.OverVMem = usage.VMem
	}
	// A sum of resident sizes counts shared pages many times, so it only calls for a closer look.
	if sampled := c.group == nil || share.Mem < leastLimit; sampled && share.Mem > 0 && usage.Mem > share.Mem {
		if held := c.family.Proportional(); held > share.Mem {
			reading.OverMem = held
		}
	}
	return reading
}

// Doom makes sure that a job is not frozen from now on. One that is suspended is killed first.
func (c *Cell) Doom() {
	c.mu.Lock()
	suspended := c.suspended
	c.doomed = true
	c.mu.Unlock()
	if suspended {
		_ = c.family.Signal(syscall.SIGKILL) // Vacate deals with those that it misses
		c.Thaw()
	}
}

// Vacate kills what is left of the job, and returns the final reading. It
// reports false if processes outlast SIGKILL.
func (c *Cell) Vacate() (reading Reading, empty bool) {
	c.Doom()
	empty = c.family.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vacated = empty
	return c.read(c.family.Usage()), empty
}

// read corrects what tracking has found by the group's counters.
func (c *Cell) read(tracked proc.Usage) Reading {
	reading := Reading{Usage: tracked}
	if c.group == nil {
		return reading
	}
	counted, err := c.group.Usage()
	if err != nil {
		return reading
	}
	c.last, reading.CPU = counted, counted.CPU
	if counted.Peak > 0 {
		reading.Mem, reading.VMem = counted.Peak, max(tracked.VMem, counted.Peak)
	}
	if limit := c.shape().Memory; counted.Starved && limit > 0 && (counted.Peak == 0 || counted.Peak >= limit-limit/16) {
		// What it wanted is the page that it was refused.
		reading.OverMem = limit + int64(syscall.Getpagesize())
	} else {
		reading.Crowded = counted.Starved
	}
	return reading
}

// Release gives the job's share back. It may be repeated.
func (c *Cell) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released {
		return
	}
	c.released = true
	if c.group != nil {
		var err error
		if c.vacated {
			err = c.tree.Put(c.group, c.last)
		} else {
			err = c.group.Remove()
		}
		if err != nil {
			slog.Warn("cannot remove a job's cgroup", "error", err)
		}
	}
	n := c.node
	n.mu.Lock()
	defer n.mu.Unlock()
	free(n.cpus, c.seat.CPUs, c)
	free(n.gpus, c.seat.GPUs, c)
	delete(n.cells, c)
}
