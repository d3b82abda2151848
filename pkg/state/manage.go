package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// RoleOf is the role that the settings give a caller, or the one it came with
// if that is higher.
func (s *State) RoleOf(caller pbs.Caller) pbs.Role {
	switch server := &s.config.Server; {
	case server.Managers.Admits(caller.Host, caller.User):
		return pbs.ManagerRole
	case server.Operators.Admits(caller.Host, caller.User):
		return max(caller.Role, pbs.OperatorRole)
	}
	return caller.Role
}

func (s *State) manage(caller pbs.Caller, directive *pbs.Directive) (notes []string, err error) {
	if caller.Role < confattr.RoleNeeded(directive) {
		return nil, pbs.ErrUnauthorized.Err()
	}
	if directive.Object == pbs.QueueObject && s.calendar.reservations.of(directive.Name) != nil {
		return nil, pbs.ErrInvalidRequest.Because("%s is the queue of a reservation: use pbs_ralter or pbs_rdel", directive.Name)
	}
	if directive.Object == pbs.NodeObject {
		return s.manageNode(directive)
	}
	config, notes, err := confattr.ApplyConfig(s.config, directive)
	if err != nil {
		return nil, err
	}
	if err := s.checkUnused(config); err != nil {
		return nil, err
	}
	s.putConfig(config)
	return notes, nil
}

// checkUnused refuses settings that take away a queue or a resource from under
// the jobs and nodes that use it.
func (s *State) checkUnused(next *pbs.Config) error {
	for _, queue := range s.config.Queues {
		var kept *pbs.Queue
		if next.Defines(queue.Name) {
			kept = next.Queue(queue.Name)
		}
		if kept == nil || kept.Type != queue.Type {
			if id := s.reservationAtHome(queue.Name); id != "" {
				return pbs.ErrBusy.Because("reservation %s belongs to queue %s: delete it first", id, queue.Name)
			}
		}
		if jobs := s.Counts(queue.Name).Total(); jobs > 0 && (kept == nil || kept.Type != queue.Type) {
			return pbs.ErrBusy.Because("queue %s has %d jobs: move or delete them first", queue.Name, jobs)
		}
		if kept == nil && s.calendar.tied[queue.Name] > 0 {
			return pbs.ErrBusy.Because("nodes are tied to queue %s: unset their queue attribute first", queue.Name)
		}
	}
	for _, def := range s.config.Resources {
		if kept, ok := next.Resource(def.Name); ok && kept.Kind == def.Kind && kept.PerChunk() == def.PerChunk() {
			continue
		}
		if user := s.userOf(def.Name); user != "" {
			return pbs.ErrBusy.Because("%s uses resource %s", user, def.Name)
		}
	}
	return s.checkPeersUnused(next)
}

// userOf names a node or a job that has the resource, if any does.
func (s *State) userOf(resource string) string {
	has := func(list pbs.Resources) bool {
		_, found := list.Get(resource)
		return found
	}
	for _, host := range s.Hosts() {
		if has(host.Has) {
			return "node " + host.Name
		}
	}
	asks := func(request *pbs.Request) bool {
		return has(request.List) || slices.ContainsFunc(request.Chunks, func(c pbs.Chunk) bool { return has(c.Resources) })
	}
	for _, record := range s.Reservations() {
		if asks(record.Spec.Request) {
			return "reservation " + record.ID.At(s.config.Name)
		}
	}
	for job := range s.JobsFrom(pbs.JobID{}) {
		if asks(job.Spec.Request) {
			return "job " + s.fullID(job.ID)
		}
	}
	return ""
}

func (s *State) manageNode(directive *pbs.Directive) (notes []string, err error) {
	host := s.Host(directive.Name)
	node := &pbs.Node{Name: directive.Name, StateChanged: s.now}
	switch {
	case directive.Verb == pbs.Create && host != nil:
		return nil, pbs.ErrNodeExists.Err()
	case directive.Verb == pbs.Create:
		if err := pbs.CheckHostName(directive.Name); err != nil {
			return nil, pbs.ErrBadValue.Because("%v", err)
		}
	case host == nil:
		return nil, pbs.ErrUnknownNode.Err()
	case directive.Verb == pbs.Delete && len(host.stays) > 0:
		return nil, pbs.ErrBusy.Because("node %s has %d jobs: set it offline and let them end", host.Name, len(host.stays))
	case directive.Verb == pbs.Delete:
		return nil, s.removeNode(host.Name)
	default:
		node = host.Node
	}
	next, notes, err := confattr.ApplyNode(s.config, node, directive.Settings)
	if err != nil {
		return nil, err
	}
	if next.Offline != node.Offline {
		next = edit(next)
		next.StateChanged = s.now
	}
	s.putNode(next.Name, next)
	return notes, nil
}
