package main

import (
	"math/rand/v2"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/predict"
	"github.com/peerbatch/peerbatch/pkg/workflow"
)

// Times are in seconds, and the world moves on one at a time.
const (
	machines = 8
	// meanTask is the time of a task on a machine of speed 1.
	meanTask = 600.0
	// meanTransfer is what an input takes to reach another machine.
	meanTransfer = 30.0
	// The true time of a task is within this share of its estimate.
	estimateError = 0.2
	sampleEvery   = 10
	// The forecasts have seen this much load before the workflow comes.
	warmUp = 3600
)

// weather is outside load: each machine on its own is quiet, and then shares its
// processor with one to three other programs, for times that are exponential
// with these means.
type weather struct {
	name         string
	quiet, loads float64
}

type machine struct {
	speed    float64
	rivals   int
	forecast predict.Forecaster
	// task is idle, or the one that has the machine.
	task int
}

const idle = -1

type task struct {
	estimate, left float64
	transfers      []float64
	machine        int
	// It has its machine from started on, and its inputs from fed on.
	started, fed, ended float64
	running, done       bool
}

// world is one workflow on one set of machines. The same seed gives the same
// tasks and the same load, whatever is run where.
type world struct {
	*dag
	weather
	random   *rand.Rand
	graph    workflow.Graph[int]
	machines []machine
	tasks    []task
	now      float64
	// news is set when a task ends or load has been sampled.
	news bool
}

func newWorld(shape func(*rand.Rand) *dag, sky weather, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{dag: shape(random), weather: sky, random: random, now: -warmUp}
	meanPace := 0.0
	for range machines {
		speed := 1 + 2*random.Float64()
		w.machines, meanPace = append(w.machines, machine{speed: speed, task: idle}), meanPace+1/speed/machines
	}
	for number, size := range w.size {
		t := task{estimate: size * meanTask, left: size * meanTask * (1 + estimateError*(2*random.Float64()-1))}
		w.graph.Add(number)
		for at, need := range w.needs[number] {
			t.transfers = append(t.transfers, 2*meanTransfer*random.Float64())
			w.graph.Link(need, number, t.transfers[at])
		}
		w.tasks = append(w.tasks, t)
	}
	w.graph.Sweep(func(number int) float64 { return w.tasks[number].estimate * meanPace }, func(int, float64) {})
	for w.now < 0 {
		w.tick()
	}
	return w
}

func (w *world) tick() {
	w.now++
	sampling := int(w.now)%sampleEvery == 0
	w.news = sampling
	for number := range w.machines {
		m := &w.machines[number]
		if m.task != idle {
			w.advance(m)
		}
		switch luck, rivals := w.random.Float64(), 1+w.random.IntN(3); {
		case m.rivals == 0 && w.loads > 0 && luck < 1/w.quiet:
			m.rivals = rivals
		case m.rivals > 0 && luck < 1/w.loads:
			m.rivals = 0
		}
		if sampling {
			m.forecast.Add(float64(m.rivals))
		}
	}
}

func (w *world) advance(m *machine) {
	t := &w.tasks[m.task]
	if w.now > t.fed {
		t.left -= m.speed / float64(1+m.rivals)
	}
	if t.left <= 0 {
		t.running, t.done, t.ended, m.task, w.news = false, true, w.now, idle, true
	}
}

func (w *world) startable(number int) bool {
	t := w.tasks[number]
	return !t.running && !t.done && !slices.ContainsFunc(w.needs[number], func(need int) bool { return !w.tasks[need].done })
}

// start gives a task a machine. Inputs set out at once or, if the machine was
// known beforehand, as soon as they were made.
func (w *world) start(number, on int, foreseen bool) {
	t := &w.tasks[number]
	t.running, t.machine, t.started, t.fed, w.machines[on].task = true, on, w.now, w.now, number
	for at, need := range w.needs[number] {
		sent := w.now
		if foreseen {
			sent = w.tasks[need].ended
		}
		if w.tasks[need].machine != on {
			t.fed = max(t.fed, sent+t.transfers[at])
		}
	}
}

// makespan runs the workflow to its end.
func (w *world) makespan(dispatch func()) float64 {
	for w.news = true; slices.ContainsFunc(w.tasks, func(t task) bool { return !t.done }); w.tick() {
		if w.news && slices.ContainsFunc(w.machines, func(m machine) bool { return m.task == idle }) {
			dispatch()
		}
	}
	return w.now
}
