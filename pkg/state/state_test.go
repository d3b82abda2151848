package state_test

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

var (
	alice, bob, admin = statetest.Alice, statetest.Bob, statetest.Admin

	qdel   = pbs.Action{Delete: &pbs.DeleteAction{}}
	qrerun = pbs.Action{Rerun: &pbs.RerunAction{}}
)

func qalter(settings ...string) pbs.Action {
	return pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings(settings...)}}
}

func qsig(name string) pbs.Action { return pbs.Action{Signal: &pbs.SignalAction{Name: name}} }

func refused(t *testing.T, outcome state.Outcome, code pbs.Code, detail string) {
	t.Helper()
	refusal := outcome.Refusal
	if refusal == nil && len(outcome.Failures) > 0 {
		refusal = outcome.Failures[0].Error
	}
	if refusal == nil || refusal.Code != code || !strings.Contains(refusal.Error(), detail) {
		t.Fatalf("got %v, want error %d with %q", refusal, code, detail)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestARepeatedRequestMakesOneJob(t *testing.T) {
	c := statetest.New(t, 1)
	submit := func(caller pbs.Caller) pbs.JobID {
		return c.Do(&state.Command{Request: "r1", Caller: caller, Submit: &state.Submit{Spec: &pbs.Spec{Name: "a"}}}).Job
	}
	first := submit(alice)
	c.Run(first, 0)
	equal(t, "the repeated request's job", submit(alice), first)
	equal(t, "another user's job under the same request id", submit(bob), pbs.JobID{Seq: 1})

	c.Now = c.Now.Add(pbs.Hour)
	c.Do(&state.Command{})
	equal(t, "receipts kept after an hour", c.Counters().NextReceipt-c.Counters().FirstReceipt, 0)
}

func TestARefusedJobLeavesNothing(t *testing.T) {
	c := statetest.New(t, 1)
	c.Observe = func(changes *state.Changes) {
		equal(t, "changes", len(changes.Jobs)+len(changes.Contents)+len(changes.Events), 0)
	}
	refused(t, c.Offer(alice, "nowhere"), pbs.ErrUnknownQueue, "workq")
	refused(t, c.Offer(alice, "", "-l mem=lots"), pbs.ErrBadValue, "lots")
	refused(t, c.Offer(alice, "", "depend=afterok:7"), pbs.ErrBadDependency, "7.head")
	refused(t, c.Offer(alice, "", "User_List=bob"), pbs.ErrBadUser, "bob")
	refused(t, c.Offer(alice, "", "group_list=phys"), pbs.ErrBadGroup, "chem")
	refused(t, c.Offer(pbs.Caller{User: "root", Groups: []string{"root"}, Root: true}, ""), pbs.ErrBadUser, "acl_roots")
	equal(t, "the next job number", c.NextJobNumber(), 0)
}

func TestAStalePlanBooksNothingTwice(t *testing.T) {
	c := statetest.New(t, 2)
	a, b := c.Submit("-l ncpus=2"), c.Submit()
	start := func(id pbs.JobID) state.Step { return state.Step{Kind: state.StartJob, Job: id, Nodes: []string{"n1"}} }
	outcome := c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{start(a), start(a), start(b)}}})
	equal(t, "skipped steps", len(outcome.Notes), 2)
	c.Expect("RQ", a, b)

	// A victim is suspended only if the start that it makes room for holds.
	wide := c.Submit("-l ncpus=3")
	step := start(wide)
	step.Victims = []pbs.RunID{c.Get(a).Run.ID}
	c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{step}}})
	c.Expect("RQ", a, wide)
	equal(t, "free CPUs", c.Host("n1").FreeCPUs(), 0)
}

func TestOnlyThePresentRunsNodeCanEndIt(t *testing.T) {
	c := statetest.New(t, 1, 1)
	job := c.Submit()
	c.Start(job)
	first := c.Get(job).Run.ID
	report := func(node string, run pbs.RunID) {
		c.Do(&state.Command{Report: &state.Report{Node: node, Results: []pbs.Result{{Run: run, Status: 5}}}})
	}
	report("n2", first)
	c.Expect("R", job)

	c.Accepted(c.Act(admin, pbs.Action{Rerun: &pbs.RerunAction{Force: true}}, job))
	c.Start(job)
	report("n1", first)
	c.Expect("R", job)
	equal(t, "run_count", c.Get(job).RunCount, 2)
}

func TestAJobThatKeepsFailingToStartIsHeld(t *testing.T) {
	c := statetest.New(t, 1)
	job, array := c.Submit(), c.Submit("array_indices_submitted=1-2")
	subjob := pbs.SubjobID(array.Seq, 1)
	for range pbs.MaxRunAttempts {
		c.Run(job, pbs.ExitRetry)
		c.Run(subjob, pbs.ExitRetry)
		c.Run(c.Submit(), 0)
	}
	c.Expect("HHH", job, array, subjob)
	refused(t, c.Act(alice, pbs.Action{Release: new(pbs.SystemHold)}, job), pbs.ErrUnauthorized, "managers")
	c.Accepted(c.Act(admin, pbs.Action{Release: new(pbs.SystemHold)}, job, array))
	c.Expect("QBQ", job, array, subjob)
}

func TestExecutionTime(t *testing.T) {
	c := statetest.New(t, 1)
	job := c.Submit("Execution_Time=1800000060")
	c.Expect("W", job)
	equal(t, "next due", c.NextDue(), statetest.Epoch.Add(pbs.Minute))
	c.Now = c.NextDue()
	c.Do(&state.Command{})
	c.Expect("Q", job)
	equal(t, "next due", c.NextDue(), 0)
}

func TestHistoryIsPurgedByAge(t *testing.T) {
	c := statetest.New(t, 1)
	job := c.Submit()
	c.Run(job, 0)
	c.Now = c.Now.Add(14 * pbs.Day)
	refused(t, c.Act(alice, qdel, job), pbs.ErrJobFinished, "")
	c.Now++
	refused(t, c.Act(alice, qdel, job), pbs.ErrUnknownJob, "")
}

func TestPlacement(t *testing.T) {
	for _, test := range []struct {
		asked []string
		want  string
	}{
		{[]string{"-l select=3:ncpus=2"}, "n1 n1 n2"},
		{[]string{"-l select=2:ncpus=1", "-l place=scatter"}, "n1 n2"},
		{[]string{"-l select=3:ncpus=2", "-l place=pack"}, "n3 n3 n3"},
		{[]string{"-l select=1:ncpus=1+1:ncpus=8+1:ncpus=4", "-l place=scatter"}, "n2 n3 n1"},
		{[]string{"-l select=2:mem=10gb"}, "n1 n2"},
		{[]string{"-l select=1:host=n2.example.org"}, "n2"},
		{[]string{"-l select=2:ncpus=1", "-l place=scatter:group=rack"}, "n2 n3"},
		{[]string{"-l select=1:rack=b"}, "n2"},
		{[]string{"-l select=1:ncpus=1:vmem=100gb:mpiprocs=64"}, "n1"},
		{[]string{"-l select=1:rack=c"}, "Can Never Run: Insufficient amount of resource: rack (c != a,b)"},
		{[]string{"-l ncpus=99"}, "Can Never Run: Insufficient amount of resource: ncpus (R: 99 A: 14 T: 14)"},
		{[]string{"-l ncpus=9"}, "Can Never Run: Insufficient amount of resource: ncpus (R: 9 A: 8 T: 14) on any one node"},
		{[]string{"-l ngpus=1"}, "Can Never Run: Insufficient amount of resource: ngpus (R: 1 A: 0 T: 0)"},
		{[]string{"-l nodes=4"}, "Can Never Run: Not enough free nodes available: 3 of 3 can take jobs, and select=4:ncpus=1 with place=scatter does not fit on them"},
	} {
		c := statetest.New(t, 4, 2, 8)
		c.Manage(pbs.Create, pbs.ResourceObject, "rack", "type=string", "flag=h")
		for node, rack := range map[string]string{"n1": "a", "n2": "b", "n3": "b"} {
			c.Manage(pbs.Set, pbs.NodeObject, node, "resources_available.rack="+rack)
		}
		job := c.Submit(test.asked...)
		got := c.NeverRuns(c.Get(job))
		if got == "" {
			c.Start(job)
			got = strings.Join(c.Get(job).Run.Nodes(), " ")
		}
		equal(t, strings.Join(test.asked, " "), got, test.want)
	}
}

func TestExclusiveAndTiedNodes(t *testing.T) {
	c := statetest.New(t, 4, 4, 4)
	c.Manage(pbs.Create, pbs.QueueObject, "own", "queue_type=Execution", "enabled=True", "started=True")
	c.Manage(pbs.Set, pbs.NodeObject, "n1", "queue=own")
	shared, alone, second := c.Submit(), c.Submit("-l select=1", "-l place=excl"), c.Submit("-l select=1", "-l place=excl")
	tied := c.Accepted(c.Offer(alice, "own")).Job
	for _, id := range []pbs.JobID{shared, alone, tied} {
		c.Start(id)
	}
	equal(t, "nodes", c.Get(shared).Run.Node()+c.Get(alone).Run.Node()+c.Get(tied).Run.Node(), "n2n3n1")
	equal(t, "a second exclusive job starts", c.TryStart(second), false)
	equal(t, "state", c.NodeStatus(c.Host("n3")).States[0], "job-exclusive")
}

func TestLimitsCountJobsThatCameBeforeThem(t *testing.T) {
	c := statetest.New(t, 8)
	running, waiting := c.Submit("-l ncpus=2"), c.Submit("-l ncpus=2")
	c.Start(running)
	c.Manage(pbs.Set, pbs.ServerObject, "", "max_run_res.ncpus=[u:PBS_GENERIC=3]", "max_queued=[u:PBS_GENERIC=4],[u:bob=1]")
	equal(t, "barred", c.Barred(c.Get(waiting)), "Not Running: max_run_res.ncpus of the server allows user alice at most 3 (2 taken, 2 asked for)")
	equal(t, "starts over the limit", c.TryStart(waiting), false)
	refused(t, c.Offer(alice, "", "array_indices_submitted=1-3"), pbs.ErrEntityLimit, "per-user limit")
	c.Submit("array_indices_submitted=1-2")
	c.Start(c.Accepted(c.Offer(bob, "", "-l ncpus=3")).Job)
	refused(t, c.Offer(bob, ""), pbs.ErrEntityLimit, "user bob's limit")
	c.End(running, 0)
	c.Start(waiting)
}

func TestRouting(t *testing.T) {
	c := statetest.New(t, 8)
	open := []string{"queue_type=Execution", "enabled=True", "started=True", "from_route_only=True"}
	c.Manage(pbs.Create, pbs.QueueObject, "short", append(open, "resources_max.walltime=1:00:00", "max_queued=[o:PBS_ALL=1]")...)
	c.Manage(pbs.Create, pbs.QueueObject, "long", append(open, "resources_min.walltime=1:00:01", "resources_max.walltime=10:00:00")...)
	c.Manage(pbs.Create, pbs.QueueObject, "loop", "queue_type=Route", "enabled=True", "started=True", "route_destinations=in")
	c.Manage(pbs.Create, pbs.QueueObject, "in", "queue_type=Route", "enabled=True", "started=True", "route_destinations=loop,short,long", "route_lifetime=3600")
	offer := func(walltime string) state.Outcome { return c.Offer(alice, "in", "-l walltime="+walltime) }
	queues := func(jobs ...pbs.JobID) (names string) {
		for _, id := range jobs {
			names += c.Get(id).Queue + " "
		}
		return names
	}
	refused(t, c.Offer(alice, "short"), pbs.ErrQueueDenied, "routing queue")
	refused(t, offer("11:00:00"), pbs.ErrNoRoute, "10:00:00")
	first, long, second, third := offer("60").Job, offer("2:00:00").Job, offer("90").Job, offer("60").Job
	equal(t, "queues", queues(first, long, second, third), "short long in in ")

	c.Run(first, 0)
	equal(t, "queues once there is room", queues(second, third), "short in ")
	c.Now = c.NextDue()
	c.Do(&state.Command{})
	c.Expect("QF", second, third)
	equal(t, "the comment names route_lifetime", strings.Contains(c.Get(third).Comment, "route_lifetime"), true)
}

func TestAlteringARunningJob(t *testing.T) {
	c := statetest.New(t, 4)
	job := c.Submit("-l walltime=100")
	c.Start(job)
	c.Manage(pbs.Set, pbs.ServerObject, "", "default_chunk.ncpus=3")
	refused(t, c.Act(alice, qalter("-l walltime=101"), job), pbs.ErrUnauthorized, "raise")
	refused(t, c.Act(alice, qalter("-l walltime="), job), pbs.ErrUnauthorized, "raise")
	refused(t, c.Act(alice, qalter("-l ncpus=2"), job), pbs.ErrJobRunning, "")
	refused(t, c.Act(bob, qalter("-l walltime=1"), job), pbs.ErrUnauthorized, "")
	c.Accepted(c.Act(alice, qalter("-l walltime=50"), job))
	c.Accepted(c.Act(admin, qalter("-l walltime=500"), job))
	equal(t, "walltime", c.Get(job).Spec.Request.Walltime(), 500*pbs.Second)
	equal(t, "free CPUs", c.Host("n1").FreeCPUs(), 3)
}

func TestSuspensionFreesOnlyCPUsAndStopsTheClock(t *testing.T) {
	c := statetest.New(t, 2)
	job, big, small := c.Submit("-l ncpus=2", "-l mem=10gb"), c.Submit("-l mem=10gb"), c.Submit()
	c.Start(job)
	c.Now = c.Now.Add(pbs.Minute)
	refused(t, c.Act(alice, qsig("suspend"), job), pbs.ErrUnauthorized, "")
	c.Accepted(c.Act(admin, qsig("suspend"), job))
	equal(t, "a job that needs its memory starts", c.TryStart(big), false)
	c.Start(small)
	c.Now = c.Now.Add(pbs.Hour)
	c.Accepted(c.Act(admin, qsig("resume"), job))
	equal(t, "it waits for the scheduler", state.Resumable(c.Get(job)), true)
	c.End(small, 0)
	c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.ResumeJob, Job: job}}}})
	c.Expect("R", job)
	equal(t, "elapsed", c.Get(job).Run.Elapsed(c.Now), pbs.Minute)
}

func TestWhatIsInUseCannotBeDeleted(t *testing.T) {
	c := statetest.New(t, 1)
	c.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
	c.Start(c.Submit("-l licence=1"))
	for object, name := range map[pbs.ObjectKind]string{pbs.QueueObject: "workq", pbs.NodeObject: "n1", pbs.ResourceObject: "licence"} {
		refused(t, c.Do(&state.Command{Caller: admin, Manage: &pbs.Directive{Verb: pbs.Delete, Object: object, Name: name}}), pbs.ErrBusy, name)
	}
}

func TestArrayOutcome(t *testing.T) {
	for _, test := range []struct {
		statuses []int
		want     int
	}{{[]int{0, 0}, 0}, {[]int{3, 0}, 1}, {[]int{0, pbs.ExitOverTime}, 2}, {[]int{0}, 1}} {
		c := statetest.New(t, 1)
		array := c.Submit("array_indices_submitted=0-1")
		for index, status := range test.statuses {
			c.Run(pbs.SubjobID(array.Seq, index), status)
		}
		if len(test.statuses) == 1 {
			c.Expect("B", array)
			c.Accepted(c.Act(alice, qdel, pbs.SubjobID(array.Seq, 1)))
		}
		equal(t, "the array's status", *c.Get(array).End.Status, test.want)
	}
}

func TestRerunningAnArrayRepeatsItsFinishedSubjobs(t *testing.T) {
	c := statetest.New(t, 2)
	array := c.Submit("array_indices_submitted=1-3")
	one, two, three := pbs.SubjobID(array.Seq, 1), pbs.SubjobID(array.Seq, 2), pbs.SubjobID(array.Seq, 3)
	c.Run(one, 9)
	c.Start(two)
	c.Accepted(c.Act(admin, qrerun, array))
	c.End(two, 271)
	c.Expect("QQQ", one, two, three)
	for _, id := range []pbs.JobID{one, two, three} {
		c.Run(id, 0)
	}
	equal(t, "the array succeeded", c.Get(array).Succeeded(), true)
}
