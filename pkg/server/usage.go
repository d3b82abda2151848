package server

import (
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// usageTable holds the latest sample of each run. Samples come too often for
// the log, and nodes send fresh ones after a restart.
type usageTable struct {
	mu    sync.Mutex
	byRun map[pbs.RunID]pbs.Usage
}

func (u *usageTable) record(samples []pbs.Sample) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byRun == nil {
		u.byRun = map[pbs.RunID]pbs.Usage{}
	}
	for _, sample := range samples {
		u.byRun[sample.Run] = sample.Usage
	}
}

func (u *usageTable) of(run pbs.RunID) pbs.Usage {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byRun[run]
}

func (u *usageTable) all() (samples []pbs.Sample) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for run, usage := range u.byRun {
		samples = append(samples, pbs.Sample{Run: run, Usage: usage})
	}
	return samples
}

func (u *usageTable) follow(changes *state.Changes) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, change := range changes.Jobs {
		if endsRun(change) {
			delete(u.byRun, change.Old.Run.ID)
		}
	}
}

func endsRun(change state.JobChange) bool {
	return change.Old != nil && change.Old.State.Active() && !change.New.State.Active()
}
