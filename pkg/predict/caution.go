package predict

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// fewestRuns is how many runs of other applications it takes to say anything.
const fewestRuns = 3

// Spread is the times, on an ordinary node and in rising order, of the runs that
// are most like a job. Looser matches, down to the loosest, are added while there
// are fewer than wanted. Runs that failed do not count.
func (h *History) Spread(key Key, speedOf SpeedOf, wanted int, loosest Likeness) (works []pbs.Duration) {
	var counts [SameInputs + 1]int
	for at := range h.Recent() {
		if run := &h.Runs[at]; !run.Failed {
			counts[key.Likeness(run.Key)]++
		}
	}
	least, count := SameInputs, counts[SameInputs]
	telling := func() bool { return count >= fewestRuns || counts[SameInputs]+counts[SameApplication] > 0 }
	for ; least > loosest && (count < wanted || !telling()); count += counts[least] {
		least--
	}
	if !telling() {
		return nil
	}
	for at := range h.Recent() {
		if run := &h.Runs[at]; !run.Failed && key.Likeness(run.Key) >= least {
			works = append(works, speedOf.work(run.Node, run.Time))
		}
	}
	slices.Sort(works)
	return works
}

// Cautious is a time that the job will seldom outlast by much: the upper quartile
// of its spread, with a margin that shrinks as runs add up.
func Cautious(spread []pbs.Duration) pbs.Duration {
	upper := spread[len(spread)*3/4]
	return upper + upper/pbs.Duration(2*len(spread)) + pbs.Second
}
