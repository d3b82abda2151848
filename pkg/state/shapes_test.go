package state_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func startShape(c *statetest.Cluster, id pbs.JobID, shape int, nodes ...string) (skipped string) {
	step := state.Step{Kind: state.StartJob, Job: id, Shape: shape, Nodes: nodes}
	return strings.Join(c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{step}}}).Notes, "")
}

func TestShapesAreHeldToTheRules(t *testing.T) {
	for _, c := range []struct{ setting, asked, shapes, note string }{
		{"resources_max.ncpus=2", "1-3", "1|2", "select=3 is dropped: ncpus=3, but the server allows at most 2"},
		{"resources_min.ncpus=2", "3|1|2", "2|3", "select=1 is dropped"},
		{"max_run_res.ncpus=[u:PBS_GENERIC=2]", "1-3", "1|2", "max_run_res.ncpus"},
		{"max_queued_res.ncpus=[u:PBS_GENERIC=2]", "1-3", "1|2", "max_queued_res.ncpus"},
		{"comment=none", "4|5", "4", "select=5 is dropped: Insufficient amount of resource: ncpus"},
		{"comment=none", "5|6", "5|6", ""},
	} {
		cluster := statetest.New(t, 4)
		cluster.Manage(pbs.Set, pbs.ServerObject, "", c.setting)
		choices := cluster.Get(cluster.Submit("-l select=" + c.asked)).Spec.Choices
		if note := choices.Note(); choices.String() != c.shapes || !strings.Contains(note, c.note) || c.note == "" && note != "" {
			t.Errorf("%s under %s has the shapes %s and the note %q", c.asked, c.setting, choices, note)
		}
	}
}

func TestFlexibleJobsThatAreRefused(t *testing.T) {
	c := statetest.New(t, 4)
	c.Manage(pbs.Set, pbs.ServerObject, "", "resources_max.ncpus=2")
	refusal := func(outcome state.Outcome) string { return fmt.Sprint(outcome.Refusal) }
	for want, got := range map[string]string{
		"allows at most 2":            refusal(c.Offer(statetest.Alice, "", "-l select=3-4")),
		"nonsense":                    refusal(c.Offer(statetest.Alice, "", "-l select=1|1:nonsense=1")),
		"all have one shape":          refusal(c.Offer(statetest.Alice, "", "-l select=1-2", "array_indices_submitted=1-3")),
		"a reservation has one shape": refusal(c.Reserve(statetest.Admin, pbs.Reserve{Start: c.Now.Add(pbs.Hour), Length: pbs.Hour}, "-l select=1-2")),
		"promised for one shape":      fmt.Sprint(jobattr.Apply(&pbs.Spec{Deadline: c.Now}, statetest.Settings("-l select=1-2"), jobattr.Context{})),
		"write soonest":               fmt.Sprint(jobattr.Apply(&pbs.Spec{}, statetest.Settings("objective=cheap"), jobattr.Context{})),
		"only operators":              fmt.Sprint(request.CheckRights(statetest.Settings("-l select=1|soft_walltime=1"), c.Config(), 0)),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want a refusal with %q, got %s", want, got)
		}
	}
}

func TestAWaitingJobCountsAsItsLargestShapeAndARunningOneAsItsOwn(t *testing.T) {
	c := statetest.New(t, 8)
	c.Manage(pbs.Set, pbs.ServerObject, "", "max_queued_res.ncpus=[u:PBS_GENERIC=6]", "max_run_res.ncpus=[u:PBS_GENERIC=4]")
	first := c.Submit("-l ncpus=1-4")
	if c.Offer(statetest.Alice, "", "-l ncpus=1-3").Refusal == nil {
		t.Error("4 and 3 CPUs are taken under a limit of 6")
	}
	if skipped := startShape(c, first, 2, "n1"); skipped != "" {
		t.Fatal(skipped)
	}
	second := c.Submit("-l ncpus=1-4")
	for shape, want := range map[int]string{0: "no longer in that state", 5: "no longer in that state", 3: "max_run_res.ncpus"} {
		if skipped := startShape(c, second, shape, "n1"); !strings.Contains(skipped, want) {
			t.Errorf("the ledger says %q to shape %d, want %q", skipped, shape, want)
		}
	}
}

func TestARequeueGivesTheChoicesBack(t *testing.T) {
	c := statetest.New(t, 2, 2)
	id := c.Submit("-l select=1:ncpus=2|2:ncpus=2", "-l walltime=2:00:00|1:00:00")
	if skipped := startShape(c, id, 2, "n1", "n1"); !strings.Contains(skipped, "no longer have room") {
		t.Errorf("the ledger says %q to four CPUs on a node with two", skipped)
	}
	expect := func(when, want string) {
		t.Helper()
		if request := c.Get(id).Spec.Request; request.Select()+" "+request.Walltime().String() != want {
			t.Errorf("%s the job has %s %s, want %s", when, request.Select(), request.Walltime(), want)
		}
	}
	startShape(c, id, 2, "n1", "n2")
	expect("once started", "2:ncpus=2 01:00:00")
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings("-l walltime=30:00")}}, id))
	expect("after qalter", "2:ncpus=2 00:30:00")
	c.End(id, pbs.ExitRetry)
	expect("after the requeue", "1:ncpus=2 02:00:00")
	c.Accepted(c.Act(statetest.Admin, pbs.Action{Run: &pbs.RunAction{SameNodes: true}}, id))
	expect("after qrun on the same nodes", "2:ncpus=2 01:00:00")
}

func TestARouteEndsAtTheFirstQueueThatTakesSomeShape(t *testing.T) {
	c := statetest.New(t, 8)
	c.Manage(pbs.Create, pbs.QueueObject, "small", "queue_type=e", "enabled=t", "started=t", "resources_max.ncpus=2")
	c.Manage(pbs.Create, pbs.QueueObject, "route", "queue_type=r", "enabled=t", "started=t", "route_destinations=small,workq")
	id := c.Accepted(c.Offer(statetest.Alice, "route", "-l select=2-4")).Job
	wide := c.Get(c.Accepted(c.Offer(statetest.Alice, "route", "-l select=3-4")).Job)
	if job := c.Get(id); job.Queue != "small" || job.Spec.Choices.String() != "2" || wide.Queue != "workq" {
		t.Errorf("the jobs are in %s with %s, and in %s", job.Queue, job.Spec.Choices, wide.Queue)
	}
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Move: new("workq")}, id))
	if choices := c.Get(id).Spec.Choices; choices.String() != "2|3|4" || choices.Note() != "" {
		t.Errorf("after qmove the shapes are %s, with the note %q", choices, choices.Note())
	}
}
