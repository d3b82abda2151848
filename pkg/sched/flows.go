package sched

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/workflow"
)

// A job of a workflow stands among its owner's others as if it had been submitted
// earlier, by a multiple of the longest path from its start to the workflow's
// end. So the critical path goes first, and yet no stream of new workflows can
// hold the last job of an old one back for ever.
const headStartPerPath = 10

// longestStale is how long the ranks of a large workflow may trail its growth.
const longestStale = pbs.Second

// flows is the jobs that dependencies tie together.
type flows struct {
	workflow.Graph[pbs.JobID]
	swept pbs.Time
	// The runs of these users teach something about jobs in the graph.
	owners map[string]bool
}

// paths has the ranks by which the lines are ordered at present.
type paths map[pbs.JobID]pbs.Duration

// notional is when a job counts as having been submitted.
func (ps paths) notional(job *pbs.Job) pbs.Time {
	return job.Created.Add(-headStartPerPath * ps[job.ID])
}

// ahead orders a line of jobs from workflows.
func (ps paths) ahead(a, b *pbs.Job) bool {
	return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), cmp.Compare(ps.notional(a), ps.notional(b)), byTicket(a, b)) < 0
}

// byCriticalPath compares two of an owner's jobs, or returns 0 if workflows have no say.
func byCriticalPath(a, b *candidate) int {
	switch {
	case a.notional == 0 && b.notional == 0, a.rank != b.rank, a.rank == overdue, a.queue.Priority != b.queue.Priority:
		return 0
	case a.notional == 0 || b.notional == 0:
		// The order must be total, and the owner's other jobs go by size.
		return cmp.Compare(b.notional, a.notional)
	}
	return cmp.Or(cmp.Compare(a.notional, b.notional), byTicket(a.job, b.job))
}

// followFlows keeps the graph in step with a change that the lines have taken in.
func (p *Planner) followFlows(old, job *pbs.Job) {
	switch {
	case job.State == pbs.Finished:
		if p.flows.Has(job.ID) {
			p.flows.Remove(job.ID)
			delete(p.lines.paths, job.ID)
		}
		if p.flows.Len() == 0 {
			clear(p.flows.owners)
		} else if old != nil && old.Run != nil && p.flows.owners[old.Spec.User()] {
			p.flows.Doubt()
		}
	case job.ID.IsSubjob():
	case old == nil:
		p.link(job.ID, job.Spec.Depend)
	case old.Spec != job.Spec:
		// Its walltime may be another. Conditions are only ever added, by a
		// job with a before dependency, which brings the link itself.
		p.flows.Remeasure(job.ID)
	}
}

func (p *Planner) link(id pbs.JobID, dependencies []pbs.Dependency) {
	for _, dependency := range dependencies {
		p.flows.Add(id)
		// An array counts as one task.
		other := pbs.JobID{Seq: dependency.Job.Seq}
		if job := p.state.Job(other); job == nil || job.State == pbs.Finished {
			continue
		}
		// Jobs do not say how much data they pass on, so transfers count as free.
		switch dependency.Kind {
		case pbs.AfterOK, pbs.AfterNotOK, pbs.AfterAny:
			p.flows.Link(other, id, 0)
		case pbs.BeforeOK, pbs.BeforeNotOK, pbs.BeforeAny:
			p.flows.Link(id, other, 0)
		}
	}
}

// rankFlows brings the ranks up to date. It must not run during a rehearsal.
func (p *Planner) rankFlows(now pbs.Time) {
	if !p.flows.Stale() || !p.flows.Affordable() && now.Since(p.flows.swept) < longestStale {
		return
	}
	p.flows.swept = now
	p.flows.Sweep(p.stepLength, func(id pbs.JobID, rank float64) { p.setPath(id, pbs.Duration(min(rank, float64(pbs.OpenEnded)))) })
}

// stepLength is 0 for a job that is left on its own.
func (p *Planner) stepLength(id pbs.JobID) float64 {
	job := p.state.Job(id)
	if len(job.Spec.Depend) == 0 && p.flows.Feeds(id) == 0 {
		return 0
	}
	p.flows.owners[job.Spec.User()] = true
	// Each step costs a start, however short its job.
	return float64(p.expect(job).Work + pbs.Second)
}

func (p *Planner) setPath(id pbs.JobID, path pbs.Duration) {
	if job := p.state.Job(id); job != nil && wantsToStart(job) {
		p.lines.remove(job)
		defer p.lines.add(job, p.state.Config())
	}
	if delete(p.lines.paths, id); path > 0 {
		p.lines.paths[id] = path
	}
}
