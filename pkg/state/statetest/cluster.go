// Package statetest drives the state machine from tests, on a virtual clock.
package statetest

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Epoch is the time at which a Cluster starts.
const Epoch pbs.Time = 1_800_000_000_000

// Callers.
var (
	Alice = pbs.Caller{User: "alice", Groups: []string{"chem"}, Host: "login"}
	Bob   = pbs.Caller{User: "bob", Groups: []string{"phys"}, Host: "login"}
	Admin = pbs.Caller{User: "admin", Groups: []string{"staff"}, Host: "login", Role: pbs.ManagerRole}
)

// Cluster is a state machine named "head" with its history.
type Cluster struct {
	*state.State
	T   testing.TB
	Now pbs.Time
	// Log is every command so far.
	Log []*state.Command
	// Observe, if set, sees each command's changes.
	Observe func(*state.Changes)
	history history
}

type history map[pbs.JobID]*pbs.Job

func (h history) Finished(id pbs.JobID) *pbs.Job {
	if job := h[id]; job != nil && !job.End.Forgotten {
		return job
	}
	return nil
}

// Empty is a cluster to which no command has been applied.
func Empty(t testing.TB) *Cluster {
	c := &Cluster{T: t, Now: Epoch, history: history{}}
	c.State = state.New(c.history)
	return c
}

// New is a cluster with a node n1, n2, ... of 16gb for each number of CPUs.
func New(t testing.TB, cpus ...int) *Cluster {
	c := Empty(t)
	c.Do(&state.Command{Found: &state.Found{Config: pbs.NewConfig("head"), Server: pbs.Member{Name: "server1", Role: pbs.ServerHost}}})
	for i, count := range cpus {
		resources := pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(int64(count))).With(pbs.ResMem, pbs.InKB(16<<30))
		c.Do(&state.Command{NodeUp: &state.NodeUp{Name: "n" + strconv.Itoa(i+1), Journal: "first", Resources: resources}})
	}
	return c
}

// Do applies a command, at the present time unless it has one.
func (c *Cluster) Do(command *state.Command) state.Outcome {
	if command.Time == 0 {
		command.Time = c.Now
	}
	c.Log = append(c.Log, command)
	outcome, changes := c.Apply(command)
	for _, change := range changes.Jobs {
		if change.New.End != nil {
			c.history[change.New.ID] = change.New
		}
	}
	if c.Observe != nil {
		c.Observe(&changes)
	}
	return outcome
}

// Settings reads NAME=VALUE, NAME+=VALUE and NAME.RESOURCE=VALUE. A leading
// "-l " stands for "Resource_List.".
func Settings(words ...string) (settings []pbs.Setting) {
	for _, word := range words {
		name, value, _ := strings.Cut(strings.Replace(word, "-l ", "Resource_List.", 1), "=")
		setting := pbs.Setting{Value: pbs.Text(value)}
		if plain, adds := strings.CutSuffix(name, "+"); adds {
			name, setting.Op = plain, pbs.Add
		}
		setting.Name, setting.Resource, _ = strings.Cut(name, ".")
		settings = append(settings, setting)
	}
	return settings
}

// Offer submits a job to a queue, and returns whatever comes of it.
func (c *Cluster) Offer(caller pbs.Caller, queue string, settings ...string) state.Outcome {
	c.T.Helper()
	spec := &pbs.Spec{Name: "job", WorkDir: "/work"}
	if err := jobattr.Apply(spec, Settings(settings...), jobattr.Context{When: jobattr.AtSubmission, Server: "head"}); err != nil {
		c.T.Fatal(err)
	}
	return c.Do(&state.Command{Caller: caller, Submit: &state.Submit{Spec: spec, Queue: queue}})
}

// Submit queues a job of Alice's.
func (c *Cluster) Submit(settings ...string) pbs.JobID {
	c.T.Helper()
	return c.Accepted(c.Offer(Alice, "", settings...)).Job
}

// Accepted fails the test if any part of a command was refused.
func (c *Cluster) Accepted(outcome state.Outcome) state.Outcome {
	c.T.Helper()
	if outcome.Refusal != nil {
		c.T.Fatal(outcome.Refusal)
	}
	for _, failure := range outcome.Failures {
		c.T.Fatal(failure.Job, failure.Error)
	}
	return outcome
}

// Manage applies a qmgr directive that must succeed.
func (c *Cluster) Manage(verb pbs.Verb, object pbs.ObjectKind, name string, settings ...string) {
	c.T.Helper()
	c.Accepted(c.Do(&state.Command{Caller: Admin, Manage: &pbs.Directive{Verb: verb, Object: object, Name: name, Settings: Settings(settings...)}}))
}

// Act applies an action to jobs.
func (c *Cluster) Act(caller pbs.Caller, action pbs.Action, jobs ...pbs.JobID) state.Outcome {
	for _, id := range jobs {
		action.Jobs = append(action.Jobs, id.Ref())
	}
	return c.Do(&state.Command{Caller: caller, Act: &action})
}

// Get returns a job in any state.
func (c *Cluster) Get(id pbs.JobID) *pbs.Job {
	c.T.Helper()
	job, unknown := c.Find(id.Ref(), "")
	if unknown != nil {
		c.T.Fatal(id, unknown)
	}
	if id.IsSubjob() {
		return c.Subjob(job, id.Index())
	}
	return job
}

// TryStart proposes a start where there is room, and reports whether it held.
func (c *Cluster) TryStart(id pbs.JobID) bool {
	step := state.Step{Kind: state.StartJob, Job: id, Nodes: c.Fit(c.Get(id), state.Fitting{})}
	return len(c.Do(&state.Command{Plan: &state.Plan{Steps: []state.Step{step}}}).Notes) == 0
}

// Start starts a job that must be able to.
func (c *Cluster) Start(id pbs.JobID) {
	c.T.Helper()
	if !c.TryStart(id) {
		c.T.Fatalf("%s did not start: %+v", id, c.Get(id))
	}
}

// End reports the end of a job's run, on all its nodes.
func (c *Cluster) End(id pbs.JobID, status int) {
	run := c.Get(id).Run
	for _, node := range run.Hosts() {
		c.Do(&state.Command{Report: &state.Report{Node: node, Results: []pbs.Result{{Run: run.ID, Status: status, Ended: c.Now}}}})
	}
}

// Run starts a job and ends it.
func (c *Cluster) Run(id pbs.JobID, status int) {
	c.T.Helper()
	c.Start(id)
	c.End(id, status)
}

// Expect fails the test unless the jobs are in the states with those letters.
func (c *Cluster) Expect(states string, jobs ...pbs.JobID) {
	c.T.Helper()
	got := ""
	for _, id := range jobs {
		got += string(c.Get(id).State)
	}
	if got != states {
		c.T.Fatalf("jobs %v are in states %s, want %s", jobs, got, states)
	}
}

// OverTheWire is an update as a mirror receives it.
func OverTheWire(t testing.TB, update *state.Update) *state.Update {
	received := new(state.Update)
	sent, err := json.Marshal(update)
	if err == nil {
		err = json.Unmarshal(sent, received)
	}
	if err != nil {
		t.Fatal(err)
	}
	return received
}

// Reserve sends an order about a reservation, with -l and other settings.
func (c *Cluster) Reserve(caller pbs.Caller, order pbs.Reserve, settings ...string) state.Outcome {
	order.Settings = Settings(settings...)
	return c.Do(&state.Command{Caller: caller, Reserve: &order})
}

// Pass moves the clock on, and tells the state machine whenever it has asked to be told.
func (c *Cluster) Pass(d pbs.Duration) {
	end := c.Now.Add(d)
	for due := c.NextDue(); due != 0 && due <= end; due = c.NextDue() {
		c.Now = max(c.Now, due)
		c.Do(&state.Command{})
	}
	c.Now = end
}
