package state_test

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestAMissingSubmitHostPostponesAnArrayAndBlamesNoNode(t *testing.T) {
	c := statetest.New(t, 4)
	array := c.Submit("array_indices_submitted=1-4")
	var results []pbs.Result
	for index := 1; index <= 3; index++ {
		subjob := pbs.SubjobID(array.Seq, index)
		c.Start(subjob)
		results = append(results, pbs.Result{Run: c.Get(subjob).Run.ID, Status: pbs.ExitRetry, HostAway: true})
	}
	report(c, "n1", results...)
	c.Expect("WW", array, pbs.SubjobID(array.Seq, 1))
	equal(t, "offline", c.Host("n1").Offline, false)
	equal(t, "the wait", c.Get(array).Spec.NotBefore.Since(c.Now), 30*pbs.Second)
}

func TestFilesThatAnEarlierRunKeptAreNamedAtTheEnd(t *testing.T) {
	c := statetest.New(t, 1)
	job := c.Submit()
	c.Start(job)
	report(c, "n1", pbs.Result{Run: c.Get(job).Run.ID, Status: pbs.ExitLost, Rebooted: true, Kept: true})
	c.Run(job, 0)
	if ended := c.Get(job); !ended.End.StageOutFailed || !strings.Contains(ended.Comment, "qfetch -n n1 ") {
		t.Errorf("got %+v", ended)
	}
}
