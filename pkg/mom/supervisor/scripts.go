package supervisor

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// abortingExit is the status with which a prologue ends the job. Any other but 0 requeues it.
const abortingExit = 1

// prologue leaves its output and its verdict in the plan. From here on the run
// is owed its epilogue, which may have to undo a part of the prologue's work.
func (r *run) prologue(plan *launch.Plan) {
	scripts := plan.Scripts
	if scripts == nil {
		return
	}
	ctx := context.Background()
	scripts.Sister, scripts.Joined = plan.Sister, plan.Stdout.Path == plan.Stderr.Path
	r.amend(ctx, func() { r.Scripts = scripts })
	if scripts.Prologue == "" {
		return
	}
	h, err := r.startHelper(ctx, prologue, scripts.Before())
	if err != nil {
		plan.Prelude.Failure = launch.Failf(pbs.ExitRetry, "%v", err)
		return
	}
	overdue := false
	for !overdue && !h.exited() && !r.wish().Stop {
		overdue = h.await(scripts.Timeout.Std(), r.changed)
	}
	outcome := r.closeHelper(h, overdue, scripts.Timeout.Std())
	r.amend(ctx, func() { r.Helper = nil })
	switch plan.Prelude.Printed = outcome.Printed; {
	case r.wish().Stop:
		plan.Prelude.Failure = stoppedUnstarted()
	case outcome.exitCode == abortingExit:
		plan.Prelude.Failure = launch.Failf(pbs.ExitNotStarted, "%s", outcome.problem)
	case outcome.problem != "":
		plan.Prelude.Failure = launch.Failf(pbs.ExitRetry, "%s", outcome.problem)
	}
}

// cutShort gives a result to a run whose supervisor died between the prologue
// and the launch, so that it gets its epilogue before the job is tried again.
func (e *entry) cutShort(id pbs.RunID) {
	if e.Scripts != nil && e.Result == nil && e.Origin == nil {
		e.Result = &pbs.Result{
			Run: id, Status: pbs.ExitRetry, Personal: true, Ended: pbs.TimeOf(time.Now()),
			Reason: "the node's supervisor was restarted before the job could start",
		}
	}
}

// epilogue runs before anything is cleared away. The debt stays in the journal
// until it has ended, so a later supervisor waits for it or runs it.
func (r *run) epilogue(result pbs.Result) pbs.Result {
	scripts := r.Scripts
	if scripts == nil {
		return result
	}
	ctx := context.Background()
	r.amend(ctx, func() { r.ended, r.Result = true, new(result) })
	if r.leftover != nil {
		<-r.leftover
	}
	var outcome helped
	if scripts.Epilogue != "" {
		outcome = r.runEpilogue(scripts, result)
	}
	if outcome.problem != "" {
		slog.Warn("an epilogue failed", "run", r.id, "problem", outcome.problem)
		outcome.Note(outcome.problem)
		result.Reason = strings.TrimPrefix(result.Reason+"; "+outcome.problem, "; ")
	}
	if r.Site != nil && !scripts.Sister {
		r.print(r.Site, outcome.Printed)
	}
	r.amend(ctx, func() { r.Scripts, r.Helper, r.Result = nil, nil, new(result) })
	return result
}

func (r *run) runEpilogue(scripts *launch.Scripts, result pbs.Result) helped {
	h := r.Helper
	if h == nil {
		var err error
		if h, err = r.startHelper(context.Background(), epilogue, scripts.After(result)); err != nil {
			return helped{problem: err.Error()}
		}
	}
	var overdue bool
	r.rest(func() { overdue = h.await(scripts.Timeout.Std(), nil) })
	return r.closeHelper(h, overdue, scripts.Timeout.Std())
}
