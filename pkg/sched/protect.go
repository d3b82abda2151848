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

// The first overdue job is protected besides. So are further ones, lest one that
// waits for a rare resource hold up everybody's turn, but only if they want
// another kind of thing or its start is far off: each booking hinders borrowing.
const (
	overdueInAll    = 16
	overduePerOwner = 2
)

// protection is an overdue job's.
type protection struct {
	line  *line
	start pbs.Time
}

// kindOf is equal for jobs that differ only in how many CPUs and how much memory they want.
func kindOf(job *pbs.Job, config *pbs.Config) string {
	kind, request := job.Queue, job.Spec.Request
	for _, def := range config.Resources {
		if request.List.N(def.Name) > 0 {
			kind += " " + def.Name
		}
	}
	for _, chunk := range request.Chunks {
		for _, resource := range chunk.Resources {
			if resource.Name == pbs.ResGPUs && resource.N > 0 {
				kind += " " + resource.Name
			} else if !resource.Kind.Numeric() {
				kind += " " + resource.Name + "=" + resource.Text
			}
		}
	}
	return kind
}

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
	if c.rank == overdue && r.mayProtectOverdue(c.line) {
		return true
	}
	depth := cmp.Or(c.queue.BackfillDepth, r.state.Config().Server.BackfillDepth, 1)
	return r.protected[c.queue] < depth && (!r.strict() || c.rank == express)
}

func (r *round) mayProtectOverdue(l *line) bool {
	own := 0
	for _, other := range r.protectedOverdue {
		if other.line == l || other.line.kind == l.kind && other.start.Since(r.now) <= r.settings.Ageing {
			return false
		}
		if other.line.owner == l.owner {
			own++
		}
	}
	return own < overduePerOwner && len(r.protectedOverdue) < overdueInAll
}

// passOver deals with the first job on the agenda, which has found no room.
func (r *round) passOver(c *candidate, job *pbs.Job) {
	r.agenda.drop()
	if r.madeRoomFor == job || !r.deservesProtection(c) {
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
	r.pencilled = append(r.pencilled, *c)
	if r.protected == nil {
		r.protected = map[*pbs.Queue]int{}
	}
	if r.protected[c.queue]++; c.rank == overdue {
		r.protectedOverdue = append(r.protectedOverdue, protection{c.line, start})
	}
	r.holdups = append(r.holdups, Holdup{Job: c.job.ID, Start: start, Shape: job.Spec.Shape})
	return true
}

// earliest looks from just after the present, when suspended jobs count with
// the CPUs that they are due to get back.
func (r *ranking) earliest(job *pbs.Job, from pbs.Time) (pbs.Time, []string) {
	return r.state.Earliest(job, state.Fitting{From: max(from, r.now+1), Hosts: r.busiestFirst()})
}
