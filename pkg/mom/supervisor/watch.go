package supervisor

import (
	"log/slog"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// firstSample spares the shortest jobs a sample. It is also how soon a
	// suspension is checked.
	firstSample    = 100 * time.Millisecond
	sampleInterval = 2 * time.Second
	// samplesPerSave bounds how much usage a killed supervisor forgets.
	samplesPerSave = 15
	// messagePatience is how long a hung output file may delay a SIGTERM.
	messagePatience = time.Second
)

// watch enforces limits and carries out orders until every process is gone.
func (r *run) watch() pbs.Result {
	r.awaitLeader()
	r.closeCheckpoints()
	r.linger()
	if !r.family.Close() {
		slog.Error("processes of a run outlast SIGKILL: they are stuck in the kernel, or belong to another user", "run", r.id, "session", r.family.Origin().PID)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.takeStatus()
	r.measured(r.family.Usage(), proc.Uptime())
	return r.result(r.outcome())
}

func (r *run) takeStatus() {
	if status := r.family.Status(); status != nil {
		r.Status = new(launch.ExitStatus(*status))
	}
}

// awaitLeader returns when the top process has ended, or is due for SIGKILL.
func (r *run) awaitLeader() {
	nextSample, samples := proc.Uptime()+firstSample, 0
	for {
		select {
		case <-r.family.Exited():
			return
		default:
		}
		r.deliver()
		if proc.Uptime() >= nextSample {
			r.sample(samples%samplesPerSave == 0)
			nextSample, samples = proc.Uptime()+sampleInterval, samples+1
		}
		r.enforce()
		r.tendCheckpoints()
		pause, over := r.timeLeft(nextSample)
		if over {
			return
		}
		r.rest(func() {
			select {
			case <-r.family.Exited():
			case <-time.After(pause):
			case <-r.changed:
				nextSample = min(nextSample, proc.Uptime()+firstSample)
			}
		})
	}
}

// timeLeft is the time until something is due, at the latest until then.
func (r *run) timeLeft(then time.Duration) (left time.Duration, graceOver bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := proc.Uptime()
	left = then - now
	if r.Ending != nil {
		grace := r.Ending.Since + r.Control.KillDelay.Std() - now
		return min(left, grace), grace <= 0
	}
	if r.Control.Walltime > 0 && !r.Clock.Paused {
		left = min(left, r.Control.Walltime.Std()-r.Clock.read(now)+time.Millisecond)
	}
	return left, false
}

func (r *run) sample(save bool) {
	usage := r.family.Measure()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Clock.Paused {
		// Some may have escaped by a fork, or by a SIGCONT from their user.
		r.family.Suspend()
	}
	r.measured(usage, proc.Uptime())
	if save {
		r.save()
	}
	r.tell(api.FromNode{Samples: []pbs.Sample{{Run: r.id, Usage: r.Usage}}})
}

// enforce sends SIGTERM to a job that is to stop, or has exceeded a limit.
func (r *run) enforce() {
	r.mu.Lock()
	over, exceeded := r.exceeded(proc.Uptime())
	stop, begun, site := r.Control.Stop, r.Ending != nil, r.Site
	r.mu.Unlock()
	if begun || !stop && !exceeded {
		return
	}
	end := new(ending)
	if !stop {
		end.Status, end.Reason = over.status, "exceeded resource "+over.resource
		said := make(chan error, 1)
		r.spawn(func() {
			said <- r.launcher.Say(site, pbs.Stderr, over.message())
		})
		select {
		case <-said:
		case <-time.After(messagePatience):
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	end.Since, r.Ending = proc.Uptime(), end
	r.save()
	_ = r.family.Signal(syscall.SIGTERM) // Close deals with those that it misses
	r.applySuspension()
}

// linger lets a script's handlers finish. The login shell above the script
// dies at once of a signal that the script catches.
func (r *run) linger() {
	r.mu.Lock()
	r.takeStatus()
	if r.Ending == nil && r.Signalled && r.Status != nil && *r.Status > pbs.SignalBase {
		r.Ending = &ending{Since: proc.Uptime()}
	}
	graced := r.Ending != nil
	if graced {
		r.applySuspension()
		r.save()
	}
	r.mu.Unlock()
	for pause := time.Millisecond; graced && r.family.Alive(); pause = min(2*pause, firstSample) {
		r.deliver()
		left, over := r.timeLeft(proc.Uptime() + pause)
		if over {
			return
		}
		r.rest(func() {
			select {
			case <-time.After(left):
			case <-r.changed:
			}
		})
	}
}
