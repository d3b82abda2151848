package sched

import (
	"iter"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// mostEstimates bounds how far down the line Estimates looks.
const mostEstimates = 1000

// Estimates yields when waiting jobs would start if each, in the present order,
// got the first gap that those before it leave, and every job took its whole
// walltime. One that cannot be foreseen has no Start.
func (p *Planner) Estimates(now pbs.Time) iter.Seq[pbs.Estimate] {
	return func(yield func(pbs.Estimate) bool) {
		p.state.Rehearse(now, func(func(state.Step) error) {
			f := p.newForecast(now)
			for range mostEstimates {
				if first := p.agenda.first(); first == nil || !yield(f.next(*first)) {
					return
				}
			}
		})
	}
}

type forecast struct {
	ranking
	// from is the last start in each line, before which the next finds no gap.
	from      map[*line]pbs.Time
	lastStart map[*pbs.Queue]pbs.Time
	// subjobs counts those of the present array that have been booked.
	subjobs int
}

func (p *Planner) newForecast(now pbs.Time) *forecast {
	f := &forecast{ranking: ranking{Planner: p, now: now}, from: map[*line]pbs.Time{}, lastStart: map[*pbs.Queue]pbs.Time{}}
	p.agenda.draw(&f.ranking, nil)
	return f
}

func (f *forecast) next(c candidate) (estimate pbs.Estimate) {
	job := f.Planner.next(&c)
	if job == nil {
		f.moveOn(&c)
		return estimate
	}
	if r := f.state.ReservationOf(job); r != nil {
		// Its room is booked already, and the first of a line may get it at the beginning.
		f.agenda.drop()
		if nodes := f.state.Fit(job, state.Fitting{Idle: true}); nodes != nil && !r.Begun {
			estimate = pbs.Estimate{Job: c.job.ID, Start: r.Next().From, Nodes: nodes}
		}
		return estimate
	}
	if job.Spec.Flexible() {
		return f.nextFlexible(&c, job)
	}
	from := f.from[c.line]
	if f.settings.Policy == pbs.FCFS {
		from = f.lastStart[c.queue]
	}
	var start pbs.Time
	var nodes []string
	if f.state.OnlyRoomLacks(job) {
		start, nodes = f.earliest(job, from)
	}
	if nodes != nil {
		f.state.Pencil(job, nodes, pbs.Period{From: start, To: start.Add(job.Spec.Request.Longest())})
		f.from[c.line], f.lastStart[c.queue] = start, start
	}
	if nodes == nil || start.Since(f.now) > pbs.OpenEnded/2 {
		f.subjobs = 0
		f.agenda.drop()
		return estimate
	}
	if f.subjobs == 0 {
		estimate = pbs.Estimate{Job: c.job.ID, Start: start, Nodes: nodes}
	}
	array := c.job.Array
	if f.subjobs++; array == nil || f.subjobs == array.Remaining.Count() || f.subjobs+array.Active == c.job.Spec.MaxRunning {
		f.subjobs = 0
		f.moveOn(&c)
	}
	return estimate
}

// Prospect is the scheduler's part of a job's story, or nil for a job that it does not know.
func (p *Planner) Prospect(id pbs.JobID, now pbs.Time, estimates map[pbs.JobID]pbs.Estimate) *pbs.Prospect {
	job := p.state.Job(id)
	if job == nil && id.IsSubjob() {
		job = p.state.Job(id.Parent())
	}
	if job == nil {
		return nil
	}
	r := &round{ranking: ranking{Planner: p, now: now}}
	c := r.active(job)
	prospect := &pbs.Prospect{Policy: p.settings.Policy, Waiting: p.lines.jobs}
	if wantsToStart(job) {
		c = r.waiting(p.lines.byKey[p.lines.keyOf(job)], job)
		prospect.Place, prospect.Waiting = r.placeOf(&c), r.rivalsOf(c.line)
		if job.ID == id || job.Array.Remaining[0].First == id.Index() {
			prospect.Start, prospect.Nodes = estimates[job.ID].Start, estimates[job.ID].Nodes
		}
		r.protectAll = true
		p.state.Rehearse(now, r.run)
		prospect.Protected = slices.ContainsFunc(r.holdups, func(h Holdup) bool { return h.Job == job.ID && h.Prefers == "" })
	}
	if p.settings.Policy.HasLevels() {
		prospect.Level, prospect.Levels = c.level, len(p.settings.Quanta)+1
	}
	prospect.Predicted, _ = p.state.RunsOf(job.Spec.User()).Predict(job.Spec)
	if job.Spec.Flexible() {
		prospect.Predicted, prospect.Candidates = 0, p.candidatesOf(job, estimates[job.ID])
	}
	prospect.Notes = r.notesOn(&c)
	return prospect
}

// mostRanked bounds the work of placeOf. Beyond it, the rest of a line that is
// partly ahead is left out.
const mostRanked = 5000

// placeOf counts from 1. An array counts as one job.
func (r *ranking) placeOf(c *candidate) int {
	place, ranked := 1, 0
	c.line.jobs.AscendLessThan(c.job, func(*pbs.Job) bool {
		place++
		return true
	})
	for _, l := range r.lines.byKey {
		order := byStanding
		if l.owner == c.line.owner {
			order = byOwnersWish
		}
		isAhead := func(job *pbs.Job) bool {
			other := r.waiting(l, job)
			return order(&other, c) < 0
		}
		switch last, _ := l.jobs.Max(); {
		case l == c.line || !competes(l, c.line) || !isAhead(l.first):
		case isAhead(last):
			place += l.jobs.Len()
		default:
			l.jobs.Ascend(func(job *pbs.Job) bool {
				if ranked++; ranked > mostRanked || !isAhead(job) {
					return false
				}
				place++
				return true
			})
		}
	}
	return place
}

// competes is false between a reservation's jobs and all others.
func competes(a, b *line) bool {
	return !a.queue.Reserved && !b.queue.Reserved || a.first.Queue == b.first.Queue
}

func (r *ranking) rivalsOf(own *line) (count int) {
	for _, l := range r.lines.byKey {
		if competes(l, own) {
			count += l.jobs.Len()
		}
	}
	return count
}

func (r *ranking) notesOn(c *candidate) (notes []string) {
	switch c.rank {
	case express:
		notes = append(notes, c.queue.Name+" is an express queue, whose jobs go first; they suspend others only if both fit in memory and neither has a GPU or a whole node")
	case overdue:
		if c.line != nil {
			notes = append(notes, "it has waited for the ageing time, and goes before all but express jobs")
		}
	case overShare:
		notes = append(notes, "it goes after the jobs of all who have had less of their share")
	case overSoftLimit:
		notes = append(notes, "it goes last, and gives way to others: "+r.state.WhySoftLimit(c.job))
	}
	if run := c.job.Run; run != nil && run.Suspension != nil && run.Suspension.Due > r.now && run.Suspension.Due.Since(r.now) < pbs.OpenEnded/2 {
		notes = append(notes, "it is due to get its CPUs back within "+run.Suspension.Due.Since(r.now).String())
	} else if run != nil && run.Trial > 0 {
		notes = append(notes, "this is a trial run: it is requeued if it lasts longer than "+run.Trial.String())
	}
	if path := r.lines.paths[c.job.ID]; path > 0 {
		notes = append(notes, "the longest path from its start to the end of its workflow is about "+pbs.Amount(pbs.KindDuration, int64(path)).Text)
	}
	if r.settings.UsesFairShare() {
		notes = append(notes, r.state.WhyShare(c.job, r.now))
	}
	return append(notes, r.notesOnRules(c)...)
}
