package sched

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// candidate is a job with its standing at one moment.
type candidate struct {
	job *pbs.Job
	// line is nil for an active job.
	line  *line
	queue *pbs.Queue
	cpus  int64
	// length is set for a waiting job under the default policy.
	length pbs.Duration
	rank   rank
	level  int
	// weight orders the jobs of a level, lightest first.
	weight float64
	// notional is set for a job of a workflow: see paths.
	notional pbs.Time
}

// rank comes before all else in the order.
type rank int8

const (
	express rank = iota
	// overdue jobs have waited for the ageing time, or are suspended.
	overdue
	ordinary
	// overShare is used only where a site has asked for fair share.
	overShare
	overSoftLimit
)

const (
	// shareWeight is how much heavier its owner's share of use makes a job.
	shareWeight = 0.25
	// shareTolerance is the overuse from which a job is overShare. It is below 1,
	// which is what someone has who has had the cluster alone.
	shareTolerance = 0.9
	// Ageing is for jobs that starve, not for the tail of a batch that is being
	// served: a job is not overdue while its owner's earlier ones hold this part
	// of the CPUs, which grows with each further ageing time.
	wellServed       = 0.5
	wellServedGrowth = 1.0 / 16
)

// byStanding is the order between owners.
func byStanding(a, b *candidate) int {
	switch {
	case a.queue.Priority != b.queue.Priority && a.rank.byQueue() == b.rank.byQueue() && a.rank != overdue:
		return cmp.Compare(b.queue.Priority, a.queue.Priority)
	case a.rank != b.rank:
		return cmp.Compare(a.rank, b.rank)
	case a.rank == overdue:
	case a.level != b.level && a.rank != overShare:
		return cmp.Compare(a.level, b.level)
	case a.weight != b.weight:
		return cmp.Compare(a.weight, b.weight)
	}
	return byTicket(a.job, b.job)
}

// byQueue is equal for the ranks across which queue priority holds.
func (r rank) byQueue() rank {
	if r == overShare {
		return ordinary
	}
	return r
}

// byOwnersWish is the order within one owner's jobs. An owner competes with the
// standing of the job that comes first here, so qsub -p can hold one's own jobs
// back but never gains on anyone else.
func byOwnersWish(a, b *candidate) int {
	if one, other := a.job.Spec.Priority, b.job.Spec.Priority; one != other && a.rank == b.rank && (a.rank == overdue || a.queue.Priority == b.queue.Priority) {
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
	// wake is the first time at which something that was worked out will change.
	wake pbs.Time
	// These spare asking twice in a row for the same entity, or the same owner.
	entity  string
	overuse float64
	owner   *owner
	history *predict.History
	// held has the active jobs by owner, once it has been needed.
	held map[string][]*pbs.Job
	// grades is what the rules saw of the last job that they scored.
	grades fuzzy.Grades
}

func (r *ranking) wakeAt(at pbs.Time) {
	if at > r.now && (r.wake == 0 || at < r.wake) {
		r.wake = at
	}
}

func (r *ranking) waiting(l *line, job *pbs.Job) candidate {
	c := candidate{job: job, line: l, queue: l.queue, cpus: l.cpus, weight: 1}
	if r.settings.Policy != pbs.MLFQ {
		c.level = r.level(job)
		r.stand(&c, r.strict() && c.level == 0 && r.hasAged(job))
		return c
	}
	if l.key.inFlow {
		c.notional = r.lines.paths.notional(job)
	}
	if l.owner != r.owner {
		r.owner, r.history = l.owner, r.state.RunsOf(l.owner.name)
	}
	c.length = r.lengthOf(&l.guess, job, r.history)
	cpus, counted := c.cpus, c.length
	if as := job.OrderedAs; as != nil {
		cpus, counted = as.CPUs, length(predict.Key{Walltime: as.Walltime, CPUs: as.CPUs}, r.history.Recent(), r.settings.Quanta[0])
	}
	c.level, c.weight = r.settings.LevelFor(counted), float64(max(cpus, 1))*float64(counted)
	if len(r.settings.Rules) > 0 {
		r.score(&c, cpus, counted)
	}
	if r.stand(&c, r.hasAged(job)); c.rank == overdue {
		c.level = 0
	}
	return c
}

func (r *ranking) active(job *pbs.Job) candidate {
	c := candidate{job: job, queue: r.config.Queue(job.Queue), cpus: job.Spec.Request.List.N(pbs.ResCPUs), level: r.level(job), weight: 1}
	if r.stand(&c, false); c.rank == overSoftLimit && r.hasLainLong(job) {
		c.rank = ordinary
	}
	if job.State == pbs.Suspended && (c.rank == ordinary || c.rank == overShare) && !r.strict() {
		// It holds memory meanwhile, and has had its turn in line.
		c.rank = overdue
	}
	return c
}

// hasLainLong reports whether a job has been suspended for the ageing time in all.
func (r *ranking) hasLainLong(job *pbs.Job) bool {
	if job.Run == nil || r.settings.Ageing == 0 {
		return false
	}
	left := r.settings.Ageing - job.Run.Paused
	if pause := job.Run.Suspension; pause != nil {
		r.wakeAt(pause.Since.Add(left))
		left -= r.now.Since(pause.Since)
	}
	return left <= 0
}

func (r *ranking) stand(c *candidate, aged bool) {
	c.rank = ordinary
	if r.settings.UsesFairShare() {
		if entity := r.state.ShareEntity(c.job); entity != r.entity {
			r.entity, r.overuse = entity, r.state.Overuse(c.job, r.now)
		}
		if !r.settings.EnforcesShares() {
			c.weight *= 1 + shareWeight*r.overuse
		} else if r.overuse > shareTolerance {
			c.rank, c.weight = overShare, r.overuse
		}
	}
	if r.state.HasSoftLimits() && r.state.OverSoftLimit(c.job) {
		// Even a policy without levels must not put it last for ever.
		c.rank, aged = overSoftLimit, c.line != nil && r.hasAged(c.job)
	}
	switch {
	case r.settings.Express(c.queue):
		c.rank = express
	case aged && !r.isWellServed(c):
		c.rank = overdue
	}
}

func (r *ranking) hasAged(job *pbs.Job) bool {
	due := waitingSince(job).Add(r.settings.Ageing)
	r.wakeAt(due)
	return r.settings.Ageing > 0 && due <= r.now
}

// isWellServed looks only at earlier jobs, which end in time, so no job starves.
func (r *ranking) isWellServed(c *candidate) bool {
	if r.held == nil {
		r.held = map[string][]*pbs.Job{}
		for job := range r.state.Active() {
			r.noteHeld(job)
		}
	}
	var cpus int64
	for _, job := range r.held[c.job.Spec.User()] {
		if job.ID.Seq <= c.job.ID.Seq {
			cpus += job.Spec.Request.List.N(pbs.ResCPUs)
		}
	}
	agings := float64(r.now.Since(waitingSince(c.job))) / float64(r.settings.Ageing)
	part := wellServed + wellServedGrowth*(agings-1)
	return cpus > 0 && (c.rank != ordinary || float64(cpus) >= part*float64(r.state.CPUs()))
}

func (r *ranking) noteHeld(job *pbs.Job) {
	if r.held != nil {
		r.held[job.Spec.User()] = append(r.held[job.Spec.User()], job)
	}
}
