package supervisor

import (
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestSuspendedTimeIsNotWalltime(t *testing.T) {
	r := record{Control: api.Control{Walltime: 10 * pbs.Second}, Clock: stopwatch{Since: 100 * time.Second}.set(true, 104*time.Second)}
	if over, exceeded := r.exceeded(time.Hour); exceeded {
		t.Errorf("a suspended job exceeded %+v", over)
	}
	r.Clock = r.Clock.set(false, time.Hour)
	if over, exceeded := r.exceeded(time.Hour + 6*time.Second); exceeded {
		t.Errorf("a job at its limit exceeded %+v", over)
	}
	if over, _ := r.exceeded(time.Hour + 7*time.Second); over != (excess{pbs.ResWalltime, 11 * pbs.Second, 10 * pbs.Second, pbs.ExitOverTime}) {
		t.Errorf("got %+v", over)
	}
}

func TestAnExcessReadsAsMoreThanTheLimit(t *testing.T) {
	for _, used := range []pbs.Duration{pbs.Second + 1, 2 * pbs.Second} {
		over := excess{resource: pbs.ResWalltime, used: used, limit: pbs.Second}
		if got, want := over.message(), "=>> PBS: job killed: walltime 2 exceeded limit 1"; got != want {
			t.Errorf("after %d ms: got %q, want %q", used, got, want)
		}
	}
}
