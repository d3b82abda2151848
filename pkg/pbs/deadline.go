package pbs

import "cmp"

// Promise is the cluster's word that a job will end by its deadline, and the plan
// to keep it. Like the job's record, it is replaced and never changed.
type Promise struct {
	// Start is when the job is to start at the latest, or did start.
	Start Time `json:"start,omitzero"`
	// Nodes is set while the job waits with a booking.
	Nodes     []string `json:"nodes,omitzero"`
	Exclusive bool     `json:"exclusive,omitzero"`
	// Estimate is the predicted run time on those nodes.
	Estimate Duration `json:"estimate,omitzero"`
	// Turn is when the owner's allowance first lets the job go before others.
	Turn Time `json:"turn,omitzero"`
	// Hopeful is true if the start counts on running jobs to end before their walltimes.
	Hopeful bool `json:"hopeful,omitzero"`
	// Site is the peer that was asked to keep it.
	Site string `json:"site,omitzero"`
	// Risk says why the deadline may be missed. Warned is true once there has been one.
	Risk   string `json:"risk,omitzero"`
	Warned bool   `json:"warned,omitzero"`
}

// Booked reports whether nodes are held for the job. The promise may be nil.
func (p *Promise) Booked() bool { return p != nil && len(p.Nodes) > 0 }

// End is when the job is expected to end.
func (p *Promise) End() Time { return p.Start.Add(p.Estimate) }

// Grace is how late a promised job may start within its booking.
func Grace(walltime Duration) Duration { return 2*Second + min(walltime/100, Minute) }

// Booking is the period that is held. It covers the whole walltime, since a job
// that outlives its estimate goes on, and must then be in nobody's way.
func (p *Promise) Booking(walltime Duration) Period {
	return Period{From: p.Start, To: p.Start.Add(walltime + Grace(walltime))}
}

// Grown is an estimate for a job that has run for some time: it doubles whenever
// it is outlived, up to the longest that the job may run.
func Grown(estimate, elapsed, longest Duration) Duration {
	for estimate = max(estimate, 1); estimate <= elapsed && estimate < longest; {
		estimate *= 2
	}
	return min(estimate, longest)
}

// PromiseInWords is for a job that has one.
func (j *Job) PromiseInWords() string {
	words := "promised to end by " + j.Spec.Deadline.String() + ": "
	switch p := j.Promise; {
	case p.Risk != "":
		return "the deadline is at risk: " + p.Risk
	case j.Away():
		return words + "it has started at " + j.Run.Loan.Site
	case j.Run != nil:
		return words + "planned start " + p.Start.String() + ", and it has started"
	default:
		return words + "planned start " + p.Start.String() + ", predicted run time " + p.Estimate.String()
	}
}

// DeadlineState says how a job stands with its deadline. It is empty without one.
func (j *Job) DeadlineState() string {
	switch {
	case j.Promise == nil:
		return ""
	case j.End != nil && (j.End.Deleted || j.End.Status == nil):
		return "withdrawn"
	case j.End != nil && j.End.Time > j.Spec.Deadline:
		return "missed"
	case j.End != nil:
		return "met"
	case j.InTransit():
		return "offered to " + j.Run.Loan.Site
	case j.Promise.Risk != "":
		return "at risk: " + j.Promise.Risk
	}
	return "promised"
}

// Predictor is a way to tell how long a job will run.
type Predictor string

// The predictors.
const (
	// ByHistory goes by the owner's like jobs, and each node's speed.
	ByHistory Predictor = "history"
	// Linear goes by the walltime alone.
	Linear Predictor = "linear"
)

// DefaultDeadlineShare is the percentage of the CPUs that one owner's promises may take.
const DefaultDeadlineShare = 25

// Deadlines is the settings on promises. Zero values stand for the defaults.
type Deadlines struct {
	// Off refuses new deadlines. Promises that were made are kept.
	Off       bool      `json:"off,omitzero"`
	Share     int       `json:"share,omitzero"`
	Predictor Predictor `json:"predictor,omitzero"`
	// The linear predictor gives Base plus Percent of the walltime.
	Base    Duration `json:"base,omitzero"`
	Percent int      `json:"percent,omitzero"`
}

// Effective has the defaults filled in.
func (d Deadlines) Effective() Deadlines {
	d.Share, d.Predictor, d.Percent = cmp.Or(d.Share, DefaultDeadlineShare), cmp.Or(d.Predictor, ByHistory), cmp.Or(d.Percent, 100)
	return d
}
