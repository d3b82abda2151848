package state

import (
	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Command is one entry of the raft log. At most one of its pointers is set;
// with none it only lets time pass.
type Command struct {
	// Time is the leader's clock, the only one that the state machine knows.
	Time pbs.Time `json:"time"`
	// Request, if set, makes the caller's command safe to repeat.
	Request string     `json:"request,omitzero"`
	Caller  pbs.Caller `json:"caller,omitzero"`

	Lead     *Lead          `json:"lead,omitzero"`
	Submit   *Submit        `json:"submit,omitzero"`
	Act      *pbs.Action    `json:"act,omitzero"`
	Manage   *pbs.Directive `json:"manage,omitzero"`
	Plan     *Plan          `json:"plan,omitzero"`
	NodeUp   *NodeUp        `json:"node_up,omitzero"`
	NodeDown *NodeDown      `json:"node_down,omitzero"`
	Report   *Report        `json:"report,omitzero"`
	GiveUp   *GiveUp        `json:"give_up,omitzero"`

	Usage   *fairshare.Edit `json:"usage,omitzero"`
	Reserve *pbs.Reserve    `json:"reserve,omitzero"`

	// Rulings go with Act, by the jobs' sequence numbers.
	Rulings map[uint64]Ruling `json:"rulings,omitzero"`
	// Terms go with Act in the same way.
	Terms        map[uint64]*Terms `json:"terms,omitzero"`
	Checkpointed *Checkpointed     `json:"checkpointed,omitzero"`

	Condition  *NodeCondition `json:"condition,omitzero"`
	Found      *Found         `json:"found,omitzero"`
	Membership *Membership    `json:"membership,omitzero"`
	Peering    *Peering       `json:"peering,omitzero"`

	Lend    *Lend    `json:"lend,omitzero"`
	News    *News    `json:"news,omitzero"`
	Hosting *Hosting `json:"hosting,omitzero"`
	Reclaim *Reclaim `json:"reclaim,omitzero"`
}

// Outcome is the answer to a command.
type Outcome struct {
	// Refusal is set if the command as a whole changed nothing.
	Refusal *pbs.Error `json:"refusal,omitzero"`
	// Job is the id that a submission got.
	Job pbs.JobID `json:"job,omitzero"`
	// Verdict answers a Reserve.
	Verdict *pbs.Verdict `json:"verdict,omitzero"`
	// Failures are the operands that an action did not apply to.
	Failures []pbs.Failure `json:"failures,omitzero"`
	// Recipients are the runs that a signal or message is to go to.
	Recipients []pbs.RunID `json:"recipients,omitzero"`
	// Checkpointing are the runs that a hold is to checkpoint.
	Checkpointing []pbs.RunID `json:"checkpointing,omitzero"`
	// Notes are the settings that a directive did not carry over, or the
	// steps of a plan that no longer held.
	Notes []string `json:"notes,omitzero"`
}

// Apply runs one command.
func (s *State) Apply(command *Command) (Outcome, Changes) {
	s.now, s.changes, s.settled = command.Time, Changes{}, 0
	if earlier, repeated := s.Receipt(command); repeated {
		return earlier, Changes{}
	}
	lastKnown, earlier := s.counters.LastCommand, s.config
	s.passTime()
	var outcome Outcome
	var err error
	switch {
	case command.Lead != nil:
		s.lead(command.Lead)
	case command.Submit != nil:
		outcome.Job, err = s.submit(command.Caller, command.Submit)
	case command.Act != nil:
		outcome, err = s.act(command.Caller, command.Act, command.Rulings, command.Terms)
	case command.Manage != nil:
		outcome.Notes, err = s.manage(command.Caller, command.Manage)
	case command.Reserve != nil:
		outcome.Verdict, err = s.reserve(command.Caller, command.Reserve)
	case command.Usage != nil:
		err = s.editUsage(command.Caller, command.Usage)
	case command.Plan != nil:
		outcome.Notes = s.carryOut(command.Plan)
	case command.NodeUp != nil:
		s.nodeUp(command.NodeUp)
	case command.NodeDown != nil:
		s.nodeDown(command.NodeDown.Name)
	case command.Report != nil:
		s.report(command.Report)
	case command.Condition != nil:
		s.nodeCondition(command.Condition)
	case command.Checkpointed != nil:
		s.checkpointed(command.Checkpointed)
	case command.GiveUp != nil:
		err = s.giveUp(command.Caller, command.GiveUp)
	case command.Lend != nil:
		s.lend(command.Lend)
	case command.News != nil:
		s.hear(command.News)
	case command.Hosting != nil:
		s.host(command.Hosting)
	case command.Reclaim != nil:
		s.reclaim(command.Caller, command.Reclaim.Site)
	case command.Found != nil:
		s.found(command.Found, lastKnown)
	case command.Membership != nil:
		err = s.changeMembership(command.Caller, command.Membership)
	case command.Peering != nil:
		err = s.peering(command.Caller, command.Peering)
	}
	outcome.Refusal = pbs.AsError(err)
	s.settle()
	s.unbookDeletedNodes()
	s.routeWaitingJobs()
	s.tendReservations()
	s.remember(earlier, lastKnown)
	s.keepReceipt(command, outcome)
	changes := s.changes
	s.changes = Changes{}
	return outcome, changes
}

// settle draws the consequences of each job change, which may be further
// changes. It is a loop because a chain of dependencies can be very long.
func (s *State) settle() {
	for s.settled < len(s.changes.Jobs) {
		change := s.changes.Jobs[s.settled]
		s.settled++
		s.tellDependents(change)
	}
}
