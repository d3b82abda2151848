// Package harvest notices whether a workstation's owner is at work.
package harvest

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

const (
	lookInterval = 250 * time.Millisecond
	loadInterval = 2 * time.Second
)

// The signs of use. They name no device or figure, so that they seldom change.
const (
	byInput = "there was keyboard, mouse or terminal input"
	byLoad  = "other programs have kept its CPUs busy"
)

// Watcher watches one machine.
type Watcher struct {
	idle   time.Duration
	census proc.Census
	system procfs.FS
	input  input
	load   load
}

// NewWatcher takes settings with their defaults, for the node of that folder.
func NewWatcher(dir string, site conf.Site) (w *Watcher, err error) {
	w = &Watcher{idle: site.HarvestIdle.Std(), load: load{most: *site.HarvestLoad}}
	w.input = newInput(*site.HarvestDevices, filepath.Join(dir, "last-input"), func(device uint64) bool { return w.census.Take().Terminals[device] })
	if w.census.Brand, err = proc.BrandOf(dir); err != nil {
		return nil, err
	}
	if w.system, err = procfs.NewDefaultFS(); err != nil {
		return nil, err
	}
	if err := w.input.checkAccess(); err != nil {
		return nil, fmt.Errorf("harvesting would miss the owner's input: %w; run pbsmom as root or in group input, or set harvest_devices", err)
	}
	return w, nil
}

// Start calls tell before it returns, and then at each change until ctx ends,
// with the sign of use or with "".
func (w *Watcher) Start(ctx context.Context, tell func(use string)) {
	use := w.look(time.Now())
	tell(use)
	go func() {
		defer w.input.close()
		ticker := time.NewTicker(lookInterval)
		defer ticker.Stop()
		for ; ctx.Err() == nil; <-ticker.C {
			if found := w.look(time.Now()); found != use {
				use = found
				tell(use)
			}
		}
	}()
}

func (w *Watcher) look(now time.Time) string {
	if w.load.most > 0 && now.Sub(w.load.last.at) >= loadInterval {
		if stat, err := w.system.Stat(); err == nil {
			// Interrupts are left out: they may be the jobs' traffic.
			busy := stat.CPUTotal.User + stat.CPUTotal.Nice + stat.CPUTotal.System
			w.load.add(reading{at: now, all: time.Duration(busy * float64(time.Second)), jobs: w.census.Take().CPU})
		}
	}
	switch {
	case now.Sub(w.input.latest(now)) < w.idle:
		return byInput
	case now.Sub(w.load.exceeded) < w.idle:
		return byLoad
	}
	return ""
}

// reading is the CPU time used so far.
type reading struct {
	at        time.Time
	all, jobs time.Duration
}

// load follows the CPU time that is not the jobs'. The load average would not
// do: it cannot be split by process, and it lags by a minute.
type load struct {
	most float64
	last reading
	over bool
	// exceeded is when the load was last too high.
	exceeded time.Time
}

// add waits for two high readings in a row, since a job's process that ends
// during a census can be missed by it.
func (l *load) add(next reading) {
	others := next.all - l.last.all - (next.jobs - l.last.jobs)
	over := !l.last.at.IsZero() && next.jobs >= l.last.jobs && others.Seconds() > l.most*next.at.Sub(l.last.at).Seconds()
	if over && l.over {
		l.exceeded = next.at
	}
	l.last, l.over = next, over
}
