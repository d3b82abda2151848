package launch

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// tripsHome is how often a pulled job's files set out. Each trip first waits
// for the link, so only a partition in the middle of one uses it up.
const tripsHome = 5

// asSubmitted gives a pulled job the id, and so the variables and file names, that it has at home.
func asSubmitted(start *api.Start) *api.Start {
	if start.Job.Guest == nil {
		return start
	}
	seen := *start
	seen.Job, seen.Server = start.Job.AsSubmitted(start.Server)
	return &seen
}

// checkSight runs with the user's rights. A script whose cd fails would carry on in the wrong place.
func (a *attempt) checkSight() error {
	if a.plan.Pulled == nil || a.plan.Pulled.Sight == nil || a.plan.Sister {
		return nil
	}
	folder := a.plan.Pulled.Sight
	if !files.InSight(folder) || unix.Stat(string(folder.Path)+".", new(unix.Stat_t)) != nil {
		return errors.New("its user there does not see the submit directory; stage the job's files, or say -W peer=True")
	}
	return nil
}

// noLanding is a stage-in that failed although its source is there.
type noLanding struct{ error }

// sendBack returns a pulled job that failed to start, since it may well start
// at home. A file to stage in would be missing there too.
func (a *attempt) sendBack(failure *Failure) {
	if a.plan.Pulled == nil || a.unstaged {
		return
	}
	for _, failure := range []*Failure{failure, a.plan.Prelude.Failure} {
		if failure != nil && failure.Status != pbs.ExitRetry {
			failure.Status = pbs.ExitDeclined
		}
	}
	if a.site.Courier != nil {
		a.site.Courier.Void = true
	}
}

func (l *Launcher) travelHome(ctx context.Context, t *thread, site *Site, trip files.Trip) files.Report {
	report := l.travel(ctx, t, site, trip)
	for trips := 1; report.Away && site.Courier.Site != "" && trips < tripsHome; trips++ {
		spent := report.Spent
		report = l.travel(ctx, t, site, trip)
		report.Spent = append(report.Spent, spent...)
	}
	return report
}
