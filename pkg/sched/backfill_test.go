package sched_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func size(cpus, seconds int) []string {
	return []string{fmt.Sprint("-l select=", cpus, ":ncpus=1"), fmt.Sprint("-l walltime=", seconds)}
}

func TestBackfillingPutsOffNoProtectedStart(t *testing.T) {
	for policy, want := range map[string]string{
		"fcfs": "first 0-100, wide 100-110, long 100-300, brief 110-160, longer 110-410",
		"easy": "brief 0-50, first 0-100, wide 100-110, long 0-200, longer 110-410",
	} {
		w := newWorld(t, []string{"policy=" + policy}, 2, 2, 1)
		w.add(alice, "first", 100, size(2, 100)...)
		w.add(bob, "wide", 10, size(4, 10)...)
		w.add(alice, "long", 200, size(1, 200)...)
		w.add(alice, "longer", 300, size(1, 300)...)
		w.add(alice, "brief", 50, size(1, 50)...)
		w.runUntil(1000)
		slices.Sort(w.stretches)
		if wanted := slices.Sorted(strings.SplitSeq(want, ", ")); !slices.Equal(w.stretches, wanted) {
			t.Errorf("under %s the schedule is %q, want %q", policy, w.stretches, wanted)
		}
	}
}

// A stream of small jobs never leaves the wide one room by chance.
func TestNoKindOfWideJobStarves(t *testing.T) {
	for _, policy := range []string{"mlfq", "mlfq-strict", "easy", "fcfs"} {
		for name, asks := range map[string][2][]string{
			"CPUs":        {{"-l ncpus=4", "-l walltime=10"}, {"-l walltime=10"}},
			"no walltime": {{"-l ncpus=4"}, nil},
			"memory":      {{"-l mem=16gb", "-l walltime=10"}, {"-l mem=1gb", "-l walltime=10"}},
			"the node":    {{"-l select=1", "-l place=excl", "-l walltime=10"}, {"-l walltime=10"}},
			"licences":    {{"-l licence=3", "-l walltime=10"}, {"-l licence=1", "-l walltime=10"}},
		} {
			w := newWorld(t, []string{"policy=" + policy, "quanta=1h", "ageing=50s", "fair_share=False"}, 4)
			w.offTheWire = true
			w.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
			w.Manage(pbs.Set, pbs.ServerObject, "", "resources_available.licence=3")
			var wide pbs.JobID
			for second := 0; second < 90; second += 3 {
				w.add(alice, "small", 10, asks[1]...)
				if w.runUntil(second); second == 9 {
					wide = w.add(bob, "wide", 10, asks[0]...)
				}
			}
			if w.Get(wide).Run == nil {
				t.Errorf("under %s, a job that wants %s starves", policy, name)
			}
		}
	}
}

func TestEachQueueHasAProtectedStart(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 2, 2)
	w.Manage(pbs.Create, pbs.QueueObject, "gpu", "queue_type=Execution", "enabled=True", "started=True")
	w.Manage(pbs.Set, pbs.NodeObject, "n2", "queue=gpu")
	for range 2 {
		w.lengths[w.Accepted(w.Offer(bob, "gpu", "Job_Name=gpu", "-l ncpus=2")).Job.Seq] = 1000 * pbs.Second
	}
	w.add(alice, "first", 10, size(1, 10)...)
	wide, later := w.add(alice, "wide", 10, size(2, 10)...), w.add(alice, "later", 100, size(1, 100)...)
	w.plan()
	w.Expect("QQ", wide, later)
}

func TestEstimatesAndPlaces(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 2)
	w.add(alice, "running", 100, size(2, 100)...)
	jobs := []pbs.JobID{
		w.add(bob, "a", 10, size(1, 50)...), w.add(alice, "b", 10, size(2, 10)...), w.add(bob, "c", 10, size(1, 50)...),
		w.add(bob, "endless", 10, "-l ncpus=2"), w.add(bob, "unknown", 10, size(2, 10)...), w.add(bob, "never", 10, size(3, 10)...),
	}
	w.plan()
	estimates := map[pbs.JobID]pbs.Estimate{}
	for estimate := range w.planner.Estimates(w.Now) {
		estimates[estimate.Job] = estimate
	}
	for at, want := range []int64{100, 150, 100, 160, 0, 0} {
		prospect := w.planner.Prospect(jobs[at], w.Now, estimates)
		if got := prospect.Start.Since(w.Now).Seconds(); got != want || prospect.Place != at+1 || prospect.Protected != (at == 0) {
			t.Errorf("job %d has %+v, and starts in %d s; want %d", at, prospect, got, want)
		}
	}
}

func TestExpressJobsPreempt(t *testing.T) {
	for _, test := range []struct{ order, memory, want string }{
		{"S", "1gb", "old 0-10, express 10-15, old 15-105"},
		{"S", "12gb", "old 0-100, express 100-105"},
		{"SR", "1gb", "old 0-10, express 10-15, old 15-105"},
		{"SR", "12gb", "old 0-10, express 10-15, old 15-115"},
		{"R", "1gb", "old 0-10, express 10-15, old 15-115"},
	} {
		w := newWorld(t, []string{"policy=easy", "preempt_order=" + test.order}, 1)
		w.Manage(pbs.Create, pbs.QueueObject, "now", "queue_type=Execution", "enabled=True", "started=True", "Priority=150")
		w.add(alice, "old", 100, "-l mem=8gb")
		w.runUntil(10)
		w.lengths[w.Accepted(w.Offer(bob, "now", "Job_Name=express", "-l mem="+test.memory)).Job.Seq] = 5 * pbs.Second
		w.expectSchedule(test.want)
	}
}

func TestAnExpressJobRequeuesOnlyWhatItMust(t *testing.T) {
	w := newWorld(t, []string{"preempt_order=R"}, 2, 2)
	w.Manage(pbs.Create, pbs.QueueObject, "now", "queue_type=Execution", "enabled=True", "started=True", "Priority=150")
	var jobs []pbs.JobID
	for _, rerunnable := range []string{"True", "True", "False", "True"} {
		jobs = append(jobs, w.add(alice, "old", 100, "Rerunable="+rerunnable))
		w.plan()
	}
	express := w.Accepted(w.Offer(bob, "now", "-l ncpus=2")).Job
	w.lengths[express.Seq] = 5 * pbs.Second
	w.runUntil(1)
	w.Expect("QQRRR", append(jobs, express)...)
}

func TestTrialRuns(t *testing.T) {
	w := newWorld(t, []string{"quanta=10s", "trial_run=5s"}, 1)
	w.add(alice, "old", 200, size(1, 200)...)
	w.runUntil(20)
	w.add(bob, "crash", 1, size(1, 1000)...)
	w.add(bob, "long", 100, size(1, 1000)...)
	w.add(bob, "precious", 1, append(size(1, 1000), "Rerunable=False")...)
	w.expectSchedule("old 0-20, crash 20-21, old 21-21, long 21-26, old 26-206, long 206-306, precious 306-307")
}

func TestABorrowerWithoutWalltimeTakesTurnsWithItsLender(t *testing.T) {
	w := newWorld(t, guarded, 1)
	w.add(alice, "old", 200)
	w.runUntil(100)
	w.add(bob, "new", 100)
	w.expectSchedule("old 0-100, new 100-148, old 148-196, new 196-244, old 244-296, new 296-300")
}

func TestHistorySetsTheLevel(t *testing.T) {
	w := newWorld(t, []string{"fair_share=False"}, 1)
	for range 3 {
		w.add(alice, "slow", 3000, size(1, 3600)...)
		w.add(bob, "quick", 10, size(1, 3600)...)
	}
	w.runUntil(10_000)
	slow, quick := w.add(alice, "slow", 3000, size(1, 3600)...), w.add(bob, "quick", 10, size(1, 3600)...)
	w.plan()
	w.Expect("QR", slow, quick)
}

func TestQorderSwapsJobsOfDifferentSizes(t *testing.T) {
	w := newWorld(t, nil, 1)
	long, short := w.add(alice, "long", 1, size(1, 7200)...), w.add(alice, "short", 1, size(1, 7000)...)
	w.Accepted(w.Act(alice, pbs.Action{Order: new(short.Ref())}, long))
	w.expectSchedule("long 0-1, short 1-2")
}

func TestAnOldBatchLeavesOthersAPlace(t *testing.T) {
	w := newWorld(t, []string{"quanta=1h", "ageing=100s"}, 4)
	w.offTheWire = true
	for range 200 {
		w.add(alice, "batch", 10, size(1, 10)...)
	}
	w.runUntil(155)
	newcomer := w.add(bob, "new", 10, size(1, 10)...)
	w.runUntil(160)
	w.Expect("R", newcomer)
}

// Jobs with walltimes, on nodes of several sizes, with nobody interfering.
func TestTheDefaultPolicyKeepsItsBounds(t *testing.T) {
	const ageing = 300 * pbs.Second
	suspensions := 0
	for seed := range *workloads {
		random := rand.New(rand.NewPCG(seed, 3))
		w := newWorld(t, []string{"quanta=16s,32s", "ageing=300s"}, 8, 4, 4, 1)
		w.offTheWire = true
		var ids []pbs.JobID
		for second := 0; second < 2000; second += random.IntN(50) {
			walltime := pick(random, 5, 20, 60, 200, 900)
			ids = append(ids, w.add(pick(random, alice, statetest.Admin), "job", 1+random.IntN(walltime), fmt.Sprint("-l walltime=", walltime),
				fmt.Sprintf("-l select=%d:ncpus=%d", pick(random, 1, 1, 2, 4), pick(random, 1, 1, 2, 4))))
			w.runUntil(second)
			checkBooks(w)
			for job := range w.Active() {
				if state.Resumable(job) {
					suspensions++
				}
			}
		}
		w.runUntil(1_000_000)
		for _, id := range ids {
			if job := w.Get(id); !job.Succeeded() || job.RunCount != 1 || job.Run.Paused > ageing {
				t.Fatalf("seed %d: job %s ran %d times: %+v, after %s", seed, id, job.RunCount, job.Run, job.Run.Started.Since(statetest.Epoch))
			}
		}
	}
	if suspensions == 0 {
		t.Error("no job was suspended")
	}
}
