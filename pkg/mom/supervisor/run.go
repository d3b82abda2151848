package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/contain"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// run has one goroutine that takes it from its start to its result. Orders
// change the record under the lock, and wake that goroutine.
type run struct {
	*supervisor
	id      pbs.RunID
	ordered pbs.NotedRun
	changed chan struct{}

	mu sync.Mutex
	record
	// family is set once the job has started.
	family     *proc.Family
	deliveries []errand
	// cell is set before that.
	cell *contain.Cell
	// ended is true once no process is left, and reported once the result is final.
	ended, reported bool
	// checkpointing calls off the checkpoint that is under way, if one is.
	checkpointing context.CancelFunc
	// checkpointFiles keeps a slow commit that was given up on from meeting the next attempt.
	checkpointFiles sync.Mutex
	// leftover, if set, is closed once an earlier supervisor's helper is gone.
	leftover chan struct{}
}

func (s *supervisor) newRun(id pbs.RunID, noted entry) *run {
	noted.Run.ID = id
	return &run{supervisor: s, id: id, ordered: noted.Run, record: noted.record, changed: make(chan struct{}, 1)}
}

// note writes the record, under the lock.
func (r *run) note() error {
	value, err := json.Marshal(&entry{r.ordered, r.record})
	if err != nil {
		return err
	}
	return r.journal.Put(uint64(r.id), value)
}

// save is note for a change that goes ahead in any case.
func (r *run) save() {
	if err := r.note(); err != nil {
		slog.Error("cannot write the journal", "run", r.id, "error", err)
	}
}

func (r *run) wish() api.Control {
	r.mu.Lock()
	defer r.mu.Unlock()
	wish := r.Control
	wish.Suspended = wish.Suspended || r.Yielded
	return wish
}

// control suspends at once, so that the next order finds the CPUs free.
func (r *run) control(wanted api.Control) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if notes := r.checkpointNotes(); notes != nil {
		// Each session begins with a Control, and the last may have lost some.
		r.tell(api.FromNode{Checkpoints: notes})
	}
	wanted.Stop = wanted.Stop || r.Control.Stop
	if r.reported || r.Forgotten || wanted == r.Control {
		return
	}
	r.Control = wanted
	r.applySuspension()
	r.save()
	poke(r.changed)
}

// forget reports whether the run can be erased now. If not, it is killed, and
// erases itself.
func (r *run) forget() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Forgotten, r.Control.Stop, r.Control.KillDelay = true, true, 0
	poke(r.changed)
	return r.reported
}

// applySuspension needs the lock. A job that is being ended runs, so that it
// can act on SIGTERM.
func (r *run) applySuspension() {
	paused := (r.Control.Suspended || r.Yielded) && r.Ending == nil
	if r.family == nil || r.ended || paused == r.Clock.Paused {
		return
	}
	r.Clock = r.Clock.set(paused, proc.Uptime())
	if paused {
		r.cell.Suspend()
	} else {
		r.cell.Resume(r.Ending != nil)
	}
	r.Seat = r.cell.Seat()
}

func (r *run) result(status int, reason string) pbs.Result {
	return pbs.Result{Run: r.id, Status: status, Reason: reason, Ended: pbs.TimeOf(time.Now()), Usage: r.Usage, Breach: r.Breach, Checkpoints: r.checkpointNotes()}
}

func (r *run) live(order *Start) {
	failure := order.Failure
	if failure == nil {
		failure = r.begin(order.Plan)
	}
	if failure == nil {
		r.conclude(r.watch())
		return
	}
	if failure.Status < 0 {
		slog.Warn("a run did not start", "run", r.id, "status", failure.Status, "reason", failure.Reason)
	}
	result := r.result(failure.Status, failure.Reason)
	result.Personal = failure.Personal
	result.HostAway = failure.HostAway
	r.conclude(result)
}

// conclude clears up after a run that has no process left, and reports it.
func (r *run) conclude(result pbs.Result) {
	if r.cell != nil {
		r.cell.Release()
	}
	r.dropCheckpoints(result)
	result = r.epilogue(result)
	if site := r.tidy(result); site != nil {
		if err := r.clear(site, result.Status == 0); err != nil {
			result.StageOutFailed = true
			_, result.Kept = errors.AsType[launch.Kept](err)
			if result.Reason != "" {
				result.Reason += "; "
			}
			result.Reason += err.Error()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record, r.reported = record{Result: &result, Delivered: r.Delivered, Forgotten: r.Forgotten}, true
	if r.Forgotten {
		r.erase(uint64(r.id))
		return
	}
	r.save()
	r.publish(result)
}

// tidy does the quick part of clearing up, and returns the rest, if any.
func (r *run) tidy(result pbs.Result) *launch.Site {
	r.mu.Lock()
	r.ended = true
	site, undelivered := r.Site, r.deliveries
	r.deliveries = nil
	r.mu.Unlock()
	for _, delivery := range undelivered {
		r.enqueue(delivery)
	}
	if site != nil {
		site = r.launcher.Tidy(*site)
	}
	if site == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Forgotten {
		// The files may be a later run's by now.
		site.StageOut, site.Staged, site.Stdout.Remove, site.Stderr.Remove = nil, nil, false, false
	}
	r.Site, r.Result = site, &result
	r.save()
	return site
}

// clear returns why stage-out failed. It can hang with a file system, so an
// order to stop that comes meanwhile ends the wait. A job that was stopped
// before gets time to stage out.
func (r *run) clear(site *launch.Site, succeeded bool) error {
	const afterStop, afterEarlierStop = 2 * time.Second, time.Minute
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan error, 1)
	r.spawn(func() {
		stageOutErr, err := r.launcher.Clear(ctx, site, succeeded)
		if err != nil {
			slog.Warn("cannot clear up after a run", "run", r.id, "error", err)
		}
		done <- stageOutErr
	})
	var overdue <-chan time.Time
	for patience := afterEarlierStop; ; patience = afterStop {
		if r.wish().Stop && overdue == nil {
			overdue = time.After(patience)
		}
		select {
		case err := <-done:
			return err
		case <-r.changed:
		case <-overdue:
			if len(site.StageOut) > 0 || site.Courier != nil {
				return site.Keeping(errStageOutCut)
			}
			return nil
		}
	}
}
