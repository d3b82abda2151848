package sched

import (
	"cmp"
	"slices"
	"sort"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func (r *round) preemptOrder() string { return cmp.Or(r.settings.PreemptOrder, "S") }

// requeueFor stops the fewest and youngest rerunnable jobs that are in an
// express job's way. It reports whether room is being made.
func (r *round) requeueFor(c *candidate, job *pbs.Job) bool {
	leaving := map[pbs.RunID]bool{}
	fitting := state.Fitting{Gone: func(other *pbs.Job) bool { return other.Run.Ending() || leaving[other.Run.ID] }}
	if nodes := r.place(job, fitting); nodes != nil {
		r.keepRoom(job, nodes)
		return true
	}
	victims := slices.DeleteFunc(slices.Collect(r.state.Active()), func(other *pbs.Job) bool {
		return other.Run.Ending() || !state.Rerunnable(other) || r.state.ReservationOf(other) != nil || r.active(other).rank == express
	})
	slices.SortFunc(victims, func(a, b *pbs.Job) int { return cmp.Compare(b.Run.ID, a.Run.ID) })
	leave := func(jobs []*pbs.Job) []string {
		clear(leaving)
		for _, victim := range jobs {
			leaving[victim.Run.ID] = true
		}
		return r.place(job, fitting)
	}
	enough := sort.Search(len(victims), func(last int) bool { return leave(victims[:last+1]) != nil })
	if enough == len(victims) {
		return false
	}
	victims = victims[:enough+1]
	fitting.Hosts = nil
	for _, n := range r.needsOf(job, leave(victims)) {
		fitting.Hosts = append(fitting.Hosts, n.host)
	}
	// The oldest get the first chance to stay.
	for _, victim := range slices.Backward(victims) {
		if leaving[victim.Run.ID] = false; r.state.Fit(job, fitting) == nil {
			leaving[victim.Run.ID] = true
			r.take(state.Step{Kind: state.RequeueJob, Job: victim.ID, Reason: "express job " + job.ID.At(r.config.Name) + " in queue " + c.queue.Name + " needs its place"})
		}
	}
	r.keepRoom(job, r.state.Fit(job, fitting))
	return true
}

// keepRoom keeps others out of the place that victims leave one by one.
func (r *round) keepRoom(job *pbs.Job, nodes []string) {
	r.state.Pencil(job, nodes, pbs.Period{From: r.now, To: r.now.Add(job.Spec.Request.Longest())})
	r.madeRoomFor = job
	r.holdups = append(r.holdups, Holdup{Job: job.ID, Start: r.now})
}
