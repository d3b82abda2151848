package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// promise is CPUs of a node that a suspended job is to get back. Until then
// they may go to jobs that end in time.
type promise struct {
	cpus int64
	at   pbs.Time
}

// repay resumes the jobs that lent their CPUs, or keeps those for them. It
// returns the other suspended jobs, which wait for their turn in the order.
func (r *round) repay() (others []*pbs.Job) {
	r.promised.reset()
	if len(r.suspended) == 0 {
		return nil
	}
	jobs := r.suspendedJobs()
	slices.SortFunc(jobs, func(a, b *pbs.Job) int {
		return cmp.Or(cmp.Compare(a.Run.Suspension.Due, b.Run.Suspension.Due), cmp.Compare(a.Run.ID, b.Run.ID))
	})
	for _, job := range jobs {
		if job.Run.Suspension.Due == 0 || r.strict() {
			others = append(others, job)
			continue
		}
		due := job.Run.Suspension.Due
		r.wakeAt(due)
		r.resume(job, func(host *state.Host) []victim {
			if due > r.now {
				return nil
			}
			return r.overstayers(host, job)
		})
	}
	return others
}

// A borrower without a walltime may still be there when its lender is due. The
// two then take turns, each as long as the younger has run, until the older has
// been suspended for the ageing time.

// overstayers got CPUs on a node while a job was suspended there, and are not about to end.
func (r *round) overstayers(host *state.Host, owed *pbs.Job) (victims []victim) {
	pause := owed.Run.Suspension
	soon := r.now.Add(pause.Due.Since(pause.Since) / 8)
	for job, cpus := range host.Tenants {
		run := job.Run
		switch {
		case !r.suspendable(job) || max(run.Started, run.Resumed) < pause.Since || state.LatestEnd(job) <= soon:
		case r.settings.Express(r.config.Queue(job.Queue)):
		case run.ID < owed.Run.ID && (owed.Spec.Request.Walltime() > 0 || r.settings.Ageing > 0 && run.Paused+r.sliceOf(owed, job) > r.settings.Ageing):
		default:
			victims = append(victims, victim{job, cpus})
		}
	}
	slices.SortFunc(victims, func(a, b victim) int { return cmp.Compare(a.job.Run.ID, b.job.Run.ID) })
	return victims
}

func (r *round) sliceOf(one, other *pbs.Job) pbs.Duration {
	return max(min(one.Run.Elapsed(r.now), other.Run.Elapsed(r.now)), r.settings.AllQuanta())
}

// resume resumes a job, or else promises it its CPUs. Others may use them
// while it has to wait for some anyway.
func (r *round) resume(job *pbs.Job, victimsOn func(*state.Host) []victim) {
	if r.state.KeptByReservation(job) {
		return
	}
	if job.Guest != nil {
		// Another site's job gets its CPUs back when they are free, and suspends nobody.
		victimsOn = func(*state.Host) []victim { return nil }
	}
	needs := make([]need, 0, len(job.Run.Slots))
	for host, cpus := range r.state.Footing(job) {
		if !host.Up || r.frozenForMemory(job, host) {
			return
		}
		needs = append(needs, need{host, cpus})
	}
	left, due := job.Spec.Request.Longest()-job.Run.Elapsed(r.now), job.Run.Suspension.Due
	victims, possible := pickVictims(needs, r.unpromised(left).SpareCPUs, victimsOn, r.state)
	step := state.Step{Kind: state.ResumeJob, Job: job.ID, Victims: victims}
	if victims != nil && due != 0 && !r.strict() {
		step.Due = r.now.Add(r.sliceOf(job, r.state.JobOf(victims[0])))
	}
	// Beside a new victim on a node that is short of memory, it would be frozen again at once.
	frozen := victims != nil && !r.strict() && slices.ContainsFunc(needs, func(n need) bool { return r.shortOfMemory(n.host) })
	if possible && !frozen && r.take(step) {
		return
	}
	var back pbs.Time
	for _, n := range needs {
		back = max(back, r.foreseeable(n.host.FreeBy(n.cpus)))
	}
	if due > r.now {
		back = min(back, due)
	}
	for _, n := range needs {
		r.promise(n, back)
	}
	r.holdups = append(r.holdups, Holdup{Job: job.ID})
}

// foreseeable takes a job without a walltime to end soon, for the sake of one that waits for it.
func (r *round) foreseeable(end pbs.Time) pbs.Time {
	if end.Since(r.now) > pbs.OpenEnded/2 {
		return r.now.Add(r.settings.AllQuanta())
	}
	return end
}

// promises has those of one round, by Host.Number.
type promises struct {
	byHost [][]promise
	hosts  []int
}

func (p *promises) reset() {
	for _, number := range p.hosts {
		p.byHost[number] = p.byHost[number][:0]
	}
	p.hosts = p.hosts[:0]
}

func (p *promises) on(host *state.Host) []promise {
	if host.Number() >= len(p.byHost) {
		return nil
	}
	return p.byHost[host.Number()]
}

func (r *round) promise(n need, at pbs.Time) {
	p, number := &r.promised, n.host.Number()
	if missing := number + 1 - len(p.byHost); missing > 0 {
		p.byHost = append(p.byHost, make([][]promise, missing)...)
	}
	p.byHost[number], p.hosts = append(p.byHost[number], promise{n.cpus, at}), append(p.hosts, number)
}

// unpromised leaves out the CPUs that suspended jobs are to get back before a
// run of that length would end, as far as other jobs will not free them in time.
func (r *round) unpromised(length pbs.Duration) state.Fitting {
	var fitting state.Fitting
	if len(r.promised.hosts) == 0 {
		return fitting
	}
	fitting.SpareCPUs = func(host *state.Host) int64 {
		owed, first := int64(0), r.now.Add(length)
		for _, p := range r.promised.on(host) {
			if p.at < r.now.Add(length) {
				owed, first = owed+p.cpus, min(first, p.at)
			}
		}
		if owed == 0 {
			return 0
		}
		return min(host.FreedBy(first)-owed, 0)
	}
	return fitting
}
