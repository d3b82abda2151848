package predict

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// Runs shorter than leastTelling show the noise of starting, not the node.
	leastTelling = 200 * pbs.Second / 1000
	// Any program's time is taken to vary by one part in noiseShare.
	noiseShare = 10

	// A node's pace is proven by at least leastSeen of its last mostSeen comparisons.
	leastSeen, mostSeen = 12, 16
	// SpeedNoise is the difference between nodes, in thousandths, that is put down to chance.
	SpeedNoise pbs.Speed = 150
)

// SpeedOf gives the speed of a node by name.
type SpeedOf func(node string) pbs.Speed

func (speedOf SpeedOf) work(node string, time pbs.Duration) pbs.Duration {
	if speedOf == nil {
		return time
	}
	return speedOf(node).Does(time)
}

// Affinity is how fast a program ran on a node, beyond what the node's speed explains.
type Affinity struct {
	Node  string
	Speed pbs.Speed
}

// Affinities has an entry for each node on which the program has run with these
// inputs, unless its runs are too short to tell. Differences no larger than
// those between its runs on one node count as none.
func (h *History) Affinities(key Key, speedOf SpeedOf) []Affinity {
	if h == nil || !slices.ContainsFunc(h.Timings, func(t Timing) bool { return t.isFor(key) && t.Time >= leastTelling }) {
		return nil
	}
	otherInputs := slices.ContainsFunc(h.Runs, func(run Run) bool { return run.Application == key.Application && run.Inputs != key.Inputs })
	var found []Affinity
	var works []pbs.Duration
	var scatter, repeats pbs.Duration
	for at := range h.Timings {
		timing := &h.Timings[at]
		if !timing.isFor(key) {
			continue
		}
		time := timing.Time
		switch runs := h.newestOn(key, timing.Node); {
		case len(runs) == 2:
			time = (runs[0] + runs[1]) / 2
			scatter, repeats = scatter+speedOf.work(timing.Node, slices.Max(runs)-time), repeats+1
		case len(runs) == 1:
			time = runs[0]
		case otherInputs:
			continue
		}
		found, works = append(found, Affinity{Node: timing.Node}), append(works, speedOf.work(timing.Node, time))
	}
	if len(found) == 0 {
		return nil
	}
	usual := Median(slices.Clone(works))
	for at, work := range works {
		found[at].Speed = pbs.OrdinarySpeed
		if max(work-usual, usual-work) > min(work, usual)/noiseShare+scatter/max(repeats, 1) {
			found[at].Speed = pbs.Ratio(usual, work)
		}
	}
	return found
}

func (r *Run) repeats(key Key) bool { return r.Inputs == key.Inputs && r.CPUs == key.CPUs }

// newestOn is the times of the last two runs with these inputs on a node.
func (h *History) newestOn(key Key, node string) (times []pbs.Duration) {
	for at := 0; at < len(h.Runs) && len(times) < 2; at++ {
		if run := &h.Runs[at]; run.repeats(key) && run.Node == node {
			times = append(times, run.Time)
		}
	}
	return times
}

// Compare sets the newest run against the last with the same inputs on each
// other node, if it has just moved. It tells how much faster its node was than speedOf says.
func (h *History) Compare(speedOf SpeedOf) (pbs.Speed, bool) {
	newest := &h.Runs[0]
	// A program that stays on one node would be set against the same old runs again and again.
	before := slices.IndexFunc(h.Runs[1:], func(run Run) bool { return run.repeats(newest.Key) })
	if newest.Time < 5*leastTelling || before < 0 || h.Runs[1+before].Node == newest.Node {
		return 0, false
	}
	var nodes []string
	var works []pbs.Duration
	for at := range h.Runs {
		if run := &h.Runs[at]; run.repeats(newest.Key) && !slices.Contains(nodes, run.Node) {
			nodes, works = append(nodes, run.Node), append(works, speedOf.work(run.Node, run.Time))
		}
	}
	own := works[0]
	return pbs.Ratio(Median(works), own), true
}

// Paced adds a comparison to a node's pace. A difference is proven only if all
// comparisons but one show it, which chance all but never brings about.
func Paced(pace pbs.Pace, seen pbs.Speed) pbs.Pace {
	pace = pbs.Pace{Seen: append(slices.Clone(pace.Seen[max(len(pace.Seen)+1-mostSeen, 0):]), seen)}
	if sorted := slices.Clone(pace.Seen); len(sorted) >= leastSeen {
		middle := Median(sorted)
		if sorted[1].Beyond(SpeedNoise) > pbs.OrdinarySpeed || sorted[len(sorted)-2].Beyond(SpeedNoise) < pbs.OrdinarySpeed {
			pace.Proven = middle
		}
	}
	return pace
}
