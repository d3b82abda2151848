package state

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// unroutedJob is a job in a routing queue. Jobs of one line get the same answer
// from every destination, so only the first of each line is ever offered.
type unroutedJob struct {
	line   string
	ticket uint64
	id     pbs.JobID
	job    *pbs.Job
}

func unroutedEntry(job *pbs.Job) unroutedJob {
	spec := job.Spec
	return unroutedJob{line: fmt.Sprint(ClassOf(job), job.State, spec.Host, spec.Indices.Count(), spec.Asked), ticket: job.Ticket, id: job.ID, job: job}
}

func (u unroutedJob) before(other unroutedJob) bool {
	return cmp.Or(cmp.Compare(u.line, other.line), cmp.Compare(u.ticket, other.ticket), u.id.Compare(other.id)) < 0
}

func (s *State) firstUnrouted(from unroutedJob) (first unroutedJob) {
	s.unrouted.AscendGreaterOrEqual(from, func(u unroutedJob) bool {
		first = u
		return false
	})
	return first
}

// unroutedHeads is the first job of each line, oldest first.
func (s *State) unroutedHeads() []*pbs.Job {
	var heads []*pbs.Job
	for head := s.firstUnrouted(unroutedJob{}); head.job != nil; head = s.firstUnrouted(unroutedJob{line: head.line, ticket: math.MaxUint64}) {
		heads = append(heads, head.job)
	}
	slices.SortFunc(heads, byTicket)
	return heads
}

func byTicket(a, b *pbs.Job) int { return cmp.Or(cmp.Compare(a.Ticket, b.Ticket), a.ID.Compare(b.ID)) }

// routeDeadline is when a job's route_lifetime ends, or 0.
func (s *State) routeDeadline(job *pbs.Job) pbs.Time {
	if queue := s.config.Queue(job.Queue); queue.RouteLifetime > 0 && mayLeave(job, queue) {
		return max(job.Enqueued, job.Eligible).Add(queue.RouteLifetime)
	}
	return 0
}

// firstRouteDeadline is the earliest routeDeadline, or 0.
func (s *State) firstRouteDeadline() (first pbs.Time) {
	if !slices.ContainsFunc(s.config.Queues, func(queue *pbs.Queue) bool { return queue.RouteLifetime > 0 }) {
		return 0
	}
	for _, job := range s.unroutedHeads() {
		if deadline := s.routeDeadline(job); deadline != 0 && (first == 0 || deadline < first) {
			first = deadline
		}
	}
	return first
}

// mayUnblock reports whether a change is to a job that waits to be routed, or
// leaves more room under a limit on queued jobs. A new job has just been offered.
func (s *State) mayUnblock(change JobChange) bool {
	old, job := change.Old, unfinished(change.New)
	if old == nil {
		return false
	}
	if job != nil && s.config.Queue(job.Queue).Type == pbs.RoutingQueue {
		return true
	}
	return slices.ContainsFunc(s.meters.gauges[s.meters.queueOf(old.Queue)], func(g gauge) bool {
		return g.kind != pbs.LimitRunning && g.kind != pbs.LimitSoft && (job == nil || job.Spec != old.Spec || job.Queue != old.Queue || weight(job, g.kind) < weight(old, g.kind))
	}) || s.config.Queue(old.Queue).Type == pbs.RoutingQueue
}

// routeWaitingJobs offers jobs again as soon as a command may have made room,
// where PBS retries on a timer.
func (s *State) routeWaitingJobs() {
	if s.unrouted.Len() == 0 {
		return
	}
	deadline := s.firstRouteDeadline()
	if s.changes.Config == nil && !slices.ContainsFunc(s.changes.Jobs, s.mayUnblock) && (deadline == 0 || deadline > s.now) {
		return
	}
	for heads := s.unroutedHeads(); len(heads) > 0; {
		job := heads[0]
		heads = heads[1:]
		if s.Job(job.ID) == job && !s.route(job) {
			continue
		}
		s.settle()
		entry := unroutedEntry(job)
		if next := s.firstUnrouted(entry); next.line == entry.line {
			at, _ := slices.BinarySearchFunc(heads, next.job, byTicket)
			heads = slices.Insert(heads, at, next.job)
		}
	}
}

// route offers one job, and reports whether it has left its queue.
func (s *State) route(job *pbs.Job) bool {
	queue := s.config.Queue(job.Queue)
	if !mayLeave(job, queue) {
		return false
	}
	routed, err := s.uncounted(job, func() (*pbs.Job, error) { return s.offer(job, queue, nil) })
	switch deadline := s.routeDeadline(job); {
	case err == nil:
		s.trace(routed, byServer, "Job routed to queue %s", queueOf(routed))
		s.putMoved(routed)
	case !passing(err):
		s.drop(job, err.Error())
	case deadline != 0 && deadline <= s.now:
		s.drop(job, fmt.Sprintf("Job deleted, as route_lifetime of queue %s (%s) is over: %v", queue.Name, queue.RouteLifetime, err))
	default:
		return false
	}
	return true
}

func (s *State) putMoved(job *pbs.Job) {
	job.Enqueued = s.now
	s.putWithSubjobs(job)
	s.emit(pbs.EventQueued, job)
}

// WhyUnrouted says what keeps a job in its routing queue.
func (s *State) WhyUnrouted(job *pbs.Job) string {
	queue := s.config.Queue(job.Queue)
	if !queue.Started {
		return NotRunning + "Queue not started."
	}
	if _, err := s.offer(job, queue, nil); err != nil {
		refusal := pbs.AsError(err)
		detail, _, _ := strings.Cut(refusal.Detail, "; submit again")
		return NotRunning + "Waiting to be routed: " + detail
	}
	return NotRunning + "Waiting to be routed"
}
