package state

import "github.com/peerbatch/peerbatch/pkg/pbs"

// An array's record counts its subjobs. Every index is in exactly one of
// Remaining, Active, Requeued and the four ended counts.

func (s *State) editArray(id pbs.JobID) *pbs.Job {
	array := edit(s.Job(id.Parent()))
	array.Array = edit(array.Array)
	return array
}

func (s *State) noteSubjobStart(subjob *pbs.Job) { s.putBegun(s.withSubjobActive(subjob)) }

// withSubjobActive returns the array's record to edit further.
func (s *State) withSubjobActive(subjob *pbs.Job) *pbs.Job {
	array := s.editArray(subjob.ID)
	if index := subjob.ID.Index(); array.Array.Remaining.Contains(index) {
		array.Array.Remaining = array.Array.Remaining.Without(index)
	} else {
		array.Array.Requeued--
	}
	array.Array.Active++
	return array
}

func (s *State) putBegun(array *pbs.Job) {
	first := array.Array.Started == 0
	if first {
		array.Array.Started = s.now
	}
	s.putSettled(array)
	if first {
		s.emit(pbs.EventStarted, array)
	}
}

func (s *State) noteSubjobRequeue(subjob *pbs.Job) {
	array := s.editArray(subjob.ID)
	array.Array.Active--
	array.Array.Requeued++
	// Subjobs cannot be released one by one, so the hold goes on the array.
	if subjob.Holds&^array.Holds != 0 || subjob.Unreconciled && !array.Unreconciled {
		array.Holds |= subjob.Holds
		array.Unreconciled = array.Unreconciled || subjob.Unreconciled
		array.Comment = "subjob " + s.fullID(subjob.ID) + ": " + subjob.Comment
		s.putWithSubjobs(array)
		return
	}
	s.put(array)
}

func (s *State) noteSubjobEnd(subjob *pbs.Job, wasActive bool) {
	array := s.editArray(subjob.ID)
	if wasActive {
		array.Array.Active--
	} else {
		array.Array.Requeued--
	}
	*outcomeCount(array.Array, subjob)++
	s.put(array)
}

// outcomeCount is the count that a finished subjob belongs to.
func outcomeCount(array *pbs.Array, subjob *pbs.Job) *int {
	switch status := subjob.End.Status; {
	case status == nil:
		return &array.Dropped
	case *status < 0:
		return &array.Broken
	case subjob.Succeeded():
		return &array.Succeeded
	}
	return &array.Failed
}

// closeArrayOf finishes the array that the id belongs to, if there is one and
// its last subjob has ended.
func (s *State) closeArrayOf(id pbs.JobID) {
	if id.Part == 0 {
		return
	}
	array := s.Job(id.Parent())
	if array == nil || array.Array.Queued()+array.Array.Active > 0 {
		return
	}
	array = edit(array)
	counts := array.Array
	end := pbs.End{Time: s.now, Deleted: counts.Stop != nil || counts.Started == 0}
	if counts.Stop != nil {
		end.By, end.Forgotten = counts.Stop.By, counts.Stop.Forget
	}
	if counts.Started == 0 {
		s.finish(array, end)
		return
	}
	end.Status = new(int)
	if counts.Broken > 0 {
		*end.Status = 2
	} else if counts.Failed+counts.Dropped > 0 {
		*end.Status = 1
	}
	s.finish(array, end)
	s.emit(pbs.EventEnded, array).NoMail = counts.Stop != nil && counts.Stop.NoMail
}

// dropUnstarted deletes the subjobs without a record for which doomed is true.
func (s *State) dropUnstarted(id pbs.JobID, doomed func(index int) bool) {
	array := s.editArray(id)
	before := array.Array.Remaining
	array.Array.Remaining = before.Filter(func(index int) bool { return !doomed(index) })
	array.Array.Dropped += before.Count() - array.Array.Remaining.Count()
	s.put(array)
	s.tellDependentsOfUnstarted(array, func(index int) bool { return doomed(index) && before.Contains(index) })
}

// stopArray deletes a whole array, given as a record that is being edited.
func (s *State) stopArray(array *pbs.Job, stop *pbs.Stop, force bool) {
	array.Array = edit(array.Array)
	array.Array.Stop = stop
	s.put(array)
	s.dropUnstarted(array.ID, func(int) bool { return true })
	// The subjobs' records go from history with the array's.
	each := edit(stop)
	each.Forget = false
	for _, subjob := range s.subjobs(array.ID) {
		s.stop(edit(subjob), each, force)
	}
	s.closeArrayOf(array.ID)
}

// reviveSubjob queues a finished subjob of an unfinished array again.
func (s *State) reviveSubjob(finished *pbs.Job, by pbs.Caller) {
	array := s.editArray(finished.ID)
	*outcomeCount(array.Array, finished)--
	array.Array.Requeued++
	s.put(array)
	subjob := UnstartedSubjob(array, finished.ID.Index())
	subjob.RunCount, subjob.Trail, subjob.Eligible = finished.RunCount, finished.Trail, 0
	subjob.Kept = finished.Kept
	s.trace(subjob, byServer, "Job requeued at request of %s", by)
	s.putSettled(subjob)
	s.recountDependentsOf(finished, subjob)
}
