package mapping_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/mapping/etc"
)

// references are the makespans of the twelve instances of Braun and others, and
// the optimum of each one's linear programme.
var references = map[etc.Kind]struct{ mct, minMin, maxMin, sufferage, lp float64 }{
	"c_hihi": {11422624.5, 8460675.0, 12385671.8, 10249172.9, 7346524.2},
	"c_hilo": {185887.4, 161805.4, 204054.6, 168982.6, 152700.4},
	"c_lohi": {378303.6, 275837.4, 392566.7, 337121.5, 238138.1},
	"c_lolo": {6360.1, 5441.4, 6945.4, 5658.5, 5132.8},
	"i_hihi": {4413583.0, 3513919.3, 8018378.1, 3306818.9, 2909326.6},
	"i_hilo": {94855.9, 80755.7, 151923.8, 77589.1, 73057.9},
	"i_lohi": {143816.1, 120517.7, 251528.8, 114578.9, 101063.4},
	"i_lolo": {3137.4, 2785.6, 5177.7, 2639.3, 2529.0},
	"s_hihi": {6693923.9, 5160342.8, 9208811.5, 5121953.6, 4063563.7},
	"s_hilo": {126587.6, 104375.2, 172822.7, 102499.9, 95419.0},
	"s_lohi": {186151.3, 140284.5, 282085.7, 150297.1, 120452.3},
	"s_lolo": {4436.1, 3806.8, 6232.2, 3846.5, 3414.8},
}

func classicInstance(t testing.TB, kind etc.Kind) *mapping.Problem {
	dir := os.Getenv("PEERBATCH_WORKLOADS")
	if dir == "" {
		t.Skip("set PEERBATCH_WORKLOADS to a folder with etc/u_c_hihi.0.gz and the other instances")
	}
	file, err := os.Open(filepath.Join(dir, "etc", "u_"+string(kind)+".0.gz"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	p, err := etc.Read(file)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestTheClassicInstances(t *testing.T) {
	excess := 0.0
	for kind, r := range references {
		p := classicInstance(t, kind)
		wanted := map[mapping.Policy]float64{mapping.MCT: r.mct, mapping.MinMin: r.minMin, mapping.MaxMin: r.maxMin, mapping.Sufferage: r.sufferage}
		if kind == "c_hihi" {
			wanted[mapping.SortMid] = 9682502.3
		}
		for policy, want := range wanted {
			if got := p.Makespan(mustMap(t, p, mapping.Options{Policy: policy})); math.Abs(got-want) > 0.051 {
				t.Errorf("%s on %s ends at %.1f, want %.1f", policy, kind, got, want)
			}
		}
		if bound := mapping.LowerBound(p); bound > r.lp+0.051 || bound < r.lp*0.9999 {
			t.Errorf("the bound of %s is %.1f, want at most and nearly %.1f", kind, bound, r.lp)
		}
		excess += (p.Makespan(mustMap(t, p, mapping.Options{}))/r.lp - 1) / float64(len(references))
	}
	if excess > 0.01 {
		t.Errorf("auto is %.2f%% above the bound on average", 100*excess)
	}
}

func TestAutoIsNearTheBoundOnFreshMatrices(t *testing.T) {
	excess := 0.0
	for _, kind := range etc.Kinds() {
		p := kind.Generate(256, 8, 7)
		excess += (p.Makespan(mustMap(t, p, mapping.Options{Steps: 400_000}))/mapping.LowerBound(p) - 1) / 12
	}
	if excess < 0 || excess > 0.015 {
		t.Errorf("auto is %.2f%% above the bound on average", 100*excess)
	}
}

// optimum tries every schedule.
func optimum(p *mapping.Problem, machineOf []int) float64 {
	if len(machineOf) == len(p.Times) {
		return p.Makespan(mapping.Schedule{Machine: machineOf})
	}
	best := never
	for machine := range p.Ready {
		best = min(best, optimum(p, append(machineOf, machine)))
	}
	return best
}

func TestAutoFindsTheOptimumOfSmallProblems(t *testing.T) {
	for seed := range uint64(200) {
		p := awkward(seed, 8, 3)
		best := optimum(p, nil)
		if got := p.Makespan(mustMap(t, p, mapping.Options{})); got != best {
			t.Errorf("seed %d: auto ends at %v, and the best at %v", seed, got, best)
		}
		if bound := mapping.LowerBound(p); bound > best+1e-9 {
			t.Errorf("seed %d: the bound %v is above the optimum %v", seed, bound, best)
		}
	}
}

// BenchmarkQuality reports the mean and the largest excess over the lower bound
// on twelve matrices, one of each kind, and the CPU time for one.
func BenchmarkQuality(b *testing.B) {
	measure := func(name string, policy mapping.Policy, matrix func(*testing.B, etc.Kind) *mapping.Problem) {
		b.Run(name+"/"+string(policy), func(b *testing.B) {
			var mean, worst, spent float64
			for _, kind := range etc.Kinds() {
				p := matrix(b, kind)
				before := cpuSeconds(b)
				s := mustMap(b, p, mapping.Options{Policy: policy})
				spent += cpuSeconds(b) - before
				excess := 100 * (p.Makespan(s)/mapping.LowerBound(p) - 1)
				mean, worst = mean+excess/12, max(worst, excess)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(mean, "mean-%")
			b.ReportMetric(worst, "worst-%")
			b.ReportMetric(spent*1000/12, "cpu-ms")
		})
	}
	for _, policy := range mapping.Policies {
		measure("classic", policy, func(b *testing.B, kind etc.Kind) *mapping.Problem { return classicInstance(b, kind) })
	}
	for _, size := range [][2]int{{128, 16}, {256, 8}, {512, 16}, {1024, 32}, {4096, 64}} {
		for _, policy := range []mapping.Policy{mapping.Auto, mapping.MinMin} {
			measure(fmt.Sprintf("fresh-%dx%d", size[0], size[1]), policy, func(_ *testing.B, kind etc.Kind) *mapping.Problem {
				return kind.Generate(size[0], size[1], 2027)
			})
		}
	}
}
