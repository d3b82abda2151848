package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// entry is how a job comes to a queue.
type entry struct {
	// via is the routing queues that it has passed through.
	via []string
	// privileged is an operator's move, which no rule of the queue binds.
	privileged bool
}

// enter returns the job as it would be after coming to a queue and being
// routed on from there. It changes nothing, and the job must not be counted
// in the meters.
func (s *State) enter(job *pbs.Job, queue *pbs.Queue, how entry) (*pbs.Job, error) {
	if !how.privileged {
		if err := s.checkAccess(job, queue, how); err != nil {
			return nil, err
		}
	}
	job, err := s.fitToQueue(job, queue, how.privileged)
	if err != nil || queue.Type != pbs.RoutingQueue {
		return job, err
	}
	// A job that must stay for now is still offered, to refuse it at once if
	// no destination would ever take it.
	routed, err := s.offer(job, queue, how.via)
	if err != nil && !passing(err) {
		return nil, err
	}
	if err != nil || !mayLeave(job, queue) {
		return job, nil
	}
	return routed, nil
}

// passing reports whether a refusal may be over when jobs end or a queue reopens.
func passing(err error) bool {
	code := pbs.AsError(err).Code
	return code == pbs.ErrQueueDisabled || code == pbs.ErrQueueFull || code == pbs.ErrEntityLimit
}

func mayLeave(job *pbs.Job, queue *pbs.Queue) bool {
	return queue.Started && (job.State != pbs.Held || queue.RouteHeld) && (job.State != pbs.Waiting || queue.RouteWaiting)
}

// offer tries a routing queue's destinations in order.
func (s *State) offer(job *pbs.Job, queue *pbs.Queue, via []string) (*pbs.Job, error) {
	via = append(slices.Clip(via), queue.Name)
	var forNow error
	var reasons []string
	for _, destination := range queue.Destinations {
		aimed, next, err := s.aimed(job, destination, job.Spec.Host)
		if err == nil && aimed.Spec.Site != "" {
			err = s.checkRoute(aimed)
		}
		if err == nil && slices.Contains(via, next.Name) {
			err = pbs.ErrNoRoute.Because("the route leads in a circle")
		}
		if err == nil {
			var routed *pbs.Job
			if routed, err = s.enter(aimed, next, entry{via: via}); err == nil {
				return routed, nil
			}
		}
		if refusal := pbs.AsError(err); !passing(err) {
			reasons = append(reasons, destination+": "+cmp.Or(refusal.Detail, refusal.Message))
		} else if forNow == nil {
			forNow = err
		}
	}
	if forNow != nil {
		return nil, forNow
	}
	return nil, pbs.ErrNoRoute.Because("%s", cmp.Or(strings.Join(reasons, "; "), "queue "+queue.Name+" has no route_destinations"))
}

func (s *State) checkAccess(job *pbs.Job, queue *pbs.Queue, how entry) error {
	spec := job.Spec
	if queue.FromRouteOnly && len(how.via) == 0 {
		return pbs.ErrQueueDenied.Because("queue %s takes jobs only from a routing queue: leave out -q, or name that queue", queue.Name).For("queue")
	}
	if err := s.checkAdmitted(job, queue); err != nil {
		return err
	}
	for _, level := range s.levels(queue) {
		switch rules := level.rules; {
		case rules.Hosts.Enabled && !rules.Hosts.Entries.AdmitsHost(spec.Host):
			return pbs.ErrHostDenied.Because("acl_hosts of %s does not admit host %s", level.name, spec.Host)
		case rules.Users.Enabled && !rules.Users.Entries.Admits(spec.Host, spec.Owner):
			return pbs.ErrUnauthorized.Because("acl_users of %s does not admit user %s", level.name, spec.Owner)
		case rules.Groups.Enabled && !rules.Groups.Entries.Admits(spec.Host, spec.Group()):
			return pbs.ErrUnauthorized.Because("acl_groups of %s does not admit group %s: -W group_list picks another of your groups", level.name, spec.Group())
		case rules.MaxArraySize > 0 && spec.Indices.Count() > rules.MaxArraySize:
			return pbs.ErrArraySize.Because("%d subjobs, but max_array_size of %s is %d: split the array", spec.Indices.Count(), level.name, rules.MaxArraySize)
		}
	}
	return nil
}

type level struct {
	name  string
	rules *pbs.Rules
}

func (s *State) levels(queue *pbs.Queue) [2]level {
	return [2]level{{"queue " + queue.Name, &queue.Rules}, {"the server", &s.config.Server.Rules}}
}

// fitToQueue works out a job's request under a queue's defaults, and checks
// that the queue has room. Refusals that last come before those that pass.
func (s *State) fitToQueue(job *pbs.Job, queue *pbs.Queue, privileged bool) (*pbs.Job, error) {
	job = edit(job)
	job.Spec, job.Queue = edit(job.Spec), queue.Name
	var err error
	if job.Spec.Request, err = s.resolve(job.Spec, queue, privileged); err != nil {
		return nil, err
	}
	if queue.Type == "" {
		return nil, pbs.ErrQueueDisabled.Because("queue %s has no queue_type yet", queue.Name).For("queue")
	}
	if err := s.checkEntry(job); err != nil || privileged {
		return job, err
	}
	if err := s.checkRoom(job); err != nil {
		return nil, err
	}
	if !queue.Enabled {
		return nil, pbs.ErrQueueDisabled.Because("queue %s takes no new jobs until an operator runs qenable %[1]s", queue.Name).For("queue")
	}
	return job, nil
}

func (s *State) resolveOne(spec *pbs.Spec, queue *pbs.Queue, privileged bool) (*pbs.Request, error) {
	queue = s.withHomeRules(queue)
	context := request.Context{Config: s.withPeersResources(queue), Queue: queue, IsNode: func(name string) bool { return s.Host(name) != nil }}
	resolved, err := request.Resolve(spec.Asked, context)
	if !privileged || err == nil || pbs.AsError(err).Code != pbs.ErrResourceLimit {
		return resolved, err
	}
	context.Config, context.Queue = edit(context.Config), edit(queue)
	context.Config.Server.Min, context.Config.Server.Max, context.Queue.Min, context.Queue.Max = nil, nil, nil, nil
	return request.Resolve(spec.Asked, context)
}

func (s *State) checkRoom(job *pbs.Job) error {
	for _, kind := range []pbs.LimitKind{pbs.LimitPresent, pbs.LimitWaiting} {
		if over := s.meters.exceeded(job, kind, weight(job, kind), false); over != nil {
			return over.refusal()
		}
	}
	return nil
}

// uncounted runs a check as if the job were not in the meters.
func (s *State) uncounted(job *pbs.Job, check func() (*pbs.Job, error)) (*pbs.Job, error) {
	s.meters.post(job, -1)
	defer s.meters.post(job, +1)
	return check()
}
