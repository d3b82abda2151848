package sim_test

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

func replayWithDeadlines(t *testing.T, path string, seeding sim.Seeding, speeds []string, settings ...pbs.Setting) *sim.DeadlineMetrics {
	workload, err := sim.ReadSWF(path)
	must(t, err)
	site, err := sim.NewSite(workload, sim.Setup{})
	must(t, err)
	site.SeedDeadlines(seeding)
	must(t, site.SetSpeeds(speeds))
	cluster, err := site.NewCluster(settings...)
	must(t, err)
	results, err := sim.Replay(t.Context(), nil, cluster)
	must(t, err)
	return results[0].Metrics().Deadlines
}

// Three jobs of an hour and a half at speed 2 arrive together at one CPU. Each may
// take two hours, and is due in five and a half.
func TestDeadlineFigures(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log.swf")
	must(t, os.WriteFile(path, []byte(`; MaxProcs: 1
1 0 -1 10800 1 -1 -1 1 7200 -1 1 1 1 -1 -1 -1 -1 -1
2 0 -1 10800 1 -1 -1 1 7200 -1 1 2 1 -1 -1 -1 -1 -1
3 0 -1 10800 1 -1 -1 1 7200 -1 1 3 1 -1 -1 -1 -1 -1
`), 0o600))
	figures := func(multiple float64, settings ...pbs.Setting) sim.DeadlineMetrics {
		m := *replayWithDeadlines(t, path, sim.Seeding{Percent: 100, Least: multiple, Most: multiple}, []string{"2"}, settings...)
		m.Others = sim.Waits{}
		return m
	}
	equal(t, "by history", figures(2.75), sim.DeadlineMetrics{Predictor: pbs.ByHistory, Jobs: 3, Accepted: 2, NotFulfilled: 1, Waste: 0.25})
	equal(t, "by half the walltime", figures(2.75, pbs.Setting{Name: "deadline_predictor", Value: "linear"}, pbs.Setting{Name: "deadline_linear_percent", Value: "50"}),
		sim.DeadlineMetrics{Predictor: pbs.Linear, Jobs: 3, Accepted: 3, Overlap: 0.5})
	equal(t, "under easy", figures(2, pbs.Setting{Name: "policy", Value: "easy"}), sim.DeadlineMetrics{Jobs: 3, Accepted: 3, Late: 1, NotFulfilled: 1})
}

func TestArchiveLogsShowPromisesKept(t *testing.T) {
	if !allLogs {
		t.Skip("it takes minutes: run make test-logs")
	}
	for _, log := range archive {
		path := filepath.Join(cmp.Or(os.Getenv("PEERBATCH_WORKLOADS"), "../../../shared/workloads"), log.file)
		seeding, speeds := sim.Seeding{Percent: 20, Least: 1.5, Most: 4.5, Seed: 1}, []string{"1", "1.25", "1.5"}
		m, easy := replayWithDeadlines(t, path, seeding, speeds), replayWithDeadlines(t, path, seeding, speeds, pbs.Setting{Name: "policy", Value: "easy"})
		t.Logf("%-8s accepted %d of %d, of which %d late; not fulfilled %.2f of EASY's", log.name, m.Accepted, m.Jobs, m.Late, float64(m.NotFulfilled)/float64(easy.NotFulfilled))
		if 100*m.Late > m.Accepted || m.Unwarned > 0 || m.NotFulfilled >= easy.NotFulfilled {
			t.Errorf("%s: %+v, and %d late under EASY", log.name, m, easy.Late)
		}
	}
}
