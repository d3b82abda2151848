package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// ReservationChange replaces one reservation. Reservation is nil if it is gone.
type ReservationChange struct {
	ID          pbs.ReservationID `json:"id"`
	Reservation *pbs.Reservation  `json:"reservation,omitzero"`
}

// reserved is a reservation with its part of the ledger. It keeps its address
// while the record is replaced.
type reserved struct {
	*pbs.Reservation
	// bookings has one for each occurrence, until the reservation is over.
	bookings []*Booking
	jobs     map[pbs.JobID]*pbs.Job
}

// reservations is every reservation, with the indexes derived from them.
type reservations struct {
	byID   map[pbs.ReservationID]*reserved
	onNode map[string]map[*reserved]struct{}
	due    *btree.BTreeG[reservationDue]
}

type reservationDue struct {
	at pbs.Time
	// begins puts an end before a beginning at the same time.
	begins int
	id     pbs.ReservationID
}

func newReservations() reservations {
	earlier := func(a, b reservationDue) bool {
		return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.begins, b.begins), a.id.Compare(b.id)) < 0
	}
	return reservations{byID: map[pbs.ReservationID]*reserved{}, onNode: map[string]map[*reserved]struct{}{}, due: btree.NewG(treeDegree, earlier)}
}

// of is the reservation that has that queue, or nil.
func (rs *reservations) of(queue string) *reserved { return rs.byID[pbs.ReservationID(queue)] }

// on lists the reservations with a chunk on a node at any time, oldest first.
func (rs *reservations) on(node string) []*reserved {
	return slices.SortedFunc(maps.Keys(rs.onNode[node]), byAge)
}

func (rs *reservations) all() []*reserved { return slices.SortedFunc(maps.Values(rs.byID), byAge) }

func byAge(a, b *reserved) int { return a.ID.Compare(b.ID) }

// ReservationOf is the reservation in whose queue a job is, or nil.
func (s *State) ReservationOf(job *pbs.Job) *pbs.Reservation {
	if r := s.calendar.reservations.of(job.Queue); r != nil {
		return r.Reservation
	}
	return nil
}

// Reservations lists every reservation, oldest first.
func (s *State) Reservations() (list []*pbs.Reservation) {
	for _, r := range s.calendar.reservations.all() {
		list = append(list, r.Reservation)
	}
	return list
}

// ReservationCount is the number of reservations.
func (s *State) ReservationCount() int { return len(s.calendar.reservations.byID) }

func (r *reserved) due() reservationDue {
	switch next := r.Next(); {
	case !r.Begun:
		return reservationDue{next.From, 1, r.ID}
	case r.IdleSince != 0:
		return reservationDue{min(next.To, r.IdleSince.Add(r.IdleLimit)), 0, r.ID}
	default:
		return reservationDue{next.To, 0, r.ID}
	}
}

// sortedJobs is the records in the reservation's queue.
func (r *reserved) sortedJobs() []*pbs.Job {
	return slices.SortedFunc(maps.Values(r.jobs), func(a, b *pbs.Job) int { return a.ID.Compare(b.ID) })
}

func (s *State) putReservation(record *pbs.Reservation) {
	record.Modified = s.now
	s.calendar.swapReservation(record.ID, record)
	s.changes.Reservations = append(s.changes.Reservations, ReservationChange{record.ID, record})
}

// swapReservation replaces a record in the ledger. One that goes must have no jobs.
func (c *calendar) swapReservation(id pbs.ReservationID, record *pbs.Reservation) {
	r := c.reservations.byID[id]
	if r == nil {
		r = &reserved{jobs: map[pbs.JobID]*pbs.Job{}}
	}
	// What a running job is lent follows the reservation's share.
	var active []*pbs.Job
	for _, job := range r.jobs {
		if runsHere(job) {
			active = append(active, job)
			c.moveOut(c.tenancies[job.Run.ID])
		}
	}
	if r.Reservation != nil {
		c.indexReservation(r, -1)
	}
	if delete(c.reservations.byID, id); record == nil {
		return
	}
	r.Reservation, r.bookings, c.reservations.byID[id] = record, nil, r
	if !record.Over {
		for _, occurrence := range record.Occurrences {
			r.bookings = append(r.bookings, bookingFor(record, occurrence))
		}
	}
	c.indexReservation(r, +1)
	for _, job := range active {
		c.moveIn(job)
	}
}

func bookingFor(record *pbs.Reservation, o pbs.Occurrence) *Booking {
	return &Booking{Period: o.Period, Request: record.Spec.Request, Nodes: o.Nodes, Whole: o.Whole, Queue: record.Home}
}

func (c *calendar) indexReservation(r *reserved, sign int) {
	if r.Over {
		return
	}
	toggle(c.reservations.due, r.due(), sign)
	onNode := c.reservations.onNode
	for _, booking := range r.bookings {
		c.book(booking, sign)
		for _, node := range booking.Nodes {
			switch {
			case sign < 0:
				if delete(onNode[node], r); len(onNode[node]) == 0 {
					delete(onNode, node)
				}
			case onNode[node] == nil:
				onNode[node] = map[*reserved]struct{}{r: {}}
			default:
				onNode[node][r] = struct{}{}
			}
		}
	}
}

func (s *State) indexInReservation(job *pbs.Job, sign int) {
	if r := s.calendar.reservations.of(job.Queue); r != nil {
		if delete(r.jobs, job.ID); sign > 0 {
			r.jobs[job.ID] = job
		}
	}
}

// loadReservations takes in the records that stay, which must come before their
// jobs. It returns those that are to go after their jobs have.
func (s *State) loadReservations(changes []ReservationChange) (gone []pbs.ReservationID) {
	for _, change := range changes {
		if change.Reservation == nil {
			gone = append(gone, change.ID)
		} else {
			s.calendar.swapReservation(change.ID, change.Reservation)
		}
	}
	return gone
}

func (s *State) forgetReservation(id pbs.ReservationID) {
	s.calendar.swapReservation(id, nil)
	delete(s.counts, string(id))
}

func (s *State) emitFor(kind pbs.EventKind, record *pbs.Reservation) *pbs.Event {
	event := s.emit(kind, nil)
	event.Reservation = record
	return event
}

// homeOf is the queue whose limits count the jobs of a queue. It is empty if
// only the server's do.
func (c *calendar) homeOf(queue string) string {
	if r := c.reservations.of(queue); r != nil {
		return r.Home
	}
	return queue
}
