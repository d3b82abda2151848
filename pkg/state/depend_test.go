package state_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func on(kind string, id pbs.JobID) string { return fmt.Sprintf("depend=%s:%s", kind, id) }

// A condition gives the same result whether it is set before or after the fact,
// and on a plain job or on a subjob.
func TestDependencies(t *testing.T) {
	for name, test := range map[string]struct {
		fate func(*statetest.Cluster, pbs.JobID)
		// want is the states of after, afterok, afternotok and afterany dependents.
		want string
	}{
		"waiting":   {func(*statetest.Cluster, pbs.JobID) {}, "HHHH"},
		"running":   {(*statetest.Cluster).Start, "QHHH"},
		"succeeded": {func(c *statetest.Cluster, id pbs.JobID) { c.Run(id, 0) }, "QQFQ"},
		"failed":    {func(c *statetest.Cluster, id pbs.JobID) { c.Run(id, 1) }, "QFQQ"},
		"never ran": {func(c *statetest.Cluster, id pbs.JobID) { c.Act(alice, qdel, id) }, "FFFF"},
		"deleted while running, and exits with 0": {func(c *statetest.Cluster, id pbs.JobID) {
			c.Start(id)
			c.Act(alice, qdel, id)
			c.End(id, 0)
		}, "QFQQ"},
		"requeued": {func(c *statetest.Cluster, id pbs.JobID) { c.Run(id, pbs.ExitRetry) }, "QHHH"},
	} {
		t.Run(name, func(t *testing.T) {
			c := statetest.New(t, 2)
			for _, first := range []pbs.JobID{c.Submit(), pbs.SubjobID(c.Submit("array_indices_submitted=1-2").Seq, 2)} {
				dependents := func() (ids []pbs.JobID) {
					for _, kind := range []string{"after", "afterok", "afternotok", "afterany"} {
						ids = append(ids, c.Submit(on(kind, first)))
					}
					return ids
				}
				early := dependents()
				test.fate(c, first)
				c.Expect(test.want, early...)
				c.Expect(test.want, dependents()...)
				for _, id := range early {
					if job := c.Get(id); job.End != nil && !strings.Contains(job.Comment, first.At("head")) {
						t.Errorf("%s was dropped with the comment %q", id, job.Comment)
					}
				}
			}
		})
	}
}

func TestALongChainFallsWithItsFirstJob(t *testing.T) {
	c := statetest.New(t, 1)
	first := c.Submit()
	last := first
	for range 3000 {
		last = c.Submit(on("afterany", last))
	}
	c.Act(alice, qdel, first)
	equal(t, "jobs left", c.Counts("workq").Total(), 0)
}

func TestDependingOnAnArray(t *testing.T) {
	c := statetest.New(t, 1)
	array := c.Submit("array_indices_submitted=1-3")
	bare := pbs.JobID{Seq: array.Seq}
	all, two, anyhow := c.Submit(on("afterok", bare)), c.Submit(on("afterokarray", array)+"[2]"), c.Submit(on("afterany", array))
	c.Run(pbs.SubjobID(array.Seq, 1), 1)
	c.Run(pbs.SubjobID(array.Seq, 2), 0)
	c.Expect("HHH", all, two, anyhow)
	c.Run(pbs.SubjobID(array.Seq, 3), 0)
	c.Expect("FQQ", all, two, anyhow)
}

func TestBeforeAndOn(t *testing.T) {
	c := statetest.New(t, 2)
	last, plain := c.Submit("depend=on:2"), c.Submit()
	refused(t, c.Offer(alice, "", on("beforeok", plain)), pbs.ErrBadDependency, "on:COUNT")
	refused(t, c.Offer(bob, "", on("beforeok", last)), pbs.ErrUnauthorized, "another user")
	refused(t, c.Offer(alice, "", on("beforeok", last)+",afterok:"+c.Submit(on("afterok", last)).String()), pbs.ErrBadDependency, "both before and after")
	c.Run(c.Submit(on("beforeok", last)), 0)
	c.Expect("H", last)
	second := c.Submit(on("beforeany", last))
	refused(t, c.Offer(alice, "", on("beforeok", last)), pbs.ErrBadDependency, "on:COUNT")
	equal(t, "awaited", strings.Join(c.Awaited(c.Get(last)), ","), "afterany:"+second.At("head"))
	c.Run(second, 1)
	c.Expect("Q", last)
}

func TestRunOne(t *testing.T) {
	c := statetest.New(t, 3)
	a := c.Submit()
	b := c.Submit(on("runone", a))
	last := c.Submit(on("runone", b))
	c.Start(last)
	c.Expect("HHR", a, b, last)
	c.End(last, pbs.ExitRetry)
	c.Expect("QQQ", a, b, last)
	c.Start(a)
	c.Expect("RHH", a, b, last)
	c.End(a, 1)
	c.Expect("FFF", a, b, last)
}

func TestOnlyAManagerWaivesDependencies(t *testing.T) {
	c := statetest.New(t, 1)
	first := c.Submit()
	second := c.Submit(on("afterok", first))
	c.Accepted(c.Act(alice, pbs.Action{Release: new(pbs.UserHold)}, second))
	c.Expect("H", second)
	c.Accepted(c.Act(admin, pbs.Action{Release: new(pbs.SystemHold)}, second))
	c.Run(first, 1)
	c.Expect("Q", second)
}
