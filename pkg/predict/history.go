package predict

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The bounds of one owner's history.
const (
	RecentRuns = 32
	// MaxTimings bounds the table of applications, of which one application may
	// take MaxNodes entries, so that an array over many nodes displaces little.
	MaxTimings = 96
	MaxNodes   = 16
	// Lifetime is how long a history outlasts its owner's last run.
	Lifetime = 180 * pbs.Day
)

// Run is a run that ended by itself.
type Run struct {
	Key
	// Node ran the script.
	Node string `json:"node"`
	// Time leaves out suspensions.
	Time  pbs.Duration `json:"time"`
	Ended pbs.Time     `json:"ended"`
	// Failed is true of a run that gave up, and so may not have done its work.
	Failed bool `json:"failed,omitzero"`
}

// Timing is how long an application takes on one node: a mean in which each
// run weighs as much as all before it.
type Timing struct {
	Application uint32       `json:"application"`
	CPUs        int64        `json:"cpus"`
	Node        string       `json:"node"`
	Time        pbs.Duration `json:"time"`
}

func (t *Timing) isFor(key Key) bool { return t.Application == key.Application && t.CPUs == key.CPUs }

// History is what is known of one owner's runs. A nil History knows nothing.
// Learn changes it in place, since a copy for each job would cost more than all
// the rest.
type History struct {
	Owner string `json:"owner"`
	// Learnt counts the runs ever added.
	Learnt uint64 `json:"learnt"`
	// Runs and Timings have the newest first.
	Runs    []Run    `json:"runs"`
	Timings []Timing `json:"timings"`
}

// Version changes whenever the content does.
func (h *History) Version() uint64 {
	if h == nil {
		return 0
	}
	return h.Learnt
}

// Recent is the latest runs, newest first. It holds until the next Learn, and
// the caller must not modify it.
func (h *History) Recent() []Run {
	if h == nil {
		return nil
	}
	return h.Runs
}

// Clone is a copy that Learn does not touch.
func (h *History) Clone() *History {
	if h == nil {
		return nil
	}
	return &History{Owner: h.Owner, Learnt: h.Learnt, Runs: slices.Clone(h.Runs), Timings: slices.Clone(h.Timings)}
}

// Learn adds a run.
func (h *History) Learn(run Run) {
	h.Learnt++
	h.Runs = pushFront(h.Runs, run, min(len(h.Runs), RecentRuns-1))
	timing := Timing{Application: run.Application, CPUs: run.CPUs, Node: run.Node, Time: run.Time}
	displaced, nodes := min(len(h.Timings), MaxTimings-1), 0
	for at := range h.Timings {
		old := &h.Timings[at]
		if !old.isFor(run.Key) {
			continue
		}
		if old.Node == run.Node {
			displaced, timing.Time = at, (old.Time+run.Time)/2
			break
		}
		if nodes++; nodes == MaxNodes {
			displaced = at
		}
	}
	h.Timings = pushFront(h.Timings, timing, displaced)
}

// pushFront puts an item first, and drops the one at displaced, which may be
// just past the end.
func pushFront[Item any](list []Item, item Item, displaced int) []Item {
	if displaced == len(list) {
		list = append(list, item)
	}
	copy(list[1:], list[:displaced])
	list[0] = item
	return list
}

// Predict is how long a job will run, if its owner has run anything.
func (h *History) Predict(spec *pbs.Spec) (pbs.Duration, bool) {
	prediction, _, known := h.Estimate(KeyOf(spec))
	return prediction, known
}

// Estimate is the mean of the two newest among the runs that are most like the
// job, but no more than its walltime, and how like it those are.
func (h *History) Estimate(key Key) (prediction pbs.Duration, likeness Likeness, known bool) {
	prediction, likeness, known = h.Work(key, nil)
	return key.bound(prediction), likeness, known
}

// Work is Estimate for an ordinary node, given the speeds of those where the runs
// were. It may exceed the walltime.
func (h *History) Work(key Key, speedOf SpeedOf) (work pbs.Duration, likeness Likeness, known bool) {
	if len(h.Recent()) == 0 {
		return 0, SameOwner, false
	}
	var best newestTwo
	for at := range h.Runs {
		run := &h.Runs[at]
		switch like := key.Likeness(run.Key); {
		case like > likeness:
			likeness, best = like, newestTwo{speedOf.work(run.Node, run.Time), 1}
		case like == likeness && best.count < 2:
			best.add(speedOf.work(run.Node, run.Time))
		}
	}
	if likeness < SameApplication {
		var older newestTwo
		for at := range h.Timings {
			if timing := &h.Timings[at]; timing.isFor(key) {
				older.add(speedOf.work(timing.Node, timing.Time))
			}
		}
		if older.count > 0 {
			likeness, best = SameApplication, older
		}
	}
	return best.sum / best.count, likeness, true
}

type newestTwo struct{ sum, count pbs.Duration }

func (n *newestTwo) add(time pbs.Duration) {
	if n.count < 2 {
		n.sum, n.count = n.sum+time, n.count+1
	}
}
