package tune

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// The swarm sees 4% of the rules, so blind search would find the lowest in about one flight of 25.
func TestTheSwarmFollowsASlope(t *testing.T) {
	lowest, err := fuzzy.Parse("if short and narrow and long-waiting then urgent")
	if err != nil {
		t.Fatal(err)
	}
	const flights = 100
	found := 0
	for seed := range uint64(flights) {
		s, seen := newSwarm(rand.New(rand.NewPCG(seed, 0)), fewestParticles, nil), map[fuzzy.Rule]bool{}
		for range visitsPerFlight {
			var costs []float64
			for _, rule := range s.rules() {
				if seen[rule] || rule.Terms() == nil {
					t.Fatalf("%q is empty, or offered twice", rule)
				}
				cost := float64(rule.Then - lowest.Then)
				for quality, term := range rule.If {
					cost += float64(max(term-lowest.If[quality], lowest.If[quality]-term))
				}
				seen[rule], costs = true, append(costs, cost)
			}
			s.tell(costs)
			s.move()
		}
		if s.best(1)[0] == lowest {
			found++
		}
	}
	if found < flights/2 {
		t.Errorf("the lowest rule is found in %d flights of %d", found, flights)
	}
}

func TestWhatCountsAsAGain(t *testing.T) {
	// Two draws: their slowdowns are spread evenly over the first periods.
	draws := func(one, other float64, spread int, waits sim.Waits) (samples []sample) {
		for _, slowdown := range []float64{one, other} {
			s := sample{Waits: waits}
			s.MeanBoundedSlowdown = slowdown
			for period := range spread {
				s.byPeriod[period] = slowdown / float64(spread)
			}
			samples = append(samples, s)
		}
		return samples
	}
	usual := sim.Waits{Jobs: 100, MeanWait: 100, MaxWait: 1000}
	for _, test := range []struct {
		one, other float64
		spread     int
		waits      sim.Waits
		want       string
	}{
		{9, 9, periods, usual, ""},
		{9, 9, periods, sim.Waits{Jobs: 100, MeanWait: 104, MaxWait: 1090}, ""},
		{10, 10, periods, usual, "does not fall"},
		{9.9, 9.9, periods, usual, "less than 2% is not worth"},
		{8.5, 9.5, periods, usual, "10.0%, which is within the noise of 14.1%"},
		{9, 9, 1, usual, "10.0%, which is within the noise of 20.0%"},
		{9, 9, periods, sim.Waits{Jobs: 100, MeanWait: 106, MaxWait: 1000}, "the mean wait grows by 6.0%"},
		{9, 9, periods, sim.Waits{Jobs: 100, MeanWait: 100, MaxWait: 1110}, "the longest wait grows by 11.0%"},
		{9, 9, periods, sim.Waits{Jobs: 99, MeanWait: 100, MaxWait: 1000}, "never run"},
	} {
		got := compare(draws(10, 10, test.spread, usual), draws(test.one, test.other, test.spread, test.waits)).Objection()
		if !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%+v meets the objection %q", test, got)
		}
	}
}

func TestALongLogIsCutToTheBudgetAroundTheDivide(t *testing.T) {
	jobs := make([]sim.Job, 10_000)
	learnt, heldOut, err := split(jobs, &Options{Budget: 48_000, HeldOut: 30})
	if err != nil || len(learnt) != 300 || &learnt[299] != &jobs[6999] || len(heldOut) != 1000 || &heldOut[0] != &jobs[7000] {
		t.Errorf("the parts have %d and %d jobs, or do not meet at 7000: %v", len(learnt), len(heldOut), err)
	}
}
