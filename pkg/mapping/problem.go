// Package mapping puts independent tasks on unequal machines, so that the last
// one ends early. It has no I/O and no clock: the same problem always gets the
// same schedule.
package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Forbidden is the time of a task on a machine that cannot run it.
var Forbidden = math.Inf(1)

// Problem is tasks, in order of arrival, and machines that run one at a time.
type Problem struct {
	// Times has a row for each task: its expected time on each machine.
	Times [][]float64
	// Ready is when each machine is done with what it already has.
	Ready []float64

	// The rest is optional, and serves to grade tasks by priority. Complexity
	// is by default a task's mean time. Its Parallelism is graded against the
	// machines' Capacity.
	Complexity, Parallelism []float64
	Capacity                []float64
}

// NewProblem returns a problem with every machine ready and every time zero.
func NewProblem(tasks, machines int) *Problem {
	p := &Problem{Times: make([][]float64, tasks), Ready: make([]float64, machines)}
	cells := make([]float64, tasks*machines)
	for task := range p.Times {
		p.Times[task] = cells[task*machines : (task+1)*machines]
	}
	return p
}

// Check refuses a problem that has no schedule.
func (p *Problem) Check() error {
	for machine, ready := range p.Ready {
		if !(ready >= 0 && ready < Forbidden) {
			return fmt.Errorf("machine %d is ready at %v: give a finite time of 0 or more", machine, ready)
		}
	}
	total := 0.0
	for task, row := range p.Times {
		if len(row) != len(p.Ready) {
			return fmt.Errorf("task %d has %d times for %d machines", task, len(row), len(p.Ready))
		}
		longest := -1.0
		for machine, time := range row {
			if !(time >= 0) {
				return fmt.Errorf("task %d takes %v on machine %d: give a time of 0 or more", task, time, machine)
			}
			if time > longest && time < Forbidden {
				longest = time
			}
		}
		if longest < 0 {
			return fmt.Errorf("no machine can run task %d", task)
		}
		total += longest
	}
	if total > 1e100 {
		return errors.New("the times add up to more than 1e100: give them in a larger unit")
	}
	return nil
}

// Schedule says where each task runs.
type Schedule struct {
	// Machine is indexed by task.
	Machine []int
	// Order has all tasks. Each machine runs its own in this order.
	Order []int
}

// Makespan is when the last task ends. A machine that gets none does not count.
func (p *Problem) Makespan(s Schedule) float64 {
	finish, last := p.finishes(s.Machine), 0.0
	for _, machine := range s.Machine {
		last = max(last, finish[machine])
	}
	return last
}

func (p *Problem) finishes(machineOf []int) []float64 {
	finish := slices.Clone(p.Ready)
	for task, machine := range machineOf {
		finish[machine] += p.Times[task][machine]
	}
	return finish
}

// MeanTimes is each task's size: its mean time on the machines that can run it.
func (p *Problem) MeanTimes() []float64 {
	sizes := make([]float64, len(p.Times))
	for task, row := range p.Times {
		sum, count := 0.0, 0
		for _, time := range row {
			if time < Forbidden {
				sum, count = sum+time, count+1
			}
		}
		sizes[task] = sum / float64(max(count, 1))
	}
	return sizes
}

// speeds is how much faster than the mean each machine does the tasks it can run.
func (p *Problem) speeds(sizes []float64) []float64 {
	work, spent := make([]float64, len(p.Ready)), make([]float64, len(p.Ready))
	for task, row := range p.Times {
		for machine, time := range row {
			if time < Forbidden {
				work[machine] += sizes[task]
				spent[machine] += time
			}
		}
	}
	for machine := range work {
		if spent[machine] > 0 {
			work[machine] /= spent[machine]
		}
	}
	return work
}

func indices(count int) []int {
	all := make([]int, count)
	for i := range all {
		all[i] = i
	}
	return all
}

// rising returns the indices of keys, by key. Equals stay in their order.
func rising[K cmp.Ordered](keys []K) []int {
	order := indices(len(keys))
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(keys[a], keys[b]), a-b) })
	return order
}

func falling(keys []float64) []int {
	order := indices(len(keys))
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(keys[b], keys[a]), a-b) })
	return order
}
