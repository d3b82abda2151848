package predict

import "github.com/peerbatch/peerbatch/pkg/pbs"

// Cautious is a time on an ordinary node that the job will seldom outlast: the
// longest of the runs that are most like it, with a margin that shrinks as they
// add up. Runs that asked for another walltime count only if of the same program.
func (h *History) Cautious(key Key, speedOf SpeedOf) (work pbs.Duration, known bool) {
	likeness, count := SameWalltime, pbs.Duration(0)
	for at := range h.Recent() {
		run := &h.Runs[at]
		like := key.Likeness(run.Key)
		if like > likeness {
			likeness, work, count = like, 0, 0
		}
		if like == likeness {
			work, count = max(work, speedOf.work(run.Node, run.Time)), count+1
		}
	}
	if count == 0 {
		return 0, false
	}
	return work + work/count + pbs.Second, true
}

// Grown is an estimate for a job that has run for some time: it doubles whenever
// it is outlived, up to the longest that the job may run.
func Grown(estimate, elapsed, longest pbs.Duration) pbs.Duration {
	for estimate = max(estimate, 1); estimate <= elapsed && estimate < longest; {
		estimate *= 2
	}
	return min(estimate, longest)
}
