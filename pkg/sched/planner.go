// Package sched decides which jobs run, by multi-level feedback queues.
//
// A Planner mirrors the server's state, and its plan is a function of that
// state and the time passed in: there is no I/O and no clock here. It keeps
// nothing that the mirror does not give it, so it can be killed at any moment.
package sched

import (
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Planner plans for one cluster.
type Planner struct {
	state *state.State
	// config is the one that lines and timers follow, and settings its part on scheduling.
	config   *pbs.Config
	settings *pbs.Sched
	lines    lines
	timers   timers
	// usage has the latest sample of each run.
	usage map[pbs.RunID]pbs.Usage
	// demoted holds the running jobs below the top level: the only possible victims.
	demoted   map[pbs.JobID]*demotedJob
	suspended map[pbs.JobID]*pbs.Job
	// hasExpress is true if some queue is an express one.
	hasExpress bool
	flows      flows
	tiers      tiers
	keeper     keeper

	// These only spare a round its allocations.
	agenda       agenda
	spareOrder   []*state.Host
	spareLenders []lender
	lastAsked    answered
	promised     promises
}

// Decision is the outcome of one round of planning.
type Decision struct {
	// Plan may be empty. If it is not, plan again once the mirror shows it.
	Plan state.Plan
	// Holdups are the jobs for whose sake others wait.
	Holdups []Holdup
	// Next is when to plan again if nothing changes, or 0 for never.
	Next pbs.Time
}

// New is a planner with an empty mirror.
func New() *Planner {
	p := &Planner{state: state.New(nil), usage: map[pbs.RunID]pbs.Usage{}, lines: lines{paths: paths{}}}
	p.flows.owners = map[string]bool{}
	p.keeper.likely = map[pbs.RunID]likelyTimes{}
	p.config, p.settings = p.state.Config(), &p.state.Config().Sched
	p.reindex()
	return p
}

// Observe brings the mirror up to date. The planner then owns the records.
func (p *Planner) Observe(update *state.Update) {
	changes := p.state.Load(update)
	p.keeper.observe(update, changes)
	for _, change := range changes {
		p.index(change.Old, false)
		p.index(change.New, true)
	}
	if p.config != p.state.Config() {
		p.follow(p.state.Config())
	}
	for _, change := range changes {
		p.followFlows(change.Old, change.New)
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

func (p *Planner) follow(config *pbs.Config) {
	old := p.settings
	p.config, p.settings = config, &config.Sched
	p.hasExpress = slices.ContainsFunc(config.Queues, p.settings.Express)
	if !sameLevels(old, p.settings) {
		p.reindex()
	}
	for _, l := range p.lines.byKey {
		l.queue = config.Queue(l.first.Queue)
	}
}

func (p *Planner) reindex() {
	p.lines, p.timers = newLines(p.lines.paths, p.settings.Policy == pbs.MLFQ), newTimers()
	p.demoted, p.suspended = map[pbs.JobID]*demotedJob{}, map[pbs.JobID]*pbs.Job{}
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
	case wantsToStart(job) && add:
		p.lines.add(job, p.state.Config())
	case wantsToStart(job):
		p.lines.remove(job)
	case state.Resumable(job):
		if delete(p.suspended, job.ID); add {
			p.suspended[job.ID] = job
		}
	case job.State == pbs.Running && p.level(job) > 0:
		if delete(p.demoted, job.ID); add {
			p.demoted[job.ID] = p.demote(job)
		}
	}
}

func (p *Planner) suspendedJobs() []*pbs.Job { return slices.Collect(maps.Values(p.suspended)) }

// wantsToStart reports whether a record stands for a job, or subjobs, that
// only the scheduler keeps from running.
func wantsToStart(job *pbs.Job) bool {
	if job.State != pbs.Queued && job.State != pbs.Begun || job.Spec.Site != "" || job.Promise.Booked() {
		return false
	}
	return job.Array == nil || len(job.Array.Remaining) > 0
}

// possible leaves out the steps that the server would refuse, again and again.
func (p *Planner) possible(now pbs.Time, steps []state.Step) []state.Step {
	if len(steps) > 0 {
		p.state.Rehearse(now, func(try func(state.Step) error) {
			steps = slices.DeleteFunc(steps, func(step state.Step) bool { return try(step) != nil })
		})
	}
	return steps
}

// Plan decides what should happen now.
func (p *Planner) Plan(now pbs.Time) Decision {
	p.rankFlows(now)
	// A change of level reorders the lines, so it gets a round to itself.
	if steps := p.possible(now, p.levelChanges(now)); len(steps) > 0 {
		return Decision{Plan: state.Plan{Steps: steps}}
	}
	r := &round{ranking: ranking{Planner: p, now: now}}
	r.wakeAt(p.timers.next())
	p.state.Rehearse(now, r.run)
	p.keeper.noteRound(r)
	return Decision{Plan: state.Plan{Steps: r.steps}, Holdups: r.holdups, Next: r.wake}
}
