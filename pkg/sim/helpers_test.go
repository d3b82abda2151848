package sim_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/sim"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func refused(t *testing.T, err error, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should say %q", err, want)
		}
	}
}

func write(t testing.TB, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// job is a line of SWF.
type job struct{ submit, run, width, walltime int }

func swfOf(t *testing.T, procs int, jobs ...job) *sim.Workload {
	text := fmt.Sprintf("; MaxProcs: %d\n", procs)
	for i, j := range jobs {
		text += fmt.Sprintf("%d %d -1 %d -1 -1 -1 %d %d -1 1 1 1 -1 -1 -1 -1 -1\n", i+1, j.submit, j.run, j.width, j.walltime)
	}
	workload, err := sim.ReadSWF(write(t, "log.swf", text))
	must(t, err)
	return workload
}

func clusterOf(t *testing.T, workload *sim.Workload, setup sim.Setup, settings ...string) *sim.Cluster {
	t.Helper()
	site, err := sim.NewSite(workload, setup)
	must(t, err)
	cluster, err := site.NewCluster(statetest.Settings(settings...)...)
	must(t, err)
	return cluster
}

func replay(t *testing.T, workload *sim.Workload, setup sim.Setup, settings ...string) *sim.Result {
	t.Helper()
	results, err := sim.Replay(t.Context(), nil, clusterOf(t, workload, setup, settings...))
	must(t, err)
	return results[0]
}

// scheduleOf is the rows of the CSV, with blanks between.
func scheduleOf(t *testing.T, result *sim.Result) string {
	var csv strings.Builder
	must(t, result.WriteSchedule(&csv))
	rows := strings.Fields(csv.String())
	equal(t, "the header", rows[0], "job,start,end,processors")
	return strings.Join(rows[1:], " ")
}

// jobsOf shows what was read of each job, with times in the log's seconds.
func jobsOf(w *sim.Workload) string {
	var lines []string
	for _, j := range w.Jobs {
		words := []string{j.ID, j.Name, j.Caller.User, j.Caller.Groups[0], j.Queue, j.Project, j.Account,
			fmt.Sprintf("at %d ran %d waited %d", j.Arrival.Since(w.Origin).Seconds(), j.Length.Seconds(), j.Waited.Seconds())}
		for _, ask := range j.Asked {
			words = append(words, ask.Name+"="+ask.Value)
		}
		lines = append(lines, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	return strings.Join(lines, "\n")
}
