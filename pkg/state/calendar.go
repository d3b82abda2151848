package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// calendar is the ledger over time. Each node and pool has a lane, on which
// active jobs stay until their walltime is up, and bookings hold periods to
// come. Backfilling, start estimates and reservations all ask it.
type calendar struct {
	hosts
	columns   columns
	pools     []*pool
	tenancies map[pbs.RunID]*tenancy
	bookings  map[*Booking]struct{}
	// turns has the times at which jobs and pencils make or take room anywhere,
	// and ends those at which other bookings make it.
	turns, ends *btree.BTreeG[turn]
	lastTurn    uint64
	// pencilled are the bookings of a rehearsal.
	pencilled []*Booking

	reservations reservations
}

// turn is a change in the number of free CPUs. The number is an upper bound,
// which only spares searches for nodes that would fail.
type turn struct {
	at     pbs.Time
	serial uint64
	cpus   int64
}

func newCalendar(config *pbs.Config) calendar {
	earlier := func(a, b turn) bool { return a.at < b.at || a.at == b.at && a.serial < b.serial }
	return calendar{
		hosts:   hosts{byName: map[string]*Host{}, tied: map[string]int{}},
		columns: columnsOf(config), tenancies: map[pbs.RunID]*tenancy{}, bookings: map[*Booking]struct{}{},
		turns: btree.NewG(treeDegree, earlier), ends: btree.NewG(treeDegree, earlier),
		reservations: newReservations(),
	}
}

func (c *calendar) addTurn(at pbs.Time, cpus int64) turn {
	c.lastTurn++
	added := turn{at, c.lastTurn, cpus}
	c.turns.ReplaceOrInsert(added)
	return added
}

// configure follows new settings, and recounts only if they change the meaning of a lane.
func (c *calendar) configure(config *pbs.Config) {
	columns, sizes := columnsOf(config), poolSizes(config)
	if slices.Equal(columns, c.columns) && slices.EqualFunc(sizes, c.pools, func(size poolSize, p *pool) bool { return size == p.poolSize }) {
		return
	}
	var jobs []*pbs.Job
	var bookings []*Booking
	for _, t := range c.tenancies {
		jobs = append(jobs, t.job)
		c.moveOut(t)
	}
	for booking := range c.bookings {
		bookings = append(bookings, booking)
		c.book(booking, -1)
	}
	c.columns, c.pools = columns, nil
	for _, size := range sizes {
		c.pools = append(c.pools, &pool{lane{has: amounts{size.size}, used: amounts{0}}, size})
	}
	for _, host := range c.ordered {
		host.columns, host.lane = columns, lane{has: columns.capacity(host.Has), used: make(amounts, len(columns))}
	}
	for _, booking := range bookings {
		c.book(booking, +1)
	}
	for _, job := range jobs {
		c.moveIn(job)
	}
}

// portion is what a job or a booking takes of one node.
type portion struct {
	host  *Host
	takes amounts
}

// portions adds up the chunks of a request by node. nodeOf is empty for a
// chunk that has none.
func (c *calendar) portions(request *pbs.Request, exclusive bool, nodeOf func(chunk int) string) []portion {
	count := request.ChunkCount()
	list, cells := make([]portion, 0, count), make(amounts, count*len(c.columns))
	for _, d := range c.columns.demands(request) {
		for number := d.number; number < d.number+d.Count; number++ {
			host := c.byName[nodeOf(number)]
			if host == nil {
				continue
			}
			// The host remembers its index in the list, which spares a map.
			if host.portion >= len(list) || list[host.portion].host != host {
				host.portion = len(list)
				takes := cells[len(list)*len(c.columns):][:len(c.columns)]
				takes[seatColumn] = seats(exclusive)
				list = append(list, portion{host, takes})
			}
			list[host.portion].takes.add(d.takes, +1)
		}
	}
	return list
}

func seats(exclusive bool) int64 {
	if exclusive {
		return allSeats
	}
	return 1
}

// tenancy is an active job in the calendar.
type tenancy struct {
	job   *pbs.Job
	until pbs.Time
	end   turn
	// stays has one for each of hosts, and then those in pools.
	stays []stay
	hosts []*Host
	// inside is the reservation that the job is in, if any.
	inside *reserved
}

// LatestEnd is when an active job will have ended, if it is not suspended for
// longer than is planned.
func LatestEnd(job *pbs.Job) pbs.Time {
	run := job.Run
	end := run.Started.Add(run.Paused + cmp.Or(run.Trial, job.Spec.Request.Longest()))
	switch pause := run.Suspension; {
	case pause == nil:
		return end
	case pause.Due == 0:
		return end.Add(pbs.OpenEnded)
	default:
		return end.Add(pause.Due.Since(pause.Since))
	}
}

// swap follows a change of a job's record. Most changes leave its stays as they are.
func (c *calendar) swap(old, job *pbs.Job) {
	active := runsHere(job)
	if runsHere(old) {
		t := c.tenancies[old.Run.ID]
		if active && sameStays(old, job) {
			t.job = job
			return
		}
		c.moveOut(t)
	}
	if active {
		c.moveIn(job)
	}
}

func sameStays(a, b *pbs.Job) bool {
	return a.Run.ID == b.Run.ID && a.Spec.Request == b.Spec.Request && a.Queue == b.Queue && a.Run.Paused == b.Run.Paused &&
		a.Run.Suspension == b.Run.Suspension && (&a.Run.Slots[0] == &b.Run.Slots[0] || slices.Equal(a.Run.Slots, b.Run.Slots))
}

func (c *calendar) moveIn(job *pbs.Job) {
	run := job.Run
	portions := c.portions(job.Spec.Request, run.Exclusive, func(chunk int) string {
		if run.Slots[chunk].Released {
			return ""
		}
		return run.Slots[chunk].Node
	})
	t := &tenancy{job: job, until: LatestEnd(job), stays: make([]stay, 0, len(portions)+len(c.pools)), hosts: make([]*Host, len(portions))}
	var cpus int64
	for i, p := range portions {
		s := stay{tenancy: t, now: p.takes, later: p.takes, cpus: p.takes[cpuColumn]}
		if run.Suspension != nil {
			s.now = slices.Clone(p.takes)
			if s.now[cpuColumn] = 0; run.Suspension.Due == 0 {
				s.later = s.now
			}
		}
		t.stays, t.hosts[i] = append(t.stays, s), p.host
		c.freeCPUs -= p.host.offeredCPUs()
		p.host.admit(&t.stays[i])
		p.host.countPause(run, +1)
		c.freeCPUs += p.host.offeredCPUs()
		cpus += s.now[cpuColumn]
	}
	for _, p := range c.pools {
		if drawn := (amounts{p.drawnBy(c.homeOf(job.Queue), job.Spec.Request)}); drawn[0] > 0 {
			t.stays = append(t.stays, stay{tenancy: t, now: drawn, later: drawn})
			p.admit(&t.stays[len(t.stays)-1])
		}
	}
	if r := c.reservations.of(job.Queue); r != nil {
		c.lodge(t, r)
	}
	c.markSlots(run, true)
	t.end, c.tenancies[run.ID] = c.addTurn(t.until, cpus), t
}

func (c *calendar) moveOut(t *tenancy) {
	for i, host := range t.hosts {
		c.freeCPUs -= host.offeredCPUs()
		t.stays[i].leave()
		host.countPause(t.job.Run, -1)
		c.freeCPUs += host.offeredCPUs()
	}
	for i := len(t.hosts); i < len(t.stays); i++ {
		t.stays[i].leave()
	}
	c.markSlots(t.job.Run, false)
	c.turns.Delete(t.end)
	delete(c.tenancies, t.job.Run.ID)
}

// Booking holds resources for a period to come.
type Booking struct {
	pbs.Period
	Request *pbs.Request
	// Nodes has a node for each chunk. One that does not exist is left out.
	Nodes     []string
	Exclusive bool
	// Whole has the nodes that are held exclusively if not all are, sorted.
	Whole []string
	// Queue is whose pools are drawn on, besides the server's.
	Queue string

	// These are set while the booking is in the calendar.
	portions []portion
	turns    []turn
	pencil   bool
	// places has the index in portions of each node of a reservation.
	places map[*Host]int
}

// book enters a booking (sign +1), or takes that very one out again (-1).
func (s *State) book(booking *Booking, sign int) { s.calendar.book(booking, sign) }

func (c *calendar) book(b *Booking, sign int) {
	if sign > 0 {
		b.portions = c.portions(b.Request, b.Exclusive, func(chunk int) string { return b.Nodes[chunk] })
		// Only a planner's bookings are sure to be on nodes whose CPUs count as free.
		if cpus := b.Request.List.N(pbs.ResCPUs); b.pencil {
			b.turns = []turn{c.addTurn(b.From, -cpus), c.addTurn(b.To, cpus)}
		} else {
			b.turns = []turn{c.addEnd(b.To)}
			b.markPortions()
		}
		c.bookings[b] = struct{}{}
	} else {
		for _, t := range b.turns {
			c.turns.Delete(t)
			c.ends.Delete(t)
		}
		delete(c.bookings, b)
	}
	for _, p := range b.portions {
		p.host.book(b.Period, p.takes, sign)
	}
	for _, p := range c.pools {
		if drawn := p.drawnBy(b.Queue, b.Request); drawn > 0 {
			p.book(b.Period, amounts{drawn}, sign)
		}
	}
}

// Pencil books nodes for a waiting job until the end of the present rehearsal.
func (s *State) Pencil(job *pbs.Job, nodes []string, period pbs.Period) {
	booking := &Booking{Period: period, Request: job.Spec.Request, Nodes: nodes, Queue: job.Queue, pencil: true}
	booking.Exclusive = slices.ContainsFunc(nodes, func(node string) bool { return s.Host(node).ExclusiveFor(job.Spec.Request.Place) })
	s.book(booking, +1)
	s.calendar.pencilled = append(s.calendar.pencilled, booking)
}

func (c *calendar) erasePencil() {
	for _, booking := range c.pencilled {
		c.book(booking, -1)
	}
	c.pencilled = nil
}

// Jobs returns the running and suspended jobs with a chunk here, oldest first.
func (h *Host) Jobs() []*pbs.Job {
	jobs := make([]*pbs.Job, len(h.stays))
	for i, s := range h.stays {
		jobs[i] = s.job
	}
	slices.SortFunc(jobs, func(a, b *pbs.Job) int { return cmp.Compare(a.Run.ID, b.Run.ID) })
	return jobs
}

// Footing yields each node of an active job with the CPUs that it has there,
// or would have if it were not suspended.
func (s *State) Footing(job *pbs.Job) iter.Seq2[*Host, int64] {
	return func(yield func(*Host, int64) bool) {
		t := s.calendar.tenancies[job.Run.ID]
		for i, host := range t.hosts {
			if !yield(host, t.stays[i].cpus) {
				return
			}
		}
	}
}

// Tenants yields the active jobs with a chunk here, in no order, each with the
// CPUs that Footing gives.
func (h *Host) Tenants(yield func(*pbs.Job, int64) bool) {
	for _, s := range h.stays {
		if !yield(s.job, s.cpus) {
			return
		}
	}
}

// PoolsBookedDuring reports whether a pool that an active job draws on is booked at some time in the period.
func (s *State) PoolsBookedDuring(job *pbs.Job, period pbs.Period) bool {
	t := s.calendar.tenancies[job.Run.ID]
	return slices.ContainsFunc(t.stays[len(t.hosts):], func(s stay) bool { return s.lane.BookedDuring(period) })
}
