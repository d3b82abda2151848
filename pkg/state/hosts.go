package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Host is a node with its page of the ledger.
type Host struct {
	*pbs.Node
	// Has is resources_available.
	Has pbs.Resources

	// CPUs stand apart from used because every placement asks for them first.
	cpus, usedCPUs int64
	used           map[string]int64
	jobs           map[pbs.RunID]*pbs.Job
	slots          []bool
	// exclusive and maintained count the chunks that keep new jobs away.
	exclusive, maintained int
	suspended             int
}

// CPUs is the number that the node has.
func (h *Host) CPUs() int64 { return h.cpus }

// FreeCPUs is the number that no running job has booked.
func (h *Host) FreeCPUs() int64 { return h.cpus - h.usedCPUs }

// Used is how much of a resource is booked.
func (h *Host) Used(resource string) int64 {
	if resource == pbs.ResCPUs {
		return h.usedCPUs
	}
	return h.used[resource]
}

// Jobs returns the running and suspended jobs with a chunk here, oldest first.
func (h *Host) Jobs() []*pbs.Job {
	return slices.SortedFunc(maps.Values(h.jobs), func(a, b *pbs.Job) int { return cmp.Compare(a.Run.ID, b.Run.ID) })
}

// Busy reports whether a job has a chunk here.
func (h *Host) Busy() bool { return len(h.jobs) > 0 }

// HasSuspended reports whether a job is suspended here.
func (h *Host) HasSuspended() bool { return h.suspended > 0 }

// Exclusive reports whether a job has the node to itself.
func (h *Host) Exclusive() bool { return h.exclusive > 0 }

// InMaintenance reports whether a job here was stopped with admin-suspend.
func (h *Host) InMaintenance() bool { return h.maintained > 0 }

// InService reports whether the node may be given jobs.
func (h *Host) InService() bool { return h.Up && !h.Offline && h.maintained == 0 && !h.Engaged() }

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

func (h *Host) post(config *pbs.Config, job *pbs.Job, number int, chunk pbs.Resources, sign int) {
	run := job.Run
	for _, resource := range chunk {
		if resource.Name == pbs.ResCPUs {
			if run.Suspension == nil {
				h.usedCPUs += int64(sign) * resource.N
			}
		} else if def, _ := config.Resource(resource.Name); def.ConsumedBy(number) {
			h.used[resource.Name] += int64(sign) * resource.N
		}
	}
	if run.Exclusive {
		h.exclusive += sign
	}
	if run.Suspension != nil {
		h.suspended += sign
		if run.Suspension.By == pbs.ByMaintenance {
			h.maintained += sign
		}
	}
	slot := run.Slots[number].Index
	if missing := slot + 1 - len(h.slots); missing > 0 {
		h.slots = append(h.slots, make([]bool, missing)...)
	}
	h.slots[slot] = sign > 0
	if delete(h.jobs, run.ID); sign > 0 {
		h.jobs[run.ID] = job
	}
}

// hosts is the nodes, in the order in which jobs are placed on them.
type hosts struct {
	byName  map[string]*Host
	ordered []*Host
	// tied counts the nodes that are tied to each queue.
	tied map[string]int
}

// Hosts returns the nodes by falling priority, then by name. The caller must
// not modify the list.
func (s *State) Hosts() []*Host { return s.hosts.ordered }

// Host returns the named node, or nil.
func (s *State) Host(name string) *Host { return s.hosts.byName[name] }

func (hs *hosts) post(config *pbs.Config, job *pbs.Job, sign int) {
	for number, chunk := range job.HeldChunks() {
		hs.byName[job.Run.Slots[number].Node].post(config, job, number, chunk, sign)
	}
}

func (hs *hosts) put(name string, node *pbs.Node) {
	if hs.byName == nil {
		hs.byName, hs.tied = map[string]*Host{}, map[string]int{}
	}
	host := hs.byName[name]
	if host == nil {
		host = &Host{used: map[string]int64{}, jobs: map[pbs.RunID]*pbs.Job{}}
	} else {
		at, _ := slices.BinarySearchFunc(hs.ordered, host, placementOrder)
		hs.ordered = slices.Delete(hs.ordered, at, at+1)
		hs.tied[host.Queue]--
		delete(hs.byName, name)
	}
	if node == nil {
		return
	}
	host.Node, host.Has = node, node.Available()
	host.cpus = host.Has.N(pbs.ResCPUs)
	at, _ := slices.BinarySearchFunc(hs.ordered, host, placementOrder)
	hs.ordered = slices.Insert(hs.ordered, at, host)
	hs.tied[node.Queue]++
	hs.byName[name] = host
}

// placementOrder puts node2 before node10.
func placementOrder(a, b *Host) int {
	stem := func(h *Host) string { return strings.TrimRight(h.Name, "0123456789") }
	return cmp.Or(
		cmp.Compare(b.Priority, a.Priority),
		cmp.Compare(stem(a), stem(b)), cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name),
	)
}
