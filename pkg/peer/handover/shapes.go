package handover

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// take books a job in the offer. A flexible one goes in its quickest shape that
// fits, unless some shape could end sooner at home.
func (c *choice) take(job *pbs.Job) bool {
	if !job.Spec.Flexible() {
		return c.room.take(job)
	}
	options := state.Worthwhile(c.state.OptionsOf(job))
	slices.SortStableFunc(options, func(a, b state.Option) int { return cmp.Compare(a.Work, b.Work) })
	atHome := c.firstEndAtHome(options)
	for _, option := range options {
		if c.now.Add(option.Work) <= atHome && c.state.WhyKept(option.Job, c.site) == "" && c.room.take(option.Job) {
			if c.shapes == nil {
				c.shapes = map[uint64]int{}
			}
			c.shapes[job.ID.Seq] = option.Job.Spec.Shape
			return true
		}
	}
	return false
}

// firstEndAtHome leaves out the jobs that are ahead in line, which only the scheduler knows.
func (c *choice) firstEndAtHome(options []state.Option) pbs.Time {
	first := c.now.Add(2 * pbs.OpenEnded)
	for _, option := range options {
		if !c.state.OnlyRoomLacks(option.Job) {
			continue
		}
		if start, nodes := c.state.Earliest(option.Job, state.Fitting{Now: c.now}); nodes != nil {
			first = min(first, start.Add(c.state.TakesOn(&option, nodes)))
		}
	}
	return first
}
