package sched

import (
	"cmp"
	"math"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

const treeDegree = 16

// lineKey gathers waiting jobs of which, if the first cannot start, none can.
// A round therefore costs the number of lines, not of jobs.
type lineKey struct {
	class   state.Class
	account string
	// level is -1 for jobs that are still where they entered.
	level      int
	mayBeTried bool
	orderedAs  pbs.Size
	// inFlow is true for jobs that go by their critical paths.
	inFlow bool
}

// line is the waiting jobs of one key.
type line struct {
	key   lineKey
	owner *owner
	jobs  *btree.BTreeG[*pbs.Job]
	first *pbs.Job
	// The jobs agree in these.
	queue    *pbs.Queue
	cpus     int64
	walltime pbs.Duration
	kind     string
	// place is the line's index among its owner's.
	place int
	guess guess
}

// owner is a user with jobs in line.
type owner struct {
	name  string
	lines []*line
	place int
}

// ahead orders the jobs of one line. They have one owner, so qsub -p counts.
func ahead(a, b *pbs.Job) bool {
	return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), byTicket(a, b)) < 0
}

// byTicket puts a requeued subjob before those of its array that have not started.
func byTicket(a, b *pbs.Job) int {
	if a.Ticket != b.Ticket {
		return cmp.Compare(a.Ticket, b.Ticket)
	}
	rank := func(id pbs.JobID) int {
		if id.IsSubjob() {
			return id.Index()
		}
		return math.MaxInt
	}
	return cmp.Or(cmp.Compare(rank(a.ID), rank(b.ID)), a.ID.Compare(b.ID))
}

type lines struct {
	byKey  map[lineKey]*line
	byName map[string]*owner
	owners []*owner
	spare  *btree.FreeListG[*pbs.Job]
	paths  paths
	// byPath is false under the policies that are defined by their order.
	byPath bool
	// jobs counts the records in line, and withoutCPUs those that ask for none.
	jobs, withoutCPUs int
}

func newLines(paths paths, byPath bool) lines {
	return lines{paths: paths, byPath: byPath, byKey: map[lineKey]*line{}, byName: map[string]*owner{}, spare: btree.NewFreeListG[*pbs.Job](btree.DefaultFreeListSize)}
}

func (ls *lines) keyOf(job *pbs.Job) lineKey {
	key := lineKey{class: state.ClassOf(job), account: job.Spec.Account, level: -1, mayBeTried: mayBeTried(job)}
	// After qorder, the owner has said where the job stands.
	key.inFlow = ls.byPath && ls.paths[job.ID] > 0 && job.ListedAs == 0
	if job.OrderedAs != nil {
		key.orderedAs = *job.OrderedAs
	}
	if job.Level != nil {
		key.level = job.Level.Number
	}
	return key
}

func (ls *lines) add(job *pbs.Job, config *pbs.Config) {
	key := ls.keyOf(job)
	l := ls.byKey[key]
	if l == nil {
		o := ls.byName[job.Spec.User()]
		if o == nil {
			o = &owner{name: job.Spec.User(), place: len(ls.owners)}
			ls.byName[o.name], ls.owners = o, append(ls.owners, o)
		}
		request, less := job.Spec.Request, ahead
		if key.inFlow {
			less = ls.paths.ahead
		}
		l = &line{
			key: key, owner: o, place: len(o.lines), jobs: btree.NewWithFreeListG(treeDegree, less, ls.spare),
			queue: config.Queue(job.Queue), cpus: request.List.N(pbs.ResCPUs), walltime: request.Walltime(), kind: kindOf(job, config),
		}
		ls.byKey[key], o.lines = l, append(o.lines, l)
	}
	l.jobs.ReplaceOrInsert(job)
	l.first, _ = l.jobs.Min()
	ls.count(l, +1)
}

func (ls *lines) remove(job *pbs.Job) {
	l := ls.byKey[ls.keyOf(job)]
	l.jobs.Delete(job)
	ls.count(l, -1)
	if l.first, _ = l.jobs.Min(); l.first != nil {
		return
	}
	l.jobs.Clear(true)
	delete(ls.byKey, l.key)
	o := l.owner
	o.lines[len(o.lines)-1].place = l.place
	if o.lines = swapOut(o.lines, l.place); len(o.lines) == 0 {
		delete(ls.byName, o.name)
		ls.owners[len(ls.owners)-1].place = o.place
		ls.owners = swapOut(ls.owners, o.place)
	}
}

func (ls *lines) count(l *line, sign int) {
	if ls.jobs += sign; l.cpus == 0 {
		ls.withoutCPUs += sign
	}
}

// swapOut removes an item by moving the last into its place.
func swapOut[T any](list []*T, at int) []*T {
	last := len(list) - 1
	list[at] = list[last]
	list[last] = nil
	return list[:last]
}

// behind is the next job in the line, or nil.
func (l *line) behind(job *pbs.Job) (next *pbs.Job) {
	l.jobs.AscendGreaterOrEqual(job, func(other *pbs.Job) bool {
		if other.ID != job.ID {
			next = other
		}
		return next == nil
	})
	return next
}
