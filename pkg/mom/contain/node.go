// Package contain gives each job its share of a node: CPUs, memory and GPUs.
// It holds the job to them with cgroups or, failing those, as far as it can.
package contain

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/cgroup"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
)

const (
	// treeFile says where the node's groups are, to a supervisor that was started in another group.
	treeFile     = "cgroups.json"
	killPatience = 10 * time.Second
)

// ErrNoGPUs may pass: a job that the server has given up keeps its GPUs until it is dead.
var ErrNoGPUs = errors.New("too few of the node's GPUs are free")

// Node is the ledger of one node's CPUs and GPUs, and its cgroups.
type Node struct {
	dir, name string

	mu       sync.Mutex
	settings settings
	// tree may be set under tracking too, for jobs from before that was chosen.
	tree *cgroup.Tree
	// grouped is true if new jobs get groups, and fenced if those keep them from others' GPUs.
	grouped, fenced bool
	ulimits         *launch.Ulimits
	cpus, gpus      map[int]*Cell
	cells           map[*Cell]struct{}

	pressure pressure
}

// Open takes over the groups that the folder's last supervisor left. Those of
// the seats go on, in the returned cells, and what is in others is killed.
// The name tells this node's groups from those of others on the machine.
func Open(dir, name string, seats []*Seat) (*Node, []*Cell) {
	n := reopen(dir, name)
	cells := make([]*Cell, len(seats))
	for i, seat := range seats {
		cells[i] = n.adopt(*seat)
	}
	if n.tree != nil && !n.purge() {
		n.Close()
	}
	n.Configure()
	return n, cells
}

// reopen looks for a tree where the folder says that it is, or else beneath our own group.
func reopen(dir, name string) *Node {
	n := &Node{dir: dir, name: name, cpus: map[int]*Cell{}, gpus: map[int]*Cell{}, cells: map[*Cell]struct{}{}}
	noted, _ := readJSON[cgroup.Layout](filepath.Join(dir, treeFile)) // without it, the layout is empty
	if layout, found := cgroup.FindTree(noted, name); found {
		var err error
		if n.tree, err = cgroup.Open(layout); err != nil {
			slog.Error("cannot take over the node's cgroups", "error", err)
		}
	}
	return n
}

// KillAll ends all that is in the groups of the folder's node, frozen or not.
func KillAll(dir, name string) {
	if n := reopen(dir, name); n.tree != nil {
		n.purge()
		n.Close()
	}
}

// purge removes the groups that no cell has, and reports whether any other remains.
func (n *Node) purge() (inUse bool) {
	held := map[string]bool{}
	for c := range n.cells {
		if c.group != nil {
			held[c.group.Mark().Name] = true
		}
	}
	for _, group := range n.tree.Groups() {
		if held[group.Mark().Name] {
			continue
		}
		if count := len(group.Members()); count > 0 {
			slog.Warn("killing the processes of a run that the journal lacks", "killed", count)
		}
		if group.Kill(killPatience); group.Remove() != nil {
			slog.Error("cannot remove a cgroup", "group", group.Mark().Name)
		}
	}
	return len(held) > 0
}

// Close removes the node's groups, once no job is left.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.tree != nil {
		if err := n.tree.Close(); err != nil {
			slog.Error("cannot remove the node's cgroups", "error", err)
		}
	}
	n.tree, n.grouped = nil, false
}

// Configure applies the settings that the latest mom published to the jobs that start from now on.
func (n *Node) Configure() {
	s, err := readJSON[settings](filepath.Join(n.dir, settingsFile))
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil {
		slog.Warn("cannot read the settings for containment: restart pbsmom", "error", err)
		return
	}
	if reflect.DeepEqual(s, n.settings) {
		return
	}
	n.settings, n.ulimits, n.grouped, n.fenced = s, raiseUlimits(s.Ulimits), false, false
	if s.Containment == conf.ContainTracking {
		return
	}
	if err := n.plant(); err != nil {
		slog.Warn("jobs are tracked without cgroups", "reason", err)
		return
	}
	n.grouped = true
	var bound int64
	if s.Bounded {
		bound = s.Memory
	}
	if err := n.tree.LimitMemory(bound); err != nil {
		slog.Warn("cannot hold the jobs together to the node's mem", "error", err)
	}
	if len(s.GPUs) > 0 {
		err := n.tree.CanDeny(s.GPUs[0].Device)
		if n.fenced = err == nil; err != nil {
			slog.Warn("jobs cannot be kept from each other's GPUs", "reason", err)
		}
	}
}

func (n *Node) plant() error {
	if n.tree != nil {
		return nil
	}
	own, err := cgroup.Own(n.settings.Containment == conf.ContainDelegated)
	if err != nil {
		return err
	}
	layout := cgroup.TreeIn(own, n.name)
	text, err := json.Marshal(layout)
	if err == nil {
		err = publish(filepath.Join(n.dir, treeFile), text)
	}
	if err == nil {
		n.tree, err = cgroup.Open(layout)
	}
	if err != nil {
		return err
	}
	n.purge()
	// A kernel or a container may refuse what the folders promise, and every job would fail.
	if err = n.tree.Probe(); err != nil {
		err, n.tree = errors.Join(err, n.tree.Close()), nil
	}
	return err
}

// Kind is how new jobs are confined, as in pbs.Condition.
func (n *Node) Kind() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case !n.grouped:
		return conf.ContainTracking
	case n.tree.Layout().Unified:
		return "cgroup2"
	}
	return "cgroup1"
}

func (n *Node) adopt(seat Seat) *Cell {
	c := &Cell{node: n, seat: seat, born: time.Now()}
	for _, cpu := range seat.CPUs {
		n.cpus[cpu] = c
	}
	for _, gpu := range seat.GPUs {
		n.gpus[gpu] = c
	}
	if seat.Group != nil && n.tree != nil {
		if c.group = n.tree.Adopt(*seat.Group); c.group != nil {
			c.tree = n.tree
			c.group.Assume(c.shape())
		}
	}
	n.cells[c] = struct{}{}
	return c
}

// Admit sets a job's share aside, and completes its plan.
func (n *Node) Admit(plan *launch.Plan) (*Cell, error) {
	c, err := n.book(plan)
	if err != nil {
		return nil, err
	}
	if c.tree != nil {
		c.mu.Lock()
		c.group, err = c.tree.Take(c.shape())
		c.mu.Unlock()
		if err != nil {
			c.Release()
			return nil, fmt.Errorf("cannot make a cgroup: %w", err)
		}
		c.seat.Group = new(c.group.Mark())
	}
	plan.Confiner = c
	return c, nil
}

func (n *Node) book(plan *launch.Plan) (*Cell, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	share := plan.Share
	c := &Cell{node: n, born: time.Now(), seat: Seat{Share: share, Pinnable: share.CPUs > 0 && len(n.settings.CPUs) > 0}}
	for gpu := 0; len(c.seat.GPUs) < share.GPUs; gpu++ {
		// A node that knows of no GPU takes the word of qmgr.
		if offered := n.settings.OfferedGPUs; offered > 0 && gpu >= offered {
			return nil, fmt.Errorf("%w: the job needs %d, and pbsmom.toml or the hardware gives %d in all", ErrNoGPUs, share.GPUs, offered)
		}
		if n.gpus[gpu] == nil {
			c.seat.GPUs = append(c.seat.GPUs, gpu)
		}
	}
	for _, gpu := range c.seat.GPUs {
		n.gpus[gpu] = c
	}
	c.seat.CPUs = n.takeCPUs(c)
	if n.grouped {
		c.tree = n.tree
	}
	for number, gpu := range n.settings.GPUs {
		if n.fenced && !slices.Contains(c.seat.GPUs, number) {
			c.denied = append(c.denied, gpu.Device)
		}
	}
	plan.GPUs, plan.Limits.Configured = n.describeGPUs(c.seat.GPUs, plan.Shared != ""), n.ulimits
	n.cells[c] = struct{}{}
	return c, nil
}

// describeGPUs prefers UUIDs, since CUDA numbers only the devices that a process can open.
// MPICH gives every rank the first node's variables, so a job of several nodes
// gets names that hold on each, where that is possible.
func (n *Node) describeGPUs(numbers []int, severalNodes bool) (gpus []launch.GPU) {
	for place, number := range numbers {
		gpu := launch.GPU{Number: number, Name: fmt.Sprint(number)}
		if number < len(n.settings.GPUs) {
			if uuid := n.settings.GPUs[number].UUID; uuid != "" && (!severalNodes || !n.fenced) {
				gpu.Name = uuid
			} else if n.fenced {
				gpu.Name = fmt.Sprint(place)
			}
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// takeCPUs needs the lock. It takes all that the cell wants, or none.
func (n *Node) takeCPUs(c *Cell) (cpus []int) {
	if !c.seat.Pinnable {
		return nil
	}
	for _, cpu := range n.settings.CPUs {
		if n.cpus[cpu] == nil && len(cpus) < c.seat.Share.CPUs {
			cpus = append(cpus, cpu)
		}
	}
	if len(cpus) < c.seat.Share.CPUs {
		return nil
	}
	for _, cpu := range cpus {
		n.cpus[cpu] = c
	}
	return cpus
}

// free needs the lock.
func free(ledger map[int]*Cell, numbers []int, c *Cell) {
	for _, number := range numbers {
		if ledger[number] == c {
			delete(ledger, number)
		}
	}
}
