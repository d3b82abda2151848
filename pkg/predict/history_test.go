package predict

import (
	"strconv"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func spec(script, name string, cpus int64, walltime pbs.Duration, arguments ...pbs.Text) *pbs.Spec {
	list := pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(cpus)).With(pbs.ResWalltime, pbs.Amount(pbs.KindDuration, int64(walltime)))
	return &pbs.Spec{Script: pbs.DigestOf([]byte(script)), Name: name, ScriptArguments: arguments, Request: &pbs.Request{List: list}}
}

func (h *History) ran(job *pbs.Spec, node string, time pbs.Duration) {
	h.Learn(Run{Key: KeyOf(job), Node: node, Time: time})
}

func TestTheClosestRunsSpeak(t *testing.T) {
	job, otherVariables := spec("a", "run1", 4, 1000, "x"), spec("a", "run1", 4, 1000, "x")
	otherVariables.Environment = pbs.DigestOf([]byte("N=2"))
	closer := []*pbs.Spec{
		SameOwner: spec("b", "other", 4, 2000), SameWalltime: spec("a", "run1", 8, 1000, "x"), SameRequest: spec("b", "other", 4, 1000),
		SameStem: spec("b", "run22", 4, 1000), SameProgram: spec("a", "run1", 4, 1000, "y"), SameApplication: otherVariables, SameInputs: job,
	}
	for best := range closer {
		history := new(History)
		// The closest is the oldest, so that being new does not win.
		for at := best; at >= 0; at-- {
			history.ran(closer[at], "n1", pbs.Duration(100+10*at))
		}
		if got, likeness, _ := history.Estimate(KeyOf(job)); got != pbs.Duration(100+10*best) || likeness != Likeness(best) {
			t.Errorf("with runs up to likeness %d: %d at likeness %d", best, got, likeness)
		}
	}
}

func TestAPredictionIsTheMeanOfTwoWithinTheWalltime(t *testing.T) {
	var history *History
	if _, known := history.Predict(spec("a", "a", 1, 0)); known || history.Version() != 0 {
		t.Error("no history knows something")
	}
	history = new(History)
	for _, time := range []pbs.Duration{900, 100, 300} {
		history.ran(spec("a", "a", 1, 1000), "n1", time)
	}
	for walltime, want := range map[pbs.Duration]pbs.Duration{1000: 200, 150: 150, 0: 200} {
		if got, _ := history.Predict(spec("a", "a", 1, walltime)); got != want {
			t.Errorf("with walltime %d: %d, want %d", walltime, got, want)
		}
	}
}

func TestALargeArrayDoesNotDisplaceOtherApplications(t *testing.T) {
	history, long, task := new(History), spec("long", "long", 1, 0), spec("task", "task", 1, 0)
	history.ran(long, "slow", 9000)
	history.ran(long, "fast", 2000)
	history.ran(long, "fast", 4000)
	before := history.Clone()
	for number := range 1000 {
		history.ran(task, "n"+strconv.Itoa(number), 5)
	}
	overall, _ := history.Predict(long)
	if nodes := history.Affinities(KeyOf(long), nil); overall != 6000 || len(nodes) != 2 || nodes[0] != (Affinity{"fast", 2000}) {
		t.Errorf("%d overall, and by node %v", overall, nodes)
	}
	for number := range 1000 {
		history.ran(spec(strconv.Itoa(number), "x", 1, 0), "n1", pbs.Duration(number))
	}
	if len(history.Recent()) != RecentRuns || len(history.Timings) != MaxTimings || history.Recent()[0].Time != 999 || before.Recent()[0].Time != 4000 {
		t.Errorf("%d runs, %d timings, the newest %v, the clone's %v", len(history.Recent()), len(history.Timings), history.Recent()[0], before.Recent()[0])
	}
}

func BenchmarkLearn(b *testing.B) {
	history, specs := new(History), make([]*pbs.Spec, 200)
	for at := range specs {
		specs[at] = spec(strconv.Itoa(at), "simulation", 4, pbs.Hour, "input.dat")
	}
	for at := 0; b.Loop(); at++ {
		history.ran(specs[at%len(specs)], "n1", pbs.Minute)
	}
}
