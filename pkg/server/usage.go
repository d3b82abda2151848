package server

import (
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// usageTable holds the latest sample of each run on each node. Samples come too
// often for the log, and nodes send fresh ones to a new leader.
type usageTable struct {
	mu    sync.Mutex
	byRun map[pbs.RunID]runUsage
}

type runUsage struct {
	first   pbs.Usage
	sisters map[string]pbs.Usage
}

func (u *usageTable) record(run *pbs.Run, node string, usage pbs.Usage) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byRun == nil {
		u.byRun = map[pbs.RunID]runUsage{}
	}
	entry := u.byRun[run.ID]
	switch {
	case node == run.Node():
		entry.first = usage
	case entry.sisters == nil:
		entry.sisters = map[string]pbs.Usage{node: usage}
	default:
		entry.sisters[node] = usage
	}
	u.byRun[run.ID] = entry
}

// on is the usage of one node's part.
func (u *usageTable) on(run *pbs.Run, node string) pbs.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	if node == run.Node() {
		return u.byRun[run.ID].first
	}
	return u.byRun[run.ID].sisters[node]
}

// of is the usage of a whole run.
func (u *usageTable) of(run *pbs.Run) pbs.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.byRun[run.ID]
	sum := entry.first
	for node, usage := range entry.sisters {
		if run.Parts == nil || run.GoesOn(node) {
			sum = sum.Plus(usage)
		}
	}
	if run.Parts != nil {
		sum = sum.Plus(run.Parts.Spent)
	}
	return sum
}

// sistersStarted reports whether all of a run's other nodes have sent a sample.
func (u *usageTable) sistersStarted(run *pbs.Run) bool {
	if len(run.Slots) == 1 {
		return true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, node := range run.Hosts()[1:] {
		if _, seen := u.byRun[run.ID].sisters[node]; !seen {
			return false
		}
	}
	return true
}

// forScheduler has a run's CPU time on all nodes, and its memory on the first.
func (u *usageTable) forScheduler(run pbs.RunID) pbs.Sample {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byRun[run].sample(run)
}

func (r runUsage) sample(run pbs.RunID) pbs.Sample {
	sample := pbs.Sample{Run: run, Usage: r.first}
	for _, usage := range r.sisters {
		sample.Usage.CPUTime += usage.CPUTime
	}
	return sample
}

func (u *usageTable) all() (samples []pbs.Sample) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for run, usage := range u.byRun {
		samples = append(samples, usage.sample(run))
	}
	return samples
}

func (u *usageTable) follow(changes *state.Changes) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, change := range changes.Jobs {
		if endsRun(change) {
			delete(u.byRun, change.Old.Run.ID)
		}
	}
}

func endsRun(change state.JobChange) bool {
	return change.Old != nil && change.Old.State.Active() && !change.New.State.Active()
}
