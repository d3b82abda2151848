package supervisor

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// leastSetUp keeps a busy node from failing jobs that have a tiny walltime.
	leastSetUp = 10 * time.Second
	// cancelPatience is how long a cancelled launch gets to undo its work.
	cancelPatience = time.Second
)

var errStageOutCut = errors.New("stage-out was cut short because the job was deleted; its files are kept")

func stoppedUnstarted() *launch.Failure {
	return &launch.Failure{Status: pbs.SignalBase + int(syscall.SIGTERM)}
}

// begin notes the run durably, and then starts it.
func (r *run) begin(plan *launch.Plan) *launch.Failure {
	r.mu.Lock()
	err := r.note()
	r.mu.Unlock()
	if err == nil {
		err = r.journal.Sync()
	}
	if err != nil {
		return launch.Failf(pbs.ExitRetry, "the node cannot write its journal: %v", err)
	}
	for wish := r.wish(); wish.Suspended || wish.Stop; wish = r.wish() {
		if wish.Stop {
			return stoppedUnstarted()
		}
		r.rest(func() { <-r.changed })
	}
	r.prologue(plan)
	restart := r.findCheckpoint(plan)
	if failure := r.seat(plan); failure != nil {
		return failure
	}
	launched := r.launch(plan)
	if launched.Failure != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.Site = &launched.Site
		return cmp.Or(plan.Prelude.Failure, launched.Failure)
	}
	r.attach(launched.Family)
	if restart != nil {
		r.amend(context.Background(), func() { r.noteCheckpoint(*restart) })
	}
	return nil
}

// launch leaves a set-up that hangs behind when the run is stopped or its
// walltime has passed. Either that or the fork happens: the gate decides.
func (r *run) launch(plan *launch.Plan) launch.Launched {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	gate := func(site launch.Site, origin proc.Origin) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err := ctx.Err(); err != nil {
			return err
		}
		r.Site, r.Origin, r.Clock = &site, &origin, stopwatch{Since: origin.After}
		return r.note()
	}
	done := make(chan launch.Launched, 1)
	marker := r.brand.Marker(r.journal.Name() + "." + strconv.FormatUint(uint64(r.id), 10))
	go func() { done <- r.launcher.Start(ctx, plan, marker, gate) }()

	launched := r.awaitLaunch(done)
	if launched.impatient == nil {
		return launched.Launched
	}
	// A pulled job may have waited for its home, where it can still start.
	if plan.Pulled != nil && !r.wish().Stop {
		launched.impatient.Status = pbs.ExitDeclined
	}
	r.mu.Lock()
	forking := r.Origin != nil
	cancel()
	r.mu.Unlock()
	if forking {
		return <-done
	}
	select {
	case undone := <-done:
		return launch.Launched{Site: undone.Site, Failure: launched.impatient}
	case <-time.After(cancelPatience):
		r.spawn(func() {
			if site := r.launcher.Tidy((<-done).Site); site != nil {
				_, _ = r.launcher.Clear(ctx, site, false) // the run has been reported
			}
		})
		return launch.Launched{Failure: launched.impatient}
	}
}

// awaited is a finished launch, or why it is not waited for any longer.
type awaited struct {
	launch.Launched
	impatient *launch.Failure
}

func (r *run) awaitLaunch(done <-chan launch.Launched) awaited {
	for began := time.Now(); ; {
		wish := r.wish()
		if wish.Stop {
			return awaited{impatient: stoppedUnstarted()}
		}
		var overdue <-chan time.Time
		if wish.Walltime > 0 {
			overdue = time.After(max(wish.Walltime.Std(), leastSetUp) - time.Since(began))
		}
		select {
		case launched := <-done:
			return awaited{Launched: launched}
		case <-r.changed:
		case <-overdue:
			return awaited{impatient: launch.Failf(pbs.ExitNotStarted,
				"it was not ready to start within its walltime of %s: look for a hung file system, a slow stage-in, or output to a FIFO that nobody reads", wish.Walltime)}
		}
	}
}

// attach notes who the job's top process is.
func (r *run) attach(family *proc.Family) {
	r.mu.Lock()
	defer r.mu.Unlock()
	origin := family.Origin()
	r.family, r.Origin = family, &origin
	r.cell.Hold(family, r.Clock.Paused)
	r.applySuspension()
	r.save()
}
