package state

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// shortestRetention keeps a finished job, whatever the history settings, for
// long enough that a command that waits for it can learn its status.
const shortestRetention = 2 * pbs.Minute

// wakeup is a job in state W and its Execution_Time.
type wakeup struct {
	due pbs.Time
	job pbs.JobID
}

func (w wakeup) before(other wakeup) bool {
	return cmp.Or(cmp.Compare(w.due, other.due), w.job.Compare(other.job)) < 0
}

// Retention is how long finished jobs are kept.
func (s *State) Retention() pbs.Duration {
	if server := &s.config.Server; server.HistoryEnabled {
		return max(server.HistoryDuration, shortestRetention)
	}
	return shortestRetention
}

// NextDue is when the passing of time alone will next change a job, or 0.
func (s *State) NextDue() pbs.Time {
	first, _ := s.wakeups.Min()
	return sooner(sooner(first.due, s.firstRouteDeadline()), s.reservationsDue())
}

func (s *State) passTime() {
	s.counters.LastCommand = s.now
	s.counters.Horizon = max(s.counters.Horizon, s.now.Add(-s.Retention()))
	s.expireReceipts()
	s.passReservations()
	for first, ok := s.wakeups.Min(); ok && first.due <= s.now; first, ok = s.wakeups.Min() {
		s.putSettled(edit(s.Job(first.job)))
	}
	s.settle()
}

// finished returns a job from history, unless it is past the horizon. A
// subjob lasts as long as its array, which the caller has found.
func (s *State) finished(id pbs.JobID) *pbs.Job {
	job := s.history.Finished(id)
	if job == nil || !id.IsSubjob() && job.End.Time < s.counters.Horizon {
		return nil
	}
	return job
}
