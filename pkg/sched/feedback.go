package sched

import (
	"cmp"
	"slices"
	"sort"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// A suspended job keeps its memory and can resume only where it was. Under the
// textbook rule, long jobs get pinned beneath a stream of newcomers while their
// other CPUs idle. The default policy lets a newcomer borrow CPUs only if:
//
//   - each victim is below the top level, and at least twice as long;
//   - it has been suspended no longer than it has run, and will in all be so no
//     longer than the ageing time;
//   - the newcomer's walltime is within what is left of the victim's;
//   - its later end puts off no protected start;
//   - the victims' CPUs that the newcomer leaves idle are worth little;
//   - no node gets more suspended CPUs than it has, and all fit in memory.
//
// The victim is told when it is due back, and takes its CPUs then if need be.
const (
	lengthRatio = 2
	// wasteShare is the part of a first quantum of the whole cluster that one
	// newcomer may leave idle.
	wasteShare = 0.3125
	// victimCost, in CPUs, favours few victims over many.
	victimCost = 4
	// mostLoans bounds the searches for victims in a round.
	mostLoans = 64
)

// demotedJob is a running job below the top level.
type demotedJob struct {
	job   *pbs.Job
	guess guess
	// These are fixed while the record is.
	cpus        int64
	suspendable bool
	// sunk is set for a job without a walltime, of which only its level is known:
	// it is long enough to give way to every job of a higher one.
	sunk pbs.Duration
}

func (p *Planner) demote(job *pbs.Job) *demotedJob {
	d := &demotedJob{job: job, cpus: job.Spec.Request.List.N(pbs.ResCPUs), suspendable: job.Run.Trial == 0 && p.pausable(job)}
	if job.Spec.Request.Walltime() == 0 {
		for _, quantum := range p.settings.Quanta[:p.level(job)] {
			d.sunk += lengthRatio * quantum
		}
	}
	return d
}

// lender is a job that may be suspended for a short enough newcomer.
type lender struct {
	job    *pbs.Job
	cpus   int64
	length pbs.Duration
	// total is the CPUs of this lender and the longer ones.
	total int64
}

// loan is a newcomer's wish for CPUs.
type loan struct {
	// lasts is for how long at most, and length for how long probably.
	lasts, length pbs.Duration
	trial         bool
	// single is true if one victim must do.
	single bool
}

// lenders lists them longest first.
func (r *round) lenders() []lender {
	if r.lendersListed {
		return r.spareLenders
	}
	list := r.spareLenders[:0]
	for _, d := range r.demoted {
		job, ran := d.job, d.job.Run.Elapsed(r.now)
		if job.Run.Paused > ran {
			r.wakeAt(r.now.Add(job.Run.Paused - ran))
		} else if d.suspendable {
			length := max(ran, d.sunk, r.lengthOf(&d.guess, job, r.state.RunsOf(job.Spec.User())))
			if d.sunk > 0 {
				r.longestUntimed = max(r.longestUntimed, ran)
			}
			list = append(list, lender{job: job, cpus: d.cpus, length: length})
		}
	}
	slices.SortFunc(list, func(a, b lender) int {
		return cmp.Or(cmp.Compare(b.length, a.length), cmp.Compare(a.job.Run.ID, b.job.Run.ID))
	})
	var total int64
	for i := range list {
		total += list[i].cpus
		list[i].total = total
	}
	r.spareLenders, r.lendersListed = list, true
	return list
}

// lendersFor is nil if those long enough have too few CPUs.
func (r *round) lendersFor(c *candidate, l loan) []lender {
	if r.settings.Policy != pbs.MLFQ || r.settings.NoSuspension || len(r.demoted) == 0 || l.lasts == 0 || c.rank == overSoftLimit || r.loans >= mostLoans {
		return nil
	}
	list := r.lenders()
	if r.longestUntimed > 0 {
		r.wakeAt(r.now.Add(lengthRatio*l.length - r.longestUntimed))
	}
	list = list[:sort.Search(len(list), func(i int) bool { return list[i].length < lengthRatio*l.length })]
	if len(list) == 0 || list[len(list)-1].total+r.state.FreeCPUs() < c.cpus {
		return nil
	}
	return list
}

// fullLoan is for a whole run. It lasts 0 for a job that may not borrow.
func (r *round) fullLoan(c *candidate) loan {
	switch walltime := c.line.walltime; {
	case walltime == 0 && c.level == 0:
		// If it sinks to the last level it takes turns with its lender: see overstayers.
		return loan{lasts: r.settings.AllQuanta(), length: c.length, single: true}
	case r.settings.Ageing > 0 && walltime > r.settings.Ageing:
	case r.settings.TrialRun > 0 && walltime > longestBesideTrials*r.settings.AllQuanta():
	default:
		return loan{lasts: walltime, length: c.length}
	}
	return loan{}
}

func (r *round) mayLend(job *pbs.Job, c *candidate, l loan) bool {
	if r.settings.Ageing > 0 && job.Run.Paused+l.lasts > r.settings.Ageing || job != r.state.JobOf(job.Run.ID) {
		return false
	}
	// A promise lends only if it could bear all that any job may lose, and not to a
	// borrower without a walltime, which may outstay its loan.
	if job.Promise != nil && (l.single || !state.SparesDeadline(job, r.now, r.now.Add(max(l.lasts, r.settings.Ageing-job.Run.Paused)))) {
		return false
	}
	queue := r.config.Queue(job.Queue)
	if queue.Priority > c.queue.Priority || job.Spec.User() == c.job.Spec.User() && job.Spec.Priority > c.job.Spec.Priority {
		return false
	}
	// A start that waits for a job without a walltime has no time to keep.
	end, timed := state.LatestEnd(job), job.Spec.Request.Walltime() > 0
	if timed && (!l.trial && l.lasts > end.Since(r.now) || r.state.PoolsBookedDuring(job, pbs.Period{From: end, To: end.Add(l.lasts)})) {
		return false
	}
	for host, cpus := range r.state.Footing(job) {
		if host.HasSuspended() && suspendedCPUs(host)+cpus > host.CPUs() || timed && host.BookedDuring(pbs.Period{From: end, To: end.Add(l.lasts)}) {
			return false
		}
	}
	return c.rank != overShare || r.state.Overuse(job, r.now) >= c.weight
}

func suspendedCPUs(host *state.Host) (sum int64) {
	for job, cpus := range host.Tenants {
		if job.State == pbs.Suspended {
			sum += cpus
		}
	}
	return sum
}

// borrow starts a job on idle CPUs and those of lenders.
func (r *round) borrow(c *candidate, job *pbs.Job, l loan) bool {
	pool := r.lendersFor(c, l)
	if pool == nil || r.atStake(job) || r.leftToPeers(job) {
		return false
	}
	r.loans++
	pool = slices.DeleteFunc(slices.Clone(pool), func(v lender) bool { return !r.mayLend(v.job, c, l) })
	need := c.cpus
	if r.state.FreeCPUs() > 0 {
		need = max(c.cpus-r.state.UsableCPUs(job, r.fittingFor(l)), 1)
	}
	if l.single {
		pool = slices.DeleteFunc(pool, func(v lender) bool { return v.cpus < need })
	}
	// The cheapest by count will not do if a chunk needs several on one node.
	cheapest, enough := cheapestLenders(pool, need)
	if !enough || !r.worthIt(c, l, cheapest, c.cpus-need) && job.Spec.Request.ChunkCount() == int(c.cpus) {
		return false
	}
	return r.borrowFrom(cheapest, c, job, l) || len(pool) > len(cheapest) && r.borrowFrom(pool, c, job, l)
}

// cheapestLenders covers a need greedily.
func cheapestLenders(pool []lender, need int64) (chosen []lender, enough bool) {
	for left := pool; len(left) > 0; left = left[1:] {
		cost := func(v lender) float64 { return float64(v.cpus+victimCost) / float64(min(v.cpus, need)) }
		best := 0
		for i, v := range left {
			if cmp.Or(cmp.Compare(cost(v), cost(left[best])), cmp.Compare(v.job.Run.ID, left[best].job.Run.ID)) < 0 {
				best = i
			}
		}
		left[0], left[best] = left[best], left[0]
		if need -= left[0].cpus; need <= 0 {
			return pool[:len(pool)-len(left)+1], true
		}
	}
	return nil, false
}

func (r *round) worthIt(c *candidate, l loan, victims []lender, idle int64) bool {
	wasted := idle - c.cpus
	for _, v := range victims {
		wasted += v.cpus
	}
	return float64(wasted)*float64(l.length) <= wasteShare*float64(r.settings.Quanta[0])*float64(r.state.CPUs())
}

func (r *round) borrowFrom(pool []lender, c *candidate, job *pbs.Job, l loan) bool {
	offered := map[*state.Host][]victim{}
	for _, v := range pool {
		for host, cpus := range r.state.Footing(v.job) {
			offered[host] = append(offered[host], victim{v.job, cpus})
		}
	}
	for host, victims := range offered {
		if offered[host] = withinDepth(host, victims); !r.memoryAllows(job, host) {
			delete(offered, host)
		}
	}
	fitting := r.fittingFor(l)
	nodes, victims := r.placeOver(job, fitting, func(host *state.Host) []victim { return offered[host] })
	if nodes == nil || l.single && len(victims) > 1 {
		return false
	}
	chosen := slices.DeleteFunc(slices.Clone(pool), func(v lender) bool { return !slices.Contains(victims, v.job.Run.ID) })
	step := r.startStep(c, job, nodes, l)
	step.Victims, step.Due = victims, r.now.Add(l.lasts)
	return r.worthIt(c, l, chosen, 0) && r.take(step)
}

// withinDepth keeps a node's suspended jobs to as many CPUs as it has.
func withinDepth(host *state.Host, victims []victim) []victim {
	room := host.CPUs() - suspendedCPUs(host)
	return slices.DeleteFunc(victims, func(v victim) bool {
		if v.cpus > room {
			return true
		}
		room -= v.cpus
		return false
	})
}
