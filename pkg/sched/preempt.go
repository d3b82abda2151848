package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Under mlfq-strict any job suspends those behind it. A suspended job keeps its
// memory and can resume only where it was, so on a cluster that rule pins long
// jobs under a stream of newcomers. The default policy adds these guards:
//
//   - A newcomer must have asked for no more time than the quanta give, or have
//     no walltime and fit in the place of a single victim.
//   - Neither job has a GPU or a node to itself.
//   - Both fit in memory (see memory.go).
//   - A node's suspended jobs never have more CPUs than the node.

// outranks reports whether a waiting job may take a running one's CPUs.
func (r *round) outranks(c candidate, victim *pbs.Job) bool {
	if victim.State != pbs.Running || victim.Run.Ending() || victim.Spec.Interactive || r.level(victim) == 0 {
		return false
	}
	if !r.strict() && (atStake(c.job) || atStake(victim)) {
		return false
	}
	if victim.Spec.User() == c.job.Spec.User() && victim.Spec.Priority > c.job.Spec.Priority {
		return false
	}
	other := r.candidateFor(waiter{lineKey{level: r.level(victim)}, victim})
	if byStanding(c, other) > 0 || c.key.level > other.key.level {
		return false
	}
	// Within a level, only a job that has just sunk into it, and so has not
	// had its turn there yet, gives way.
	return c.key.level < other.key.level || victim.Level != nil && victim.Level.Since > max(victim.Run.Started, victim.Run.Resumed)
}

func atStake(job *pbs.Job) bool {
	request := job.Spec.Request
	return request.List.N(pbs.ResGPUs) > 0 || request.Place.Exclusive || job.Run != nil && job.Run.Exclusive
}

// victimsOn returns the jobs on a node that a candidate may suspend, the least
// deserving first.
func (r *round) victimsOn(c candidate, host *state.Host) []*pbs.Job {
	if !r.strict() && !r.memoryAllows(c.job, host) {
		return nil
	}
	victims := slices.DeleteFunc(host.Jobs(), func(job *pbs.Job) bool { return !r.outranks(c, job) })
	slices.SortFunc(victims, r.leastDeserving)
	if r.strict() || c.job.State == pbs.Suspended {
		return victims
	}
	room := host.CPUs()
	for _, job := range host.Jobs() {
		if job.State == pbs.Suspended {
			room -= state.CPUsByNode(job)[host.Name]
		}
	}
	return slices.DeleteFunc(victims, func(job *pbs.Job) bool {
		cpus := state.CPUsByNode(job)[host.Name]
		if cpus > room {
			return true
		}
		room -= cpus
		return false
	})
}

// victimsFor picks the jobs to suspend so that a candidate gets the CPUs it
// needs on each node.
func (r *round) victimsFor(c candidate, needs map[string]int64) (runs []pbs.RunID, possible bool) {
	freed := map[string]int64{}
	for _, node := range slices.Sorted(maps.Keys(needs)) {
		host := r.state.Host(node)
		short := func() bool { return min(needs[node], host.CPUs()) > host.FreeCPUs()+freed[node]-r.promised[node] }
		if !short() {
			continue
		}
		for _, victim := range r.victimsOn(c, host) {
			if short() && !slices.Contains(runs, victim.Run.ID) {
				runs = append(runs, victim.Run.ID)
				for name, cpus := range state.CPUsByNode(victim) {
					freed[name] += cpus
				}
			}
		}
		if short() {
			return nil, false
		}
	}
	return runs, true
}

// startOverOthers starts a job on CPUs that it takes from lower ones.
func (r *round) startOverOthers(c candidate, job *pbs.Job) bool {
	lastLevel := len(r.settings.Quanta)
	if len(r.demoted) == 0 || !r.strict() && r.settings.LevelForWalltime(job) == lastLevel {
		return false
	}
	if !r.strict() && job.Spec.Request.Walltime() == 0 {
		return r.startOverOne(c, job)
	}
	spare := map[*state.Host]int64{}
	fitting := r.unpromised()
	fitting.SpareCPUs = func(host *state.Host) int64 {
		if _, known := spare[host]; !known {
			spare[host] = -r.promised[host.Name]
			for _, victim := range r.victimsOn(c, host) {
				spare[host] += state.CPUsByNode(victim)[host.Name]
			}
		}
		return spare[host]
	}
	nodes := r.state.Fit(job, fitting)
	if nodes == nil {
		return false
	}
	needs := map[string]int64{}
	for number, chunk := range job.Spec.Request.EachChunk() {
		needs[nodes[number]] += chunk.N(pbs.ResCPUs)
	}
	victims, possible := r.victimsFor(c, needs)
	return possible && r.take(state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes, Victims: victims})
}

// startOverOne starts a job in the place of a single victim.
func (r *round) startOverOne(c candidate, job *pbs.Job) bool {
	wanted := job.Spec.Request.List.N(pbs.ResCPUs)
	var victims []*pbs.Job
	for id := range r.demoted {
		if victim := r.state.Job(id); victim.Spec.Request.List.N(pbs.ResCPUs) >= wanted && r.outranks(c, victim) {
			victims = append(victims, victim)
		}
	}
	slices.SortFunc(victims, r.leastDeserving)
	for _, victim := range victims {
		cpus := state.CPUsByNode(victim)
		fitting := r.unpromised()
		fitting.SpareCPUs = func(host *state.Host) int64 {
			if cpus[host.Name] == 0 || !slices.Contains(r.victimsOn(c, host), victim) {
				return -host.CPUs()
			}
			return cpus[host.Name] - r.promised[host.Name]
		}
		if nodes := r.state.Fit(job, fitting); nodes != nil {
			return r.take(state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes, Victims: []pbs.RunID{victim.Run.ID}})
		}
	}
	return false
}

func (r *round) leastDeserving(a, b *pbs.Job) int {
	return cmp.Or(cmp.Compare(r.level(b), r.level(a)), byTicket(b, a))
}
