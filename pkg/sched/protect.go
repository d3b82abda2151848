package sched

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// The first job of each queue that finds no room gets a protected start: its
// nodes are pencilled into the calendar for the earliest time at which the
// walltimes of running jobs leave room. Jobs behind it may then use whatever
// does not touch that booking. Each round works this out afresh.

// overdueDepth is how many overdue jobs are protected. There may be more than
// one, so that a job which waits for a rare resource holds up no other's turn.
const overdueDepth = 4

// Holdup is a job for whose sake others wait, though there is room for them.
type Holdup struct {
	Job pbs.JobID `json:"job"`
	// Start is 0 for a suspended job.
	Start pbs.Time `json:"start,omitzero"`
	// Shape is the one that a flexible job waits for.
	Shape int `json:"shape,omitzero"`
	// Prefers, if set, is a busy node that the job itself waits for. It holds up no other.
	Prefers string `json:"prefers,omitzero"`
}

func (r *round) deservesProtection(c *candidate) bool {
	if c.line == nil || c.queue.Reserved {
		return false
	}
	if c.rank == overdue && r.protectedOverdue < overdueDepth {
		return true
	}
	depth := cmp.Or(c.queue.BackfillDepth, r.state.Config().Server.BackfillDepth, 1)
	return r.protected[c.queue] < depth && (!r.strict() || c.rank == express)
}

// passOver deals with the first job on the agenda, which has found no room.
func (r *round) passOver(c *candidate, job *pbs.Job) {
	r.agenda.drop()
	if !r.deservesProtection(c) {
		return
	}
	// A booking matters only to jobs that could start otherwise.
	if !r.protectAll && !r.agenda.any(r.mightStart) {
		r.agenda.keep(func(*candidate) bool { return false })
		return
	}
	if r.startThosePutOff(); !r.protect(c, job) {
		return
	}
	closed := r.settings.Policy == pbs.FCFS
	r.agenda.keep(func(other *candidate) bool {
		barred := closed && other.queue == c.queue && other.line != nil
		return !barred && (r.mightStart(other) || r.deservesProtection(other))
	})
	if behind := c.line.behind(c.job); behind != nil && !closed && r.deservesProtection(c) {
		r.agenda.add(r.waiting(c.line, behind))
	}
}

// protect reports false for a job that the nodes in service will never hold.
func (r *round) protect(c *candidate, job *pbs.Job) bool {
	start, nodes := r.earliest(job, r.now)
	if nodes == nil {
		return false
	}
	r.state.Pencil(job, nodes, pbs.Period{From: start, To: start.Add(job.Spec.Request.Longest())})
	r.preferBooked()
	if r.protected == nil {
		r.protected = map[*pbs.Queue]int{}
	}
	if r.protected[c.queue]++; c.rank == overdue {
		r.protectedOverdue++
	}
	r.holdups = append(r.holdups, Holdup{Job: c.job.ID, Start: start, Shape: job.Spec.Shape})
	return true
}

func (p *Planner) earliest(job *pbs.Job, from pbs.Time) (pbs.Time, []string) {
	return p.state.Earliest(job, state.Fitting{From: from, Hosts: p.busiestFirst()})
}
