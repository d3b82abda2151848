package state_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestARunOfSeveralNodesEndsWithItsLastPart(t *testing.T) {
	const terminated = pbs.SignalBase + 15
	used := pbs.Usage{Session: 1, CPUTime: pbs.Second, Mem: 10}
	ran := func(status int) pbs.Result { return pbs.Result{Status: status, Usage: used} }
	lost, unstarted := pbs.Result{Status: pbs.ExitLost, Rebooted: true}, pbs.Result{Status: terminated}
	for name, test := range map[string]struct {
		rerunnable    string
		sisterIsFirst bool
		first, sister pbs.Result
		state         string
		status        int
	}{
		"the script ends":                 {"y", false, ran(7), ran(terminated), "F", 7},
		"a sister is lost after that":     {"y", false, ran(0), lost, "F", 0},
		"the first node is lost":          {"y", false, lost, ran(terminated), "Q", 0},
		"a sister is lost":                {"y", true, ran(terminated), lost, "Q", 0},
		"and the job may not run again":   {"n", true, ran(terminated), lost, "F", pbs.ExitSisterLost},
		"and the script had just ended":   {"y", true, ran(0), lost, "F", 0},
		"a sister cannot start":           {"n", true, unstarted, pbs.Result{Status: pbs.ExitRetry}, "Q", 0},
		"a sister lacks the user":         {"y", true, unstarted, pbs.Result{Status: pbs.ExitBadUser}, "F", pbs.ExitBadUser},
		"a sister goes over its memory":   {"y", true, ran(terminated), ran(pbs.ExitOverMem), "F", pbs.ExitOverMem},
		"the user kills all on a sister ": {"y", true, ran(terminated), ran(terminated), "F", pbs.ExitSisterLost},
	} {
		t.Run(name, func(t *testing.T) {
			c := statetest.New(t, 1, 1)
			job := c.Submit("-l select=2", "Rerunable="+test.rerunnable)
			c.Start(job)
			nodes, results := []string{"n1", "n2"}, []pbs.Result{test.first, test.sister}
			results[0].Run, results[1].Run = 1, 1
			if test.sisterIsFirst {
				nodes[0], nodes[1], results[0], results[1] = nodes[1], nodes[0], results[1], results[0]
			}
			report(c, nodes[0], results[0], results[0])
			c.Expect("R", job)
			equal(t, "ending, and free CPUs", c.Get(job).Run.Ending() && c.Host(nodes[0]).FreeCPUs() == 0, true)
			report(c, nodes[1], results[1])
			c.Expect(test.state, job)
			if end := c.Get(job).End; end != nil && (*end.Status != test.status || end.Usage.CPUTime != test.first.Usage.CPUTime+test.sister.Usage.CPUTime) {
				t.Errorf("status %d, usage %+v", *end.Status, end.Usage)
			}
			equal(t, "free CPUs", c.Host("n1").FreeCPUs()+c.Host("n2").FreeCPUs(), 2)
		})
	}
}

func TestAfterARestoreAnUnknownJobKeepsItsSistersOnlyWhileItRuns(t *testing.T) {
	c := statetest.New(t, 1, 1)
	restore(c, pbs.Hour)
	unknown := []pbs.NotedRun{{ID: 5, Job: pbs.JobID{Seq: 9}, Nodes: []string{"n1", "n2"}}}
	for _, node := range []string{"n2", "n1"} {
		c.Do(&state.Command{NodeUp: &state.NodeUp{Name: node, Journal: "first", Earlier: unknown}})
		equal(t, "the sister keeps the run", c.Host("n2").HasStray(5), true)
	}
	report(c, "n1", pbs.Result{Run: 5})
	equal(t, "both in service", c.Host("n1").InService() && c.Host("n2").InService(), true)
}

func TestReportsInOneCommandMakeOneRecordOfEachRun(t *testing.T) {
	c := statetest.New(t, 2, 2, 2, 1)
	wide, other := c.Submit("-l select=3", "-l place=scatter"), c.Submit("-l select=3", "-l place=scatter")
	c.Start(wide)
	c.Start(other)
	from := func(node string, run pbs.RunID, status int) state.Report {
		return state.Report{Node: node, Results: []pbs.Result{{Run: run, Status: status, Usage: pbs.Usage{Session: 1, CPUTime: pbs.Second}}}}
	}
	records := 0
	c.Observe = func(changes *state.Changes) { records += len(changes.Jobs) }

	// Repeats, and a node that has no part, count for nothing.
	first := from("n1", 1, 7)
	first.Others = []state.Report{from("n2", 1, 0), from("n2", 1, 0), from("n4", 1, 0), from("n3", 1, 0), from("n3", 1, 0), from("n1", 2, 0), from("n3", 2, 0)}
	c.Do(&state.Command{Report: &first})
	c.Expect("FR", wide, other)
	equal(t, "records", records, 2)
	equal(t, "status", *c.Get(wide).End.Status, 7)
	equal(t, "CPU time", c.Get(wide).End.Usage.CPUTime, 3*pbs.Second)
	equal(t, "the part that goes on", c.Get(other).Run.GoesOn("n2") && !c.Get(other).Run.GoesOn("n3"), true)
	equal(t, "last_used_time", c.Host("n3").LastUsed, c.Now)

	c.Do(&state.Command{Report: new(from("n2", 2, 0))})
	equal(t, "CPU time", c.Get(other).End.Usage.CPUTime, 3*pbs.Second)
}
