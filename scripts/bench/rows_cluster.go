package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// submitWhilePolled times submits, first undisturbed and then while the
// benchmark's own user lists every job in full, in several loops.
func submitWhilePolled(ctx context.Context, t *trial) ([]figure, error) {
	// The pauses spread the submits over several listings.
	const pause = 20 * time.Millisecond
	submits := func() (samples, error) {
		return sample(t.scaled(200), func() (time.Duration, error) {
			if err := sleep(ctx, pause); err != nil {
				return 0, err
			}
			began := time.Now()
			_, err := t.submit(ctx, heldJob)
			return time.Since(began), err
		})
	}
	quiet, err := submits()
	if err != nil {
		return nil, err
	}
	polling, stop := context.WithCancel(ctx)
	defer stop()
	var pollers errgroup.Group
	for range manyClients {
		pollers.Go(func() (err error) {
			for err == nil {
				err = account{}.command(polling, t.work, t.cluster.environment(), t.cluster.fullListCommand()).Run()
			}
			if polling.Err() != nil {
				return nil
			}
			return fmt.Errorf("polling: %w", err)
		})
	}
	polled, err := submits()
	stop()
	if err := errors.Join(err, pollers.Wait()); err != nil {
		return nil, err
	}
	name, quietTail := quiet.tail()
	_, polledTail := polled.tail()
	return []figure{
		duration("A submit now and then, median", quiet.median()), duration("  beside 8 loops of full listings", polled.median()),
		duration("A submit now and then, "+name, quietTail), duration("  beside 8 loops of full listings", polledTail),
	}, nil
}

// failover times from the end of the leader and its scheduler until a job that
// is submitted at that moment starts. A frozen leader closes no connection,
// like one whose machine has lost power.
func failover(ctx context.Context, t *trial) (figures []figure, err error) {
	cluster, ok := t.cluster.(*peerbatch)
	if !ok {
		return nil, errors.New("only peerbatch has a leader")
	}
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
	}{{"killed", syscall.SIGKILL}, {"frozen", syscall.SIGSTOP}} {
		times, err := sample(t.scaled(10), func() (time.Duration, error) {
			victims, err := cluster.awaitLeader(ctx)
			if err != nil {
				return 0, err
			}
			began := time.Now()
			for _, pid := range victims {
				err = errors.Join(err, syscall.Kill(pid, fault.signal))
				defer syscall.Kill(pid, syscall.SIGCONT) //nolint:errcheck // a killed one is gone
			}
			if _, submitErr := t.submit(ctx, job{}); err != nil || submitErr != nil {
				return 0, errors.Join(err, submitErr)
			}
			started, err := t.finish(ctx, 1)
			return started.Sub(began), err
		})
		if err != nil {
			return nil, err
		}
		name, tail := times.tail()
		figures = slices.Concat(figures, []figure{duration("Leader "+fault.name+" to next start, median", times.median()), duration("  "+name, tail)})
	}
	return figures, nil
}
