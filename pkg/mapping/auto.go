package mapping

import (
	"math"
	"math/rand/v2"
	"slices"
)

// DefaultSteps is how many changes Auto tries unless told otherwise.
const DefaultSteps = 6_000_000

const (
	// The search takes its measure from the best schedule so far at each stage.
	stages = 40
	// stepsPerPair keeps the search short where there is little to try.
	stepsPerPair = 2000
	// closeEnough to the bound ends the search.
	closeEnough = 1 + 1e-5
	// Prices are sought again, a few times, while the bound is this far off.
	farOff, stagesPerPricing = 1.05, 10

	// The heat falls from hot to cold, in shares of what the best schedule wastes on a machine.
	hot, cold = 0.2, 0.03
	// aim is the share of the way from the best makespan to the bound at which fines begin.
	aim = 0.25
	// Fines are reviewed after so many steps for each machine.
	stepsPerReview       = 100
	finesRise, finesFall = 1.1, 0.97
)

// auto takes the best of several starts and improves it by simulated annealing.
func auto(p *Problem, steps int, seed uint64) Schedule {
	pairs := len(p.Times) * len(p.Ready)
	steps = min(steps, stepsPerPair*pairs)
	rounds := min(pricingRounds, max(40*steps/pairs, 10))
	longestFirst := falling(p.MeanTimes())
	s := &search{Problem: p, random: rand.NewPCG(seed, 0), makespan: Forbidden}
	s.offer(greedy(p, earliestPair(p)).Machine)
	s.offer(greedy(p, inOrder(longestFirst, endsFirst)).Machine)
	s.reprice(rounds)
	s.offer(greedy(p, withinBudget(longestFirst, s.price, s.bound)).Machine)
	s.restart()
	for stage := 0; stage < stages && s.makespan > s.bound*closeEnough; stage++ {
		if stage%stagesPerPricing == stagesPerPricing/2 && s.makespan > s.bound*farOff {
			s.reprice(rounds)
		}
		s.anneal(steps/stages, float64(stage)/(stages-1))
	}
	p.settle(s.best, longestFirst)
	// On each machine the shortest goes first, which lowers the mean wait at no cost.
	times := make([]float64, len(p.Times))
	for task, machine := range s.best {
		times[task] = p.Times[task][machine]
	}
	return Schedule{Machine: s.best, Order: rising(times)}
}

// settle serves the tasks that do not decide the makespan: each moves to a
// machine on which it would end before its own does.
func (p *Problem) settle(machineOf, order []int) {
	b := board{times: p.Times, ready: p.finishes(machineOf)}
	for _, task := range order {
		row, from := p.Times[task], machineOf[task]
		if to := b.preferred(task, endsFirst); b.ready[to]+row[to] < b.ready[from]*realGain {
			b.ready[from] -= row[from]
			b.ready[to] += row[to]
			machineOf[task] = to
		}
	}
}

// withinBudget puts each task on the cheapest machine where it ends by the
// bound, or else where it ends first.
func withinBudget(order []int, price []float64, bound float64) chooser {
	return func(b *board) (task, machine int) {
		task, order = order[0], order[1:]
		machine, least := unplaced, Forbidden
		for m, time := range b.times[task] {
			if cost := time * price[m]; cost < least && b.ready[m]+time <= bound {
				machine, least = m, cost
			}
		}
		if machine == unplaced {
			machine = b.preferred(task, endsFirst)
		}
		return task, machine
	}
}

// search is a walk among schedules. The makespan itself is a poor guide, since
// most changes leave it alone. The walk lowers the price of the time used
// instead, with a fine for time past a target just short of the best makespan.
type search struct {
	*Problem
	market
	// spent is the bound that the prices give alone.
	spent  float64
	random *rand.PCG

	best     []int
	makespan float64

	machineOf []int
	finish    []float64
	// tasksOn lists each machine's tasks, and place is where a task stands there.
	tasksOn [][]int
	place   []int

	// affordable has the pairs worth trying, and those of task t start at firstOf[t].
	affordable []pair
	firstOf    []int
	target     float64
	fine       []float64
}

type pair struct{ task, machine int32 }

func (s *search) offer(machineOf []int) {
	if makespan := s.Makespan(Schedule{Machine: machineOf}); makespan < s.makespan {
		s.best, s.makespan = append(s.best[:0], machineOf...), makespan
	}
}

func (s *search) restart() {
	s.machineOf, s.finish = slices.Clone(s.best), s.finishes(s.best)
	s.tasksOn, s.place = make([][]int, len(s.Ready)), make([]int, len(s.Times))
	for task, machine := range s.machineOf {
		s.place[task] = len(s.tasksOn[machine])
		s.tasksOn[machine] = append(s.tasksOn[machine], task)
	}
}

func (s *search) reprice(rounds int) {
	s.market = findPrices(s.Problem, rounds, s.makespan)
	s.spent, s.bound = s.bound, max(s.bound, s.slowestTask())
	s.fine = make([]float64, len(s.price))
	for machine, price := range s.price {
		s.fine[machine] = 2 * max(price, 0.3/float64(len(s.price)))
	}
}

// shortlist keeps the pairs that cost at most so much more than the task's
// cheapest. A task that is on its only such machine is left alone.
func (s *search) shortlist(extra float64) {
	s.affordable, s.firstOf = s.affordable[:0], s.firstOf[:0]
	for task, row := range s.Times {
		first := len(s.affordable)
		s.firstOf = append(s.firstOf, first)
		_, least := s.cheapest(row, s.price, s.makespan)
		for machine, time := range row {
			if time*s.price[machine] <= least+extra && s.Ready[machine]+time <= s.makespan {
				s.affordable = append(s.affordable, pair{int32(task), int32(machine)})
			}
		}
		if len(s.affordable) == first+1 && int(s.affordable[first].machine) == s.machineOf[task] {
			s.affordable = s.affordable[:first]
		}
	}
	s.firstOf = append(s.firstOf, len(s.affordable))
}

func (s *search) anneal(steps int, progress float64) {
	waste := (s.makespan - s.spent) / float64(len(s.Ready))
	if s.shortlist(waste); len(s.affordable) == 0 {
		return
	}
	heat := waste * hot * math.Pow(cold/hot, progress)
	for steps > 0 {
		s.reviewFines()
		for range min(steps, stepsPerReview*len(s.Ready)) {
			if s.try(heat) && s.beatsBest() {
				s.offer(s.machineOf)
			}
			steps--
		}
	}
}

// reviewFines leans on the machines that keep the walk from a better schedule.
func (s *search) reviewFines() {
	s.target = s.makespan - aim*(s.makespan-s.bound)
	for machine, end := range s.finish {
		if end >= s.makespan*realGain && len(s.tasksOn[machine]) > 0 {
			s.fine[machine] = min(s.fine[machine]*finesRise, 1e6)
		} else {
			s.fine[machine] = max(s.fine[machine]*finesFall, s.price[machine])
		}
	}
}

func (s *search) beatsBest() bool {
	for machine, end := range s.finish {
		if end >= s.makespan*realGain && len(s.tasksOn[machine]) > 0 {
			return false
		}
	}
	return true
}

// rise is what it costs to make a machine end so much later.
func (s *search) rise(machine int, by float64) float64 {
	over := s.finish[machine] - max(s.target, s.Ready[machine])
	return s.price[machine]*by + s.fine[machine]*(max(over+by, 0)-max(over, 0))
}

func below(bits uint64, n int) int { return int(bits & (1<<32 - 1) * uint64(n) >> 32) }

// try draws one change, and makes it if the heat allows: a task moves, alone or
// pushing another out, which takes its place or goes to a third machine.
func (s *search) try(heat float64) bool {
	bits, more := s.random.Uint64(), s.random.Uint64()
	drawn := s.affordable[below(bits, len(s.affordable))]
	task, to := int(drawn.task), int(drawn.machine)
	from := s.machineOf[task]
	if from == to {
		return false
	}
	leaves, arrives := s.Times[task][from], s.Times[task][to]
	if more&7 == 0 || len(s.tasksOn[to]) == 0 {
		if !s.accepts(s.rise(from, -leaves)+s.rise(to, arrives), heat) {
			return false
		}
		s.move(task, to)
		return true
	}
	other, onward := s.tasksOn[to][below(bits>>32, len(s.tasksOn[to]))], from
	if choices := s.affordable[s.firstOf[other]:s.firstOf[other+1]]; more&8 == 0 && len(choices) > 0 {
		if onward = int(choices[below(more>>32, len(choices))].machine); onward == to {
			onward = from
		}
	}
	row := s.Times[other]
	change := s.rise(to, arrives-row[to])
	if onward == from {
		change += s.rise(from, row[from]-leaves)
	} else {
		change += s.rise(from, -leaves) + s.rise(onward, row[onward])
	}
	if !s.accepts(change, heat) {
		return false
	}
	s.move(task, to)
	s.move(other, onward)
	return true
}

func (s *search) accepts(change, heat float64) bool {
	const hopeless = 12
	return change <= 0 || change < hopeless*heat && float64(s.random.Uint64()>>11)/(1<<53) < math.Exp(-change/heat)
}

func (s *search) move(task, to int) {
	from := s.machineOf[task]
	list := s.tasksOn[from]
	last := list[len(list)-1]
	list[s.place[task]], s.place[last] = last, s.place[task]
	s.tasksOn[from] = list[:len(list)-1]
	s.place[task], s.machineOf[task] = len(s.tasksOn[to]), to
	s.tasksOn[to] = append(s.tasksOn[to], task)
	s.finish[from] -= s.Times[task][from]
	s.finish[to] += s.Times[task][to]
}
