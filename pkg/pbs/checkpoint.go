package pbs

import (
	"errors"
	"strconv"
	"strings"
)

// ExitCheckpointed ends a run that was stopped after a checkpoint. The job is requeued.
const ExitCheckpointed = -12

// The events of a checkpoint and of a restart from one.
const (
	EventCheckpointed EventKind = "C"
	EventRestarted    EventKind = "T"
)

// CheckpointPolicy is the meaning of qsub -c.
type CheckpointPolicy struct {
	// Enabled lets qhold checkpoint the job.
	Enabled  bool
	Periodic bool
	// Interval is 0 for the node's. It is CPU time if ByCPU, or else running time.
	Interval Duration
	ByCPU    bool
	Dir      string
}

// ParseCheckpoint reads the forms of PBS and of Torque. Stopping a daemon stops
// no job, so "at shutdown" comes to the same as "enabled".
func ParseCheckpoint(text string) (policy CheckpointPolicy, err error) {
	never := false
	for _, item := range SplitList(text) {
		switch word, argument, assigned := strings.Cut(item, "="); {
		case item == "u", item == "depth=1":
		case item == "n", item == "none":
			never = true
		case item == "s", item == "shutdown", item == "enabled":
			policy.Enabled = true
		case item == "c", item == "w", item == "periodic":
			policy.Enabled, policy.Periodic, policy.ByCPU = true, true, policy.ByCPU || item == "c"
		case assigned && (word == "c" || word == "w" || word == "interval"):
			minutes, err := strconv.ParseUint(argument, 10, 31)
			if err != nil || minutes == 0 || policy.Interval != 0 {
				return CheckpointPolicy{}, errors.New("give one interval, in whole minutes above 0")
			}
			policy.Enabled, policy.Periodic, policy.ByCPU, policy.Interval = true, true, word == "c", Duration(minutes)*Minute
		case word == "depth":
			return CheckpointPolicy{}, errors.New("only the last checkpoint is kept; leave out depth")
		case word == "dir":
			if policy.Dir = argument; !strings.HasPrefix(argument, "/") {
				return CheckpointPolicy{}, errors.New("dir needs a full path")
			}
		default:
			return CheckpointPolicy{}, errors.New("write n, s, u, c[=MINUTES] or w[=MINUTES], or some of none, enabled, shutdown, periodic, interval=MINUTES and dir=PATH")
		}
	}
	if never && policy.Enabled {
		return CheckpointPolicy{}, errors.New("it asks both for checkpoints and for none")
	}
	return policy, nil
}

// CheckpointPolicy is the meaning of the job's Checkpoint, which was checked when it was set.
func (s *Spec) CheckpointPolicy() CheckpointPolicy {
	if s.Interactive {
		return CheckpointPolicy{}
	}
	policy, _ := ParseCheckpoint(s.Checkpoint)
	return policy
}

// Checkpoints is what the server knows of a run's checkpoints.
type Checkpoints struct {
	// Asked counts the holds that called for one. Wanted is the number of the
	// request that is still open, or 0.
	Asked  int `json:"asked,omitzero"`
	Wanted int `json:"wanted,omitzero"`
	// Problem is why the last request failed.
	Problem string `json:"problem,omitzero"`
	// Noted is the Serial of the last note.
	Noted int `json:"noted,omitzero"`
}

// CheckpointNote is a node's word that it has taken a checkpoint, or restarted
// a job from one, or failed to. Nodes repeat their notes.
type CheckpointNote struct {
	Run RunID `json:"run"`
	// Serial counts a run's notes from 1.
	Serial  int    `json:"serial"`
	Restart bool   `json:"restart,omitzero"`
	Dir     Text   `json:"dir,omitzero"`
	Problem string `json:"problem,omitzero"`
	// Request is the Checkpoints.Wanted that a failure answers, or 0.
	Request int `json:"request,omitzero"`
}
