package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// candidate is the first job of a line, or a suspended job.
type candidate struct {
	waiter
	queuePriority int
}

// byStanding is the order between owners: queue, level, then arrival at the level.
func byStanding(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.queuePriority, a.queuePriority), cmp.Compare(a.key.level, b.key.level), byTicket(a.job, b.job))
}

// byOwnersWish is the order within one owner's jobs. An owner competes with the
// standing of the job that comes first here, so qsub -p can hold one's own jobs
// back but never gains on anyone else.
func byOwnersWish(a, b candidate) int {
	return cmp.Or(cmp.Compare(b.queuePriority, a.queuePriority), cmp.Compare(b.job.Spec.Priority, a.job.Spec.Priority), byStanding(a, b))
}

// agenda hands out candidates in the order in which they are served. It has a
// list for each owner, and one for each suspended job. All lists are sorted
// with the first to be served last.
type agenda struct {
	owners [][]candidate
}

func (p *Planner) candidateFor(w waiter) candidate {
	return candidate{waiter: w, queuePriority: p.state.Config().Queue(w.job.Queue).Priority}
}

func newAgenda(p *Planner) *agenda {
	a := &agenda{}
	byOwner := map[string][]candidate{}
	for key, line := range p.lines.byKey {
		first, _ := line.Min()
		byOwner[first.Spec.User()] = append(byOwner[first.Spec.User()], p.candidateFor(waiter{key, first}))
	}
	for _, own := range byOwner {
		slices.SortFunc(own, laterOwn)
		a.owners = append(a.owners, own)
	}
	for _, job := range p.suspended {
		a.owners = append(a.owners, []candidate{p.candidateFor(waiter{lineKey{level: p.level(job)}, job})})
	}
	slices.SortFunc(a.owners, laterOwner)
	return a
}

func laterOwn(a, b candidate) int     { return byOwnersWish(b, a) }
func laterOwner(a, b []candidate) int { return byStanding(b[len(b)-1], a[len(a)-1]) }

func insertSorted[T any](list []T, item T, order func(a, b T) int) []T {
	at, _ := slices.BinarySearchFunc(list, item, order)
	return slices.Insert(list, at, item)
}

// serve passes candidates to visit until it returns done or none is left. If
// visit returns a job, that one takes the candidate's place at the head of its line.
func (a *agenda) serve(visit func(candidate) (successor *pbs.Job, done bool)) {
	for len(a.owners) > 0 {
		own := a.owners[len(a.owners)-1]
		first := own[len(own)-1]
		a.owners, own = a.owners[:len(a.owners)-1], own[:len(own)-1]
		successor, done := visit(first)
		if done {
			return
		}
		if successor != nil {
			first.job = successor
			own = insertSorted(own, first, laterOwn)
		}
		if len(own) > 0 {
			a.owners = insertSorted(a.owners, own, laterOwner)
		}
	}
}
