package supervisor

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/mom/journal"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// recoverFrom carries on where the folder's last supervisor stopped.
func recoverFrom(dir string) (s *supervisor, err error) {
	s = &supervisor{runs: map[pbs.RunID]*run{}, results: map[pbs.RunID]pbs.Result{}, quieter: make(chan struct{}, 1), wanted: true}
	if s.boot, err = proc.BootID(); err != nil {
		return nil, err
	}
	if s.journal, err = journal.Open(filepath.Join(dir, "journal")); err != nil {
		return nil, err
	}
	if s.tracker, err = proc.NewTracker(); err != nil {
		return nil, err
	}
	var runs []*run
	var sites []*launch.Site
	for key, value := range s.journal.Entries() {
		var noted entry
		if err := json.Unmarshal(value, &noted); err != nil {
			return nil, fmt.Errorf("run %d in the journal: %w", key, err)
		}
		if noted.Result == nil && noted.Origin == nil && noted.Boot == s.boot {
			// It never started. The server orders it again when Hello lacks it.
			s.erase(key)
			continue
		}
		if noted.Site != nil {
			sites = append(sites, noted.Site)
		}
		r := s.newRun(pbs.RunID(key), noted)
		runs, s.runs[r.id] = append(runs, r), r
	}
	if s.launcher, err = launch.NewLauncher(s.tracker, filepath.Join(dir, "jobs"), sites); err != nil {
		return nil, err
	}
	for _, r := range runs {
		r.recover()
	}
	slog.Info("supervisor started", "journal", s.journal.Name(), "runs", len(runs))
	return s, nil
}

func (r *run) recover() {
	switch {
	case r.Result != nil && r.Site == nil:
		r.ended, r.reported = true, true
		r.publish(*r.Result)
	case r.Result != nil:
		go r.conclude(*r.Result)
	case r.Boot != r.boot:
		result := r.result(pbs.ExitLost, "the node was restarted under the job")
		result.Rebooted = true
		if r.Site != nil {
			// Half-made results must not replace stored ones.
			r.Site.StageOut = nil
		}
		go r.conclude(result)
	default:
		r.attach(r.tracker.Adopt(*r.Origin))
		slog.Info("adopted a run", "run", r.id, "pid", r.Origin.PID)
		go func() { r.conclude(r.watch()) }()
	}
}
