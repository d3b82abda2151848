package thrash

import (
	"slices"
	"testing"
	"time"
)

// The rule decides how many frames are held, and the test's pager keeps to that.
func TestTheRuleOnAReferenceString(t *testing.T) {
	const rule = Rule(3)
	var resident, touched []int
	var frames []int64
	var held, faults int64
	var last time.Duration
	for at, page := range []int{1, 2, 3, 4, 1, 2, 5, 1, 2, 3, 4, 5} {
		if now := time.Duration(at); !slices.Contains(resident, page) {
			held = rule.Next(held, Stretch{Length: now - last, Faults: 1, Fetched: 1, Touched: int64(len(touched))})
			if held <= int64(len(resident)) {
				resident = touched
			}
			resident, touched, last, faults = append(resident, page), nil, now, faults+1
		} else if !slices.Contains(touched, page) {
			touched = append(touched, page)
		}
		frames = append(frames, held)
	}
	if want := []int64{1, 2, 3, 4, 4, 4, 3, 3, 3, 3, 4, 5}; faults != 8 || !slices.Equal(frames, want) {
		t.Errorf("got %d faults and frames %v, want 8 and %v", faults, frames, want)
	}
}

func faulting(id uint64, resident int64) Job {
	return Job{ID: id, Resident: resident, Stretch: Stretch{Length: time.Second, Faults: 1000, Fetched: 20, Touched: resident / 2}}
}

func quiet(id uint64, resident, touched int64) Job {
	return Job{ID: id, Resident: resident, Stretch: Stretch{Length: time.Second, Touched: touched}}
}

func suspended(id uint64) Job { return Job{ID: id, Resident: 30, Fixed: 5, Suspended: true} }

func look(c *Controller, times int, jobs ...Job) (verdict Verdict) {
	for range times {
		verdict = c.Look(time.Second, 100, jobs)
	}
	return verdict
}

func TestGrants(t *testing.T) {
	limited := faulting(1, 48)
	limited.Limit = 50
	for name, c := range map[string]struct {
		jobs      []Job
		want      []int64
		thrashing bool
	}{
		"a job that faults gets what another leaves untouched": {[]Job{faulting(1, 40), quiet(2, 60, 30)}, []int64{60, 30}, false},
		"but not what another uses":                            {[]Job{faulting(1, 40), quiet(2, 55, 55)}, []int64{45, 55}, true},
		"nor more than its mem":                                {[]Job{limited, quiet(2, 10, 10)}, []int64{50, 10}, false},
		"its own mem is not the node's shortage":               {[]Job{limited, quiet(2, 52, 52)}, []int64{48, 52}, false},
		"a suspended job keeps what cannot be read again":      {[]Job{faulting(1, 70), suspended(2)}, []int64{90, 5}, false},
	} {
		verdict := look(new(Controller), patience, c.jobs...)
		if got := []int64{verdict.Grants[1], verdict.Grants[2]}; !slices.Equal(got, c.want) || verdict.Thrashing != c.thrashing {
			t.Errorf("%s: got %+v", name, verdict)
		}
	}
}

func TestShedding(t *testing.T) {
	var c Controller
	expect := func(what string, verdict Verdict, thrashing bool, shed int) {
		t.Helper()
		if verdict.Thrashing != thrashing || verdict.Shed != shed {
			t.Fatalf("%s: got %+v", what, verdict)
		}
	}
	all := []Job{faulting(1, 33), faulting(2, 33), faulting(3, 33)}
	calm := []Job{quiet(1, 45, 45), quiet(2, 45, 45), suspended(3)}
	expect("a burst", look(&c, patience-1, all...), false, 0)
	expect("lasting faults", look(&c, 1, all...), true, 1)
	expect("the server has not acted yet", look(&c, 10, all...), true, 1)
	expect("a short calm", look(&c, 29, calm...), true, 1)
	expect("a long calm", look(&c, 1, calm...), false, 0)
	expect("the trial fails", look(&c, patience, all...), true, 1)
	expect("the next waits longer", look(&c, 59, calm...), true, 1)
	expect("one is not enough", look(&c, patience, faulting(1, 47), faulting(2, 47), suspended(3)), true, 2)
	expect("the last one stays", look(&c, 10, faulting(1, 90), suspended(2), suspended(3)), true, 2)
	expect("it ends", look(&c, 1, suspended(2), suspended(3)), true, 1)
	expect("all have ended", look(&c, 1), false, 0)
}
