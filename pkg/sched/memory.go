package sched

import (
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Suspending a job frees none of its memory, and the ledger knows only what
// jobs asked for. These rules add what they were measured to use, so that no
// job is killed for the sake of one that was let in on top of it.

const (
	// ampleRoomPercent is how full a node may be for a newcomer that names no mem.
	ampleRoomPercent = 50
	// shortagePercent is how full a node is when newcomers are frozen.
	shortagePercent = 90
)

// memoryOn is a job's memory on a node: what it asked for there, and its measured peak.
func (r *round) memoryOn(job *pbs.Job, node string) (asked, measured int64) {
	if job.Spec.Request.List.N(pbs.ResMem) > 0 {
		for number, chunk := range job.HeldChunks() {
			if job.Run.Slots[number].Node == node {
				asked += chunk.N(pbs.ResMem)
			}
		}
	}
	if job.Run.Node() == node {
		measured = r.usage[job.Run.ID].Mem
	}
	return asked, measured
}

// memoryAllows reports whether a job may run on a node on top of suspended ones.
func (r *round) memoryAllows(job *pbs.Job, host *state.Host) bool {
	if job.State == pbs.Suspended {
		return !r.shortOfMemory(host)
	}
	free := host.Has.N(pbs.ResMem)
	ample := free - free/100*ampleRoomPercent
	for other := range host.Tenants {
		free -= max(r.memoryOn(other, host.Name))
	}
	// Which chunks will come here is not known yet, so allow for all that could.
	var wanted int64
	for _, chunk := range job.Spec.Request.Chunks {
		count := int64(chunk.Count)
		if job.Spec.Request.Place.Arrangement == pbs.Scatter {
			count = 1
		} else if cpus := chunk.Resources.N(pbs.ResCPUs); cpus > 0 {
			count = min(count, host.CPUs()/cpus)
		}
		wanted += count * chunk.Resources.N(pbs.ResMem)
	}
	if wanted == 0 {
		wanted = ample
	}
	return wanted <= free && !r.shortOfMemory(host)
}

func (r *round) shortOfMemory(host *state.Host) bool {
	if len(r.usage) == 0 {
		return false
	}
	var used int64
	for job := range host.Tenants {
		if job.Run.Node() == host.Name {
			used += r.usage[job.Run.ID].Mem
		}
	}
	return used > host.Has.N(pbs.ResMem)/100*shortagePercent
}

// frozenForMemory reports whether a job must not run on a node that is short of
// memory, because it came after a job that is suspended there. The oldest job
// is never frozen, so the node always makes progress.
func (r *round) frozenForMemory(job *pbs.Job, host *state.Host) bool {
	if r.strict() || !host.HasSuspended() || !r.shortOfMemory(host) {
		return false
	}
	return slices.ContainsFunc(host.Jobs(), func(other *pbs.Job) bool { return state.Resumable(other) && other.Run.ID < job.Run.ID })
}

// relieveMemory freezes the newcomers on nodes that have run short.
func (r *round) relieveMemory() {
	if len(r.usage) == 0 {
		return
	}
	nodes := map[string]bool{}
	for _, job := range r.suspended {
		for _, node := range job.Run.Hosts() {
			nodes[node] = true
		}
	}
	for _, node := range slices.Sorted(maps.Keys(nodes)) {
		for _, job := range r.state.Host(node).Jobs() {
			if r.suspendable(job) && r.frozenForMemory(job, r.state.Host(node)) {
				r.take(state.Step{Kind: state.SuspendJob, Job: job.ID, Reason: "node " + node + " is short of memory, and earlier jobs go first"})
			}
		}
	}
}
