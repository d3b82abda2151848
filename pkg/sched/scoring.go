package sched

import (
	"fmt"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The site's rules change only a candidate's weight, which is the last thing
// that byStanding looks at. They therefore cannot move a job past another rank,
// queue priority or level, and have no say among overdue or overShare jobs.

// score takes the CPUs and the length by which the job is ordered.
func (r *ranking) score(c *candidate, cpus int64, length pbs.Duration) {
	walltime, since := c.line.walltime, waitingSince(c.job)
	if as := c.job.OrderedAs; as != nil {
		walltime = as.Walltime
	}
	if c.job.Array != nil {
		// As for ageing, an array that is being served is not waiting.
		since = max(since, c.job.Modified)
	}
	scale := fuzzy.Scale{Quanta: float64(r.settings.AllQuanta()), CPUs: float64(r.state.CPUs())}
	r.grades = scale.Grade(fuzzy.Job{Length: float64(length), CPUs: float64(cpus), Walltime: float64(walltime), Waited: float64(r.now.Since(since))})
	c.weight *= r.settings.Rules.Factor(r.grades)
}

// notesOnRules names the rules that bear on a job's place.
func (r *ranking) notesOnRules(c *candidate) []string {
	rules := r.settings.Rules
	if len(rules) == 0 || r.settings.Policy != pbs.MLFQ || c.line == nil || c.rank == overdue || c.rank == overShare {
		return nil
	}
	// Other jobs have been graded since this one.
	r.waiting(c.line, c.job)
	var fired []string
	for _, rule := range rules {
		if fit := rule.Fit(r.grades); fit > 0 {
			fired = append(fired, fmt.Sprintf("%q fits %.0f%%", rule, max(100*fit, 1)))
		}
	}
	factor := rules.Factor(r.grades)
	effect := fmt.Sprintf("%.1f times its size", factor)
	switch {
	case fired == nil:
		return []string{"none of the site's rules fits it"}
	case factor < 1:
		effect = fmt.Sprintf("1/%.1f of its size", 1/factor)
	}
	return []string{"by the site's rules it counts as " + effect + " within its level: " + strings.Join(fired, ", ")}
}
