package gauge

import (
	"context"
	"math"
	"time"

	"github.com/prometheus/procfs"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

const (
	sampleInterval = 10 * time.Second
	// Each report is a write to the servers' log, so there are few: only of a
	// change in speed by a quarter, that has lasted so many samples.
	worthTelling  = 1.25
	samplesToTell = 3
	// Below negligible, load is reported as none.
	negligible = 0.1
)

// reading is a look at the whole machine. Times are CPU seconds so far.
type reading struct {
	at             time.Time
	all, jobs      float64
	cpus, runnable int
}

// rivals is how many outside programs competed for each CPU since an earlier
// reading. CPU time shows at most one; the queue for the CPUs shows the rest.
func (r reading) rivals(earlier reading) float64 {
	all := r.all - earlier.all
	outside := all - (r.jobs - earlier.jobs)
	if outside <= 0 || r.jobs < earlier.jobs {
		return 0
	}
	return max(outside/r.at.Sub(earlier.at).Seconds(), float64(r.runnable)*outside/all) / float64(r.cpus)
}

// outlook turns samples into the few reports that matter.
type outlook struct {
	forecaster predict.Forecaster
	told       float64
	// untold counts the latest samples, in a row, after which told was out of date.
	untold int
}

// add returns the load to report, in percent, if there is news.
func (o *outlook) add(rivals float64) (percent int, news bool) {
	o.forecaster.Add(rivals)
	forecast := o.forecaster.Forecast()
	if forecast < negligible {
		forecast = 0
	}
	change := (1 + max(forecast, o.told)) / (1 + min(forecast, o.told))
	if o.untold++; change < worthTelling && (forecast > 0 || o.told == 0) {
		o.untold = 0
	}
	if o.untold < samplesToTell {
		return 0, false
	}
	o.told, o.untold = forecast, 0
	return int(math.Round(100 * forecast)), true
}

// WatchLoad tells of changes in the forecast of outside load, until ctx ends.
func WatchLoad(ctx context.Context, jobs proc.Brand, tell func(percent int)) error {
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	census := proc.Census{Brand: jobs}
	var last reading
	var o outlook
	for ticks := time.Tick(sampleInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
		stat, err := system.Stat()
		if err != nil {
			return err
		}
		// Programs that are niced give way to jobs, and the reader is itself runnable.
		next := reading{
			at: time.Now(), all: stat.CPUTotal.User + stat.CPUTotal.System, jobs: census.Take().CPU.Seconds(),
			cpus: max(len(stat.CPU), 1), runnable: int(stat.ProcessesRunning) - 1,
		}
		if !last.at.IsZero() {
			if percent, news := o.add(next.rivals(last)); news {
				tell(percent)
			}
		}
		last = next
	}
}
