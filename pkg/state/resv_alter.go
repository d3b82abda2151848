package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// alter is pbs_ralter. New times are for the next occurrence, and all else for
// every one. What is denied leaves the reservation as it was.
func (v *reserving) alter(r *reserved) (*pbs.Verdict, error) {
	record := edit(r.Reservation)
	record.Spec, record.Occurrences = edit(record.Spec), slices.Clone(record.Occurrences)
	v.record = record
	if err := cmp.Or(v.checkForm(), v.applySettings()); err != nil {
		return nil, err
	}
	if record.Spec.Group() != r.Spec.Group() {
		return nil, pbs.ErrInvalidRequest.Because("the group of a reservation cannot be altered")
	}
	period, err := v.alteredPeriod(r)
	if err != nil {
		return nil, err
	}
	verdict := &pbs.Verdict{ID: r.ID.At(v.config.Name)}
	if period != r.Next().Period || v.asksResources() {
		if err := v.rebook(r, period, verdict); err != nil || verdict.Denial != "" {
			return verdict, err
		}
	}
	v.confirm(verdict)
	v.mendGaps()
	return verdict, nil
}

// alteredPeriod keeps the end if only the start is given, and otherwise the start.
func (v *reserving) alteredPeriod(r *reserved) (pbs.Period, error) {
	old, times := r.Next().Period, pbs.Reserve{Start: v.order.Start, End: v.order.End, Length: v.order.Length}
	if times.End == 0 && times.Length == 0 {
		times.End = old.To
	}
	if times.Start == 0 && (times.End == 0 || times.Length == 0) {
		times.Start = old.From
	}
	period, err := times.Period()
	if err != nil {
		return period, err
	}
	periods := []pbs.Period{period}
	for _, later := range r.Occurrences[1:] {
		periods = append(periods, later.Period)
	}
	return period, v.checkPeriods(periods, period.From != old.From)
}

func (v *reserving) rebook(r *reserved, period pbs.Period, verdict *pbs.Verdict) error {
	record, old := v.record, r.Next()
	running := slices.ContainsFunc(r.sortedJobs(), func(job *pbs.Job) bool { return job.State.Active() })
	shrinks := period.From >= old.From && period.To <= old.To && !v.asksResources()
	switch {
	case running && r.Begun && (period.From != old.From || v.asksResources()):
		return pbs.ErrBusy.Because("jobs are running in the reservation, so only its end can be altered")
	case r.ID.Kind() == pbs.Maintenance && v.asksResources():
		return pbs.ErrInvalidRequest.Because("a maintenance reservation has whole hosts: leave out -l")
	case r.ID.Kind() == pbs.Maintenance && !v.privileged():
		return pbs.ErrUnauthorized.Err()
	}
	if period.From > v.now {
		record.Begun, record.IdleSince = false, 0
	}
	if record.Occurrences[0].Period = period; shrinks || r.ID.Kind() == pbs.Maintenance {
		record.Spec.Request = lasting(r.Spec.Request, period.Length())
		return nil
	}
	if err := cmp.Or(v.mayReserve(v.caller, record.Spec), v.resolveAgain(r, period)); err != nil {
		return err
	}
	if running && r.Begun {
		v.extend(r, pbs.Period{From: old.To, To: period.To}, verdict)
	} else {
		v.placeAgain(r, verdict)
	}
	if v.privileged() || verdict.Denial != "" {
		return nil
	}
	record.Allowed = true
	return v.checkAllowance(record)
}

// resolveAgain holds the altered reservation to the rules of its home.
func (v *reserving) resolveAgain(r *reserved, period pbs.Period) error {
	queue := noHome()
	if v.config.Defines(r.Home) && v.config.Queue(r.Home).Type == pbs.ExecutionQueue {
		queue = v.config.Queue(r.Home)
	} else if !v.privileged() {
		return pbs.ErrUnauthorized.Because("the reservation belongs to no queue, so only an operator may enlarge it")
	}
	longest := period.Length()
	for _, later := range r.Occurrences[1:] {
		longest = max(longest, later.Length())
	}
	err := v.resolveRequest(queue, longest, len(r.Occurrences))
	// What is booked must not follow defaults that have changed since.
	if v.record.Home = r.Home; !v.asksResources() {
		v.record.Spec.Request = lasting(r.Spec.Request, period.Length())
	}
	return err
}

// extend keeps the nodes of an occurrence whose jobs are running.
func (v *reserving) extend(r *reserved, further pbs.Period, verdict *pbs.Verdict) {
	longer := bookingFor(r.Reservation, r.Next())
	longer.Period = further
	v.book(longer, +1)
	defer v.book(longer, -1)
	for _, p := range longer.portions {
		takes := slices.Clone(p.takes)
		// Memory that its jobs have beyond the share stays with them.
		for _, s := range p.host.stays {
			if s.inside == r && LatestEnd(s.job) > further.From {
				takes.add(s.later, +1)
				p.host.book(further, s.later, +1)
				defer p.host.book(further, s.later, -1)
			}
		}
		if p.host.overbooked(further, v.now, takes) {
			verdict.Denial = fmt.Sprintf("Node %s has no room for another %s, and the reservation cannot move while its jobs run", p.host.Name, further.Length())
		}
	}
	for _, p := range v.calendar.pools {
		if drawn := p.drawnBy(r.Home, r.Spec.Request); p.overbooked(further, v.now, amounts{drawn}) {
			verdict.Denial = fmt.Sprintf("Insufficient amount of resource: %s for another %s", p.resource, further.Length())
		}
	}
}

// placeAgain seeks room for the occurrences that change, as if they had none.
func (v *reserving) placeAgain(r *reserved, verdict *pbs.Verdict) {
	changing := r.bookings[:1]
	if v.asksResources() {
		changing = r.bookings
	}
	for _, b := range changing {
		v.book(b, -1)
	}
	hosts := v.reservable()
	for i, b := range changing {
		o := &v.record.Occurrences[i]
		nodes := v.place(o.Period, hosts, b.Nodes, verdict)
		if nodes == nil {
			break
		}
		*o = v.occurrence(v.record.Spec.Request, o.Period, nodes, nil)
	}
	for _, b := range changing {
		v.book(b, +1)
	}
}

// reservationAtHome names a reservation that has that home, if any has.
func (s *State) reservationAtHome(queue string) string {
	for _, r := range s.calendar.reservations.all() {
		if r.Home == queue {
			return r.ID.At(s.config.Name)
		}
	}
	return ""
}
