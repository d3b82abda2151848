package sched

import (
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Many jobs that ask for hours fail, or finish, in seconds. With trial_run, a
// rerunnable job that finds no room runs for that long out of turn, once, and
// is requeued if it has not ended by then.

// longestBesideTrials, times the sum of the quanta, is the longest walltime that
// may borrow CPUs while there are trials: a borrower shuts them out.
const longestBesideTrials = 5

// trialLoan lasts 0 for a job that gets no trial.
func (r *round) trialLoan(c *candidate) loan {
	lasts := r.settings.TrialRun
	if lasts == 0 || !c.line.key.mayBeTried || c.rank == overSoftLimit || c.rank == overdue && r.deservesProtection(c) {
		return loan{}
	}
	if walltime := c.line.walltime; walltime > 0 && walltime <= lasts {
		return loan{lasts: walltime}
	}
	return loan{lasts: lasts, trial: true}
}

// mayBeTried is false for the rest of an array once a subjob has outlived its trial.
func mayBeTried(job *pbs.Job) bool {
	return job.RunCount == 0 && state.Rerunnable(job) && !job.Spec.ReserveAtStart && job.Promise == nil && (job.Array == nil || job.Array.Requeued == 0)
}

func (r *round) startOnTrial(c *candidate, job *pbs.Job) bool {
	l := r.trialLoan(c)
	if l.lasts == 0 || c.queue.Reserved {
		return false
	}
	if c.cpus <= r.state.FreeCPUs() {
		if nodes := r.place(job, r.fittingFor(l)); nodes != nil {
			return r.take(r.startStep(c, job, nodes, l))
		}
	}
	return r.borrow(c, job, l)
}

// trialEnd is when a run's trial is up, or 0.
func trialEnd(job *pbs.Job) pbs.Time {
	if job.State != pbs.Running || job.Run.Trial == 0 || job.Run.Ending() {
		return 0
	}
	return state.LatestEnd(job)
}
