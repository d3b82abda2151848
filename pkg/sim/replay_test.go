package sim_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

var (
	textbook     = []string{"policy=mlfq-strict", "quanta=16,32", "ageing=0"}
	textbookJobs = []job{{0, 60, 1, 100}, {0, 10, 1, 100}, {30, 20, 1, 100}}
)

const textbookSchedule = "1,0,16,1 2,16,26,1 1,26,30,1 3,30,46,1 1,46,74,1 3,74,78,1 1,78,90,1"

func TestSuspendedTimeCountsAsWaiting(t *testing.T) {
	for _, clock := range []string{"walltime", "cpu"} {
		result := replay(t, swfOf(t, 1, textbookJobs...), sim.Setup{}, append([]string{"quantum_clock=" + clock}, textbook...)...)
		equal(t, "schedule by "+clock, scheduleOf(t, result), textbookSchedule)
		m := result.Metrics()
		equal(t, "waits", m.Waits, sim.Waits{Jobs: 3, MeanWait: (30 + 16 + 28) / 3.0, MeanBoundedSlowdown: (1.5 + 2.6 + 2.4) / 3, MedianWait: 28, P99Wait: 30, MaxWait: 30})
		equal(t, "suspensions", m.Suspensions, 4)
		equal(t, "makespan and utilisation", [2]float64{m.Makespan, m.Utilisation}, [2]float64{90, 1})
	}
}

func TestAWalltimeEndsAJob(t *testing.T) {
	result := replay(t, swfOf(t, 4, job{5, 500, 2, 100}), sim.Setup{})
	equal(t, "schedule", scheduleOf(t, result), "1,5,105,2")
	equal(t, "cut", result.Metrics().Cut, 1)
	equal(t, "utilisation", result.Metrics().Utilisation, 0.5)
}

func TestAJobThatCanNeverRunIsReported(t *testing.T) {
	result := replay(t, swfOf(t, 2, job{0, 10, 3, 10}, job{0, 10, 2, 10}, job{1, 10, 3, 20}), sim.Setup{})
	equal(t, "schedule", scheduleOf(t, result), "2,0,10,2")
	equal(t, "dropped", result.Dropped.String(), "Can Never Run: Insufficient amount of resource: ncpus (R: 3 A: 2 T: 2) (2)")
	equal(t, "jobs", result.Metrics().Jobs, 1)
}

func TestAReplayEndsThoughJobsStillWait(t *testing.T) {
	cluster := clusterOf(t, swfOf(t, 1, job{0, 10, 1, 100_000}), sim.Setup{})
	_, err := cluster.Manage(pbs.Directive{Verb: pbs.Set, Object: pbs.QueueObject, Name: "workq", Settings: []pbs.Setting{{Name: "started", Value: "False"}}})
	must(t, err)
	results, err := sim.Replay(t.Context(), nil, cluster)
	must(t, err)
	equal(t, "dropped", results[0].Dropped.String(), "still waiting when all else had ended: Queue not started. (1)")
	equal(t, "waits", results[0].Metrics().Waits, sim.Waits{})
}

func TestClustersShareAClock(t *testing.T) {
	done := 0
	results, err := sim.Replay(t.Context(), func(jobs int) { done = jobs },
		clusterOf(t, swfOf(t, 1, textbookJobs...), sim.Setup{Name: "a"}, textbook...),
		clusterOf(t, swfOf(t, 2, job{17, 5, 2, 5}, job{18, 5, 1, 5}), sim.Setup{Name: "b"}, textbook...))
	must(t, err)
	equal(t, "the first schedule", scheduleOf(t, results[0]), textbookSchedule)
	equal(t, "the second schedule", scheduleOf(t, results[1]), "1,17,22,2 2,22,27,1")
	equal(t, "progress", done, 5)
}

func TestAReplayCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := sim.Replay(ctx, nil, clusterOf(t, swfOf(t, 1, textbookJobs...), sim.Setup{})); !errors.Is(err, context.Canceled) {
		t.Errorf("the error is %v", err)
	}
}

// Two logs that differ only in a job's run time get the same starts until it is over.
func TestThePlannerDoesNotSeeRunTimes(t *testing.T) {
	startsWith := func(length int) (starts []string) {
		w := swfOf(t, 2, job{0, 100, 2, 100}, job{1, 500, 1, 9000}, job{2, length, 1, 9000}, job{3, 500, 1, 9000}, job{4, 500, 1, 9000})
		for row := range strings.FieldsSeq(scheduleOf(t, replay(t, w, sim.Setup{}))) {
			if cells := strings.Split(row, ","); cells[1] == "100" {
				starts = append(starts, cells[0])
			}
		}
		return starts
	}
	equal(t, "with a short job", strings.Join(startsWith(1), " "), "2 3")
	equal(t, "with a long job", strings.Join(startsWith(9000), " "), "2 3")
}
