// Package thrash shares a node's memory among its jobs by page-fault
// frequency. It has no I/O and no clock.
package thrash

import (
	"cmp"
	"slices"
	"time"
)

// Rule is the page-fault-frequency rule. Its value is the threshold: faults
// that come closer together than that are frequent.
type Rule time.Duration

// Stretch is what a job did since the rule last looked.
type Stretch struct {
	Length time.Duration
	Faults int64
	// Fetched is the memory that the faults brought in, and Touched that which it had and used.
	Fetched, Touched int64
}

// Frequent reports whether the job faulted often.
func (r Rule) Frequent(s Stretch) bool {
	return s.Faults > 0 && s.Length/time.Duration(s.Faults) < time.Duration(r)
}

// Next is the memory that a job should hold from now on.
func (r Rule) Next(held int64, s Stretch) int64 {
	if r.Frequent(s) {
		return held + s.Fetched
	}
	return s.Touched + s.Fetched
}

const (
	// NodeRule is slow enough for a spinning disk to meet.
	NodeRule = Rule(50 * time.Millisecond)
	// patience is how many looks in a row must find a job starved. It lets the
	// others take over the memory of one that has just been suspended.
	patience = 3
	// A suspended job is tried again after a calm, which doubles each time that the trial fails.
	firstCalm, longestCalm = 30 * time.Second, 16 * time.Minute
)

// Job is one job at one look. Sizes are in bytes.
type Job struct {
	ID uint64
	Stretch
	// Resident is what it holds, and Fixed the part that cannot be taken from it.
	Resident, Fixed int64
	// Limit is its mem, or 0.
	Limit     int64
	Suspended bool
}

// Verdict is what a node should do.
type Verdict struct {
	// Grants has each job's soft limit. They add up to no more than the
	// allowance, unless the jobs' fixed memory does.
	Grants map[uint64]int64
	// Thrashing keeps new jobs away, and Shed jobs are to be suspended.
	Thrashing bool
	Shed      int
	// Busy asks for the next look to come soon.
	Busy bool
}

// Controller applies NodeRule to a node's jobs. The zero value is ready.
type Controller struct {
	grants map[uint64]int64
	shed   int
	// starvedLooks counts looks in a row with a starved job, and calm is the time since the last.
	starvedLooks int
	calm         time.Duration
	// failedTrials lengthens the calm; onTrial is true from the end of one until the next has passed.
	failedTrials int
	onTrial      bool
	thrashing    bool
}

// Look takes the jobs as they are, elapsed after the last look.
func (c *Controller) Look(elapsed time.Duration, allowance int64, jobs []Job) Verdict {
	departed := len(c.grants)
	running := 0
	for _, job := range jobs {
		if _, known := c.grants[job.ID]; known {
			departed--
		}
		if !job.Suspended {
			running++
		}
	}
	starved := c.share(allowance, jobs)
	if c.calm += elapsed; starved {
		c.starvedLooks, c.calm = c.starvedLooks+1, 0
	} else {
		c.starvedLooks, c.thrashing = 0, false
	}
	switch {
	case c.shed > 0 && (departed > 0 || running == 0):
		c.shed, c.starvedLooks = max(c.shed-max(departed, 1), 0), 0
	case c.starvedLooks >= patience:
		c.thrashing = true
		// One at a time, and never the last: alone, it would gain nothing by waiting.
		if running > 1 && len(jobs)-running >= c.shed {
			c.shed, c.starvedLooks = c.shed+1, 0
			if c.onTrial {
				c.failedTrials, c.onTrial = c.failedTrials+1, false
			}
		}
	case c.calm >= min(firstCalm<<min(c.failedTrials, 10), longestCalm):
		if c.onTrial {
			c.failedTrials = 0
		}
		c.onTrial, c.shed, c.calm = c.shed > 0, max(c.shed-1, 0), 0
	}
	return Verdict{Grants: c.grants, Thrashing: c.thrashing || c.shed > 0, Shed: c.shed, Busy: starved || c.shed > 0}
}

// share sets the grants, and reports whether a job that faults often was refused memory.
func (c *Controller) share(allowance int64, jobs []Job) (starved bool) {
	grants, wishes, spare := map[uint64]int64{}, map[uint64]int64{}, allowance
	var hungry []Job
	for _, job := range jobs {
		wish := NodeRule.Next(job.Resident, job.Stretch)
		if job.Suspended {
			wish = job.Fixed
		}
		if job.Limit > 0 {
			wish = min(wish, job.Limit)
		}
		wishes[job.ID], grants[job.ID] = wish, min(wish, job.Fixed)
		spare -= grants[job.ID]
		if !job.Suspended && NodeRule.Frequent(job.Stretch) {
			hungry = append(hungry, job)
		}
	}
	raise := func(job Job, to int64) {
		more := max(min(to-grants[job.ID], spare), 0)
		grants[job.ID], spare = grants[job.ID]+more, spare-more
	}
	// Nobody gains until all have what they hold and use.
	for _, job := range jobs {
		raise(job, min(wishes[job.ID], job.Resident))
	}
	slices.SortStableFunc(hungry, func(a, b Job) int { return cmp.Compare(b.Faults, a.Faults) })
	for _, job := range hungry {
		raise(job, wishes[job.ID])
		// One that is held back by its own limit is not short of the node's memory.
		atLimit := job.Limit > 0 && job.Resident >= job.Limit-job.Limit/16
		starved = starved || grants[job.ID] < wishes[job.ID] && !atLimit
	}
	c.grants = grants
	return starved
}
