package state

import (
	"iter"
	"sort"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// patientTries is how many openings Earliest tries one by one. Beyond them it
// strides, so a search costs a logarithmic number of fits and may miss a gap
// between bookings.
const patientTries = 8

// Earliest finds the first time, from fitting.From on, at which a job has room
// for its whole length, and the nodes. They are nil if those in service will
// never do.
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
	tries, stride := 0, 1
	for at := range s.calendar.openings(search.Now, search.period, job.Spec.Request.List.N(pbs.ResCPUs)) {
		if skipped = append(skipped, at); len(skipped) < stride {
			continue
		}
		if nodes := fitAt(at); nodes != nil && stride == 1 {
			return at, nodes
		} else if nodes != nil {
			break
		}
		if tries, skipped = tries+1, skipped[:0]; tries >= patientTries {
			stride *= 2
		}
	}
	return firstAmongSkipped()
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
