package main

import (
	"context"
	"time"
)

const warmUpJobs = 16

func jobRate(label string, j job) func(context.Context, *trial) ([]figure, error) {
	return func(ctx context.Context, t *trial) ([]figure, error) {
		return throughput(ctx, t, label, t.scaled(1500), func(count int) error {
			_, err := t.burst(ctx, j, count, manyClients)
			return err
		})
	}
}

func taskRate(ctx context.Context, t *trial) ([]figure, error) {
	return throughput(ctx, t, "Array tasks a second", t.scaled(2000), func(count int) error {
		_, err := t.submit(ctx, job{tasks: count})
		return err
	})
}

// throughput times from the first submission until every job has reported and
// the system lists none as unfinished.
func throughput(ctx context.Context, t *trial, label string, count int, submit func(count int) error) ([]figure, error) {
	var took time.Duration
	for _, size := range []int{warmUpJobs, count} {
		began := time.Now()
		if err := submit(size); err != nil {
			return nil, err
		}
		if _, err := t.finish(ctx, size); err != nil {
			return nil, err
		}
		took = time.Since(began)
	}
	return []figure{rate(label, count, took)}, nil
}

func submitToStart(ctx context.Context, t *trial) ([]figure, error) {
	// Slurm schedules once a second. A job submitted as soon as the last one
	// ends would always wait the longest, so the pauses cover that second evenly.
	const tick = time.Second
	count := t.scaled(50)
	var pause time.Duration
	times, err := sample(count, func() (time.Duration, error) {
		pause = (pause + tick/time.Duration(count)) % tick
		if err := sleep(ctx, pause); err != nil {
			return 0, err
		}
		began := time.Now()
		if _, err := t.submit(ctx, job{}); err != nil {
			return 0, err
		}
		started, err := t.finish(ctx, 1)
		return started.Sub(began), err
	})
	if err != nil {
		return nil, err
	}
	name, tail := times.tail()
	return []figure{duration("Submit to start, median", times.median()), duration("Submit to start, "+name, tail)}, nil
}
