package sched

import (
	"container/heap"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// agenda hands out candidates in the order in which they are served. It has a
// list for each owner, and one for each suspended job. Both levels are heaps,
// since a round seldom needs more than the first few.
type agenda struct {
	lists lists
	// cells backs the lists, and is kept from round to round.
	cells []candidate
	heads []wishes
}

// wishes is one owner's candidates.
type wishes []candidate

func (w *wishes) Len() int           { return len(*w) }
func (w *wishes) Less(a, b int) bool { return byOwnersWish(&(*w)[a], &(*w)[b]) < 0 }
func (w *wishes) Swap(a, b int)      { (*w)[a], (*w)[b] = (*w)[b], (*w)[a] }
func (w *wishes) Push(item any)      { *w = append(slices.Clip(*w), item.(candidate)) }
func (w *wishes) Pop() any           { *w = (*w)[:len(*w)-1]; return nil }

type lists []*wishes

func (l *lists) Len() int           { return len(*l) }
func (l *lists) Less(a, b int) bool { return byStanding(&(*(*l)[a])[0], &(*(*l)[b])[0]) < 0 }
func (l *lists) Swap(a, b int)      { (*l)[a], (*l)[b] = (*l)[b], (*l)[a] }
func (l *lists) Push(item any)      { *l = append(*l, item.(*wishes)) }
func (l *lists) Pop() any           { *l = (*l)[:len(*l)-1]; return nil }

// draw fills the agenda with the first job of each line, and the suspended jobs.
func (a *agenda) draw(r *ranking, suspended []*pbs.Job) {
	a.cells = slices.Grow(a.cells[:0], len(r.lines.byKey)+len(suspended))
	a.heads = a.heads[:0]
	for _, o := range r.lines.owners {
		from := len(a.cells)
		for _, l := range o.lines {
			a.cells = append(a.cells, r.waiting(l, l.first))
		}
		a.heads = append(a.heads, a.cells[from:])
	}
	for _, job := range suspended {
		a.cells = append(a.cells, r.active(job))
		a.heads = append(a.heads, a.cells[len(a.cells)-1:])
	}
	a.lists = a.lists[:0]
	for i := range a.heads {
		a.lists = append(a.lists, &a.heads[i])
	}
	a.order()
}

func (a *agenda) order() {
	a.lists = slices.DeleteFunc(a.lists, func(own *wishes) bool { return len(*own) == 0 })
	for _, own := range a.lists {
		heap.Init(own)
	}
	heap.Init(&a.lists)
}

// first is the next to be served, or nil. It lasts until the agenda changes.
func (a *agenda) first() *candidate {
	if len(a.lists) == 0 {
		return nil
	}
	return &(*a.lists[0])[0]
}

// replace puts another candidate of the same owner in the place of the first.
func (a *agenda) replace(next candidate) {
	*a.first() = next
	heap.Fix(a.lists[0], 0)
	heap.Fix(&a.lists, 0)
}

// add puts a candidate on the agenda in a list of its own.
func (a *agenda) add(c candidate) { heap.Push(&a.lists, &wishes{c}) }

// drop takes the first out, and with it the rest of its line.
func (a *agenda) drop() {
	if heap.Pop(a.lists[0]); len(*a.lists[0]) == 0 {
		heap.Pop(&a.lists)
	} else {
		heap.Fix(&a.lists, 0)
	}
}

// any reports whether some candidate that is left passes a test.
func (a *agenda) any(test func(*candidate) bool) bool {
	for _, own := range a.lists {
		for i := range *own {
			if test(&(*own)[i]) {
				return true
			}
		}
	}
	return false
}

// keep drops the candidates that fail a test.
func (a *agenda) keep(test func(*candidate) bool) {
	for _, own := range a.lists {
		kept := 0
		for i := range *own {
			if test(&(*own)[i]) {
				(*own)[kept], kept = (*own)[i], kept+1
			}
		}
		*own = (*own)[:kept]
	}
	a.order()
}
