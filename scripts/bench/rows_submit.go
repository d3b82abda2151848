package main

import (
	"context"
	"time"
)

const warmUpSubmits = 50

var heldJob = job{held: true}

func oneSubmit(ctx context.Context, t *trial) ([]figure, error) {
	var acknowledged []jobNumber
	times, err := sample(t.scaled(500), func() (time.Duration, error) {
		began := time.Now()
		number, err := t.submit(ctx, heldJob)
		acknowledged = append(acknowledged, number)
		return time.Since(began), err
	})
	if err != nil {
		return nil, err
	}
	return []figure{duration("One held submit, whole command", times.median())}, t.expectQueued(ctx, acknowledged)
}

func submitRate(label string, clients int) func(context.Context, *trial) ([]figure, error) {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		if _, err := t.burst(ctx, heldJob, warmUpSubmits, clients); err != nil {
			return nil, err
		}
		count, began := t.scaled(1500), time.Now()
		acknowledged, err := t.burst(ctx, heldJob, count, clients)
		if err != nil {
			return nil, err
		}
		result := rate(label, count, time.Since(began))
		return []figure{result}, t.expectQueued(ctx, acknowledged)
	}
}

func lostToKill(ctx context.Context, t *trial) ([]figure, error) {
	acknowledged, err := t.burst(ctx, heldJob, t.scaled(200), manyClients)
	if err != nil {
		return nil, err
	}
	if err := t.cluster.killServer(); err != nil {
		return nil, err
	}
	if err := t.cluster.startServer(ctx); err != nil {
		return nil, err
	}
	listed, err := t.awaitListing(ctx, t.cluster.listCommand())
	if err != nil {
		return nil, err
	}
	return []figure{share("Acknowledged jobs lost to kill -9", missing(acknowledged, listed), len(acknowledged))}, nil
}
