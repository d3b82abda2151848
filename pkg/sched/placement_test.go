package sched_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// unequalWorld has a node of one CPU, on a machine of its own, for each speed.
func unequalWorld(t testing.TB, placement mapping.Policy, speeds ...float64) *world {
	w := newWorld(t, []string{"placement=" + string(placement)})
	for at, speed := range speeds {
		w.join(fmt.Sprint("n", at+1), 1, speed)
	}
	return w
}

func (w *world) join(name string, cpus int64, speed float64) {
	w.Do(&state.Command{NodeUp: &state.NodeUp{Name: name, Mom: name, Journal: "first", Resources: pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(cpus))}})
	w.Manage(pbs.Set, pbs.NodeObject, name, fmt.Sprint("speed=", speed))
}

// addProgram is add for a job whose runs history can recognise by its name.
func (w *world) addProgram(caller pbs.Caller, name string, seconds int, settings ...string) pbs.JobID {
	w.T.Helper()
	spec := &pbs.Spec{Name: name, WorkDir: "/work", Program: []pbs.Text{pbs.Text(name)}}
	if err := jobattr.Apply(spec, statetest.Settings(settings...), jobattr.Context{When: jobattr.AtSubmission, Server: "head"}); err != nil {
		w.T.Fatal(err)
	}
	id := w.Accepted(w.Do(&state.Command{Caller: caller, Submit: &state.Submit{Spec: spec}})).Job
	w.lengths[id.Seq] = pbs.Duration(seconds) * pbs.Second
	return id
}

// teach runs a program once, so that its time is known, and moves on to a round time.
func (w *world) teach(name string, seconds int) {
	w.addProgram(statetest.Alice, name, seconds)
	w.runUntil(int(w.Now.Since(statetest.Epoch).Seconds()) + 1000)
}

// where has the node of each job that has started, and - for the others.
func (w *world) where(jobs ...pbs.JobID) string {
	var nodes []string
	for _, id := range jobs {
		if run := w.Get(id).Run; run != nil {
			nodes = append(nodes, run.Node())
		} else {
			nodes = append(nodes, "-")
		}
	}
	return strings.Join(nodes, " ")
}

func (w *world) expectWhere(want string, jobs ...pbs.JobID) {
	w.T.Helper()
	if w.plan(); w.where(jobs...) != want {
		w.T.Fatalf("the jobs are on %s, want %s", w.where(jobs...), want)
	}
}

func TestJobsStartWhereTheMapperPutsThem(t *testing.T) {
	speeds, seconds := []float64{1, 4, 2}, []int{100, 200, 300, 500, 700, 900}
	problem := &mapping.Problem{Ready: make([]float64, len(speeds))}
	for _, time := range seconds {
		problem.Times = append(problem.Times, []float64{float64(time), float64(time) / 4, float64(time) / 2})
	}
	for _, policy := range mapping.Policies[1:] {
		w := unequalWorld(t, policy, speeds...)
		var jobs []pbs.JobID
		for _, time := range seconds {
			jobs = append(jobs, w.add(statetest.Alice, "job", time, fmt.Sprint("-l walltime=", time)))
		}
		// Machines are offered to the mapper fastest first, which decides ties.
		order := []int{1, 2, 0}
		if policy == mapping.OLB {
			order = []int{0, 1, 2}
		}
		offered := &mapping.Problem{Ready: problem.Ready}
		for _, row := range problem.Times {
			offered.Times = append(offered.Times, []float64{row[order[0]], row[order[1]], row[order[2]]})
		}
		schedule, _ := mapping.Map(offered, mapping.Options{Policy: policy})
		w.plan()
		taken := map[int]bool{}
		for _, task := range schedule.Order {
			machine := schedule.Machine[task]
			if want := fmt.Sprint("n", order[machine]+1); !taken[machine] && w.where(jobs[task]) != want {
				t.Errorf("%s: the jobs are on %s, but number %d is first on %s", policy, w.where(jobs...), task, want)
			}
			taken[machine] = true
		}
	}
}

func TestAutoGivesTheLongJobTheFastNode(t *testing.T) {
	w := unequalWorld(t, mapping.Auto, 1, 2)
	short := w.add(statetest.Alice, "short", 100, "-l walltime=100")
	w.expectWhere("n1 n2", short, w.add(statetest.Alice, "long", 900, "-l walltime=900"))
}

func TestWaitingForAFasterNode(t *testing.T) {
	waiting := func(t *testing.T) (w *world, first, second pbs.JobID) {
		w = unequalWorld(t, mapping.Auto, 1, 5)
		w.teach("solve", 500)
		first, second = w.addProgram(statetest.Alice, "solve", 500), w.addProgram(statetest.Alice, "solve", 500)
		w.expectWhere("n2 -", first, second)
		if want := []sched.Holdup{{Job: second, Prefers: "n2"}}; !slices.Equal(w.holdups, want) {
			t.Errorf("the holdups are %v, want %v", w.holdups, want)
		}
		return w, first, second
	}
	for name, test := range map[string]struct {
		then func(w *world, first pbs.JobID)
		want string
	}{
		"pays off":                    {func(w *world, _ pbs.JobID) { w.runUntil(1100) }, "n2"},
		"outlasts a small delay":      {func(w *world, first pbs.JobID) { w.lengths[first.Seq] *= 2; w.runUntil(1200) }, "n2"},
		"ends if the job there hangs": {func(w *world, first pbs.JobID) { w.lengths[first.Seq] *= 100; w.runUntil(2000) }, "n1"},
		"ends if another owner waits": {func(w *world, _ pbs.JobID) {
			w.Manage(pbs.Set, pbs.SchedObject, "", "fair_share=False")
			w.add(statetest.Bob, "other", 9000, "-l walltime=9000")
		}, "n1"},
		"ends if the node leaves": {func(w *world, _ pbs.JobID) { w.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n2"}}) }, "n1"},
		"ends if a better joins":  {func(w *world, _ pbs.JobID) { w.join("n3", 1, 4) }, "n3"},
		"ends if the node slows down": {func(w *world, _ pbs.JobID) {
			w.Do(&state.Command{Condition: &state.NodeCondition{Name: "n2", Condition: pbs.Condition{Load: 300}}})
		}, "n1"},
	} {
		t.Run(name, func(t *testing.T) {
			w, first, second := waiting(t)
			test.then(w, first)
			w.expectWhere(test.want, second)
		})
	}
}

func TestAutoLeavesNoNodeIdleOnAGuess(t *testing.T) {
	w := unequalWorld(t, mapping.Auto, 1, 5)
	first := w.addProgram(statetest.Alice, "new", 500, "-l walltime=500")
	w.expectWhere("n2 n1", first, w.addProgram(statetest.Alice, "new", 500, "-l walltime=500"))
}

func TestNodePriorityComesBeforeSpeed(t *testing.T) {
	for _, policy := range mapping.Policies {
		w := unequalWorld(t, policy, 5, 1)
		w.Manage(pbs.Set, pbs.NodeObject, "n2", "Priority=1")
		w.expectWhere("n2", w.add(statetest.Alice, "job", 10))
	}
}

func TestAnArrayIsMappedLikeSoManyJobs(t *testing.T) {
	w := unequalWorld(t, mapping.MCT, 1, 4, 10)
	array := w.add(statetest.Alice, "part", 1000, "array_indices_submitted=1-3", "-l walltime=1000")
	w.runUntil(10_000)
	w.expectWhere("n3 n2 n3", pbs.SubjobID(array.Seq, 1), pbs.SubjobID(array.Seq, 2), pbs.SubjobID(array.Seq, 3))
}

func TestARepeatedProgramSettlesWhereItRanFastest(t *testing.T) {
	for want, seconds := range map[string]map[string][]int{
		"n1 n2 n3 n2 n2 n2": {"n1": {100}, "n2": {50}, "n3": {100}},
		"n1 n2 n3 n1 n1 n1": {"n1": {104}, "n2": {96}, "n3": {100}},
		// A lucky first run does not bind it.
		"n1 n2 n3 n3 n1 n1": {"n1": {100}, "n2": {100}, "n3": {70, 140}},
	} {
		w := newWorld(t, nil, 4, 4, 4)
		var jobs []pbs.JobID
		for run := range 6 {
			id := w.addProgram(statetest.Alice, "solve", 0)
			w.plan()
			times := seconds[w.where(id)]
			w.lengths[id.Seq], seconds[w.where(id)] = pbs.Duration(times[0])*pbs.Second, append(times[1:], times[0])
			w.runUntil(1000 * (run + 1))
			jobs = append(jobs, id)
		}
		w.expectWhere(want, jobs...)
	}
}

func afterOK(jobs ...pbs.JobID) string {
	depend := "depend=afterok"
	for _, id := range jobs {
		depend += ":" + id.String()
	}
	return depend
}

func TestTheCriticalPathGoesFirstAmongItsOwnersJobsOnly(t *testing.T) {
	for policy, want := range map[string]string{
		"mlfq": "bob 0-10, head 10-20, middle 20-30, side 30-40, sink 40-50",
		"fcfs": "bob 0-10, side 10-20, head 20-30, middle 30-40, sink 40-50",
	} {
		w := newWorld(t, []string{"policy=" + policy}, 1)
		add := func(caller pbs.Caller, name string, settings ...string) pbs.JobID {
			return w.add(caller, name, 10, append(settings, "-l walltime=10")...)
		}
		add(statetest.Bob, "bob")
		side, head := add(statetest.Alice, "side"), add(statetest.Alice, "head")
		w.Now += 5
		middle := w.add(statetest.Alice, "middle", 10, "-l walltime=20", afterOK(head))
		add(statetest.Alice, "sink", afterOK(side, middle))
		w.expectSchedule(want)
	}
}

func TestThePathFollowsChanges(t *testing.T) {
	w := newWorld(t, nil, 1)
	first, second := w.add(statetest.Alice, "first", 10), w.add(statetest.Alice, "second", 10)
	path := func(id pbs.JobID) string {
		w.planner.Plan(w.Now)
		notes := w.planner.Prospect(id, w.Now, nil).Notes
		_, time, _ := strings.Cut(strings.Join(notes, "\n"), "workflow is about ")
		return time[:min(len(time), 8)]
	}
	last := w.add(statetest.Alice, "last", 10, "-l walltime=3600", afterOK(first))
	if path(first) != "01:10:02" || path(second) != "" {
		t.Errorf("the paths are %q and %q", path(first), path(second))
	}
	w.Accepted(w.Act(statetest.Alice, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings("-l walltime=7200")}}, last))
	if path(first) != "02:10:02" {
		t.Errorf("after qalter the path is %q", path(first))
	}
	w.Accepted(w.Act(statetest.Alice, pbs.Action{Delete: &pbs.DeleteAction{}}, last))
	if path(first) != "" {
		t.Errorf("after qdel the path is %q", path(first))
	}
	late := w.add(statetest.Alice, "late", 10, "-l walltime=60", "depend=on:1")
	if early := w.add(statetest.Alice, "early", 10, "-l walltime=60", "depend=beforeok:"+late.String()); path(early) != "00:02:02" {
		t.Errorf("with beforeok the path is %q", path(early))
	}
}

func TestTheCriticalPathGetsTheFastNode(t *testing.T) {
	w := unequalWorld(t, mapping.Auto, 1, 3)
	side, head := w.add(statetest.Alice, "side", 200, "-l walltime=200"), w.add(statetest.Alice, "head", 100, "-l walltime=100")
	w.add(statetest.Alice, "tail", 900, "-l walltime=900", afterOK(head))
	w.expectWhere("n1 n2", side, head)
}

// The harness fails a plan that the server refuses, or that never comes to rest.
func TestEveryPlacementRunsEveryJobAndKeepsProtectedStarts(t *testing.T) {
	for seed := range uint64(48) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := unequalWorld(t, mapping.Policies[seed%12])
		w.offTheWire = true
		w.Manage(pbs.Set, pbs.SchedObject, "", fmt.Sprint("placement_groups=", 1+seed/24), "suspension=False", "fair_share=False")
		for node := range 4 {
			w.join(fmt.Sprint("n", node), 1+random.Int64N(4), float64(1+random.IntN(4)))
		}
		// One wide job is first in line throughout, so nothing may delay it.
		w.add(statetest.Bob, "blocker", 3000, "-l walltime=3000")
		w.plan()
		wide := w.add(statetest.Bob, "wide", 10, "-l select=4:ncpus=1", "-l place=scatter:excl", "-l walltime=10")
		jobs := []pbs.JobID{wide}
		for step := range 40 {
			seconds := 100 * (1 + random.IntN(5))
			settings := []string{fmt.Sprint("-l walltime=", seconds)}
			switch before := jobs[random.IntN(len(jobs))]; random.IntN(5) {
			case 0:
				settings = append(settings, afterOK(before))
			case 1:
				settings = append(settings, "array_indices_submitted=1-4")
			case 2:
				settings = append(settings, "-l select=2:ncpus=1")
			}
			jobs = append(jobs, w.addProgram(statetest.Alice, fmt.Sprint("p", seconds), seconds, settings...))
			if step%8 == 7 {
				w.runUntil(20 * step)
			}
		}
		w.runUntil(100_000)
		w.Expect(strings.Repeat("F", len(jobs)), jobs...)
		if late := w.Get(wide).Run.Started.Since(statetest.Epoch); late > 3000*pbs.Second {
			t.Errorf("seed %d: the wide job started after %s", seed, late)
		}
	}
}

// BenchmarkWorkflow submits 10,000 jobs with a round after each, and then runs them.
func BenchmarkWorkflow(b *testing.B) {
	for _, shape := range []string{"independent", "chain", "fan"} {
		for _, speed := range []float64{1, 2} {
			b.Run(fmt.Sprint(shape, "/speed=", speed), func(b *testing.B) {
				const jobs = 10_000
				for b.Loop() {
					w := newWorld(b, nil, 4, 4, 4)
					w.offTheWire = true
					w.join("n4", 4, speed)
					first := w.addProgram(statetest.Alice, "step", 10)
					for last := first; last.Seq < first.Seq+jobs-1; w.plan() {
						last = w.addProgram(statetest.Alice, "step", 10, map[string][]string{"chain": {afterOK(last)}, "fan": {afterOK(first)}}[shape]...)
					}
					w.runUntil(1_000_000)
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/jobs/float64(b.N), "µs/job")
			})
		}
	}
}

// BenchmarkPlacement runs 30 jobs of ten programs on unequal nodes, twice, and
// reports the mean makespan as a multiple of the work divided by the total speed.
// The first time the planner has only walltimes, which are twice the true times.
func BenchmarkPlacement(b *testing.B) {
	const seeds, totalSpeed = 20, 16
	for _, policy := range mapping.Policies {
		b.Run(string(policy), func(b *testing.B) {
			var excess [2]float64
			for seed := range uint64(seeds) {
				w, random := unequalWorld(b, policy, 1, 4, 1, 2, 1, 4, 1, 2), rand.New(rand.NewPCG(seed, 0))
				w.offTheWire = true
				for pass := range excess {
					began, work := w.Now, 0
					var jobs []pbs.JobID
					for range 30 {
						seconds := 40 * (1 + random.IntN(10))
						jobs, work = append(jobs, w.addProgram(statetest.Alice, fmt.Sprint("p", seconds), seconds, fmt.Sprint("-l walltime=", 2*seconds))), work+seconds
					}
					w.runUntil(10_000 * (pass + 1))
					var last pbs.Time
					for _, id := range jobs {
						last = max(last, w.Get(id).End.Time)
					}
					excess[pass] += float64(last.Since(began).Seconds()) * totalSpeed / float64(work) / seeds
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(excess[0], "first")
			b.ReportMetric(excess[1], "again")
		})
	}
}

func TestScatterInShortRunsDoesNotHideALargeDifference(t *testing.T) {
	w := newWorld(t, nil, 1, 1)
	var jobs []pbs.JobID
	for run, seconds := range []int{60, 1, 20, 1} {
		jobs = append(jobs, w.addProgram(statetest.Alice, "solve", seconds))
		w.runUntil(1000 * (run + 1))
	}
	w.expectWhere("n1 n2 n2 n2", jobs...)
}
