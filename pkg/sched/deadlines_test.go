package sched_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func second(number int) pbs.Time { return statetest.Epoch.Add(pbs.Duration(number) * pbs.Second) }

func deadlineAt(number int) string { return fmt.Sprint("deadline=", second(number).Unix()) }

// bid submits a job with a deadline as the leader does.
func (w *world) bid(caller pbs.Caller, submit *state.Submit, seconds int, settings ...string) state.Outcome {
	w.T.Helper()
	submit.Spec = &pbs.Spec{WorkDir: "/work"}
	if err := jobattr.Apply(submit.Spec, statetest.Settings(settings...), jobattr.Context{Server: "head"}); err != nil {
		w.T.Fatal(err)
	}
	w.plan()
	draft, err := w.Draft(caller, submit, w.Now)
	if err != nil {
		return state.Outcome{Refusal: pbs.AsError(err)}
	}
	draft.ID = state.Newcomer
	submit.Terms = &w.planner.Terms(&sched.Bid{Jobs: []*pbs.Job{draft}}, w.Now)[0]
	outcome := w.Do(&state.Command{Caller: caller, Submit: submit})
	switch outcome.Refusal {
	case state.ErrPlanStale:
		w.T.Fatalf("terms from an exact mirror did not hold: %+v", submit.Terms)
	case nil:
		w.lengths[outcome.Job.Seq] = pbs.Duration(seconds) * pbs.Second
	}
	return outcome
}

func (w *world) ask(caller pbs.Caller, name string, seconds, walltime, deadline int, settings ...string) state.Outcome {
	w.T.Helper()
	return w.bid(caller, &state.Submit{}, seconds, append(settings, "Job_Name="+name, fmt.Sprint("-l walltime=", walltime), deadlineAt(deadline))...)
}

func (w *world) promise(caller pbs.Caller, name string, seconds, walltime, deadline int, settings ...string) pbs.JobID {
	w.T.Helper()
	return w.Accepted(w.ask(caller, name, seconds, walltime, deadline, settings...)).Job
}

// alterOnTerms is qalter as the leader does it.
func (w *world) alterOnTerms(id pbs.JobID, settings ...string) *pbs.Error {
	w.plan()
	command := &state.Command{Caller: statetest.Admin, Act: &pbs.Action{Jobs: []pbs.Ref{id.Ref()}, Alter: &pbs.AlterAction{Settings: statetest.Settings(settings...)}}}
	if job := w.Bidding(command.Caller, command.Act, id.Ref(), nil, w.Now); job != nil {
		command.Terms = map[uint64]*state.Terms{id.Seq: &w.planner.Terms(&sched.Bid{Jobs: []*pbs.Job{job}}, w.Now)[0]}
	}
	for _, failure := range w.Do(command).Failures {
		return failure.Error
	}
	return nil
}

func (w *world) expectRefusal(refusal *pbs.Error, words string) {
	w.T.Helper()
	if refusal == nil || !strings.Contains(refusal.Error(), words) {
		w.T.Fatalf("the answer is %v, want a refusal with %q", refusal, words)
	}
}

func (w *world) expectDeadline(id pbs.JobID, want string) {
	w.T.Helper()
	if got := w.Get(id).DeadlineState(); !strings.HasPrefix(got, want) {
		w.T.Fatalf("the deadline of %s is %q, want %q", id, got, want)
	}
}

func (w *world) countWarnings() *int {
	count, observe := new(int), w.Observe
	w.Observe = func(changes *state.Changes) {
		observe(changes)
		for _, event := range changes.Events {
			if event.Kind == pbs.EventAltered && event.Reason != "" {
				*count++
			}
		}
	}
	return count
}

func TestAPromiseGoesBeforeAllButTheProtectedStart(t *testing.T) {
	for _, policy := range []string{"fcfs", "easy"} {
		w := newWorld(t, []string{"policy=" + policy}, 1)
		for _, name := range []string{"A", "B", "C"} {
			w.add(bob, name, 100, "-l walltime=100")
		}
		refusal := w.ask(alice, "U", 50, 50, 200).Refusal
		w.expectRefusal(refusal, "-W deadline=+00:05:00")
		if refusal.Offer != second(300) {
			t.Errorf("the offer is %s away", refusal.Offer.Since(w.Now))
		}
		urgent := w.promise(alice, "U", 50, 50, 300)
		w.restartPlanner()
		w.expectSchedule("A 0-100, B 100-200, U 200-250, C 250-350")
		w.expectDeadline(urgent, "met")
	}
}

func TestOthersBackfillAroundAPromiseAndItStartsEarly(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 2)
	w.add(bob, "A", 60, "-l walltime=100")
	w.promise(alice, "U", 50, 50, 160, "-l ncpus=2")
	w.add(bob, "long", 200, "-l walltime=200")
	w.add(bob, "short", 30, "-l walltime=90")
	w.expectSchedule("short 0-30, A 0-60, U 60-110, long 110-310")
}

func TestPromisesMoveWithinTheirDeadlines(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 1)
	w.add(bob, "A", 100, "-l walltime=100")
	w.promise(bob, "lax", 100, 100, 320)
	w.promise(alice, "tight", 100, 100, 210)
	w.expectRefusal(w.ask(statetest.Admin, "third", 100, 100, 320).Refusal, "the earliest that can be kept")
	w.expectSchedule("A 0-100, tight 100-200, lax 200-300")
}

func TestOneOwnersPromisesArePaced(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 4)
	for i := range 20 {
		w.add(bob, fmt.Sprint("b", i), 100, "-l walltime=100", "-l ncpus=4")
	}
	for i := range 10 {
		w.promise(alice, fmt.Sprint("a", i), 100, 100, 100_000, "-l ncpus=4")
	}
	w.expectRefusal(w.ask(alice, "more", 100, 100, 3000, "-l ncpus=4").Refusal, "their share of promises")
	w.runUntil(2000)
	if turns := strings.Count(strings.Join(w.stretches, " "), "a"); turns < 4 || turns > 6 {
		t.Errorf("alice had %d of the first 20 turns, want about a quarter: %v", turns, w.stretches)
	}
}

func TestPromisesKeepToRunLimitsAndHaveRoomUnderThem(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 4)
	w.Manage(pbs.Set, pbs.ServerObject, "", "max_run=[u:alice=1]")
	w.add(alice, "A", 100, "-l walltime=100")
	w.expectRefusal(w.ask(alice, "U", 50, 50, 100).Refusal, "the earliest")
	w.promise(alice, "U", 50, 50, 400, fmt.Sprint("Execution_Time=", second(300).Unix()))
	w.add(alice, "long", 500, "-l walltime=500")
	w.add(alice, "short", 100, "-l walltime=100")
	w.runUntil(300)
	w.Do(&state.Command{})
	w.expectSchedule("A 0-100, short 100-200, U 300-350, long 350-850")
}

func TestWhatCannotHaveADeadline(t *testing.T) {
	w := newWorld(t, nil, 2)
	first := w.add(alice, "first", 100, "-l walltime=100")
	w.Manage(pbs.Create, pbs.QueueObject, "in", "queue_type=Route", "enabled=True", "started=False", "route_destinations=workq")
	w.Manage(pbs.Create, pbs.QueueObject, "stopped", "queue_type=Execution", "enabled=True")
	reserved := reserve(w.Cluster, pbs.Hour, pbs.Hour, "-l ncpus=1")
	for words, test := range map[string]struct {
		submit  state.Submit
		setting string
	}{
		"an array":         {setting: "array_indices_submitted=1-3"},
		"its dependencies": {setting: "depend=afterok:" + first.String()},
		"is held":          {state.Submit{Hold: true}, "Priority=0"},
		"routing queue in": {state.Submit{Queue: "in"}, "Priority=0"},
		"is not started":   {state.Submit{Queue: "stopped"}, "Priority=0"},
		"in a reservation": {state.Submit{Queue: reserved}, "Priority=0"},
		"add -l walltime":  {setting: "-l walltime="},
		"Can Never Run":    {setting: "-l ncpus=3"},
		"the earliest":     {setting: deadlineAt(-5)},
	} {
		w.expectRefusal(w.bid(alice, &test.submit, 1, "-l walltime=10", deadlineAt(9000), test.setting).Refusal, words)
	}
	w.Manage(pbs.Set, pbs.QueueObject, "in", "started=True")
	w.Accepted(w.bid(alice, &state.Submit{Queue: "in"}, 1, "-l walltime=10", deadlineAt(9000)))
	w.Manage(pbs.Set, pbs.SchedObject, "", "deadlines=False")
	w.expectRefusal(w.ask(alice, "U", 1, 10, 9000).Refusal, "takes none")
	if w.Records() != 2 {
		t.Errorf("%d jobs were made, want 2", w.Records())
	}
}

func TestAlteringAPromisedJob(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 1)
	w.add(bob, "A", 100, "-l walltime=100")
	id, warnings := w.add(alice, "U", 50, "-l walltime=50"), w.countWarnings()
	w.expectRefusal(w.alterOnTerms(id, deadlineAt(120)), "the earliest")
	w.expectDeadline(id, "")
	if refusal := w.alterOnTerms(id, deadlineAt(200)); refusal != nil || w.Get(id).Promise.Start != second(100) {
		t.Fatalf("%v, %+v", refusal, w.Get(id).Promise)
	}
	w.expectRefusal(w.alterOnTerms(id, "-l walltime=150"), "the earliest")
	w.Act(alice, pbs.Action{Hold: new(pbs.UserHold)}, id)
	w.plan()
	w.expectDeadline(id, "at risk: the job is held")
	w.Act(alice, pbs.Action{Release: new(pbs.UserHold)}, id)
	w.plan()
	w.expectDeadline(id, "promised")
	if refusal := w.alterOnTerms(id, "deadline="); refusal != nil || w.HasPromises() || w.Host("n1").BookedDuring(pbs.Period{To: second(9000)}) || *warnings != 1 {
		t.Fatalf("%v, %+v, %d warnings", refusal, w.Get(id).Promise, *warnings)
	}
}

func TestAPlanIsRedoneWhenItsNodeLeaves(t *testing.T) {
	w := newWorld(t, []string{"policy=easy"}, 1, 1, 1)
	for i, seconds := range []int{100, 150, 400} {
		w.add(bob, fmt.Sprint("A", i), seconds, fmt.Sprint("-l walltime=", seconds))
	}
	id, warnings := w.promise(alice, "U", 50, 50, 210), w.countWarnings()
	for _, want := range []string{"promised", "at risk: the job cannot start before"} {
		w.Manage(pbs.Set, pbs.NodeObject, w.Get(id).Promise.Nodes[0], "state=offline")
		w.plan()
		w.expectDeadline(id, want)
	}
	w.expectSchedule("A0 0-100, A1 0-150, A2 0-400, U 400-450")
	if w.expectDeadline(id, "missed"); *warnings != 1 {
		t.Errorf("%d warnings, want 1", *warnings)
	}
}

// On real nodes a job starts a moment after it was planned to, and takes time to be killed.
func TestAPromiseKeepsItsPlaceWhenTheJobBeforeItIsLate(t *testing.T) {
	w := newWorld(t, []string{"policy=fcfs"}, 1)
	first := w.add(bob, "A", 10, "-l walltime=100")
	w.add(bob, "B", 120, "-l walltime=100")
	w.add(bob, "C", 9000, "-l walltime=9000")
	id := w.promise(alice, "U", 50, 50, 300)
	w.Now = second(10)
	w.End(first, 0)
	decision := w.planner.Plan(w.Now)
	w.Now += 5
	w.Do(&state.Command{Plan: &decision.Plan})
	w.expectSchedule("A 0-10, B 10-130, U 130-180, C 180-9180")
	w.expectDeadline(id, "met")
}

// A new leader has no nodes until they call.
func TestAPlanWaitsForItsNodeToReconnect(t *testing.T) {
	w := newWorld(t, nil, 1)
	running := w.promise(bob, "A", 100, 100, 200)
	id := w.promise(alice, "U", 50, 50, 200)
	w.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n1"}})
	w.restartPlanner()
	w.runUntil(9)
	w.expectDeadline(running, "promised")
	w.expectDeadline(id, "promised")
	w.expectRefusal(w.ask(alice, "V", 1, 1, 9000).Refusal, "try again in a moment")
	w.runUntil(11)
	w.expectDeadline(running, "at risk: its node n1 is not connected")
	w.expectDeadline(id, "at risk: no start can be foreseen")
}

func TestHistoryPromisesWhatTheWalltimeCannot(t *testing.T) {
	w := newWorld(t, nil, 1, 1)
	w.Manage(pbs.Set, pbs.NodeObject, "n2", "speed=4")
	w.expectRefusal(w.ask(alice, "U", 400, 5000, 300).Refusal, "the earliest")
	w.add(alice, "U", 400, "-l walltime=5000")
	w.runUntil(1000)
	id := w.promise(alice, "U", 400, 5000, 1300)
	if promise := w.Get(id).Promise; promise.Nodes[0] != "n2" || promise.Estimate < 100*pbs.Second || promise.Estimate > 250*pbs.Second {
		t.Errorf("the plan is %+v, want the fast node and a little over 100 s", promise)
	}
	w.runUntil(2000)
	w.expectDeadline(id, "met")

	overrun, warnings := w.promise(alice, "U", 4000, 5000, 2300), w.countWarnings()
	w.runUntil(2299)
	w.expectDeadline(overrun, "at risk: the job has outlived")
	w.runUntil(4000)
	if w.expectDeadline(overrun, "missed"); *warnings != 1 || w.Get(overrun).Run.Elapsed(w.Get(overrun).End.Time) != 1000*pbs.Second {
		t.Errorf("%d warnings, and the run is %+v", *warnings, w.Get(overrun).Run)
	}

	w.Manage(pbs.Set, pbs.SchedObject, "", "deadline_predictor=linear", "deadline_linear_base=100", "deadline_linear_percent=10")
	for walltime, want := range map[int]pbs.Duration{5000: 600 * pbs.Second, 50: 50 * pbs.Second} {
		job := w.Get(w.add(alice, "U", 1, fmt.Sprint("-l walltime=", walltime)))
		if slow, fast := w.EstimateOn(job, []string{"n1"}), w.EstimateOn(job, []string{"n2"}); slow != want || fast != want {
			t.Errorf("the linear predictor gives %s and %s, want %s", slow, fast, want)
		}
	}
}

func TestAPlanThatHopedForAnEarlyEndIsRedone(t *testing.T) {
	w := newWorld(t, nil, 1)
	w.add(bob, "B", 100, "-l walltime=5000")
	w.runUntil(1000)
	w.add(bob, "B", 900, "-l walltime=5000")
	id := w.promise(alice, "U", 50, 50, 1500)
	if !w.Get(id).Promise.Hopeful {
		t.Fatalf("the plan is %+v", w.Get(id).Promise)
	}
	w.runUntil(1499)
	w.expectDeadline(id, "at risk")
	w.expectSchedule("B 0-100, B 1000-1900, U 1900-1950")
}

// With the linear predictor's default nothing is hoped for, so every promise must be
// kept, whatever else arrives. Under easy, none may put off the first job in line.
func TestEveryPromiseByWalltimesIsKept(t *testing.T) {
	for _, policy := range []string{"mlfq", "mlfq-strict", "easy", "fcfs"} {
		for seed := range *workloads / 2 {
			t.Run(fmt.Sprint(policy, seed), func(t *testing.T) {
				t.Parallel()
				w, promised, refused := deadlineTraffic(t, seed, false, "policy="+policy, "deadline_predictor=linear")
				for _, id := range promised {
					if job := w.Get(id); job.DeadlineState() != "met" || job.Promise.Warned || job.RunCount != 1 {
						t.Errorf("job %s, due at %s, has %+v and %+v", id, job.Spec.Deadline, job.Promise, job.Run)
					}
				}
				if len(promised) < 10 || refused < 3 {
					t.Errorf("%d promises and %d refusals prove little", len(promised), refused)
				}
			})
		}
	}
}

// Among overruns, failing nodes and meddling operators, no deadline is missed unannounced.
func TestNoPromiseIsBrokenInSilence(t *testing.T) {
	for seed := range *workloads {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w, promised, _ := deadlineTraffic(t, seed, true, "policy=mlfq")
			for _, id := range promised {
				if job := w.Get(id); job.DeadlineState() == "missed" && !job.Promise.Warned {
					t.Errorf("job %s, due at %s, ended at %s with %+v", id, job.Spec.Deadline, job.End.Time, job.Promise)
				}
			}
		})
	}
}

func deadlineTraffic(t *testing.T, seed uint64, trouble bool, settings ...string) (w *world, promised []pbs.JobID, refused int) {
	random := rand.New(rand.NewPCG(seed, 8))
	w = newWorld(t, append(settings, "quanta=20s,40s", "ageing=600s"), 4, 4, 2)
	w.offTheWire = seed != 0
	w.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
	w.Manage(pbs.Set, pbs.ServerObject, "", fmt.Sprint("resources_available.licence=", licences), fmt.Sprintf("max_run=[u:bob=%d]", runLimit))
	reserve(w.Cluster, 700*pbs.Second, 100*pbs.Second, "-l ncpus=4")
	for now := 0; now < 2500; now += random.IntN(30) {
		w.runUntil(now)
		w.Do(&state.Command{})
		walltime, caller := 10+10*random.IntN(12), pick(random, alice, bob)
		asks := []string{
			fmt.Sprintf("-l select=%d:ncpus=%d:mem=%dgb", pick(random, 1, 1, 2), pick(random, 1, 1, 2, 4), pick(random, 0, 1, 6)),
			"-l place=" + pick(random, "free", "free", "scatter", "scatter:excl"), fmt.Sprint("-l licence=", random.IntN(5)/4),
		}
		if seconds := 1 + random.IntN(walltime); random.IntN(5) > 1 {
			w.add(caller, "plain", seconds, append(asks, fmt.Sprint("-l walltime=", walltime))...)
		} else if id := w.askSparingTheFirst(caller, seconds, walltime, now+walltime+random.IntN(300), asks); id != nil {
			promised = append(promised, *id)
		} else {
			refused++
		}
		if trouble && len(promised) > 0 && random.IntN(4) == 0 {
			w.meddle(random, promised)
		}
		if random.IntN(10) == 0 {
			w.restartPlanner()
		}
		w.plan()
		checkBooks(w)
	}
	checkReplay(w)
	w.Manage(pbs.Set, pbs.NodeObject, "n1", "state=free")
	w.Act(statetest.Admin, pbs.Action{Release: new(pbs.UserHold)}, promised...)
	w.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "resume"}}, promised...)
	w.runUntil(100_000)
	if w.Records() > 0 || w.HasPromises() || slices.ContainsFunc(w.Hosts(), func(host *state.Host) bool { return host.BookedDuring(pbs.Period{To: math.MaxInt64}) }) {
		t.Fatalf("%d jobs never finish, or a booking outlasts its job", w.Records())
	}
	return w, promised, refused
}

func (w *world) askSparingTheFirst(caller pbs.Caller, seconds, walltime, deadline int, asks []string) *pbs.JobID {
	firstStart := func() (first pbs.Estimate) {
		for first = range w.planner.Estimates(w.Now) {
			break
		}
		return first
	}
	w.plan()
	before := firstStart()
	outcome := w.ask(caller, "urgent", seconds, walltime, deadline, asks...)
	if outcome.Refusal != nil {
		return nil
	}
	// A job that a limit holds back has no protected start, and its owner's promise may take its room there.
	if after := firstStart(); w.Config().Sched.Policy == pbs.EASY && before.Start != 0 && after.Start > before.Start && w.Get(before.Job).Spec.Owner != bob.User {
		w.T.Errorf("promise %s on %+v put %+v off to %+v", outcome.Job, w.Get(outcome.Job).Promise, before, after)
	}
	return &outcome.Job
}

func (w *world) meddle(random *rand.Rand, promised []pbs.JobID) {
	switch random.IntN(4) {
	case 0:
		w.Manage(pbs.Set, pbs.NodeObject, "n1", "state="+pick(random, "offline", "free", "free"))
	case 1:
		_ = w.alterOnTerms(recent(w, random, promised), pick(random, "-l walltime=130", "-l licence=1", "deadline=")) // either answer will do
	default:
		w.Act(statetest.Admin, pick(random,
			pbs.Action{Delete: &pbs.DeleteAction{}}, pbs.Action{Rerun: &pbs.RerunAction{}},
			pbs.Action{Hold: new(pbs.UserHold)}, pbs.Action{Release: new(pbs.UserHold)},
			pbs.Action{Signal: &pbs.SignalAction{Name: pick(random, "suspend", "resume")}},
		), promised[max(0, len(promised)-1-random.IntN(3))])
	}
}

func TestAJobBorrowsCPUsRatherThanBeRefused(t *testing.T) {
	w := newWorld(t, []string{"quanta=10s"}, 1)
	w.add(bob, "long", 1000, "-l walltime=1000")
	w.runUntil(20)
	w.expectRefusal(w.ask(alice, "too long", 600, 600, 700).Refusal, "the earliest that can be kept")
	urgent := w.promise(alice, "U", 50, 50, 100)
	w.expectSchedule("long 0-20, U 20-70, long 70-1050")
	w.expectDeadline(urgent, "met")
}
