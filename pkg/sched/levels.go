package sched

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Level 0 is served first. Each level but the last has a quantum.

func sameLevels(a, b *pbs.Sched) bool {
	return a.Policy == b.Policy && a.Clock == b.Clock && a.Ageing == b.Ageing && slices.Equal(a.Quanta, b.Quanta)
}

func (p *Planner) strict() bool { return p.settings.Policy == pbs.MLFQStrict }

func (p *Planner) level(job *pbs.Job) int {
	if !p.settings.Policy.HasLevels() {
		return 0
	}
	return p.settings.LevelOf(job)
}

// clock is the reading of the clock that uses up an active job's quanta.
func (p *Planner) clock(job *pbs.Job, now pbs.Time) pbs.Duration {
	switch {
	case job.Run == nil:
		return 0
	case p.settings.Clock == pbs.CPUClock:
		return p.usage[job.Run.ID].CPUTime
	}
	return job.Run.Elapsed(now)
}

// waitingSince is when a job that is not running last began to wait at its level.
func waitingSince(job *pbs.Job) pbs.Time {
	since := max(job.Eligible, job.Reshaped)
	if job.Run != nil {
		since = job.Run.Suspension.Since
	}
	if job.Level != nil {
		since = max(since, job.Level.Since)
	}
	return since
}

// levelChangeDue is when a job will have used up its quantum, or waited long
// enough to rise, or come to the end of its trial; 0 if it is doing none of these.
func (p *Planner) levelChangeDue(job *pbs.Job) pbs.Time {
	if end := trialEnd(job); end != 0 || !p.settings.Policy.HasLevels() {
		return end
	}
	level := p.level(job)
	if job.State != pbs.Running {
		// The default policy works out a waiting job's level, with no write.
		if !p.strict() || level == 0 || p.settings.Ageing == 0 || !wantsToStart(job) && !state.Resumable(job) {
			return 0
		}
		return waitingSince(job).Add(p.settings.Ageing)
	}
	if level == len(p.settings.Quanta) {
		return 0
	}
	allowed := p.settings.Quanta[level]
	if job.Level != nil {
		allowed += job.Level.Used
	}
	if p.settings.Clock != pbs.CPUClock {
		return job.Run.Started.Add(job.Run.Paused + allowed)
	}
	// CPU time cannot be foreseen: the sample that shows it spent makes it due.
	if p.usage[job.Run.ID].CPUTime >= allowed {
		return job.Run.Started
	}
	return 0
}

// levelChanges sinks and raises the jobs that are due, longest due first.
func (p *Planner) levelChanges(now pbs.Time) []state.Step {
	var steps []state.Step
	p.timers.byTime.Ascend(func(t timer) bool {
		if t.due > now {
			return false
		}
		job := p.state.Job(t.job)
		step := state.Step{Kind: state.ChangeLevel, Job: job.ID, Level: p.level(job) - 1, Used: p.clock(job, now)}
		if job.State == pbs.Running {
			step.Level = p.level(job) + 1
		}
		if job.Level != nil {
			step.From = job.Level.Since
		}
		if trialEnd(job) != 0 {
			step = state.Step{Kind: state.RequeueJob, Job: job.ID, Reason: "it has outlived its trial run of " + job.Run.Trial.String()}
		}
		steps = append(steps, step)
		return len(steps) < stepsPerPlan
	})
	return steps
}

type timer struct {
	due pbs.Time
	job pbs.JobID
}

// timers holds each job's next change of level.
type timers struct {
	byTime *btree.BTreeG[timer]
	byJob  map[pbs.JobID]pbs.Time
}

func newTimers() timers {
	earlier := func(a, b timer) bool { return cmp.Or(cmp.Compare(a.due, b.due), a.job.Compare(b.job)) < 0 }
	return timers{byTime: btree.NewG(treeDegree, earlier), byJob: map[pbs.JobID]pbs.Time{}}
}

// set replaces a job's timer; 0 cancels it.
func (t timers) set(job pbs.JobID, due pbs.Time) {
	if old, ok := t.byJob[job]; ok {
		t.byTime.Delete(timer{old, job})
		delete(t.byJob, job)
	}
	if due != 0 {
		t.byTime.ReplaceOrInsert(timer{due, job})
		t.byJob[job] = due
	}
}

func (t timers) next() pbs.Time {
	first, _ := t.byTime.Min()
	return first.due
}
