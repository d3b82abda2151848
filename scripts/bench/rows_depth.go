package main

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

func memory(_ context.Context, t *trial) ([]figure, error) {
	pids, err := t.cluster.serverPIDs()
	if err != nil {
		return nil, err
	}
	resident := 0
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		if err != nil {
			return nil, err
		}
		stat, err := process.Stat()
		if err != nil {
			return nil, err
		}
		resident += stat.ResidentMemory()
	}
	return []figure{size(fmt.Sprintf("Server memory at %d jobs", len(t.held)), resident)}, nil
}

func listAll(ctx context.Context, t *trial) ([]figure, error) {
	return timeListing(ctx, t, fmt.Sprintf("List %d jobs", len(t.held)), t.scaled(20), t.cluster.listCommand(), t.held)
}

func listOne(ctx context.Context, t *trial) ([]figure, error) {
	middle := t.held[len(t.held)/2]
	return timeListing(ctx, t, fmt.Sprintf("List one of %d jobs", len(t.held)), t.scaled(300), t.cluster.statusCommand(middle), []jobNumber{middle})
}

func timeListing(ctx context.Context, t *trial, label string, count int, command []string, want []jobNumber) ([]figure, error) {
	times, err := sample(count, func() (time.Duration, error) {
		began := time.Now()
		output, err := t.run(ctx, command)
		if err != nil {
			return 0, err
		}
		took := time.Since(began)
		return took, expectAll(want, jobNumbers(output))
	})
	if err != nil {
		return nil, err
	}
	return []figure{duration(label, times.median())}, nil
}

// restart times from starting the server until it shows the newest job.
func restart(ctx context.Context, t *trial) ([]figure, error) {
	const restarts = 3
	newest := t.held[len(t.held)-1:]
	times, err := sample(restarts, func() (time.Duration, error) {
		if err := t.cluster.stopServer(); err != nil {
			return 0, err
		}
		began := time.Now()
		if err := t.cluster.startServer(ctx); err != nil {
			return 0, err
		}
		listed, err := t.awaitListing(ctx, t.cluster.statusCommand(newest[0]))
		if err != nil {
			return 0, err
		}
		took := time.Since(began)
		if err := expectAll(newest, listed); err != nil {
			return 0, err
		}
		return took, t.expectQueued(ctx, t.held)
	})
	if err != nil {
		return nil, err
	}
	return []figure{duration(fmt.Sprintf("Restart with %d jobs", len(t.held)), times.median())}, nil
}
