package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A job inside a reservation is on its nodes' lanes like any other, so a node
// never runs more than it has. What the reservation has booked is lent to the
// job, and so is not counted twice. Memory that the reservation has not booked
// comes from what is free, as for any job.

// present is the booking of the occurrence that is under way, or else the next.
func (r *reserved) present() *Booking {
	if r.Over {
		return &Booking{Request: r.Spec.Request}
	}
	return r.bookings[0]
}

// shareOf is what the booking takes of a node, or nil.
func (b *Booking) shareOf(host *Host) amounts {
	if at, found := b.places[host]; found {
		return b.portions[at].takes
	}
	return nil
}

// markPortions notes which nodes a reservation's booking has, and which of them whole.
func (b *Booking) markPortions() {
	b.places = make(map[*Host]int, len(b.portions))
	for at, p := range b.portions {
		b.places[p.host] = at
		if _, whole := slices.BinarySearch(b.Whole, p.host.Name); whole {
			p.takes[seatColumn] = allSeats
		}
	}
}

// lend marks what a stay has from a share of its lane.
func (s *stay) lend(share amounts) {
	if share == nil {
		return
	}
	s.later, s.lent = slices.Clone(s.later), make(amounts, len(share))
	for column := range share {
		if share[column] > 0 {
			s.later[column], s.lent[column] = 0, s.now[column]
		}
	}
}

// lodge fits a new tenancy to the reservation that its job is in.
func (c *calendar) lodge(t *tenancy, r *reserved) {
	if t.inside = r; !r.Begun {
		// The job is being killed, and may end at any moment.
		t.until = t.job.Run.Started
		return
	}
	booking := r.present()
	t.until = min(t.until, booking.To)
	for i := range t.stays {
		if i < len(t.hosts) {
			t.stays[i].lend(booking.shareOf(t.hosts[i]))
			continue
		}
		for _, p := range c.pools {
			if &p.lane == t.stays[i].lane {
				t.stays[i].lend(amounts{p.drawnBy(r.Home, booking.Request)})
			}
		}
	}
}

// credit gives back what is both booked now and used by jobs inside.
func (l *lane) credit(booked, free amounts) {
	for column := range booked {
		if booked[column] == 0 {
			continue
		}
		var lent int64
		for _, s := range l.stays {
			if s.lent != nil {
				lent += s.lent[column]
			}
		}
		free[column] += min(lent, booked[column])
	}
}

// freeInShare lowers or raises what an outside job would find free to what one
// inside does, in each column that the share has.
func (f *search) freeInShare(l *lane, share, free amounts) {
	for column, amount := range share {
		if amount == 0 {
			continue
		}
		if free[column] = min(amount, l.has[column]); f.Idle {
			continue
		}
		left := l.has[column] - l.used[column]
		for _, s := range l.stays {
			if s.inside == f.inside {
				amount -= s.now[column]
			}
		}
		free[column] = min(amount, left)
	}
}

// freeInside is freeInShare for a node.
func (f *search) freeInside(host *Host, free amounts) {
	share := f.inside.present().shareOf(host)
	f.freeInShare(&host.lane, share, free)
	for column, def := range host.columns {
		switch {
		case column == seatColumn && share[column] < allSeats:
			// Any number of jobs share the node, and none has it alone.
			if free[column] = allSeats - 1; !f.Idle {
				free[column] -= host.used[column]
			}
		case share[column] == 0 && !borrowable(def.Name):
			free[column] = 0
		}
	}
}

// totalOf is how much of a column the node has for jobs of that kind.
func (f *search) totalOf(host *Host, column int) int64 {
	if f.inside != nil {
		if share := f.inside.present().shareOf(host)[column]; share > 0 || !borrowable(host.columns[column].Name) {
			return share
		}
	}
	return host.has[column]
}

func borrowable(resource string) bool { return resource == pbs.ResMem || resource == pbs.ResVMem }

// confine keeps a search to the job's reservation.
func (f *search) confine(r *reserved) {
	booking := r.present()
	f.inside, f.SpareCPUs, f.Gone = r, nil, nil
	if f.period.To = max(min(f.period.To, booking.To), f.period.From+1); len(f.Hosts) == len(f.state.Hosts()) {
		f.Hosts = make([]*Host, len(booking.portions))
		for i, p := range booking.portions {
			f.Hosts[i] = p.host
		}
	}
}

// overbooked reports whether a lane lacks, at some time in the period, what
// jobs and bookings take of it in one of the columns that takes has.
func (l *lane) overbooked(period pbs.Period, now pbs.Time, takes amounts) bool {
	period.From = max(period.From, now)
	free := make(amounts, len(takes))
	l.freeAt(period.From, now, free)
	l.deductBookings(period, now, free)
	for column, amount := range takes {
		if amount > 0 && free[column] < 0 {
			return true
		}
	}
	return false
}

// obstacle is an occurrence that is in a job's way.
type obstacle struct {
	*reserved
	booking *Booking
}

// firstObstacle finds the earliest booking of the reservations that overlaps a
// period and blocks, unless first is earlier still.
func firstObstacle(first obstacle, among map[*reserved]struct{}, period pbs.Period, blocks func(*Booking) bool) obstacle {
	for r := range among {
		for _, b := range r.bookings {
			if b.From >= period.To || first.booking != nil && cmp.Or(cmp.Compare(b.From, first.booking.From), byAge(r, first.reserved)) >= 0 {
				break
			}
			if b.To > period.From && blocks(b) {
				first = obstacle{r, b}
			}
		}
	}
	return first
}

// sparesReservations refuses the next record of a running or starting job if,
// from that time on, it would take something that a reservation has.
func (s *State) sparesReservations(old, job *pbs.Job, from pbs.Time) error {
	c := &s.calendar
	if len(c.reservations.byID) == 0 || !runsHere(job) {
		return nil
	}
	c.swap(old, job)
	defer c.swap(job, old)
	t := c.tenancies[job.Run.ID]
	if t.inside != nil {
		return s.keepsToShare(t)
	}
	period := pbs.Period{From: max(from, s.now), To: t.until}
	var first obstacle
	for i := range t.stays {
		stay := &t.stays[i]
		if period.To <= period.From || !stay.lane.BookedDuring(period) || !stay.lane.overbooked(period, s.now, stay.later) {
			continue
		}
		among, host := s.calendar.reservations.drawingOn(stay.lane, c.pools), (*Host)(nil)
		if i < len(t.hosts) {
			host = t.hosts[i]
			among = c.reservations.onNode[host.Name]
		}
		first = firstObstacle(first, among, period, func(b *Booking) bool {
			both := pbs.Period{From: max(b.From, period.From), To: min(b.To, period.To)}
			return (host == nil || b.shareOf(host) != nil) && stay.lane.overbooked(both, s.now, stay.later)
		})
	}
	switch {
	case first.booking == nil:
		return nil
	case first.booking.From <= s.now:
		return pbs.ErrUnavailable.Because("it would take what reservation %s holds for another %s", first.ID.At(s.config.Name), first.booking.To.Since(s.now))
	}
	return pbs.ErrUnavailable.Because("it would run into reservation %s, which begins in %s", first.ID.At(s.config.Name), first.booking.From.Since(s.now))
}

// drawingOn is the reservations that have some of the pool with that lane, if it is one's.
func (rs *reservations) drawingOn(l *lane, pools []*pool) map[*reserved]struct{} {
	at := slices.IndexFunc(pools, func(p *pool) bool { return &p.lane == l })
	if at < 0 {
		return nil
	}
	drawing := map[*reserved]struct{}{}
	for _, r := range rs.byID {
		if pools[at].drawnBy(r.Home, r.Spec.Request) > 0 {
			drawing[r] = struct{}{}
		}
	}
	return drawing
}

// keepsToShare refuses a tenancy that is outside its reservation's period or share.
func (s *State) keepsToShare(t *tenancy) error {
	id := t.inside.ID.At(s.config.Name)
	if !t.inside.Begun {
		return pbs.ErrUnavailable.Because("reservation %s has not begun", id)
	}
	for i, host := range t.hosts {
		left := slices.Clone(t.inside.present().shareOf(host))
		if left == nil {
			return pbs.ErrUnavailable.Because("reservation %s has nothing of node %s", id, host.Name)
		}
		for _, other := range host.stays {
			if other.inside == t.inside {
				left.add(other.lent, -1)
			}
		}
		for column, def := range host.columns {
			own := t.stays[i].later[column] > 0
			if column != seatColumn && (left[column] < 0 || own && !borrowable(def.Name)) {
				return pbs.ErrUnavailable.Because("reservation %s has too little %s left on node %s", id, def.Name, host.Name)
			}
		}
		if t.job.Run.Exclusive && t.inside.present().shareOf(host)[seatColumn] < allSeats {
			return pbs.ErrUnavailable.Because("reservation %s does not have node %s to itself", id, host.Name)
		}
		if period := (pbs.Period{From: s.now, To: t.until}); host.overbooked(period, s.now, t.stays[i].later) {
			return pbs.ErrUnavailable.Because("reservation %s has no memory on node %s, and too little is free", id, host.Name)
		}
	}
	return nil
}

// mayStartOn is for a start that passes over the ledger's own check.
func (s *State) mayStartOn(job *pbs.Job, nodes []string) error {
	started := edit(job)
	started.State, started.Run = pbs.Running, s.newRun(job, nodes, s.counters.LastRun+1, s.now)
	return s.sparesReservations(nil, started, s.now)
}

// mayResume refuses a resumption that would break a reservation.
func (s *State) mayResume(job *pbs.Job) error {
	if len(s.calendar.reservations.byID) == 0 {
		return nil
	}
	resumed := edit(job)
	resumed.State, resumed.Run = pbs.Running, edit(job.Run)
	resumed.Run.Paused, resumed.Run.Suspension = job.Run.Paused+s.now.Since(job.Run.Suspension.Since), nil
	return s.sparesReservations(job, resumed, s.now)
}

// KeptByReservation reports whether a reservation, and not only a want of CPUs,
// keeps a suspended job from resuming. It is for a rehearsal.
func (s *State) KeptByReservation(job *pbs.Job) bool { return s.mayResume(job) != nil }

// maySuspend refuses to let the scheduler suspend a job inside a reservation,
// or one that would then keep its memory and GPUs into one.
func (s *State) maySuspend(job *pbs.Job, due pbs.Time) error {
	if len(s.calendar.reservations.byID) == 0 {
		return nil
	}
	if s.ReservationOf(job) != nil {
		return pbs.ErrBadState.Because("it is in a reservation")
	}
	suspended := edit(job)
	suspended.State, suspended.Run = pbs.Suspended, edit(job.Run)
	suspended.Run.Suspension = &pbs.Suspension{Since: s.now, By: pbs.ByScheduler, Due: due}
	return s.sparesReservations(job, suspended, LatestEnd(job))
}

// mayRetime refuses a longer walltime with which active jobs would break a reservation.
func (s *State) mayRetime(jobs []*pbs.Job, spec *pbs.Spec) error {
	for _, job := range jobs {
		if len(s.calendar.reservations.byID) == 0 || !runsHere(job) || s.ReservationOf(job) != nil {
			continue
		}
		retimed := edit(job)
		retimed.Spec = spec
		if err := s.sparesReservations(job, retimed, LatestEnd(job)); err != nil {
			return err
		}
		// Subjobs that each fit may not fit together.
		s.calendar.swap(job, retimed)
		defer s.calendar.swap(retimed, job)
	}
	return nil
}

// inTheWay finds a reservation but for which the search would succeed.
func (f *search) inTheWay() (first obstacle) {
	c := &f.state.calendar
	if len(c.reservations.byID) == 0 || f.Idle || f.Unbooked || f.inside != nil {
		return first
	}
	unbooked := *f
	unbooked.Unbooked = true
	nodes := unbooked.fit()
	if nodes == nil {
		return first
	}
	if short, _ := f.shortPool(); short != nil {
		return firstObstacle(first, c.reservations.drawingOn(&short.lane, c.pools), f.period, func(*Booking) bool { return true })
	}
	for _, node := range slices.Compact(nodes) {
		host := c.byName[node]
		first = firstObstacle(first, c.reservations.onNode[node], f.period, func(b *Booking) bool { return b.shareOf(host) != nil })
	}
	return first
}

// reservationNote ends the account of a shortage that has to do with a reservation.
func (f *search) reservationNote() string {
	server := f.state.config.Name
	if r := f.inside; r != nil {
		note := " in reservation " + r.ID.At(server)
		if f.request.Place.Exclusive && len(r.present().Whole) == 0 {
			note += ", which has no node to itself: leave out excl"
		}
		return note
	}
	first := f.inTheWay()
	switch {
	case first.booking == nil:
		return ""
	case f.Length != 0:
		return "; reservation " + first.ID.At(server) + " is in the way"
	case first.booking.From <= f.period.From:
		return fmt.Sprintf("; reservation %s holds resources until %s", first.ID.At(server), first.booking.To)
	case f.request.Walltime() == 0:
		return fmt.Sprintf("; without a walltime the job could run into reservation %s, which begins %s: give it one with qalter -l walltime", first.ID.At(server), first.booking.From)
	}
	return fmt.Sprintf("; with walltime=%s the job would run into reservation %s, which begins %s", f.request.Walltime(), first.ID.At(server), first.booking.From)
}

// barredByReservation says why a job's own reservation keeps it from starting.
func (s *State) barredByReservation(job *pbs.Job) string {
	switch r := s.ReservationOf(job); {
	case r == nil:
	case !r.Begun:
		return fmt.Sprintf("%sJob is waiting for its reservation %s, which begins %s", NotRunning, r.ID.At(s.config.Name), r.Next().From)
	case s.homeStopped(r):
		return fmt.Sprintf("%sQueue %s, to which reservation %s belongs, is not started", NotRunning, r.Home, r.ID.At(s.config.Name))
	}
	return ""
}

// homeStopped keeps an ordinary user's reservation from getting round qstop.
func (s *State) homeStopped(r *pbs.Reservation) bool {
	return r.Allowed && s.config.Defines(r.Home) && !s.config.Queue(r.Home).Started
}

// checkEntry is what a reservation asks of a job that is in its queue or comes to it.
func (s *State) checkEntry(job *pbs.Job) error {
	r := s.ReservationOf(job)
	if r == nil {
		return nil
	}
	id, request := r.ID.At(s.config.Name), job.Spec.Request
	if r.Over {
		return pbs.ErrQueueDisabled.Because("reservation %s is over", id).For("queue")
	}
	if job.Spec.Site != "" {
		return pbs.ErrQueueDenied.Because("a job in reservation %s cannot be meant for another site", id).For("queue")
	}
	var longest pbs.Duration
	for _, o := range r.Occurrences {
		longest = max(longest, o.Length())
	}
	asked := slices.ContainsFunc(job.Spec.Asked, func(ask pbs.Ask) bool { return ask.Name == pbs.ResWalltime })
	if asked && request.Walltime() > longest {
		return pbs.ErrResourceLimit.Because("walltime=%s, but reservation %s lasts %s", request.Walltime(), id, longest).For("Resource_List.walltime")
	}
	for _, want := range request.List {
		def, _ := s.config.Resource(want.Name)
		have, has := r.Spec.Request.List.Get(want.Name)
		if !def.Pooled() || want.Name == pbs.ResNodeCount || want.N <= have.N || !has && (borrowable(want.Name) || !def.PerChunk()) {
			continue
		}
		return pbs.ErrResourceLimit.Because("%s=%s, but reservation %s has %s", want.Name, want.Text, id, cmp.Or(have.Text, "none")).For("Resource_List." + want.Name)
	}
	return nil
}

// withHomeRules gives a reservation's queue the defaults and maxima of its home.
// The reservation's own length stands for those on walltime.
func (s *State) withHomeRules(queue *pbs.Queue) *pbs.Queue {
	if r := s.calendar.reservations.of(queue.Name); r != nil && s.config.Defines(r.Home) {
		home := s.config.Queue(r.Home)
		queue = edit(queue)
		queue.Defaults, queue.Max, queue.DefaultChunk = home.Defaults.Without(pbs.ResWalltime), home.Max.Without(pbs.ResWalltime), home.DefaultChunk
	}
	return queue
}

// checkAdmitted applies a reservation's access lists, and those of its home.
func (s *State) checkAdmitted(job *pbs.Job, queue *pbs.Queue) error {
	r, spec := s.calendar.reservations.of(queue.Name), job.Spec
	if r == nil {
		return nil
	}
	if !r.Admits(spec.Owner, spec.Host, spec.Group()) {
		return pbs.ErrUnauthorized.Because("reservation %s does not admit %s@%s with group %s: %s can allow that with pbs_ralter -U, -G or -H",
			r.ID.At(s.config.Name), spec.Owner, spec.Host, spec.Group(), r.Spec.Owner)
	}
	if r.Allowed && s.config.Defines(r.Home) {
		return s.checkAccess(job, s.config.Queue(r.Home), entry{via: []string{queue.Name}})
	}
	return nil
}
