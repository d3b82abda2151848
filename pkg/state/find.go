package state

import "github.com/peerbatch/peerbatch/pkg/pbs"

// Find returns the plain job or the array that an operand's number stands for,
// finished or not. The host is where the operand was typed.
func (s *State) Find(ref pbs.Ref, host string) (*pbs.Job, *pbs.Error) {
	if !pbs.NamesCluster(ref.Server, s.config.Name, host) {
		return nil, pbs.ErrUnknownJob.Because("this server is %s", s.config.Name)
	}
	ids := []pbs.JobID{{Seq: ref.Seq}, pbs.ArrayID(ref.Seq)}
	if ref.Array {
		ids = ids[1:]
	}
	for _, lookUp := range []func(pbs.JobID) *pbs.Job{s.Job, s.finished} {
		for _, id := range ids {
			if job := lookUp(id); job != nil {
				return job, nil
			}
		}
	}
	return nil, pbs.ErrUnknownJob.Err()
}

// Subjob returns one of an array's subjobs in whatever state, making up the
// record of one that has none. The index must be one of the array's.
func (s *State) Subjob(array *pbs.Job, index int) *pbs.Job {
	id := pbs.SubjobID(array.ID.Seq, index)
	if job := s.Job(id); job != nil {
		return job
	}
	if array.Array.Remaining.Contains(index) {
		return UnstartedSubjob(array, index)
	}
	if job := s.finished(id); job != nil {
		return job
	}
	return droppedSubjob(array, index)
}

// UnstartedSubjob is the record of a subjob that is among its array's Remaining.
func UnstartedSubjob(array *pbs.Job, index int) *pbs.Job {
	job := edit(array)
	job.ID = pbs.SubjobID(array.ID.Seq, index)
	job.Array, job.Trail, job.ListedAs, job.RunCount = nil, nil, 0, 0
	job.Kept = nil
	if job.State == pbs.Begun {
		job.State = pbs.Queued
	}
	return job
}

func droppedSubjob(array *pbs.Job, index int) *pbs.Job {
	job := UnstartedSubjob(array, index)
	job.State, job.End = pbs.Finished, &pbs.End{Time: array.Modified, Deleted: true}
	return job
}

// subjobs returns the records of an array's unfinished subjobs.
func (s *State) subjobs(array pbs.JobID) []*pbs.Job {
	var subjobs []*pbs.Job
	for job := range s.JobsFrom(pbs.SubjobID(array.Seq, 0)) {
		if job.ID.Seq != array.Seq {
			break
		}
		subjobs = append(subjobs, job)
	}
	return subjobs
}

func (s *State) fullID(id pbs.JobID) string { return id.At(s.config.Name) }
