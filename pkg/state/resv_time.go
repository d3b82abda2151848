package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// reservationsDue is when a reservation next begins, ends or is to be mended, or 0.
func (s *State) reservationsDue() pbs.Time {
	first, _ := s.calendar.reservations.due.Min()
	return sooner(first.at, s.counters.MendDue)
}

// sooner is the earlier of two times, of which 0 is never.
func sooner(a, b pbs.Time) pbs.Time {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// passReservations begins and ends occurrences, in the order of their times.
func (s *State) passReservations() {
	rs := &s.calendar.reservations
	for first, ok := rs.due.Min(); ok && first.at <= s.now; first, ok = rs.due.Min() {
		switch r := rs.byID[first.id]; {
		case r.Begun && s.now < r.Next().To:
			s.endOccurrence(r, "was idle for "+r.IdleLimit.String())
		case r.Begun || r.Next().To <= s.now:
			s.endOccurrence(r, "has ended")
		default:
			s.beginOccurrence(r)
		}
	}
	if due := s.counters.MendDue; due != 0 && due <= s.now {
		s.counters.MendDue = 0
		for _, r := range rs.all() {
			s.mend(r, s.retryTime())
		}
	}
}

func (s *State) beginOccurrence(r *reserved) {
	s.mend(r, 0)
	record := edit(r.Reservation)
	if record.Begun = true; record.IdleLimit > 0 && len(r.jobs) == 0 {
		record.IdleSince = s.now
	}
	s.putReservation(record)
	s.emitFor(pbs.EventResvBegun, record)
	for _, p := range r.present().portions {
		for _, job := range p.host.Jobs() {
			if s.calendar.tenancies[job.Run.ID].until <= s.now {
				s.hurry(job)
			}
		}
	}
}

// hurry takes from a job whose time is up any kill delay beyond the usual one,
// with which its owner could hold a node for a day.
func (s *State) hurry(job *pbs.Job) {
	usual := s.usualKillDelay(job)
	if !runsHere(job) || s.KillDelay(job) <= usual {
		return
	}
	job = edit(job)
	if job.Run.Stop == nil {
		job.Spec = edit(job.Spec)
		job.Spec.KillDelay = nil
	} else {
		job.Run = edit(job.Run)
		job.Run.Stop = edit(job.Run.Stop)
		job.Run.Stop.Delay = usual
	}
	s.trace(job, byServer, "Kill delay cut to %s, for the sake of a reservation", usual)
	s.put(job)
}

func (s *State) hurryJobsOf(r *reserved) {
	for _, job := range r.sortedJobs() {
		s.hurry(job)
	}
}

// endOccurrence kills what runs. After the last, it also deletes what waits.
func (s *State) endOccurrence(r *reserved, how string) {
	if r.Begun {
		s.emitFor(pbs.EventResvFinished, r.Reservation)
	}
	if len(r.Occurrences) == 1 {
		s.emitFor(pbs.EventResvRemoved, r.Reservation).By = s.asServer()
		s.closeReservation(r, how)
		return
	}
	record := edit(r.Reservation)
	record.Occurrences, record.Passed, record.Begun, record.IdleSince = record.Occurrences[1:], record.Passed+1, false, 0
	s.putReservation(record)
	for _, job := range r.sortedJobs() {
		// A job that qrerun is stopping will wait for the next occurrence.
		if job.State.Active() && job.Run.Stop == nil {
			s.expel(job, "an occurrence of reservation "+r.ID.At(s.config.Name)+" "+how)
		}
	}
	s.hurryJobsOf(r)
}

func (s *State) asServer() string { return "Server@" + s.config.Name }

// closeReservation gives everything back, and deletes the jobs.
func (s *State) closeReservation(r *reserved, how string) {
	record := edit(r.Reservation)
	record.Occurrences, record.Over, record.Begun, record.IdleSince = record.Occurrences[:1], true, false, 0
	s.putReservation(record)
	for _, job := range r.sortedJobs() {
		dying := job.Run != nil && job.Run.Stop != nil && !job.Run.Stop.Requeue || job.Array != nil && job.Array.Stop != nil
		// An array takes its subjobs with it.
		if !job.ID.IsSubjob() && !dying {
			s.expel(job, "reservation "+r.ID.At(s.config.Name)+" "+how)
		}
	}
	s.hurryJobsOf(r)
	s.forgetIfEmpty(r)
}

func (s *State) expel(job *pbs.Job, why string) {
	why = "Job deleted, as " + why
	job = edit(job)
	job.Comment = why
	s.trace(job, byServer, "%s", why)
	s.emit(pbs.EventAborted, job).Reason = why
	if stop := (&pbs.Stop{Delay: s.KillDelay(job)}); job.Array != nil {
		s.stopArray(job, stop, false)
	} else {
		s.stop(job, stop, false)
	}
}

func (s *State) forgetIfEmpty(r *reserved) {
	if r.Over && len(r.jobs) == 0 {
		s.forgetReservation(r.ID)
		s.changes.Reservations = append(s.changes.Reservations, ReservationChange{ID: r.ID})
	}
}

// tendReservations draws the consequences of a command for reservations. It
// comes last, since a step that is undone must not have touched any.
func (s *State) tendReservations() {
	for _, change := range slices.Clone(s.changes.Nodes) {
		s.followNode(change)
	}
	for i := 0; i < len(s.changes.Jobs); i++ {
		old, job := s.changes.Jobs[i].Old, s.changes.Jobs[i].New
		if job.Spec.ReserveAtStart && job.State == pbs.Running && old != nil && !old.State.Active() {
			s.reserveAtStart(s.Job(job.ID))
		}
		if old != nil && old.State.Active() && !job.State.Active() && s.ReservationOf(old) != nil {
			s.shedAfter(old.Run)
		}
		if s.followJobs(job.Queue); old != nil && old.Queue != job.Queue {
			s.followJobs(old.Queue)
		}
	}
	s.settle()
}

// followJobs acts on a reservation's queue having filled or emptied.
func (s *State) followJobs(queue string) {
	r := s.calendar.reservations.of(queue)
	if r == nil {
		return
	}
	if idle := r.Begun && r.IdleLimit > 0 && len(r.jobs) == 0; idle != (r.IdleSince != 0) {
		record := edit(r.Reservation)
		if record.IdleSince = 0; idle {
			record.IdleSince = s.now
		}
		s.putReservation(record)
	}
	s.forgetIfEmpty(r)
}

// reserveAtStart is create_resv_from_job. The job runs on if it cannot be had.
func (s *State) reserveAtStart(job *pbs.Job) {
	if job == nil || s.ReservationOf(job) != nil {
		return
	}
	spec := job.Spec
	owner := pbs.Caller{User: spec.Owner, Groups: []string{spec.Group()}, Host: spec.Host, Root: spec.Root}
	verdict, err := s.reserve(owner, &pbs.Reserve{RunningJob: new(job.ID.Ref())})
	if err != nil || verdict.Denial != "" {
		job = edit(job)
		if err != nil {
			verdict = &pbs.Verdict{Denial: err.Error()}
		}
		s.trace(job, byServer, "No reservation was made from the job: %s", verdict.Denial)
		s.put(job)
	}
}

func (s *State) retryTime() pbs.Duration {
	return cmp.Or(s.config.Server.Reservations.RetryTime, pbs.DefaultResvRetryTime)
}
