package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/sitescript"
)

// printPatience is how long a hung output file may hold up a run that has more to do.
const printPatience = 10 * time.Second

// helper is the site's program that is running for a run: its prologue, its
// checkpoint command or its epilogue. It is noted before the fork.
type helper struct {
	Kind   helperKind  `json:"kind"`
	Name   string      `json:"name"`
	Boot   string      `json:"boot"`
	Origin proc.Origin `json:"origin"`
	family *proc.Family
}

type helperKind string

const (
	prologue          helperKind = "prologue"
	epilogue          helperKind = "epilogue"
	checkpointCommand helperKind = "checkpoint command"
)

// helped is how a helper fared.
type helped struct {
	launch.Printed
	// problem is empty after exit status 0.
	problem  string
	exitCode int
}

// startHelper fails once ctx has ended, after which the record is not the caller's to write.
func (r *run) startHelper(ctx context.Context, kind helperKind, program launch.Helper) (*helper, error) {
	now := proc.Uptime()
	program.Name = fmt.Sprintf("%d.%d", r.id, now)
	h := &helper{Kind: kind, Name: program.Name, Boot: r.boot}
	h.Origin = proc.Origin{Marker: r.brand.Marker(r.journal.Name() + "." + h.Name), UID: program.User.UID, After: now}
	if !r.amend(ctx, func() { r.Helper = h }) {
		return nil, ctx.Err()
	}
	family, err := r.launcher.StartHelper(program, h.Origin)
	if err != nil {
		r.launcher.Collect(h.Name)
		r.amend(ctx, func() { r.Helper = nil })
		return nil, fmt.Errorf("the %s cannot be run: %w", kind, err)
	}
	h.family = family
	r.amend(ctx, func() { h.Origin = family.Origin() })
	return h, nil
}

// amend changes the record unless ctx has ended, which happens under the lock.
func (r *run) amend(ctx context.Context, change func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return false
	}
	change()
	r.save()
	return true
}

// await reports whether the helper has used up its time. It also returns when
// the helper ends, and when woken.
func (h *helper) await(limit time.Duration, wake <-chan struct{}) (overdue bool) {
	select {
	case <-h.family.Exited():
	case <-wake:
	case <-time.After(h.family.Origin().After + limit - proc.Uptime()):
		return !h.exited()
	}
	return false
}

func (h *helper) exited() bool { return hasExited(h.family) }

func hasExited(family *proc.Family) bool {
	select {
	case <-family.Exited():
		return true
	default:
		return false
	}
}

// closeHelper kills what is left of a helper.
func (r *run) closeHelper(h *helper, overdue bool, limit time.Duration) (outcome helped) {
	if h.family != nil && !h.family.Close() {
		slog.Error("a site's program outlasts SIGKILL", "run", r.id, "kind", h.Kind)
	}
	outcome.Printed = r.launcher.Collect(h.Name)
	if h.family == nil {
		return outcome
	}
	var problem string
	switch status := h.family.Status(); {
	case overdue:
		problem = sitescript.TimedOut(limit)
	case status != nil && *status != 0:
		problem, outcome.exitCode = sitescript.Ending(*status), status.ExitStatus()
	default:
		return outcome
	}
	outcome.problem = sitescript.Explain(fmt.Sprintf("the %s %s", h.Kind, problem), outcome.Stderr, outcome.Stdout)
	return outcome
}

// recoverHelper keeps an epilogue that had started. Any other helper is killed:
// a prologue's run is requeued, and a checkpoint is taken again.
func (r *run) recoverHelper(inherited map[string]*proc.Family) {
	h := r.Helper
	if h == nil {
		return
	}
	if h.family = inherited[h.Origin.Marker]; h.family == nil && h.Boot == r.boot {
		h.family = r.tracker.Adopt(h.Origin)
	}
	if h.Kind == epilogue && h.family != nil && h.family.Origin().PID != 0 {
		return
	}
	r.Helper, r.leftover = nil, make(chan struct{})
	r.spawn(func() {
		defer close(r.leftover)
		r.closeHelper(h, false, 0)
	})
}

// within gives up on work that hangs with a user's file system. The work must not fork.
func within[T any](ctx context.Context, limit time.Duration, work func() (T, error)) (none T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := work()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-time.After(limit):
		return none, fmt.Errorf("the file system did not answer within %s", limit)
	}
}

// attempt is within for work that has no value.
func attempt(ctx context.Context, limit time.Duration, work func() error) error {
	_, err := within(ctx, limit, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

func (r *run) print(site *launch.Site, printed launch.Printed) {
	if err := attempt(context.Background(), printPatience, func() error { return r.launcher.Print(site, printed) }); err != nil {
		slog.Warn("cannot add to a job's output", "run", r.id, "error", err)
	}
}
