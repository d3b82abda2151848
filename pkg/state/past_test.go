package state_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// mirrored is a cluster at the start of a day, with a mirror that must agree
// with it at the end of the test, as must one that is made then.
func mirrored(t *testing.T, cpus ...int) *statetest.Cluster {
	c := statetest.New(t, cpus...)
	c.Now += pbs.Time(pbs.Day) - c.Now%pbs.Time(pbs.Day)
	copyOf := func() *state.State {
		mirror := state.New(nil)
		for _, update := range c.Dump() {
			mirror.Load(statetest.OverTheWire(t, update))
		}
		return mirror
	}
	early := copyOf()
	c.Observe = func(changes *state.Changes) {
		if update := changes.Update(); update != nil {
			early.Load(statetest.OverTheWire(t, update))
		}
	}
	past := func(s *state.State) string {
		encoded, _ := json.Marshal([]any{s.RunsOf("alice"), s.Standings(c.Now)})
		return string(encoded)
	}
	t.Cleanup(func() {
		equal(t, "the mirror's past", past(early), past(c.State))
		equal(t, "a new mirror's past", past(copyOf()), past(c.State))
	})
	return c
}

func usageOf(c *statetest.Cluster, name string) float64 {
	path := c.Standings(c.Now, name).PathTo(name)
	return path[len(path)-1].Usage
}

func signalAsAdmin(c *statetest.Cluster, name string, id pbs.JobID) {
	c.Accepted(c.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: name}}, id))
}

func TestOnlyRunsThatEndByThemselvesAreLearnt(t *testing.T) {
	c := mirrored(t, 1)
	for _, status := range []int{pbs.ExitNotStarted, pbs.ExitRetry, pbs.ExitLost, pbs.ExitBadUser, pbs.ExitSisterLost} {
		c.Run(c.Submit(), status)
	}
	deleted := startedJob(c)
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Delete: &pbs.DeleteAction{}}, deleted, c.Submit()))
	c.End(deleted, 271)
	equal(t, "the runs so far", len(c.RunsOf("alice").Recent()), 0)

	id := startedJob(c)
	c.Now = c.Now.Add(pbs.Minute)
	signalAsAdmin(c, "suspend", id)
	c.Now = c.Now.Add(pbs.Hour)
	signalAsAdmin(c, "resume", id)
	c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.ResumeJob, Job: id}}}})
	c.Now = c.Now.Add(pbs.Minute)
	c.End(id, 1)
	prediction, _ := c.RunsOf("alice").Predict(c.Get(id).Spec)
	equal(t, "the prediction", prediction, 2*pbs.Minute)
	equal(t, "the usage", usageOf(c, "alice"), 120)

	array := c.Submit("array_indices_submitted=1-2")
	c.Run(pbs.SubjobID(array.Seq, 1), 0)
	c.Run(pbs.SubjobID(array.Seq, 2), pbs.ExitOverTime)
	equal(t, "the runs after an array of two", len(c.RunsOf("alice").Recent()), 3)
}

func TestThoseWhoStayAwayAreForgotten(t *testing.T) {
	c := mirrored(t, 1)
	id := startedJob(c)
	c.Now = c.Now.Add(pbs.Hour)
	c.End(id, 0)
	for _, later := range []struct {
		days           pbs.Duration
		runs, accounts int
	}{{5, 1, 1}, {1, 1, 0}, {173, 1, 0}, {2, 0, 0}} {
		c.Now = c.Now.Add(later.days * pbs.Day)
		c.Do(&state.Command{})
		equal(t, "runs and accounts", [2]int{len(c.RunsOf("alice").Recent()), len(c.Standings(c.Now).Standings) - 2}, [2]int{later.runs, later.accounts})
	}
}

func TestUsageFollowsJobsAndSettings(t *testing.T) {
	c := mirrored(t, 8)
	id := startedJob(c, "-l ncpus=4", "-l mem=2gb")
	c.Now = c.Now.Add(100 * pbs.Second)
	equal(t, "the usage of a job that runs on", usageOf(c, "alice"), 400)
	c.Manage(pbs.Set, pbs.SchedObject, "", "fairshare_usage_res=(ncpus+mem/1gb)*walltime")
	c.Now = c.Now.Add(100 * pbs.Second)
	equal(t, "the usage with memory", usageOf(c, "alice"), 1000)
	c.Manage(pbs.Set, pbs.SchedObject, "", "fairshare_entity=egroup:euser")
	c.Now = c.Now.Add(10 * pbs.Second)
	equal(t, "the usage of the new entity", usageOf(c, "chem:alice"), 60)
	c.Manage(pbs.Set, pbs.SchedObject, "", "fairshare_entity=euser", "fairshare_tree=lab 5 root 2,alice 6 lab 1")
	equal(t, "the usage of the old one's group", usageOf(c, "lab"), 1000)

	ended := c.Now.Add(100 * pbs.Second)
	c.Now = c.Now.Add(pbs.Day)
	c.Do(&state.Command{Report: &state.Report{Node: "n1", Results: []pbs.Result{{Run: c.Get(id).Run.ID, Ended: ended}}}})
	equal(t, "the usage after a late report and one decay", usageOf(c, "alice"), 800)
	c.Accepted(c.Do(&state.Command{Caller: statetest.Admin, Usage: &fairshare.Edit{Decay: true}}))
	equal(t, "the usage after pbsfs -d", usageOf(c, "lab"), 400)
	for caller, edit := range map[*pbs.Caller]*fairshare.Edit{
		&statetest.Alice: {Set: &fairshare.Usage{Name: "alice"}}, &statetest.Admin: {Set: &fairshare.Usage{Name: "lab"}}, new(statetest.Admin): {},
	} {
		equal(t, fmt.Sprint("a refusal of ", edit), c.Do(&state.Command{Caller: *caller, Usage: edit}).Refusal != nil, true)
	}
}

func TestSoftLimitsMarkJobsAndBarNone(t *testing.T) {
	for limit, why := range map[string]string{
		"max_run_soft=[u:PBS_GENERIC=1]":    "max_run_soft of queue workq is 1 for user alice (1 running, 1 asked for)",
		"max_run_res_soft.ncpus=[g:chem=3]": "max_run_res_soft.ncpus of queue workq is 3 for group chem (2 running, 2 asked for)",
		"max_user_res_soft.ncpus=2":         "max_user_res_soft.ncpus of queue workq is 2 for user alice (2 running, 2 asked for)",
		"max_group_run_soft=1":              "max_group_run_soft of queue workq is 1 for group chem (1 running, 1 asked for)",
	} {
		c := statetest.New(t, 8)
		first, second, bobs := startedJob(c, "-l ncpus=2"), c.Submit("-l ncpus=2"), c.Offer(statetest.Bob, "").Job
		over := func() string {
			return fmt.Sprint(c.OverSoftLimit(c.Get(first)), c.OverSoftLimit(c.Get(second)), c.OverSoftLimit(c.Get(bobs)))
		}
		equal(t, "without a limit", over(), "false false false")
		c.Manage(pbs.Set, pbs.QueueObject, "workq", limit)
		equal(t, "at "+limit, over(), "false true false")
		equal(t, "the reason", c.WhySoftLimit(c.Get(second)), why)
		c.Start(second)
		equal(t, "over "+limit, over(), "true true false")
		signalAsAdmin(c, "suspend", first)
		equal(t, "after a suspension", over(), "true false false")
		job := c.Get(first)
		equal(t, "allocations", testing.AllocsPerRun(10, func() { c.OverSoftLimit(job) }), 0)
	}
}
