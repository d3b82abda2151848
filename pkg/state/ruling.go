package state

import (
	"encoding/json"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// Ruling is the submission hook's word on a job, or on a change to one. The
// leader runs the hook; the log holds only this.
type Ruling struct {
	Refusal  *pbs.Error    `json:"refusal,omitzero"`
	Queue    string        `json:"queue,omitzero"`
	Settings []pbs.Setting `json:"settings,omitzero"`
	// Verdicts are for a flexible job.
	Verdicts []pbs.ShapeVerdict `json:"verdicts,omitzero"`
	// Seen is the Fingerprint of the job before the change. Two changes that the
	// hook would each allow could together make a job that it would not.
	Seen pbs.Digest `json:"seen,omitzero"`
}

// Fingerprint changes with all that a hook is shown of a job.
func Fingerprint(job *pbs.Job) pbs.Digest {
	spec, _ := json.Marshal(job.Spec) // it is stored that way
	return pbs.DigestOf(append(spec, job.Queue...))
}

// NeedsRuling reports whether the hook must see what an action does to its jobs.
func (s *State) NeedsRuling(action *pbs.Action) bool {
	return s.config.Server.Hook != "" && (action.Move != nil || action.Alter != nil && len(action.Alter.Settings) > 0)
}

// Propose is the job that the hook is shown for a submission. It changes nothing.
func (s *State) Propose(caller pbs.Caller, submit *Submit, now pbs.Time) (*pbs.Job, error) {
	spec := edit(submit.Spec)
	spec.Owner, spec.OwnerGroup, spec.Host, spec.Root = caller.User, caller.Groups[0], caller.Host, caller.Root
	if err := s.checkIdentity(caller, spec); err != nil {
		return nil, err
	}
	queue, err := s.aim(spec, submit.Queue, caller.Host)
	if err != nil && submit.Queue != "" {
		return nil, err
	} else if err != nil {
		// The hook may be the site's way to choose a queue.
		queue = &pbs.Queue{}
	}
	spec.SubmitQueue = queue.Name
	job := &pbs.Job{Spec: spec}
	if submit.Hold {
		job.Holds = pbs.UserHold
	}
	settleState(job, now)
	return s.arriving(job, queue)
}

// arriving is a job after routing or, if it would be refused, in the queue
// itself: the hook may yet mend it, or send it elsewhere.
func (s *State) arriving(job *pbs.Job, queue *pbs.Queue) (_ *pbs.Job, err error) {
	if routed, err := s.enter(job, queue, entry{}); err == nil {
		return routed, nil
	}
	job = edit(job)
	job.Spec, job.Queue = edit(job.Spec), queue.Name
	job.Spec.Request, err = s.resolve(job.Spec, queue, true)
	return job, err
}

// Foresee returns a job as it is, and as a qalter or qmove would leave it. The
// first is nil if the action will not find the job. It changes nothing.
func (s *State) Foresee(caller pbs.Caller, action *pbs.Action, ref pbs.Ref) (present, future *pbs.Job, err error) {
	a := &acting{State: s, caller: caller, action: action}
	t, err := a.find(ref)
	if err != nil {
		return nil, nil, err
	}
	if action.Move != nil {
		aimed, queue, err := s.aimed(t.job, *action.Move, caller.Host)
		if err == nil {
			future, err = s.arriving(aimed, queue)
		}
		return t.job, future, err
	}
	future = edit(t.job)
	future.Spec = edit(future.Spec)
	context := jobattr.Context{When: jobattr.WhileWaiting, Role: caller.Role, Server: s.config.Name, Host: caller.Host}
	if err = jobattr.Apply(future.Spec, action.Alter.Settings, context); err == nil {
		future.Spec.Request, err = s.resolve(future.Spec, s.config.Queue(future.Queue), true)
	}
	return t.job, future, err
}

// ruling returns the hook's word on the present action for a job, which is
// empty where there is no hook.
func (a *acting) ruling(job *pbs.Job) (Ruling, error) {
	ruling := a.rulings[job.ID.Seq]
	switch {
	case !a.NeedsRuling(a.action):
		return Ruling{}, nil
	case ruling.Refusal != nil:
		return ruling, ruling.Refusal
	case ruling.Seen != Fingerprint(job):
		return ruling, pbs.ErrBadState.Because("it was changed while the site's submission hook looked at it: try again")
	}
	return ruling, nil
}

// amended has the hook's settings, which have a manager's rights.
func (a *acting) amended(job *pbs.Job, ruling Ruling) (*pbs.Job, error) {
	if len(ruling.Settings) == 0 {
		return a.withVerdicts(job, ruling)
	}
	hook := *a
	hook.caller.Role = pbs.ManagerRole
	job, err := hook.withSettings(job, ruling.Settings)
	if err != nil {
		return nil, HookMistake(err)
	}
	a.trace(job, byServer, "%s", ruling.Note())
	return a.withVerdicts(job, ruling)
}

// alteredByRuling is the whole effect of a qalter on a job that is not counted in the meters.
func (a *acting) alteredByRuling(job *pbs.Job) (*pbs.Job, error) {
	ruling, err := a.ruling(job)
	if err == nil {
		job, err = a.withSettings(job, a.action.Alter.Settings)
	}
	if err == nil {
		job, err = a.amended(job, ruling)
	}
	if err != nil || ruling.Queue == "" {
		return job, err
	}
	queue, err := a.Destination(ruling.Queue, a.caller.Host)
	if err != nil {
		return nil, HookMistake(err)
	}
	if underWay(job) || job.Array != nil && job.Array.Started != 0 {
		return nil, pbs.ErrBadState.Because("the site's submission hook wants such a job in queue %s, but it has started", queue.Name)
	}
	if job, err = a.enter(job, queue, entry{privileged: a.caller.Role >= pbs.OperatorRole}); err == nil {
		job.Ticket, job.Enqueued = a.newTicket(), a.now
		a.trace(job, byServer, "Job moved to queue %s by the submission hook", job.Queue)
	}
	return job, err
}

// HookMistake keeps a user from being blamed for a value that the hook gave.
func HookMistake(err error) *pbs.Error {
	return pbs.ErrSystem.Because("what the site's submission hook set cannot be applied (%v): tell an administrator", err)
}

// Note says what the hook has set.
func (r Ruling) Note() string {
	note := "The submission hook set"
	for _, setting := range r.Settings {
		note += " " + setting.FullName() + "=" + pbs.Excerpt(string(setting.Value))
	}
	if r.Queue != "" {
		note += " queue=" + r.Queue
	}
	return note
}
