package handover_test

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func (s *session) expectWhy(id pbs.JobID, want string) {
	s.home.T.Helper()
	s.settle()
	if got := s.lender.Why(s.home.State, s.home.Get(id), s.home.Now); !strings.Contains(got, want) {
		s.home.T.Errorf("%s is not pulled as %q, want %q", id, got, want)
	}
}

func TestOnlyWhatCannotStartAtHomeIsLent(t *testing.T) {
	home, _, s := peers(t, []int{1}, 2)
	first := home.roamer()
	s.expectLent()
	home.Start(first)
	home.roamer("-l ncpus=3")
	home.roamer("-l ncpus=2")
	home.roamer()
	s.expectLent("3")

	home.End(first, 0)
	s.host.end(s.host.guests(home)[0], ranWell)
	s.expectLent()
	// Home's scheduler has had its chance, and must be keeping the CPU for another job.
	s.pass(2 * pbs.Second)
	s.expectLent("4")
}

func TestWhatKeepsAJobAtHome(t *testing.T) {
	home, host, s := peers(t, nil, 4)
	s.expectWhy(home.Submit(), "its submit directory is not known")
	s.expectWhy(home.Submit("peer=False"), "-W peer=False")
	s.expectWhy(home.roamer("-l select=1:host=n1"), "it names its nodes")
	s.expectWhy(home.roamer("Checkpoint=enabled"), "checkpoints")
	s.expectWhy(home.Accepted(home.Offer(statetest.Bob, "", "peer=True")).Job, "no account for user bob")
	s.expectLent()
	for _, c := range []struct {
		at                 *site
		object             pbs.ObjectKind
		name, on, off, why string
	}{
		{home, pbs.QueueObject, "workq", "peer_export=False", "peer_export=True", "is not exported"},
		{home, pbs.QueueObject, "workq", "started=False", "started=True", "Queue not started"},
		{home, pbs.PeerObject, "b", "drained=True", "drained=False", "it is drained"},
		{host, pbs.PeerObject, "a", "drained=True", "drained=False", "takes no new jobs"},
		{host, pbs.PeerObject, "a", "max_share=10", "max_share=100", "may use only 0"},
		{host, pbs.QueueObject, "workq", "resources_max.walltime=60", "resources_max.walltime=600", "allows at most"},
	} {
		c.at.Manage(pbs.Set, c.object, c.name, c.on)
		id := home.roamer("-l walltime=120")
		s.expectWhy(id, c.why)
		s.expectLent()
		c.at.Manage(pbs.Set, c.object, c.name, c.off)
		s.expectLent(id.String())
		host.end(host.guests(home)[0], ranWell)
		s.expectLent()
	}
}

func TestGuestsKeepToTheShareAndSubjobsToTheirLimit(t *testing.T) {
	home, host, s := peers(t, nil, 4, 4)
	host.Manage(pbs.Set, pbs.PeerObject, "a", "max_share=50")
	array := home.roamer("array_indices_submitted=1-9%3")
	home.roamer()
	home.roamer()
	s.expectLent("1[1]", "1[2]", "1[3]", "2")
	host.end(host.guests(home)[1], ranWell)
	s.expectLent("1[1]", "1[3]", "2", "1[4]")
	home.Expect("B", array)
}

func TestGuestsLeaveWhatALocalJobWaitsFor(t *testing.T) {
	home, host, s := peers(t, nil, 4)
	host.Start(host.Submit("-l ncpus=2", "-l walltime=1:00:00"))
	wide := host.Submit("-l ncpus=4")
	home.roamer()
	home.roamer("-l walltime=1:00:01")
	home.roamer("-l walltime=1:00:00")
	s.expectLent("3")

	// The host checks again, whatever home has made of the offer.
	home.Do(&state.Command{Lend: &state.Lend{Site: "b", Jobs: []pbs.JobID{{Seq: 2}}}})
	s.expectLent("3")
	if job := home.Get(pbs.JobID{Seq: 2}); job.State != pbs.Queued || job.RunCount != 0 {
		t.Errorf("the job that came back is %+v", job)
	}
	host.Accepted(host.Act(statetest.Alice, pbs.Action{Delete: &pbs.DeleteAction{}}, wide))
	s.expectLent("3", "1")
}

func TestAGuestLendsItsCPUsAndSuspendsNobody(t *testing.T) {
	home, host, s := peers(t, nil, 1)
	planner := sched.New()
	for _, update := range host.Dump() {
		planner.Observe(update)
	}
	host.Observe = func(changes *state.Changes) {
		if update := changes.Update(); update != nil {
			planner.Observe(update)
		}
	}
	planAfter := func(time pbs.Duration) {
		s.pass(time)
		for plan := planner.Plan(host.Now).Plan; len(plan.Steps) > 0; plan = planner.Plan(host.Now).Plan {
			host.Do(&state.Command{Plan: &plan})
		}
		s.settle()
	}
	lent := home.roamer("-l walltime=100:00:00")
	s.expectLent("1")
	planAfter(2 * pbs.Hour)
	guest, local := host.guests(home)[0].ID, host.Submit()
	for range 3 {
		planAfter(pbs.Hour)
		host.Expect("SR", guest, local)
		home.Expect("S", lent)
	}
	host.End(local, 0)
	planAfter(0)
	home.Expect("R", lent)
}

func TestLimitsFollowAJobAndPoolsStayAtHome(t *testing.T) {
	home, _, s := peers(t, []int{8}, 8)
	home.Manage(pbs.Set, pbs.QueueObject, "workq", "resources_available.ncpus=1")
	home.Manage(pbs.Set, pbs.ServerObject, "", "max_run=[u:alice=3]")
	local := home.roamer()
	home.Start(local)
	home.roamer()
	home.roamer()
	last := home.roamer()
	s.expectLent("2", "3")
	s.expectWhy(last, "max_run")
	home.End(local, 0)
	home.Start(last)
}

func TestAnOfferIsNotSpentTwice(t *testing.T) {
	home, _, s := peers(t, nil, 1, 1)
	for range 4 {
		home.roamer()
		s.lend()
	}
	if lent := s.lent(); len(lent) != 2 {
		t.Errorf("jobs %v are lent for two CPUs", lent)
	}
}

func TestAJobThatComesBackHasNotStarted(t *testing.T) {
	home, host, s := peers(t, nil, 1)
	events := ""
	home.Observe = func(changes *state.Changes) {
		for _, event := range changes.Events {
			events += string(event.Kind)
		}
	}
	array := home.roamer("array_indices_submitted=1-2")
	follower := home.Submit("depend=after:" + array.String())
	s.lend()
	s.order()
	s.obey(s.down[0])
	s.down = nil
	host.end(host.guests(home)[0], pbs.Result{Status: pbs.ExitDeclined, Reason: "it is\x1b blind"})
	s.expectLent()
	s.expectWhy(array, "it is  blind")
	if home.Expect("QH", array, follower); events != "QQ" {
		t.Errorf("the events are %s", events)
	}
	s.pass(pbs.Minute)
	s.expectLent("1[1]")
	s.settle()
	home.Expect("BQ", array, follower)
}

func TestHomeBelievesASiteOnlyAboutItsOwnLoans(t *testing.T) {
	home, _, s := peers(t, []int{1}, 1)
	other := newSite(t, "c", 1)
	home.approve(other)
	other.approve(home)
	local, lent := home.roamer(), home.roamer()
	home.Start(local)
	s.expectLent("2")
	liar := connect(home, other)
	liar.settle()
	for _, id := range []pbs.JobID{local, lent} {
		ended := []state.Ending{{Result: pbs.Result{Run: home.Get(id).Run.ID}}}
		liar.hear(&handover.FromHost{Ended: ended})
		home.Do(&state.Command{News: &state.News{Site: "c", Hello: &state.Holding{Epoch: 9}, Ended: ended}})
	}
	home.Do(&state.Command{Report: &state.Report{Node: "n1", Results: []pbs.Result{{Run: home.Get(lent).Run.ID}}}})
	home.Expect("RR", local, lent)
}

func TestWhoeverStopsAGuestHomeDecides(t *testing.T) {
	home, host, s := peers(t, nil, 1)
	id := home.roamer()
	stopAt := func(at *site, action pbs.Action) {
		s.expectLent("1")
		s.settle()
		at.Accepted(at.Act(statetest.Admin, action, map[*site]pbs.JobID{home: id, host: host.guests(home)[0].ID}[at]))
		s.settle()
		guest := host.guests(home)[0]
		if guest.Run.Stop == nil {
			t.Fatal("the guest is not being stopped")
		}
		host.end(guest, pbs.Result{Status: 271, Usage: ranWell.Usage})
	}
	stopAt(host, pbs.Action{Rerun: &pbs.RerunAction{}})
	stopAt(home, pbs.Action{Rerun: &pbs.RerunAction{}})
	stopAt(home, pbs.Action{Rerun: &pbs.RerunAction{Force: true}})
	s.pass(pbs.Minute)
	stopAt(host, pbs.Action{Delete: &pbs.DeleteAction{}})
	s.expectLent()
	if job := home.Get(id); job.State != pbs.Finished || job.RunCount != 4 || !strings.Contains(job.Comment, "stopped at b by admin") {
		t.Errorf("the job is %+v", job)
	}
	if left := host.Dealings("a").Endings; len(left) > 0 {
		t.Errorf("the host still keeps %v", left)
	}
}

func TestARestoredHostPutsItsLoansInDoubt(t *testing.T) {
	home, host, s := peers(t, nil, 1)
	backup, id := len(host.Log), home.roamer()
	s.expectLent("1")
	host.restore(backup)
	s = connect(home, host)
	s.expectLent()
	if home.Expect("H", id); !strings.Contains(home.Get(id).Comment, "b was restored") {
		t.Error(home.Get(id).Comment)
	}
	home.Accepted(home.Act(statetest.Admin, pbs.Action{Release: new(pbs.SystemHold)}, id))
	s.expectLent("1")
}

func TestARestoredHomeStartsNothingAgain(t *testing.T) {
	home, host, s := peers(t, nil, 2)
	ended, going, later := home.roamer(), home.roamer(), home.roamer()
	s.expectLent("1", "2")
	backup := len(home.Log)
	host.end(host.guests(home)[0], ranWell)
	s.expectLent("2", "3")
	home.restore(backup)
	s = connect(home, host)
	s.expectLent("2")
	home.Expect("HRH", ended, going, later)
	for _, guest := range host.guests(home) {
		if guest.Run.Stop != nil {
			t.Errorf("%s is being stopped", guest.Guest.ID())
		}
		host.end(guest, ranWell)
	}
	s.expectLent()
	if home.Expect("HFH", ended, going, later); len(host.Dealings("a").Endings) > 0 {
		t.Error("the host still keeps results")
	}
}

func TestARestoredHomeHoldsWhatMayHaveComeBack(t *testing.T) {
	home, host, s := peers(t, nil, 1)
	id := home.roamer()
	s.expectLent("1")
	backup := len(home.Log)
	host.end(host.guests(home)[0], pbs.Result{Status: pbs.ExitDeclined})
	home.restore(backup)
	connect(home, host).expectLent()
	home.Expect("H", id)
}

func TestAGuestThatSendsItsFilesHoldsNoRoom(t *testing.T) {
	home, host, s := peers(t, nil, 2)
	home.roamer("-l ncpus=2")
	home.roamer("-l ncpus=2")
	s.expectLent("1")
	id := host.guests(home)[0].ID
	host.Do(&state.Command{Hosting: &state.Hosting{Vacate: host.Get(id).Run.ID}})
	s.expectLent("1", "2")
	host.end(host.Get(id), ranWell)
	if cpus := host.Get(id).Spec.Request.List.N(pbs.ResCPUs); cpus != 2 || host.FreeCPUs() != 0 {
		t.Errorf("the guest is accounted with %d CPUs, and %d are free", cpus, host.FreeCPUs())
	}
}
