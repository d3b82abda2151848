package workflow_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/workflow"
)

func nothingStarted(int) (workflow.Step[int], bool) { return workflow.Step[int]{}, false }

func ignore(int, float64) {}

// The example of Topcuoglu, Hariri and Wu, who introduced HEFT.
func TestTheTenTaskExample(t *testing.T) {
	times := [][]float64{1: {14, 16, 9}, {13, 19, 18}, {11, 13, 19}, {13, 8, 17}, {12, 13, 10}, {13, 16, 9}, {7, 15, 11}, {5, 11, 14}, {18, 12, 20}, {21, 7, 16}}
	var g workflow.Graph[int]
	for _, l := range [][3]int{
		{1, 2, 18}, {1, 3, 12}, {1, 4, 9}, {1, 5, 11}, {1, 6, 14}, {2, 8, 19}, {2, 9, 16}, {3, 7, 23},
		{4, 8, 27}, {4, 9, 23}, {5, 9, 13}, {6, 8, 15}, {7, 10, 17}, {8, 10, 11}, {9, 10, 13},
	} {
		g.Link(l[0], l[1], float64(l[2]))
	}
	g.Sweep(func(task int) float64 { return (times[task][0] + times[task][1] + times[task][2]) / 3 }, ignore)
	for task, want := range map[int]float64{1: 108, 2: 77, 3: 80, 4: 80, 5: 69, 10: 44.0 / 3} {
		if got := g.Rank(task); math.Abs(got-want) > 1e-9 {
			t.Errorf("task %d has the rank %v, want %v", task, got, want)
		}
	}
	steps := g.Plan([]int{1}, nil, workflow.Outlook[int]{
		Ready: make([]float64, 3), Times: func(task int) []float64 { return times[task] }, Started: nothingStarted, Ahead: 9,
	})
	if want := (workflow.Step[int]{Task: 10, Machine: 1, Start: 73, End: 80}); len(steps) != 10 || steps[9] != want {
		t.Errorf("the plan is %v, and should end with %v", steps, want)
	}
}

func TestTheFastMachineIsKeptForWhatFollowsARunningTask(t *testing.T) {
	const running, critical, side = 0, 1, 2
	times := [][]float64{critical: {100, 400}, side: {10, 40}}
	var g workflow.Graph[int]
	g.Link(running, critical, 0)
	g.Add(side)
	g.Sweep(func(task int) float64 { return []float64{1, 100, 10}[task] }, ignore)
	for ends, want := range map[float64]int{5: 1, 15: 0} {
		steps := g.Plan([]int{side}, []int{running}, workflow.Outlook[int]{
			Ready: make([]float64, 2), Times: func(task int) []float64 { return times[task] }, Ahead: 1,
			Started: func(task int) (workflow.Step[int], bool) {
				return workflow.Step[int]{Machine: -1, End: ends}, task == running
			},
		})
		if len(steps) != 2 || steps[0].Start != ends || steps[1].Machine != want {
			t.Errorf("with %v left to run, the plan is %v; want the side task on machine %d", ends, steps, want)
		}
	}
}

func TestRanksFollowRandomChanges(t *testing.T) {
	const tasks = 30
	random := rand.New(rand.NewPCG(1, 1))
	length := func(task int) float64 { return float64(1 + task%7) }
	var g workflow.Graph[int]
	links, told := map[[2]int]bool{}, map[int]float64{}
	var rank func(int) float64
	rank = func(task int) (longest float64) {
		for then := range tasks {
			if links[[2]int{task, then}] {
				longest = max(longest, 2+rank(then))
			}
		}
		return length(task) + longest
	}
	for change := range 2000 {
		if a, b := random.IntN(tasks), random.IntN(tasks); a < b {
			g.Link(a, b, 2)
			links[[2]int{a, b}] = true
		} else if change%2 == 0 {
			g.Remove(a)
			for other := range tasks {
				links[[2]int{a, other}], links[[2]int{other, a}] = false, false
			}
		}
		if change%3 > 0 {
			continue
		}
		g.Sweep(length, func(task int, rank float64) { told[task] = rank })
		for task := range tasks {
			if g.Has(task) && (g.Rank(task) != rank(task) || told[task] != rank(task)) {
				t.Fatalf("change %d: task %d has the rank %v, told as %v; want %v", change, task, g.Rank(task), told[task], rank(task))
			}
		}
	}
}

func TestGrowingAChainCostsAFewStepsALink(t *testing.T) {
	const tasks = 10_000
	var g workflow.Graph[int]
	visits := 0
	length := func(int) float64 { visits++; return 1 }
	for task := 1; task < tasks; task++ {
		if g.Link(task-1, task, 0); g.Affordable() {
			g.Sweep(length, ignore)
		}
	}
	if g.Sweep(length, ignore); g.Rank(0) != tasks || visits > 40*tasks {
		t.Errorf("the chain has the rank %v, after %d visits", g.Rank(0), visits)
	}
}
