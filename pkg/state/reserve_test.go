package state_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// resvCluster words reservations in minutes from the epoch.
type resvCluster struct{ *statetest.Cluster }

func newResvCluster(t testing.TB, cpus ...int) resvCluster {
	return resvCluster{statetest.New(t, cpus...)}
}

func atMinute(n int) pbs.Time { return statetest.Epoch.Add(pbs.Duration(n) * pbs.Minute) }

func during(from, to int) pbs.Reserve { return pbs.Reserve{Start: atMinute(from), End: atMinute(to)} }

// repeated is count occurrences, every so many minutes.
func repeated(from, to, every, count int) pbs.Reserve {
	order := during(from, to)
	for i := range count {
		order.Rule, order.Starts = "rule", append(order.Starts, atMinute(from+i*every))
	}
	return order
}

func onHosts(order pbs.Reserve, nodes ...string) pbs.Reserve {
	order.Nodes = nodes
	return order
}

func altering(id string, order pbs.Reserve) pbs.Reserve {
	order.ID = id
	return order
}

// confirmed returns the queue of a reservation that must be confirmed.
func (c resvCluster) confirmed(caller pbs.Caller, order pbs.Reserve, settings ...string) string {
	c.T.Helper()
	verdict := c.Accepted(c.Reserve(caller, order, settings...)).Verdict
	if verdict.Denial != "" {
		c.T.Fatalf("%s was denied: %s", verdict.ID, verdict.Denial)
	}
	return strings.TrimSuffix(verdict.ID, ".head")
}

func (c resvCluster) into(queue string, settings ...string) pbs.JobID {
	c.T.Helper()
	return c.Accepted(c.Offer(statetest.Alice, queue, settings...)).Job
}

func (c resvCluster) until(minute int) { c.Pass(atMinute(minute).Since(c.Now)) }

// shows checks a reservation's state and nodes; both are empty for one that is gone.
func (c resvCluster) shows(id, state, nodes string) {
	c.T.Helper()
	got := " "
	for _, r := range c.Reservations() {
		if short, _ := c.ReservationStatus(r).State.Names(); string(r.ID) == id {
			got = short + " " + strings.Join(r.Next().Nodes, ",")
		}
	}
	if got != state+" "+nodes {
		c.T.Fatalf("%s is %q, want %q", id, got, state+" "+nodes)
	}
}

func (c resvCluster) says(got string, wanted ...string) {
	c.T.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			c.T.Fatalf("%q lacks %q", got, want)
		}
	}
}

func (c resvCluster) refused(outcome state.Outcome, code pbs.Code, text string) {
	c.T.Helper()
	refusal := outcome.Refusal
	if len(outcome.Failures) > 0 {
		refusal = outcome.Failures[0].Error
	}
	if refusal == nil || refusal.Code != code {
		c.T.Fatalf("got %v (%+v), want error %d with %q", refusal, outcome.Verdict, code, text)
	}
	c.says(refusal.Error(), text)
}

func (c resvCluster) waits(id pbs.JobID, why ...string) {
	c.T.Helper()
	if c.TryStart(id) {
		c.T.Fatalf("job %s started", id)
	}
	c.says(c.Barred(c.Get(id))+c.Shortage(c.Get(id), state.Fitting{}), why...)
}

func TestAReservationKeepsOthersOutAndItsOwnJobsIn(t *testing.T) {
	c := newResvCluster(t, 4)
	var records string
	c.Observe = func(changes *state.Changes) {
		for _, event := range changes.Events {
			if event.Reservation != nil {
				records += string(event.Kind)
			}
		}
	}
	r := c.confirmed(statetest.Alice, during(60, 120), "-l ncpus=3")
	first, second, third := c.into(r, "-l ncpus=2", "-l mem=1gb"), c.into(r), c.into(r+".head")
	c.waits(first, "waiting for its reservation "+r+".head")
	c.waits(c.Submit("-l ncpus=2", "-l walltime=1:00:01"), "(R: 2 A: 1 T: 4)", "would run into reservation "+r)
	c.waits(c.Submit("-l ncpus=2"), "without a walltime")
	c.Run(c.Submit("-l ncpus=4", "-l walltime=1:00:00"), 0)

	c.until(60)
	c.shows(r, "RN", "n1")
	c.Start(first)
	c.Start(second)
	c.waits(third, "(R: 1 A: 0 T: 3) in reservation "+r)
	outside := c.Submit()
	c.Start(outside)
	c.End(second, 0)
	c.waits(c.Submit(), "reservation "+r+".head holds resources")

	c.until(120)
	c.shows(r, "BD", "n1")
	c.Expect("RFR", first, third, outside)
	if c.Get(first).Run.Stop == nil || c.Get(outside).Run.Stop != nil {
		t.Fatal("exactly the job inside must be stopped")
	}
	c.refused(c.Offer(statetest.Alice, r), pbs.ErrQueueDisabled, "is over")
	c.End(first, 271)
	c.shows(r, "", "")
	c.refused(c.Offer(statetest.Alice, r), pbs.ErrUnknownQueue, r)
	if records != "UYBFK" || c.NextDue() != 0 {
		t.Fatalf("records %s, and due at %d", records, c.NextDue())
	}
}

func TestADenialHasNumbersAndTheEarliestStart(t *testing.T) {
	c := newResvCluster(t, 4)
	c.Start(c.Submit("-l ncpus=2", "-l walltime=30:00"))
	r := c.confirmed(statetest.Admin, during(40, 100), "-l ncpus=3")
	for _, test := range []struct {
		order            pbs.Reserve
		cpus, why        string
		failed, earliest pbs.Time
	}{
		{during(10, 20), "3", "ncpus (R: 3 A: 2 T: 4)", atMinute(10), atMinute(30)},
		{during(35, 45), "2", "(R: 2 A: 1 T: 4); reservation " + r + ".head is in the way", atMinute(35), atMinute(100)},
		{repeated(5, 10, 45, 3), "2", r, atMinute(50), atMinute(100)},
		{during(500, 510), "5", "(R: 5 A: 4 T: 4)", atMinute(500), 0},
	} {
		verdict := c.Accepted(c.Reserve(statetest.Admin, test.order, "-l ncpus="+test.cpus)).Verdict
		if c.says(verdict.Denial, test.why); verdict.Occurrence != test.failed || verdict.Earliest != test.earliest || c.ReservationCount() != 1 {
			t.Errorf("%s: got %+v", test.why, verdict)
		}
	}
}

func TestTheEndOfAnOccurrenceKeepsQueuedJobs(t *testing.T) {
	c := newResvCluster(t, 2)
	r := c.confirmed(statetest.Alice, repeated(10, 20, 60, 3))
	running, queued, array := c.into(r), c.into(r), c.into(r, "array_indices_submitted=1-3")
	c.until(10)
	c.Start(running)
	c.until(20)
	c.End(running, 271)
	c.Expect("FQQ", running, queued, array)
	c.shows(r, "CO", "n1")
	c.waits(queued, "waiting for its reservation")
	// The servers are down for all of the second occurrence.
	c.Now = atMinute(131)
	c.Start(pbs.SubjobID(array.Seq, 1))
	c.Accepted(c.Reserve(statetest.Alice, pbs.Reserve{ID: r, Delete: true}))
	c.End(pbs.SubjobID(array.Seq, 1), 271)
	c.Expect("FF", queued, array)
	c.shows(r, "", "")
}

func TestWhatAnOrdinaryUserMayReserve(t *testing.T) {
	const day = 24 * 60
	for _, test := range []struct {
		server, queue string
		order         pbs.Reserve
		ask           string
		code          pbs.Code
		why           string
	}{
		{order: during(10, 365*day), ask: "select=2:ncpus=4", code: pbs.ErrResourceLimit, why: "resv_user_horizon"},
		{order: during(10, 14*60), ask: "select=2:ncpus=4", code: pbs.ErrResourceLimit, why: "all nodes for 13:50:00"},
		{order: during(10, 14*60), ask: "select=2:ncpus=1:mem=16gb", code: pbs.ErrResourceLimit, why: "resv_user_time"},
		{order: repeated(10, 11, 60, 13), ask: "select=2:ncpus=4", code: pbs.ErrResourceLimit, why: "resv_user_time"},
		{order: during(30*day, 30*day+1), ask: "select=2:ncpus=3", code: pbs.ErrResourceLimit, why: "75% of the nodes"},
		{server: "resv_enable=False", code: pbs.ErrUnauthorized, why: "resv_enable"},
		{server: "acl_resv_user_enable=True", code: pbs.ErrUnauthorized, why: "acl_resv_users"},
		{server: "acl_resv_group_enable=True", code: pbs.ErrUnauthorized, why: "acl_resv_groups"},
		{server: "acl_resv_host_enable=True", code: pbs.ErrHostDenied, why: "acl_resv_hosts"},
		{queue: "acl_user_enable=True", code: pbs.ErrUnauthorized, why: "acl_users of queue workq"},
		{queue: "resources_max.walltime=5:00", code: pbs.ErrResourceLimit, why: "at most 00:05:00"},
		{queue: "max_run_res.ncpus=[u:PBS_GENERIC=2]", ask: "ncpus=3", code: pbs.ErrResourceLimit, why: "max_run_res.ncpus"},
		{order: onHosts(during(10, 20), "n1"), code: pbs.ErrUnauthorized, why: "maintenance"},
	} {
		t.Run(test.why, func(t *testing.T) {
			c := newResvCluster(t, 4, 4)
			if test.server != "" {
				c.Manage(pbs.Set, pbs.ServerObject, "", test.server)
			}
			if test.queue != "" {
				c.Manage(pbs.Set, pbs.QueueObject, "workq", test.queue)
			}
			if test.order.Start == 0 {
				test.order = during(10, 20)
			}
			var asks []string
			if test.ask != "" {
				asks = []string{"-l " + test.ask}
			}
			c.refused(c.Reserve(statetest.Alice, test.order, asks...), test.code, test.why)
			c.confirmed(statetest.Admin, test.order, asks...)
		})
	}
}

func TestTheAllowanceCoversAllOfAUsersReservations(t *testing.T) {
	c := newResvCluster(t, 4)
	c.Manage(pbs.Set, pbs.ServerObject, "", "resv_user_count=2")
	r := c.confirmed(statetest.Alice, during(0, 8*60), "-l ncpus=1", "-l mem=1gb")
	c.refused(c.Reserve(statetest.Alice, during(9*60, 20*60), "-l ncpus=4"), pbs.ErrResourceLimit, "13:00:00")
	c.refused(c.Reserve(statetest.Alice, altering(r, pbs.Reserve{End: atMinute(49 * 60)})), pbs.ErrResourceLimit, "resv_user_time")
	c.confirmed(statetest.Alice, during(9*60, 19*60), "-l ncpus=4")
	c.refused(c.Reserve(statetest.Alice, during(20*60, 21*60)), pbs.ErrResourceLimit, "resv_user_count")
	c.confirmed(statetest.Bob, during(20*60, 21*60))
}

func TestLimitsFollowJobsIntoAReservation(t *testing.T) {
	c := newResvCluster(t, 8)
	c.Manage(pbs.Set, pbs.QueueObject, "workq", "max_run=[u:PBS_GENERIC=2]")
	order := during(0, 60)
	order.Groups = pbs.AccessList{"phys"}
	r := c.confirmed(statetest.Alice, order, "-l ncpus=4")
	c.Start(c.Submit())
	c.Start(c.into(r))
	c.waits(c.into(r), "max_run of queue workq")
	c.Start(c.Accepted(c.Offer(statetest.Bob, r)).Job)
	c.refused(c.Offer(statetest.Admin, r), pbs.ErrUnauthorized, "does not admit admin")
	c.refused(c.Offer(statetest.Alice, r, "-l ncpus=5"), pbs.ErrResourceLimit, "has 4")
	c.refused(c.Offer(statetest.Alice, r, "-l ngpus=1"), pbs.ErrResourceLimit, "has none")
	c.refused(c.Offer(statetest.Alice, r, "-l walltime=2:00:00"), pbs.ErrResourceLimit, "lasts 01:00:00")
	c.says(c.NeverRuns(c.Get(c.into(r, "-l select=1", "-l place=excl"))), "no node to itself")
	c.refused(c.Reserve(statetest.Bob, pbs.Reserve{ID: r, Delete: true}), pbs.ErrUnauthorized, "")
	for _, verb := range []pbs.Verb{pbs.Create, pbs.Set, pbs.Delete} {
		c.refused(c.Do(&state.Command{Caller: statetest.Admin, Manage: &pbs.Directive{Verb: verb, Object: pbs.QueueObject, Name: r}}), pbs.ErrInvalidRequest, "pbs_ralter")
	}
}

func TestAReservationLeavesTheNameOfAQueueAlone(t *testing.T) {
	c := newResvCluster(t, 1)
	name := string(pbs.NewReservationID(pbs.Advance, c.NextJobNumber()))
	c.Manage(pbs.Create, pbs.QueueObject, name, "queue_type=e", "enabled=True", "started=True")
	if r := c.confirmed(statetest.Alice, during(10, 20)); r == name || c.ReservationOf(c.Get(c.into(name))) != nil {
		t.Fatalf("reservation %s has the queue %s", r, name)
	}
}

func TestBadTimesAreRefused(t *testing.T) {
	c := newResvCluster(t, 1)
	for why, order := range map[string]pbs.Reserve{
		"give two":            {Start: atMinute(5)},
		"after the start":     during(5, 5),
		"start was 00:05:00":  during(-5, 5),
		"five years":          during(5, 6*365*24*60),
		"give only two":       {Start: atMinute(5), End: atMinute(7), Length: pbs.Minute},
		"occurrence 1 would ": repeated(5, 70, 60, 2),
	} {
		c.refused(c.Reserve(statetest.Admin, order), pbs.ErrBadTime, why)
	}
}

func TestOperatorsCannotBreakAReservationUnawares(t *testing.T) {
	c := newResvCluster(t, 2)
	r := c.confirmed(statetest.Alice, during(60, 120), "-l ncpus=2")
	act := func(action pbs.Action, id pbs.JobID) state.Outcome { return c.Act(statetest.Admin, action, id) }
	force := pbs.Action{Run: &pbs.RunAction{Nodes: []string{"n1"}}}
	walltime := func(text string) pbs.Action {
		return pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings("-l walltime=" + text)}}
	}
	c.refused(act(force, c.Submit()), pbs.ErrUnavailable, r+".head, which begins in 01:00:00")
	inside := c.into(r, "-l ncpus=2")
	c.refused(act(force, inside), pbs.ErrUnavailable, "has not begun")

	job := c.Submit("-l walltime=30:00")
	c.Start(job)
	c.refused(act(walltime("1:00:01"), job), pbs.ErrUnavailable, r)
	c.Accepted(act(walltime("1:00:00"), job))
	c.Accepted(act(pbs.Action{Signal: &pbs.SignalAction{Name: "suspend"}}, job))
	c.until(1)
	c.Accepted(act(pbs.Action{Signal: &pbs.SignalAction{Name: "resume"}}, job))
	c.Expect("S", job)
	c.says(c.Get(job).Comment, "would run into reservation "+r)

	c.until(60)
	c.Accepted(act(force, inside))
	c.refused(act(force, c.into(r)), pbs.ErrUnavailable, "too little ncpus")
}

func TestChunksMoveOffNodesThatFail(t *testing.T) {
	for name, test := range map[string]struct {
		fail          func(c resvCluster)
		atOnce, later string
	}{
		"down":    {func(c resvCluster) { c.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n1"}}) }, "DG n1,n2", "RN n3,n2"},
		"offline": {func(c resvCluster) { c.Manage(pbs.Set, pbs.NodeObject, "n1", "state=offline") }, "RN n3,n2", "RN n3,n2"},
		"closed":  {func(c resvCluster) { c.Manage(pbs.Set, pbs.NodeObject, "n1", "resv_enable=False") }, "RN n3,n2", "RN n3,n2"},
		"deleted": {func(c resvCluster) { c.Manage(pbs.Delete, pbs.NodeObject, "n1") }, "RN n3,n2", "RN n3,n2"},
		"shrunk":  {func(c resvCluster) { c.Manage(pbs.Set, pbs.NodeObject, "n1", "resources_available.ncpus=1") }, "RN n3,n2", "RN n3,n2"},
		"no room": {func(c resvCluster) {
			c.Manage(pbs.Set, pbs.NodeObject, "n3", "state=offline")
			c.Manage(pbs.Delete, pbs.NodeObject, "n1")
			c.Manage(pbs.Set, pbs.NodeObject, "n3", "state=free")
		}, "DG ,n2", "RN n3,n2"},
		"new leader": {func(c resvCluster) {
			c.Do(&state.Command{Lead: &state.Lead{}})
			for _, host := range slices.Backward(c.Hosts()) {
				c.Do(&state.Command{NodeUp: &state.NodeUp{Name: host.Name, Journal: host.Journal, Resources: host.Detected}})
			}
		}, "RN n1,n2", "RN n1,n2"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newResvCluster(t, 2, 4, 2)
			r := c.confirmed(statetest.Admin, during(0, 60), "-l select=2:ncpus=2", "-l place=scatter")
			test.fail(c)
			c.shows(r, test.atOnce[:2], test.atOnce[3:])
			c.until(1)
			c.shows(r, test.later[:2], test.later[3:])
		})
	}
}

func TestAMovedChunkStaysInItsGroup(t *testing.T) {
	c := newResvCluster(t, 2, 2, 2, 2)
	c.Manage(pbs.Create, pbs.ResourceObject, "rack", "type=string", "flag=h")
	for node, rack := range map[string]string{"n1": "a", "n2": "a", "n3": "b", "n4": "a"} {
		c.Manage(pbs.Set, pbs.NodeObject, node, "resources_available.rack="+rack)
	}
	r := c.confirmed(statetest.Admin, during(0, 60), "-l select=2:ncpus=2", "-l place=group=rack")
	c.Manage(pbs.Set, pbs.NodeObject, "n2", "state=offline")
	c.shows(r, "RN", "n1,n4")
}

func TestMaintenanceTakesWholeHostsFromOthers(t *testing.T) {
	c := newResvCluster(t, 2, 2, 2)
	running := c.Submit()
	c.Start(running)
	movable := c.confirmed(statetest.Alice, during(30, 90))
	stuck := c.confirmed(statetest.Bob, during(30, 90), "-l select=1:ncpus=2:host=n2")
	verdict := c.Accepted(c.Reserve(statetest.Admin, onHosts(during(60, 120), "n2", "n1"))).Verdict
	c.says(strings.Join(verdict.Notes, "\n"), "not stopped: "+running.At("head"), movable+".head has moved", stuck+".head has lost nodes")
	c.shows(movable, "CO", "n3")
	c.shows(stuck, "IC", "")
	c.waits(c.Submit("-l select=1:ncpus=0:host=n2", "-l walltime=2:00:00"), verdict.ID)
	c.until(60)
	if status := c.NodeStatus(c.Host("n2")); !slices.Equal(status.States, []string{"resv-exclusive"}) || !slices.Equal(status.Reservations, []string{verdict.ID}) {
		t.Fatalf("n2 is %+v", status)
	}
	c.Run(c.Accepted(c.Offer(statetest.Admin, strings.TrimSuffix(verdict.ID, ".head"), "-l select=1:ncpus=2", "-l place=excl")).Job, 0)
	c.Accepted(c.Reserve(statetest.Admin, pbs.Reserve{ID: verdict.ID, Delete: true}))
	c.shows(stuck, "RN", "n2")
}

func TestAlteringIsWholeOrNotAtAll(t *testing.T) {
	c := newResvCluster(t, 2, 2)
	r := c.confirmed(statetest.Alice, during(10, 60), "-l ncpus=2")
	c.confirmed(statetest.Admin, during(90, 120), "-l select=2:ncpus=2")
	denied := func(order pbs.Reserve, why string, settings ...string) {
		t.Helper()
		before := c.Reservations()[0]
		if c.says(c.Accepted(c.Reserve(statetest.Alice, altering(r, order), settings...)).Verdict.Denial, why); c.Reservations()[0] != before {
			t.Fatal("a denial changed the reservation")
		}
	}
	denied(pbs.Reserve{End: atMinute(100)}, "A: 0", "Job_Name=renamed")
	denied(pbs.Reserve{}, "R: 6", "-l select=3:ncpus=2")
	c.confirmed(statetest.Alice, altering(r, pbs.Reserve{Start: atMinute(0)}), "-l select=2:ncpus=2")
	c.shows(r, "RN", "n1,n2")
	job := c.into(r, "-l mem=1gb")
	c.Start(job)
	c.refused(c.Reserve(statetest.Alice, altering(r, pbs.Reserve{}), "-l select=1"), pbs.ErrBusy, "only its end")
	denied(pbs.Reserve{End: atMinute(91)}, "no room for another 00:31:00")
	c.confirmed(statetest.Alice, altering(r, pbs.Reserve{Length: 90 * pbs.Minute}))
	if c.until(89); c.Get(job).Run.Stop != nil {
		t.Fatal("the job was stopped at the old end")
	}
}

func TestReservationsMadeFromJobs(t *testing.T) {
	c := newResvCluster(t, 2)
	running := c.Submit("-l ncpus=2", "-l walltime=1:00:00", "create_resv_from_job=true")
	c.Start(running)
	r := c.Get(running).Queue
	c.shows(r, "RN", "n1")
	c.until(5)
	c.End(running, 1)
	c.Run(c.into(r, "-l ncpus=2"), 0)

	waiting := c.Submit("-l walltime=30:00")
	c.refused(c.Reserve(statetest.Bob, pbs.Reserve{WaitingJob: new(waiting.Ref())}), pbs.ErrUnauthorized, "")
	c.refused(c.Reserve(statetest.Alice, pbs.Reserve{RunningJob: new(waiting.Ref())}), pbs.ErrBadState, "needs a running job")
	soonest := c.confirmed(statetest.Alice, pbs.Reserve{WaitingJob: new(waiting.Ref())})
	c.until(60)
	c.Run(waiting, 0)
	c.until(69)
	c.shows(soonest, "RN", "n1")
	c.until(70)
	c.shows(soonest, "", "")
}

func TestALongKillDelayHoldsUpNoReservation(t *testing.T) {
	c := newResvCluster(t, 2)
	c.Manage(pbs.Set, pbs.QueueObject, "workq", "resources_max.cput=1:00:00")
	r := c.confirmed(statetest.Alice, during(10, 20), "-l ncpus=2")
	c.refused(c.Offer(statetest.Alice, r, "-l cput=2:00:00"), pbs.ErrResourceLimit, "at most 01:00:00")
	outside, inside := c.Submit("-l walltime=10:00", "kill_delay=86400"), c.into(r, "kill_delay=86400")
	c.Start(outside)
	c.until(10)
	c.Start(inside)
	if c.KillDelay(c.Get(outside)) != pbs.DefaultKillDelay || c.KillDelay(c.Get(inside)) != pbs.Day {
		t.Fatal("only the job whose time is up loses its delay")
	}
	if c.until(20); c.KillDelay(c.Get(inside)) != pbs.DefaultKillDelay {
		t.Fatal("the job inside keeps its delay past the end")
	}
}

func TestLicencesCanBeReserved(t *testing.T) {
	c := newResvCluster(t, 8)
	c.Manage(pbs.Create, pbs.ResourceObject, "seats", "type=long", "flag=q")
	c.Manage(pbs.Set, pbs.ServerObject, "", "resources_available.seats=3")
	r := c.confirmed(statetest.Alice, during(0, 60), "-l ncpus=4", "-l seats=2")
	c.Start(c.into(r, "-l seats=2"))
	c.waits(c.into(r, "-l seats=1"), "seats", "in reservation")
	c.Start(c.Submit("-l seats=1"))
}
