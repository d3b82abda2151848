package mom

import (
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// dispatcher passes the server's orders to the supervisor. Starts wait in a
// lane for each user, so a slow look-up holds up nobody else. An order for a
// run whose start still waits goes behind it; all others go at once.
type dispatcher struct {
	prepare func(*api.Start) *supervisor.Start
	send    func(supervisor.Order)
	working sync.WaitGroup

	mu    sync.Mutex
	lanes map[string]*lane
	// waiting has each start that is still to be sent.
	waiting map[pbs.RunID]*waiter
}

type lane struct {
	starts []*waiter
}

type waiter struct {
	start *api.Start
	// behind are the orders that have come for the run since.
	behind []supervisor.Order
}

func newDispatcher(prepare func(*api.Start) *supervisor.Start, send func(supervisor.Order)) *dispatcher {
	return &dispatcher{prepare: prepare, send: send, lanes: map[string]*lane{}, waiting: map[pbs.RunID]*waiter{}}
}

func (d *dispatcher) dispatch(message api.ToNode) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if message.Start != nil {
		d.enqueue(message.Start)
	}
	if control := message.Control; control != nil {
		d.follow(control.Run, supervisor.Order{Control: control})
	}
	if message.Forget != nil {
		// The supervisor ignores a run that it does not know, and now never will.
		for _, id := range message.Forget {
			delete(d.waiting, id)
		}
		d.send(supervisor.Order{Forget: message.Forget})
	}
	if delivery := message.Delivery; delivery != nil && delivery.Guest != nil {
		d.working.Go(func() { d.admit(delivery) })
	} else if delivery != nil {
		d.follow(delivery.Run, supervisor.Order{Delivery: delivery})
	}
}

// admit looks the user up, and so must not hold the lock meanwhile.
func (d *dispatcher) admit(delivery *api.Delivery) {
	guest := &supervisor.Guest{ID: delivery.ID, Run: delivery.Run}
	if guest.Plan = d.prepare(delivery.Guest).Plan; guest.Plan != nil {
		guest.Plan.ForGuest(delivery.Meeting)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.follow(delivery.Run, supervisor.Order{Guest: guest})
}

func (d *dispatcher) follow(id pbs.RunID, order supervisor.Order) {
	if w := d.waiting[id]; w != nil {
		w.behind = append(w.behind, order)
	} else {
		d.send(order)
	}
}

func (d *dispatcher) enqueue(start *api.Start) {
	id, user := start.Job.Run.ID, start.Job.Spec.User()
	if d.waiting[id] != nil {
		return
	}
	start.Control.Run = id
	l := d.lanes[user]
	if l == nil {
		l = new(lane)
		d.lanes[user] = l
		d.working.Go(func() { d.drain(user, l) })
	}
	w := &waiter{start: start}
	l.starts, d.waiting[id] = append(l.starts, w), w
}

func (d *dispatcher) drain(user string, l *lane) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(l.starts) > 0 {
		w := l.starts[0]
		l.starts[0], l.starts = nil, l.starts[1:]
		d.mu.Unlock()
		order := d.prepare(w.start)
		job := w.start.Job
		order.Run = pbs.NotedRun{ID: job.Run.ID, Job: job.ID, Nodes: job.Run.Nodes(), Started: job.Run.Started}
		d.mu.Lock()
		// A Control is the whole wish, so a job that was stopped meanwhile never starts.
		for _, later := range w.behind {
			if later.Control != nil {
				order.Control = *later.Control
			}
		}
		if id := order.Control.Run; d.waiting[id] == w {
			delete(d.waiting, id)
			d.send(supervisor.Order{Start: order})
		}
		for _, later := range w.behind {
			if later.Control == nil {
				d.send(later)
			}
		}
	}
	delete(d.lanes, user)
}

// wait returns when every order has been sent.
func (d *dispatcher) wait() { d.working.Wait() }
