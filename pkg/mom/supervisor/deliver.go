package supervisor

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// rememberedDeliveries is per run, and far more than are retried at one time.
const rememberedDeliveries = 512

var errNotRunning = errors.New("the job is not running on this node")

func (s *supervisor) answer(delivery *api.Delivery, err error) {
	answer := &api.Delivered{ID: delivery.ID}
	if err != nil {
		answer.Problem = err.Error()
	}
	s.tell(api.FromNode{Delivered: answer})
}

// enqueue holds a delivery until the job has started.
func (r *run) enqueue(e errand) {
	delivery := e.Delivery
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case slices.Contains(r.Delivered, delivery.ID):
		r.answer(delivery, nil)
	case r.ended:
		r.answer(delivery, errNotRunning)
	default:
		r.deliveries = append(r.deliveries, e)
		poke(r.changed)
	}
}

// deliver notes each delivery before making it, so none is made twice. No
// process joins a job while that is suspended.
func (r *run) deliver() {
	r.mu.Lock()
	defer r.mu.Unlock()
	var held []errand
	for _, e := range r.deliveries {
		delivery := e.Delivery
		if e.joins() && r.Clock.Paused {
			held = append(held, e)
			continue
		}
		if slices.Contains(r.Delivered, delivery.ID) {
			r.answer(delivery, nil)
			continue
		}
		r.Delivered = append(r.Delivered[max(0, len(r.Delivered)+1-rememberedDeliveries):], delivery.ID)
		r.save()
		if site := r.Site; e.joins() {
			r.spawn(func() { r.admit(e, site) })
		} else if delivery.Signal != nil {
			r.Signalled = true
			r.answer(delivery, r.family.Signal(syscall.Signal(*delivery.Signal)))
		} else if delivery.NodeFile != nil {
			r.answer(delivery, r.Site.RewriteNodeFile(*delivery.NodeFile))
		} else if delivery.Message != nil {
			r.spawn(func() { r.answer(delivery, r.write(site, delivery.Message)) })
		}
	}
	r.deliveries = held
}

// write puts a message in a joined file once.
func (r *run) write(site *launch.Site, message *pbs.MessageAction) error {
	line := strings.TrimSuffix(string(message.Text), "\n")
	if message.Stdout {
		if err := r.launcher.Say(site, pbs.Stdout, line); err != nil || !message.Stderr || site.Stdout.Path == site.Stderr.Path {
			return err
		}
	}
	return r.launcher.Say(site, pbs.Stderr, line)
}
