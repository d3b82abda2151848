package pbs

// Period is the time from From up to, but not including, To.
type Period struct {
	From Time `json:"from"`
	To   Time `json:"to"`
}

// Length is how long the period lasts.
func (p Period) Length() Duration { return p.To.Since(p.From) }

// OpenEnded is how long the calendar takes a job without a walltime to run.
// Being finite, it keeps such jobs in the order of their starts.
const OpenEnded = 5 * 365 * Day

// Longest is the walltime, or OpenEnded.
func (r *Request) Longest() Duration {
	if walltime := r.Walltime(); walltime > 0 {
		return walltime
	}
	return OpenEnded
}
