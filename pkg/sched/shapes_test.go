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

// ranAs is a job's CPUs, nodes and start, as "4 n1,n1 at 0".
func (w *world) ranAs(id pbs.JobID) string {
	job := w.Get(id)
	if job.Run == nil {
		return "waiting"
	}
	return fmt.Sprintf("%d %s at %d", job.Spec.Request.List.N(pbs.ResCPUs), strings.Join(job.Run.Nodes(), ","), job.Run.Started.Since(statetest.Epoch).Seconds())
}

func TestTheShapeThatAJobGets(t *testing.T) {
	// busy has two CPUs of n1 taken for so long.
	busy := func(seconds int) func(*world) {
		return func(w *world) {
			w.add(statetest.Bob, "other", seconds, "-l select=1:ncpus=2:vnode=n1", fmt.Sprint("-l walltime=", seconds))
			w.plan()
		}
	}
	// timed has the program run at 1, 2 and 4 CPUs, by second 10,000.
	timed := func(seconds ...int) func(*world) {
		return func(w *world) {
			for i, length := range seconds {
				w.add(statetest.Alice, "flexible", length, fmt.Sprint("-l ncpus=", 1<<i))
			}
			w.runUntil(10_000)
		}
	}
	hour := "-l walltime=1:00:00"
	for _, c := range []struct {
		name     string
		nodes    []int
		before   func(*world)
		settings []string
		want     string
	}{
		{"wide when that is free", []int{4}, nil, []string{"-l ncpus=1-4", hour}, "4 n1 at 0"},
		{"wide without a walltime", []int{4}, nil, []string{"-l ncpus=1-4"}, "4 n1 at 0"},
		{"narrow now rather than wide later", []int{4}, busy(7200), []string{"-l ncpus=2-4", hour}, "2 n1 at 0"},
		{"wide soon rather than narrow now", []int{4}, busy(60), []string{"-l ncpus=2-4", hour}, "4 n1 at 60"},
		{"least", []int{4}, nil, []string{"-l ncpus=1-4", hour, "objective=least"}, "1 n1 at 0"},
		{"least waits for a wide shape that is cheaper", []int{4}, busy(7200), []string{"-l select=2|4", "-l walltime=3000|1000", "objective=least"}, "4 n1,n1,n1,n1 at 7200"},
		{"walltimes say that wide is slower", []int{4}, nil, []string{"-l select=1|4", "-l walltime=1000|2000"}, "1 n1 at 0"},
		{"history says that it stops scaling", []int{4}, timed(1000, 600, 700), []string{"-l ncpus=1-4", hour}, "2 n1 at 10000"},
		{"least goes wide if that costs no more", []int{4}, timed(1000, 500, 400), []string{"-l ncpus=1-4", hour, "objective=least"}, "2 n1 at 10000"},
		{"no shape that would be killed", []int{4}, timed(1000, 600, 400), []string{"-l ncpus=1-4", "-l walltime=650", "objective=least"}, "2 n1 at 10000"},
		{"chunks stay on one host", []int{4, 4}, busy(7200), []string{"-l select=1|4", hour}, "4 n2,n2,n2,n2 at 0"},
		{"of equal shapes the closer", []int{4, 4}, nil, []string{"-l select=2:ncpus=2:mem=10gb|1:ncpus=4", hour}, "4 n1 at 0"},
		{"fewer CPUs on a faster node", []int{4, 2}, func(w *world) { w.Manage(pbs.Set, pbs.NodeObject, "n2", "speed=3") }, []string{"-l ncpus=2-4", hour}, "2 n2 at 0"},
		{"fewer CPUs on a node without outside load", []int{4, 2}, func(w *world) {
			for node, load := range map[string]int{"n1": 200, "n2": 0} {
				w.Do(&state.Command{NodeUp: &state.NodeUp{Name: node, Mom: node, Journal: "first", Resources: w.Host(node).Detected, Condition: pbs.Condition{Load: load}}})
			}
		}, []string{"-l ncpus=2-4", hour}, "2 n2 at 0"},
		{"as wide as one group allows", []int{2, 2, 2}, func(w *world) {
			w.Manage(pbs.Create, pbs.ResourceObject, "rack", "type=string", "flag=h")
			for node, rack := range map[string]string{"n1": "a", "n2": "b", "n3": "b"} {
				w.Manage(pbs.Set, pbs.NodeObject, node, "resources_available.rack="+rack)
			}
		}, []string{"-l select=1-3:ncpus=2", "-l place=group=rack", hour}, "4 n2,n3 at 0"},
		{"within its running limit", []int{8}, func(w *world) {
			w.Manage(pbs.Set, pbs.ServerObject, "", "max_run_res.ncpus=[o:PBS_ALL=5]")
			busy(7200)(w)
		}, []string{"-l ncpus=1-4", hour}, "3 n1 at 0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWorld(t, []string{"suspension=False"}, c.nodes...)
			if c.before != nil {
				c.before(w)
			}
			id := w.add(statetest.Alice, "flexible", 100, c.settings...)
			// What is foretold is what happens.
			estimates := slices.Collect(w.planner.Estimates(w.Now))
			w.runUntil(20_000)
			if got := w.ranAs(id); got != c.want || estimates[0].Shape != w.Get(id).Spec.Shape {
				t.Errorf("it ran as %s (shape %d, foretold %d), want %s", got, w.Get(id).Spec.Shape, estimates[0].Shape, c.want)
			}
		})
	}
}

func TestAWaitingJobChoosesAfresh(t *testing.T) {
	w := newWorld(t, []string{"suspension=False"}, 2, 2)
	w.add(statetest.Bob, "other", 60, "-l select=1:ncpus=2:vnode=n1", "-l walltime=60")
	w.plan()
	id := w.add(statetest.Alice, "flexible", 100, "-l select=1-2:ncpus=2", "-l walltime=1:00:00")
	w.runUntil(10)
	w.Expect("Q", id)
	w.Manage(pbs.Set, pbs.NodeObject, "n1", "state=offline")
	if w.plan(); w.ranAs(id) != "2 n2 at 10" {
		t.Errorf("once the wide shape is out of reach, the job is %s", w.ranAs(id))
	}
}

func TestAWideShapeDoesNotGoBeforeALighterJob(t *testing.T) {
	for cpus, want := range map[int]string{4: "2 n1 at 0", 8: "4 n1 at 0"} {
		w := newWorld(t, nil, cpus)
		flexible := w.add(statetest.Alice, "flexible", 100, "-l ncpus=1-4", "-l walltime=10:00:00")
		other := w.add(statetest.Bob, "other", 100, "-l ncpus=2", "-l walltime=10:00:00")
		if w.plan(); w.ranAs(other) != "2 n1 at 0" || w.ranAs(flexible) != want {
			t.Errorf("on %d CPUs the lighter job is %s, and the flexible one %s; want %s", cpus, w.ranAs(other), w.ranAs(flexible), want)
		}
	}
}

func TestManyFlexibleJobsOfAKindRunSideBySide(t *testing.T) {
	w := newWorld(t, nil, 4)
	var ids []pbs.JobID
	for range 40 {
		ids = append(ids, w.add(statetest.Alice, "flexible", 100, "-l ncpus=1-4", "-l walltime=1:00:00"))
	}
	w.plan()
	w.Expect("RRRRQ", ids[:5]...)
}

func TestAFlexibleJobInAReservationKeepsToItsShare(t *testing.T) {
	w := newWorld(t, nil, 8)
	w.Accepted(w.Reserve(statetest.Alice, pbs.Reserve{Start: w.Now.Add(pbs.Minute), Length: pbs.Hour}, "-l select=1:ncpus=3"))
	id := w.Accepted(w.Offer(statetest.Alice, string(w.Reservations()[0].ID), "-l ncpus=1-8", "-l walltime=10:00")).Job
	w.plan()
	w.Expect("Q", id)
	w.Pass(pbs.Minute)
	if w.plan(); w.ranAs(id) != "3 n1 at 60" {
		t.Errorf("the job is %s", w.ranAs(id))
	}
}

func TestAPreviewLeavesNoTrace(t *testing.T) {
	w := newWorld(t, []string{"suspension=False"}, 4)
	w.add(statetest.Bob, "other", 7200, "-l ncpus=2", "-l walltime=7200")
	w.plan()
	spec := &pbs.Spec{Asked: []pbs.Ask{{Name: "select", Value: "2|4"}, {Name: "walltime", Value: "3000|2000"}}}
	draft, err := w.Draft(statetest.Alice, &state.Submit{Spec: spec}, w.Now)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, c := range w.planner.Preview(draft, w.Now, func(int) bool { return true }).Candidates {
		got = append(got, fmt.Sprint(c.Select, " ", c.Start.Since(w.Now).Seconds(), " ", c.Takes.Seconds(), " ", c.Best))
	}
	if want := []string{"2 0 3000 true", "4 7200 2000 false"}; !slices.Equal(got, want) {
		t.Errorf("the candidates are %q, want %q", got, want)
	}
	if steps := w.planner.Plan(w.Now).Plan.Steps; steps != nil {
		t.Errorf("afterwards the planner proposes %+v", steps)
	}
}

// The harness fails on any step that the ledger refuses, on a planner that never
// rests, and on one that decides otherwise than a restarted one.
func TestEveryFlexibleJobRunsInOneOfItsShapes(t *testing.T) {
	policies := [][]string{nil, {"policy=easy"}, {"policy=fcfs"}, {"policy=mlfq-strict"}, {"trial_run=30"}, {"ageing=600", "quanta=60,120"}}
	for seed := range uint64(36) {
		random := rand.New(rand.NewPCG(seed, 8))
		w := newWorld(t, policies[int(seed)%len(policies)], 4, 4, 2)
		w.offTheWire = seed > 5
		w.Manage(pbs.Set, pbs.ServerObject, "", "max_run_res.ncpus=[u:alice=6]")
		w.Manage(pbs.Set, pbs.NodeObject, "n3", fmt.Sprint("speed=", 1+seed%2))
		allowed := map[pbs.JobID][]string{}
		for number := range 40 {
			low, walltime := 1+random.IntN(3), 100+random.IntN(3000)
			selects := []string{fmt.Sprint(low), fmt.Sprintf("%d-%d", low, low+random.IntN(7)), fmt.Sprintf("1:ncpus=%d|%d:ncpus=2", low, low)}
			settings := []string{"-l select=" + selects[random.IntN(3)], fmt.Sprint("-l walltime=", walltime), "objective=" + []string{"soonest", "soonest", "least"}[random.IntN(3)]}
			id := w.add([]pbs.Caller{statetest.Alice, statetest.Bob, statetest.Admin}[random.IntN(3)], fmt.Sprint("job", random.IntN(4)), 1+random.IntN(walltime), settings...)
			for _, shaped := range w.Get(id).EachShape() {
				allowed[id] = append(allowed[id], fmt.Sprint(shaped.Spec.Request.Select(), " for ", walltime))
			}
			if number%8 == 0 {
				w.understudy = w.freshPlanner()
			}
			for estimate := range w.planner.Estimates(w.Now) {
				if estimate.Start != 0 && len(estimate.Nodes) != w.Get(estimate.Job).InShape(estimate.Shape).Spec.Request.ChunkCount() {
					t.Errorf("seed %d: the nodes of %+v are not for its shape", seed, estimate)
				}
			}
			w.runUntil(number * 100)
		}
		w.runUntil(1_000_000)
		for id, shapes := range allowed {
			job := w.Get(id)
			if ran := fmt.Sprint(job.Spec.Request.Select(), " for ", job.Spec.Request.Walltime().Seconds()); !job.Succeeded() || job.Spec.Flexible() || !slices.Contains(shapes, ran) {
				t.Errorf("seed %d: job %s is %s as %s, and its shapes are %q", seed, id, job.State, ran, shapes)
			}
		}
	}
}
