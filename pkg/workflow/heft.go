package workflow

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/mapping"
)

// Outlook is what a plan starts from. Its times count from the present.
type Outlook[K comparable] struct {
	// Ready is when each machine is done with what it runs.
	Ready []float64
	// Times is a task's expected time on each machine, or mapping.Forbidden.
	Times func(K) []float64
	// Started says where a task is and when it ends, if it has started. A machine
	// that is not in the outlook is -1.
	Started func(K) (Step[K], bool)
	// Ahead is how many tasks to plan that cannot start yet.
	Ahead int
}

// Step is a task's place in a plan.
type Step[K comparable] struct {
	Task       K
	Machine    int
	Start, End float64
}

// planning is a plan in the making.
type planning[K comparable] struct {
	Outlook[K]
	// open has the tasks all of whose needs are placed, the highest rank last.
	open   []*task[K]
	placed map[*task[K]]Step[K]
	// busy has each machine's steps in order of time.
	busy [][]Step[K]
}

// Plan is HEFT: it takes tasks by falling rank and puts each where it ends
// first, in a gap if one is long enough. It plans the tasks that can start now,
// and some of those that follow them or the running ones. Planning again from a
// fresh outlook whenever a machine falls free is what makes a workflow adapt.
// Tasks that no machine can run are left out.
func (g *Graph[K]) Plan(startable, running []K, outlook Outlook[K]) []Step[K] {
	p := planning[K]{Outlook: outlook, placed: map[*task[K]]Step[K]{}, busy: make([][]Step[K], len(outlook.Ready))}
	for _, key := range startable {
		p.push(cmp.Or(g.tasks[key], &task[K]{key: key}))
	}
	for _, key := range running {
		if t := g.tasks[key]; t != nil {
			p.openAfter(t)
		}
	}
	var steps []Step[K]
	for len(p.open) > 0 {
		t := p.open[len(p.open)-1]
		p.open = p.open[:len(p.open)-1]
		if step, possible := p.place(t); possible {
			steps = append(steps, step)
			p.openAfter(t)
		}
	}
	return steps
}

// unplanned marks a task that is open, or that no machine can run.
const unplanned = -2

func (p *planning[K]) push(t *task[K]) {
	at, _ := slices.BinarySearchFunc(p.open, t.rank, func(other *task[K], rank float64) int { return cmp.Compare(other.rank, rank) })
	p.open = slices.Insert(p.open, at, t)
	p.placed[t] = Step[K]{Machine: unplanned}
}

// widest bounds the links of one task that a plan follows.
const widest = 256

func (p *planning[K]) openAfter(t *task[K]) {
	for _, fed := range t.feeds[:min(len(t.feeds), widest)] {
		if _, seen := p.placed[fed.task]; seen || fed.gone || p.Ahead == 0 || fed.waitsFor > widest {
			continue
		}
		fed.needs = prune(fed.needs)
		_, started := p.Started(fed.key)
		if !started && !slices.ContainsFunc(fed.needs, func(need link[K]) bool { _, known := p.stepOf(need.task); return !known }) {
			p.Ahead--
			p.push(fed.task)
		}
	}
}

func (p *planning[K]) stepOf(t *task[K]) (Step[K], bool) {
	if step, seen := p.placed[t]; seen {
		return step, step.Machine != unplanned
	}
	return p.Started(t.key)
}

func (p *planning[K]) place(t *task[K]) (best Step[K], possible bool) {
	earliest := slices.Clone(p.Ready)
	t.needs = prune(t.needs)
	for _, need := range t.needs {
		from, known := p.stepOf(need.task)
		if !known {
			continue
		}
		for machine := range earliest {
			arrives := max(from.End, 0)
			if machine != from.Machine {
				arrives += need.transfer
			}
			earliest[machine] = max(earliest[machine], arrives)
		}
	}
	best = Step[K]{Task: t.key, End: mapping.Forbidden}
	bestGap := 0
	for machine, time := range p.Times(t.key) {
		if earliest[machine]+time >= best.End {
			continue
		}
		if start, gap := firstGap(p.busy[machine], earliest[machine], time); start+time < best.End {
			best.Machine, best.Start, best.End, bestGap = machine, start, start+time, gap
		}
	}
	if best.End == mapping.Forbidden {
		return best, false
	}
	p.placed[t], p.busy[best.Machine] = best, slices.Insert(p.busy[best.Machine], bestGap, best)
	return best, true
}

// firstGap finds when a task can start, and the number of the step it goes before.
func firstGap[K comparable](busy []Step[K], start, length float64) (float64, int) {
	for at, step := range busy {
		if start+length <= step.Start {
			return start, at
		}
		start = max(start, step.End)
	}
	return start, len(busy)
}
