// Package handover decides what two sites say to each other about jobs: which
// room a host offers, which jobs their home lends, and what either repeats
// after a lost connection.
//
// Like the planner it has no I/O and no clock, and keeps nothing that matters
// beyond one session, so the servers, the simulator and the tests drive the
// same code. The rules that make a run start once are in package state.
package handover

import (
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// FromHost is one message to a job's home, which answers with state.Orders.
type FromHost struct {
	Hello *state.Holding `json:"hello,omitzero"`
	Going []state.Going  `json:"going,omitzero"`
	Ended []state.Ending `json:"ended,omitzero"`
	// Offer replaces the last, and Time is the host's clock.
	Offer *state.Offer `json:"offer,omitzero"`
	Time  pbs.Time     `json:"time,omitzero"`
	// Reconfigured means that the host may now take what it has refused.
	Reconfigured bool `json:"reconfigured,omitzero"`
}

// Borrower is the host's end of one session.
type Borrower struct {
	site   string
	config *pbs.Config
	offer  *state.Offer
	told   map[pbs.RunID]bool
}

// NewBorrower starts a session with the home of that name.
func NewBorrower(site string) *Borrower { return &Borrower{site: site} }

// Tell is what home has not heard yet, or nil. Samples are of runs on the host's nodes.
func (b *Borrower) Tell(s *state.State, samples []pbs.Sample, now pbs.Time) *FromHost {
	message, endings := &FromHost{Time: now}, s.Dealings(b.site).Endings
	if b.config == nil {
		message.Hello = &state.Holding{Epoch: s.Epoch(), Runs: slices.Sorted(maps.Keys(s.Guests(b.site)))}
	}
	told := make(map[pbs.RunID]bool, len(endings))
	for _, ending := range endings {
		if told[ending.Result.Run] = true; !b.told[ending.Result.Run] {
			message.Ended = append(message.Ended, ending)
		}
		if message.Hello != nil {
			message.Hello.Runs = append(message.Hello.Runs, ending.Result.Run)
		}
	}
	for _, sample := range samples {
		if job := s.JobOf(sample.Run); job != nil && job.Guest != nil && job.Guest.Site == b.site {
			message.Going = append(message.Going, state.Going{Run: job.Guest.Run, Nodes: job.Run.Nodes(), Suspended: job.State == pbs.Suspended, Usage: sample.Usage})
		}
	}
	if offer := s.Offer(b.site, now); !reflect.DeepEqual(offer, b.offer) {
		message.Offer, b.offer = offer, offer
	}
	message.Reconfigured = b.config != s.Config()
	if b.config, b.told = s.Config(), told; !message.Reconfigured && message.Offer == nil && len(message.Going)+len(message.Ended) == 0 {
		return nil
	}
	return message
}

// MostEndings bounds those that a home can make its host keep.
const MostEndings = 1 << 14

// Screen drops the loans of a home that has too many endings to acknowledge.
// After an error the rest of the orders is carried out, and the session must
// end, so that home sends the loans again.
func (b *Borrower) Screen(s *state.State, orders *state.Orders) error {
	if len(orders.Loans) == 0 || len(s.Dealings(b.site).Endings)+len(orders.Loans) <= MostEndings {
		return nil
	}
	orders.Loans = nil
	return errors.New("the site has too many ended jobs to acknowledge")
}
