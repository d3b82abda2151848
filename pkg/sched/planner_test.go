package sched_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

var (
	alice, bob = statetest.Alice, statetest.Bob

	textbook = []string{"policy=mlfq-strict", "quanta=16s,32s", "ageing=0"}
	guarded  = []string{"quanta=16s,32s", "ageing=0"}
)

func TestTheWorkedExample(t *testing.T) {
	for _, restart := range []bool{false, true} {
		w := newWorld(t, textbook, 1)
		w.add(alice, "A", 60)
		w.add(alice, "B", 10)
		for second := range 90 {
			if w.runUntil(second); second == 30 {
				w.add(alice, "C", 20)
			}
			if restart {
				w.restartPlanner()
			}
		}
		w.expectSchedule("A 0-16, B 16-26, A 26-30, C 30-46, A 46-74, C 74-78, A 78-90")
	}
}

func TestAWaitingJobRises(t *testing.T) {
	w := newWorld(t, []string{"policy=mlfq-strict", "quanta=10s", "ageing=25s"}, 1)
	w.add(alice, "long", 15)
	for i, name := range []string{"a", "b", "c", "d", "e"} {
		w.runUntil(5 + 9*i)
		w.add(bob, name, 9)
	}
	// It sinks at 10 and rises at 35, behind d but ahead of e.
	w.expectSchedule("long 0-10, a 10-19, b 19-28, c 28-37, d 37-46, long 46-51, e 51-60")
}

func TestTheCPUClockCountsOnlyMeasuredTime(t *testing.T) {
	w := newWorld(t, append(textbook, "quantum_clock=cpu"), 1)
	sleeper := w.add(alice, "sleeper", 1000)
	w.add(alice, "next", 5)
	w.runUntil(100)
	w.planner.Measure([]pbs.Sample{{Run: w.Get(sleeper).Run.ID, Usage: pbs.Usage{CPUTime: 15 * pbs.Second}}})
	w.runUntil(200)
	w.planner.Measure([]pbs.Sample{{Run: w.Get(sleeper).Run.ID, Usage: pbs.Usage{CPUTime: 16 * pbs.Second}}})
	w.expectSchedule("sleeper 0-200, next 200-205, sleeper 205-1005")
}

func TestWhoMaySuspendADemotedJobByDefault(t *testing.T) {
	for name, test := range map[string]struct {
		victim, newcomer []string
		measured         int64
		want             string
	}{
		"a short request":              {nil, []string{"-l walltime=48"}, 0, "SR"},
		"no walltime":                  {nil, nil, 0, "SR"},
		"half the victim's run":        {nil, []string{"-l walltime=50"}, 0, "SR"},
		"more than that":               {nil, []string{"-l walltime=51"}, 0, "RQ"},
		"both fit in memory":           {[]string{"-l mem=10gb"}, []string{"-l mem=6gb"}, 0, "SR"},
		"they do not":                  {[]string{"-l mem=10gb"}, []string{"-l mem=7gb"}, 0, "RQ"},
		"the victim outgrew its ask":   {[]string{"-l mem=1gb"}, []string{"-l mem=6gb"}, 11 << 30, "RQ"},
		"no mem and little room":       {nil, nil, 9 << 30, "RQ"},
		"the victim has a GPU":         {[]string{"-l ngpus=1"}, nil, 0, "RQ"},
		"the victim has its node":      {[]string{"-l select=1", "-l place=excl"}, nil, 0, "RQ"},
		"the newcomer wants the node":  {nil, []string{"-l select=1", "-l place=excl"}, 0, "RQ"},
		"the victim asked for a while": {[]string{"-l walltime=10000"}, []string{"-l walltime=10"}, 0, "SR"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, guarded, 1)
			w.Manage(pbs.Set, pbs.NodeObject, "n1", "resources_available.ngpus=1")
			victim := w.add(alice, "victim", 1000, test.victim...)
			w.runUntil(100)
			w.planner.Measure([]pbs.Sample{{Run: w.Get(victim).Run.ID, Usage: pbs.Usage{Mem: test.measured}}})
			newcomer := w.add(bob, "newcomer", 5, test.newcomer...)
			w.plan()
			w.Expect(test.want, victim, newcomer)
			w.runUntil(2000)
			if job := w.Get(victim); !job.Succeeded() || job.RunCount != 1 {
				t.Errorf("the victim did not finish its one run: %+v", job)
			}
		})
	}
}

func TestOnlyAShortRequestSuspendsSeveralJobs(t *testing.T) {
	w := newWorld(t, guarded, 2)
	a, b := w.add(alice, "a", 1000), w.add(alice, "b", 1000)
	w.runUntil(100)
	unknown := w.add(bob, "unknown", 5, "-l ncpus=2")
	w.plan()
	w.Expect("RRQ", a, b, unknown)
	short := w.add(bob, "short", 5, "-l ncpus=2", "-l walltime=10")
	w.plan()
	w.Expect("SSR", a, b, short)
}

func TestANewcomerIsFrozenWhenMemoryRunsShort(t *testing.T) {
	w := newWorld(t, guarded, 1)
	w.add(alice, "old", 200)
	w.runUntil(100)
	newcomer := w.add(bob, "new", 10)
	w.runUntil(103)
	w.planner.Measure([]pbs.Sample{{Run: w.Get(newcomer).Run.ID, Usage: pbs.Usage{Mem: 15 << 30}}})
	w.expectSchedule("old 0-100, new 100-103, old 103-203, new 203-210")
}

func TestTheStrictPolicyFreezesNobody(t *testing.T) {
	w := newWorld(t, textbook, 1)
	w.add(alice, "old", 200)
	w.runUntil(100)
	newcomer := w.add(bob, "new", 10)
	w.runUntil(103)
	w.planner.Measure([]pbs.Sample{{Run: w.Get(newcomer).Run.ID, Usage: pbs.Usage{Mem: 15 << 30}}})
	w.expectSchedule("old 0-100, new 100-110, old 110-210")
}

func TestRequestedAndMeasuredMemoryAddUp(t *testing.T) {
	w := newWorld(t, guarded, 2)
	booked, measured := w.add(alice, "booked", 1000, "-l mem=8gb"), w.add(alice, "measured", 1000)
	w.runUntil(100)
	w.planner.Measure([]pbs.Sample{{Run: w.Get(measured).Run.ID, Usage: pbs.Usage{Mem: 6 << 30}}})
	newcomer := w.add(bob, "newcomer", 5, "-l mem=4gb")
	w.plan()
	w.Expect("RRQ", booked, measured, newcomer)
}

func TestSuspendedJobsDoNotPileUp(t *testing.T) {
	w := newWorld(t, guarded, 1)
	for range 10 {
		w.add(alice, "job", 100)
	}
	for second := 0; second <= 1000; second += 7 {
		if w.runUntil(second); len(w.Host("n1").Jobs()) > 2 {
			t.Fatalf("%d jobs are on a node of one CPU", len(w.Host("n1").Jobs()))
		}
	}
}

func TestOrder(t *testing.T) {
	w := newWorld(t, []string{"quanta=1h", "fair_share=False"}, 1)
	w.Manage(pbs.Create, pbs.QueueObject, "urgent", "queue_type=Execution", "enabled=True", "started=True", "Priority=10")
	w.add(alice, "long", 1, "-l walltime=2:00:00")
	w.add(bob, "bob", 1)
	w.add(alice, "low", 1, "Priority=-5")
	w.add(alice, "high", 1, "Priority=1000", "-l mem=1gb")
	w.lengths[w.Accepted(w.Offer(bob, "urgent", "Job_Name=urgent")).Job.Seq] = pbs.Second
	w.expectSchedule("urgent 0-1, bob 1-2, high 2-3, long 3-4, low 4-5")
}

func TestAnArrayKeepsToItsLimitAndLetsOthersBy(t *testing.T) {
	w := newWorld(t, nil, 3)
	array := w.add(alice, "array", 10, "array_indices_submitted=1-1000000", "max_run_subjobs=2")
	other := w.add(alice, "other", 10)
	w.plan()
	w.Expect("RRQR", pbs.SubjobID(array.Seq, 1), pbs.SubjobID(array.Seq, 2), pbs.SubjobID(array.Seq, 3), other)
}

func TestAWideJobDoesNotStarve(t *testing.T) {
	w := newWorld(t, []string{"quanta=1h", "ageing=100s"}, 2)
	w.add(alice, "first", 5)
	w.runUntil(1)
	wide := w.add(bob, "wide", 10, "-l ncpus=2")
	w.add(alice, "stream", 10, "array_indices_submitted=1-1000")
	w.runUntil(120)
	w.Expect("F", wide)
}
