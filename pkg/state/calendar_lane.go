package state

import (
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// amounts has a number for each column of a lane.
type amounts []int64

func (a amounts) add(other amounts, times int64) {
	for column, amount := range other {
		a[column] += times * amount
	}
}

// raise lifts each amount to at least the other's, and reports whether any rose.
func (a amounts) raise(other amounts) (rose bool) {
	for column, amount := range other {
		if amount > a[column] {
			a[column], rose = amount, true
		}
	}
	return rose
}

// lane is the calendar of one thing that jobs use up: a node, or the pool of a
// queue or the server.
type lane struct {
	// used is what the stays take now.
	has, used amounts
	stays     []*stay
	// booked is a step function of time. It has no step that changes nothing.
	booked   *btree.BTreeG[step]
	bookings int
	// sole is what the only booking takes during soleFor, if that is known.
	sole    amounts
	soleFor pbs.Period
	idle    []*idleIndex
}

// step is what is booked from its time until the next step's.
type step struct {
	at     pbs.Time
	booked amounts
}

// stay is what an active job takes of one lane.
type stay struct {
	*tenancy
	lane *lane
	// now and later differ for a suspended job that is to get its CPUs back.
	now, later amounts
	cpus       int64
	// lent is the part of now that the job's reservation has booked.
	lent amounts
	// place is the stay's index in its lane.
	place int
}

func (l *lane) admit(s *stay) {
	s.lane, s.place = l, len(l.stays)
	l.stays = append(l.stays, s)
	l.used.add(s.now, +1)
}

func (s *stay) leave() {
	l, last := s.lane, len(s.lane.stays)-1
	l.stays[s.place], l.stays[last].place = l.stays[last], s.place
	l.stays[last], l.stays = nil, l.stays[:last]
	l.used.add(s.now, -1)
}

func (l *lane) hasBookings() bool { return l.booked != nil && l.booked.Len() > 0 }

// bookedAt is nil while nothing is booked.
func (l *lane) bookedAt(at pbs.Time) (booked amounts) {
	if l.sole != nil && at < l.soleFor.To {
		if at < l.soleFor.From {
			return nil
		}
		return l.sole
	}
	l.booked.DescendLessOrEqual(step{at: at}, func(s step) bool {
		booked = s.booked
		return false
	})
	return booked
}

// book adds amounts to a period (sign +1), or takes them off again (-1).
func (l *lane) book(period pbs.Period, takes amounts, sign int) {
	if l.booked == nil {
		l.booked = btree.NewG(treeDegree, func(a, b step) bool { return a.at < b.at })
	}
	defer l.refreshIdle(period)
	// A protected start is mostly a lane's only booking, and comes and goes with each round.
	l.bookings, l.sole = l.bookings+sign, nil
	switch {
	case l.bookings == 0:
		l.booked.Clear(true)
		return
	case l.bookings == 1 && sign > 0:
		cells := make(amounts, 2*len(takes))
		l.soleFor, l.sole = period, cells[:copy(cells, takes)]
		l.booked.ReplaceOrInsert(step{period.From, l.sole})
		l.booked.ReplaceOrInsert(step{period.To, cells[len(takes):]})
		return
	}
	ends := [2]pbs.Time{period.From, period.To}
	for _, at := range ends {
		booked := make(amounts, len(takes))
		copy(booked, l.bookedAt(at))
		l.booked.ReplaceOrInsert(step{at, booked})
	}
	l.booked.AscendRange(step{at: period.From}, step{at: period.To}, func(s step) bool {
		s.booked.add(takes, int64(sign))
		return true
	})
	for _, at := range ends {
		before, after := l.bookedAt(at-1), l.bookedAt(at)
		if slices.Equal(before, after) || before == nil && !slices.ContainsFunc(after, func(n int64) bool { return n != 0 }) {
			l.booked.Delete(step{at: at})
		}
	}
}

// freeAt sets free to what jobs leave of the lane at a time, bookings aside.
// A job that should have ended by now is taken to end at any moment.
func (l *lane) freeAt(at, now pbs.Time, free amounts) {
	copy(free, l.has)
	if at <= now {
		free.add(l.used, -1)
		return
	}
	for _, s := range l.stays {
		if s.until > at {
			free.add(s.later, -1)
		}
	}
}

// giveBack adds what some of the jobs take now.
func (l *lane) giveBack(gone func(*pbs.Job) bool, free amounts) {
	for _, s := range l.stays {
		if gone(s.job) {
			free.add(s.now, +1)
		}
	}
}

// deductBookings lowers what is free at the start of a period to the least that
// is free at any time in it. Jobs only end, so that is at some step.
func (l *lane) deductBookings(period pbs.Period, now pbs.Time, free amounts) {
	if !l.hasBookings() {
		return
	}
	atStart := l.bookedAt(period.From)
	if free.add(atStart, -1); period.From <= now {
		l.credit(atStart, free)
	}
	if l.sole != nil {
		if from := l.soleFor.From; period.From < from && from < period.To {
			l.lowerTo(step{from, l.sole}, now, free)
		}
		return
	}
	var peak amounts
	l.booked.AscendRange(step{at: period.From + 1}, step{at: period.To}, func(s step) bool {
		if peak == nil {
			peak = make(amounts, len(free))
		}
		// A step that books no more than an earlier one leaves at least as much.
		if peak.raise(s.booked) {
			l.lowerTo(s, now, free)
		}
		return true
	})
}

func (l *lane) lowerTo(s step, now pbs.Time, free amounts) {
	then := append(make(amounts, 0, 8), free...)
	l.freeAt(s.at, now, then)
	for column := range free {
		free[column] = min(free[column], then[column]-s.booked[column])
	}
}

// BookedDuring reports whether any of it is booked at some time in the period.
func (l *lane) BookedDuring(period pbs.Period) bool {
	if !l.hasBookings() {
		return false
	}
	if l.sole != nil {
		return period.From < l.soleFor.To && l.soleFor.From < period.To
	}
	booked := slices.ContainsFunc(l.bookedAt(period.From), func(n int64) bool { return n != 0 })
	l.booked.AscendRange(step{at: period.From + 1}, step{at: period.To}, func(step) bool {
		booked = true
		return false
	})
	return booked
}
