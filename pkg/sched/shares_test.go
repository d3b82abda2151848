package sched_test

import (
	"fmt"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// Two users keep eight CPUs overbooked for two days, each with jobs of one shape.
func TestSharesHoldWhateverTheJobsLookLike(t *testing.T) {
	type shape struct{ cpus, minutes int }
	for _, shapes := range [][2]shape{
		{{1, 60}, {1, 60}}, {{1, 240}, {1, 60}}, {{1, 60}, {1, 240}}, {{4, 60}, {1, 60}}, {{1, 240}, {1, 10}}, {{1, 10}, {1, 240}},
	} {
		w := newWorld(t, []string{"fairshare_tree=alice 1 root 75,bob 2 root 25", "fairshare_decay_time=1000d"}, 8)
		w.offTheWire = true
		for at, user := range []pbs.Caller{statetest.Alice, statetest.Bob} {
			seconds := 60 * shapes[at].minutes
			w.add(user, user.User, seconds, "array_indices_submitted=1-5000", "-l mem=1mb", fmt.Sprint("-l ncpus=", shapes[at].cpus), fmt.Sprint("-l walltime=", seconds))
		}
		w.runUntil(2 * 24 * 3600)
		path := w.Standings(w.Now).PathTo("alice")
		if part := 100 * path[1].Usage / path[0].Usage; part < 65 || part > 85 {
			t.Errorf("with jobs of %+v, a share of 75%% got %.0f%%", shapes, part)
		}
	}
}
