// Package sched decides which jobs run, by multi-level feedback queues.
//
// A Planner mirrors the server's state, and its plan is a function of that
// state and the time passed in: there is no I/O and no clock here. It keeps
// nothing that the mirror does not give it, so it can be killed at any moment.
package sched

import (
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Planner plans for one cluster.
type Planner struct {
	state *state.State
	// settings are the ones that lines and timers were built for.
	settings pbs.Sched
	lines    lines
	timers   timers
	// usage has the latest sample of each run.
	usage map[pbs.RunID]pbs.Usage
	// demoted holds the running jobs below the top level: the only possible victims.
	demoted   map[pbs.JobID]*pbs.Job
	suspended map[pbs.JobID]*pbs.Job
}

// Decision is the outcome of one round of planning.
type Decision struct {
	// Plan may be empty. If it is not, plan again once the mirror shows it.
	Plan state.Plan
	// Reasons says why jobs wait, for each class whose reason has changed. An
	// empty reason withdraws the class.
	Reasons []Reason
	// Next is when to plan again if nothing changes, or 0 for never.
	Next pbs.Time
}

// Reason is why the jobs of a class wait.
type Reason struct {
	Class pbs.Text `json:"class"`
	Why   string   `json:"why,omitzero"`
}

// New is a planner with an empty mirror.
func New() *Planner {
	p := &Planner{state: state.New(nil), usage: map[pbs.RunID]pbs.Usage{}}
	p.reindex()
	return p
}

// Observe brings the mirror up to date. The planner then owns the records.
func (p *Planner) Observe(update *state.Update) {
	changes := p.state.Load(update)
	if !sameSettings(p.settings, p.state.Config().Sched) {
		p.reindex()
	} else {
		for _, change := range changes {
			p.index(change.Old, false)
			p.index(change.New, true)
		}
	}
	for _, change := range changes {
		if old := change.Old; old != nil && old.Run != nil && p.state.JobOf(old.Run.ID) == nil {
			delete(p.usage, old.Run.ID)
		}
	}
}

// Measure takes in what runs have used.
func (p *Planner) Measure(samples []pbs.Sample) {
	for _, sample := range samples {
		if job := p.state.JobOf(sample.Run); job != nil {
			p.usage[sample.Run] = sample.Usage
			p.timers.set(job.ID, p.levelChangeDue(job))
		}
	}
}

func (p *Planner) reindex() {
	p.settings = p.state.Config().Sched
	p.lines, p.timers = newLines(p.lines.told), newTimers()
	p.demoted, p.suspended = map[pbs.JobID]*pbs.Job{}, map[pbs.JobID]*pbs.Job{}
	for job := range p.state.JobsFrom(pbs.JobID{}) {
		p.index(job, true)
	}
}

// index adds a record to the planner's indexes, or takes it out.
func (p *Planner) index(job *pbs.Job, add bool) {
	if job == nil || job.State == pbs.Finished || job.Away() {
		return
	}
	var due pbs.Time
	if add {
		due = p.levelChangeDue(job)
	}
	p.timers.set(job.ID, due)
	switch {
	case wantsToStart(job):
		p.lines.toggle(p.waiterFor(job), add)
	case state.Resumable(job):
		toggle(p.suspended, job, add)
	case job.State == pbs.Running && p.level(job) > 0:
		toggle(p.demoted, job, add)
	}
}

func toggle(set map[pbs.JobID]*pbs.Job, job *pbs.Job, add bool) {
	if delete(set, job.ID); add {
		set[job.ID] = job
	}
}

// wantsToStart reports whether a record stands for a job, or subjobs, that
// only the scheduler keeps from running.
func wantsToStart(job *pbs.Job) bool {
	if job.State != pbs.Queued && job.State != pbs.Begun {
		return false
	}
	return job.Array == nil || len(job.Array.Remaining) > 0
}

// Plan decides what should happen now.
func (p *Planner) Plan(now pbs.Time) Decision {
	// A change of level reorders the lines, so it gets a round to itself.
	if steps := p.levelChanges(now); len(steps) > 0 {
		return Decision{Plan: state.Plan{Steps: steps}}
	}
	r := newRound(p, now)
	p.state.Rehearse(now, r.run)
	decision := Decision{Plan: state.Plan{Steps: r.steps}, Next: p.timers.next()}
	if r.next != 0 && (decision.Next == 0 || r.next < decision.Next) {
		decision.Next = r.next
	}
	if len(r.steps) < stepsPerPlan {
		decision.Reasons = p.lines.tell(r.reasons)
	}
	return decision
}
