package state_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func nodeSays(c *statetest.Cluster, node string, condition pbs.Condition) {
	c.Do(&state.Command{Condition: &state.NodeCondition{Name: node, Condition: condition}})
}

func startedJob(c *statetest.Cluster, settings ...string) pbs.JobID {
	id := c.Submit(settings...)
	c.Start(id)
	return id
}

func TestAnUnhealthyNodeKeepsItsJobsAndTakesNoMore(t *testing.T) {
	c := statetest.New(t, 2)
	running, waiting := startedJob(c), c.Submit()
	nodeSays(c, "n1", pbs.Condition{Unhealthy: "no disk"})
	equal(t, "a start", c.TryStart(waiting), false)
	c.Expect("RQ", running, waiting)
	nodeSays(c, "n1", pbs.Condition{})
	c.Start(waiting)
}

func TestAnOwnerSuspendsJobsAndLeavesAnOperatorsSuspensionAlone(t *testing.T) {
	c := statetest.New(t, 3)
	running, stopped, waiting := startedJob(c), startedJob(c), c.Submit()
	c.Accepted(c.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "suspend"}}, stopped))
	nodeSays(c, "n1", pbs.Condition{InUse: "typing"})
	equal(t, "a start", c.TryStart(waiting), false)
	c.Accepted(c.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "resume"}}, running))
	c.Expect("SSQ", running, stopped, waiting)
	nodeSays(c, "n1", pbs.Condition{InUse: "typing"})
	nodeDown(c)
	nodeBack(c, state.NodeUp{Journal: "first"})
	c.Expect("RSQ", running, stopped, waiting)
}

func TestEvictionRequeuesOnlyWhatMayBeRerun(t *testing.T) {
	c := statetest.New(t, 3)
	again, once, deleted := startedJob(c), startedJob(c, "Rerunable=False"), startedJob(c)
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Delete: &pbs.DeleteAction{}}, deleted))
	nodeDown(c)
	nodeBack(c, state.NodeUp{Journal: "first", Condition: pbs.Condition{InUse: "typing", Evict: true}})
	c.Expect("RSR", again, once, deleted)
	c.End(again, 271)
	c.End(deleted, 271)
	c.Expect("QSF", again, once, deleted)
	nodeSays(c, "n1", pbs.Condition{Evict: true})
	c.Expect("R", once)
}

func TestAJobOnTwoWorkstationsWaitsForBothOwners(t *testing.T) {
	c := statetest.New(t, 1, 1)
	id := startedJob(c, "-l select=2")
	nodeSays(c, "n1", pbs.Condition{InUse: "typing"})
	nodeSays(c, "n2", pbs.Condition{InUse: "typing"})
	nodeSays(c, "n1", pbs.Condition{})
	c.Expect("S", id)
	nodeSays(c, "n2", pbs.Condition{})
	c.Expect("R", id)
}

func TestCheckpointNotesCountOnceAndAReleaseWithdrawsTheRequest(t *testing.T) {
	c := statetest.New(t, 1)
	events := ""
	c.Observe = func(changes *state.Changes) {
		for _, event := range changes.Events {
			events += string(event.Kind)
		}
	}
	id, hold := startedJob(c, "Checkpoint=s"), pbs.UserHold
	run := c.Get(id).Run.ID
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Hold: &hold}, id))
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Release: &hold}, id))
	equal(t, "the request after qrls", c.Get(id).Run.Checkpoints.Wanted, 0)
	c.Accepted(c.Act(statetest.Alice, pbs.Action{Hold: &hold}, id))
	notes := []pbs.CheckpointNote{{Run: run, Serial: 1, Request: 1, Problem: "late"}, {Run: run, Serial: 2, Dir: "/ck"}}
	c.Do(&state.Command{Checkpointed: &state.Checkpointed{Node: "n2", Notes: notes}})
	equal(t, "the events after another node's word", events, "QS")
	c.Do(&state.Command{Checkpointed: &state.Checkpointed{Node: "n1", Notes: notes}})
	equal(t, "the request after an earlier one's failure", c.Get(id).Run.Checkpoints.Wanted, 2)
	report(c, "n1", pbs.Result{Run: run, Status: pbs.ExitCheckpointed, Checkpoints: notes})
	c.Expect("H", id)
	equal(t, "the events", events, "QSCR")
}

func TestARulingHoldsOnlyForTheJobThatTheHookSaw(t *testing.T) {
	c := statetest.New(t, 1)
	id := c.Submit()
	c.Manage(pbs.Set, pbs.ServerObject, "", "submit_hook=/hook")
	rulings := map[uint64]state.Ruling{id.Seq: {Seen: state.Fingerprint(c.Get(id))}}
	failures := func(setting string, rulings map[uint64]state.Ruling) int {
		action := &pbs.Action{Jobs: []pbs.Ref{id.Ref()}, Alter: &pbs.AlterAction{Settings: statetest.Settings(setting)}}
		return len(c.Do(&state.Command{Caller: statetest.Alice, Act: action, Rulings: rulings}).Failures)
	}
	equal(t, "failures without a ruling", failures("-l ncpus=4", nil), 1)
	equal(t, "failures with one", failures("-l ncpus=4", rulings), 0)
	equal(t, "failures with a stale one", failures("-l walltime=100", rulings), 1)
}
