package confattr

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func queueObject() object[pbs.Queue] {
	type queue = pbs.Queue
	first := []attribute[queue]{
		{"queue_type", manager, field[queue]{read: readQueueType, write: writeQueueType}},
		{"Priority", operator, amount(func(q *queue) *int { return &q.Priority }, pbs.KindLong, 0, math.MinInt32, math.MaxInt32)},
		{"from_route_only", manager, option(func(q *queue) *bool { return &q.FromRouteOnly })},
	}
	lifetime := seconds(func(q *queue) *pbs.Duration { return &q.RouteLifetime })
	last := []attribute[queue]{
		{"kill_delay", operator, killDelay()},
		{"peer_export", manager, option(func(q *queue) *bool { return &q.PeerExport })},
		{"route_destinations", manager, destinations()},
		{"route_held_jobs", operator, option(func(q *queue) *bool { return &q.RouteHeld })},
		{"route_waiting_jobs", operator, option(func(q *queue) *bool { return &q.RouteWaiting })},
		{"route_lifetime", operator, lifetime.unless(func(q *queue) bool { return q.RouteLifetime == 0 })},
		{"enabled", operator, toggle(func(q *queue) *bool { return &q.Enabled }, false)},
		{"started", operator, toggle(func(q *queue) *bool { return &q.Started }, false)},
	}
	return object[queue]{
		kind:       pbs.QueueObject,
		attributes: slices.Concat(first, within(func(q *queue) *pbs.Rules { return &q.Rules }, ruleAttributes(pbs.Rules{})), last),
		readOnly:   "total_jobs state_count resources_assigned hasnodes mtime",
		dropped:    droppedFromQueue(),
	}
}

func checkQueueName(name string) error {
	if err := checkName(name, "_-.", 15); err != nil {
		return pbs.ErrBadValue.Because("%.100q is no queue name: %v", name, err)
	}
	return nil
}

func readQueueType(queue *pbs.Queue) []pbs.Attribute {
	if queue.Type == "" {
		return nil
	}
	return one(pbs.String(string(queue.Type)))
}

func writeQueueType(_ *edit, queue *pbs.Queue, setting pbs.Setting) error {
	typed := strings.ToLower(string(setting.Value))
	abbreviates := func(word string) bool { return setting.Op == pbs.Assign && strings.HasPrefix(word, typed) }
	switch {
	case abbreviates("execution"):
		queue.Type = pbs.ExecutionQueue
	case abbreviates("route") || abbreviates("routing"):
		queue.Type = pbs.RoutingQueue
	default:
		return errors.New("write queue_type = Execution or queue_type = Route")
	}
	return nil
}

func killDelay() field[pbs.Queue] {
	plain := seconds(func(q *pbs.Queue) *pbs.Duration { return q.KillDelay })
	optional := plain.unless(func(q *pbs.Queue) bool { return q.KillDelay == nil })
	optional.write = func(e *edit, queue *pbs.Queue, setting pbs.Setting) error {
		if setting.Op == pbs.Unset {
			queue.KillDelay = nil
			return nil
		}
		queue.KillDelay = new(*cmp.Or(queue.KillDelay, new(pbs.DefaultKillDelay)))
		return plain.write(e, queue, setting)
	}
	return optional
}

// destinations may name queues that do not exist yet, as dumps do.
func destinations() field[pbs.Queue] {
	return field[pbs.Queue]{
		read: func(queue *pbs.Queue) []pbs.Attribute { return one(listValue(queue.Destinations)) },
		write: func(e *edit, queue *pbs.Queue, setting pbs.Setting) error {
			var names []string
			for _, destination := range pbs.SplitList(setting.Value) {
				name, server, _ := strings.Cut(destination, "@")
				peer := e.config.Peer(server)
				switch err := checkQueueName(name); {
				case peer != nil && (err == nil || name == ""):
					names = append(names, name+"@"+peer.Name)
				case peer == nil && !pbs.NamesCluster(server, e.config.Name, ""):
					e.drop(setting.Name, destination+" is on another server, which is not a peer")
				case err != nil:
					return err
				case name == queue.Name:
					return fmt.Errorf("%s cannot route to itself: name other queues", name)
				default:
					names = append(names, name)
				}
			}
			// A list of which nothing is carried over must not empty the old one.
			if names != nil || setting.Value == "" {
				queue.Destinations = e.editList(queue.Destinations, setting, names)
			}
			return nil
		},
	}.unless(func(queue *pbs.Queue) bool { return len(queue.Destinations) == 0 })
}

func (e *edit) applyToQueue(directive *pbs.Directive) error {
	queues := slices.Clone(e.config.Queues)
	at := slices.IndexFunc(queues, func(q *pbs.Queue) bool { return q.Name == directive.Name })
	switch {
	case directive.Verb == pbs.Create && at >= 0:
		return pbs.ErrQueueExists.Err()
	case directive.Verb == pbs.Create:
		if err := checkQueueName(directive.Name); err != nil {
			return err
		}
		at, queues = len(queues), append(queues, &pbs.Queue{Name: directive.Name})
	case at < 0:
		return pbs.ErrUnknownQueue.Err()
	case directive.Verb == pbs.Delete:
		e.config.Queues = slices.Delete(queues, at, at+1)
		if e.config.Server.DefaultQueue == directive.Name {
			e.config.Server.DefaultQueue = ""
		}
		return nil
	}
	queues[at] = new(*queues[at])
	e.config.Queues = queues
	return queueTable().apply(e, queues[at], directive.Settings)
}
