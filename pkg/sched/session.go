package sched

import (
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// ToScheduler is one message of the scheduler's session. The server first
// sends the whole state, then each change.
type ToScheduler struct {
	Update  *state.Update `json:"update,omitzero"`
	Samples []pbs.Sample  `json:"samples,omitzero"`
	// Ready says that the mirror now shows the whole state and all that came of
	// the last plan. The scheduler sends one plan and waits for Ready again, so
	// it never plans the same job twice, and plans grow with the load.
	Ready bool `json:"ready,omitzero"`
	// Question asks for an Answer about a job.
	Question *pbs.JobID `json:"question,omitzero"`
	// Bid asks for Terms. As after a plan, the scheduler then waits for Ready.
	Bid *Bid `json:"bid,omitzero"`
	// Draft asks for an Answer about the job of a dry run.
	Draft *pbs.Job `json:"draft,omitzero"`
	// Shutdown ends the scheduler, with exit status 0.
	Shutdown bool `json:"shutdown,omitzero"`
}

// FromScheduler is a plan, or news on why jobs wait, or both.
type FromScheduler struct {
	Plan *state.Plan `json:"plan,omitzero"`
	// Holdups, if set, replaces the last list.
	Holdups *[]Holdup `json:"holdups,omitzero"`
	// Estimates has those that changed. One without a Start is withdrawn.
	Estimates []pbs.Estimate `json:"estimates,omitzero"`
	Answers   []Answer       `json:"answers,omitzero"`
	// Terms answer the oldest Bid, and count on Plan being carried out first.
	Terms []state.Terms `json:"terms,omitzero"`
}

// Answer goes with a Question. Prospect is nil for a job that has finished.
type Answer struct {
	Job      pbs.JobID     `json:"job"`
	Prospect *pbs.Prospect `json:"prospect,omitzero"`
}
