package sim_test

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

func TestPoliciesOnASmallLog(t *testing.T) {
	// The second job needs the whole machine. The third would delay it, and the fourth not.
	jobs := []job{{0, 100, 3, 100}, {1, 50, 4, 50}, {2, 10, 1, 200}, {3, 20, 1, 97}}
	for policy, want := range map[string]string{
		"fcfs": "1,0,100,3 2,100,150,4 3,150,160,1 4,150,170,1",
		"easy": "1,0,100,3 4,3,23,1 2,100,150,4 3,150,160,1",
	} {
		equal(t, policy, scheduleOf(t, replay(t, swfOf(t, 4, jobs...), sim.Setup{}, "policy="+policy)), want)
	}
}

func TestEndsComeBeforeArrivalsAndBothBeforeThePlan(t *testing.T) {
	// With a plan between the two ends at 10, the last job would take the CPU that the third needs.
	result := replay(t, swfOf(t, 2, job{0, 10, 1, 1000}, job{0, 10, 1, 1000}, job{5, 10, 2, 10}, job{10, 10, 1, 10}), sim.Setup{}, "policy=easy")
	equal(t, "schedule", scheduleOf(t, result), "1,0,10,1 2,0,10,1 3,10,20,2 4,20,30,1")
}

func TestATrialThatIsStoppedCountsAsWaiting(t *testing.T) {
	result := replay(t, swfOf(t, 1, job{0, 20_000, 1, 20_000}, job{10_000, 1000, 1, 20_000}), sim.Setup{}, "policy=mlfq", "trial_run=60")
	equal(t, "schedule", scheduleOf(t, result), "1,0,10000,1 2,10000,10060,1 1,10060,20060,1 2,20060,21060,1")
	m := result.Metrics()
	equal(t, "waits", [2]float64{m.MedianWait, m.MaxWait}, [2]float64{60, 10_060})
	equal(t, "restarts", m.Restarts, 1)
}
