package server

import (
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

type schedulerStream = api.Stream[sched.ToScheduler, sched.FromScheduler]

// longestBacklog is how many changes a scheduler may fall behind before it is
// cut off, to start again from the present state.
const longestBacklog = 200_000

// schedulerSession is the connection to pbssched. Every server's host may run
// one: the first takes the seat, and the others wait for it.
type schedulerSession struct {
	seat chan struct{}

	mu     sync.Mutex
	stream *schedulerStream
	// retired refuses all schedulers, so that a stopping server starts nothing.
	retired bool
	// The scheduler's outlook changes too often for the log.
	holdups   []sched.Holdup
	estimates map[pbs.JobID]*pbs.Estimate
	// asked has those who wait for an answer, by job.
	asked map[pbs.JobID][]chan *pbs.Prospect
	// bids wait for terms, which come in the same order.
	bids []*bid
}

func newSchedulerSession() schedulerSession { return schedulerSession{seat: make(chan struct{}, 1)} }

func (l *leader) serveScheduler(c *call) error {
	if !c.privileged {
		return errPrivileged(c.Request)
	}
	select {
	case l.scheduler.seat <- struct{}{}:
		defer func() { <-l.scheduler.seat }()
	case <-time.After(api.SilenceLimit):
		return link.TurnAway("another scheduler plans, and this one stands by")
	case <-c.Context().Done():
		return errNotLeading
	case <-l.running.Done():
		return errNotLeading
	}
	return session(l, c.w, c.Request, func(stream *schedulerStream) {
		l.store.Read(func(view store.View) { l.scheduler.attach(stream, view.Dump(), l.usage.all()) })
		defer l.scheduler.detach(stream)
		for {
			message, err := stream.Receive()
			if err != nil || !l.scheduler.explain(stream, &message) {
				return
			}
			if message.Plan == nil && message.Terms == nil {
				continue
			}
			if l.carryOut(message.Plan) != nil {
				return
			}
			l.scheduler.settle(message.Terms)
			stream.Send(sched.ToScheduler{Ready: true})
		}
	})
}

func (l *leader) carryOut(plan *state.Plan) error {
	if plan == nil {
		return nil
	}
	outcome, err := l.apply(l.running, &state.Command{Plan: plan})
	for _, skipped := range outcome.Notes {
		l.Log.Debug("a planned step no longer held", "step", skipped)
	}
	return err
}

func (p *schedulerSession) attach(stream *schedulerStream, dump []*state.Update, samples []pbs.Sample) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retired {
		stream.Close()
		return
	}
	p.stream, p.estimates, p.asked = stream, map[pbs.JobID]*pbs.Estimate{}, map[pbs.JobID][]chan *pbs.Prospect{}
	for _, update := range dump {
		stream.Send(sched.ToScheduler{Update: update})
	}
	stream.Send(sched.ToScheduler{Samples: samples, Ready: true})
	p.repeatBids()
}

func (p *schedulerSession) detach(stream *schedulerStream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == stream {
		p.stream, p.holdups, p.estimates = nil, nil, nil
	}
}

// retire takes no more plans, and may tell the scheduler to exit.
func (p *schedulerSession) retire(shutDown bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != nil && shutDown {
		p.stream.Send(sched.ToScheduler{Shutdown: true})
	}
	p.stream, p.retired = nil, true
}

func (p *schedulerSession) connected() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stream != nil
}

func (p *schedulerSession) follow(changes *state.Changes) {
	if update := changes.Update(); update != nil {
		p.send(sched.ToScheduler{Update: update})
	}
}

func (p *schedulerSession) measure(samples []pbs.Sample) {
	if len(samples) > 0 {
		p.send(sched.ToScheduler{Samples: samples})
	}
}

func (p *schedulerSession) send(message sched.ToScheduler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil {
		return
	}
	if p.stream.Send(message); p.stream.Backlog() > longestBacklog {
		p.stream.Close()
	}
}
