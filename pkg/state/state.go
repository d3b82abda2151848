// Package state is the cluster's state machine and its resource ledger:
// commands in, changes out.
//
// It runs under raft, so the same commands must give the same state on every
// server and at every replay: no I/O, no clock, no randomness, and no decision
// that depends on the order of a map.
//
// Every index is derived from the records, in one place (swap). Applying a
// command, loading from disk, mirroring and undoing all go through it, so
// recovery is no special case.
package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// History finds finished jobs. It must hold every job that has finished and
// has been neither forgotten nor passed by Counters.Horizon; it may hold older ones.
type History interface {
	// Finished returns the job with exactly that id, or nil.
	Finished(id pbs.JobID) *pbs.Job
}

// Counters is the part of the state that belongs to no record.
type Counters struct {
	NextJob    uint64    `json:"next_job"`
	LastRun    pbs.RunID `json:"last_run"`
	LastTicket uint64    `json:"last_ticket"`
	// LastCommand is the time of the latest command.
	LastCommand pbs.Time `json:"last_command"`
	// Horizon is the time before which finished jobs no longer exist.
	Horizon pbs.Time `json:"horizon"`
	// MendDue is when degraded reservations next seek other nodes, or 0.
	MendDue pbs.Time `json:"mend_due,omitzero"`
	// Receipts before FirstReceipt have expired.
	FirstReceipt uint64 `json:"first_receipt"`
	NextReceipt  uint64 `json:"next_receipt"`
}

// State is the unfinished jobs, the nodes and the settings of one cluster.
// It is not safe for concurrent use, but its methods that only read may run
// side by side.
type State struct {
	counters Counters
	config   *pbs.Config
	jobs     *btree.BTreeG[jobEntry]
	history  History
	receipts receipts
	past     past
	roster   *pbs.Roster
	members  map[string]*pbs.Member

	runs       map[pbs.RunID]*pbs.Job
	reordered  map[pbs.JobID]*pbs.Job
	counts     map[string]*pbs.StateCounts
	calendar   calendar
	meters     meters
	promises   promises
	wakeups    *btree.BTreeG[wakeup]
	conditions *btree.BTreeG[condition]
	unrouted   *btree.BTreeG[unroutedJob]
	federation federation

	// now and changes belong to the command being applied; settled counts the
	// job changes whose consequences have been drawn.
	now     pbs.Time
	changes Changes
	settled int
}

type jobEntry struct {
	id  pbs.JobID
	job *pbs.Job
}

const treeDegree = 32

// New is a state with no records and no name. A mirror needs no history.
func New(history History) *State {
	s := &State{
		config:     &pbs.Config{},
		calendar:   newCalendar(&pbs.Config{}),
		history:    history,
		promises:   newPromises(),
		federation: newFederation(),
		past:       newPast(),
		roster:     &pbs.Roster{},
		members:    map[string]*pbs.Member{},
		jobs:       btree.NewG(treeDegree, func(a, b jobEntry) bool { return a.id.Compare(b.id) < 0 }),
		runs:       map[pbs.RunID]*pbs.Job{},
		reordered:  map[pbs.JobID]*pbs.Job{},
		counts:     map[string]*pbs.StateCounts{},
		wakeups:    btree.NewG(treeDegree, wakeup.before),
		conditions: btree.NewG(treeDegree, condition.before),
		unrouted:   btree.NewG(treeDegree, unroutedJob.before),
	}
	s.meters.queueOf = s.calendar.homeOf
	return s
}

// Config is the present settings.
func (s *State) Config() *pbs.Config { return s.config }

// Counters is the present counters.
func (s *State) Counters() Counters { return s.counters }

// NextJobNumber is the sequence number that the next job will get.
func (s *State) NextJobNumber() uint64 {
	return max(s.counters.NextJob, s.config.Server.FirstJobNumber)
}

// Job returns the unfinished job with exactly that id, or nil.
func (s *State) Job(id pbs.JobID) *pbs.Job {
	entry, _ := s.jobs.Get(jobEntry{id: id})
	return entry.job
}

// Records is the number of unfinished jobs, arrays and started subjobs.
func (s *State) Records() int { return s.jobs.Len() }

// JobOf returns the job that the run belongs to, or nil once the run is over.
func (s *State) JobOf(run pbs.RunID) *pbs.Job { return s.runs[run] }

// JobsFrom yields the unfinished jobs in id order, starting at first. The
// state must not change meanwhile.
func (s *State) JobsFrom(first pbs.JobID) iter.Seq[*pbs.Job] {
	return func(yield func(*pbs.Job) bool) {
		s.jobs.AscendGreaterOrEqual(jobEntry{id: first}, func(entry jobEntry) bool { return yield(entry.job) })
	}
}

// Active yields the running and suspended jobs, in no order.
func (s *State) Active() iter.Seq[*pbs.Job] { return maps.Values(s.runs) }

// Reordered returns the jobs that qorder has moved, in the order of their places.
func (s *State) Reordered() []*pbs.Job {
	return slices.SortedFunc(maps.Values(s.reordered), func(a, b *pbs.Job) int { return cmp.Compare(a.ListedAs, b.ListedAs) })
}

// Counts counts the unfinished jobs of a queue.
func (s *State) Counts(queue string) pbs.StateCounts {
	if counts := s.counts[queue]; counts != nil {
		return *counts
	}
	return pbs.StateCounts{}
}

// swap replaces one record by another in every index. A nil or finished
// record is in none.
func (s *State) swap(old, job *pbs.Job) {
	old, job = unfinished(old), unfinished(job)
	if old != nil {
		s.index(old, -1)
	}
	if job != nil {
		s.jobs.ReplaceOrInsert(jobEntry{id: job.ID, job: job})
		s.index(job, +1)
	} else if old != nil {
		s.jobs.Delete(jobEntry{id: old.ID})
	}
	s.calendar.swap(old, job)
	s.indexConditions(old, job)
}

func unfinished(job *pbs.Job) *pbs.Job {
	if job == nil || job.State == pbs.Finished {
		return nil
	}
	return job
}

// index adds a record to the indexes (sign +1) or takes it out (-1).
func (s *State) index(job *pbs.Job, sign int) {
	s.count(job, sign)
	s.indexPromise(job, sign)
	s.indexInReservation(job, sign)
	s.meters.post(job, sign)
	s.federation.post(job, sign)
	if runsHere(job) {
		if delete(s.runs, job.Run.ID); sign > 0 {
			s.runs[job.Run.ID] = job
		}
	}
	if job.ListedAs != 0 {
		if delete(s.reordered, job.ID); sign > 0 {
			s.reordered[job.ID] = job
		}
	}
	if job.State == pbs.Waiting {
		toggle(s.wakeups, wakeup{due: job.Spec.NotBefore, job: job.ID}, sign)
	}
	if queue := s.config.Queue(job.Queue); queue != nil && queue.Type == pbs.RoutingQueue {
		toggle(s.unrouted, unroutedEntry(job), sign)
	}
}

func toggle[T any](tree *btree.BTreeG[T], item T, sign int) {
	if sign > 0 {
		tree.ReplaceOrInsert(item)
	} else {
		tree.Delete(item)
	}
}

func (s *State) count(job *pbs.Job, sign int) {
	if job.ID.IsSubjob() {
		return
	}
	counts := s.counts[job.Queue]
	if counts == nil {
		counts = new(pbs.StateCounts)
		s.counts[job.Queue] = counts
	}
	switch job.State {
	case pbs.Queued:
		counts.Queued += sign
	case pbs.Held:
		counts.Held += sign
	case pbs.Waiting:
		counts.Waiting += sign
	case pbs.Begun:
		counts.Begun += sign
	default:
		counts.Running += sign
	}
}
