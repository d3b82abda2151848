package sched_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func (w *world) addExpress(seconds int, settings ...string) pbs.JobID {
	if !w.Config().Defines("now") {
		w.Manage(pbs.Create, pbs.QueueObject, "now", "queue_type=Execution", "enabled=True", "started=True", "Priority=150")
	}
	id := w.Accepted(w.Offer(bob, "now", append(settings, "Job_Name=express")...)).Job
	w.lengths[id.Seq] = pbs.Duration(seconds) * pbs.Second
	return id
}

func TestNoJobSlipsIntoTheRoomThatIsBeingMade(t *testing.T) {
	w := newWorld(t, []string{"preempt_order=R"}, 4)
	slow, quick := w.add(alice, "slow", 9000, size(2, 9000)...), w.add(alice, "quick", 100, size(2, 100)...)
	w.runUntil(10)
	express := w.addExpress(5, size(4, 60)...)
	w.plan()
	w.End(quick, 0)
	w.plan()
	w.Expect("RQQ", slow, quick, express)
}

func TestAnExpressJobWastesLittle(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 4, 1)
	wide, narrow := w.add(alice, "wide", 9000, size(4, 9000)...), w.add(alice, "narrow", 9000, size(1, 9000)...)
	w.runUntil(10)
	w.addExpress(600, size(1, 600)...)
	w.plan()
	w.Expect("RS", wide, narrow)
	w.addExpress(600, size(1, 600)...)
	brief, long := w.add(alice, "brief", 60, size(1, 60)...), w.add(alice, "long", 700, size(1, 700)...)
	w.plan()
	w.Expect("SRQ", wide, brief, long)
	for estimate := range w.planner.Estimates(w.Now) {
		if got := estimate.Start.Since(statetest.Epoch).Seconds(); got != 9600 {
			t.Errorf("the long job is to start after %d s, though the suspended ones go on until 9600", got)
		}
	}
}

func TestAJobOverASoftLimitEndsAllTheSame(t *testing.T) {
	for _, policy := range []string{"mlfq", "easy"} {
		w := newWorld(t, []string{"policy=" + policy, "ageing=100s", "suspension=False"}, 4)
		w.offTheWire = true
		w.Manage(pbs.Set, pbs.ServerObject, "", "max_run_res_soft.ncpus=[u:alice=2]")
		running := w.add(alice, "running", 50, size(4, 50)...)
		w.runUntil(10)
		waiting := w.add(alice, "waiting", 50, size(4, 50)...)
		w.add(bob, "stream", 20, "array_indices_submitted=1-1000", "-l ncpus=4", "-l walltime=20")
		w.runUntil(2000)
		w.Expect("FF", running, waiting)
	}
}

func TestJobsThatWaitForARareNodeHoldUpNoOthersTurn(t *testing.T) {
	w := newWorld(t, []string{"quanta=1h", "ageing=50s"}, 4, 4)
	w.offTheWire = true
	w.add(alice, "rare", 20, "array_indices_submitted=1-1000", "-l select=1:ncpus=4:host=n1", "-l walltime=20")
	for walltime := range 5 {
		w.add(bob, "rare", 20, "-l select=1:ncpus=4:host=n1", size(1, 100+walltime)[1])
	}
	var wide pbs.JobID
	for second := 0; second < 90; second += 3 {
		w.add(bob, "small", 10, size(1, 10)...)
		if w.runUntil(second); second == 9 {
			wide = w.add(statetest.Admin, "wide", 100, "-l select=1:ncpus=4:host=n2", "-l walltime=100")
		}
	}
	w.Expect("R", wide)
}

func TestATrialEndsWhateverItsOwnerDoes(t *testing.T) {
	w := newWorld(t, []string{"quanta=10s", "trial_run=5s"}, 1)
	w.add(alice, "old", 200, size(1, 200)...)
	w.runUntil(20)
	reserving := w.add(statetest.Admin, "reserving", 100, append(size(1, 2000), "create_resv_from_job=True")...)
	w.plan()
	w.Expect("Q", reserving)
	w.Act(statetest.Admin, pbs.Action{Delete: &pbs.DeleteAction{}}, reserving)
	tried := w.add(bob, "tried", 100, size(1, 1000)...)
	w.runUntil(22)
	if refused := w.Act(bob, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings("Rerunable=False")}}, tried).Failures; refused == nil {
		t.Error("a job on trial was made not rerunnable")
	}
	w.runUntil(26)
	w.Expect("Q", tried)
}

func TestAPlaceholderDoesNoWaitingForAnotherJob(t *testing.T) {
	w := newWorld(t, []string{"ageing=100s", "suspension=False"}, 1)
	placeholder := w.add(bob, "placeholder", 10, size(99, 10)...)
	w.add(alice, "first", 200, size(1, 200)...)
	w.runUntil(150)
	w.add(alice, "short", 10, size(1, 10)...)
	w.Accepted(w.Act(bob, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings(size(1, 5000)...)}}, placeholder))
	w.expectSchedule("first 0-200, short 200-210, placeholder 210-220")
}

func TestALoanPutsOffNoStartThatWaitsForALicence(t *testing.T) {
	w := newWorld(t, []string{"quanta=10s", "ageing=100s"}, 1, 2)
	w.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
	w.Manage(pbs.Set, pbs.ServerObject, "", "resources_available.licence=1")
	holder := w.add(alice, "holder", 1000, "-l select=1:host=n1", "-l licence=1", "-l walltime=1000")
	w.plan()
	w.add(alice, "head", 10, "-l select=1:ncpus=2:host=n2", "-l licence=1", "-l walltime=10")
	w.runUntil(200)
	short := w.add(bob, "short", 5, "-l select=1:host=n1", "-l walltime=5")
	w.plan()
	w.Expect("RQ", holder, short)
}

func TestIdleNodesOfAnotherQueueDoNotStopALoan(t *testing.T) {
	w := newWorld(t, nil, 4, 64)
	w.Manage(pbs.Create, pbs.QueueObject, "gpu", "queue_type=Execution")
	w.Manage(pbs.Set, pbs.NodeObject, "n2", "queue=gpu")
	long := w.add(alice, "long", 86400, size(4, 86400)...)
	w.runUntil(4000)
	short := w.add(bob, "short", 900, size(4, 900)...)
	w.plan()
	w.Expect("SR", long, short)
}

func TestAJobThatHasAgedGetsAQuantum(t *testing.T) {
	w := newWorld(t, []string{"quanta=20s", "ageing=100s", "fair_share=False"}, 1)
	w.offTheWire = true
	for second := 0; second < 115; second += 5 {
		if w.add(bob, "stream", 5, size(1, 5)...); second == 0 {
			w.add(alice, "aged", 500, size(1, 500)...)
		}
		w.runUntil(second + 4)
		w.Now = w.Now.Add(pbs.Second)
	}
	w.Expect("R", pbs.JobID{Seq: 1})
}

func TestAJobWithoutWalltimeGivesWayOnceItHasRunLongEnough(t *testing.T) {
	w := newWorld(t, guarded, 1)
	w.add(alice, "old", 1000)
	w.runUntil(17)
	w.add(bob, "short", 5, size(1, 16)...)
	w.runUntil(30)
	w.add(statetest.Admin, "long", 5, size(1, 200)...)
	w.expectSchedule("old 0-17, short 17-22, old 22-405, long 405-410, old 410-1010")
}
