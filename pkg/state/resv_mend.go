package state

import (
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A chunk on a node that is away stays booked there until another node is
// found. One whose node is deleted, too small or taken for maintenance has none
// meanwhile, so the bookings never add up to more than a node has.

// away says why a reservation cannot count on a node; it is empty if it can.
func away(host *Host) string {
	switch {
	case host.Offline || host.Condition.Unhealthy != "":
		return "offline"
	case host.NoReservations:
		return "closed to reservations"
	case !host.Up:
		return "down"
	}
	return ""
}

// reservable is the nodes on which reservations may be placed. A workstation's
// owner can take it back at any time.
func (s *State) reservable() []*Host {
	return slices.DeleteFunc(append([]*Host{}, s.Hosts()...), func(host *Host) bool {
		member := s.members[host.Name]
		return host.NoReservations || member != nil && member.Workstation
	})
}

// followNode acts on a change to a node that reservations have.
func (s *State) followNode(change NodeChange) {
	rs, host := &s.calendar.reservations, s.Host(change.Name)
	switch {
	case len(rs.onNode[change.Name]) == 0:
	case host == nil:
		for _, r := range rs.on(change.Name) {
			s.dislodge(r, false, func(_ *Booking, node string) bool { return node == change.Name })
			s.mend(r, s.retryTime())
		}
	case change.resized:
		s.shed(host)
		fallthrough
	case away(host) != "" && away(host) != "down":
		for _, r := range rs.on(host.Name) {
			s.mend(r, s.retryTime())
		}
	case !host.Up:
		// Every node is down for a moment when the leader changes.
		s.mendLater()
	}
}

func (s *State) mendLater() {
	s.counters.MendDue = sooner(s.counters.MendDue, s.now.Add(s.retryTime()))
}

// shed takes reservations off a node that has become too small for them, the
// youngest first. One whose jobs run there keeps what is left, until they end.
func (s *State) shed(host *Host) {
	reservations := s.calendar.reservations.on(host.Name)
	for _, r := range slices.Backward(reservations) {
		if r.ID.Kind() != pbs.Maintenance {
			s.dislodge(r, false, func(b *Booking, node string) bool {
				return node == host.Name && !r.busyOn(host, b) && host.overbooked(b.Period, s.now, b.shareOf(host))
			})
		}
	}
	for _, r := range reservations {
		s.mend(r, s.retryTime())
	}
}

// shedAfter looks again at the nodes that a job inside a reservation has left.
func (s *State) shedAfter(run *pbs.Run) {
	for _, name := range run.Hosts() {
		if host := s.Host(name); host != nil && host.hasBookings() && slices.Clone(host.has).raise(host.bookedAt(s.now)) {
			s.shed(host)
		}
	}
}

// busyOn reports whether jobs of that occurrence are on the node.
func (r *reserved) busyOn(host *Host, b *Booking) bool {
	return r.Begun && b == r.present() && slices.ContainsFunc(host.stays, func(s *stay) bool { return s.inside == r })
}

// dislodge takes the nodes from the chunks for which loses is true, and reports whether there were any.
func (s *State) dislodge(r *reserved, byMaintenance bool, loses func(b *Booking, node string) bool) (changed bool) {
	record := edit(r.Reservation)
	record.Occurrences = slices.Clone(record.Occurrences)
	for i, b := range r.bookings {
		nodes := slices.Clone(b.Nodes)
		for chunk, node := range nodes {
			if node != "" && loses(b, node) {
				nodes[chunk] = ""
			}
		}
		if o := &record.Occurrences[i]; !slices.Equal(nodes, b.Nodes) {
			o.Nodes, o.Displaced, changed = nodes, o.Displaced || byMaintenance, true
			o.Whole = slices.DeleteFunc(slices.Clone(o.Whole), func(node string) bool { return !slices.Contains(nodes, node) })
		}
	}
	if changed {
		s.putReservation(record)
	}
	return changed
}

// mend seeks nodes for the chunks that have none, or whose node is away. It
// waits with those on a node that has been down for less than patience.
func (s *State) mend(r *reserved, patience pbs.Duration) {
	if r.ID.Kind() == pbs.Maintenance {
		return
	}
	record, changed := edit(r.Reservation), false
	record.Occurrences = slices.Clone(record.Occurrences)
	for i, b := range r.bookings {
		lost := func(node string) bool {
			host := s.Host(node)
			return host == nil || away(host) != "" && (away(host) != "down" || s.now.Since(host.StateChanged) >= patience) && (!host.Up || !r.busyOn(host, b))
		}
		o := &record.Occurrences[i]
		if slices.ContainsFunc(o.Nodes, lost) && o.To > s.now {
			if nodes := s.replacements(r, b, lost); !slices.Equal(nodes, o.Nodes) {
				*o, changed = s.occurrence(r.Spec.Request, o.Period, nodes, o), true
			}
		}
		if slices.ContainsFunc(o.Nodes, func(node string) bool { return node == "" || s.Host(node) == nil || away(s.Host(node)) != "" }) {
			s.mendLater()
		}
	}
	if changed {
		s.putReservation(record)
		moved := s.emitFor(pbs.EventResvConfirmed, record)
		moved.By, moved.NoMail = s.asServer(), true
	}
}

// occurrence is a placement, with the nodes that it has whole. Those that were
// in before stay as they were, since a node's sharing may have changed.
func (s *State) occurrence(request *pbs.Request, period pbs.Period, nodes []string, before *pbs.Occurrence) pbs.Occurrence {
	o := pbs.Occurrence{Period: period, Nodes: nodes, Displaced: before != nil && before.Displaced && slices.Contains(nodes, "")}
	for _, node := range slices.Compact(slices.Sorted(slices.Values(nodes))) {
		host := s.Host(node)
		whole := host != nil && host.ExclusiveFor(request.Place)
		if before != nil && slices.Contains(before.Nodes, node) {
			whole = slices.Contains(before.Whole, node)
		}
		if whole {
			o.Whole = append(o.Whole, node)
		}
	}
	return o
}

// replacements is a booking's nodes, with as many of the lost ones replaced as can be.
func (s *State) replacements(r *reserved, b *Booking, lost func(node string) bool) []string {
	var kept []*Host
	for _, p := range b.portions {
		if !lost(p.host.Name) {
			kept = append(kept, p.host)
		}
	}
	// Jobs that run outside the share would be taken for part of it.
	hosts := slices.DeleteFunc(s.reservable(), func(host *Host) bool { return r.busyOn(host, b) })
	f := s.searchFor(r.Reservation, b.Period, hosts)
	if !r.Begun || b != r.present() || len(kept) == 0 {
		s.book(b, -1)
		nodes := f.fit()
		if s.book(b, +1); nodes != nil {
			return nodes
		}
	}
	f.taken, f.Hosts = nil, hostsBeside(kept, hosts, b.Request.Place)
	for _, host := range kept {
		f.take(host, &f.demands[0], 0)
	}
	nodes := slices.Clone(b.Nodes)
	for i := range f.demands {
		d, candidates := &f.demands[i], f.Hosts
		for chunk := d.number; chunk < d.number+d.Count; chunk++ {
			if !lost(nodes[chunk]) {
				continue
			}
			for len(candidates) > 0 && f.room(candidates[0], d) == 0 {
				candidates = candidates[1:]
			}
			if len(candidates) > 0 {
				nodes[chunk] = candidates[0].Name
				f.take(candidates[0], d, 1)
			}
		}
	}
	return nodes
}

// hostsBeside is those of the hosts that a placement lets chunks use beside the kept ones.
func hostsBeside(kept, hosts []*Host, place pbs.Place) []*Host {
	switch {
	case place.Arrangement != pbs.Pack && place.Group == "":
		return hosts
	case len(kept) == 0:
		return nil
	case place.Arrangement == pbs.Pack:
		return slices.DeleteFunc(hosts, func(host *Host) bool { return host != kept[0] })
	}
	value, _ := kept[0].Has.Get(place.Group)
	for _, word := range value.Words() {
		outside := func(host *Host) bool {
			have, _ := host.Has.Get(place.Group)
			return !slices.Contains(have.Words(), word)
		}
		if !slices.ContainsFunc(kept, outside) {
			return slices.DeleteFunc(hosts, outside)
		}
	}
	return nil
}

// standIn is the job that would take what a reservation does.
func standIn(record *pbs.Reservation) *pbs.Job {
	return &pbs.Job{Spec: record.Spec, Queue: record.Home, State: pbs.Queued}
}

func (s *State) fittingFor(period pbs.Period, hosts []*Host) Fitting {
	from := max(period.From, s.now)
	return Fitting{From: from, Length: period.To.Since(from), Hosts: hosts}
}

func (s *State) searchFor(record *pbs.Reservation, period pbs.Period, hosts []*Host) *search {
	return s.newSearch(standIn(record), s.fittingFor(period, hosts))
}

// displace makes way for a maintenance reservation, and says what it overlaps.
func (s *State) displace(maintenance *reserved) (notes []string) {
	o := maintenance.Next()
	var others []*reserved
	var jobs []string
	for _, p := range maintenance.present().portions {
		others = append(others, s.calendar.reservations.on(p.host.Name)...)
		for _, job := range p.host.Jobs() {
			if t := s.calendar.tenancies[job.Run.ID]; t.inside != maintenance && t.until > o.From {
				jobs = append(jobs, s.fullID(job.ID))
			}
		}
	}
	if slices.Sort(jobs); len(jobs) > 0 {
		jobs = slices.Compact(jobs)
		notes = append(notes, fmt.Sprintf("%d running jobs may last into the maintenance, and are not stopped: %s", len(jobs), firstFew(jobs)))
	}
	slices.SortFunc(others, byAge)
	for _, r := range slices.Compact(others) {
		taken := func(b *Booking, node string) bool {
			return o.Overlaps(b.Period) && maintenance.present().shareOf(s.Host(node)) != nil
		}
		if r.ID.Kind() == pbs.Maintenance || !s.dislodge(r, true, taken) {
			continue
		}
		fate := "has moved to other nodes"
		if s.mend(r, s.retryTime()); slices.ContainsFunc(r.Occurrences, func(o pbs.Occurrence) bool { return o.Displaced }) {
			fate = "has lost nodes, and is in conflict"
		}
		notes = append(notes, "reservation "+r.ID.At(s.config.Name)+" "+fate)
	}
	return notes
}

func firstFew(names []string) string {
	const few = 10
	if len(names) > few {
		return strings.Join(names[:few], " ") + " ..."
	}
	return strings.Join(names, " ")
}

// mendGaps offers room that has just been given back to the chunks that have no node.
func (s *State) mendGaps() {
	for _, r := range s.calendar.reservations.on("") {
		s.mend(r, s.retryTime())
	}
}

// ReservationStatus is a reservation as pbs_rstat shows it.
func (s *State) ReservationStatus(record *pbs.Reservation) pbs.ReservationStatus {
	status := pbs.ReservationStatus{Reservation: *record, Server: s.config.Name, Count: record.Passed + len(record.Occurrences), State: pbs.ResvConfirmed}
	status.Occurrences = record.Occurrences[:1]
	if record.Over {
		status.State, status.Comment = pbs.ResvBeingDeleted, "waiting for its jobs to end"
		return status
	}
	if record.Begun {
		status.State = pbs.ResvRunning
	}
	for i, o := range record.Occurrences {
		trouble := s.troubleOf(record, o)
		if trouble == "" {
			continue
		}
		if status.Comment = trouble; i > 0 {
			status.Comment = fmt.Sprintf("in occurrence %d, %s", record.Passed+i+1, trouble)
		}
		if i == 0 || !record.Begun {
			if status.State = pbs.ResvDegraded; o.Displaced {
				status.State = pbs.ResvInConflict
			}
		}
		break
	}
	return status
}

func (s *State) troubleOf(record *pbs.Reservation, o pbs.Occurrence) string {
	missing, trouble := 0, ""
	for _, node := range o.Nodes {
		if host := s.Host(node); host == nil {
			missing++
		} else if why := away(host); why != "" && record.ID.Kind() != pbs.Maintenance {
			trouble = "node " + node + " is " + why
		}
	}
	switch {
	case o.Displaced:
		return fmt.Sprintf("%d of %d chunks have lost their nodes to maintenance", missing, len(o.Nodes))
	case missing > 0:
		return fmt.Sprintf("%d of %d chunks have lost their nodes", missing, len(o.Nodes))
	}
	return trouble
}

// reservationsNowOn lists the reservations that have begun on a node, and
// reports whether one of them has it whole.
func (s *State) reservationsNowOn(host *Host) (ids []string, whole bool) {
	if !host.hasBookings() || host.bookedAt(s.counters.LastCommand) == nil {
		return nil, false
	}
	for _, r := range s.calendar.reservations.on(host.Name) {
		if share := r.present().shareOf(host); r.Begun && share != nil {
			ids, whole = append(ids, r.ID.At(s.config.Name)), whole || share[seatColumn] >= allSeats
		}
	}
	return ids, whole
}
