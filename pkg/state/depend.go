package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A job's conditions are fixed in its Spec, and its record holds only how many
// are unmet. Each change of a predecessor moves that count by the difference
// between two verdicts, so a fan of n costs n steps and not n squared.

// condition is an entry of the index from predecessors to their dependents.
type condition struct {
	pbs.Dependency
	dependent pbs.JobID
}

func (c condition) before(other condition) bool {
	return cmp.Or(c.Job.Compare(other.Job), c.dependent.Compare(other.dependent), cmp.Compare(c.Kind, other.Kind), cmp.Compare(c.Count, other.Count)) < 0
}

// awaitsJob reports whether the kind makes its own job wait for the named one.
func awaitsJob(kind pbs.DependKind) bool {
	return kind == pbs.After || kind == pbs.AfterOK || kind == pbs.AfterNotOK || kind == pbs.AfterAny || kind == pbs.RunOne
}

func (s *State) indexConditions(old, job *pbs.Job) {
	if old != nil && job != nil && old.Spec == job.Spec {
		return
	}
	conditionsOf := func(job *pbs.Job) []pbs.Dependency {
		if job == nil || job.ID.IsSubjob() {
			return nil
		}
		return job.Spec.Depend
	}
	gone, added := conditionsOf(old), conditionsOf(job)
	for len(gone) > 0 && len(added) > 0 && gone[0] == added[0] {
		gone, added = gone[1:], added[1:]
	}
	for _, dependency := range gone {
		s.conditions.Delete(condition{dependency, old.ID})
	}
	for _, dependency := range added {
		if awaitsJob(dependency.Kind) {
			s.conditions.ReplaceOrInsert(condition{dependency, job.ID})
		}
	}
}

// conditionsOn returns the conditions on the jobs from first up to, but not
// including, end.
func (s *State) conditionsOn(first, end pbs.JobID) []condition {
	var found []condition
	s.conditions.AscendRange(condition{Dependency: pbs.Dependency{Job: first}}, condition{Dependency: pbs.Dependency{Job: end}}, func(c condition) bool {
		found = append(found, c)
		return true
	})
	return found
}

func (s *State) conditionsOnJob(id pbs.JobID) []condition {
	return s.conditionsOn(id, pbs.JobID{Seq: id.Seq, Part: id.Part + 1})
}

// Dependents mirrors the conditions that other jobs have on this one, as PBS
// shows them.
func (s *State) Dependents(job *pbs.Job) []pbs.Dependency {
	var mirrored []pbs.Dependency
	for _, c := range s.conditionsOnJob(job.ID) {
		if mirror := (pbs.Dependency{Kind: c.Kind.Mirror(), Job: c.dependent}); !slices.Contains(job.Spec.Depend, mirror) {
			mirrored = append(mirrored, mirror)
		}
	}
	return mirrored
}

type verdict int

const (
	pending verdict = iota
	met
	impossible
)

// judge says whether a predecessor, as it is now, meets a condition.
func judge(c pbs.Dependency, predecessor *pbs.Job) verdict {
	ended := predecessor.State == pbs.Finished
	started := predecessor.RunCount > 0 || predecessor.Array != nil && predecessor.Array.Started != 0
	ran := ended && predecessor.End.Status != nil
	if c.Kind == pbs.RunOne {
		switch {
		case ran:
			return impossible
		case !ended && (predecessor.State.Active() || predecessor.Array != nil && started):
			return pending
		}
		return met
	}
	var holds bool
	switch {
	case c.Count > 0 && predecessor.Array != nil:
		holds = subjobsMeeting(c.Kind, predecessor.Array) >= c.Count
	case c.Kind == pbs.After:
		holds = started
	case c.Kind == pbs.AfterOK:
		holds = predecessor.Succeeded()
	case c.Kind == pbs.AfterNotOK:
		holds = ran && !predecessor.Succeeded()
	default:
		holds = ran
	}
	switch {
	case holds:
		return met
	case ended:
		return impossible
	}
	return pending
}

func subjobsMeeting(kind pbs.DependKind, array *pbs.Array) int {
	failed := array.Failed + array.Broken
	switch kind {
	case pbs.AfterOK:
		return array.Succeeded
	case pbs.AfterNotOK:
		return failed
	case pbs.AfterAny:
		return array.Succeeded + failed
	}
	return array.Succeeded + failed + array.Active + array.Requeued
}

func (s *State) tellDependents(change JobChange) {
	old := change.Old
	switch {
	case s.conditions.Len() == 0:
		return
	case old == nil && change.New.State.Active():
		// A subjob's first record: until now it was waiting in its array.
		old = &pbs.Job{State: pbs.Queued}
	case old == nil:
		return
	}
	s.recountDependentsOf(old, change.New)
}

func (s *State) recountDependentsOf(old, predecessor *pbs.Job) {
	for _, c := range s.conditionsOnJob(predecessor.ID) {
		s.recount(c, judge(c.Dependency, old), predecessor)
	}
}

// tellDependentsOfUnstarted covers subjobs that were deleted without ever
// having a record, and so without a JobChange.
func (s *State) tellDependentsOfUnstarted(array *pbs.Job, dropped func(index int) bool) {
	for _, c := range s.conditionsOn(pbs.SubjobID(array.ID.Seq, 0), pbs.JobID{Seq: array.ID.Seq + 1}) {
		if index := c.Job.Index(); dropped(index) {
			s.recount(c, judge(c.Dependency, UnstartedSubjob(array, index)), droppedSubjob(array, index))
		}
	}
}

func (s *State) recount(c condition, was verdict, predecessor *pbs.Job) {
	dependent, is := s.Job(c.dependent), judge(c.Dependency, predecessor)
	if dependent == nil || is == was {
		return
	}
	// What has started is past its conditions; only a runone job that was
	// requeued goes back to competing with the others.
	started := dependent.RunCount > 0 && c.Kind != pbs.RunOne || dependent.Array != nil && dependent.Array.Started != 0
	if started || dependent.State.Active() {
		return
	}
	if is == impossible {
		s.drop(dependent, "Job deleted, as its dependency cannot be met: "+s.whyImpossible(c.Dependency, predecessor))
		return
	}
	dependent = edit(dependent)
	if is == pending {
		dependent.Unmet++
	} else {
		dependent.Unmet--
	}
	if dependent.Unmet == 0 {
		s.trace(dependent, byServer, "Dependencies met")
	}
	s.putSettled(dependent)
}

func (s *State) whyImpossible(c pbs.Dependency, predecessor *pbs.Job) string {
	id := s.fullID(predecessor.ID)
	how := "never ran"
	if end := predecessor.End; end.Status != nil && end.Deleted {
		how = "was deleted while it ran"
	} else if end.Status != nil {
		how = fmt.Sprintf("ended with Exit_status %d", *end.Status)
	}
	return fmt.Sprintf("%s:%s, and %s %s", c.Kind, id, id, how)
}

// Awaited names the first few conditions that a held job still waits for.
func (s *State) Awaited(job *pbs.Job) []string {
	const most = 5
	var awaited []string
	if open := openClaims(job.Spec.Depend); open > 0 {
		awaited = append(awaited, fmt.Sprintf("%d more to be submitted with a before dependency on this job", open))
	}
	for _, c := range job.Spec.Depend {
		if len(awaited) == most {
			break
		}
		if !awaitsJob(c.Kind) {
			continue
		}
		if predecessor := s.unfinishedOrUnstarted(c.Job); predecessor != nil && judge(c, predecessor) == pending {
			awaited = append(awaited, string(c.Kind)+":"+s.fullID(c.Job))
		}
	}
	return awaited
}
