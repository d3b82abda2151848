package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Submit is a new job. Its Spec lacks what the state machine decides: the
// owner, the queue and the Request.
type Submit struct {
	Spec *pbs.Spec `json:"spec"`
	// Queue is QUEUE[@SERVER], or empty for the default.
	Queue       string `json:"queue,omitzero"`
	Hold        bool   `json:"hold,omitzero"`
	Script      []byte `json:"script,omitzero"`
	Environment []byte `json:"environment,omitzero"`
	// Terms go with a deadline.
	Terms *Terms `json:"terms,omitzero"`
}

// Draft is the job that a submission would make at that time, or the refusal.
// It changes nothing. A job whose dependency cannot be met is accepted, as in
// PBS, and has the reason in its Comment.
func (s *State) Draft(caller pbs.Caller, submit *Submit, now pbs.Time) (*pbs.Job, error) {
	spec := edit(submit.Spec)
	spec.Owner, spec.OwnerGroup, spec.Host, spec.Root = caller.User, caller.Groups[0], caller.Host, caller.Root
	if err := s.checkIdentity(caller, spec); err != nil {
		return nil, err
	}
	queue, err := s.aim(spec, submit.Queue, caller.Host)
	if err != nil {
		return nil, err
	}
	links, err := s.link(caller, spec.Depend)
	if err != nil {
		return nil, err
	}
	spec.SubmitQueue, spec.Depend = queue.Name, links.depend
	job := &pbs.Job{ID: pbs.JobID{Seq: s.NextJobNumber()}, Spec: spec, Unmet: links.unmet, Created: now, Enqueued: now, Modified: now}
	if links.doomed != "" {
		job.Comment = "Job deleted, as its dependency cannot be met: " + links.doomed
	}
	if len(spec.Indices) > 0 {
		job.ID, job.Array = pbs.ArrayID(job.ID.Seq), &pbs.Array{Remaining: spec.Indices}
	}
	if submit.Hold {
		job.Holds = pbs.UserHold
	}
	settleState(job, now)
	return s.enter(job, queue, entry{})
}

func (s *State) submit(caller pbs.Caller, submit *Submit) (pbs.JobID, error) {
	job, err := s.Draft(caller, submit, s.now)
	if err != nil {
		return pbs.JobID{}, err
	}
	job.Ticket = s.newTicket()
	if job.Queue != job.Spec.SubmitQueue {
		s.trace(job, byServer, "Job routed to queue %s", queueOf(job))
	}
	if err := s.putSubmitted(job, submit.Terms); err != nil {
		return pbs.JobID{}, err
	}
	s.counters.NextJob = job.ID.Seq + 1
	s.changes.Contents = []Content{{job.Spec.Script, submit.Script}, {job.Spec.Environment, submit.Environment}}
	s.emit(pbs.EventQueued, job)
	s.tellLinked(job)
	if job.Comment != "" {
		s.drop(job, job.Comment)
	}
	s.lendOnTerms(job.ID, submit.Terms)
	return job.ID, nil
}

// checkIdentity decides whether the caller may have a job run as the user and
// group that the Spec names.
func (s *State) checkIdentity(caller pbs.Caller, spec *pbs.Spec) error {
	if spec.User() != caller.User {
		return pbs.ErrBadUser.Because("%s may not run jobs as %s: log in as that user, or use sudo -u %[2]s qsub", caller.User, spec.User()).For("User_List")
	}
	if caller.Root && !s.config.Server.Roots.Admits(caller.Host, caller.User) {
		return pbs.ErrBadUser.Because("root may not submit jobs: use an ordinary account, or allow it with qmgr -c 'set server acl_roots += %s'", caller.User)
	}
	if group := spec.RunAsGroup; group != "" && !slices.Contains(caller.Groups, group) {
		return pbs.ErrBadGroup.Because("%s is not in group %s: choose one of %s", caller.User, group, strings.Join(caller.Groups, ", ")).For("group_list")
	}
	return nil
}

// Destination finds the queue that QUEUE[@SERVER] names, as typed on that host.
func (s *State) Destination(destination, host string) (*pbs.Queue, error) {
	name, server, _ := strings.Cut(destination, "@")
	if !pbs.NamesCluster(server, s.config.Name, host) {
		return nil, pbs.ErrUnknownQueue.Because("%s is at server %s, but this is %s: leave out @%[2]s", destination, server, s.config.Name).For("queue")
	}
	name = cmp.Or(name, s.config.Server.DefaultQueue)
	if queue := s.config.Queue(name); queue != nil && (!queue.Reserved || s.calendar.reservations.of(name) != nil) {
		return queue, nil
	}
	if r, err := s.findReservation(name, host); err == nil {
		return s.config.Queue(string(r.ID)), nil
	}
	var names []string
	for _, queue := range s.config.Queues {
		names = append(names, queue.Name)
	}
	if name == "" {
		return nil, pbs.ErrNoDefaultQueue.Because("name one with -q; the queues are: %s", strings.Join(names, ", "))
	}
	return nil, pbs.ErrUnknownQueue.Because("there is no queue %q; the queues are: %s", name, strings.Join(names, ", ")).For("queue")
}
