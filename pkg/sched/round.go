package sched

import (
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// stepsPerPlan bounds one log entry, and how long the first job of a large
// plan waits for the last to be planned.
const stepsPerPlan = 512

// round is one pass over the waiting jobs. Each step is rehearsed on the mirror
// as it is decided, so later ones see what earlier ones took.
type round struct {
	ranking
	tending
	try     func(state.Step) error
	steps   []state.Step
	holdups []Holdup
	// loans counts the searches for lenders.
	loans         int
	lendersListed bool
	// longestUntimed is the longest run so far among lenders without a walltime.
	longestUntimed pbs.Duration
	// madeRoomFor is the last job for which others are being requeued, if any.
	madeRoomFor *pbs.Job
	// softCPUs counts those of running jobs over a soft limit, once it is needed.
	softCPUs *int64
	// protected counts the protected starts of each queue.
	protected        map[*pbs.Queue]int
	protectedOverdue []protection
	// protectAll books protected starts even if no other job could take their place.
	protectAll bool
	// order is the nodes in the order to try them, once some are booked.
	order []*state.Host
	batch batch
}

func (r *round) run(try func(state.Step) error) {
	r.try = try
	r.relieveMemory()
	suspended := r.repay()
	r.startPromised()
	defer r.finishPromised()
	if r.lines.jobs+len(suspended) == 0 || r.state.FreeCPUs() == 0 && r.lines.withoutCPUs == 0 && !r.mayPreempt() && !r.protectAll {
		return
	}
	r.agenda.draw(&r.ranking, suspended)
	defer r.startThosePutOff()
	for first := r.agenda.first(); first != nil && len(r.steps) < stepsPerPlan; first = r.agenda.first() {
		r.hurryBefore(first)
		if c := *first; c.line == nil {
			r.agenda.drop()
			r.resumeInTurn(&c)
		} else {
			r.serve(&c)
		}
	}
}

func (r *round) take(step state.Step) bool {
	if r.try(step) != nil {
		return false
	}
	r.steps = append(r.steps, step)
	r.batch.took(step)
	if step.Kind == state.StartJob {
		r.noteHeld(r.state.Job(step.Job))
	}
	if step.Due == 0 {
		return true
	}
	for _, run := range step.Victims {
		// The rest of a victim's CPUs are not for a job that would keep them longer.
		for host, cpus := range r.state.Footing(r.state.JobOf(run)) {
			r.promise(need{host, cpus}, r.foreseeable(step.Due))
		}
	}
	return true
}

// next is the job that a candidate stands for: the record itself, or an array's
// first subjob. It is nil if the record has nothing to start.
func (p *Planner) next(c *candidate) *pbs.Job {
	// Earlier steps of this round may have changed the record.
	job := p.state.Job(c.job.ID)
	switch {
	case job == nil || !wantsToStart(job) || job.ID.Part != 0 && state.Throttled(p.state.Job(job.ID.Parent())):
		return nil
	case job.Array != nil:
		return state.UnstartedSubjob(job, job.Array.Remaining[0].First)
	}
	return job
}

// moveOn puts the next job of the line on the agenda.
func (r *ranking) moveOn(c *candidate) {
	if job := c.line.behind(c.job); job != nil {
		r.agenda.replace(r.waiting(c.line, job))
	} else {
		r.agenda.drop()
	}
}

// serve deals with the first job on the agenda.
func (r *round) serve(c *candidate) {
	job := r.next(c)
	switch {
	case job == nil:
		r.moveOn(c)
	case job.Spec.Flexible():
		r.serveFlexible(c, job)
	case !r.state.OnlyRoomLacks(job):
		r.agenda.drop()
	case r.putsOff(c, job):
		r.moveOn(c)
	case !r.mightStart(c) || !r.start(c, job):
		r.passOver(c, job)
	case c.job.Array == nil:
		r.moveOn(c)
	default:
		r.agenda.replace(r.waiting(c.line, c.job))
	}
}

// mightStart is a quick test that no job which can start, or resume, fails.
func (r *round) mightStart(c *candidate) bool {
	return c.cpus <= r.state.FreeCPUs() || c.line == nil || r.mightPreempt(c) ||
		r.lendersFor(c, r.fullLoan(c)) != nil || r.lendersFor(c, r.trialLoan(c)) != nil
}

// start starts a job on free resources if it can, else on those of lower jobs.
func (r *round) start(c *candidate, job *pbs.Job) bool {
	if c.cpus <= r.state.FreeCPUs() {
		if nodes := r.place(job, r.unpromised(job.Spec.Request.Longest())); nodes != nil {
			return r.take(r.startStep(c, job, nodes, loan{}))
		}
	}
	if r.mightPreempt(c) && r.preemptFor(c, job) {
		return true
	}
	return r.madeRoomFor != job && (r.borrow(c, job, r.fullLoan(c)) || r.startOnTrial(c, job))
}

func (r *round) startStep(c *candidate, job *pbs.Job, nodes []string, l loan) state.Step {
	step := state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes, Shape: job.Spec.Shape}
	if r.settings.Policy == pbs.MLFQ && c.level != r.level(job) {
		step.Enters = new(c.level)
	}
	if l.trial {
		step.Trial = l.lasts
	}
	return step
}

// fittingFor is for a run that may last longer than its loan only if it has no walltime.
func (r *round) fittingFor(l loan) state.Fitting {
	length := l.lasts
	if l.single {
		length = pbs.OpenEnded
	}
	fitting := r.unpromised(length)
	fitting.Length = length
	return fitting
}
