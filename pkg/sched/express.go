package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func (r *round) preemptOrder() string { return cmp.Or(r.settings.PreemptOrder, "S") }

// requeueFor stops the fewest and youngest rerunnable jobs that are in an
// express job's way. It reports whether room is being made.
func (r *round) requeueFor(c *candidate, job *pbs.Job) bool {
	leaving := map[pbs.RunID]bool{}
	fitting := state.Fitting{Gone: func(other *pbs.Job) bool { return other.Run.Ending() || leaving[other.Run.ID] }}
	if r.place(job, fitting) != nil {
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
	enough, _ := slices.BinarySearchFunc(victims, 0, func(last *pbs.Job, _ int) int {
		if leave(victims[:slices.Index(victims, last)+1]) != nil {
			return +1
		}
		return -1
	})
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
	return true
}
