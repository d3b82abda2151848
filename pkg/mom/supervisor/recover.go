package supervisor

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/mom/journal"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// recoverFrom carries on where the folder's last supervisor stopped. If that
// was this process, before an upgrade, its families are still our children.
func recoverFrom(dir string, lineages []proc.Lineage) (s *supervisor, err error) {
	s = &supervisor{runs: map[pbs.RunID]*run{}, results: map[pbs.RunID]pbs.Result{}, quieter: make(chan struct{}, 1), wanted: true}
	if s.boot, err = proc.BootID(); err != nil {
		return nil, err
	}
	if s.brand, err = proc.BrandOf(dir); err != nil {
		return nil, err
	}
	if err := s.brand.Wear(); err != nil {
		slog.Warn("should the journal be lost, processes that have cleared their environment may be missed: lift the hard limit on file locks", "error", err)
	}
	var inherited map[string]*proc.Family
	if s.tracker, inherited, err = proc.NewTracker(lineages); err != nil {
		return nil, err
	}
	if err := s.openJournal(dir); err != nil {
		return nil, err
	}
	var runs []*run
	var sites, disowned []*launch.Site
	for key, value := range s.journal.Entries() {
		var noted entry
		if err := json.Unmarshal(value, &noted); err != nil {
			return nil, fmt.Errorf("run %d in the journal: %w", key, err)
		}
		if noted.Boot == s.boot {
			noted.cutShort(pbs.RunID(key))
		}
		switch {
		case noted.Result == nil && noted.Origin == nil && noted.Boot == s.boot:
			// It never started. The server orders it again when Hello lacks it.
			s.erase(key)
		case noted.Result == nil && s.journal.IsNew():
			// It has just been killed, and fares as the runs whose entries were lost.
			s.erase(key)
			if noted.Site != nil {
				disowned = append(disowned, &launch.Site{User: noted.Site.User, TempDir: noted.Site.TempDir})
			}
		default:
			if noted.Site != nil {
				sites = append(sites, noted.Site)
			}
			r := s.newRun(pbs.RunID(key), noted)
			runs, s.runs[r.id] = append(runs, r), r
		}
	}
	if s.launcher, err = launch.NewLauncher(s.tracker, filepath.Join(dir, "jobs"), sites); err != nil {
		return nil, err
	}
	for _, site := range disowned {
		s.spawn(func() { _, _ = s.launcher.Clear(context.Background(), site, false) }) // only a TMPDIR is at stake
	}
	for _, r := range runs {
		r.recover(inherited)
	}
	slog.Info("supervisor started", "journal", s.journal.Name(), "runs", len(runs))
	return s, nil
}

// openJournal keeps the promise that a new name makes to the server: no run of
// an earlier journal is still going. The name is stored only once that is so.
func (s *supervisor) openJournal(dir string) (err error) {
	if s.journal, err = journal.Open(filepath.Join(dir, "journal")); err != nil {
		return err
	}
	if s.journal.IsNew() {
		switch count, gone := s.brand.KillAll(); {
		case !gone:
			slog.Error("processes of a lost journal outlast SIGKILL: they are stuck in the kernel", "killed", count)
		case count > 0:
			slog.Warn("killed the processes of a journal that was deleted or damaged", "killed", count)
		}
	}
	if err := s.journal.Sync(); err != nil {
		if s.journal.IsNew() {
			return err
		}
		// A full disk must not cost running jobs their supervisor.
		slog.Error("cannot write the journal", "error", err)
	}
	return nil
}

func (r *run) recover(inherited map[string]*proc.Family) {
	r.recoverHelper(inherited)
	switch {
	case r.Result != nil && r.Site == nil && r.Scripts == nil:
		r.ended, r.reported = true, true
		r.publish(*r.Result)
	case r.Result != nil:
		r.spawn(func() { r.conclude(*r.Result) })
	case r.Boot != r.boot:
		result := r.result(pbs.ExitLost, "the node was restarted under the job")
		result.Rebooted = true
		if r.Site != nil {
			// Half-made results must not replace stored ones.
			r.Site.StageOut = nil
		}
		r.spawn(func() { r.conclude(result) })
	default:
		family := inherited[r.Origin.Marker]
		if family == nil {
			family = r.tracker.Adopt(*r.Origin)
			slog.Info("adopted a run", "run", r.id, "pid", family.Origin().PID)
		}
		family.Rejoin(r.Joiners)
		r.attach(family)
		r.spawn(func() { r.conclude(r.watch()) })
	}
}
