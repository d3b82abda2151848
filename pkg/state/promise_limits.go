package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Run limits bind a promised job like any other when it starts. So its start is
// planned for a time at which they have room, and other jobs leave it that room.

// load is what one job adds to a gauge for a period.
type load struct {
	pbs.Period
	amount int64
}

// binding is a limit on a job, with what the job adds to it.
type binding struct {
	excess
	job *pbs.Job
}

func (s *State) bindingsOf(job *pbs.Job, soft bool) (list []binding) {
	for _, m := range s.meters.byQueue[s.meters.queueOf(job.Queue)] {
		if m.pool || m.kind != pbs.LimitRunning && (!soft || m.kind != pbs.LimitSoft) {
			continue
		}
		who, amount := m.entity.Of(job.Spec), m.amount(job)
		if limit, found := m.limitOn(who); found && amount > 0 {
			list = append(list, binding{excess{meter: m, limit: limit, who: who, wanted: amount}, job})
		}
	}
	return list
}

func (s *State) countsUnder(b *binding, other *pbs.Job) bool {
	return other.ID != b.job.ID && (b.queue == "" || b.queue == s.meters.queueOf(other.Queue)) && b.entity.Of(other.Spec) == b.who
}

func (s *State) bookedLoads(b *binding, period pbs.Period) (loads []load) {
	for other := range s.Booked {
		booking := other.Promise.Booking(other.Spec.Request.Walltime())
		if booking.From >= period.To {
			break
		} else if booking.To > period.From && s.countsUnder(b, other) {
			loads = append(loads, load{booking, b.amount(other)})
		}
	}
	return loads
}

// relief is 0 if the limit has room throughout the period. Otherwise it is a later
// time, before which no period of that length has.
func (s *State) relief(b *binding, period pbs.Period, loads []load) pbs.Time {
	for _, other := range s.runs {
		if end := max(LatestEnd(other), s.now+1); end > period.From && s.countsUnder(b, other) {
			loads = append(loads, load{pbs.Period{To: end}, b.amount(other)})
		}
	}
	var turns []turn
	for _, l := range loads {
		turns = append(turns, turn{at: l.From, cpus: l.amount}, turn{at: l.To, cpus: -l.amount})
	}
	slices.SortFunc(turns, func(a, b turn) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.cpus, b.cpus)) })
	room, exceeded := b.limit.Max.N-b.wanted, false
	if room < 0 {
		return forever
	}
	for _, t := range turns {
		if room -= t.cpus; room < 0 {
			exceeded = true
		} else if exceeded {
			return t.at
		}
	}
	return 0
}

// WithinLimits is the start of the period if run limits have room for a promise
// throughout it, and else a later time to try; possible is false if there is none.
// Soft limits count as hard, since nothing could take the job's CPUs back.
func (s *State) WithinLimits(job *pbs.Job, period pbs.Period) (from pbs.Time, possible bool) {
	from = period.From
	for _, b := range s.bindingsOf(job, true) {
		from = max(from, s.relief(&b, period, s.bookedLoads(&b, period)))
	}
	return from, from < forever
}

// keptForPromise says why a job, though within its run limits now, would leave a
// promise no room under one. It is empty if it would not.
func (s *State) keptForPromise(job *pbs.Job) string {
	if s.promises.booked.Len() == 0 {
		return ""
	}
	return s.keptDuring(job, pbs.Period{From: s.now, To: s.now.Add(job.Spec.Request.Longest())})
}

func (s *State) keptDuring(job *pbs.Job, period pbs.Period) string {
	for _, b := range s.bindingsOf(job, false) {
		if loads := s.bookedLoads(&b, period); loads != nil && s.relief(&b, period, loads) != 0 {
			return fmt.Sprintf("%s of %s allows %s at most %s, and room under it is kept for a job with a deadline", b.limit.Attribute(), b.scope(), b.holder(), b.limit.Max.Text)
		}
	}
	return ""
}
