package sched_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

const (
	runLimit = 3
	licences = 2
)

var workloads = flag.Uint64("workloads", 10, "how many random workloads to run")

// Random users and operators keep the planner and the state machine busy.
func TestRandomWorkloads(t *testing.T) {
	for seed := range *workloads {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := runRandomly(t, seed)
			if left := slices.Collect(w.JobsFrom(pbs.JobID{})); len(left) > 0 {
				t.Fatalf("%d jobs never finished, such as %+v", len(left), left[0])
			}
		})
	}
}

func runRandomly(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 1))
	w := newWorld(t, []string{
		"policy=" + []string{"mlfq", "mlfq-strict", "easy", "mlfq", "fcfs"}[seed%5], "quanta=5s,10s", "ageing=60s",
		"trial_run=" + pick(random, "0", "0", "3s"), "preempt_order=" + pick(random, "S", "SR", "R"),
	}, 4, 4, 2)
	w.Manage(pbs.Create, pbs.QueueObject, "express", "queue_type=Execution", "enabled=True", "started=True", "Priority=150")
	if random.IntN(2) == 0 {
		w.Manage(pbs.Set, pbs.ServerObject, "", "max_run_soft=[u:alice=2]")
	}
	w.offTheWire = seed%8 != 3
	w.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
	w.Manage(pbs.Set, pbs.ServerObject, "", fmt.Sprint("resources_available.licence=", licences), fmt.Sprintf("max_run=[u:bob=%d]", runLimit))
	w.Manage(pbs.Set, pbs.QueueObject, "workq", "max_queued=[o:PBS_ALL=25]")
	w.Manage(pbs.Create, pbs.QueueObject, "in", "queue_type=Route", "enabled=True", "started=True", "route_destinations=workq")
	w.Manage(pbs.Set, pbs.ServerObject, "", "default_queue=in")
	var ids []pbs.JobID
	for second := 0; second < 200; second += random.IntN(4) {
		if len(ids) == 0 || random.IntN(2) == 0 {
			ids = append(ids, submitRandomly(w, random, ids))
		} else {
			actRandomly(w, random, ids)
		}
		// A planner keeps nothing of its own, and depends on no map's order.
		w.understudy = w.freshPlanner()
		w.runUntil(second)
		checkBooks(w)
	}
	checkReplay(w)
	w.Act(statetest.Admin, pbs.Action{Release: new(pbs.UserHold)}, ids...)
	w.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "resume"}}, ids...)
	w.runUntil(100_000)
	checkBooks(w)
	return w
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// recent picks one of the last few jobs, or one of its subjobs.
func recent(w *world, random *rand.Rand, ids []pbs.JobID) pbs.JobID {
	id := pick(random, ids[max(0, len(ids)-12):]...)
	if id.IsArray() && random.IntN(2) == 0 {
		return pbs.SubjobID(id.Seq, pick(random, slices.Collect(w.Get(id).Spec.Indices.All())...))
	}
	return id
}

func submitRandomly(w *world, random *rand.Rand, ids []pbs.JobID) pbs.JobID {
	settings := []string{
		fmt.Sprintf("-l select=%d:ncpus=%d:mem=%dgb", pick(random, 1, 1, 1, 2), pick(random, 1, 1, 2, 4), pick(random, 0, 1, 6)),
		"-l place=" + pick(random, "free", "free", "scatter", "scatter:excl"),
	}
	for _, option := range []string{pick(random, "-l walltime=4", "-l walltime=10"), "-l walltime=40", "-l licence=1", "array_indices_submitted=1-9:2", "Priority=5"} {
		if random.IntN(4) == 0 {
			settings = append(settings, option)
		}
	}
	if len(ids) > 0 && random.IntN(3) == 0 {
		settings = append(settings, fmt.Sprintf("depend=%s:%s", pick(random, "after", "afterok", "afterany", "afternotok"), recent(w, random, ids)))
	}
	return w.add(pick(random, alice, bob), fmt.Sprint("j", len(ids)), 1+random.IntN(30), settings...)
}

func actRandomly(w *world, random *rand.Rand, ids []pbs.JobID) {
	w.Act(statetest.Admin, pick(random,
		pbs.Action{Delete: &pbs.DeleteAction{Force: random.IntN(2) == 0}},
		pbs.Action{Rerun: &pbs.RerunAction{Force: random.IntN(2) == 0}},
		pbs.Action{Hold: new(pbs.UserHold)},
		pbs.Action{Release: new(pbs.UserHold)},
		pbs.Action{Signal: &pbs.SignalAction{Name: pick(random, "suspend", "resume")}},
		pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings(pick(random, "-l walltime=500", "Priority=9", "-l licence=2"))}},
		pbs.Action{Order: new(recent(w, random, ids).Ref())},
		pbs.Action{Move: new(pick(random, "in", "workq", "express"))},
	), recent(w, random, ids))
}

// checkBooks recounts from the jobs themselves what the ledger keeps by steps.
func checkBooks(w *world) {
	cpus, memory := map[string]int64{}, map[string]int64{}
	var bobs, licensed int64
	for job := range w.JobsFrom(pbs.JobID{}) {
		checkRecord(w, job)
		if !job.State.Active() {
			continue
		}
		licensed += job.Spec.Request.List.N("licence")
		if job.Spec.Owner == bob.User {
			bobs++
		}
		for number, chunk := range job.Spec.Request.EachChunk() {
			node := job.Run.Slots[number].Node
			if memory[node] += chunk.N(pbs.ResMem); job.State == pbs.Running {
				cpus[node] += chunk.N(pbs.ResCPUs)
			}
			if job.Run.Exclusive && len(w.Host(node).Jobs()) > 1 {
				w.T.Fatalf("%s shares its exclusive node", job.ID)
			}
		}
	}
	if bobs > runLimit || licensed > licences {
		w.T.Fatalf("bob runs %d jobs, and %d licences are out", bobs, licensed)
	}
	for _, host := range w.Hosts() {
		used, mem := cpus[host.Name], memory[host.Name]
		if used != host.Used(pbs.ResCPUs) || used > host.CPUs() || mem != host.Used(pbs.ResMem) || mem > host.Has.N(pbs.ResMem) {
			w.T.Fatalf("%s holds %d CPUs and %d bytes, and its ledger says %d and %d", host.Name, used, mem, host.Used(pbs.ResCPUs), host.Used(pbs.ResMem))
		}
	}
}

func checkRecord(w *world, job *pbs.Job) {
	if array := job.Array; array != nil && array.Queued()+array.Active+array.Ended() != job.Spec.Indices.Count() {
		w.T.Fatalf("%s has lost count of its subjobs: %+v", job.ID, array)
	}
	if job.Unmet != 0 && job.Unmet != len(w.Awaited(job)) {
		w.T.Fatalf("%s counts %d unmet conditions, but waits for %v", job.ID, job.Unmet, w.Awaited(job))
	}
}

// checkReplay applies the same log to another server.
func checkReplay(w *world) {
	replica := statetest.Empty(w.T)
	for _, command := range w.Log {
		replica.Do(command)
	}
	encode := func(s *state.State) string {
		encoded, err := json.Marshal(s.Dump())
		if err != nil {
			w.T.Fatal(err)
		}
		return string(encoded)
	}
	if encode(replica.State) != encode(w.State) {
		w.T.Fatal("the same log gave another state")
	}
}
