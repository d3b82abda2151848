package mapping

import (
	"slices"
)

// board is a schedule in the making.
type board struct {
	times [][]float64
	ready []float64
	// machineOf is unplaced for the tasks that remain.
	machineOf []int
}

const unplaced = -1

// realGain is what a time must shrink to for the change not to be rounding.
const realGain = 1 - 1e-9

// A chooser names the next task and its machine. Ties go to the lowest task,
// then to the lowest machine.
type chooser func(*board) (task, machine int)

// greedy is every mapper that places one task a round and never looks back.
func greedy(p *Problem, choose chooser) Schedule {
	b := &board{times: p.Times, ready: slices.Clone(p.Ready), machineOf: slices.Repeat([]int{unplaced}, len(p.Times))}
	order := make([]int, len(p.Times))
	for round := range order {
		task, machine := choose(b)
		order[round], b.machineOf[task] = task, machine
		b.ready[machine] += p.Times[task][machine]
	}
	return Schedule{Machine: b.machineOf, Order: order}
}

// A preference is what a machine costs a task, and what breaks a tie.
type preference func(ready, time float64) (cost, tie float64)

func freeFirst(ready, _ float64) (cost, tie float64)      { return ready, 0 }
func fastest(_, time float64) (cost, tie float64)         { return time, 0 }
func endsFirst(ready, time float64) (cost, tie float64)   { return ready + time, 0 }
func fastestFree(ready, time float64) (cost, tie float64) { return ready, time }

func (b *board) preferred(task int, prefer preference) int {
	best, leastCost, leastTie := unplaced, Forbidden, Forbidden
	for machine, time := range b.times[task] {
		if time == Forbidden {
			continue
		}
		if cost, tie := prefer(b.ready[machine], time); cost < leastCost || cost == leastCost && tie < leastTie {
			best, leastCost, leastTie = machine, cost, tie
		}
	}
	return best
}

func inOrder(order []int, prefer preference) chooser {
	return func(b *board) (task, machine int) {
		task, order = order[0], order[1:]
		return task, b.preferred(task, prefer)
	}
}

// A score rates a task by its possible ends, which it may reorder. Ends after
// the horizon play no part in the rating.
type score func(ends []float64) (rating, horizon float64)

func bestEnd(ends []float64) (rating, horizon float64) {
	best := slices.Min(ends)
	return best, best
}

func lossAtSecondBest(ends []float64) (rating, horizon float64) {
	best, second := Forbidden, Forbidden
	for _, end := range ends {
		if end < second {
			best, second = min(best, end), max(best, end)
		}
	}
	return second - best, second
}

func middleEnd(ends []float64) (rating, horizon float64) {
	slices.Sort(ends)
	k := (len(ends) + 1) / 2
	next := ends[min(k, len(ends)-1)]
	return (ends[k-1] + next) / 2, next
}

// highestScore puts the task with the highest rating where it ends first. A
// round delays one machine, so it rates again only the tasks that had that
// machine within their horizon.
func highestScore(p *Problem, rate score) chooser {
	type rated struct {
		task            int
		rating, horizon float64
	}
	remaining := make([]rated, len(p.Times))
	for task := range remaining {
		remaining[task] = rated{task: task, horizon: Forbidden}
	}
	var ends []float64
	delayed, wasReady := 0, 0.0
	return func(b *board) (task, machine int) {
		best := 0
		for at := range remaining {
			r := &remaining[at]
			if row := b.times[r.task]; wasReady+row[delayed] <= r.horizon {
				ends = ends[:0]
				for machine, time := range row {
					if time < Forbidden {
						ends = append(ends, b.ready[machine]+time)
					}
				}
				r.rating, r.horizon = rate(ends)
			}
			if r.rating > remaining[best].rating {
				best = at
			}
		}
		task = remaining[best].task
		remaining = slices.Delete(remaining, best, best+1)
		delayed = b.preferred(task, endsFirst)
		wasReady = b.ready[delayed]
		return task, delayed
	}
}

// earliestPair is Min-Min's choice. The pair that ends first is some machine
// with its shortest remaining task, so with each machine's tasks sorted once, a
// round looks at one task for each machine, and not at all of them.
func earliestPair(p *Problem) chooser {
	type offer struct {
		time float64
		task int
	}
	queues := make([][]offer, len(p.Ready))
	for machine := range queues {
		queue := make([]offer, 0, len(p.Times))
		for task, row := range p.Times {
			if row[machine] < Forbidden {
				queue = append(queue, offer{row[machine], task})
			}
		}
		slices.SortFunc(queue, func(a, b offer) int {
			switch {
			case a.time < b.time:
				return -1
			case a.time > b.time:
				return 1
			}
			return a.task - b.task
		})
		queues[machine] = queue
	}
	return func(b *board) (task, machine int) {
		earliest := Forbidden
		for m, queue := range queues {
			for len(queue) > 0 && b.machineOf[queue[0].task] != unplaced {
				queue = queue[1:]
			}
			if queues[m] = queue; len(queue) == 0 {
				continue
			}
			if end := b.ready[m] + queue[0].time; end < earliest || end == earliest && queue[0].task < task {
				earliest, task, machine = end, queue[0].task, m
			}
		}
		return task, machine
	}
}

// levelToMean moves tasks from machines that end after the mean to those that
// end before it, while that lowers the later of the two.
func levelToMean(p *Problem, s Schedule) Schedule {
	finish := p.finishes(s.Machine)
	mean := 0.0
	for _, end := range finish {
		mean += end / float64(len(finish))
	}
	for moved := true; moved; {
		moved = false
		for _, task := range s.Order {
			from, row := s.Machine[task], p.Times[task]
			if finish[from] <= mean || row[from] == 0 {
				continue
			}
			to, earliest := from, finish[from]*realGain
			for machine, time := range row {
				if end := finish[machine] + time; finish[machine] < mean && end < earliest {
					to, earliest = machine, end
				}
			}
			if to != from {
				finish[from] -= row[from]
				finish[to], s.Machine[task], moved = earliest, to, true
			}
		}
	}
	return s
}
