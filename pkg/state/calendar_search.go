package state

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// patientTries is how many times Earliest tries one by one. Beyond them it
// strides, so a search costs a logarithmic number of fits, and may miss a gap
// between bookings for a job that needs several chunks on each of several nodes.
// Among lasting bookings the times are better chosen, and worth more patience.
const patientTries, patientTriesAmongBookings = 8, 64

// Earliest finds the first time, from fitting.From on, at which a job has room
// for its whole length, and the nodes. They are nil if those in service will
// never do. A reader, which sets fitting.Now, leaves no index for the next search.
func (s *State) Earliest(job *pbs.Job, fitting Fitting) (pbs.Time, []string) {
	search := s.newSearch(job, fitting)
	length := search.period.Length()
	fitAt := func(at pbs.Time) []string {
		search.period = pbs.Period{From: at, To: at.Add(length)}
		return search.fit()
	}
	var skipped []pbs.Time
	firstAmongSkipped := func() (pbs.Time, []string) {
		first := sort.Search(len(skipped), func(i int) bool { return fitAt(skipped[i]) != nil })
		if first == len(skipped) {
			return 0, nil
		}
		return skipped[first], fitAt(skipped[first])
	}
	tries, stride, patience := 0, 1, patientTries
	if s.calendar.ends.Len() > 0 {
		patience = patientTriesAmongBookings
	}
	for at := range search.candidates(fitting.Now == 0) {
		if skipped = append(skipped, at); len(skipped) < stride {
			continue
		}
		if nodes := fitAt(at); nodes != nil && stride == 1 {
			return at, nodes
		} else if nodes != nil {
			break
		}
		if tries, skipped = tries+1, skipped[:0]; tries >= patience {
			stride *= 2
		}
	}
	return firstAmongSkipped()
}

// candidates yields, in order, the times at which the search may succeed.
func (f *search) candidates(mayIndex bool) iter.Seq[pbs.Time] {
	c := &f.state.calendar
	openings := c.openings(f.Now, f.period, f.request.List.N(pbs.ResCPUs))
	if c.ends.Len() == 0 {
		return openings
	}
	return func(yield func(pbs.Time) bool) {
		gaps, at := f.newGapSearch(mayIndex), pbs.Time(0)
		for opening := range openings {
			for until := c.turnAfter(opening, f.Now); at < until; at = c.endAfter(at, until) {
				if at = gaps.first(max(at, opening)); at >= until {
					break
				}
				if !yield(at) {
					return
				}
			}
		}
	}
}

func (c *calendar) addEnd(at pbs.Time) turn {
	c.lastTurn++
	end := turn{at: at, serial: c.lastTurn}
	c.ends.ReplaceOrInsert(end)
	return end
}

// turnAfter is when the stretch of time that began with an opening ends.
func (c *calendar) turnAfter(opening, now pbs.Time) pbs.Time {
	if first, _ := c.turns.Min(); opening <= now && first.at <= now && first.at != 0 {
		// What is overdue may happen at any moment.
		return now + 1
	}
	return firstAfter(c.turns, opening, forever)
}

func (c *calendar) endAfter(at, latest pbs.Time) pbs.Time { return firstAfter(c.ends, at, latest) }

func firstAfter(turns *btree.BTreeG[turn], at, latest pbs.Time) pbs.Time {
	turns.AscendGreaterOrEqual(turn{at: at + 1}, func(t turn) bool {
		latest = min(latest, t.at)
		return false
	})
	return latest
}

// gapSearch leaps to the times at which enough nodes each have room for a chunk.
// It goes by one kind of chunk, so a fit must confirm what it finds.
type gapSearch struct {
	search
	length pbs.Duration
	demand demand
	// mayIndex is false for a reader, since others may run beside it.
	mayIndex bool
	// At least needed of the nodes must each hold so many chunks.
	needed int
	chunks int64
	gaps   []gap
	starts []pbs.Time
}

// gap is the last time at which a node was found to have room.
type gap struct {
	host *Host
	at   pbs.Time
}

func (f *search) newGapSearch(mayIndex bool) *gapSearch {
	g := &gapSearch{search: *f, length: f.period.Length(), chunks: 1, mayIndex: mayIndex}
	if f.Idle || f.Unbooked || f.SpareCPUs != nil || f.Gone != nil || f.inside != nil {
		return g
	}
	g.demand = slices.MaxFunc(f.demands, func(a, b demand) int {
		return cmp.Compare(a.takes[cpuColumn]*int64(a.Count), b.takes[cpuColumn]*int64(b.Count))
	})
	count, mostOnOne := int64(g.demand.Count), int64(1)
	if f.request.Place.Arrangement == pbs.Pack {
		g.chunks = count
	}
	g.gaps, g.taken, g.Idle = make([]gap, 0, len(f.Hosts)), nil, true
	for _, host := range f.Hosts {
		if room := g.room(host, &g.demand); room >= g.chunks && host.InService() {
			g.gaps, mostOnOne = append(g.gaps, gap{host: host}), max(mostOnOne, min(room, count))
		}
	}
	g.needed, g.Idle = int((count+mostOnOne-1)/mostOnOne), false
	return g
}

// first is a time, from the given one on, before which the job cannot start. No
// call may give an earlier time than the last.
func (g *gapSearch) first(from pbs.Time) pbs.Time {
	if g.needed == 0 {
		return from
	} else if g.needed > len(g.gaps) {
		return forever
	}
	c := &g.state.calendar
	for last := pbs.Time(-1); from != last && from < forever; {
		last, from = from, g.onNodes(from)
		for _, p := range c.pools {
			if drawn := p.drawnBy(g.job.Queue, g.request); drawn > 0 && from < forever {
				from = p.nextIdle(from, g.length, drawn, g.mayIndex)
			}
		}
	}
	return from
}

// onNodes is the first time by which enough nodes have each had a gap.
func (g *gapSearch) onNodes(from pbs.Time) pbs.Time {
	g.starts = slices.Grow(g.starts[:0], len(g.gaps))
	ready := 0
	for i := range g.gaps {
		known := &g.gaps[i]
		if known.at < from {
			known.at = g.onNode(known.host, from)
		}
		if known.at > from {
			g.starts = append(g.starts, known.at)
		} else if ready++; ready == g.needed {
			return from
		}
	}
	slices.Sort(g.starts)
	return g.starts[g.needed-ready-1]
}

// onNode is the first time, from the given one on, at which a node has room.
func (g *gapSearch) onNode(host *Host, from pbs.Time) pbs.Time {
	cpus := g.demand.takes[cpuColumn] * g.chunks
	if host.ExclusiveFor(g.request.Place) {
		cpus = host.CPUs()
	}
	for ; from < forever; from = host.changeAfter(from, g.Now) {
		if from = host.nextIdle(from, g.length, cpus, g.mayIndex); from == forever {
			break
		}
		if g.period = (pbs.Period{From: from, To: from.Add(g.length)}); g.room(host, &g.demand) >= g.chunks {
			return from
		}
	}
	return forever
}

// changeAfter is when a job next leaves the lane, or what is booked of it changes.
func (l *lane) changeAfter(at, now pbs.Time) pbs.Time {
	first := forever
	for _, s := range l.stays {
		if at <= now && (s.until <= now || !slices.Equal(s.now, s.later)) {
			return now + 1
		} else if s.until > at {
			first = min(first, s.until)
		}
	}
	if l.hasBookings() {
		l.booked.AscendGreaterOrEqual(step{at: at + 1}, func(s step) bool {
			first = min(first, s.at)
			return false
		})
	}
	return first
}

// openings yields, in order, the times from wanted.From on at which room is
// made, and from which that many CPUs may be free for the length of the period.
func (c *calendar) openings(now pbs.Time, wanted pbs.Period, cpus int64) iter.Seq[pbs.Time] {
	return func(yield func(pbs.Time) bool) {
		// pending has the openings that a later turn may still close.
		var pending []pbs.Time
		free, since, takings := c.freeCPUs, wanted.From, len(c.pencilled)
		// passTo ends the stretch of time that began at since.
		passTo := func(at pbs.Time) bool {
			if free < cpus {
				pending = nil
			} else {
				pending = append(pending, since)
			}
			for len(pending) > 0 && (takings == 0 || pending[0].Add(wanted.Length()) <= at) {
				if !yield(pending[0]) {
					return false
				}
				pending = pending[1:]
			}
			since = at
			return true
		}
		going := true
		c.turns.Ascend(func(t turn) bool {
			at := t.at
			if t.cpus > 0 {
				// What is overdue has not happened yet.
				at = max(at, now+1)
			}
			if at > since {
				going = passTo(at)
			}
			if free += t.cpus; t.cpus < 0 {
				takings--
			}
			return going
		})
		if takings = 0; going {
			passTo(since)
		}
	}
}
