package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

type doomedSubjobs struct {
	array   pbs.JobID
	indices map[int]bool
}

func (a *acting) delete(t target) error {
	order := a.action.Delete
	if len(t.indices) > 0 && order.Forget {
		return pbs.ErrInvalidRequest.Because("history is erased for a whole array: name %s", t.job.ID)
	}
	switch {
	case t.job.State == pbs.Finished:
		job := edit(t.job)
		job.End = edit(job.End)
		job.End.Forgotten = true
		a.put(job)
	case len(t.indices) > 0:
		return a.deleteSubjobs(t)
	case t.job.Array != nil:
		job, stop := a.noteDeletion(t.job)
		a.stopArray(job, stop, order.Force)
	default:
		job, stop := a.noteDeletion(t.job)
		a.stop(job, stop, order.Force)
	}
	return nil
}

// noteDeletion records who asked, and returns the record to edit further.
func (a *acting) noteDeletion(job *pbs.Job) (*pbs.Job, *pbs.Stop) {
	order := a.action.Delete
	a.mails++
	stop := &pbs.Stop{By: a.caller.String(), Delay: a.KillDelay(job), Forget: order.Forget, NoMail: order.MaxMails != nil && a.mails > *order.MaxMails}
	if order.Delay != nil {
		stop.Delay = *order.Delay
	}
	again := job.Run != nil && job.Run.Stop != nil && !job.Run.Stop.Requeue || job.Array != nil && job.Array.Stop != nil
	job = edit(job)
	job.Comment = order.Message
	if !again {
		a.trace(job, byServer, "Job to be deleted at request of %s", a.caller)
		event := a.emit(pbs.EventDeleted, job)
		event.By, event.NoMail = stop.By, stop.NoMail
	}
	return job, stop
}

func (a *acting) deleteSubjobs(t target) error {
	unstarted, records := t.indices.Intersect(t.job.Array.Remaining), a.records(t)
	if len(unstarted)+len(records) == 0 {
		return pbs.ErrSubjobFinished.Err()
	}
	at := slices.IndexFunc(a.doomed, func(d doomedSubjobs) bool { return d.array == t.job.ID })
	if at < 0 {
		at, a.doomed = len(a.doomed), append(a.doomed, doomedSubjobs{array: t.job.ID, indices: map[int]bool{}})
	}
	for index := range unstarted.All() {
		a.doomed[at].indices[index] = true
	}
	for _, subjob := range records {
		job, stop := a.noteDeletion(subjob)
		a.stop(job, stop, a.action.Delete.Force)
	}
	return nil
}

func (a *acting) dropDoomed() {
	for _, doomed := range a.doomed {
		if a.Job(doomed.array) == nil {
			continue
		}
		if len(doomed.indices) > 0 {
			array := edit(a.Job(doomed.array))
			a.trace(array, byServer, "%d waiting subjobs deleted at request of %s", len(doomed.indices), a.caller)
			a.put(array)
			a.dropUnstarted(doomed.array, func(index int) bool { return doomed.indices[index] })
		}
		a.closeArrayOf(doomed.array)
	}
}
