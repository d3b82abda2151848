package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// trial is one cluster as its user sees it.
type trial struct {
	*lab
	cluster cluster
	// work holds the job script and the cluster's folder. Commands run in it.
	work    string
	reports *reports
	// held are the jobs that the scene began with, oldest first.
	held []jobNumber
}

func (l *lab) newTrial(system system, scene scene) (*trial, error) {
	work, err := publicDir(l.dir, "")
	if err != nil {
		return nil, err
	}
	dir, err := publicDir(work, "")
	if err != nil {
		return nil, err
	}
	t := &trial{lab: l, work: work}
	if t.cluster, err = system.create(dir, shape{slots: scene.slots, servers: scene.servers, scale: l.scale}); err != nil {
		return nil, err
	}
	t.reports, err = listenForReports(work, l.user)
	return t, err
}

func (t *trial) prepare(ctx context.Context, depth int) (err error) {
	if err := t.cluster.start(ctx); err != nil || depth == 0 {
		return err
	}
	t.held, err = t.burst(ctx, heldJob, t.scaled(depth), manyClients)
	return err
}

func (t *trial) close() error {
	// Jobs that are still running need their reports read, or they never end.
	return errors.Join(t.cluster.close(), t.reports.close(), os.RemoveAll(t.work))
}

// run runs a command as the user, and returns its output.
func (t *trial) run(ctx context.Context, command []string) (string, error) {
	return t.user.run(ctx, t.work, t.cluster.environment(), command...)
}

func (t *trial) submit(ctx context.Context, j job) (jobNumber, error) {
	j.script = filepath.Join(t.work, scriptName)
	command := t.cluster.submitCommand(j)
	output, err := t.run(ctx, command)
	if err != nil {
		return 0, err
	}
	numbers := jobNumbers(output)
	if len(numbers) != 1 {
		return 0, fmt.Errorf("%s printed %q, not a job id", command[0], output)
	}
	return numbers[0], nil
}

// burst submits a job many times, and returns the numbers in order.
func (t *trial) burst(ctx context.Context, j job, count, clients int) ([]jobNumber, error) {
	numbers := make([]jobNumber, count)
	group, ctx := errgroup.WithContext(ctx)
	for client := range clients {
		group.Go(func() (err error) {
			for i := client; i < count && err == nil; i += clients {
				numbers[i], err = t.submit(ctx, j)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.Sort(numbers)
	if distinct := len(slices.Compact(numbers)); distinct != count {
		return nil, fmt.Errorf("%d submissions got only %d different ids", count, distinct)
	}
	return numbers, nil
}

func (t *trial) unfinished(ctx context.Context) ([]jobNumber, error) {
	output, err := t.run(ctx, t.cluster.listCommand())
	return jobNumbers(output), err
}

// finish waits until that many more jobs have run, each once, and the queue is
// empty. It returns when the last of them reported.
func (t *trial) finish(ctx context.Context, count int) (time.Time, error) {
	empty := func() (bool, error) {
		listed, err := t.unfinished(ctx)
		return len(listed) == 0, err
	}
	if err := t.reports.await(ctx, count, empty); err != nil {
		return time.Time{}, err
	}
	if err := poll(ctx, "the queue is empty", empty); err != nil {
		return time.Time{}, err
	}
	return t.reports.settle(count)
}

// awaitListing repeats a listing until a server that is starting answers it.
func (t *trial) awaitListing(ctx context.Context, command []string) ([]jobNumber, error) {
	var output string
	var refusal error
	err := poll(ctx, "the server answers", func() (bool, error) {
		var err error
		if output, err = t.run(ctx, command); ctx.Err() == nil {
			refusal = err
		}
		return err == nil, nil
	})
	if err != nil {
		return nil, errors.Join(err, refusal)
	}
	return jobNumbers(output), nil
}

func (t *trial) expectQueued(ctx context.Context, want []jobNumber) error {
	listed, err := t.unfinished(ctx)
	if err != nil {
		return err
	}
	return expectAll(want, listed)
}

func expectAll(want, listed []jobNumber) error {
	if count := missing(want, listed); count > 0 {
		return fmt.Errorf("%d of %d acknowledged jobs are not listed", count, len(want))
	}
	return nil
}

// missing counts the wanted jobs that are not listed. One line vouches for one job.
func missing(want, listed []jobNumber) (count int) {
	present := make(map[jobNumber]bool, len(listed))
	for _, number := range listed {
		present[number] = true
	}
	for _, number := range want {
		if !present[number] {
			count++
		}
		delete(present, number)
	}
	return count
}

// jobNumbers are the numbers that lines begin with. Headings have none.
func jobNumbers(output string) (numbers []jobNumber) {
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		digits := strings.TrimSuffix(line, strings.TrimLeft(line, "0123456789"))
		if number, err := strconv.Atoi(digits); err == nil {
			numbers = append(numbers, jobNumber(number))
		}
	}
	return numbers
}
