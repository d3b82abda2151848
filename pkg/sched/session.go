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
	// Shutdown ends the scheduler, with exit status 0.
	Shutdown bool `json:"shutdown,omitzero"`
}

// FromScheduler is a plan, or news on why jobs wait, or both.
type FromScheduler struct {
	Plan    *state.Plan `json:"plan,omitzero"`
	Reasons []Reason    `json:"reasons,omitzero"`
}
