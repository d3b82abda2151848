package state

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// acting is one pbs.Action under way.
type acting struct {
	*State
	caller  pbs.Caller
	action  *pbs.Action
	rulings map[uint64]Ruling
	terms   map[uint64]*Terms
	outcome Outcome
	// mails counts deletions against DeleteAction.MaxMails.
	mails int
	// doomed gathers the unstarted subjobs that qdel names, so that each array's
	// ranges are rebuilt once however many operands there are.
	doomed []doomedSubjobs
}

// target is what one operand names: a job, a whole array, or some of its subjobs.
type target struct {
	job     *pbs.Job
	indices pbs.Indices
}

func (s *State) act(caller pbs.Caller, action *pbs.Action, rulings map[uint64]Ruling, terms map[uint64]*Terms) (Outcome, error) {
	a := &acting{State: s, caller: caller, action: action, rulings: rulings, terms: terms}
	verb := a.verb()
	if verb == nil {
		return Outcome{}, pbs.ErrInvalidRequest.Because("the action says nothing to do")
	}
	for _, ref := range action.Jobs {
		t, err := a.find(ref)
		if err == nil {
			err = verb(t)
		}
		if err != nil {
			a.outcome.Failures = append(a.outcome.Failures, pbs.Failure{Job: ref.At(s.config.Name), Error: pbs.AsError(err)})
		}
	}
	a.dropDoomed()
	return a.outcome, nil
}

func (a *acting) verb() func(target) error {
	switch action := a.action; {
	case action.Delete != nil:
		return a.delete
	case action.Hold != nil:
		return whole(func(job *pbs.Job) error { return a.setHolds(edit(job), job.Holds|*action.Hold, *action.Hold) })
	case action.Release != nil:
		return whole(a.release)
	case action.Alter != nil:
		return whole(a.alter)
	case action.Move != nil:
		return whole(a.move)
	case action.Order != nil:
		return whole(a.order)
	case action.Rerun != nil:
		return a.rerun
	case action.Run != nil:
		return a.run
	case action.Signal != nil:
		return a.eachActive(a.signal)
	case action.GiveBack != nil:
		return a.eachActive(a.giveBack)
	case action.Message != nil:
		return a.eachActive(a.message)
	}
	return nil
}

// find resolves an operand that the caller may act on.
func (a *acting) find(ref pbs.Ref) (target, error) {
	ref = a.LocalRef(ref)
	job, unknown := a.Find(ref, a.caller.Host)
	if unknown != nil {
		return target{}, unknown
	}
	t := target{job: job, indices: ref.Indices.Intersect(job.Spec.Indices)}
	erasing := a.action.Delete != nil && a.action.Delete.Forget
	switch {
	case len(ref.Indices) > 0 && len(t.indices) == 0:
		return t, pbs.ErrUnknownJob.Err()
	case job.State == pbs.Finished && !a.Remembers(job, a.now):
		return t, pbs.ErrUnknownJob.Err()
	case job.State == pbs.Finished && !erasing:
		return t, pbs.ErrJobFinished.Err()
	case !a.caller.Owns(job.Spec) && a.caller.Role < pbs.OperatorRole:
		return t, pbs.ErrUnauthorized.Err()
	}
	return t, a.checkGuestAction(job)
}

// Remembers reports whether the history settings let users see a finished
// plain job or array.
func (s *State) Remembers(job *pbs.Job, now pbs.Time) bool {
	server := &s.config.Server
	return server.HistoryEnabled && now.Since(job.End.Time) <= server.HistoryDuration && job.End.Time >= s.counters.Horizon
}

// whole makes a verb that refuses subjobs.
func whole(verb func(*pbs.Job) error) func(target) error {
	return func(t target) error {
		if len(t.indices) > 0 {
			return pbs.ErrInvalidRequest.Because("this applies to a whole array: name %s", t.job.ID)
		}
		return verb(t.job)
	}
}

// records returns the unfinished records that a target covers, leaving out an
// array's own.
func (a *acting) records(t target) []*pbs.Job {
	switch {
	case t.job.Array == nil:
		return []*pbs.Job{t.job}
	case len(t.indices) == 0:
		return a.subjobs(t.job.ID)
	}
	var records []*pbs.Job
	for index := range t.indices.All() {
		if subjob := a.Job(pbs.SubjobID(t.job.ID.Seq, index)); subjob != nil {
			records = append(records, subjob)
		}
	}
	return records
}

// eachActive makes a verb that applies to the target's running and suspended
// jobs, and succeeds if it does for any.
func (a *acting) eachActive(verb func(*pbs.Job) error) func(target) error {
	return func(t target) error {
		var refusal error
		applied := false
		for _, job := range a.records(t) {
			if job.State.Active() {
				err := verb(job)
				refusal, applied = cmp.Or(refusal, err), applied || err == nil
			}
		}
		switch {
		case applied:
			return nil
		case refusal != nil:
			return refusal
		case t.indices.Count() == 1 && a.Subjob(t.job, t.indices[0].First).State == pbs.Finished:
			return pbs.ErrSubjobFinished.Err()
		}
		return pbs.ErrBadState.Because("it is not running")
	}
}

func (a *acting) needOperator() error {
	if a.caller.Role < pbs.OperatorRole {
		return pbs.ErrUnauthorized.Because("only operators and managers may do this")
	}
	return nil
}
