package supervisor

import (
	"fmt"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/contain"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// entry is a run in the journal.
type entry struct {
	Run pbs.NotedRun `json:"run"`
	record
}

// record is the part of an entry that changes. Its times are by proc.Uptime.
//
// Only the first version of it is synced before anything happens. Later ones
// need only outlast this process: when power is lost, so are the jobs.
type record struct {
	Boot    string      `json:"boot,omitzero"`
	Control api.Control `json:"control,omitzero"`
	// Origin is set before the fork, so a run without it has not started
	// during this boot.
	Origin *proc.Origin `json:"origin,omitzero"`
	// Seat is the run's share of the node, and Breach the limit on memory that it has broken.
	Seat   *contain.Seat `json:"seat,omitzero"`
	Breach *pbs.Breach   `json:"breach,omitzero"`
	// Joiners are the guests and the attached processes.
	Joiners []proc.Joiner `json:"joiners,omitzero"`
	// Site is set while there is something to clear away.
	Site  *launch.Site `json:"site,omitzero"`
	Clock stopwatch    `json:"clock,omitzero"`
	Usage pbs.Usage    `json:"usage,omitzero"`
	// Ending is set once SIGTERM has been sent.
	Ending *ending `json:"ending,omitzero"`
	// Status is the top process's, while others of the job linger.
	Status *int `json:"status,omitzero"`
	// Signalled is true once a user's signal has been delivered.
	Signalled bool `json:"signalled,omitzero"`
	// Forgotten is true once the server wants no result.
	Forgotten bool `json:"forgotten,omitzero"`
	// Yielded suspends the run for a workstation's owner.
	Yielded bool `json:"yielded,omitzero"`
	// Scripts is set from before the prologue until after the epilogue.
	Scripts     *launch.Scripts `json:"scripts,omitzero"`
	Helper      *helper         `json:"helper,omitzero"`
	Checkpoints *checkpoints    `json:"checkpoints,omitzero"`
	// Delivered has the ids of the latest deliveries.
	Delivered []string    `json:"delivered,omitzero"`
	Result    *pbs.Result `json:"result,omitzero"`
}

// ending is a job's time of grace. Status and Reason are set if it exceeded a limit.
type ending struct {
	Since  time.Duration `json:"since"`
	Status int           `json:"status,omitzero"`
	Reason string        `json:"reason,omitzero"`
}

// stopwatch counts walltime.
type stopwatch struct {
	// Before is the time counted until Since.
	Before time.Duration `json:"before,omitzero"`
	Since  time.Duration `json:"since"`
	Paused bool          `json:"paused,omitzero"`
}

func (w stopwatch) read(now time.Duration) time.Duration {
	if w.Paused {
		return w.Before
	}
	return w.Before + now - w.Since
}

func (w stopwatch) set(paused bool, now time.Duration) stopwatch {
	return stopwatch{Before: w.read(now), Since: now, Paused: paused}
}

// measured adds a reading to the usage, which an earlier supervisor may have begun.
func (r *record) measured(usage proc.Usage, now time.Duration) {
	r.Usage = pbs.Usage{
		Session:  r.Origin.PID,
		Walltime: pbs.DurationOf(r.Clock.read(now)),
		CPUTime:  max(r.Usage.CPUTime, pbs.DurationOf(usage.CPU)),
		Mem:      max(r.Usage.Mem, usage.Mem),
		VMem:     max(r.Usage.VMem, usage.VMem),
	}
}

// excess is a limit that a run has reached.
type excess struct {
	resource    string
	used, limit pbs.Duration
	status      int
}

func (r *record) exceeded(now time.Duration) (excess, bool) {
	for _, e := range [...]excess{
		{pbs.ResWalltime, pbs.DurationOf(r.Clock.read(now)), r.Control.Walltime, pbs.ExitOverTime},
		{pbs.ResCPUTime, r.Usage.CPUTime, r.Control.CPUTime, pbs.ExitOverCPU},
	} {
		if e.limit > 0 && e.used > e.limit {
			return e, true
		}
	}
	return excess{}, false
}

// message is PBS's line, which users grep for. The use is rounded up, so that
// it reads as more than the limit.
func (e excess) message() string {
	return fmt.Sprintf(killedPrefix+"%s %d exceeded limit %d", e.resource, (e.used + pbs.Second - 1).Seconds(), e.limit.Seconds())
}

// outcome is the status of a run whose processes are gone.
func (r *record) outcome() (status int, reason string) {
	switch {
	case r.Ending != nil && r.Ending.Status != 0:
		return r.Ending.Status, r.Ending.Reason
	case r.Status != nil:
		return *r.Status, ""
	}
	return pbs.ExitLost, "its exit status was lost when the node's supervisor was restarted"
}
