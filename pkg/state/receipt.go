package state

import "github.com/peerbatch/peerbatch/pkg/pbs"

// receiptLifetime is well above the time for which a client retries.
const receiptLifetime = 5 * pbs.Minute

// Receipt remembers the answer to a request, for a client that missed it.
type Receipt struct {
	Serial uint64 `json:"serial"`
	// Key has the caller in it, so that nobody gets another user's answer.
	Key     string   `json:"key"`
	Time    pbs.Time `json:"time"`
	Outcome Outcome  `json:"outcome"`
}

type receipts struct {
	byKey map[string]*Receipt
	byAge []*Receipt
}

func (r *receipts) add(receipt *Receipt) {
	if r.byKey == nil {
		r.byKey = map[string]*Receipt{}
	}
	r.byKey[receipt.Key] = receipt
	r.byAge = append(r.byAge, receipt)
}

func receiptKey(command *Command) string { return command.Caller.User + ":" + command.Request }

// Receipt returns the answer that the same request got before, if it did.
func (s *State) Receipt(command *Command) (Outcome, bool) {
	if command.Request != "" {
		if receipt := s.receipts.byKey[receiptKey(command)]; receipt != nil {
			return receipt.Outcome, true
		}
	}
	return Outcome{}, false
}

func (s *State) keepReceipt(command *Command, outcome Outcome) {
	// The leader tries the same request again with new terms.
	if command.Request == "" || outcome.Refusal == ErrPlanStale {
		return
	}
	s.changes.Receipt = &Receipt{Serial: s.counters.NextReceipt, Key: receiptKey(command), Time: s.now, Outcome: outcome}
	s.counters.NextReceipt++
	s.receipts.add(s.changes.Receipt)
}

func (s *State) expireReceipts() {
	r := &s.receipts
	for len(r.byAge) > 0 && s.now.Since(r.byAge[0].Time) > receiptLifetime {
		delete(r.byKey, r.byAge[0].Key)
		r.byAge[0] = nil
		r.byAge = r.byAge[1:]
		s.counters.FirstReceipt++
	}
}
