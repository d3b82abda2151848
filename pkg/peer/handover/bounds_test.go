package handover_test

import (
	"math"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer/handover"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestANodeThatAGuestHasToItselfCountsInFull(t *testing.T) {
	home, host, s := peers(t, nil, 4, 4)
	host.Manage(pbs.Set, pbs.PeerObject, "a", "max_share=75")
	home.roamer("-l select=1:ncpus=1", "-l place=excl")
	second := home.roamer("-l select=1:ncpus=1", "-l place=excl")
	s.expectLent("1")
	s.expectWhy(second, "would have whole nodes")
	if left := host.State.Offer("a", host.Now).CPUs; left != 2 {
		t.Errorf("%d CPUs are left of the share", left)
	}
}

func TestAGuestTakesNoLongerToDieThanItsQueueAllows(t *testing.T) {
	home, host, s := peers(t, nil, 2)
	home.roamer("kill_delay=3600")
	home.roamer("kill_delay=1")
	s.expectLent("1", "2")
	for at, want := range []pbs.Duration{pbs.DefaultKillDelay, pbs.Second} {
		before := host.guests(home)[at]
		s.obey(&state.Orders{Wishes: []state.Wish{{Run: before.Guest.Run, Stopping: true, Stop: pbs.Stop{By: "\x1b[2Jann", Delay: pbs.Day}}}})
		stop := host.Get(before.ID).Run.Stop
		if host.KillDelay(before) != want || stop.Delay != want || stop.By != " [2Jann" {
			t.Errorf("the delay is %v and the stop %+v, want %v", host.KillDelay(before), stop, want)
		}
	}
}

func TestAWideGuestGivesUpItsRoomOnceItsOtherNodesAreClear(t *testing.T) {
	home, host, s := peers(t, nil, 2, 2, 2)
	id := home.roamer("-l select=3:ncpus=2")
	s.expectLent("1")
	run := host.guests(home)[0].Run
	report := func(node string, result pbs.Result) {
		result.Run = run.ID
		host.Do(&state.Command{Report: &state.Report{Node: node, Results: []pbs.Result{result}}})
	}
	host.Do(&state.Command{Hosting: &state.Hosting{Vacate: run.ID}})
	for _, sister := range run.Hosts()[1:] {
		if free := host.FreeCPUs(); free != 0 {
			t.Errorf("%d CPUs are free before %s is clear", free, sister)
		}
		report(sister, pbs.Result{Status: 265})
	}
	if free, ending := host.FreeCPUs(), host.guests(home)[0].Run.Ending(); free != 6 || ending {
		t.Errorf("%d CPUs are free, and the files are stopped: %v", free, ending)
	}
	report(run.Node(), pbs.Result{Status: 3, Usage: ranWell.Usage})
	s.expectLent()
	if job := home.Get(id); *job.End.Status != 3 || len(job.Run.Hosts()) != 3 {
		t.Errorf("the job ended with %+v on %v", job.End, job.Run.Hosts())
	}
}

func TestAHostKeepsOnlySoManyEndings(t *testing.T) {
	_, host, s := peers(t, nil, 1)
	flood := &state.Orders{Loans: make([]state.Loan, handover.MostEndings)}
	if err := s.borrower.Screen(host.State, flood); err != nil {
		t.Fatal(err)
	}
	s.obey(&state.Orders{Loans: []state.Loan{{Wish: state.Wish{Run: 1}, Spec: &pbs.Spec{Owner: "stranger"}}}})
	flood.Forget = []pbs.RunID{1}
	if err := s.borrower.Screen(host.State, flood); err == nil || flood.Loans != nil || flood.Forget == nil {
		t.Errorf("%d loans and %v are left, with error %v", len(flood.Loans), flood.Forget, err)
	}
}

func TestHomeRecordsNoImpossibleUsage(t *testing.T) {
	home, _, s := peers(t, nil, 1)
	id := home.roamer()
	s.lend()
	s.hear(&handover.FromHost{Ended: []state.Ending{{Result: pbs.Result{Run: home.Get(id).Run.ID, Usage: pbs.Usage{Walltime: math.MaxInt64, CPUTime: -1, Mem: -1}}}}})
	if usage := home.Get(id).End.Usage; usage.Walltime > 2*pbs.Day || usage.CPUTime != 0 || usage.Mem != 0 {
		t.Errorf("the usage is %+v", usage)
	}
}

func TestAJobForARemovedPeerSaysWhatToDo(t *testing.T) {
	home, _, _ := peers(t, nil, 1)
	id := home.roamer()
	home.Accepted(home.Act(statetest.Alice, pbs.Action{Move: new("@b")}, id))
	home.Accepted(home.Do(&state.Command{Caller: statetest.Admin, Peering: &state.Peering{Site: pbs.Site{Name: "b"}, Standing: pbs.PeerRemoved}}))
	if why := home.Barred(home.Get(id)); !strings.Contains(why, "no longer a peer; qmove") {
		t.Errorf("the reason is %q", why)
	}
}

func TestAJobBeyondTheWholeShareIsToldSo(t *testing.T) {
	home, _, s := peers(t, nil, 4)
	s.expectWhy(home.roamer("-l ncpus=5"), "too big, as this site may use only 4")
}

func TestAJobThatIsHeldBeforeItsLoanLeavesDoesNotStart(t *testing.T) {
	home, _, s := peers(t, nil, 1)
	id := home.roamer()
	s.lend()
	home.Accepted(home.Act(statetest.Alice, pbs.Action{Hold: new(pbs.UserHold)}, id))
	s.expectLent()
	home.Expect("H", id)
}
