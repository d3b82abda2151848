package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// history is all that the checker knows of a trial.
type history struct {
	Seed        uint64
	Submissions []submission
	Runs        []run
	Faults      []fault
	// Exits are those of daemons that nobody had killed.
	Exits []exit

	// The rest is read once the faults are over and the work is done.
	Jobs    map[string]record
	Nodes   []nodeState
	Servers []serverState
	// Outputs counts how often each job's id is in the output files, if there are any.
	Outputs map[string]int
}

// answer is what qsub said.
type answer string

const (
	acknowledged answer = "acknowledged"
	refused      answer = "refused"
	// unknown allows for both: there may be one job, or none.
	unknown answer = "unknown"
)

// The kinds of dependency.
const (
	afterOK    = "afterok"
	afterNotOK = "afternotok"
	afterAny   = "afterany"
)

// submission is one qsub. No two have the same Name.
type submission struct {
	Name          string
	CPUs          int
	Lasts         time.Duration
	Status        int
	NotRerunnable bool
	// Subjobs is 0 unless it is an array, whose indices begin with 1.
	Subjobs int
	// Depend is a kind of dependency, if any, and On the predecessor's id.
	Depend, On string

	Answer    answer
	ID        string
	Complaint string
}

// span includes both its ends.
type span struct{ From, To time.Time }

func (s span) meets(other span) bool { return !s.From.After(other.To) && !other.From.After(s.To) }

// run is one process of a job, by its own account.
type run struct {
	ID, Name, Node string
	// span goes from its first sign of life to its last.
	span
	// Busy leaves out the times when it was suspended.
	Busy      []span
	Completed bool
}

// fault is one that took effect. Its span ends when it has been undone.
type fault struct {
	Kind  faultKind
	Hosts []string
	span
}

type exit struct {
	Host, Program string
	At            time.Time
	// Crash is set for a panic or a data race, for which there is no excuse.
	Crash bool
}

// record is a job, an array or a subjob as qstat shows it.
type record struct {
	Name, State, Node, Comment string
	// Site is set if it ran at a peer.
	Site string
	// Status is nil if it never ran.
	Status   *int
	RunCount int
	// span is that of the last run, widened to whole seconds.
	span
}

type nodeState struct {
	Name, State  string
	CPUs, Booked int
}

type serverState struct {
	Name, Cluster string
	// Records has a digest of each record in the state file.
	Records map[string]string
	// Ends counts each job's E records in the accounting log.
	Ends map[string]int
}

// longestBeat is the longest silence of a witness that still counts as running.
const longestBeat = 120 * time.Millisecond

// parseRuns reads the witnesses' log. The runs are in the order of their starts.
func parseRuns(log string) ([]run, error) {
	type identity struct {
		start          int64
		node, id, name string
	}
	var runs []run
	places := map[identity]int{}
	for line := range strings.Lines(log) {
		var who identity
		var nanoseconds int64
		var what string
		if _, err := fmt.Sscan(line, &nanoseconds, &who.start, &who.node, &who.id, &who.name, &what); err != nil {
			return nil, fmt.Errorf("a job logged %q: %w", line, err)
		}
		at := time.Unix(0, nanoseconds)
		if _, seen := places[who]; !seen {
			places[who] = len(runs)
			runs = append(runs, run{ID: who.id, Name: who.name, Node: who.node, span: span{From: time.Unix(0, who.start)}})
		}
		r := &runs[places[who]]
		if r.Busy == nil || at.Sub(r.To) > longestBeat {
			r.Busy = append(r.Busy, span{From: at})
		}
		r.To, r.Busy[len(r.Busy)-1].To, r.Completed = at, at, what == "ends"
	}
	slices.SortStableFunc(runs, func(a, b run) int { return a.From.Compare(b.From) })
	return runs, nil
}

// totals is how much happened.
type totals struct {
	faults  map[faultKind]int
	answers map[answer]int
	// taken counts the unknown answers behind which there was a job.
	taken int
	// Subjobs count as jobs here.
	completed, dependents, subjobs, suspended, statusLost, abroad int
	// reruns counts the runs after a job's first, and repeats those of them that
	// followed a complete run. That is right only if a reboot destroyed its result.
	reruns, repeats int
}

func (h *history) totals() totals {
	c := newChecker(h)
	sum := totals{faults: map[faultKind]int{}, answers: map[answer]int{}}
	for _, f := range h.Faults {
		sum.faults[f.Kind]++
	}
	for _, s := range h.Submissions {
		sum.answers[s.Answer]++
		sum.taken += count(s.Answer == unknown && len(c.idsByName[s.Name]) > 0)
	}
	for id, runs := range c.runsByID {
		last := runs[len(runs)-1]
		sum.completed += count(last.Completed)
		sum.dependents += count(last.Completed && c.submissions[last.Name].Depend != "")
		sum.subjobs += count(last.Completed && parentOf(id) != id)
		sum.abroad += count(last.Completed && h.Jobs[id].Site != "")
		sum.statusLost += count(h.Jobs[id].lost())
		for i, r := range runs {
			sum.reruns += count(i > 0)
			sum.repeats += count(i > 0 && runs[i-1].Completed)
			sum.suspended += count(r.paused())
		}
	}
	return sum
}

// paused reports a silence that a busy machine hardly explains.
func (r run) paused() bool {
	for i := 1; i < len(r.Busy); i++ {
		if r.Busy[i].From.Sub(r.Busy[i-1].To) > time.Second {
			return true
		}
	}
	return false
}

func count(it bool) int {
	if it {
		return 1
	}
	return 0
}

func (t totals) String() string {
	var text strings.Builder
	for _, kind := range slices.Sorted(maps.Keys(t.faults)) {
		fmt.Fprintf(&text, "%5d %s\n", t.faults[kind], kind)
	}
	fmt.Fprintf(&text, "qsub: %d acknowledged, %d refused, %d unknown (%d of them taken)\n", t.answers[acknowledged], t.answers[refused], t.answers[unknown], t.taken)
	fmt.Fprintf(&text, "jobs: %d completed (%d subjobs, %d with a dependency, %d at peers), %d that ran but have their status lost\n", t.completed, t.subjobs, t.dependents, t.abroad, t.statusLost)
	fmt.Fprintf(&text, "runs: %d after a requeue (%d after a complete run), %d paused for over a second", t.reruns, t.repeats, t.suspended)
	return text.String()
}
