package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	deliveryPatience = 10 * time.Second
	maxMessageBytes  = 64 << 10
)

func (l *leader) act(c *call, action *pbs.Action, command *state.Command) (*api.Acted, error) {
	command.Act = action
	delivery := api.Delivery{ID: c.caller.User + ":" + cmp.Or(command.Request, rand.Text()), Message: action.Message}
	switch {
	case action.Signal != nil && !state.IsPseudoSignal(action.Signal.Name):
		number, err := signalNumber(action.Signal.Name)
		if err != nil {
			return nil, err
		}
		delivery.Signal = &number
	case action.Message != nil && len(action.Message.Text) > maxMessageBytes:
		return nil, pbs.ErrBadValue.Because("the message has %d bytes, and the limit is %d", len(action.Message.Text), maxMessageBytes)
	case action.GiveBack != nil:
		delivery.NodeFile = new(string)
	case action.Delete != nil:
		action.Delete.Message = clip(action.Delete.Message, keptNoteBytes)
	}
	if err := l.vetAction(command); err != nil {
		return nil, err
	}
	outcome, promises, err := l.actOnTerms(c.Context(), command)
	if err != nil {
		return nil, err
	}
	return &api.Acted{Promises: promises, Failures: slices.Concat(outcome.Failures, l.deliver(c.Context(), delivery, outcome.Recipients), l.awaitCheckpoints(c.Context(), outcome.Checkpointing))}, nil
}

func signalNumber(name string) (int, error) {
	const highest = 64
	upper := "SIG" + strings.TrimPrefix(strings.ToUpper(name), "SIG")
	if number, err := strconv.ParseUint(name, 10, 8); err == nil && number <= highest {
		return int(number), nil
	}
	if number := unix.SignalNum(upper); number != 0 || upper == "SIGNULL" {
		return int(number), nil
	}
	return 0, pbs.ErrUnknownSignal.Because("%.40q: use a name such as SIGUSR1, a number up to %d, suspend or resume", name, highest)
}

// deliver sends a signal or message to runs, and waits to hear that it arrived.
func (l *leader) deliver(ctx context.Context, delivery api.Delivery, runs []pbs.RunID) (failures []pbs.Failure) {
	if len(runs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryPatience)
	defer cancel()
	type sent struct {
		job, node string
		answer    <-chan string
	}
	var all []sent
	l.store.Read(func(view store.View) {
		for _, run := range runs {
			if job := cmp.Or(view.JobOf(run), view.LentRun(run)); job != nil {
				each := delivery
				each.ID, each.Run = fmt.Sprint(delivery.ID, ":", run), run
				if each.NodeFile != nil {
					// The run has started, so the file is within its bound.
					lines, _ := job.NodeFile()
					each.NodeFile = &lines
				}
				one := sent{job: job.ID.At(view.Config().Name), node: job.Run.Node()}
				if job.Away() {
					one.answer = l.deliverAway(ctx, job.Run.Loan.Site, each)
				} else {
					one.answer = l.nodes.deliver(one.node, &each)
				}
				all = append(all, one)
			}
		}
	})
	for _, one := range all {
		problem := problemSilent
		select {
		case problem = <-one.answer:
		case <-ctx.Done():
		}
		if problem != "" {
			failures = append(failures, pbs.Failure{Job: one.job, Error: pbs.ErrUnavailable.Because("node %s: %s", one.node, problem)})
		}
	}
	return failures
}
