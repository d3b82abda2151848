package sched_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const wideFirst = "rules=if wide then urgent,if narrow then unhurried"

// Alice's narrow job and bob's wide one wait behind another of bob's, on two CPUs.
func TestRulesOrderOnlyWithinALevel(t *testing.T) {
	manage := func(object pbs.ObjectKind, name string, settings ...string) func(*world) {
		return func(w *world) { w.Manage(pbs.Set, object, name, settings...) }
	}
	sched := func(settings ...string) func(*world) { return manage(pbs.SchedObject, "", settings...) }
	for name, test := range map[string]struct {
		change func(*world)
		first  string
	}{
		"the rules":          {sched(), "wide"},
		"no rules":           {sched("rules="), "narrow"},
		"a rule on waiting":  {sched("quanta=20s", "rules=if long-waiting and narrow then unhurried"), "wide"},
		"the same, too soon": {sched("rules=if long-waiting and narrow then unhurried"), "narrow"},
		"a higher level":     {sched("quanta=15s"), "narrow"},
		"ageing":             {sched("ageing=50s"), "narrow"},
		"enforced shares":    {sched("fair_share=True"), "narrow"},
		"easy":               {sched("policy=easy"), "narrow"},
		"mlfq-strict":        {sched("policy=mlfq-strict"), "narrow"},
		"a higher queue":     {manage(pbs.QueueObject, "other", "Priority=10"), "narrow"},
		"an express queue":   {manage(pbs.QueueObject, "other", "Priority=200"), "narrow"},
		"a limit":            {manage(pbs.ServerObject, "", "max_run_res.ncpus=[u:bob=1]"), "narrow"},
	} {
		w := newWorld(t, []string{wideFirst, "suspension=False"}, 2)
		w.Manage(pbs.Create, pbs.QueueObject, "other", "queue_type=Execution", "enabled=True", "started=True")
		w.add(bob, "blocker", 300, size(2, 300)...)
		w.runUntil(1)
		w.lengths[w.Accepted(w.Offer(alice, "other", append(size(1, 12), "Job_Name=narrow")...)).Job.Seq] = 5 * pbs.Second
		w.add(bob, "wide", 5, size(2, 18)...)
		test.change(w)
		w.runUntil(1000)
		order := slices.DeleteFunc(w.stretches, func(stretch string) bool { return strings.HasPrefix(stretch, "blocker") })
		if len(order) == 0 || !strings.HasPrefix(order[0], test.first) {
			t.Errorf("with %s the schedule is %q, want %s first", name, order, test.first)
		}
	}
}

func TestWhyNamesTheRulesThatFit(t *testing.T) {
	w := newWorld(t, []string{wideFirst, "fair_share=False", "ageing=50s"}, 16)
	w.add(bob, "blocker", 300, size(16, 300)...)
	w.runUntil(1)
	wanted := map[pbs.JobID]string{
		w.add(alice, "a", 1, size(1, 10)...): `by the site's rules it counts as 64.0 times its size within its level: "if narrow then unhurried" fits 100%`,
		w.add(alice, "b", 1, size(4, 10)...): "none of the site's rules fits it",
		w.add(alice, "c", 1, size(8, 10)...): `by the site's rules it counts as 1/8.0 of its size within its level: "if wide then urgent" fits 50%`,
	}
	notes := func(id pbs.JobID) string { return strings.Join(w.planner.Prospect(id, w.Now, nil).Notes, "\n") }
	for id, want := range wanted {
		if got := notes(id); got != want {
			t.Errorf("the notes are %q, want %q", got, want)
		}
	}
	w.runUntil(60)
	for id := range wanted {
		if got := notes(id); strings.Contains(got, "rules") {
			t.Errorf("a job that has aged has the notes %q", got)
		}
	}
}
