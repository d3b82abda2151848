package sim_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

func TestSeededJobsRunAtTheWidthThatTheyGet(t *testing.T) {
	// With a serial part s, 1,000 s on four CPUs are 1,000 × (1 + s) / 2 on eight.
	// Going by the walltimes, two CPUs use as much as four, and end later.
	for objective, want := range map[pbs.Objective]struct {
		cpus        int64
		least, most float64
	}{"": {4, 1000, 1000}, pbs.FinishSoonest: {8, 525, 750}, pbs.UseLeast: {4, 1000, 1000}} {
		site, err := sim.NewSite(swfOf(t, 8, job{0, 1000, 4, 2000}, job{5000, 10, 1, 20}), sim.Setup{})
		must(t, err)
		site.SeedShapes(sim.Flexing{Percent: 100, Objective: objective, Seed: 1})
		cluster, err := site.NewCluster()
		must(t, err)
		results, err := sim.Replay(t.Context(), nil, cluster)
		must(t, err)
		m := results[0].Metrics().Flexible
		equal(t, "the CPUs under "+string(objective), results[0].Outcomes[0].CPUs, want.cpus)
		if m.Jobs != 1 || m.Turnaround < want.least || m.Turnaround > want.most || m.OthersTurnaround != 10 {
			t.Errorf("under %q the figures are %+v", objective, m)
		}
	}
}
