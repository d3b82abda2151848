package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

const (
	// launchTime is allowed for a job to get going.
	launchTime = pbs.Second
	// mostSpeeds is how often a search is repeated on faster nodes.
	mostSpeeds = 3
	// An offer is left open for at least offerTime, and is a whole number of minutes away.
	offerTime = 15 * pbs.Second
)

// Bid asks on what terms jobs can have their deadlines. They are as they would
// be, and one that is being submitted has the id state.Newcomer.
type Bid struct {
	Jobs []*pbs.Job `json:"jobs"`
}

// Terms answers a bid for each of its jobs, on top of all that the present round
// starts and protects. They hold if no other plan is carried out before them.
func (p *Planner) Terms(bid *Bid, now pbs.Time) []state.Terms {
	terms := make([]state.Terms, len(bid.Jobs))
	r := &round{ranking: ranking{Planner: p, now: now}, protectAll: true}
	p.state.Rehearse(now, func(try func(state.Step) error) {
		for _, job := range bid.Jobs {
			// A protected start of its own would stand in its way.
			if present := p.state.Job(job.ID); present != nil && wantsToStart(present) && present.Array == nil {
				aside := *present
				aside.State = pbs.Held
				p.state.Suppose(&aside)
			}
		}
		r.run(try)
		for i, job := range bid.Jobs {
			p.state.Attempt(func() bool {
				terms[i] = r.termsFor(*job)
				return terms[i].Refusal == nil
			})
		}
	})
	return terms
}

func (r *round) termsFor(job pbs.Job) state.Terms {
	refuse := func(code pbs.Code, why string) state.Terms {
		if code == pbs.ErrUnavailable && slices.ContainsFunc(r.state.Hosts(), func(host *state.Host) bool { return r.mayReconnect(host.Name) }) {
			why = "nodes are reconnecting, so try again in a moment; without them, " + why
		}
		return state.Terms{Refusal: &pbs.Error{Code: code, Message: "The deadline cannot be promised", Detail: why, Attribute: "deadline"}, NoRoom: code == pbs.ErrUnavailable}
	}
	if present := r.state.Job(job.ID); r.config.Queue(job.Queue) == nil || job.ID != state.Newcomer && present == nil {
		return state.Terms{Refusal: state.ErrPlanStale}
	} else if present != nil && present.State.Active() {
		return refuse(pbs.ErrJobRunning, "the job is starting")
	} else if r.settings.Deadlines.Off && (present == nil || present.Spec.Deadline != job.Spec.Deadline) {
		return refuse(pbs.ErrUnauthorized, "this cluster takes none (set sched deadlines = False): leave it out")
	} else if why := r.state.WhyNoPromise(&job); why != "" {
		return refuse(pbs.ErrInvalidRequest, why)
	} else if why := r.state.NeverRuns(&job); why != "" {
		return refuse(pbs.ErrUnavailable, why)
	} else if present == nil {
		job.Ticket = math.MaxUint64
	}
	job.Promise = &pbs.Promise{Turn: r.turnOf(&job)}
	r.state.Suppose(&job)
	if plans := r.atOnce(&job); plans != nil {
		return state.Terms{Plans: plans}
	}
	plans := r.plansFor(&job)
	if plans[0].Promise.Risk != "" {
		if terms, lent := r.onLoan(&job); lent {
			return terms
		}
	}
	switch plan := &plans[0].Promise; {
	case !plan.Booked():
		return refuse(pbs.ErrUnavailable, plan.Risk)
	case plan.Risk != "":
		wait := (plan.End().Since(r.now) + launchTime + offerTime + pbs.Minute - 1) / pbs.Minute * pbs.Minute
		terms := refuse(pbs.ErrUnavailable, "the earliest that can be kept is "+r.now.Add(wait).String()+" (-W deadline=+"+wait.String()+")")
		terms.Refusal.Offer = r.now.Add(wait)
		terms.Refusal.Detail += r.whyNoSooner(&job, plan)
		return terms
	case r.try(state.Step{Kind: state.Replan, Job: job.ID, Plans: plans}) != nil:
		return state.Terms{Refusal: state.ErrPlanStale}
	}
	return state.Terms{Plans: plans}
}

// whyNoSooner ends a refusal. It is empty if other jobs are all that is in the way.
func (r *round) whyNoSooner(job *pbs.Job, plan *pbs.Promise) string {
	switch deadline := job.Spec.Deadline; {
	case deadline <= r.now:
		return ", and " + deadline.String() + " has passed"
	case max(r.now, job.Spec.NotBefore).Add(plan.Estimate+launchTime) > deadline:
		return ", since the job is predicted to take " + plan.Estimate.String() + " once it may start"
	case plan.Start > r.now+1 && plan.Start == plan.Turn:
		return ", since its owner has had their share of promises"
	}
	return ""
}

// atOnce books what the round has left over, which takes no turn from anyone.
func (r *round) atOnce(job *pbs.Job) []state.Planned {
	nodes := r.roomNow(job, job.Spec.Deadline.Add(-launchTime))
	if nodes == nil || !r.state.Holds(job, nodes, state.Fitting{Length: bookedLength(job)}) {
		return nil
	}
	plans := []state.Planned{{Job: job.ID, Promise: pbs.Promise{Start: r.now, Nodes: nodes, Estimate: r.state.EstimateOn(job, nodes), Turn: job.Promise.Turn}}}
	if r.try(state.Step{Kind: state.Replan, Job: job.ID, Plans: plans}) != nil {
		return nil
	}
	return plans
}

// onLoan starts a job on borrowed CPUs if it could have them without its deadline.
func (r *round) onLoan(job *pbs.Job) (terms state.Terms, lent bool) {
	walltime := job.Spec.Request.Walltime()
	if from, _ := r.state.WithinLimits(job, pbs.Period{From: r.now, To: r.now.Add(walltime)}); from != r.now || job.State != pbs.Queued || job.Promise.Turn > r.now {
		return terms, false
	}
	// The terms are carried out before the steps that this round has only rehearsed.
	if len(r.steps) > 0 {
		return terms, false
	}
	r.loans = 0
	r.inTurn(job, func() {
		lent = r.state.Attempt(func() bool {
			c, plain := r.standing(job), state.WithoutDeadline(job)
			if r.state.Suppose(plain); !r.borrow(&c, plain, r.fullLoan(&c)) {
				return false
			}
			start := r.steps[len(r.steps)-1]
			promise := pbs.Promise{Start: r.now, Nodes: start.Nodes, Estimate: r.state.EstimateOn(job, start.Nodes), Turn: job.Promise.Turn}
			terms = state.Terms{Plans: []state.Planned{{Job: job.ID, Promise: promise}}, Borrow: &start}
			return promise.End().Add(launchTime) <= job.Spec.Deadline
		})
	})
	return terms, lent
}

// turnOf paces an owner's promises to deadline_share of the CPUs. While they fit
// in it side by side, they are free. Beyond that, a new one may go before other
// jobs only once the share could have run all the earlier ones. Where shares are
// enforced, an owner who is over theirs has that much less, and nothing is free.
func (r *round) turnOf(job *pbs.Job) pbs.Time {
	share := float64(r.state.CPUs()) * float64(r.settings.Deadlines.Effective().Share) / 100
	entity := r.state.ShareEntity(job)
	cpusOf := func(job *pbs.Job) int64 { return max(job.Spec.Request.List.N(pbs.ResCPUs), 1) }
	// Whole numbers add up alike in any order.
	var cpus, work int64
	count := func(other *pbs.Job) {
		cpus, work = cpus+cpusOf(other), work+cpusOf(other)*min(other.Spec.Request.Walltime(), pbs.OpenEnded).Seconds()
	}
	for _, other := range slices.AppendSeq(slices.Collect(r.state.Booked), r.state.Unbooked()) {
		if other.ID != job.ID && r.state.ShareEntity(other) == entity {
			count(other)
		}
	}
	if overuse := r.state.Overuse(job, r.now); r.settings.UsesFairShare() && r.settings.EnforcesShares() && overuse > shareTolerance {
		count(job)
		share /= overuse
	} else if float64(cpus+cpusOf(job)) <= share {
		return r.now
	} else if job.Spec.NotBefore > r.now {
		// It pays in advance, or -a would let anyone keep the cluster idle for nothing.
		count(job)
	}
	return r.now.Add(pbs.Duration(min(float64(work)*float64(pbs.Second)/share, float64(pbs.OpenEnded/4))))
}

// plansFor has the job's own plan first. Others follow if they must move for it to be in time.
func (r *round) plansFor(job *pbs.Job) []state.Planned {
	plan := r.planFor(job, true)
	if plan.Booked() && plan.Risk != "" {
		if plans := r.makeRoom(job); plans != nil {
			return plans
		}
	}
	return []state.Planned{{Job: job.ID, Promise: plan}}
}

// makeRoom plans a job anew together with the promises before its deadline, the
// one with the least time to spare first. It is nil if any would be worse off.
func (r *round) makeRoom(job *pbs.Job) (plans []state.Planned) {
	jobs := []*pbs.Job{job}
	for other := range r.state.Booked {
		if other.Promise.Start >= job.Spec.Deadline || len(jobs) > mostTended {
			break
		} else if other.ID != job.ID {
			jobs = append(jobs, other)
		}
	}
	if len(jobs) == 1 {
		return nil
	}
	latestStart := func(job *pbs.Job) pbs.Time { return job.Spec.Deadline.Add(-job.Spec.Request.Walltime()) }
	slices.SortStableFunc(jobs, func(a, b *pbs.Job) int { return cmp.Compare(latestStart(a), latestStart(b)) })
	r.heeded = r.protectedAhead(job)
	defer func() { r.heeded = 0 }()
	r.state.Attempt(func() bool {
		for _, other := range jobs {
			lifted := *other
			lifted.Promise = &pbs.Promise{Turn: other.Promise.Turn}
			r.state.Suppose(&lifted)
		}
		for _, other := range jobs {
			next := state.Planned{Job: other.ID, Promise: r.planFor(r.state.Job(other.ID), other == job || other.Promise.Hopeful || other.Promise.Risk != "")}
			late := next.Promise.Risk != "" && (other == job || other.Promise.Risk == "" || next.Promise.Start > other.Promise.Start)
			if late || !next.Promise.Booked() || r.try(state.Step{Kind: state.Replan, Job: other.ID, Plans: []state.Planned{next}}) != nil {
				plans = nil
				break
			}
			if plans = append(plans, next); other == job {
				plans[0], plans[len(plans)-1] = next, plans[0]
			}
		}
		return false
	})
	return plans
}

// planFor is the first gap that is in time if every job takes its whole walltime.
// Failing that, it may hope that running jobs end as predicted. A plan that is not
// in time either way has a Risk.
func (r *round) planFor(job *pbs.Job, mayHope bool) (plan pbs.Promise) {
	inTime := func(plan pbs.Promise) bool { return plan.Booked() && plan.End().Add(launchTime) <= job.Spec.Deadline }
	why := r.state.WhyNoPromise(job)
	if why == "" {
		r.inTurn(job, func() { plan = r.firstGap(job, slices.Clone(r.busiestFirst())) })
	}
	if why == "" && !inTime(plan) && mayHope {
		var hoped pbs.Promise
		r.inTurn(job, func() {
			r.state.Expecting(r.state.Active(), r.expectedEnd, func() { hoped = r.firstGap(job, r.surestFirst()) })
		})
		if hoped.Booked() && (!plan.Booked() || hoped.End() < plan.End()) {
			plan, plan.Hopeful = hoped, true
		}
	}
	switch plan.Turn = job.Promise.Turn; {
	case why != "":
		plan.Risk = why
	case !plan.Booked():
		plan.Risk = "no start can be foreseen: its nodes are out of service or go to jobs without a walltime, or a limit has no room for it"
	case !inTime(plan):
		plan.Risk = "the job cannot start before " + plan.Start.String() + ", and is predicted to take " + plan.Estimate.String()
	}
	return plan
}

// surestFirst has the nodes by when their jobs are certain to have ended.
func (r *round) surestFirst() []*state.Host {
	ends := map[*state.Host]pbs.Time{}
	for _, host := range r.state.Hosts() {
		ends[host] = lastEnd(host)
	}
	return slices.SortedStableFunc(slices.Values(r.state.Hosts()), func(a, b *state.Host) int { return cmp.Compare(ends[a], ends[b]) })
}

// firstGap tries faster nodes as long as the gap that it has is too late.
func (r *round) firstGap(job *pbs.Job, hosts []*state.Host) (best pbs.Promise) {
	estimator, deadline := r.state.EstimatorOf(job), job.Spec.Deadline.Add(-launchTime)
	from := max(r.now+1, job.Spec.NotBefore, job.Promise.Turn)
	for range mostSpeeds {
		start, nodes := r.gapWithinLimits(job, from, hosts)
		if nodes == nil {
			break
		}
		found := pbs.Promise{Start: start, Nodes: nodes, Estimate: estimator.Slowest(r.state, nodes)}
		if !best.Booked() || found.End() < best.End() {
			best = found
		}
		hosts = slices.DeleteFunc(hosts, func(host *state.Host) bool { return estimator(host) >= found.Estimate })
		if from = start; best.End() <= deadline || len(hosts) == 0 {
			break
		}
	}
	return best
}

func bookedLength(job *pbs.Job) pbs.Duration {
	return new(pbs.Promise).Booking(job.Spec.Request.Walltime()).Length()
}

func (r *round) gapWithinLimits(job *pbs.Job, from pbs.Time, hosts []*state.Host) (pbs.Time, []string) {
	length := bookedLength(job)
	for {
		start, nodes := r.state.Earliest(job, state.Fitting{From: from, Length: length, Hosts: hosts})
		if nodes == nil || start.Since(r.now) > pbs.OpenEnded/2 {
			return 0, nil
		}
		var possible bool
		if from, possible = r.state.WithinLimits(job, pbs.Period{From: start, To: start.Add(length)}); !possible {
			return 0, nil
		} else if from == start {
			return start, nodes
		}
	}
}
