package state_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// BenchmarkLifeOfAJob submits, starts and ends a job with a mirror looking on.
func BenchmarkLifeOfAJob(b *testing.B) {
	for _, width := range []int{1, 8, 1000} {
		b.Run(fmt.Sprint(width, "nodes"), func(b *testing.B) {
			c, mirror := statetest.New(b, slices.Repeat([]int{1}, width)...), state.New(nil)
			for _, update := range c.Dump() {
				mirror.Load(update)
			}
			apply := func(command *state.Command) pbs.JobID {
				c.Now = c.Now.Add(pbs.Hour)
				command.Time, command.Caller = c.Now, statetest.Alice
				outcome, changes := c.Apply(command)
				mirror.Load(changes.Update())
				return outcome.Job
			}
			spec := &pbs.Spec{Name: "job", Asked: []pbs.Ask{{Name: "select", Value: fmt.Sprint(width, ":ncpus=1")}, {Name: "walltime", Value: "10:00:00"}}}
			var nodes []string
			var reports []state.Report
			results := make([]pbs.Result, 1)
			for _, host := range c.Hosts() {
				nodes, reports = append(nodes, host.Name), append(reports, state.Report{Node: host.Name, Results: results})
			}
			b.ReportAllocs()
			for b.Loop() {
				id := apply(&state.Command{Submit: &state.Submit{Spec: spec}})
				apply(&state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.StartJob, Job: id, Nodes: nodes}}}})
				results[0] = pbs.Result{Run: c.Job(id).Run.ID, Ended: c.Now}
				apply(&state.Command{Report: &state.Report{Node: nodes[0], Results: results, Others: reports[1:]}})
			}
			if c.Records() != 0 {
				b.Fatal("jobs have not ended")
			}
		})
	}
}
