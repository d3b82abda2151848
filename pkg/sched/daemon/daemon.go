// Package daemon is pbssched: it connects the planner to a server and a clock.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
)

const (
	longestPause = 50 * time.Millisecond
	refusalPause = time.Second
)

var errShutdown = errors.New("the server asked for a shutdown")

// Run plans for the server until the context ends or the server says stop.
func Run(ctx context.Context, client *api.Client, log *slog.Logger) {
	for complaint, pause := "", time.Millisecond; ; pause = min(2*pause, longestPause) {
		stream, err := api.OpenSession[sched.FromScheduler, sched.ToScheduler](ctx, client, api.PathScheduler)
		if err == nil {
			log.Info("connected", "server", client.Server)
			complaint, pause, err = "", time.Millisecond, serve(ctx, stream)
		}
		if ctx.Err() != nil || errors.Is(err, errShutdown) {
			return
		}
		if pause == longestPause && err.Error() != complaint {
			complaint = err.Error()
			log.Info("not planning", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

type session struct {
	stream  *api.Stream[sched.FromScheduler, sched.ToScheduler]
	planner *sched.Planner
	// fruitless is true while nothing has changed since the last plan.
	fruitless bool
	// ready is false while a plan is out, and before the mirror is whole.
	ready   bool
	alarm   *time.Timer
	holdups []sched.Holdup
	outlook outlook
	bids    []*sched.Bid
}

func serve(ctx context.Context, stream *api.Stream[sched.FromScheduler, sched.ToScheduler]) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer stream.Close()
	messages := make(chan sched.ToScheduler, 1024)
	go func() {
		for {
			message, err := stream.Receive()
			if message.Shutdown {
				err = errShutdown
			}
			if err != nil {
				end(err)
				return
			}
			select {
			case messages <- message:
			case <-ctx.Done():
				return
			}
		}
	}()
	s := &session{stream: stream, planner: sched.New(), alarm: time.NewTimer(time.Hour)}
	defer s.alarm.Stop()
	for {
		select {
		case message := <-messages:
			s.absorb(message)
			// A burst of changes gets one round.
			for range len(messages) {
				s.absorb(<-messages)
			}
		case <-s.alarm.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if s.ready {
			s.plan()
		}
	}
}

func (s *session) absorb(message sched.ToScheduler) {
	if message.Update != nil {
		s.planner.Observe(message.Update)
		s.outlook.changed = true
	}
	if message.Question != nil {
		s.outlook.questions = append(s.outlook.questions, *message.Question)
	}
	if message.Bid != nil {
		s.bids = append(s.bids, message.Bid)
	}
	if message.Draft != nil {
		s.outlook.drafts = append(s.outlook.drafts, message.Draft)
	}
	s.planner.Measure(message.Samples)
	s.ready = s.ready || message.Ready
	s.fruitless = s.fruitless && message.Update == nil
}

func (s *session) plan() {
	if s.fruitless {
		// The same plan would be refused again, and each costs a write.
		s.fruitless = false
		s.alarm.Reset(refusalPause)
		return
	}
	now := pbs.TimeOf(time.Now())
	decision := s.planner.Plan(now)
	var message sched.FromScheduler
	if len(decision.Plan.Steps) > 0 {
		message.Plan, s.ready = &decision.Plan, false
		s.fruitless = true
	}
	if len(s.bids) > 0 {
		message.Terms, s.bids, s.ready = s.planner.Terms(s.bids[0], now), s.bids[1:], false
	}
	if !slices.Equal(decision.Holdups, s.holdups) {
		s.holdups = append([]sched.Holdup{}, decision.Holdups...)
		message.Holdups = new(s.holdups)
	}
	if !s.ready || message.Holdups != nil {
		s.stream.Send(message)
	}
	// The server works on the plan meanwhile.
	if due, ever := s.outlook.due(); ever && !due.After(time.Now()) {
		var news sched.FromScheduler
		if s.outlook.look(s.planner, &news); news.Estimates != nil || news.Answers != nil {
			s.stream.Send(news)
		}
	}
	wake, ever := s.outlook.due()
	if next := decision.Next.Local(); decision.Next != 0 && (!ever || next.Before(wake)) {
		wake, ever = next, true
	}
	if s.alarm.Stop(); ever {
		s.alarm.Reset(time.Until(wake))
	}
}
