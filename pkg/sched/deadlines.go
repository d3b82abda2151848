package sched

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// A job with a booking is in no line. A round attends to it three times:
//
//   - first of all, it starts on its own nodes if its time has come;
//   - once the protected starts are pencilled, it starts early or moves up, if its
//     owner's allowance lets it go before others;
//   - last of all, it may take what is left, and gets a new plan if its own is broken.

// mostTended is how many promises, from the next to start, each round looks at.
// All are looked at when nodes, settings or reservations have changed.
const mostTended = 32

// mostOfferedLeftovers is how far down the promises a round looks for one to take idle CPUs.
const mostOfferedLeftovers = 1024

// reconnectTime is how long a plan waits for a node that has lost its connection,
// as all do for a moment whenever the leader changes.
const reconnectTime = 10 * pbs.Second

// keeper is the planner's part on deadlines.
type keeper struct {
	// audit is true until all promises have been found in order since such a change.
	audit bool
	// likely has the run times of running jobs, once they have been needed.
	likely map[pbs.RunID]likelyTimes
}

// likelyTimes holds while all but the times stay the same.
type likelyTimes struct {
	run             *pbs.Run
	spec            *pbs.Spec
	config          *pbs.Config
	history, speeds uint64
	times           *[]pbs.Duration
}

func (k *keeper) observe(update *state.Update, changes []state.JobChange) {
	k.audit = k.audit || update.Config != nil || len(update.Nodes)+len(update.Reservations) > 0
	for _, change := range changes {
		if job := change.New; job.Promise != nil && !job.Promise.Booked() && !job.State.Active() {
			k.audit = true
		}
		if old := change.Old; old != nil && old.Run != nil && len(k.likely) > 0 && !change.New.State.Active() {
			delete(k.likely, old.Run.ID)
		}
	}
}

func (k *keeper) noteRound(r *round) {
	replanned := slices.ContainsFunc(r.steps, func(step state.Step) bool { return step.Kind == state.Replan })
	k.audit = k.audit && (r.undecided || replanned || len(r.steps) >= stepsPerPlan)
}

// tending is a round's part on deadlines.
type tending struct {
	// broken has the jobs that need a new plan.
	broken []pbs.JobID
	// undecided is true if some verdict waits for a node to reconnect.
	undecided bool
	// eager has, by their standing, those that have not yet had their chance to go early.
	eager []candidate
	// pencilled has the jobs with protected starts, by their standing.
	pencilled []candidate
	// heeded is how many of those bind even jobs ahead of them, which move for the sake of one behind.
	heeded int
}

func (r *round) booked(most int) (jobs []*pbs.Job) {
	for job := range r.state.Booked {
		if len(jobs) >= most && job.Promise.Start > r.now {
			break
		}
		jobs = append(jobs, job)
	}
	return jobs
}

// startPromised begins a round.
func (r *round) startPromised() {
	if !r.state.HasPromises() {
		return
	}
	most := mostTended
	if r.keeper.audit {
		most = r.state.Records()
	}
	for _, job := range r.booked(most) {
		p := job.Promise
		if p.Start <= r.now && len(r.steps) < stepsPerPlan && r.startOn(job, p.Nodes) {
			continue
		}
		if !r.isSound(job) && !slices.ContainsFunc(p.Nodes, r.mayReconnect) {
			r.broken = append(r.broken, job.ID)
		}
		if (r.state.FreeCPUs() > 0 || p.Risk != "") && len(r.eager) < mostTended {
			r.eager = append(r.eager, r.standing(job))
		}
	}
	r.watchUnbooked()
	slices.SortFunc(r.eager, func(a, b candidate) int { return byStanding(&a, &b) })
	r.protectAll = r.protectAll || r.eager != nil || r.broken != nil
}

// standing is the place that a job would have in line without its deadline.
func (r *round) standing(job *pbs.Job) candidate {
	if job.Eligible == 0 {
		waiting := *job
		waiting.Eligible, job = r.now, &waiting
	}
	request := job.Spec.Request
	own := &line{owner: &owner{name: job.Spec.User()}, queue: r.config.Queue(job.Queue), cpus: request.List.N(pbs.ResCPUs), walltime: request.Walltime()}
	return r.waiting(own, job)
}

// inTurn looks at the calendar as a job sees it: without its own booking, and with
// the protected starts of those ahead of it. The others are protected only against
// the jobs behind them, whether or not those have deadlines.
func (r *round) inTurn(job *pbs.Job, look func()) {
	r.state.Lifting(job, func() { r.state.Overlooking(r.protectedAhead(job), look) })
}

func (r *round) protectedAhead(job *pbs.Job) int {
	ahead := len(r.pencilled)
	if ahead > r.heeded {
		for own := r.standing(job); ahead > r.heeded && byStanding(&own, &r.pencilled[ahead-1]) <= 0; {
			ahead--
		}
	}
	return ahead
}

func (r *round) startOn(job *pbs.Job, nodes []string) bool {
	return r.take(state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes})
}

func (r *round) mayReconnect(node string) bool {
	host := r.state.Host(node)
	if host == nil || host.Up || r.now.Since(host.StateChanged) >= reconnectTime {
		return false
	}
	r.undecided = true
	r.wakeAt(host.StateChanged.Add(reconnectTime))
	return true
}

// isSound reports whether a booked job can still start as planned.
func (r *round) isSound(job *pbs.Job) (sound bool) {
	p, walltime := job.Promise, job.Spec.Request.Walltime()
	if r.now >= p.Start.Add(pbs.Grace(walltime)) || r.state.WhyNoPromise(job) != "" {
		return false
	}
	from := max(p.Start, r.now+1)
	if !p.Hopeful {
		// The jobs before it have started a moment later than they were planned to.
		from = p.Start.Add(pbs.Grace(walltime))
	}
	if within, _ := r.state.WithinLimits(job, pbs.Period{From: from, To: from.Add(walltime)}); within != from {
		return false
	}
	if r.keeper.audit && p.Risk == "" && p.Start.Add(r.state.EstimateOn(job, p.Nodes)) > job.Spec.Deadline {
		return false
	}
	r.state.Lifting(job, func() {
		look := func() { sound = r.state.Holds(job, p.Nodes, state.Fitting{From: from}) }
		if look(); !sound && p.Hopeful {
			r.state.Expecting(r.state.Active(), r.expectedEnd, look)
		}
	})
	return sound
}

// expectedEnd is the lower quartile of the like runs that lasted longer than the job has so far.
// Once it has outlived them all, it is expected to take its walltime. Nothing is
// hoped of a job without one.
func (r *round) expectedEnd(job *pbs.Job) pbs.Time {
	times := r.likelyTimes(job)
	ran, lasts := job.Run.Elapsed(r.now), job.Spec.Request.Longest()
	if outlived, _ := slices.BinarySearch(times, ran+1); outlived < len(times) && job.Spec.Request.Walltime() > 0 {
		lasts = times[outlived+(len(times)-outlived)/4]
	}
	return r.now.Add(lasts - ran)
}

func (r *round) likelyTimes(job *pbs.Job) []pbs.Duration {
	cached := r.keeper.likely[job.Run.ID]
	present := likelyTimes{job.Run, job.Spec, r.config, r.state.RunsOf(job.Spec.User()).Version(), r.state.SpeedsVersion(), cached.times}
	if present != cached {
		// A run that is only rehearsed would never be forgotten.
		if present.times = new(r.state.LikelyTimes(job)); job.Run.Started < r.now {
			r.keeper.likely[job.Run.ID] = present
		}
	}
	return *present.times
}

// watchUnbooked warns of running jobs that may end late, and finds the waiting ones that lack a plan.
func (r *round) watchUnbooked() {
	var jobs []*pbs.Job
	for job := range r.state.Unbooked() {
		if job.State.Active() && (r.riskToRun(job) != "" || r.isOutOfDanger(job)) || !job.State.Active() && r.keeper.audit {
			jobs = append(jobs, job)
		}
	}
	slices.SortFunc(jobs, byTicket)
	for _, job := range jobs {
		if !job.State.Active() {
			r.broken = append(r.broken, job.ID)
			continue
		}
		warned := *job.Promise
		warned.Risk = r.riskToRun(job)
		r.replan(state.Planned{Job: job.ID, Promise: warned})
	}
}

// leftToRun is how much longer a promise expects its job to take.
func (r *round) leftToRun(job *pbs.Job) pbs.Duration {
	ran := job.Run.Elapsed(r.now)
	return max(pbs.Grown(job.Promise.Estimate, ran, job.Spec.Request.Longest())-ran, 1)
}

// isOutOfDanger reports whether a job that was at risk runs within reach, and in time.
func (r *round) isOutOfDanger(job *pbs.Job) bool {
	return job.Promise.Risk != "" && job.State == pbs.Running && job.Run.Stop == nil && !job.Away() &&
		r.state.Host(job.Run.Node()).Up && r.now.Add(r.leftToRun(job)) <= job.Spec.Deadline
}

// riskToRun is empty unless there is news.
func (r *round) riskToRun(job *pbs.Job) string {
	p, ran, walltime, left := job.Promise, job.Run.Elapsed(r.now), job.Spec.Request.Longest(), r.leftToRun(job)
	late := r.now.Add(left) > job.Spec.Deadline
	switch {
	case p.Risk != "" || job.Run.Stop != nil:
	case job.State == pbs.Suspended && late:
		return "the job is suspended"
	case job.State == pbs.Suspended:
		r.wakeAt(job.Spec.Deadline.Add(1 - left))
	case late && ran >= p.Estimate:
		return "the job has outlived its predicted run time of " + p.Estimate.String()
	case late:
		return "the job did not run in time for its predicted run time of " + p.Estimate.String()
	case r.keeper.audit && !job.Away() && !r.state.Host(job.Run.Node()).Up && !r.mayReconnect(job.Run.Node()):
		return "its node " + job.Run.Node() + " is not connected"
	case ran < walltime:
		r.wakeAt(r.now.Add(left))
	default:
		r.wakeAt(job.Spec.Deadline)
	}
	return ""
}

func (r *round) replan(plans ...state.Planned) {
	if len(r.steps) < stepsPerPlan {
		r.take(state.Step{Kind: state.Replan, Job: plans[0].Job, Plans: plans})
	}
}

// hurryBefore lets promises go before a candidate that is behind them in line, or
// that only fills in around the protected starts.
func (r *round) hurryBefore(c *candidate) {
	for len(r.eager) > 0 && (c == nil || r.protected != nil && !r.deservesProtection(c) || byStanding(&r.eager[0], c) < 0) {
		job := r.state.Job(r.eager[0].job.ID)
		if r.eager = r.eager[1:]; job.Promise.Turn <= r.now && r.startEarly(job) || slices.Contains(r.broken, job.ID) {
			continue
		}
		if plan := r.planFor(job, job.Promise.Hopeful || job.Promise.Risk != ""); r.improves(job, &plan) {
			r.replan(state.Planned{Job: job.ID, Promise: plan})
		}
	}
}

// improves reports whether a plan is worth an entry in the log.
func (r *round) improves(job *pbs.Job, plan *pbs.Promise) bool {
	old := job.Promise
	switch {
	case !plan.Booked():
		return false
	case (plan.Risk == "") != (old.Risk == ""):
		return plan.Risk == ""
	case plan.Risk == "" && plan.Hopeful != old.Hopeful:
		return old.Hopeful
	case plan.Hopeful && old.Hopeful && r.doubts(job, plan) != r.doubts(job, old):
		return r.doubts(job, plan) < r.doubts(job, old)
	}
	return old.Start.Since(plan.Start) > max(pbs.Grace(job.Spec.Request.Walltime()), old.Start.Since(r.now)/8)
}

// doubts counts the nodes of a plan on which a job may run for too long for the deadline.
func (r *round) doubts(job *pbs.Job, plan *pbs.Promise) (count int) {
	latest := max(job.Spec.Deadline.Add(-job.Promise.Estimate), r.now)
	for _, node := range plan.Nodes {
		if host := r.state.Host(node); host == nil || lastEnd(host) > latest {
			count++
		}
	}
	return count
}

func lastEnd(host *state.Host) (last pbs.Time) {
	for job := range host.Tenants {
		last = max(last, state.LatestEnd(job))
	}
	return last
}

func (r *round) startEarly(job *pbs.Job) bool {
	if len(r.steps) >= stepsPerPlan {
		return false
	}
	nodes := r.roomNow(job, max(job.Spec.Deadline, job.Promise.End()))
	return nodes != nil && r.startOn(job, nodes)
}

// roomNow finds nodes on which a job can start now, and would end by a time.
func (r *round) roomNow(job *pbs.Job, by pbs.Time) (nodes []string) {
	walltime := job.Spec.Request.Walltime()
	if job.State != pbs.Queued || job.Spec.Request.List.N(pbs.ResCPUs) > r.state.FreeCPUs() {
		return nil
	}
	if from, _ := r.state.WithinLimits(job, pbs.Period{From: r.now, To: r.now.Add(walltime)}); from != r.now {
		return nil
	}
	fitting, estimator := r.unpromised(walltime), r.state.EstimatorOf(job)
	fitting.Hosts = r.preferred(r.state.AffinitiesOf(job))
	if r.now.Add(walltime) > by {
		fitting.Hosts = slices.DeleteFunc(slices.Clone(fitting.Hosts), func(host *state.Host) bool { return r.now.Add(estimator(host)) > by })
	}
	if len(fitting.Hosts) > 0 {
		r.state.Lifting(job, func() { nodes = r.state.Fit(job, fitting) })
	}
	return nodes
}

// finishPromised ends a round.
func (r *round) finishPromised() {
	if !r.state.HasPromises() || len(r.steps) >= stepsPerPlan {
		return
	}
	r.hurryBefore(nil)
	r.giveLeftovers()
	for _, id := range r.broken {
		if job := r.state.Job(id); job != nil && !job.State.Active() {
			r.mend(job)
		}
	}
	for _, job := range r.booked(mostTended) {
		r.wakeAt(job.Promise.Start)
		r.wakeAt(job.Promise.Start.Add(pbs.Grace(job.Spec.Request.Walltime())))
	}
}

// giveLeftovers starts promises early on what no other job has taken. Beyond those
// that are tended, an owner's first failure is the last try.
func (r *round) giveLeftovers() {
	most := mostTended
	if r.state.FreeCPUs() > 0 {
		most = mostOfferedLeftovers
	}
	stuck := map[string]bool{}
	for place, job := range r.booked(most) {
		switch owner := job.Spec.User(); {
		case place >= mostTended && !stuck[owner]:
			stuck[owner] = !r.startEarly(job)
		case place < mostTended && job.Promise.Turn > r.now:
			r.startEarly(job)
		}
	}
}

// slip keeps a job's place when the one before it is slow to end. The protected
// starts were planned around its booking, and that end puts them off just as much.
func (r *round) slip(job *pbs.Job) (plan pbs.Promise, slips bool) {
	old := job.Promise
	if !old.Booked() || old.Hopeful || old.Start > r.now {
		return plan, false
	}
	pencilled := r.pencilled
	r.pencilled = nil
	plan = r.planFor(job, false)
	r.pencilled = pencilled
	return plan, plan.Booked() && plan.Start == r.now+1 && slices.Equal(plan.Nodes, old.Nodes)
}

// mend gives a job the best plan that there now is, even if it is late.
func (r *round) mend(job *pbs.Job) {
	if plan, slips := r.slip(job); slips {
		r.replan(state.Planned{Job: job.ID, Promise: plan})
		return
	}
	plans := r.plansFor(job)
	if old, plan := job.Promise, &plans[0].Promise; old.Booked() || plan.Booked() || old.Risk != plan.Risk {
		r.replan(plans...)
	}
}
