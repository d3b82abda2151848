package state

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Host is a node with its page of the ledger.
type Host struct {
	*pbs.Node
	// Has is resources_available.
	Has pbs.Resources

	lane
	columns columns
	slots   []bool
	// suspended counts jobs, and maintained those that keep new jobs away.
	suspended, maintained int
	// fit caches what the node's record says of its service.
	fit    bool
	number int
	// portion is scratch space for calendar.portions.
	portion int
}

// Number is small, and tells the nodes of one State apart.
func (h *Host) Number() int { return h.number }

// CPUs is the number that the node has.
func (h *Host) CPUs() int64 { return h.has[cpuColumn] }

// FreeCPUs is the number that no running job has booked.
func (h *Host) FreeCPUs() int64 { return h.has[cpuColumn] - h.used[cpuColumn] }

// FreeBy is when running jobs will have left that many CPUs free at the latest, or 0 if they have.
func (h *Host) FreeBy(cpus int64) (by pbs.Time) {
	for free := h.FreeCPUs(); free < min(cpus, h.CPUs()); {
		next, freed := pbs.Time(math.MaxInt64), int64(0)
		for _, s := range h.stays {
			if s.until <= by || s.until > next || s.now[cpuColumn] == 0 {
				continue
			}
			if s.until < next {
				next, freed = s.until, 0
			}
			freed += s.cpus
		}
		by, free = next, free+freed
	}
	return by
}

// FreedBy is how many CPUs running jobs will have given up by then.
func (h *Host) FreedBy(at pbs.Time) (cpus int64) {
	for _, s := range h.stays {
		if s.until <= at {
			cpus += s.now[cpuColumn]
		}
	}
	return cpus
}

// offeredCPUs is the number that a new job could get.
func (h *Host) offeredCPUs() int64 {
	if !h.InService() {
		return 0
	}
	return max(h.FreeCPUs(), 0)
}

// Used is how much of a resource is booked.
func (h *Host) Used(resource string) int64 {
	if column := h.columns.find(resource); column >= 0 {
		return h.used[column]
	}
	return 0
}

func (h *Host) usedByName() map[string]int64 {
	used := map[string]int64{}
	for column, def := range h.columns {
		if column != seatColumn {
			used[def.Name] = h.used[column]
		}
	}
	return used
}

// Busy reports whether a job has a chunk here.
func (h *Host) Busy() bool { return len(h.stays) > 0 }

// HasSuspended reports whether a job is suspended here.
func (h *Host) HasSuspended() bool { return h.suspended > 0 }

// Exclusive reports whether a job has the node to itself.
func (h *Host) Exclusive() bool { return h.used[seatColumn] >= allSeats }

// InMaintenance reports whether a job here was stopped with admin-suspend.
func (h *Host) InMaintenance() bool { return h.maintained > 0 }

// InService reports whether the node may be given jobs.
func (h *Host) InService() bool { return h.fit && h.maintained == 0 }

// Engaged reports whether something on the node itself keeps new jobs away.
func (h *Host) Engaged() bool {
	return len(h.Strays) > 0 || h.Condition.Unhealthy != "" || h.Condition.InUse != "" || h.Condition.Thrashing
}

// CPUsByNode is the number of CPUs that an active job has on each of its nodes.
func CPUsByNode(job *pbs.Job) map[string]int64 {
	cpus := map[string]int64{}
	for number, chunk := range job.HeldChunks() {
		cpus[job.Run.Slots[number].Node] += chunk.N(pbs.ResCPUs)
	}
	return cpus
}

// freeSlot is the lowest slot index from first on that no chunk has.
func (h *Host) freeSlot(first int) int {
	for first < len(h.slots) && h.slots[first] {
		first++
	}
	return first
}

func (h *Host) countPause(run *pbs.Run, sign int) {
	if run.Suspension != nil {
		h.suspended += sign
		if run.Suspension.By == pbs.ByMaintenance {
			h.maintained += sign
		}
	}
}

// hosts is the nodes, in the order in which jobs are placed on them.
type hosts struct {
	byName  map[string]*Host
	ordered []*Host
	// tied counts the nodes that are tied to each queue.
	tied map[string]int
	// freeCPUs is the sum of what the nodes offer.
	freeCPUs   int64
	allCPUs    int64
	lastNumber int
	speeds     speeds
}

// Hosts returns the nodes by falling priority, then by name. The caller must
// not modify the list.
func (s *State) Hosts() []*Host { return s.calendar.ordered }

// Host returns the named node, or nil.
func (s *State) Host(name string) *Host { return s.calendar.byName[name] }

// CPUs is the number that all nodes have.
func (s *State) CPUs() int64 { return s.calendar.allCPUs }

// FreeCPUs is the number that no running job has booked, on nodes in service.
func (s *State) FreeCPUs() int64 { return s.calendar.freeCPUs }

func (hs *hosts) markSlots(run *pbs.Run, taken bool) {
	for _, slot := range run.Slots {
		if slot.Released {
			continue
		}
		host := hs.byName[slot.Node]
		if missing := slot.Index + 1 - len(host.slots); missing > 0 {
			host.slots = append(host.slots, make([]bool, missing)...)
		}
		host.slots[slot.Index] = taken
	}
}

func (c *calendar) putNode(name string, node *pbs.Node) {
	host := c.byName[name]
	if host == nil {
		c.lastNumber++
		host = &Host{number: c.lastNumber, columns: c.columns, lane: lane{used: make(amounts, len(c.columns))}}
	} else {
		c.tied[host.Queue]--
		c.allCPUs -= host.CPUs()
		c.freeCPUs -= host.offeredCPUs()
	}
	c.speeds.swap(host.Node, node)
	moves := node == nil || host.Node == nil || node.Priority != host.Priority
	if moves && host.Node != nil {
		at, _ := slices.BinarySearchFunc(c.ordered, host, placementOrder)
		c.ordered = slices.Delete(c.ordered, at, at+1)
	}
	if node == nil {
		delete(c.byName, name)
		return
	}
	if host.Node == nil || !slices.Equal(node.Detected, host.Detected) || !slices.Equal(node.Configured, host.Configured) {
		host.Has = node.Available()
		host.has = c.columns.capacity(host.Has)
	}
	host.Node = node
	host.fit = node.Up && !node.Offline && !host.Engaged()
	if moves {
		at, _ := slices.BinarySearchFunc(c.ordered, host, placementOrder)
		c.ordered = slices.Insert(c.ordered, at, host)
	}
	c.tied[node.Queue]++
	c.allCPUs += host.CPUs()
	c.freeCPUs += host.offeredCPUs()
	c.byName[name] = host
}

// placementOrder puts node2 before node10.
func placementOrder(a, b *Host) int {
	stem := func(h *Host) string { return strings.TrimRight(h.Name, "0123456789") }
	return cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		cmp.Compare(stem(a), stem(b)), cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name),
	)
}
