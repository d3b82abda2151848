package state_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func speedsOf(c *statetest.Cluster) string {
	var speeds []pbs.Speed
	for _, host := range c.Hosts() {
		speeds = append(speeds, c.SpeedNow(host))
	}
	return fmt.Sprint(speeds, c.EqualNodes())
}

func timesOf(c *statetest.Cluster, id pbs.JobID) string {
	times := c.RunTimesOf(c.Get(id))
	var seconds []int64
	for _, host := range c.Hosts() {
		seconds = append(seconds, times.On(host).Seconds())
	}
	return fmt.Sprint(seconds)
}

func submitProgram(c *statetest.Cluster, folder string) pbs.JobID {
	spec := &pbs.Spec{Name: "job", WorkDir: pbs.Text(folder), Program: []pbs.Text{"solve"}}
	return c.Accepted(c.Do(&state.Command{Caller: statetest.Alice, Submit: &state.Submit{Spec: spec}})).Job
}

func runOn(c *statetest.Cluster, id pbs.JobID, node string, seconds float64) {
	c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.StartJob, Job: id, Nodes: []string{node}}}}})
	c.Now += pbs.Time(seconds * float64(pbs.Second))
	c.End(id, 0)
}

func TestBenchmarksAreComparedBetweenModels(t *testing.T) {
	c := statetest.New(t, 1, 1, 1, 1)
	measured := func(node, model string, score int64) {
		c.Do(&state.Command{Condition: &state.NodeCondition{Name: node, Condition: pbs.Condition{Processor: pbs.Processor{Model: model, Score: score}}}})
	}
	measured("n1", "old", 100)
	measured("n2", "old", 55)
	measured("n3", "similar", 110)
	equal(t, "with noise and a like model", speedsOf(c), "[1 1 1 1] true")
	measured("n4", "new", 180)
	equal(t, "with a faster model", speedsOf(c), "[1 1 1 1.8] false")
	measured("n4", "", 0)
	equal(t, "after its daemon starts again", speedsOf(c), "[1 1 1 1.8] false")
	c.Manage(pbs.Set, pbs.NodeObject, "n4", "speed=1")
	equal(t, "once declared", speedsOf(c), "[1 1 1 1] true")
}

func TestOutsideLoadCountsOnAMachineOfItsOwn(t *testing.T) {
	c := statetest.New(t)
	up := func(node, machine string, load int) {
		c.Do(&state.Command{NodeUp: &state.NodeUp{Name: node, Mom: machine, Condition: pbs.Condition{Load: load}}})
	}
	up("n1", "a", 100)
	up("n2", "a", 0)
	up("n3", "b", 0)
	equal(t, "on a shared machine", speedsOf(c), "[1 1 1] true")
	up("n3", "b", 300)
	equal(t, "on its own", speedsOf(c), "[1 1 0.25] false")
}

func TestRunTimesAreScaledBySpeedUntilANodeHasItsOwn(t *testing.T) {
	c := statetest.New(t, 1, 1, 1)
	c.Manage(pbs.Set, pbs.NodeObject, "n2", "speed=2")
	c.Manage(pbs.Set, pbs.NodeObject, "n3", "speed=0.5")
	equal(t, "from the walltime", timesOf(c, c.Submit("-l walltime=100")), "[100 50 100]")
	runOn(c, submitProgram(c, "/a"), "n2", 300)
	equal(t, "after one run", timesOf(c, submitProgram(c, "/a")), "[600 300 1200]")
	runOn(c, submitProgram(c, "/a"), "n1", 600)
	runOn(c, submitProgram(c, "/a"), "n3", 200)
	equal(t, "once the slow node has suited it", timesOf(c, submitProgram(c, "/a")), "[600 300 200]")
	if other := c.AffinitiesOf(c.Get(submitProgram(c, "/b"))); other != nil {
		t.Errorf("other inputs have the affinities %v", other)
	}
}

func TestRunsProveASlowNodeButNoiseDoesNot(t *testing.T) {
	for _, slowness := range []float64{1, 2} {
		c, random := statetest.New(t, 1, 1, 1), rand.New(rand.NewPCG(1, 1))
		for run := range 600 {
			node, seconds := fmt.Sprint("n", 1+run%3), 100*(0.8+0.4*random.Float64())
			if node == "n3" {
				seconds *= slowness
			}
			if runOn(c, submitProgram(c, "/a"), node, seconds); slowness == 1 && !c.EqualNodes() {
				t.Fatalf("after %d noisy runs the speeds are %s", run, speedsOf(c))
			}
		}
		if got := c.Speed(c.Host("n3")); slowness == 2 && (got < 450 || got > 600 || c.Speed(c.Host("n1")) != pbs.OrdinarySpeed) {
			t.Errorf("the speeds are %s", speedsOf(c))
		}
	}
}
