// Package workflow ranks tasks that wait for each other by their critical path,
// and plans them onto unequal machines by HEFT. It has no I/O and no clock.
package workflow

import "slices"

// Graph is the unfinished tasks of any number of workflows. A task's rank is the
// length of the longest path from its start to the end of its workflow.
type Graph[K comparable] struct {
	tasks map[K]*task[K]
	// stale tasks have a rank that is out of date, as may all before them.
	stale []*task[K]
	// debt is the work of ranking that changes have not yet paid for.
	debt int
	// doubts counts the calls of Doubt since all tasks were last measured.
	doubts int
}

type task[K comparable] struct {
	key K
	// The links to tasks that are gone are dropped when a list is next read in
	// full, so that a fan of n costs n steps to take apart.
	needs, feeds []link[K]
	// waitsFor counts the needs that are not gone.
	waitsFor int
	rank     float64
	// unranked counts the stale tasks that this one feeds, during a sweep.
	unranked    int
	stale, gone bool
}

type link[K comparable] struct {
	*task[K]
	transfer float64
}

// workPerChange is how many links a change of the graph pays to have ranked.
const workPerChange = 32

// Has reports whether the task is in the graph.
func (g *Graph[K]) Has(key K) bool { return g.tasks[key] != nil }

// Len is the number of tasks.
func (g *Graph[K]) Len() int { return len(g.tasks) }

// Add puts a task in, unless it is there.
func (g *Graph[K]) Add(key K) {
	if g.tasks == nil {
		g.tasks = map[K]*task[K]{}
	}
	if g.tasks[key] == nil {
		g.tasks[key] = &task[K]{key: key}
		g.touch(g.tasks[key])
	}
}

// Link makes a task wait for the end of another, whose output takes the transfer
// time to reach a different machine. It adds either task if need be.
func (g *Graph[K]) Link(first, then K, transfer float64) {
	g.Add(first)
	g.Add(then)
	a, b := g.tasks[first], g.tasks[then]
	a.feeds, b.needs = append(a.feeds, link[K]{b, transfer}), append(b.needs, link[K]{a, transfer})
	b.waitsFor++
	g.touch(a)
}

// Remove takes a task out, with its links.
func (g *Graph[K]) Remove(key K) {
	t := g.tasks[key]
	if t == nil {
		return
	}
	delete(g.tasks, key)
	for _, need := range t.needs {
		g.touch(need.task)
	}
	for _, fed := range t.feeds {
		fed.waitsFor--
	}
	t.gone, t.needs, t.feeds = true, nil, nil
}

// Remeasure says that a task's length has changed.
func (g *Graph[K]) Remeasure(key K) {
	if t := g.tasks[key]; t != nil {
		g.touch(t)
	}
}

// Doubt says that any task's length may have changed. A small graph is then
// measured again at the next sweep, and a large one once there have been doubts
// enough to pay for it.
func (g *Graph[K]) Doubt() {
	const small, tasksPerDoubt = 64, 4
	if g.doubts++; small+g.doubts*tasksPerDoubt >= len(g.tasks) {
		g.doubts, g.debt = 0, 0
		for _, t := range g.tasks {
			g.markStale(t)
		}
	}
}

func (g *Graph[K]) touch(t *task[K]) {
	g.debt = max(g.debt-workPerChange, 0)
	g.markStale(t)
}

func (g *Graph[K]) markStale(t *task[K]) {
	if !t.stale && !t.gone {
		t.stale, g.stale = true, append(g.stale, t)
	}
}

func prune[K comparable](links []link[K]) []link[K] {
	return slices.DeleteFunc(links, func(l link[K]) bool { return l.gone })
}

// Rank is the task's rank as of the last sweep, or 0.
func (g *Graph[K]) Rank(key K) float64 {
	if t := g.tasks[key]; t != nil {
		return t.rank
	}
	return 0
}

// Stale reports whether a sweep would change anything.
func (g *Graph[K]) Stale() bool { return len(g.stale) > 0 }

// Affordable reports whether the changes since the last sweep have paid for it.
// A link at the end of a chain changes every rank, so a sweep for each would cost
// n squared; sweeping only when affordable costs n.
func (g *Graph[K]) Affordable() bool { return g.debt == 0 }

// Sweep brings the ranks up to date, and tells of those that change. It visits
// only the changed tasks and those before them. Tasks in a cycle, which never
// run, keep their ranks, as do those before them.
func (g *Graph[K]) Sweep(length func(K) float64, changed func(key K, rank float64)) {
	g.debt = 0
	for at := 0; at < len(g.stale); at++ {
		t := g.stale[at]
		t.needs, t.feeds = prune(t.needs), prune(t.feeds)
		for _, need := range t.needs {
			need.unranked++
			g.markStale(need.task)
		}
		g.debt += 1 + len(t.needs) + len(t.feeds)
	}
	due := slices.DeleteFunc(slices.Clone(g.stale), func(t *task[K]) bool { return t.gone || t.unranked > 0 })
	for at := 0; at < len(due); at++ {
		t, after := due[at], 0.0
		for _, fed := range t.feeds {
			after = max(after, fed.transfer+fed.rank)
		}
		if rank := length(t.key) + after; rank != t.rank {
			t.rank = rank
			changed(t.key, rank)
		}
		for _, need := range t.needs {
			if need.unranked--; need.unranked == 0 {
				due = append(due, need.task)
			}
		}
	}
	for _, t := range g.stale {
		t.stale, t.unranked = false, 0
	}
	g.stale = nil
	// A small sweep is never worth putting off.
	g.debt = max(g.debt-8*workPerChange, 0)
}

// Feeds is how many tasks waited for this one directly at the last sweep.
func (g *Graph[K]) Feeds(key K) int {
	if t := g.tasks[key]; t != nil {
		return len(t.feeds)
	}
	return 0
}
