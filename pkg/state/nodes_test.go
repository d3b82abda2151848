package state_test

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func nodeDown(c *statetest.Cluster) { c.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n1"}}) }

func nodeBack(c *statetest.Cluster, up state.NodeUp) {
	up.Name, up.Resources = "n1", c.Host("n1").Detected
	c.Do(&state.Command{NodeUp: &up})
}

func report(c *statetest.Cluster, node string, results ...pbs.Result) {
	for i := range results {
		results[i].Ended = c.Now
	}
	c.Do(&state.Command{Report: &state.Report{Node: node, Results: results}})
}

func TestSilenceIsNotDeath(t *testing.T) {
	c := statetest.New(t, 5)
	jobs := []pbs.JobID{c.Submit(), c.Submit("Rerunable=False"), c.Submit(), c.Submit("Rerunable=False"), c.Submit()}
	var runs []pbs.RunID
	for _, id := range jobs {
		c.Start(id)
		runs = append(runs, c.Get(id).Run.ID)
	}
	nodeDown(c)
	c.Now = c.Now.Add(30 * pbs.Day)
	c.Do(&state.Command{})
	c.Expect("RRRRR", jobs...)
	report(c, "n2", pbs.Result{Run: runs[0]})
	c.Expect("RRRRR", jobs...)

	report(c, "n1", pbs.Result{Run: runs[0], Status: pbs.ExitLost, Rebooted: true}, pbs.Result{Run: runs[1], Status: pbs.ExitLost, Rebooted: true})
	c.Expect("QFRRR", jobs...)
	nodeBack(c, state.NodeUp{Journal: "wiped", Salvaged: runs[4:]})
	c.Expect("QFQFR", jobs...)
	equal(t, "the status of a run that its node forgot", *c.Get(jobs[3]).End.Status, pbs.ExitLost)
	equal(t, "the reason", c.Get(jobs[3]).Comment, "node n1 came back without the run")
}

func TestOnlyAnOperatorDeclaresASilentNodeDead(t *testing.T) {
	c := statetest.New(t, 2)
	job, once := c.Submit("-l walltime=100"), c.Submit("Rerunable=False")
	c.Start(job)
	c.Start(once)
	old := c.Get(job).Run.ID
	dead := func(caller pbs.Caller) state.Outcome {
		return c.Do(&state.Command{Caller: caller, GiveUp: &state.GiveUp{Node: "n1"}})
	}
	refused(t, dead(admin), pbs.ErrInvalidRequest, "is connected")
	nodeDown(c)
	refused(t, dead(alice), pbs.ErrUnauthorized, "operators")
	refused(t, c.Act(admin, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings("-l walltime=5")}}, job), pbs.ErrUnavailable, "not connected")
	c.Accepted(dead(admin))
	c.Expect("QF", job, once)

	nodeBack(c, state.NodeUp{Journal: "first"})
	c.Start(job)
	report(c, "n1", pbs.Result{Run: old})
	c.Expect("R", job)
}

func TestANodeThatKeepsFailingToStartJobsGoesOffline(t *testing.T) {
	c := statetest.New(t, 1)
	job := c.Submit()
	fail := func(times int, personal bool) {
		for range times {
			c.Start(job)
			report(c, "n1", pbs.Result{Run: c.Get(job).Run.ID, Status: pbs.ExitRetry, Personal: personal, Reason: "no scratch"})
		}
	}
	fail(2, false)
	c.Run(c.Submit(), 1)
	fail(5, true)
	fail(1, false)
	equal(t, "offline before the third failure", c.Host("n1").Offline, false)
	fail(1, false)
	if host := c.Host("n1"); !host.Offline || !strings.HasSuffix(host.Comment, "3 jobs in a row failed to start: no scratch") {
		t.Errorf("got %+v", host.Node)
	}
}

func restore(c *statetest.Cluster, after pbs.Duration) {
	c.Now = c.Now.Add(after)
	c.Do(&state.Command{Found: &state.Found{Epoch: uint64(c.Now.Unix()), Server: pbs.Member{Name: "new", Role: pbs.ServerHost}}})
	c.Do(&state.Command{Lead: &state.Lead{}})
}

func TestAfterARestoreNothingRunsAgainUnasked(t *testing.T) {
	c := statetest.New(t, 8)
	going, ended, once, waiting, started := c.Submit(), c.Submit(), c.Submit("Rerunable=False"), c.Submit(), c.Submit()
	array := c.Submit("array_indices_submitted=1-3")
	first, second, third := pbs.SubjobID(array.Seq, 1), pbs.SubjobID(array.Seq, 2), pbs.SubjobID(array.Seq, 3)
	for _, id := range []pbs.JobID{going, ended, once, first} {
		c.Start(id)
	}
	last := c.Counters().LastRun
	restore(c, pbs.Day)
	c.Expect("RRRHHHRH", going, ended, once, waiting, started, array, first, second)
	if id := c.Submit(); id.Seq != array.Seq+1+1_000_000+100*86_400 {
		t.Errorf("the next job is %s", id)
	}

	here := []string{"n1"}
	nodeBack(c, state.NodeUp{Journal: "first", Earlier: []pbs.NotedRun{
		{ID: c.Get(going).Run.ID, Job: going, Nodes: here},
		{ID: last + 1, Job: started, Nodes: here},
		{ID: last + 2, Job: second, Nodes: here},
		{ID: last + 3, Job: pbs.JobID{Seq: 77}, Nodes: here},
	}})
	c.Expect("RHFHRHHRH", going, ended, once, waiting, started, array, first, second, third)
	equal(t, "in service under a job that nobody knows", c.Host("n1").InService(), false)
	report(c, "n1", pbs.Result{Run: last + 1, Status: 7}, pbs.Result{Run: last + 3})
	equal(t, "the status of an adopted run", *c.Get(started).End.Status, 7)
	equal(t, "in service afterwards", c.Host("n1").InService(), true)

	equal(t, "a held job started", c.TryStart(waiting) || c.TryStart(first) || c.TryStart(third), false)
	c.Accepted(c.Act(alice, pbs.Action{Release: new(pbs.Holds(0))}, waiting, array))
	for _, id := range []pbs.JobID{waiting, first, third} {
		if c.Start(id); c.Get(id).Run.ID <= last+1_000_000 {
			t.Errorf("%s has run %d", id, c.Get(id).Run.ID)
		}
	}
	// A confirmed run is an ordinary one again.
	report(c, "n1", pbs.Result{Run: c.Get(going).Run.ID, Status: pbs.ExitLost, Rebooted: true})
	c.Expect("QH", going, ended)
}

func TestASecondRecoveryStillFindsTheRunsOfTheFirstGap(t *testing.T) {
	c := statetest.New(t, 8)
	started, last := c.Submit(), c.Counters().LastRun
	restore(c, pbs.Minute)
	restore(c, pbs.Minute)
	nodeBack(c, state.NodeUp{Journal: "first", Earlier: []pbs.NotedRun{{ID: last + 1, Job: started, Nodes: []string{"n1"}}}})
	c.Expect("R", started)
}

func TestARestoreFindsTheLaterRunOfAJobThatWasRunning(t *testing.T) {
	c := statetest.New(t, 8)
	rerun := c.Submit()
	c.Start(rerun)
	later := c.Counters().LastRun + 1
	restore(c, pbs.Minute)
	nodeBack(c, state.NodeUp{Journal: "first", Earlier: []pbs.NotedRun{{ID: later, Job: rerun, Nodes: []string{"n1"}}}})
	c.Expect("R", rerun)
	equal(t, "its run", c.Get(rerun).Run.ID, later)
}

func TestTwoRestoresOfOneBackupGiveDifferentJobNumbers(t *testing.T) {
	first, second := statetest.New(t), statetest.New(t)
	restore(first, pbs.Minute)
	restore(second, 2*pbs.Minute)
	equal(t, "the numbers left to the first", second.NextJobNumber()-first.NextJobNumber(), 6000)
}

func TestTokens(t *testing.T) {
	c := statetest.New(t)
	change := func(caller pbs.Caller, membership state.Membership) state.Outcome {
		return c.Do(&state.Command{Caller: caller, Membership: &membership})
	}
	join := func(token, name, key string, role pbs.HostRole) state.Outcome {
		return change(pbs.Caller{}, state.Membership{Join: &state.Join{Token: token, Level: state.Level, Member: pbs.Member{Name: name, Role: role, Key: key, Address: key, Admin: true}}})
	}
	for _, token := range []pbs.Token{{Hash: "node", Role: pbs.ComputeHost}, {Hash: "again", Role: pbs.ComputeHost, Replace: true}, {Hash: "server", Role: pbs.ServerHost}} {
		token.Expires = c.Now.Add(pbs.Hour)
		refused(t, change(alice, state.Membership{Invite: &token}), pbs.ErrUnauthorized, "managers")
		c.Accepted(change(admin, state.Membership{Invite: &token}))
	}
	refused(t, join("node", "s2", "k", pbs.ServerHost), pbs.ErrUnauthorized, "for a compute host")
	c.Accepted(join("node", "n1", "first", pbs.ComputeHost))
	equal(t, "a host made itself an admin", c.Member(pbs.ComputeHost, "n1").Admin, false)
	refused(t, join("node", "n1", "second", pbs.ComputeHost), pbs.ErrNodeExists, "--replace")
	c.Do(&state.Command{NodeUp: &state.NodeUp{Name: "n1"}})
	refused(t, join("again", "n1", "second", pbs.ComputeHost), pbs.ErrNodeExists, "is connected")
	nodeDown(c)
	c.Accepted(join("again", "n1", "second", pbs.ComputeHost))

	refused(t, join("server", "server1", "k", pbs.ServerHost), pbs.ErrNodeExists, "remove --server server1")
	c.Accepted(join("server", "s2", "k", pbs.ServerHost))
	c.Accepted(join("server", "s2", "k", pbs.ServerHost))
	refused(t, join("server", "s3", "other", pbs.ServerHost), pbs.ErrUnauthorized, "used up")
	c.Now = c.Now.Add(pbs.Hour)
	refused(t, join("node", "n2", "k", pbs.ComputeHost), pbs.ErrUnauthorized, "expired")
	refused(t, join("again", "n1", "second", pbs.ComputeHost), pbs.ErrUnauthorized, "expired")
}
