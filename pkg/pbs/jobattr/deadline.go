package jobattr

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Deadline is the time by which a job is to end.
const Deadline = "deadline"

func setDeadline(e edit, value string) error {
	seconds, err := strconv.ParseInt(cmp.Or(value, "0"), 10, 64)
	if err != nil || seconds < 0 || seconds > lastSecond {
		return errors.New("write the seconds since 1970, or use -W deadline")
	}
	e.Deadline = pbs.Time(seconds * int64(pbs.Second))
	return nil
}

// deadlinePlan is how the promise of an unfinished job is to be kept.
func deadlinePlan(j *status) []pbs.Resource {
	p := j.Promise
	if p == nil || p.Start == 0 || j.End != nil {
		return nil
	}
	estimate := p.Estimate
	if j.Usage != nil {
		estimate = pbs.Grown(estimate, j.Usage.Walltime, j.Spec.Request.Longest())
	}
	return []pbs.Resource{{Name: "run_time", Value: pbs.Amount(pbs.KindDuration, int64(estimate))}, {Name: "start_time", Value: instant(p.Start)}}
}
