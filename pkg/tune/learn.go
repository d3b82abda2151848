package tune

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// The rule base grows by at most one rule for each flight of a swarm. A particle
// is judged by a replay with its rule added to those that have been kept.
const (
	mostFlights     = 8
	visitsPerFlight = 5
	fewestParticles = 8
	mostParticles   = 48
	// replaysPerParticle lets a larger budget buy a larger swarm, with about four flights.
	replaysPerParticle = 25
	// mostEmptyFlights in a row end the search.
	mostEmptyFlights = 3
	// The best of many replays is partly the luckiest. So a flight's finalists
	// are judged again, on draws that had no part in choosing them.
	finalists  = 3
	finalDraws = 3
	// leastWorth is how much a rule must lower the cost to be kept.
	leastWorth = 0.01
	// termCost prefers the plainer of two rules that do equally well.
	termCost = 0.001
	// waitPenalty is the cost of a mean wait that grows, against a slowdown that does.
	waitPenalty = 2
)

type learner struct {
	bench
	kept fuzzy.Rules
	// plain is the waits without rules, in the first draw and in the final ones.
	plain []sample
	// keptCost is that of kept, in the final draws.
	keptCost float64
}

// learn replays the part at most that many times, and reports how often it did.
func learn(ctx context.Context, part *sim.Site, replays int, options *Options) (rules fuzzy.Rules, used int, err error) {
	size := min(max(replays/replaysPerParticle, fewestParticles), mostParticles)
	perFlight := size*visitsPerFlight + finalists*finalDraws
	flights := min((replays-1-finalDraws)/perFlight, mostFlights)
	l := &learner{bench: bench{part, options, Progress{MostReplays: 1 + finalDraws + flights*perFlight}}, keptCost: 1}
	plain, err := l.replay(ctx, 0, 1+finalDraws, nil)
	if err != nil {
		return nil, 0, err
	}
	l.plain = plain[0]
	random := rand.New(rand.NewPCG(options.Seed, 0))
	// Where no job waits, no order is better than another.
	for empty := 0; flights > 0 && empty < mostEmptyFlights && l.plain[0].MaxWait > 0; flights-- {
		found, err := l.fly(ctx, newSwarm(random, size, l.kept))
		if err != nil {
			return nil, 0, err
		}
		if empty++; found {
			empty = 0
		}
	}
	return l.kept, l.progress.Replays, nil
}

// fly reports whether it has added a rule.
func (l *learner) fly(ctx context.Context, s *swarm) (bool, error) {
	for visit := range visitsPerFlight {
		if visit > 0 {
			s.move()
		}
		costs, err := l.costsOfAdding(ctx, 0, 1, s.rules())
		if err != nil {
			return false, err
		}
		s.tell(costs)
	}
	best := s.best(finalists)
	costs, err := l.costsOfAdding(ctx, 1, finalDraws, best)
	if err != nil {
		return false, err
	}
	lowest := slices.Min(costs)
	if lowest > l.keptCost*(1-leastWorth) {
		return false, nil
	}
	l.kept, l.keptCost = append(l.kept, best[slices.Index(costs, lowest)]), lowest
	l.progress.Rules = len(l.kept)
	return true, nil
}

func (l *learner) costsOfAdding(ctx context.Context, first, draws int, rules []fuzzy.Rule) (costs []float64, err error) {
	var bases []fuzzy.Rules
	for _, rule := range rules {
		bases = append(bases, append(slices.Clip(l.kept), rule))
	}
	waits, err := l.replay(ctx, first, draws, bases...)
	if err != nil {
		return nil, err
	}
	plain := figuresOf(l.plain[first : first+draws])
	for i, rule := range rules {
		costs = append(costs, cost(plain, figuresOf(waits[i]))+termCost*float64(len(rule.Terms())))
	}
	return costs, nil
}

// cost is 1 for no change. It steers well clear of the waits that a Comparison refuses.
func cost(before, after Figures) float64 {
	return after.Slowdown/before.Slowdown +
		waitPenalty*max(growth(before.MeanWait, after.MeanWait), 0) +
		max(growth(before.LongestWait, after.LongestWait)-longestWaitTolerance/2, 0)
}
