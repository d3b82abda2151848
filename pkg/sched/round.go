package sched

import (
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// stepsPerPlan bounds one log entry, and how long the first job of a large
// plan waits for the last to be planned.
const stepsPerPlan = 512

// round is one pass over the waiting jobs. Each step is rehearsed on the mirror
// as it is decided, so later ones see what earlier ones took.
type round struct {
	*Planner
	now     pbs.Time
	try     func(state.Step) error
	steps   []state.Step
	reasons map[state.Class]string
	// promised is the CPUs, by node, that suspended jobs earlier in the order
	// are waiting to get back.
	promised map[string]int64
	// starving is a job that has waited too long to be passed over any more,
	// and kept the nodes that no later job may start on for its sake.
	starving *pbs.Job
	kept     map[string]bool
	// next is when a job that was passed over will begin to starve.
	next pbs.Time
}

func newRound(p *Planner, now pbs.Time) *round {
	return &round{Planner: p, now: now, reasons: map[state.Class]string{}, promised: map[string]int64{}}
}

func (r *round) run(try func(state.Step) error) {
	r.try = try
	r.relieveMemory()
	newAgenda(r.Planner).serve(func(c candidate) (*pbs.Job, bool) {
		var successor *pbs.Job
		if c.job.State == pbs.Suspended {
			r.resume(c)
		} else {
			successor = r.start(c)
		}
		return successor, len(r.steps) >= stepsPerPlan
	})
}

func (r *round) take(step state.Step) bool {
	if r.try(step) != nil {
		return false
	}
	r.steps = append(r.steps, step)
	return true
}

// start tries a line's first job, and returns the job to try next from that line.
func (r *round) start(c candidate) *pbs.Job {
	// Earlier steps of this round may have changed the record.
	job := r.state.Job(c.job.ID)
	if job == nil || !wantsToStart(job) || job.ID.Part != 0 && state.Throttled(r.state.Job(job.ID.Parent())) {
		return r.lines.behind(c.waiter)
	}
	isArray := job.Array != nil
	if isArray {
		job = state.UnstartedSubjob(job, job.Array.Remaining[0].First)
	}
	why := r.state.Barred(job)
	switch {
	case why != "":
	case !r.place(c, job):
		why = r.passOver(c, job)
	case isArray:
		return c.job
	default:
		return r.lines.behind(c.waiter)
	}
	if _, told := r.reasons[c.key.class]; !told {
		r.reasons[c.key.class] = why
	}
	return nil
}

// unpromised leaves out the CPUs that earlier jobs are waiting for.
func (r *round) unpromised() state.Fitting {
	fitting := state.Fitting{Hosts: r.hostsBut(r.kept)}
	if len(r.promised) > 0 {
		fitting.SpareCPUs = func(host *state.Host) int64 { return -r.promised[host.Name] }
	}
	return fitting
}

// place starts a job on free CPUs if it can, else on those of lower jobs.
func (r *round) place(c candidate, job *pbs.Job) bool {
	if nodes := r.state.Fit(job, r.unpromised()); nodes != nil {
		return r.take(state.Step{Kind: state.StartJob, Job: job.ID, Nodes: nodes})
	}
	return r.startOverOthers(c, job)
}

// passOver says why a job found no room. Later jobs may use what it could not,
// until it has waited at the top level for the ageing time.
func (r *round) passOver(c candidate, job *pbs.Job) string {
	if never := r.state.NeverRuns(job); never != "" {
		return never
	}
	if r.starving != nil && r.state.Fit(job, state.Fitting{}) != nil {
		return fmt.Sprintf("%sJob would conflict with starving job %s", state.NotRunning, r.starving.ID.At(r.state.Config().Name))
	}
	why := state.NotRunning + r.state.Shortage(job, r.unpromised())
	if c.key.level == 0 && r.settings.Ageing > 0 && r.starving == nil {
		r.guardAgainstStarving(r.state.Job(c.job.ID), job)
	}
	return why
}

// guardAgainstStarving keeps nodes for a job, or the next subjob of a record.
func (r *round) guardAgainstStarving(record, job *pbs.Job) {
	since := waitingSince(record)
	if record.Array != nil {
		// An array whose subjobs come and go is not starving.
		since = max(since, record.Modified)
	}
	if due := since.Add(r.settings.Ageing); due > r.now {
		if r.next == 0 || due < r.next {
			r.next = due
		}
		return
	}
	// Keeping nodes helps only if those in service would do.
	outOfService := map[string]bool{}
	for _, host := range r.state.Hosts() {
		outOfService[host.Name] = !host.InService()
	}
	if nodes := r.state.Fit(job, state.Fitting{Idle: true, Hosts: r.hostsBut(outOfService)}); nodes != nil {
		r.starving, r.kept = job, map[string]bool{}
		for _, node := range nodes {
			r.kept[node] = true
		}
	}
}

func (r *round) resume(c candidate) {
	job := c.job
	needs := state.CPUsByNode(job)
	for node := range needs {
		if !r.state.Host(node).Up || r.frozenForMemory(job, node) {
			return
		}
	}
	victims, possible := r.victimsFor(c, needs)
	if possible && r.take(state.Step{Kind: state.ResumeJob, Job: job.ID, Victims: victims}) {
		return
	}
	for node, cpus := range needs {
		r.promised[node] += cpus
	}
}

func (r *round) hostsBut(closed map[string]bool) []*state.Host {
	if closed == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.state.Hosts()), func(host *state.Host) bool { return closed[host.Name] })
}
