package sched

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// place finds nodes on which a job can start now.
func (r *round) place(job *pbs.Job, fitting state.Fitting) []string {
	return r.fitBest(job, fitting)
}

// preferBooked puts nodes that are booked for later first. A job that ends in
// time for them then leaves the others to jobs that do not.
func (r *round) preferBooked() {
	r.order = inTurns(r.order[:0], r.state.Hosts(), r.bookedLater)
}

func (r *round) bookedLater(host *state.Host) bool {
	return host.BookedDuring(pbs.Period{From: r.now, To: r.now.Add(100 * pbs.OpenEnded)})
}

// busiestFirst is the order for a start that lies ahead, which leaves idle
// nodes to others meanwhile.
func (p *Planner) busiestFirst() []*state.Host {
	p.spareOrder = inTurns(p.spareOrder[:0], p.state.Hosts(), func(host *state.Host) bool { return host.FreeCPUs() <= 0 }, (*state.Host).Busy)
	return p.spareOrder
}

// inTurns appends the hosts that pass the first test, then those that pass the
// second, and so on, and at last the rest.
func inTurns(sorted, hosts []*state.Host, tests ...func(*state.Host) bool) []*state.Host {
	sorted = append(sorted, hosts...)
	rest := sorted
	var failed []*state.Host
	for _, test := range tests {
		passed := 0
		failed = slices.Grow(failed[:0], len(rest))
		for _, host := range rest {
			if test(host) {
				rest[passed], passed = host, passed+1
			} else {
				failed = append(failed, host)
			}
		}
		rest = rest[passed:]
		copy(rest, failed)
	}
	return sorted
}
