package sched

import (
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func (d *draft) shown(best bool) pbs.ShapeEstimate {
	request := d.Job.Spec.Request
	shown := pbs.ShapeEstimate{
		Select: request.Select(), CPUs: d.CPUs, Walltime: request.Walltime(),
		Takes: min(d.takes, request.Longest()), Basis: d.Basis, Overruns: d.Overruns(d.takes), Best: best,
	}
	if d.nodes != nil {
		shown.Start, shown.Nodes = d.start, d.nodes
	}
	return shown
}

// nextFlexible drafts every shape behind the jobs that are ahead in line, and books the best.
func (f *forecast) nextFlexible(c *candidate, job *pbs.Job) (estimate pbs.Estimate) {
	options, fellows := f.state.OptionsOf(job), fellowsOf(c)
	worthy := f.worthDrafting(options)
	var all, eligible []*draft
	for _, option := range options {
		d := &draft{Option: option, fellows: fellows}
		f.foresee(c, d)
		if all = append(all, d); slices.ContainsFunc(worthy, func(o state.Option) bool { return o.Job == option.Job }) {
			eligible = append(eligible, d)
		}
	}
	best := f.coordinate(eligible)
	if best == nil {
		f.agenda.drop()
		return estimate
	}
	estimate = pbs.Estimate{Job: job.ID, Start: best.start, Nodes: best.nodes, Shape: best.Job.Spec.Shape}
	for _, d := range all {
		estimate.Candidates = append(estimate.Candidates, d.shown(d == best))
	}
	f.state.Pencil(best.Job, best.nodes, pbs.Period{From: best.start, To: best.start.Add(best.Job.Spec.Request.Longest())})
	f.lastStart[c.queue] = best.start
	f.moveOn(c)
	return estimate
}

// foresee prefers the nodes that a start now would get, which are the closest and fastest.
func (f *forecast) foresee(c *candidate, d *draft) {
	if f.schedule(d, 0, nil); !f.state.OnlyRoomLacks(d.Job) {
		return
	}
	from := f.now
	if f.settings.Policy == pbs.FCFS {
		from = max(from, f.lastStart[c.queue])
	}
	if r := (&round{ranking: f.ranking}); from == f.now {
		r.promised.reset()
		r.draftNow(d)
	}
	if d.nodes == nil {
		if start, nodes := f.earliest(d.Job, from); start.Since(f.now) <= pbs.OpenEnded/2 {
			f.schedule(d, start, nodes)
		}
	}
}

// candidatesOf completes an estimate, which may be empty, with run times.
func (p *Planner) candidatesOf(job *pbs.Job, estimate pbs.Estimate) (candidates []pbs.ShapeEstimate) {
	if estimate.Candidates != nil {
		return estimate.Candidates
	}
	for _, option := range p.state.OptionsOf(job) {
		d := &draft{Option: option}
		if p.schedule(d, 0, nil); !job.Spec.Flexible() {
			p.schedule(d, estimate.Start, estimate.Nodes)
		}
		candidates = append(candidates, d.shown(d.nodes != nil))
	}
	return candidates
}

// Preview is the candidates of a job that has not been submitted, at the place in
// line that it would get. Its id must be no other job's. Patient says whether to
// look further down the line, after so many jobs.
func (p *Planner) Preview(draft *pbs.Job, now pbs.Time, patient func(looked int) bool) *pbs.Prospect {
	if p.config.Queue(draft.Queue) == nil {
		return nil
	}
	job := *draft
	job.Ticket = math.MaxUint64
	var estimate pbs.Estimate
	if wantsToStart(&job) {
		p.lines.add(&job, p.config)
		defer p.lines.remove(&job)
		p.state.Rehearse(now, func(func(state.Step) error) {
			p.state.Suppose(&job)
			f := p.newForecast(now)
			for looked := 0; looked < mostEstimates && p.agenda.first() != nil && estimate.Job != job.ID && patient(looked); looked++ {
				if next := f.next(*p.agenda.first()); next.Job == job.ID {
					estimate = next
				}
			}
		})
	}
	return &pbs.Prospect{Policy: p.settings.Policy, Candidates: p.candidatesOf(&job, estimate)}
}
