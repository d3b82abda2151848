package sim

import (
	"fmt"
	"math/rand/v2"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// shortestNotice is the least walltime that a seeded deadline is a multiple of.
const shortestNotice = pbs.Hour

// Seeding gives deadlines to a log, which has none. It uses only what a job's
// owner knew: the deadline is the arrival plus a multiple of the walltime.
type Seeding struct {
	// Percent of the jobs with a walltime get one.
	Percent int
	// The multiple is drawn evenly from between Least and Most.
	Least, Most float64
	Seed        uint64
}

// SeedDeadlines draws alike for every job, so a larger Percent only adds to the same ones.
func (s *Site) SeedDeadlines(seeding Seeding) {
	random := rand.New(rand.NewPCG(seeding.Seed, 0))
	walltimes := map[*Order]pbs.Duration{}
	for i := range s.Workload.Jobs {
		job := &s.Workload.Jobs[i]
		chosen, multiple := random.IntN(100) < seeding.Percent, seeding.Least+random.Float64()*(seeding.Most-seeding.Least)
		if _, known := walltimes[job.Order]; chosen && !known {
			walltimes[job.Order] = 0
			if draft, err := s.model.state.Draft(job.Caller, &state.Submit{Spec: &pbs.Spec{Asked: job.Asked}, Queue: job.Queue}, job.Arrival); err == nil {
				walltimes[job.Order] = draft.Spec.Request.Walltime()
			}
		}
		if walltime := walltimes[job.Order]; chosen && walltime > 0 {
			job.Deadline = job.Arrival.Add(pbs.Duration(multiple*float64(max(walltime, shortestNotice).Seconds())) * pbs.Second)
		}
	}
	s.Notes = append(s.Notes, fmt.Sprintf("%d%% of the jobs have a deadline, %g to %g times the walltime (or an hour, if that is more) after they arrive; the seed is %d.",
		seeding.Percent, seeding.Least, seeding.Most, seeding.Seed))
}

// heedsDeadlines is false for the policies that serve as references.
func (c *Cluster) heedsDeadlines() bool {
	settings := &c.state.Config().Sched
	return !settings.Deadlines.Off && settings.Policy != pbs.EASY && settings.Policy != pbs.FCFS
}

// withTerms asks the planner for a job's deadline, as the server does. A job that
// is refused comes again without one, so that every policy has the same work.
func (c *Cluster) withTerms(job *Job, submit *state.Submit) *state.Submit {
	if job.Deadline == 0 || !c.heedsDeadlines() {
		return submit
	}
	spec, urgent := *submit.Spec, *submit
	spec.Deadline, urgent.Spec = job.Deadline, &spec
	draft, err := c.state.Draft(job.Caller, &urgent, c.now)
	// The real scheduler has had its way with the jobs before this one.
	if err != nil || c.plan() != nil {
		return submit
	}
	draft.ID = state.Newcomer
	if urgent.Terms = &c.planner.Terms(&sched.Bid{Jobs: []*pbs.Job{draft}}, c.now)[0]; urgent.Terms.Refusal != nil {
		return submit
	}
	return &urgent
}

// DeadlineMetrics is how the jobs with deadlines fared, and the others beside them.
type DeadlineMetrics struct {
	// Predictor is empty under a policy that takes no notice of deadlines. All then count as accepted.
	Predictor pbs.Predictor `json:"predictor,omitzero"`
	Jobs      int           `json:"jobs"`
	Accepted  int           `json:"accepted"`
	// Late counts accepted jobs, and NotFulfilled adds all that were refused.
	Late         int `json:"late"`
	NotFulfilled int `json:"not_fulfilled"`
	// Warned counts the accepted jobs that were at risk at some time, and Unwarned the late ones that never were.
	Warned   int `json:"warned"`
	Unwarned int `json:"late_unwarned"`
	// Overlap is the time that accepted jobs ran beyond their estimates, and Waste
	// what they left of them, each as a share of all the estimates.
	Overlap float64 `json:"overlap"`
	Waste   float64 `json:"waste"`
	Others  Waits   `json:"others"`
}

// deadlineMetrics is nil if no job has a deadline.
func (r *Result) deadlineMetrics() *DeadlineMetrics {
	m := &DeadlineMetrics{Predictor: r.Predictor}
	var estimated, overlap, waste pbs.Duration
	count := func(counter *int, counts bool) {
		if counts {
			*counter++
		}
	}
	for i, outcome := range r.Outcomes {
		deadline, promise := r.Workload.Jobs[i].Deadline, outcome.Promise
		if deadline == 0 || outcome.Ended == 0 {
			continue
		}
		m.Jobs++
		accepted, late := promise != nil || r.Predictor == "", outcome.Ended > deadline
		count(&m.Accepted, accepted)
		count(&m.Late, accepted && late)
		count(&m.NotFulfilled, !accepted || late)
		if promise != nil {
			count(&m.Warned, promise.Warned)
			count(&m.Unwarned, late && !promise.Warned)
			estimated, overlap, waste = estimated+promise.Estimate, overlap+max(outcome.Ran-promise.Estimate, 0), waste+max(promise.Estimate-outcome.Ran, 0)
		}
	}
	if m.Jobs == 0 {
		return nil
	} else if estimated > 0 {
		m.Overlap, m.Waste = float64(overlap)/float64(estimated), float64(waste)/float64(estimated)
	}
	m.Others = Summarise(func(yield func(Service) bool) {
		for service := range r.Served() {
			if service.Job.Deadline == 0 && !yield(service) {
				return
			}
		}
	})
	return m
}
