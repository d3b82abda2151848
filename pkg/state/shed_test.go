package state_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestAThrashingNodeShedsItsLowestJobs(t *testing.T) {
	c := statetest.New(t, 4)
	shed := func(count int) {
		c.Do(&state.Command{Condition: &state.NodeCondition{Name: "n1", Condition: pbs.Condition{Thrashing: count > 0, Shed: count}}})
	}
	jobs := []pbs.JobID{c.Submit("-l walltime=100:00:00"), c.Submit("-l walltime=10"), c.Submit("-l walltime=10")}
	for _, id := range jobs {
		c.Start(id)
	}
	waiting := c.Submit()
	shed(1)
	c.Expect("SRR", jobs...)
	equal(t, "a new job starts", c.TryStart(waiting), false)
	shed(2)
	c.Expect("SRS", jobs...)
	shed(2)
	c.Expect("SRS", jobs...)
	c.End(jobs[1], 0)
	shed(1)
	c.Expect("SFR", jobs...)
	shed(0)
	c.Expect("RFR", jobs...)
	equal(t, "a new job starts", c.TryStart(waiting), true)
}
