package jobscript

import (
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// addDeadline reads +DURATION, or a time as for -a. Without a value, qalter gives the deadline up.
func (r *Request) addDeadline(option Option, value string) error {
	const form = "write +[[HH:]MM:]SS from now, or a time as [[[[CC]YY]MM]DD]hhmm[.SS], such as +6:00:00 or 1800"
	if value == "" {
		r.set(option, jobattr.Deadline, "")
		return nil
	}
	var deadline time.Time
	var err error
	if text, relative := strings.CutPrefix(value, "+"); relative {
		var wait pbs.Duration
		if wait, err = pbs.ParseDuration(text); wait > pbs.OpenEnded {
			return option.Illegal("deadline=%q is more than five years away", pbs.Excerpt(value))
		}
		// Rounding up gives the job all the time that was asked for.
		deadline = r.now.Add(wait.Std() + time.Second - 1)
	} else {
		deadline, err = ParseTime(value, r.now)
	}
	if err != nil {
		return option.Illegal("deadline=%q: %s", pbs.Excerpt(value), form)
	}
	r.set(option, jobattr.Deadline, strconv.FormatInt(max(deadline.Unix(), 1), 10))
	return nil
}
