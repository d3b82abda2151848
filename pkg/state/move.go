package state

import (
	"cmp"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func (a *acting) move(job *pbs.Job) error {
	ruling, err := a.ruling(job)
	if err != nil {
		return err
	}
	job, queue, err := a.aimed(job, cmp.Or(ruling.Queue, *a.action.Move), a.caller.Host)
	if err != nil {
		return err
	}
	moved, err := a.movedTo(job, queue, ruling)
	if err != nil {
		return err
	}
	if moved.Ticket = a.newTicket(); a.caller.Role < pbs.OperatorRole {
		moved.Reshaped = a.now
	}
	a.trace(moved, byServer, "Job moved to queue %s at request of %s", queueOf(moved), a.caller)
	a.putMoved(moved)
	return nil
}

func (a *acting) movedTo(job *pbs.Job, queue *pbs.Queue, ruling Ruling) (*pbs.Job, error) {
	if underWay(job) {
		return nil, pbs.ErrBadState.Because("it is running")
	}
	if job.Array != nil && job.Array.Started != 0 && queue.Type == pbs.RoutingQueue {
		return nil, pbs.ErrBadState.Because("an array that has begun can move only to an execution queue")
	}
	return a.uncounted(job, func() (*pbs.Job, error) {
		job, err := a.amended(job, ruling)
		if err != nil {
			return nil, err
		}
		return a.enter(job, queue, entry{privileged: a.caller.Role >= pbs.OperatorRole})
	})
}

// order swaps two jobs' places: in line, in listings and, if they differ, their queues.
func (a *acting) order(first *pbs.Job) error {
	t, err := a.find(*a.action.Order)
	if err != nil {
		return pbs.AsError(err).On(a.action.Order.At(a.config.Name) + " or")
	}
	return whole(func(second *pbs.Job) error { return a.swapPlaces(first, second) })(t)
}

func (a *acting) swapPlaces(first, second *pbs.Job) error {
	if underWay(first) || underWay(second) {
		return pbs.ErrBadState.Err()
	}
	if first.Queue != second.Queue && a.config.Server.Hook != "" && a.caller.Role < pbs.OperatorRole {
		return pbs.ErrUnauthorized.Because("the site's submission hook must see a job that changes its queue: use qmove")
	}
	// Each job is judged as if both had left, since each takes the other's room.
	a.meters.post(first, -1)
	a.meters.post(second, -1)
	one, errOne := a.inPlaceOf(first, second)
	two, errTwo := a.inPlaceOf(second, first)
	a.meters.post(first, +1)
	a.meters.post(second, +1)
	if err := cmp.Or(errOne, errTwo); err != nil {
		return err
	}
	for _, job := range []*pbs.Job{one, two} {
		if first.Queue == second.Queue {
			a.putWithSubjobs(job)
		} else {
			a.putMoved(job)
		}
	}
	return nil
}

func (a *acting) inPlaceOf(job, other *pbs.Job) (*pbs.Job, error) {
	job = edit(job)
	if job.Queue != other.Queue {
		var err error
		if job, err = a.enter(job, a.config.Queue(other.Queue), entry{privileged: a.caller.Role >= pbs.OperatorRole}); err != nil {
			return nil, err
		}
	}
	job.Ticket, job.ListedAs = other.Ticket, ListedAs(other)+1
	request := other.Spec.Request
	job.OrderedAs = cmp.Or(other.OrderedAs, &pbs.Size{CPUs: request.List.N(pbs.ResCPUs), Walltime: request.Walltime()})
	if sched := &a.config.Sched; sched.Policy == pbs.MLFQStrict && sched.LevelOf(job) != sched.LevelOf(other) {
		job.Level = &pbs.Level{Number: sched.LevelOf(other), Since: a.now}
	}
	a.trace(job, byServer, "Job swapped places with %s at request of %s", a.fullID(other.ID), a.caller)
	return job, nil
}

// ListedAs is the sequence number whose place a job has in listings.
func ListedAs(job *pbs.Job) uint64 {
	if job.ListedAs != 0 {
		return job.ListedAs - 1
	}
	return job.ID.Seq
}
