package sched

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

const treeDegree = 16

// lineKey gathers waiting jobs of which, if the first cannot start, none can.
// A round therefore costs the number of lines, not of jobs.
type lineKey struct {
	class state.Class
	level int
}

// waiter is a waiting job in its line.
type waiter struct {
	key lineKey
	job *pbs.Job
}

func (p *Planner) waiterFor(job *pbs.Job) waiter {
	return waiter{key: lineKey{class: state.ClassOf(job), level: p.level(job)}, job: job}
}

// ahead orders the jobs of one line. They have one owner, so qsub -p counts.
func ahead(a, b *pbs.Job) bool {
	return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), byTicket(a, b)) < 0
}

// byTicket puts a requeued subjob before those of its array that have not started.
func byTicket(a, b *pbs.Job) int {
	rank := func(id pbs.JobID) int {
		if id.IsSubjob() {
			return id.Index()
		}
		return math.MaxInt
	}
	return cmp.Or(cmp.Compare(a.Ticket, b.Ticket), cmp.Compare(rank(a.ID), rank(b.ID)), a.ID.Compare(b.ID))
}

type lines struct {
	byKey map[lineKey]*btree.BTreeG[*pbs.Job]
	spare *btree.FreeListG[*pbs.Job]
	// told is the reasons that the server has been given.
	told map[state.Class]string
}

func newLines(told map[state.Class]string) lines {
	return lines{byKey: map[lineKey]*btree.BTreeG[*pbs.Job]{}, spare: btree.NewFreeListG[*pbs.Job](btree.DefaultFreeListSize), told: told}
}

func (l *lines) toggle(w waiter, add bool) {
	line := l.byKey[w.key]
	switch {
	case add && line == nil:
		line = btree.NewWithFreeListG(treeDegree, ahead, l.spare)
		l.byKey[w.key] = line
		fallthrough
	case add:
		line.ReplaceOrInsert(w.job)
	default:
		if line.Delete(w.job); line.Len() == 0 {
			delete(l.byKey, w.key)
		}
	}
}

// behind is the next job in a waiter's line, or nil.
func (l *lines) behind(w waiter) (next *pbs.Job) {
	l.byKey[w.key].AscendGreaterOrEqual(w.job, func(job *pbs.Job) bool {
		if job.ID != w.job.ID {
			next = job
		}
		return next == nil
	})
	return next
}

// tell returns how the reasons differ from those told before.
func (l *lines) tell(reasons map[state.Class]string) []Reason {
	var news []Reason
	for _, class := range slices.Sorted(maps.Keys(l.told)) {
		if _, still := reasons[class]; !still {
			news = append(news, Reason{Class: pbs.Text(class)})
		}
	}
	for _, class := range slices.Sorted(maps.Keys(reasons)) {
		if reasons[class] != l.told[class] {
			news = append(news, Reason{Class: pbs.Text(class), Why: reasons[class]})
		}
	}
	l.told = reasons
	return news
}
