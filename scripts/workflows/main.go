// Command workflows compares adaptive planning with static HEFT on simulated
// machines whose load changes. docs/placement.md has the model and the results.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/peerbatch/peerbatch/pkg/workflow"
)

var (
	weathers = []weather{{"changing", 1800, 900}, {"rare", 7200, 900}, {"brief", 120, 60}, {"lasting", 7200, 3600}, {"none", 0, 0}}
	shapes   = []struct {
		name string
		draw func(*rand.Rand) *dag
	}{{"random", randomGraph}, {"Gaussian", gaussGraph}, {"FFT", fftGraph}}
)

func main() {
	runs := flag.Int("runs", 100, "how many seeds to try for each row")
	flag.Parse()
	if *runs < 2 {
		fmt.Fprintln(os.Stderr, "workflows: give at least 2 runs")
		os.Exit(2)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Load\tGraph\tStatic HEFT\tFirst free\tAdaptive\tBelow static (95% interval)")
	for _, sky := range weathers {
		for _, shape := range shapes {
			r := compare(shape.draw, sky, *runs)
			fmt.Fprintf(table, "%s\t%s\t%.0f s\t%.0f s\t%.0f s\t%.1f%% ± %.1f\n", sky.name, shape.name, r.static, r.firstFree, r.adaptive, 100*r.gain, 100*r.margin)
		}
	}
	table.Flush()
}

// result has mean makespans, and the mean of the runs' gains.
type result struct{ static, firstFree, adaptive, gain, margin float64 }

func compare(shape func(*rand.Rand) *dag, sky weather, runs int) (r result) {
	count, squares := float64(runs), 0.0
	for seed := range uint64(runs) {
		run := func(scheduler func(*world) func()) float64 {
			w := newWorld(shape, sky, seed)
			return w.makespan(scheduler(w))
		}
		fixed, adapted := run(static), run(adaptive)
		gain := 1 - adapted/fixed
		r.static, r.adaptive, r.firstFree = r.static+fixed/count, r.adaptive+adapted/count, r.firstFree+run(firstFree)/count
		r.gain, squares = r.gain+gain/count, squares+gain*gain/count
	}
	r.margin = 1.96 * math.Sqrt((squares-r.gain*r.gain)/(count-1))
	return r
}

// times is what a scheduler may know: estimates, speeds and forecasts.
func (w *world) times(number int) []float64 {
	times := make([]float64, machines)
	for on := range times {
		m := &w.machines[on]
		times[on] = w.tasks[number].estimate / m.speed * (1 + m.forecast.Forecast())
	}
	return times
}

func (w *world) started(number int) (workflow.Step[int], bool) {
	t := w.tasks[number]
	step := workflow.Step[int]{Machine: t.machine}
	if t.running {
		step.End = workflow.Remaining(t.fed-t.started+w.times(number)[t.machine], w.now-t.started)
	}
	return step, t.running || t.done
}

func (w *world) plan(ahead int) []workflow.Step[int] {
	outlook := workflow.Outlook[int]{Ready: make([]float64, machines), Times: w.times, Started: w.started, Ahead: ahead}
	var startable, running []int
	for number, t := range w.tasks {
		if step, _ := w.started(number); t.running {
			running, outlook.Ready[t.machine] = append(running, number), step.End
		} else if w.startable(number) {
			startable = append(startable, number)
		}
	}
	if len(startable) == 0 {
		return nil
	}
	return w.graph.Plan(startable, running, outlook)
}

// static plans once, with the forecasts of that moment, and each machine keeps to its list.
func static(w *world) func() {
	steps := w.plan(len(w.tasks))
	slices.SortStableFunc(steps, func(a, b workflow.Step[int]) int { return cmp.Compare(a.Start, b.Start) })
	lists := make([][]int, machines)
	for _, step := range steps {
		lists[step.Machine] = append(lists[step.Machine], step.Task)
	}
	return func() {
		for on, list := range lists {
			if len(list) > 0 && w.machines[on].task == idle && w.startable(list[0]) {
				w.start(list[0], on, true)
				lists[on] = list[1:]
			}
		}
	}
}

// adaptive does as the scheduler does: it plans afresh, and takes the tasks that
// can start by rank. One whose machine is taken waits for it if that pays, and
// else has the best that is free.
func adaptive(w *world) func() {
	return func() {
		for _, step := range w.plan(workflow.Ahead) {
			if !w.startable(step.Task) {
				continue
			}
			times, best := w.times(step.Task), idle
			for on, m := range w.machines {
				if m.task == idle && (best == idle || times[on] < times[best]) {
					best = on
				}
			}
			switch {
			case w.machines[step.Machine].task == idle:
				w.start(step.Task, step.Machine, false)
			case best != idle && !workflow.PaysToWait(step.End, times[best]):
				w.start(step.Task, best, false)
			}
		}
	}
}

// firstFree has no plan: tasks go in order of submission to the first free machine.
func firstFree(w *world) func() {
	return func() {
		for number := range w.tasks {
			if on := slices.IndexFunc(w.machines, func(m machine) bool { return m.task == idle }); on >= 0 && w.startable(number) {
				w.start(number, on, false)
			}
		}
	}
}
