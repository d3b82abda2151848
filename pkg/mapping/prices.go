package mapping

import (
	"math"
	"slices"
)

// Give each machine's time a price. The tasks cost at least what each costs on
// its cheapest machine, and a schedule that ends at C has bought no more than
// each machine's time up to C. So any prices give a bound on C, and the best
// ones give that of the linear programme in which tasks may be split. They also
// say which pairs of task and machine a good schedule can afford.

// market is a set of prices and what follows from them.
type market struct {
	// price adds up to 1 over the machines.
	price []float64
	bound float64
}

const (
	pricingRounds = 300
	// pricingCells bounds the times that are read in all rounds together.
	pricingCells = 150_000_000
)

// LowerBound is a makespan that no schedule of a valid problem can beat.
func LowerBound(p *Problem) float64 {
	if len(p.Times) == 0 {
		return 0
	}
	return max(findPrices(p, pricingRounds*3, Forbidden).bound, p.slowestTask())
}

// slowestTask is the latest of the ends that the tasks would have alone.
func (p *Problem) slowestTask() float64 {
	latest := 0.0
	for _, row := range p.Times {
		earliest := Forbidden
		for machine, time := range row {
			earliest = min(earliest, p.Ready[machine]+time)
		}
		latest = max(latest, earliest)
	}
	return latest
}

// findPrices raises the price of the machines that are asked for more than
// their share and lowers the others, by ever smaller steps. The ceiling is the
// makespan of some schedule: a better one has no pair that ends later by itself.
func findPrices(p *Problem, rounds int, ceiling float64) market {
	rounds = min(rounds, max(pricingCells/(len(p.Times)*len(p.Ready)), 10))
	price := p.speeds(p.MeanTimes())
	floor := max(slices.Max(price), 1) * 1e-9
	for machine := range price {
		price[machine] = max(price[machine], floor)
	}
	// A change of price must spread from each machine to those of like speed, which momentum hastens.
	const momentum, lastShare = 0.85, 0.02
	drift := make([]float64, len(price))
	// The more machines, the less a price must move to send tasks elsewhere.
	step, shrink := min(2/float64(len(price)), 0.1), math.Pow(lastShare, 1/float64(rounds))
	byReady, demand := rising(p.Ready), make([]float64, len(price))
	best := market{bound: -1}
	for range rounds {
		normalise(price)
		clear(demand)
		cost := 0.0
		for _, row := range p.Times {
			machine, least := p.cheapest(row, price, ceiling)
			demand[machine] += row[machine]
			cost += least
		}
		bound := p.timeToBuy(cost, price, byReady)
		if bound > best.bound {
			best = market{slices.Clone(price), bound}
		}
		if cost == 0 {
			break
		}
		for machine := range price {
			excess := 0.0
			if supply := bound - p.Ready[machine]; supply > 0 {
				excess = min(demand[machine]/supply-1, 2)
			} else if demand[machine] > 0 {
				excess = 2
			}
			drift[machine] = momentum*drift[machine] + step*excess
			price[machine] *= math.Exp(drift[machine])
		}
		step *= shrink
	}
	return best
}

func normalise(price []float64) {
	sum := 0.0
	for _, value := range price {
		sum += value
	}
	for machine := range price {
		price[machine] /= sum
	}
}

func (p *Problem) cheapest(row, price []float64, ceiling float64) (machine int, least float64) {
	least = Forbidden
	for m, time := range row {
		if cost := time * price[m]; cost < least && p.Ready[m]+time <= ceiling {
			machine, least = m, cost
		}
	}
	return machine, least
}

// timeToBuy is when the machines' time since they became ready is worth the cost.
func (p *Problem) timeToBuy(cost float64, price []float64, byReady []int) float64 {
	var rate, end float64
	for place, machine := range byReady {
		if place > 0 && end <= p.Ready[machine] {
			break
		}
		rate += price[machine]
		cost += price[machine] * p.Ready[machine]
		end = cost / rate
	}
	return end
}
