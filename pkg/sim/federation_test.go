package sim_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/sim"
	"github.com/peerbatch/peerbatch/pkg/sim/report"
)

// federate replays the logs under the default policy, alone and as peers.
func federate(t *testing.T, workloads ...*sim.Workload) report.Federation {
	t.Helper()
	sim.Align(false, workloads...)
	var alone []*sim.Result
	var peers []*sim.Cluster
	for i, workload := range workloads {
		setup := sim.Setup{Name: "site" + strconv.Itoa(i)}
		alone, peers = append(alone, replay(t, workload, setup)), append(peers, clusterOf(t, workload, setup))
	}
	must(t, sim.Federate(peers))
	together, err := sim.Replay(t.Context(), nil, peers...)
	must(t, err)
	return report.Federated(make([]string, len(workloads)), alone, together)
}

func TestAnIdlePeerSparesALongJobItsSuspension(t *testing.T) {
	long, short := job{0, 20_000, 1, 30_000}, job{10_000, 100, 1, 100}
	idle := federate(t, swfOf(t, 1, long, short), swfOf(t, 3, long, short)).Sites[0]
	equal(t, "the long job's wait alone", idle.Alone.MaxWait, 100)
	equal(t, "the longest wait with room at the peer", idle.Federated.MaxWait, 0)
	busy := federate(t, swfOf(t, 1, long, short), swfOf(t, 1, long, short)).Sites[0]
	equal(t, "the median and longest wait without", [2]float64{busy.Federated.MedianWait, busy.Federated.MaxWait}, [2]float64{0.25, 100})
}

func TestArchiveLogsWaitHalfAsLongAsPeers(t *testing.T) {
	if !allLogs {
		t.Skip("it takes a minute: run make test-logs")
	}
	var workloads []*sim.Workload
	for _, log := range archive {
		workload, err := sim.ReadSWF(filepath.Join(cmp.Or(os.Getenv("PEERBATCH_WORKLOADS"), "../../../shared/workloads"), log.file))
		must(t, err)
		workloads = append(workloads, workload)
	}
	within := func(name string, alone, federated sim.Waits, bound float64) {
		t.Logf("%-8s mean wait %7.1f alone, %7.1f as a peer", name, alone.MeanWait, federated.MeanWait)
		if federated.Jobs != alone.Jobs || federated.MeanWait > bound*alone.MeanWait {
			t.Errorf("%s: %d of %d jobs ran, and the bound is %.1f times the wait alone", name, federated.Jobs, alone.Jobs, bound)
		}
	}
	f := federate(t, workloads...)
	for i, site := range f.Sites {
		within(archive[i].name, site.Alone, site.Federated, 1.1)
	}
	within("all", f.Alone, f.Waits, 0.5)
}
