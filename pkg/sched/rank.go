package sched

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// candidate is a job with its standing at one moment.
type candidate struct {
	job *pbs.Job
	// line is nil for an active job.
	line  *line
	queue *pbs.Queue
	cpus  int64
	rank  rank
	level int
	// weight orders the jobs of a level, lightest first.
	weight float64
	// notional is set for a job of a workflow: see paths.
	notional pbs.Time
}

// rank comes before all else in the order.
type rank int8

const (
	express rank = iota
	// overdue jobs have waited for the ageing time.
	overdue
	ordinary
	overSoftLimit
)

// byStanding is the order between owners.
func byStanding(a, b *candidate) int {
	switch {
	case a.rank != b.rank:
		return cmp.Compare(a.rank, b.rank)
	case a.rank == overdue:
	case a.queue.Priority != b.queue.Priority:
		return cmp.Compare(b.queue.Priority, a.queue.Priority)
	case a.level != b.level:
		return cmp.Compare(a.level, b.level)
	case a.weight != b.weight:
		return cmp.Compare(a.weight, b.weight)
	}
	return byTicket(a.job, b.job)
}

// byOwnersWish is the order within one owner's jobs. An owner competes with the
// standing of the job that comes first here, so qsub -p can hold one's own jobs
// back but never gains on anyone else.
func byOwnersWish(a, b *candidate) int {
	if one, other := a.job.Spec.Priority, b.job.Spec.Priority; one != other && a.rank == b.rank && a.queue.Priority == b.queue.Priority {
		return cmp.Compare(other, one)
	}
	if order := byCriticalPath(a, b); order != 0 {
		return order
	}
	return byStanding(a, b)
}

// ranking works out standings at one moment.
type ranking struct {
	*Planner
	now pbs.Time
	// wake is the first time at which a standing that was worked out will change.
	wake pbs.Time
	// overuse spares asking twice for the same entity in a row.
	entity  string
	overuse float64
}

func (r *ranking) wakeAt(at pbs.Time) {
	if at > r.now && (r.wake == 0 || at < r.wake) {
		r.wake = at
	}
}

func (r *ranking) waiting(l *line, job *pbs.Job) candidate {
	c := candidate{job: job, line: l, queue: l.queue, cpus: l.cpus}
	if l.key.inFlow {
		c.notional = r.lines.paths.notional(job)
	}
	r.stand(&c)
	return c
}

func (r *ranking) active(job *pbs.Job) candidate {
	c := candidate{job: job, queue: r.state.Config().Queue(job.Queue), cpus: job.Spec.Request.List.N(pbs.ResCPUs)}
	r.stand(&c)
	return c
}

func (r *ranking) stand(c *candidate) {
	c.rank, c.weight = ordinary, 1
	if r.settings.Policy.HasLevels() {
		c.level = r.level(c.job)
	}
	switch {
	case r.settings.Express(c.queue):
		c.rank = express
	case c.level == 0 && r.isOverdue(c.job):
		c.rank = overdue
	case r.state.HasSoftLimits() && r.state.OverSoftLimit(c.job):
		c.rank = overSoftLimit
	}
	if r.settings.UsesFairShare() {
		if entity := r.state.ShareEntity(c.job); entity != r.entity {
			r.entity, r.overuse = entity, r.state.Overuse(c.job, r.now)
		}
		c.weight *= 1 + r.overuse
	}
}

func (r *ranking) isOverdue(job *pbs.Job) bool {
	if job.State == pbs.Running || r.settings.Ageing == 0 || !r.settings.Policy.HasLevels() {
		return false
	}
	since := waitingSince(job)
	if job.Array != nil {
		// An array whose subjobs come and go is not starving.
		since = max(since, job.Modified)
	}
	r.wakeAt(since.Add(r.settings.Ageing))
	return since.Add(r.settings.Ageing) <= r.now
}

type guess struct{}
