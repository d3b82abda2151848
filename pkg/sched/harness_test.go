package sched_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// world is the real state machine and planner, with nodes that run each job
// for a set length of virtual time.
type world struct {
	*statetest.Cluster
	planner *sched.Planner
	// understudy, if set, must decide as the planner does.
	understudy *sched.Planner
	offTheWire bool
	next       pbs.Time
	lengths    map[uint64]pbs.Duration
	holdups    []sched.Holdup
	// stretches is who ran when, as "A 0-16" in seconds.
	stretches []string
	since     map[pbs.JobID]pbs.Time
}

func newWorld(t testing.TB, settings []string, cpus ...int) *world {
	w := &world{Cluster: statetest.New(t, cpus...), lengths: map[uint64]pbs.Duration{}, since: map[pbs.JobID]pbs.Time{}}
	w.restartPlanner()
	w.Observe = func(changes *state.Changes) {
		w.record(changes)
		if update := changes.Update(); update != nil {
			w.planner.Observe(w.carry(update))
			if w.understudy != nil {
				w.understudy.Observe(w.carry(update))
			}
		}
	}
	if settings != nil {
		w.Manage(pbs.Set, pbs.SchedObject, "", settings...)
	}
	return w
}

// carry gives a mirror records of its own. JSON costs more than all the
// planning, so a world may ask for plain copies.
func (w *world) carry(update *state.Update) *state.Update {
	if !w.offTheWire {
		return statetest.OverTheWire(w.T, update)
	}
	copied := *update
	copied.Jobs = nil
	for _, job := range update.Jobs {
		copied.Jobs = append(copied.Jobs, new(*job))
	}
	return &copied
}

func (w *world) freshPlanner() *sched.Planner {
	planner := sched.New()
	for _, update := range w.Dump() {
		planner.Observe(w.carry(update))
	}
	return planner
}

func (w *world) restartPlanner() {
	w.planner = w.freshPlanner()
}

func (w *world) record(changes *state.Changes) {
	for _, change := range changes.Jobs {
		job := change.New
		since, wasRunning := w.since[job.ID]
		if job.State == pbs.Running && !wasRunning {
			w.since[job.ID] = w.Now
		} else if job.State != pbs.Running && wasRunning {
			delete(w.since, job.ID)
			w.stretches = append(w.stretches, fmt.Sprintf("%s %d-%d", job.Spec.Name, since.Since(statetest.Epoch).Seconds(), w.Now.Since(statetest.Epoch).Seconds()))
		}
	}
}

// add queues a job of that many seconds, without planning yet.
func (w *world) add(caller pbs.Caller, name string, seconds int, settings ...string) pbs.JobID {
	w.T.Helper()
	id := w.Accepted(w.Offer(caller, "", append(settings, "Job_Name="+name)...)).Job
	w.lengths[id.Seq] = pbs.Duration(seconds) * pbs.Second
	return id
}

// plan lets the planner have its way until it is content.
func (w *world) plan() {
	w.T.Helper()
	for range 1000 {
		decision := w.planner.Plan(w.Now)
		if w.understudy != nil {
			if other := w.understudy.Plan(w.Now); !reflect.DeepEqual(other.Plan, decision.Plan) || other.Next != decision.Next {
				w.T.Fatalf("a restarted planner decides %+v, and the old one %+v", other, decision)
			}
		}
		w.holdups = decision.Holdups
		if w.next = decision.Next; len(decision.Plan.Steps) == 0 {
			return
		}
		if skipped := w.Do(&state.Command{Plan: &decision.Plan}).Notes; skipped != nil {
			w.T.Fatalf("the server refused steps planned on an exact mirror: %v", skipped)
		}
	}
	w.T.Fatalf("the planner never comes to rest: %+v", w.planner.Plan(w.Now).Plan)
}

func (w *world) endOf(job *pbs.Job) pbs.Time {
	if job.Run.Stop != nil {
		return w.Now
	}
	if job.State != pbs.Running {
		return 1 << 62
	}
	return w.Now.Add(w.SpeedNow(w.Host(job.Run.Node())).Takes(w.lengths[job.ID.Seq]) - job.Run.Elapsed(w.Now))
}

// runUntil lets time pass until that many seconds after the start.
func (w *world) runUntil(seconds int) {
	w.T.Helper()
	end := statetest.Epoch.Add(pbs.Duration(seconds) * pbs.Second)
	for {
		active := slices.SortedFunc(w.Active(), func(a, b *pbs.Job) int { return a.ID.Compare(b.ID) })
		for _, job := range active {
			if w.endOf(job) <= w.Now {
				if w.End(job.ID, 0); w.JobOf(job.Run.ID) != nil {
					w.T.Fatalf("%s does not end, so time would stand still", job.ID)
				}
			}
		}
		if w.plan(); w.Now >= end {
			return
		}
		next := end
		for job := range w.Active() {
			next = min(next, w.endOf(job))
		}
		if w.next != 0 {
			next = min(next, w.next)
		}
		w.Now = next
	}
}

func (w *world) expectSchedule(want string) {
	w.T.Helper()
	w.runUntil(1_000_000)
	if got := strings.Join(w.stretches, ", "); got != want {
		w.T.Errorf("the schedule is\n%s, want\n%s", got, want)
	}
}
