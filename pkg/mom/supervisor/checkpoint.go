package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// rememberedNotes bounds what is kept for a server that is away.
const rememberedNotes = 16

var errNoCommand = errors.New("the node has no checkpoint_command")

// checkpoints is the part of a record that only a job with qsub -c has.
type checkpoints struct {
	launch.Checkpointing
	// Last is the running time, or the CPU time, at the end of the last attempt.
	Last pbs.Duration `json:"last,omitzero"`
	// Answered is the last Control.Checkpoint that has failed.
	Answered int                  `json:"answered,omitzero"`
	Notes    []pbs.CheckpointNote `json:"notes,omitzero"`
}

// findCheckpoint turns the plan of a job that has a checkpoint into one for a
// restart. It returns what to note once the job has started, if anything.
func (r *run) findCheckpoint(plan *launch.Plan) *pbs.CheckpointNote {
	c := plan.Checkpointing
	if c == nil || plan.Sister || plan.Prelude.Failure != nil {
		return nil
	}
	ctx := context.Background()
	r.amend(ctx, func() { r.Checkpoints = &checkpoints{Checkpointing: *c} })
	if !plan.Append {
		return nil
	}
	dir, err := within(ctx, printPatience, func() (pbs.Text, error) { return r.launcher.LastCheckpoint(c) })
	switch {
	case err == nil && dir != "":
		if err := plan.RestartFrom(dir); err != nil {
			plan.Prelude.Failure = launch.Failf(pbs.ExitRetry, "the restart command cannot be run: %v", err)
		}
		return &pbs.CheckpointNote{Restart: true, Dir: dir}
	case !c.Expected:
	case err != nil:
		plan.Prelude.Failure = &launch.Failure{Status: pbs.ExitRetry, Personal: true, Reason: "its checkpoint cannot be read: " + err.Error()}
	case c.Required:
		plan.Prelude.Failure = launch.Failf(pbs.ExitNotStarted, "this node finds no checkpoint in %s, and the job is not rerunnable", c.Folder)
	default:
		problem := fmt.Sprintf("this node finds no checkpoint in %s, so the job starts from the top", c.Folder)
		plan.Prelude.Note(problem)
		return &pbs.CheckpointNote{Restart: true, Problem: problem}
	}
	return nil
}

// noteCheckpoint needs the lock.
func (r *run) noteCheckpoint(note pbs.CheckpointNote) {
	c := r.Checkpoints
	if note.Run, note.Serial = r.id, 1; len(c.Notes) > 0 {
		note.Serial += c.Notes[len(c.Notes)-1].Serial
	}
	c.Notes = append(slices.Clip(c.Notes[max(0, len(c.Notes)+1-rememberedNotes):]), note)
	r.save()
	r.tell(api.FromNode{Checkpoints: []pbs.CheckpointNote{note}})
}

// checkpointNotes needs the lock.
func (r *record) checkpointNotes() []pbs.CheckpointNote {
	if r.Checkpoints == nil {
		return nil
	}
	return r.Checkpoints.Notes
}

func (r *record) progress() pbs.Duration {
	if r.Checkpoints.ByCPU {
		return r.Usage.CPUTime
	}
	return pbs.DurationOf(r.Clock.read(proc.Uptime()))
}

func (r *record) checkpointWanted() bool { return r.Control.Checkpoint > r.Checkpoints.Answered }

// tendCheckpoints starts one that is due. A job that is suspended or being
// ended cannot save its state, so that calls off one that is under way.
func (r *run) tendCheckpoints() {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch c := r.Checkpoints; {
	case c == nil:
	case r.Clock.Paused || r.Ending != nil:
		r.callOffCheckpoint()
	case r.checkpointing == nil && (r.checkpointWanted() || c.Every > 0 && r.progress()-c.Last >= c.Every):
		ctx, cancel := context.WithCancel(context.Background())
		r.checkpointing = cancel
		how, site, session := c.Checkpointing, r.Site, r.Origin.PID
		r.spawn(func() {
			dir, printed, err := r.takeCheckpoint(ctx, &how, site, session)
			if problem := r.endCheckpoint(ctx, dir, err); problem != "" {
				printed.Note(problem)
				r.print(site, printed)
			}
		})
	}
}

// callOffCheckpoint needs the lock.
func (r *run) callOffCheckpoint() {
	if r.checkpointing != nil {
		r.checkpointing()
		r.checkpointing, r.Helper = nil, nil
	}
}

func (r *run) takeCheckpoint(ctx context.Context, c *launch.Checkpointing, site *launch.Site, session int) (dir pbs.Text, printed launch.Printed, err error) {
	if c.Command == "" {
		return "", printed, errNoCommand
	}
	limit := c.Timeout.Std()
	dir, err = within(ctx, limit, func() (pbs.Text, error) {
		r.checkpointFiles.Lock()
		defer r.checkpointFiles.Unlock()
		if ctx.Err() != nil {
			return "", ctx.Err()
		}
		return r.launcher.NewCheckpoint(c)
	})
	if err != nil {
		return "", printed, err
	}
	h, err := r.startHelper(ctx, checkpointCommand, c.Helper(site, session, dir))
	if err != nil {
		return "", printed, err
	}
	var overdue bool
	r.rest(func() { overdue = h.await(limit, ctx.Done()) })
	outcome := r.closeHelper(h, overdue, limit)
	if outcome.problem != "" || ctx.Err() != nil {
		return "", launch.Printed{Stderr: outcome.Stdout}, errors.New(outcome.problem)
	}
	return dir, printed, attempt(ctx, limit, func() error {
		r.checkpointFiles.Lock()
		defer r.checkpointFiles.Unlock()
		return r.launcher.CommitCheckpoint(c, dir)
	})
}

// endCheckpoint stops the job if the server still wants that, and returns what
// to tell its user.
func (r *run) endCheckpoint(ctx context.Context, dir pbs.Text, err error) (problem string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() != nil {
		return ""
	}
	r.callOffCheckpoint()
	c, wanted := r.Checkpoints, r.checkpointWanted()
	c.Last = r.progress()
	if err != nil {
		note := pbs.CheckpointNote{Problem: "the checkpoint failed, and the job runs on: " + err.Error()}
		if wanted {
			note.Request, c.Answered = r.Control.Checkpoint, r.Control.Checkpoint
		}
		if errors.Is(err, errNoCommand) {
			c.Every = 0
		}
		r.noteCheckpoint(note)
		return note.Problem
	}
	stop := wanted && r.Ending == nil && !hasExited(r.family)
	if stop {
		r.Ending = &ending{Since: proc.Uptime(), Status: pbs.ExitCheckpointed, Reason: "Job stopped after its checkpoint, from which it will restart"}
	}
	r.noteCheckpoint(pbs.CheckpointNote{Dir: dir})
	if stop {
		_ = r.family.Signal(syscall.SIGTERM) // Close deals with those that it misses
		r.applySuspension()
		poke(r.changed)
	}
	return ""
}

// closeCheckpoints ends the checkpointing of a job whose top process has ended.
func (r *run) closeCheckpoints() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.callOffCheckpoint()
}

// dropCheckpoints removes those of a job that has succeeded. Any other job may
// run again, or its user may want them.
func (r *run) dropCheckpoints(result pbs.Result) {
	if r.Checkpoints == nil || result.Status != 0 || r.wish().Stop {
		return
	}
	c := r.Checkpoints.Checkpointing
	if err := attempt(context.Background(), printPatience, func() error { return r.launcher.DropCheckpoints(&c) }); err != nil && !errors.Is(err, fs.ErrNotExist) {
		slog.Warn("cannot remove a job's checkpoints", "run", r.id, "error", err)
	}
}
