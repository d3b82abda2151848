package sched

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// need is the CPUs that a job wants on one node.
type need struct {
	host *state.Host
	cpus int64
}

// mayPreempt reports whether any job at all might take another's place.
func (r *round) mayPreempt() bool {
	return r.hasExpress || r.state.HasSoftLimits() || len(r.demoted) > 0 && !r.settings.NoSuspension
}

func (r *round) mightPreempt(c *candidate) bool {
	return c.rank == express || c.rank != overSoftLimit && r.state.HasSoftLimits() || r.levelsMightPreempt(c)
}

func (r *round) levelsMightPreempt(c *candidate) bool {
	return len(r.demoted) > 0 && !r.settings.NoSuspension && (r.strict() || c.line == nil || r.settings.LevelForWalltime(c.job) < len(r.settings.Quanta))
}

// outranks reports whether a waiting job may take a running one's CPUs.
func (r *round) outranks(c *candidate, victim *pbs.Job) bool {
	if c.queue.Reserved || r.state.ReservationOf(victim) != nil {
		return false
	}
	if victim.State != pbs.Running || victim.Run.Ending() || victim.Spec.Interactive || !r.strict() && (atStake(c.job) || atStake(victim)) {
		return false
	}
	other := r.active(victim)
	switch {
	case c.rank == express && other.rank != express:
		return true
	case c.rank != overSoftLimit && other.rank == overSoftLimit:
		return true
	case !r.levelsMightPreempt(c) || other.level == 0 || byStanding(c, &other) > 0 || c.level > other.level:
		return false
	case victim.Spec.User() == c.job.Spec.User() && victim.Spec.Priority > c.job.Spec.Priority:
		return false
	}
	// Within a level, only a job that has just sunk into it, and so has not
	// had its turn there yet, gives way.
	return c.level < other.level || victim.Level != nil && victim.Level.Since > max(victim.Run.Started, victim.Run.Resumed)
}

func atStake(job *pbs.Job) bool {
	request := job.Spec.Request
	return request.List.N(pbs.ResGPUs) > 0 || request.Place.Exclusive || job.Run != nil && job.Run.Exclusive
}

// victim is a running job with its CPUs on one node.
type victim struct {
	job  *pbs.Job
	cpus int64
}

// victimsOn returns the jobs on a node that a candidate may suspend, the least
// deserving first.
func (r *round) victimsOn(c *candidate, host *state.Host) (victims []victim) {
	room := host.CPUs()
	for job, cpus := range host.Tenants {
		if job.State == pbs.Suspended {
			room -= cpus
		} else if r.outranks(c, job) {
			victims = append(victims, victim{job, cpus})
		}
	}
	if victims == nil || !r.strict() && !r.memoryAllows(c.job, host) {
		return nil
	}
	slices.SortFunc(victims, func(a, b victim) int { return r.leastDeserving(a.job, b.job) })
	if r.strict() || c.line == nil || c.rank == express {
		return victims
	}
	return slices.DeleteFunc(victims, func(v victim) bool {
		if v.cpus > room {
			return true
		}
		room -= v.cpus
		return false
	})
}

// victimsFor picks the jobs to suspend so that a candidate gets the CPUs it
// needs on each node.
func (r *round) victimsFor(c *candidate, needs []need) (runs []pbs.RunID, possible bool) {
	freed := map[*state.Host]int64{}
	for _, n := range needs {
		short := func() bool { return min(n.cpus, n.host.CPUs()) > n.host.FreeCPUs()+freed[n.host]-r.promised[n.host] }
		if !short() {
			continue
		}
		for _, v := range r.victimsOn(c, n.host) {
			// Each victim may bring its owner back under a soft limit.
			if short() && !slices.Contains(runs, v.job.Run.ID) {
				runs = append(runs, v.job.Run.ID)
				for host, cpus := range r.state.Footing(v.job) {
					freed[host] += cpus
				}
			}
		}
		if short() {
			return nil, false
		}
	}
	return runs, true
}

func (r *round) needsOf(job *pbs.Job, nodes []string) (needs []need) {
	places := map[string]int{}
	for number, chunk := range job.Spec.Request.EachChunk() {
		if _, listed := places[nodes[number]]; !listed {
			places[nodes[number]], needs = len(needs), append(needs, need{host: r.state.Host(nodes[number])})
		}
		needs[places[nodes[number]]].cpus += chunk.N(pbs.ResCPUs)
	}
	return needs
}

// startOverOthers starts a job on what it takes from lower ones.
func (r *round) startOverOthers(c *candidate, job *pbs.Job) bool {
	if c.rank != express {
		return r.suspendFor(c, job)
	}
	for _, way := range r.preemptOrder() {
		if way == 'R' && r.requeueFor(c, job) {
			// It starts once they have ended.
			return false
		}
		if way == 'S' && r.suspendFor(c, job) {
			return true
		}
	}
	return false
}

func (r *round) suspendFor(c *candidate, job *pbs.Job) bool {
	fitting := state.Fitting{SpareCPUs: func(host *state.Host) int64 {
		spare := -r.promised[host]
		for _, v := range r.victimsOn(c, host) {
			spare += v.cpus
		}
		return spare
	}}
	nodes := r.place(job, fitting)
	if nodes == nil {
		return false
	}
	victims, possible := r.victimsFor(c, r.needsOf(job, nodes))
	return possible && r.take(state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes, Victims: victims})
}

func (r *round) leastDeserving(a, b *pbs.Job) int {
	one, other := r.active(a), r.active(b)
	return byStanding(&other, &one)
}
