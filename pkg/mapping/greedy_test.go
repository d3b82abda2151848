package mapping_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/mapping/etc"
)

var never = mapping.Forbidden

func mustMap(t testing.TB, p *mapping.Problem, o mapping.Options) mapping.Schedule {
	t.Helper()
	s, err := mapping.Map(p, o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// textbook works everything out again in each round. The task with the highest
// rating goes where it ends first.
func textbook(p *mapping.Problem, rate func(ready, row []float64) float64) mapping.Schedule {
	s := mapping.Schedule{Machine: slices.Repeat([]int{-1}, len(p.Times))}
	ready := slices.Clone(p.Ready)
	for range p.Times {
		chosen, highest := -1, 0.0
		for task, row := range p.Times {
			if s.Machine[task] >= 0 {
				continue
			}
			if rating := rate(ready, row); chosen < 0 || rating > highest {
				chosen, highest = task, rating
			}
		}
		machine, end := earliest(ready, p.Times[chosen])
		s.Machine[chosen], s.Order, ready[machine] = machine, append(s.Order, chosen), end
	}
	return s
}

func earliest(ready, row []float64) (machine int, end float64) {
	end = never
	for m, time := range row {
		if ready[m]+time < end {
			machine, end = m, ready[m]+time
		}
	}
	return machine, end
}

func sortedEnds(ready, row []float64) (ends []float64) {
	for machine, time := range row {
		if time != never {
			ends = append(ends, ready[machine]+time)
		}
	}
	slices.Sort(ends)
	return ends
}

var ratings = map[mapping.Policy]func(ready, row []float64) float64{
	mapping.MinMin: func(ready, row []float64) float64 { _, end := earliest(ready, row); return -end },
	mapping.MaxMin: func(ready, row []float64) float64 { _, end := earliest(ready, row); return end },
	mapping.Sufferage: func(ready, row []float64) float64 {
		ends := append(sortedEnds(ready, row), never)
		return ends[1] - ends[0]
	},
	mapping.SortMid: func(ready, row []float64) float64 {
		ends := sortedEnds(ready, row)
		if len(ends) == 1 {
			return ends[0]
		}
		k := int(math.Ceil(float64(len(ends)) / 2))
		return (ends[k-1] + ends[k]) / 2
	},
}

// awkward is full of ties, zeros, busy machines and forbidden pairs.
func awkward(seed uint64, mostTasks, mostMachines int) *mapping.Problem {
	random := rand.New(rand.NewPCG(seed, 1))
	p := mapping.NewProblem(1+random.IntN(mostTasks), 1+random.IntN(mostMachines))
	for machine := range p.Ready {
		p.Ready[machine] = float64(random.IntN(3) * random.IntN(20))
	}
	for _, row := range p.Times {
		allowed := random.IntN(len(row))
		for machine := range row {
			if row[machine] = float64(random.IntN(12)); machine != allowed && random.IntN(4) == 0 {
				row[machine] = never
			}
		}
	}
	return p
}

func TestShortcutsGiveTheTextbookSchedule(t *testing.T) {
	for seed := range uint64(300) {
		p := awkward(seed, 40, 7)
		for policy, rate := range ratings {
			got, want := mustMap(t, p, mapping.Options{Policy: policy}), textbook(p, rate)
			if !slices.Equal(got.Machine, want.Machine) || !slices.Equal(got.Order, want.Order) {
				t.Fatalf("%s, seed %d: got %v, want %v", policy, seed, got, want)
			}
		}
	}
}

func TestWorkedExamples(t *testing.T) {
	// The machines' speeds are 1, 2 and 4, and the fastest is busy at first.
	p := &mapping.Problem{Ready: []float64{0, 0, 3}, Times: [][]float64{{8, 4, 2}, {40, 20, 10}, {4, 2, 1}, {16, 8, never}}}
	for policy, want := range map[mapping.Policy][]int{
		mapping.OLB:  {0, 1, 2, 0},
		mapping.MET:  {2, 2, 2, 1},
		mapping.MCT:  {1, 2, 0, 1},
		mapping.SJFR: {0, 2, 1, 1},
		mapping.LJFR: {2, 1, 2, 0},
	} {
		if got := mustMap(t, p, mapping.Options{Policy: policy}); !slices.Equal(got.Machine, want) {
			t.Errorf("%s gives %v, want %v", policy, got.Machine, want)
		}
	}
}

func TestMinMeanRelievesTheLateMachine(t *testing.T) {
	p := &mapping.Problem{Ready: []float64{0, 0}, Times: [][]float64{{1, 3}, {1, 3}, {6, 20}}}
	for policy, want := range map[mapping.Policy]float64{mapping.MinMin: 8, mapping.MinMean: 6} {
		if got := p.Makespan(mustMap(t, p, mapping.Options{Policy: policy})); got != want {
			t.Errorf("%s ends at %v, want %v", policy, got, want)
		}
	}
}

func TestPriorityGoesByComplexityThenParallelism(t *testing.T) {
	p := mapping.NewProblem(9, 2)
	p.Capacity = []float64{2, 10}
	p.Complexity = []float64{1, 2, 3, 40, 50, 60, 700, 800, 900}
	p.Parallelism = []float64{5, 6, 10, 10, 1, 9, 6, 64, 2}
	got := mustMap(t, p, mapping.Options{Policy: mapping.Priority})
	if want := []int{7, 6, 8, 3, 5, 4, 2, 1, 0}; !slices.Equal(got.Order, want) {
		t.Errorf("the order is %v, want %v", got.Order, want)
	}
}

func TestEveryWayGivesAValidSchedule(t *testing.T) {
	for seed := range uint64(120) {
		p := awkward(seed, 30, 6)
		bound := mapping.LowerBound(p)
		for _, policy := range mapping.Policies {
			o := mapping.Options{
				Policy: policy, Steps: 4000, Groups: int(seed % 5),
				JobGrouping: mapping.JobGroupings[seed%3], MachineGrouping: mapping.MachineGroupings[seed%2],
			}
			s := mustMap(t, p, o)
			if makespan := p.Makespan(s); makespan == never || makespan < bound-1e-9 {
				t.Fatalf("%+v, seed %d: ends at %v, with a bound of %v", o, seed, makespan, bound)
			}
			for place, task := range slices.Sorted(slices.Values(s.Order)) {
				if place != task || len(s.Order) != len(p.Times) {
					t.Fatalf("%+v, seed %d: the order %v lacks a task", o, seed, s.Order)
				}
			}
			if again := mustMap(t, p, o); !slices.Equal(s.Machine, again.Machine) {
				t.Fatalf("%+v, seed %d: two runs differ", o, seed)
			}
		}
	}
}

func TestGroupings(t *testing.T) {
	// Machines 0 to 3 have the speeds 8, 4, 2 and 1. Under met, a task shows its
	// group by going to the fastest machine there.
	p := &mapping.Problem{Ready: make([]float64, 4)}
	for _, size := range []float64{3, 2, 1, 9} {
		p.Times = append(p.Times, []float64{size, 2 * size, 4 * size, 8 * size})
	}
	for _, test := range []struct {
		jobs     mapping.JobGrouping
		machines mapping.MachineGrouping
		want     []int
	}{
		{mapping.ETB, mapping.EvenDist, []int{0, 1, 0, 0}},
		{mapping.ETSB, mapping.EvenDist, []int{1, 1, 1, 0}},
		{mapping.ETB, mapping.SimTog, []int{0, 0, 2, 0}},
		{mapping.ByPriority, mapping.SimTog, []int{0, 2, 2, 0}},
	} {
		got := mustMap(t, p, mapping.Options{Policy: mapping.MET, Groups: 2, JobGrouping: test.jobs, MachineGrouping: test.machines})
		if !slices.Equal(got.Machine, test.want) {
			t.Errorf("%s with %s gives %v, want %v", test.jobs, test.machines, got.Machine, test.want)
		}
	}
}

func TestBadProblemsAreRefused(t *testing.T) {
	for want, p := range map[string]*mapping.Problem{
		"no machine can run task 1":                                 {Ready: []float64{0}, Times: [][]float64{{1}, {never}}},
		"task 0 has 2 times for 1 machines":                         {Ready: []float64{0}, Times: [][]float64{{1, 2}}},
		"task 0 takes NaN on machine 0: give a time of 0 or more":   {Ready: []float64{0}, Times: [][]float64{{math.NaN()}}},
		"machine 0 is ready at -1: give a finite time of 0 or more": {Ready: []float64{-1}, Times: [][]float64{{1}}},
	} {
		if _, err := mapping.Map(p, mapping.Options{}); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// BenchmarkLargeBatch reports the makespan too, as a multiple of the lower bound.
func BenchmarkLargeBatch(b *testing.B) {
	for _, kind := range []etc.Kind{"c_hihi", "i_hihi"} {
		p := kind.Generate(10_000, 256, 1)
		bound := mapping.LowerBound(p)
		measure := func(name string, solve func() mapping.Schedule) {
			b.Run(string(kind)+"/"+name, func(b *testing.B) {
				var s mapping.Schedule
				before := cpuSeconds(b)
				for b.Loop() {
					s = solve()
				}
				b.ReportMetric((cpuSeconds(b)-before)*1000/float64(b.N), "cpu-ms/op")
				b.ReportMetric(p.Makespan(s)/bound, "bounds")
			})
		}
		measure("textbook", func() mapping.Schedule { return textbook(p, ratings[mapping.MinMin]) })
		for _, o := range []mapping.Options{
			{Policy: mapping.MinMin, Groups: 1},
			{Policy: mapping.MinMin, Groups: 4},
			{Policy: mapping.MinMin, Groups: 16},
			{Policy: mapping.Auto, Groups: 1},
		} {
			measure(string(o.Policy)+"/groups="+strconv.Itoa(o.Groups), func() mapping.Schedule { return mustMap(b, p, o) })
		}
	}
}

func cpuSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}
