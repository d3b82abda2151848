package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	scriptName = "job.sh"
	// script is every job of every row. Each system sets one of the variables,
	// to a value that differs between the tasks of an array too.
	script = "#!/bin/sh\necho \"$PBS_JOBID$SLURM_JOB_ID\" >%s\n"
	// stallCheck is the silence after which jobs are suspected of having failed.
	stallCheck = 3 * time.Second
)

// reports hears from the jobs themselves, through a FIFO. That shows when they
// ran, and that they did, without loading either server with questions.
type reports struct {
	fifo    *os.File
	arrived chan struct{}

	mu sync.Mutex
	// ids are the reports since the last settle, and latest is when the last came.
	ids    []string
	latest time.Time
}

// listenForReports puts the FIFO and the job script in a folder.
func listenForReports(dir string, user account) (*reports, error) {
	path, scriptPath := filepath.Join(dir, "reports"), filepath.Join(dir, scriptName)
	if err := errors.Join(syscall.Mkfifo(path, 0o600), user.own(path), writePublic(scriptPath, fmt.Sprintf(script, path))); err != nil {
		return nil, err
	}
	// As a writer too, we never see the end of the file between jobs.
	fifo, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	r := &reports{fifo: fifo, arrived: make(chan struct{}, 1)}
	go r.read()
	return r, nil
}

func writePublic(path, content string) error {
	return errors.Join(os.WriteFile(path, []byte(content), 0o644), os.Chmod(path, 0o644))
}

func (r *reports) read() {
	for lines := bufio.NewScanner(r.fifo); lines.Scan(); {
		r.mu.Lock()
		r.ids, r.latest = append(r.ids, lines.Text()), time.Now()
		r.mu.Unlock()
		select {
		case r.arrived <- struct{}{}:
		default:
		}
	}
}

func (r *reports) close() error { return r.fifo.Close() }

func (r *reports) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.ids)
}

// await waits for that many reports, unless no job is left to send them.
func (r *reports) await(ctx context.Context, want int, queueEmpty func() (bool, error)) error {
	for r.count() < want {
		select {
		case <-r.arrived:
		case <-ctx.Done():
			return fmt.Errorf("%d of %d jobs ran: %w", r.count(), want, context.Cause(ctx))
		case <-time.After(stallCheck):
			if empty, err := queueEmpty(); err != nil {
				return err
			} else if got := r.count(); empty && got < want {
				return fmt.Errorf("the queue is empty, but only %d of %d jobs ran", got, want)
			}
		}
	}
	return nil
}

// settle checks that so many jobs have reported once each, and starts afresh.
// It returns the time of the last report.
func (r *reports) settle(want int) (time.Time, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	distinct := map[string]bool{}
	for _, id := range r.ids {
		distinct[id] = true
	}
	if len(r.ids) != want || len(distinct) != want {
		return time.Time{}, fmt.Errorf("%d jobs were submitted, but %d ran, %d times in all", want, len(distinct), len(r.ids))
	}
	r.ids = nil
	return r.latest, nil
}
