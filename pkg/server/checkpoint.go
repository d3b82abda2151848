package server

import (
	"context"
	"slices"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// checkpointNews wakes the holds that wait to hear of a checkpoint.
type checkpointNews struct {
	mu   sync.Mutex
	next chan struct{}
}

func (n *checkpointNews) await() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.next == nil {
		n.next = make(chan struct{})
	}
	return n.next
}

func (n *checkpointNews) follow(changes *state.Changes) {
	if !slices.ContainsFunc(changes.Jobs, func(change state.JobChange) bool {
		return change.Old != nil && change.Old.Run != nil && change.Old.Run.Checkpoints.Wanted != 0
	}) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.next != nil {
		close(n.next)
		n.next = nil
	}
}

// awaitCheckpoints lets qhold report a checkpoint that fails soon. The job's
// record and its standard error tell of one that fails later.
func (l *leader) awaitCheckpoints(ctx context.Context, runs []pbs.RunID) (failures []pbs.Failure) {
	if len(runs) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, deliveryPatience)
	defer cancel()
	for {
		var news <-chan struct{}
		failures = nil
		l.store.Read(func(view store.View) {
			for _, run := range runs {
				switch job := view.JobOf(run); {
				case job == nil:
				case job.Run.Checkpoints.Problem != "":
					failures = append(failures, pbs.Failure{Job: job.ID.At(view.Config().Name), Error: pbs.ErrUnavailable.Because("%s", job.Run.Checkpoints.Problem)})
				case job.Run.Checkpoints.Wanted != 0 && job.State == pbs.Running:
					news = l.checkpoints.await()
				}
			}
		})
		if news == nil {
			return failures
		}
		select {
		case <-news:
		case <-ctx.Done():
			return failures
		}
	}
}

func (l *leader) takeCheckpoints(session *nodeSession, notes []pbs.CheckpointNote) {
	if l.order(&state.Command{Checkpointed: &state.Checkpointed{Node: session.name, Notes: clippedNotes(notes)}}) != nil {
		// The next session repeats them.
		session.Close()
	}
}

func clippedNotes(notes []pbs.CheckpointNote) []pbs.CheckpointNote {
	for i := range notes {
		notes[i].Problem, notes[i].Dir = clip(notes[i].Problem, keptNoteBytes), clip(notes[i].Dir, keptNoteBytes)
	}
	return notes
}
