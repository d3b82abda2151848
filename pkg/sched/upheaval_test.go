package sched_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// Settings, nodes and memory change under running jobs. The planner must come
// to rest each time, and every job must end.
func TestUpheaval(t *testing.T) {
	for seed := range *workloads {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 7))
			w := newWorld(t, []string{"quanta=5s,10s", "ageing=60s"}, 4, 4, 2)
			w.offTheWire = true
			for queue, priority := range []int{150, 10} {
				w.Manage(pbs.Create, pbs.QueueObject, []string{"express", "in"}[queue], "queue_type=Execution", "enabled=True", "started=True", fmt.Sprint("Priority=", priority))
			}
			w.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
			w.Manage(pbs.Set, pbs.ServerObject, "", "resources_available.licence=2")
			ids := []pbs.JobID{submitRandomly(w, random, nil)}
			for second := 0; second < 200; second += random.IntN(3) {
				if random.IntN(2) == 0 {
					ids = append(ids, submitRandomly(w, random, nil))
				} else {
					disturb(w, random, ids)
				}
				if seed%2 == 0 {
					fillMemory(w)
				}
				estimates := map[pbs.JobID]pbs.Estimate{}
				for estimate := range w.planner.Estimates(w.Now) {
					estimates[estimate.Job] = estimate
				}
				w.planner.Prospect(recent(w, random, ids), w.Now, estimates)
				w.runUntil(second)
			}
			for _, host := range w.Hosts() {
				w.Manage(pbs.Set, pbs.NodeObject, host.Name, "state=free")
			}
			w.Act(statetest.Admin, pbs.Action{Release: new(pbs.UserHold)}, ids...)
			w.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "resume"}}, ids...)
			w.runUntil(100_000)
			w.Do(&state.Command{})
			if left := slices.Collect(w.JobsFrom(pbs.JobID{})); len(left) > 0 {
				t.Fatalf("%d jobs never finished, such as %+v", len(left), left[0])
			}
		})
	}
}

func disturb(w *world, random *rand.Rand, ids []pbs.JobID) {
	switch random.IntN(8) {
	case 0, 1:
		w.Manage(pbs.Set, pbs.SchedObject, "", pick(random, "policy=mlfq", "policy=mlfq", "policy=mlfq-strict", "policy=easy", "policy=fcfs",
			"quanta=2s", "quanta=5s,10s,20s", "ageing=0", "ageing=10s", "suspension=False", "suspension=True", "trial_run=3s", "trial_run=0",
			"preempt_order=SR", "preempt_order=S", "fair_share=True", "quantum_clock=cpu", "quantum_clock=walltime", "preempt_queue_prio=10"))
	case 2:
		w.Manage(pbs.Set, pbs.ServerObject, "", pick(random,
			"max_run_soft=[u:PBS_GENERIC=2]", "max_run_res_soft.ncpus=[u:PBS_GENERIC=3]", "backfill_depth=3", "resources_available.licence=3"))
	case 3:
		w.Manage(pbs.Set, pbs.NodeObject, pick(random, w.Hosts()...).Name, pick(random, "state=offline", "state=free", "state=free"))
	default:
		actRandomly(w, random, ids)
	}
}

// fillMemory has every third job use nearly half of a node's.
func fillMemory(w *world) {
	for job := range w.Active() {
		if job.ID.Seq%3 == 0 {
			w.planner.Measure([]pbs.Sample{{Run: job.Run.ID, Usage: pbs.Usage{Mem: 7800 << 20}}})
		}
	}
}
