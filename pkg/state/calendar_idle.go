package state

import (
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// forever ends a lane's last idle period.
	forever pbs.Time = math.MaxInt64 / 2
	// A lane of at most shortLane steps is walked, which is quicker than an index.
	shortLane = 16
	// mostIdleIndexes bounds what a booking costs on one lane.
	mostIdleIndexes = 32
	// There are 1<<classBits classes to each doubling of length.
	classBits = 3
)

// idleIndex has the longest periods in which no more than some number of a lane's
// CPUs are booked. The first search for that number makes it, and bookings keep
// it up to date. It changes no answer, so servers need not agree on having one.
type idleIndex struct {
	mostBooked int64
	periods    *btree.BTreeG[pbs.Period]
	// classes has the same periods by their length, shortest first.
	classes []idleClass
}

type idleClass struct {
	periods *btree.BTreeG[pbs.Period]
	// first has no length while the class is empty.
	first pbs.Period
	// longest is an upper bound.
	longest pbs.Duration
}

func newPeriodTree() *btree.BTreeG[pbs.Period] {
	return btree.NewG(treeDegree, func(a, b pbs.Period) bool { return a.From < b.From })
}

// classOf never falls as the length grows. All that outlast any job share a class.
func classOf(length pbs.Duration) int {
	length = min(length, pbs.OpenEnded)
	shift := max(bits.Len64(uint64(length))-1-classBits, 0)
	return shift<<classBits + int(length>>shift)
}

func (x *idleIndex) add(period pbs.Period) {
	number := classOf(period.Length())
	if missing := number + 1 - len(x.classes); missing > 0 {
		x.classes = append(x.classes, make([]idleClass, missing)...)
	}
	class := &x.classes[number]
	if class.periods == nil {
		class.periods = newPeriodTree()
	}
	x.periods.ReplaceOrInsert(period)
	class.periods.ReplaceOrInsert(period)
	class.first, _ = class.periods.Min()
	class.longest = max(class.longest, period.Length())
}

func (x *idleIndex) remove(period pbs.Period) {
	class := &x.classes[classOf(period.Length())]
	x.periods.Delete(period)
	class.periods.Delete(period)
	if class.first, _ = class.periods.Min(); class.periods.Len() == 0 {
		class.longest = 0
	}
}

// latest is the last period that begins no later than a time.
func (x *idleIndex) latest(at pbs.Time) (period pbs.Period, found bool) {
	x.periods.DescendLessOrEqual(pbs.Period{From: at}, func(p pbs.Period) bool {
		period, found = p, true
		return false
	})
	return period, found
}

// refresh follows a change of the lane within a period.
func (x *idleIndex) refresh(l *lane, changed pbs.Period) {
	// What is idle just outside the change joins what is idle just inside.
	outer := changed
	for old, found := x.latest(changed.To); found && old.To >= changed.From; old, found = x.latest(changed.To) {
		outer = pbs.Period{From: min(outer.From, old.From), To: max(outer.To, old.To)}
		x.remove(old)
	}
	open := pbs.Period{From: outer.From, To: changed.From}
	join := func(next pbs.Period) {
		if next.From != open.To {
			if open.Length() > 0 {
				x.add(open)
			}
			open.From = next.From
		}
		open.To = next.To
	}
	for period := range l.idleIn(changed, x.mostBooked) {
		join(period)
	}
	if join(pbs.Period{From: changed.To, To: outer.To}); open.Length() > 0 {
		x.add(open)
	}
}

func (x *idleIndex) next(from pbs.Time, length pbs.Duration) pbs.Time {
	if present, found := x.latest(from); found && present.To >= from.Add(length) {
		return from
	}
	best := pbs.Period{From: forever, To: forever}
	for number := classOf(length); number < len(x.classes); number++ {
		switch class := &x.classes[number]; {
		case class.longest < length || class.first.From >= best.From:
		case class.first.From >= from && class.first.Length() >= length:
			best = class.first
		default:
			class.periods.AscendRange(pbs.Period{From: from}, best, func(period pbs.Period) bool {
				if period.Length() >= length {
					best = period
				}
				return period != best
			})
		}
	}
	return best.From
}

// idleIn yields the longest parts of a period in which at most so many CPUs are booked.
func (l *lane) idleIn(period pbs.Period, mostBooked int64) iter.Seq[pbs.Period] {
	idle := func(booked amounts) bool {
		return booked == nil || booked[cpuColumn] <= mostBooked && (len(booked) <= seatColumn || booked[seatColumn] < allSeats)
	}
	return func(yield func(pbs.Period) bool) {
		since, open, going := period.From, idle(l.bookedAt(period.From)), true
		l.booked.AscendRange(step{at: period.From + 1}, step{at: period.To}, func(s step) bool {
			if idle(s.booked) != open {
				going = !open || yield(pbs.Period{From: since, To: s.at})
				since, open = s.at, !open
			}
			return going
		})
		if going && open {
			yield(pbs.Period{From: since, To: period.To})
		}
	}
}

// nextIdle is the first time, from the given one on, at which bookings leave so
// many CPUs, or so much of a pool, for that long. It is forever if there is none.
func (l *lane) nextIdle(from pbs.Time, length pbs.Duration, cpus int64, mayIndex bool) pbs.Time {
	mostBooked := l.has[cpuColumn] - cpus
	indexed := slices.IndexFunc(l.idle, func(x *idleIndex) bool { return x.mostBooked == mostBooked })
	switch {
	case mostBooked < 0:
	case !l.hasBookings():
		return from
	case indexed >= 0:
		return l.idle[indexed].next(from, length)
	case l.booked.Len() > shortLane && mayIndex:
		return l.newIdleIndex(mostBooked).next(from, length)
	default:
		for period := range l.idleIn(pbs.Period{From: from, To: forever}, mostBooked) {
			if period.Length() >= length {
				return period.From
			}
		}
	}
	return forever
}

func (l *lane) newIdleIndex(mostBooked int64) *idleIndex {
	x := &idleIndex{mostBooked: mostBooked, periods: newPeriodTree()}
	x.refresh(l, pbs.Period{To: forever})
	l.idle = append(l.idle[max(len(l.idle)+1-mostIdleIndexes, 0):], x)
	return x
}

// refreshIdle follows a booking.
func (l *lane) refreshIdle(changed pbs.Period) {
	if l.booked.Len() <= shortLane/2 {
		l.idle = nil
	}
	for _, x := range l.idle {
		x.refresh(l, changed)
	}
}
