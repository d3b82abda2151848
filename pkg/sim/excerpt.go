package sim

import "github.com/peerbatch/peerbatch/pkg/pbs"

// With is the same site with only some of its jobs: at least one, in order of arrival.
func (s *Site) With(jobs []Job) *Site {
	site, workload := *s, *s.Workload
	site.Workload, workload.Jobs = &workload, jobs
	return &site
}

// Sched is the settings of the cluster's scheduler.
func (c *Cluster) Sched() pbs.Sched { return c.state.Config().Sched }
