package daemon

import (
	"maps"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
)

// Estimates are for people, and starts come first: looking ahead holds up
// planning for a few milliseconds, and then rests many times as long.
const (
	routineLook  = 3 * time.Millisecond
	routineRest  = 50
	shortestRest = 200 * time.Millisecond
	// alwaysEstimated jobs get theirs however slow the machine is.
	alwaysEstimated = 20
	// A look is longer, and the rest shorter, when someone has asked.
	askedLook = 50 * time.Millisecond
	askedRest = 4
	// staleAfter renews estimates that only the passing of time has changed.
	staleAfter = 30 * time.Second
)

// outlook is what the server has been told of the future.
type outlook struct {
	told      map[pbs.JobID]pbs.Estimate
	questions []pbs.JobID
	drafts    []*pbs.Job
	// changed is true if the mirror has changed since the last look.
	changed bool
	last    time.Time
	took    time.Duration
}

// due is when to look ahead next.
func (o *outlook) due() (at time.Time, ever bool) {
	switch {
	case len(o.questions)+len(o.drafts) > 0:
		return o.last.Add(askedRest * o.took), true
	case o.changed:
		return o.last.Add(max(routineRest*o.took, shortestRest)), true
	}
	return o.last.Add(staleAfter), len(o.told) > 0
}

// look adds changed estimates, and answers, to a message.
func (o *outlook) look(planner *sched.Planner, message *sched.FromScheduler) {
	began, allowed := time.Now(), routineLook
	if len(o.questions) > 0 {
		allowed = askedLook
	}
	now, estimates := pbs.TimeOf(began), map[pbs.JobID]pbs.Estimate{}
	looked := 0
	for estimate := range planner.Estimates(now) {
		if estimate.Start != 0 {
			estimates[estimate.Job] = estimate
		}
		if looked++; looked >= alwaysEstimated && time.Since(began) > allowed {
			break
		}
	}
	for len(o.questions) > 0 && (message.Answers == nil || time.Since(began) < 2*askedLook) {
		job := o.questions[0]
		message.Answers = append(message.Answers, sched.Answer{Job: job, Prospect: planner.Prospect(job, now, estimates)})
		o.questions = slices.DeleteFunc(o.questions, func(asked pbs.JobID) bool { return asked == job })
	}
	previews := time.Now()
	patient := func(looked int) bool { return looked < alwaysEstimated || time.Since(previews) < askedLook }
	for _, draft := range o.drafts {
		message.Answers = append(message.Answers, sched.Answer{Job: draft.ID, Prospect: planner.Preview(draft, now, patient)})
	}
	for job, estimate := range estimates {
		if old := o.told[job]; old.Start != estimate.Start || old.Shape != estimate.Shape || !slices.Equal(old.Nodes, estimate.Nodes) {
			message.Estimates = append(message.Estimates, estimate)
		}
		delete(o.told, job)
	}
	for job := range maps.Keys(o.told) {
		message.Estimates = append(message.Estimates, pbs.Estimate{Job: job})
	}
	*o = outlook{told: estimates, questions: o.questions, last: time.Now(), took: time.Since(began)}
}
