package sched

import (
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// need is the CPUs that a job wants on one node.
type need struct {
	host *state.Host
	cpus int64
}

// The jobs of express queues, those within their soft limits, and under
// mlfq-strict those of higher levels preempt outright: only an express job's victim gets a
// due time, and the others wait for their turn in the order. See feedback.go for the default policy.

// mayPreempt reports whether any job at all might take another's place.
func (r *round) mayPreempt() bool {
	return r.hasExpress || r.state.HasSoftLimits() || len(r.demoted) > 0 && !r.settings.NoSuspension
}

func (r *round) mightPreempt(c *candidate) bool {
	return c.rank == express || c.rank != overSoftLimit && r.anyOverSoftLimit(c) || r.levelsPreempt()
}

// anyOverSoftLimit reports whether jobs over a soft limit have the CPUs that a candidate lacks.
func (r *round) anyOverSoftLimit(c *candidate) bool {
	if !r.state.HasSoftLimits() {
		return false
	}
	if r.softCPUs == nil {
		r.softCPUs = new(int64)
		for job := range r.state.Active() {
			if job.State == pbs.Running && r.state.OverSoftLimit(job) {
				*r.softCPUs += job.Spec.Request.List.N(pbs.ResCPUs)
			}
		}
	}
	return *r.softCPUs > 0 && *r.softCPUs+r.state.FreeCPUs() >= c.cpus
}

func (r *round) levelsPreempt() bool {
	return r.strict() && len(r.demoted) > 0 && !r.settings.NoSuspension
}

// atStake reports whether a job may not suspend another.
func (p *Planner) atStake(job *pbs.Job) bool { return p.isPinned(job) || job.Promise != nil }

// isPinned reports whether a job may neither suspend another nor be suspended.
func (p *Planner) isPinned(job *pbs.Job) bool {
	request := job.Spec.Request
	scarce := request.List.N(pbs.ResGPUs) > 0 || request.Place.Exclusive || job.Run != nil && job.Run.Exclusive
	return scarce && !p.strict() || p.state.ReservationOf(job) != nil
}

// suspendable reports whether a job may be suspended for any length of time.
func (p *Planner) suspendable(job *pbs.Job) bool { return job.Promise == nil && p.pausable(job) }

// pausable leaves it to the caller to see that the pause spares the job's deadline.
func (p *Planner) pausable(job *pbs.Job) bool {
	return job.State == pbs.Running && !job.Run.Ending() && !job.Spec.Interactive && !p.isPinned(job)
}

// outranks reports whether a candidate may take a running job's CPUs outright.
func (r *round) outranks(c *candidate, victim *pbs.Job) bool {
	var due pbs.Time
	if c.rank == express && c.line != nil && !r.strict() {
		due = r.now.Add(c.job.Spec.Request.Longest())
	}
	if !r.pausable(victim) || !state.SparesDeadline(victim, r.now, due) {
		return false
	}
	other := r.active(victim)
	switch {
	case c.rank == express && other.rank != express:
		return true
	case other.rank == overSoftLimit && c.line != nil && c.rank != overSoftLimit && !r.state.OverSoftLimit(c.job):
		// Only a start has this right: two jobs that have started could take turns for ever.
		return true
	case !r.levelsPreempt() || other.level == 0 || byStanding(c, &other) > 0 || c.level > other.level:
		return false
	case victim.Spec.User() == c.job.Spec.User() && victim.Spec.Priority > c.job.Spec.Priority:
		return false
	}
	// Within a level, only a job that has just sunk into it, and so has not
	// had its turn there yet, gives way.
	return c.level < other.level || victim.Level != nil && victim.Level.Since > max(victim.Run.Started, victim.Run.Resumed)
}

// victim is a running job with its CPUs on one node.
type victim struct {
	job  *pbs.Job
	cpus int64
}

// outrankedOn returns the jobs on a node that a candidate may suspend, the least
// deserving first.
func (r *round) outrankedOn(c *candidate, host *state.Host) (victims []victim) {
	if !r.mightPreempt(c) || r.atStake(c.job) {
		return nil
	}
	for job, cpus := range host.Tenants {
		if r.outranks(c, job) {
			victims = append(victims, victim{job, cpus})
		}
	}
	if victims == nil || !r.strict() && !r.memoryAllows(c.job, host) {
		return nil
	}
	slices.SortFunc(victims, func(a, b victim) int { return r.leastDeserving(a.job, b.job) })
	return victims
}

// pickVictims takes from each node's victims, in order, until a job gets the CPUs it needs there.
func pickVictims(needs []need, spare func(*state.Host) int64, victimsOn func(*state.Host) []victim, s *state.State) (runs []pbs.RunID, possible bool) {
	var freed map[*state.Host]int64
	for _, n := range needs {
		lacking := min(n.cpus, n.host.CPUs()) - n.host.FreeCPUs()
		if spare != nil {
			lacking -= spare(n.host)
		}
		if lacking <= freed[n.host] {
			continue
		}
		for _, v := range victimsOn(n.host) {
			if lacking > freed[n.host] && !slices.Contains(runs, v.job.Run.ID) {
				if runs = append(runs, v.job.Run.ID); freed == nil {
					freed = map[*state.Host]int64{}
				}
				for host, cpus := range s.Footing(v.job) {
					freed[host] += cpus
				}
			}
		}
		if lacking > freed[n.host] {
			return nil, false
		}
	}
	return runs, true
}

// placeOver finds nodes for a job, and the jobs to suspend there.
func (r *round) placeOver(job *pbs.Job, fitting state.Fitting, victimsOn func(*state.Host) []victim) ([]string, []pbs.RunID) {
	unpromised := fitting.SpareCPUs
	fitting.SpareCPUs = func(host *state.Host) (spare int64) {
		if unpromised != nil {
			spare = unpromised(host)
		}
		for _, v := range victimsOn(host) {
			spare += v.cpus
		}
		return spare
	}
	nodes := r.place(job, fitting)
	if nodes == nil {
		return nil, nil
	}
	victims, possible := pickVictims(r.needsOf(job, nodes), unpromised, victimsOn, r.state)
	if !possible {
		return nil, nil
	}
	return nodes, victims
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

// preemptFor starts a job on what it takes from those that it outranks.
func (r *round) preemptFor(c *candidate, job *pbs.Job) bool {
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

// sparingPromises rules out the nodes on which a suspended job with a deadline is
// due back before a run of that length would end: it could not take its CPUs from an
// express job. So it does those with suspended jobs and a booking close behind, since a
// borrower that is put off may come to run after its lender, which the calendar does not foresee.
func (r *round) sparingPromises(length pbs.Duration) state.Fitting {
	return state.Fitting{SpareCPUs: func(host *state.Host) int64 {
		if !host.HasSuspended() || !r.state.HasPromises() {
			return 0
		} else if host.BookedDuring(pbs.Period{From: r.now, To: lastEnd(host).Add(length)}) {
			return -host.CPUs()
		}
		for job := range host.Tenants {
			if job.Promise != nil && state.Resumable(job) && job.Run.Suspension.Due < r.now.Add(length) {
				return -host.CPUs()
			}
		}
		return 0
	}}
}

func (r *round) suspendFor(c *candidate, job *pbs.Job) bool {
	fitting := r.sparingPromises(job.Spec.Request.Longest())
	if c.rank != express {
		fitting = r.unpromised(job.Spec.Request.Longest())
	}
	// A victim that is wider than the job would leave CPUs idle, so it is the last resort.
	for _, widest := range []int64{c.cpus, math.MaxInt64} {
		nodes, victims := r.placeOver(job, fitting, func(host *state.Host) []victim {
			return slices.DeleteFunc(r.outrankedOn(c, host), func(v victim) bool { return !r.strict() && v.job.Spec.Request.List.N(pbs.ResCPUs) > widest })
		})
		if nodes == nil {
			continue
		}
		step := r.startStep(c, job, nodes, loan{})
		if step.Victims = victims; c.rank == express {
			step.Due = r.now.Add(job.Spec.Request.Longest())
		}
		return r.take(step)
	}
	return false
}

func (r *round) resumeInTurn(c *candidate) {
	r.resume(c.job, func(host *state.Host) []victim { return r.outrankedOn(c, host) })
}

func (r *round) leastDeserving(a, b *pbs.Job) int {
	one, other := r.active(a), r.active(b)
	return byStanding(&other, &one)
}
