package sched_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

func TestAPromiseLendsTheTimeThatItCanSpare(t *testing.T) {
	newcomers := map[string]func(*world){
		"express": func(w *world) { w.addExpress(50, "-l walltime=100") },
		"short":   func(w *world) { w.add(bob, "short", 50, "-l walltime=100") },
	}
	for name, arrive := range newcomers {
		for deadline, want := range map[int]string{900_000: "U 0-4000, %s 4000-4050, U 4050-9050", 9200: "U 0-9000, %s 9000-9050"} {
			w := newWorld(t, nil, 1)
			id := w.promise(alice, "U", 9000, 9000, deadline)
			w.runUntil(4000)
			arrive(w)
			w.expectSchedule(fmt.Sprintf(want, name))
			if w.expectDeadline(id, "met"); w.Get(id).Promise.Warned {
				t.Errorf("a loan to the %s job put the deadline %d at risk", name, deadline)
			}
		}
	}
}

func TestAPromiseLendsNothingToAJobWithoutAWalltime(t *testing.T) {
	w := newWorld(t, nil, 1)
	w.promise(alice, "U", 9000, 9000, 90_000)
	w.runUntil(4000)
	w.addExpress(50)
	w.expectSchedule("U 0-9000, express 9000-9050")
}

func TestALatePlanIsRedoneWhenANodeReturns(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 1, 1)
	w.add(bob, "A", 100, "-l walltime=100")
	w.add(bob, "B", 900, "-l walltime=900")
	id := w.promise(alice, "U", 50, 50, 200)
	for _, step := range [][2]string{{"offline", "at risk"}, {"free", "promised"}} {
		w.Manage(pbs.Set, pbs.NodeObject, "n1", "state="+step[0])
		w.plan()
		w.expectDeadline(id, step[1])
	}
	w.add(bob, "C", 900, "-l walltime=900")
	w.expectSchedule("A 0-100, U 100-150, B 0-900, C 150-1050")
}

func TestARunningJobIsAtRiskOnlyWhileItsNodeIsAway(t *testing.T) {
	w := newWorld(t, nil, 1)
	id := w.promise(alice, "U", 100, 100, 200)
	w.plan()
	node := w.Host("n1").Node
	w.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n1"}})
	w.runUntil(30)
	w.expectDeadline(id, "at risk: its node n1")
	w.Do(&state.Command{NodeUp: &state.NodeUp{Name: "n1", Mom: node.Mom, Journal: node.Journal, Resources: node.Detected}})
	w.plan()
	w.expectDeadline(id, "promised")
}

func TestNoPromiseRestsOnAFailureOrAnotherProgram(t *testing.T) {
	w := newWorld(t, nil, 1)
	run := func(program string, status int) pbs.Duration {
		id := w.addProgram(alice, program, 1000, "-l walltime=3600")
		estimate := w.EstimateOn(w.Get(id), []string{"n1"})
		w.runUntil(int(w.Now.Since(second(0)).Seconds()) + 2)
		w.End(id, status)
		return estimate
	}
	for range 3 {
		run("quick", 0)
	}
	if estimate := run("model", 1); estimate != pbs.Hour {
		t.Errorf("runs of another program predict %s", estimate)
	}
	if estimate := run("model", 0); estimate != pbs.Hour {
		t.Errorf("a run that failed predicts %s", estimate)
	}
	if estimate := run("model", 0); estimate > 5*pbs.Second {
		t.Errorf("a run of 2 s predicts %s", estimate)
	}
}

func TestALaterStartIsNoFreeReservation(t *testing.T) {
	w := newWorld(t, nil, 4)
	later := fmt.Sprint("Execution_Time=", second(100).Unix())
	w.expectRefusal(w.ask(alice, "U", 1000, 1000, 2000, later, "-l ncpus=4").Refusal, "their share of promises")
	w.promise(alice, "U", 1000, 1000, 2000, later)
	if why := w.Shortage(w.Get(w.add(bob, "wide", 500, "-l walltime=500", "-l ncpus=4")), state.Fitting{}); !strings.Contains(why, "booked for a job with a deadline") {
		t.Errorf("a job that a promise keeps off idle CPUs is told %q", why)
	}
}

func TestARefusalNamesItsCause(t *testing.T) {
	w := newWorld(t, nil, 1)
	w.promise(alice, "U", 100, 100, 200)
	for deadline, cause := range map[int]string{-5: "has passed", 20: "predicted to take 00:00:50", 300: "their share of promises"} {
		w.expectRefusal(w.ask(alice, "V", 50, 50, deadline).Refusal, cause)
	}
}

func TestPromisesThatALimitHoldsBackKeepNoOtherOffIdleCPUs(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 4)
	w.Manage(pbs.Set, pbs.ServerObject, "", "max_run=[u:alice=1]")
	w.add(bob, "A", 5, "-l walltime=5", "-l ncpus=4")
	for range 40 {
		w.promise(alice, "limited", 10, 10, 90_000)
	}
	w.promise(bob, "first", 1, 1000, 90_000)
	paced := w.promise(bob, "paced", 1000, 1000, 90_000)
	if w.runUntil(6); w.Get(paced).State != pbs.Running {
		t.Errorf("%d CPUs idle, and a job waits with %+v", w.FreeCPUs(), w.Get(paced).Promise)
	}
}

func TestADeadlineIsNoResource(t *testing.T) {
	w := newWorld(t, nil, 1)
	w.expectRefusal(w.Offer(alice, "", "-l deadline=+60").Refusal, "write -W deadline=+60")
}

func TestPromisesThatLendAreKept(t *testing.T) {
	// In these, express jobs come to nodes that already have suspended ones.
	seeds := []uint64{66, 291}
	for seed := range *workloads {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 9))
		w := newWorld(t, []string{"quanta=20s,40s", "ageing=300s", "deadline_predictor=linear", "deadline_share=100"}, 4, 2)
		w.offTheWire = true
		var promised []pbs.JobID
		for now := 0; now < 3000; now += random.IntN(60) {
			w.runUntil(now)
			walltime, shape := 10+random.IntN(60), fmt.Sprintf("-l select=%d:ncpus=%d", pick(random, 1, 2), pick(random, 1, 2))
			switch random.IntN(4) {
			case 0:
				w.addExpress(walltime, shape, pick(random, fmt.Sprint("-l walltime=", walltime), "Priority=0"))
			case 1:
				w.add(bob, "plain", walltime, shape, pick(random, fmt.Sprint("-l walltime=", walltime), "Priority=0"))
			default:
				if outcome := w.ask(alice, "U", 4*walltime, 4*walltime, now+4*walltime+random.IntN(900), shape); outcome.Refusal == nil {
					promised = append(promised, outcome.Job)
				}
			}
		}
		w.runUntil(100_000)
		lent := 0
		for _, id := range promised {
			if job := w.Get(id); job.DeadlineState() != "met" {
				t.Errorf("seed %d: job %s, due at %s, has %+v and %+v", seed, id, job.Spec.Deadline, job.Promise, job.Run)
			} else if job.Run.Paused > 0 {
				lent++
			}
		}
		if seed == 0 && lent == 0 {
			t.Error("no promise lent anything, which proves nothing")
		}
	}
}

func TestASecondExpressJobLeavesAPromiseItsCPUs(t *testing.T) {
	w := newWorld(t, nil, 2)
	id := w.promise(alice, "U", 1000, 1000, 1300, "-l ncpus=2")
	w.runUntil(10)
	w.addExpress(100, "-l walltime=100")
	w.runUntil(20)
	w.addExpress(900, "-l walltime=900")
	w.runUntil(5000)
	w.expectDeadline(id, "met")
}
