package faults

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func at(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func during(from, to float64) span { return span{at(from), at(to)} }

// ran adds a complete run, which must be the job's latest.
func (h *history) ran(id, name, node string, when span) {
	h.Runs = append(h.Runs, run{ID: id, Name: name, Node: node, span: when, Busy: []span{when}, Completed: true})
	h.Jobs[id] = record{Name: name, State: "F", Node: node, Status: new(0), RunCount: h.Jobs[id].RunCount + 1, span: when}
}

func (h *history) amend(id string, change func(*record)) {
	job := h.Jobs[id]
	change(&job)
	h.Jobs[id] = job
}

func (h *history) ended(id string, status int) {
	h.amend(id, func(job *record) { job.Status = &status })
}

func (h *history) suffered(host string, kind faultKind, seconds float64) {
	h.Faults = append(h.Faults, fault{Kind: kind, Hosts: []string{host}, span: during(seconds, seconds+0.5)})
}

// neverRan leaves the job as one that was dropped.
func (h *history) neverRan(id string) {
	h.Runs = slices.DeleteFunc(h.Runs, func(r run) bool { return r.ID == id })
	h.Jobs[id] = record{Name: h.Jobs[id].Name, State: "F"}
}

// The places in soundHistory's Submissions, and but for the array in its Runs.
const (
	plain = iota
	once
	dependent
	array
)

func soundHistory() *history {
	h := &history{Jobs: map[string]record{"3[].c": {Name: "array", State: "F", Status: new(0)}}, Submissions: []submission{
		plain:     {Name: "plain", ID: "0.c", CPUs: 2, Answer: acknowledged},
		once:      {Name: "once", ID: "1.c", CPUs: 1, Answer: acknowledged, NotRerunnable: true},
		dependent: {Name: "dependent", ID: "2.c", CPUs: 1, Answer: acknowledged, Depend: afterOK, On: "3[].c"},
		array:     {Name: "array", ID: "3[].c", CPUs: 1, Answer: acknowledged, Subjobs: 2},
		{Name: "refused", CPUs: 1, Answer: refused},
		{Name: "unknown", CPUs: 1, Answer: unknown},
	}}
	h.ran("0.c", "plain", "node1", during(10, 20))
	h.ran("1.c", "once", "node2", during(10, 20))
	h.ran("2.c", "dependent", "node1", during(40, 41))
	h.ran("3[1].c", "array", "node1", during(30, 32))
	h.ran("3[2].c", "array", "node1", during(30, 35))
	h.suffered("server1", killLeader, 15)
	for number := 1; number <= nodeCount; number++ {
		h.Nodes = append(h.Nodes, nodeState{Name: fmt.Sprint("node", number), State: "free", CPUs: 2})
	}
	for number := 1; number <= serverCount; number++ {
		h.Servers = append(h.Servers, serverState{Name: fmt.Sprint("server", number), Records: map[string]string{"job": "a"}, Ends: map[string]int{"0.c": 1}})
	}
	return h
}

// historyCase is a change to soundHistory, and the rules that it then breaks.
type historyCase struct {
	name   string
	change func(*history)
	breaks []rule
}

func testHistories(t *testing.T, cases []historyCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			h := soundHistory()
			c.change(h)
			violations := check(h, quota{})
			broken := map[rule]bool{}
			for _, v := range violations {
				broken[v.rule] = true
			}
			if !slices.Equal(slices.Sorted(maps.Keys(broken)), slices.Sorted(slices.Values(c.breaks))) {
				t.Errorf("want %q, got %q", c.breaks, violations)
			}
		})
	}
}

func TestRulesOnSubmissions(t *testing.T) {
	testHistories(t, []historyCase{
		{"nothing is wrong", func(*history) {}, nil},
		{"an acknowledged job vanishes", func(h *history) { delete(h.Jobs, "0.c") }, []rule{jobLost}},
		{"a subjob vanishes", func(h *history) { delete(h.Jobs, "3[2].c") }, []rule{jobLost}},
		{"an output is missing", func(h *history) { h.Outputs = map[string]int{"0.c": 1, "1.c": 1, "2.c": 1, "3[1].c": 1} }, []rule{outputLost}},
		{"a job never finishes", func(h *history) { h.amend("0.c", func(job *record) { job.State = "R" }) }, []rule{jobLost}},
		{"a job is dropped", func(h *history) { h.neverRan("0.c") }, []rule{jobLost}},
		{"a subjob is dropped", func(h *history) { h.neverRan("3[1].c") }, []rule{jobLost, wrongOutcome}},
		{"two answers have one id", func(h *history) {
			h.Submissions = append(h.Submissions, submission{Name: "later", ID: "0.c", Answer: acknowledged})
		}, []rule{idReused}},
		{"an array gets the number of a job", func(h *history) {
			h.Submissions = append(h.Submissions, submission{Name: "later", ID: "0[].c", Answer: acknowledged, Subjobs: 2})
		}, []rule{idReused, jobLost}},
		{"a retry makes a second job", func(h *history) { h.ran("9.c", "plain", "node3", during(1, 2)) }, []rule{jobDuplicated}},
		{"an unknown answer hides one job", func(h *history) { h.ran("8.c", "unknown", "node3", during(1, 2)) }, nil},
		{"an unknown answer hides two jobs", func(h *history) {
			h.ran("8.c", "unknown", "node3", during(1, 2))
			h.ran("9.c", "unknown", "node3", during(1, 2))
		}, []rule{jobDuplicated}},
		{"a job with an unknown answer runs and vanishes", func(h *history) {
			h.ran("8.c", "unknown", "node3", during(1, 2))
			delete(h.Jobs, "8.c")
		}, []rule{jobLost}},
		{"a refused job runs", func(h *history) { h.ran("9.c", "refused", "node3", during(1, 2)) }, []rule{jobUnasked}},
		{"nobody submitted a job", func(h *history) { h.ran("9.c", "other", "node3", during(1, 2)) }, []rule{jobUnasked}},
	})
}

func TestRulesOnRuns(t *testing.T) {
	again := func(h *history) { h.ran("0.c", "plain", "node3", during(22, 25)) }
	rebooted := func(node string, seconds float64) func(*history) {
		return func(h *history) {
			h.suffered(node, rebootNode, seconds)
			again(h)
		}
	}
	testHistories(t, []historyCase{
		{"a complete job runs again", again, []rule{completedTwice}},
		{"a reboot destroys a result", rebooted("node1", 21), nil},
		{"the reboot was of another node", rebooted("node2", 21), []rule{completedTwice}},
		{"the reboot was too early", rebooted("node1", 5), []rule{completedTwice}},
		{"the reboot was too late", rebooted("node1", 23), []rule{completedTwice}},
		{"a server accounts for two ends", func(h *history) { h.Servers[1].Ends["0.c"] = 2 }, []rule{completedTwice}},
		{"a second run begins during the first", func(h *history) { h.ran("0.c", "plain", "node3", during(19, 25)) }, []rule{runsOverlap, completedTwice}},
		{"a reboot cuts a run short", func(h *history) {
			h.Runs[plain].Completed = false
			rebooted("node1", 20)(h)
		}, nil},
		{"something else cuts a run short", func(h *history) {
			h.Runs[plain].Completed = false
			again(h)
		}, []rule{runCutShort}},
		{"a reboot repeats a job that cannot be rerun", func(h *history) {
			h.Submissions[plain].NotRerunnable = true
			rebooted("node1", 21)(h)
		}, []rule{startedTwice}},
		{"a run is not counted", func(h *history) { h.amend("0.c", func(job *record) { job.RunCount = 0 }) }, []rule{wrongOutcome}},
		{"the status is wrong", func(h *history) { h.ended("0.c", 1) }, []rule{wrongOutcome}},
		{"the node is wrong", func(h *history) { h.amend("0.c", func(job *record) { job.Node = "node2" }) }, []rule{wrongOutcome}},
		{"a job succeeds without running", func(h *history) { h.Runs = h.Runs[1:] }, []rule{wrongOutcome}},
	})
}

func TestRulesOnLostStatuses(t *testing.T) {
	lost := func(id, node string, kind faultKind, seconds float64) func(*history) {
		return func(h *history) {
			h.ended(id, pbs.ExitLost)
			h.suffered(node, kind, seconds)
		}
	}
	testHistories(t, []historyCase{
		{"with its supervisor", lost("0.c", "node1", killSupervisor, 15), nil},
		{"long after its supervisor", lost("0.c", "node1", killSupervisor, 5), []rule{jobLost}},
		{"with its mom", lost("0.c", "node1", killMom, 15), []rule{jobLost}},
		{"with its node, and cannot be rerun", lost("1.c", "node2", rebootNode, 15), nil},
		{"with its node, and could be rerun", lost("0.c", "node1", rebootNode, 15), []rule{jobLost}},
		{"on its way to a dead node", func(h *history) {
			h.Runs = slices.Delete(h.Runs, once, once+1)
			lost("1.c", "node2", rebootNode, 5)(h)
		}, nil},
	})
}

func TestRulesOnDependencies(t *testing.T) {
	arrayFails := func(kind string) func(*history) {
		return func(h *history) {
			h.Submissions[dependent].Depend, h.Submissions[array].Status = kind, 7
			h.ended("3[1].c", 7)
			h.ended("3[2].c", 7)
			h.ended("3[].c", 1)
		}
	}
	testHistories(t, []historyCase{
		{"a start before the last subjob ends", func(h *history) { h.Runs[dependent].From = at(34) }, []rule{dependencyBroken}},
		{"afterok of a failure", arrayFails(afterOK), []rule{dependencyBroken}},
		{"afternotok of a failure", arrayFails(afterNotOK), nil},
		{"afterany of a failure", arrayFails(afterAny), nil},
		{"afternotok of a success", func(h *history) { h.Submissions[dependent].Depend = afterNotOK }, []rule{dependencyBroken}},
		{"dropped with cause", func(h *history) {
			arrayFails(afterOK)(h)
			h.neverRan("2.c")
		}, nil},
		{"dropped without cause", func(h *history) { h.neverRan("2.c") }, []rule{jobLost}},
	})
}

func TestRulesOnHosts(t *testing.T) {
	share := func(h *history) {
		h.Runs[once].Node = "node1"
		h.amend("1.c", func(job *record) { job.Node = "node1" })
	}
	gaveUp := func(crash bool, seconds float64) func(*history) {
		return func(h *history) {
			h.suffered("server1", fillDisk, 10)
			h.Exits = []exit{{Host: "server1", Program: "pbsserver", At: at(seconds), Crash: crash}}
		}
	}
	testHistories(t, []historyCase{
		{"three CPUs of two are in use", share, []rule{cpuBookedTwice}},
		{"one job is suspended for the other", func(h *history) {
			share(h)
			h.Runs[plain].Busy, h.Runs[once].Busy = []span{during(10, 12.1), during(15, 20)}, []span{during(12, 15)}
		}, nil},
		{"a job resumes too early", func(h *history) {
			share(h)
			h.Runs[plain].Busy, h.Runs[once].Busy = []span{during(10, 12), during(14.5, 20)}, []span{during(12, 15)}
		}, []rule{cpuBookedTwice}},
		{"a CPU stays booked", func(h *history) { h.Nodes[2].Booked = 1 }, []rule{nodeNotFree}},
		{"a node stays offline", func(h *history) { h.Nodes[2].State = "offline" }, []rule{nodeNotFree}},
		{"a record differs", func(h *history) { h.Servers[2].Records["job"] = "b" }, []rule{serversDiffer}},
		{"the first server has a record more", func(h *history) { h.Servers[0].Records["node"] = "a" }, []rule{serversDiffer}},
		{"the last server has a record more", func(h *history) { h.Servers[2].Records["node"] = "a" }, []rule{serversDiffer}},
		{"a server was not read", func(h *history) { h.Servers = h.Servers[1:] }, []rule{tooLittle}},
		{"a node was not read", func(h *history) { h.Nodes = h.Nodes[1:] }, []rule{tooLittle}},
		{"a server exits with a full disk", gaveUp(false, 10.2), nil},
		{"a server panics with a full disk", gaveUp(true, 10.2), []rule{daemonDied}},
		{"a server exits with room", gaveUp(false, 30), []rule{daemonDied}},
	})
}

func TestQuotas(t *testing.T) {
	met := quota{faults: 1, kinds: []faultKind{killLeader}, completed: 5, subjobs: 2, dependents: 1}
	if violations := check(soundHistory(), met); violations != nil {
		t.Errorf("%+v is met, but: %q", met, violations)
	}
	for _, least := range []quota{{faults: 2}, {kinds: []faultKind{fillDisk}}, {completed: 6}, {subjobs: 3}, {dependents: 2}, {reruns: 1}} {
		if violations := check(soundHistory(), least); len(violations) != 1 || violations[0].rule != tooLittle {
			t.Errorf("%+v is not met, but: %q", least, violations)
		}
	}
}

func TestTheWitnessesLogIsSplitIntoRuns(t *testing.T) {
	line := func(seconds, start float64, what string) string {
		return fmt.Sprintln(at(seconds).UnixNano(), at(start).UnixNano(), "node1 0.c job", what)
	}
	runs, err := parseRuns(line(1, 1, "runs") + line(1.1, 1, "runs") + line(2, 2, "runs") + line(3, 1, "ends"))
	must(t, err)
	want := []run{
		{ID: "0.c", Name: "job", Node: "node1", span: during(1, 3), Busy: []span{during(1, 1.1), during(3, 3)}, Completed: true},
		{ID: "0.c", Name: "job", Node: "node1", span: during(2, 2), Busy: []span{during(2, 2)}},
	}
	if !reflect.DeepEqual(runs, want) {
		t.Errorf("want %v, got %v", want, runs)
	}
	if _, err := parseRuns("17 node1\n"); err == nil {
		t.Error("a torn line was taken")
	}
}
