package tune

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
)

// Clerc and Kennedy's constriction coefficients, with which a swarm neither
// flies apart nor stops short.
const (
	inertia = 0.73
	pull    = 1.5
)

const (
	// axes is a term for each quality, and then the verdict.
	axes = int(fuzzy.Qualities) + 1
	// farthest is the last place on each axis: there are four terms, and four verdicts.
	farthest = int(fuzzy.High)
)

// position is a rule as a vector of integers.
type position [axes]int

func (p position) rule() (rule fuzzy.Rule) {
	for quality := range rule.If {
		rule.If[quality] = fuzzy.Term(p[quality])
	}
	rule.Then = fuzzy.Verdict(p[axes-1])
	return rule
}

// finding is a position that has been judged. A lower cost is better.
type finding struct {
	at   position
	cost float64
}

type particle struct {
	at       position
	velocity [axes]float64
	best     finding
}

// swarm searches for one rule. It never offers a rule twice, since judging is
// all that a search costs.
type swarm struct {
	random    *rand.Rand
	particles []particle
	// findings has the best first.
	findings []finding
	offered  map[fuzzy.Rule]bool
}

// newSwarm starts from rules of one or two terms, which fit enough jobs to
// show a slope. The swarm must stay well below the 1,020 rules that there are.
func newSwarm(random *rand.Rand, size int, taken fuzzy.Rules) *swarm {
	s := &swarm{random: random, particles: make([]particle, size), offered: map[fuzzy.Rule]bool{}}
	for _, rule := range taken {
		s.offered[rule] = true
	}
	for i := range s.particles {
		p := &s.particles[i]
		for range 1 + i%2 {
			p.at[random.IntN(axes-1)] = 1 + random.IntN(farthest)
		}
		p.at[axes-1] = random.IntN(farthest + 1)
		p.best.cost = math.Inf(1)
		s.settle(p)
	}
	return s
}

// settle jolts a particle until it stands on a new rule.
func (s *swarm) settle(p *particle) {
	for rule := p.at.rule(); s.offered[rule] || rule.Terms() == nil; rule = p.at.rule() {
		p.at[s.random.IntN(axes)] = s.random.IntN(farthest + 1)
	}
	s.offered[p.at.rule()] = true
}

// rules is where the particles stand.
func (s *swarm) rules() (rules []fuzzy.Rule) {
	for _, p := range s.particles {
		rules = append(rules, p.at.rule())
	}
	return rules
}

// tell takes the cost of each of rules.
func (s *swarm) tell(costs []float64) {
	for i, cost := range costs {
		p := &s.particles[i]
		found := finding{p.at, cost}
		if s.findings = append(s.findings, found); cost < p.best.cost {
			p.best = found
		}
	}
	slices.SortStableFunc(s.findings, func(a, b finding) int { return cmp.Compare(a.cost, b.cost) })
}

// move draws each particle toward its own best and the swarm's.
func (s *swarm) move() {
	leader := s.findings[0].at
	for i := range s.particles {
		p := &s.particles[i]
		for axis, at := range p.at {
			own, shared := float64(p.best.at[axis]-at), float64(leader[axis]-at)
			p.velocity[axis] = inertia*p.velocity[axis] + pull*(s.random.Float64()*own+s.random.Float64()*shared)
			wanted := at + int(math.Round(p.velocity[axis]))
			if p.at[axis] = min(max(wanted, 0), farthest); p.at[axis] != wanted {
				p.velocity[axis] = 0
			}
		}
		s.settle(p)
	}
}

// best is the n rules of the lowest cost so far.
func (s *swarm) best(n int) (rules []fuzzy.Rule) {
	for _, found := range s.findings[:n] {
		rules = append(rules, found.at.rule())
	}
	return rules
}
