package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/contain"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// gpuPatience outlasts the death of a superseded run.
	gpuPatience = 10 * time.Second
	// Page faults are looked at every calmLook, and every busyLook while memory is short.
	calmLook, busyLook = time.Second, 250 * time.Millisecond
)

// openNode gives their cells back to the runs that are still going.
func (s *supervisor) openNode(dir string, runs []*run) {
	var seated []*run
	var seats []*contain.Seat
	for _, r := range runs {
		if r.Result == nil && r.Boot == s.boot {
			if r.Seat == nil {
				r.Seat = new(contain.Seat)
			}
			seated, seats = append(seated, r), append(seats, r.Seat)
		}
	}
	var cells []*contain.Cell
	s.node, cells = contain.Open(dir, s.brand.Name(), seats)
	for i, r := range seated {
		if r.cell = cells[i]; !r.Clock.Paused {
			r.cell.Thaw()
		}
	}
}

// configure takes up the settings of a mom that is attaching.
func (s *supervisor) configure() {
	s.active.RLock()
	defer s.active.RUnlock()
	s.node.Configure()
	kind := s.node.Kind()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.condition.Containment = kind
}

// controlThrashing lasts as long as the process.
func (s *supervisor) controlThrashing() {
	for pause := calmLook; ; {
		time.Sleep(pause)
		verdict := s.node.Balance()
		if pause = calmLook; verdict.Busy {
			pause = busyLook
		}
		s.mu.Lock()
		if c := &s.condition; c.Thrashing != verdict.Thrashing || c.Shed != verdict.Shed {
			slog.Info("the pressure on memory has changed", "thrashing", verdict.Thrashing, "shed", verdict.Shed)
			if c.Thrashing, c.Shed = verdict.Thrashing, verdict.Shed; s.mom != nil {
				s.mom.Send(Report{FromNode: api.FromNode{Condition: new(*c)}})
			}
		}
		s.mu.Unlock()
	}
}

// seat sets the run's share of the node aside. The gate notes it.
func (r *run) seat(plan *launch.Plan) *launch.Failure {
	cell, err := r.node.Admit(plan)
	for began := time.Now(); errors.Is(err, contain.ErrNoGPUs) && time.Since(began) < gpuPatience; cell, err = r.node.Admit(plan) {
		if r.wish().Stop {
			return stoppedUnstarted()
		}
		time.Sleep(firstSample)
	}
	if err != nil {
		return launch.Failf(pbs.ExitRetry, "%v", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cell, r.Seat = cell, cell.Seat()
	return nil
}

// judge needs the lock. It keeps the first breach.
func (r *run) judge(reading contain.Reading) {
	over := func(resource string, status int, used, limit int64) *pbs.Breach {
		const kb = 1024
		return &pbs.Breach{Status: status, Reason: "exceeded resource " + resource, Message: fmt.Sprintf("%s %dkb exceeded limit %dkb", resource, (used+kb-1)/kb, limit/kb)}
	}
	switch {
	case r.Breach != nil:
	case reading.OverMem > 0:
		r.Breach = over(pbs.ResMem, pbs.ExitOverMem, reading.OverMem, r.Seat.Share.Mem)
	case reading.OverVMem > 0:
		r.Breach = over(pbs.ResVMem, pbs.ExitOverVMem, reading.OverVMem, r.Seat.Share.VMem)
	case reading.Crowded:
		r.Breach = &pbs.Breach{Status: pbs.ExitOverMem, Reason: "the node ran out of memory", Message: "the node ran out of memory: ask for what the job needs with -l mem"}
	}
}

// vacate kills what is left of the job, and takes the last reading. The kernel
// may have ended the job for its memory before any sample saw that.
func (r *run) vacate() {
	reading, empty := r.cell.Vacate()
	if !empty {
		slog.Error("processes of a run outlast SIGKILL: they are stuck in the kernel, or belong to another user", "run", r.id, "session", r.family.Origin().PID)
	}
	r.mu.Lock()
	r.measured(reading.Usage, proc.Uptime())
	r.judge(reading)
	broken, site := r.Breach, r.Site
	unsaid := broken != nil && (r.Ending == nil || r.Ending.Status == 0 && !r.Control.Stop)
	if unsaid {
		r.Ending = &ending{Since: proc.Uptime(), Status: broken.Status, Reason: broken.Reason}
	}
	r.mu.Unlock()
	if unsaid {
		r.sayKilled(site, killedPrefix+broken.Message)
	}
}

const killedPrefix = "=>> PBS: job killed: "

func (r *run) sayKilled(site *launch.Site, line string) {
	said := make(chan error, 1)
	r.spawn(func() { said <- r.launcher.Say(site, pbs.Stderr, line) })
	select {
	case <-said:
	case <-time.After(messagePatience):
	}
}
