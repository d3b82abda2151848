package sim_test

import (
	"cmp"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

// figures are a policy's mean wait, mean bounded slowdown, 99th percentile and longest wait.
type figures [4]float64

func figuresOf(m sim.Metrics) figures {
	return figures{m.MeanWait, m.MeanBoundedSlowdown, m.P99Wait, m.MaxWait}
}

// archiveLog is a log of the Parallel Workloads Archive, with the figures that
// an independent simulator gives by the method in docs/simulator.md.
type archiveLog struct {
	name, file string
	jobs, cut  int
	fcfs, easy figures
}

var archive = []archiveLog{
	{"KTH-SP2", "KTH-SP2-1996-2.1-cln.swf.gz", 28467, 475, figures{353949.9, 6818.32, 885222, 946685}, figures{6837.5, 92.73, 76052, 262194}},
	{"SDSC-SP2", "SDSC-SP2-1998-4.2-cln.swf.gz", 53999, 4134, figures{1535707.3, 13824.97, 5312381, 5481706}, figures{20567.9, 87.76, 195116, 459740}},
	{"HPC2N", "HPC2N-2002-2.2-cln.swf.gz", 202871, 14817, figures{15842.9, 207.34, 191758, 1163260}, figures{10800.8, 89.04, 144489, 1163311}},
}

// allLogs is set by make test-logs, for which a missing log is a failure.
var allLogs = os.Getenv("PEERBATCH_ALL_LOGS") != ""

func (l archiveLog) replay(t *testing.T, settings ...string) sim.Metrics {
	path := filepath.Join(cmp.Or(os.Getenv("PEERBATCH_WORKLOADS"), "../../../shared/workloads"), l.file)
	if _, err := os.Stat(path); err != nil && !allLogs {
		t.Skipf("%v: set PEERBATCH_WORKLOADS to a folder that has this log of the Parallel Workloads Archive", err)
	}
	began := time.Now()
	workload, err := sim.ReadSWF(path)
	must(t, err)
	m := replay(t, workload, sim.Setup{}, settings...).Metrics()
	equal(t, "jobs, and those cut to their walltime", [2]int{m.Jobs, m.Cut}, [2]int{l.jobs, l.cut})
	t.Logf("%-8s %-28s slowdown %8.2f  mean wait %9.1f  longest %7.0f  in %4.1f s", l.name, strings.Join(settings, " "), m.MeanBoundedSlowdown, m.MeanWait, m.MaxWait, time.Since(began).Seconds())
	return m
}

func TestArchiveLogsGiveTheReferenceFigures(t *testing.T) {
	const tolerance = 0.005
	logs := archive[:1]
	if allLogs {
		logs = archive
	}
	for _, log := range logs {
		for policy, want := range map[string]figures{"fcfs": log.fcfs, "easy": log.easy} {
			t.Run(log.name+"/"+policy, func(t *testing.T) {
				if !allLogs {
					t.Parallel()
				}
				got := figuresOf(log.replay(t, "policy="+policy))
				for i := range got {
					if math.Abs(got[i]/want[i]-1) > tolerance {
						t.Fatalf("the figures are %.2f, want %.2f", got, want)
					}
				}
			})
		}
	}
}

func TestArchiveLogsShowMLFQAheadOfEASY(t *testing.T) {
	if !allLogs {
		t.Skip("it takes minutes: run make test-logs")
	}
	within := func(what string, share, bound float64) {
		t.Helper()
		if share > bound {
			t.Errorf("%-48s %.3f of EASY's, bound %.3f: MISSED", what, share, bound)
		} else {
			t.Logf("%-48s %.3f of EASY's, bound %.3f", what, share, bound)
		}
	}
	product := 1.0
	for _, log := range archive {
		plain, tried := figuresOf(log.replay(t, "policy=mlfq")), figuresOf(log.replay(t, "policy=mlfq", "trial_run=300"))
		log.replay(t, "policy=mlfq", "suspension=False")
		within(log.name+": slowdown", plain[1]/log.easy[1], 0.5)
		within(log.name+": mean wait", plain[0]/log.easy[0], 1)
		within(log.name+": longest wait", plain[3]/log.easy[3], 1.5)
		within(log.name+": slowdown with trial_run", tried[1]/log.easy[1], 0.1)
		product *= plain[1] / log.easy[1]
	}
	within("slowdown, geometric mean", math.Pow(product, 1/float64(len(archive))), 1.0/3)
}
