package pbs

import (
	"fmt"
	"strings"
)

// State is a job_state letter. Clients fail on letters that PBS lacks, so
// there are no others.
type State string

// The states.
const (
	Queued    State = "Q"
	Held      State = "H"
	Waiting   State = "W"
	Running   State = "R"
	Suspended State = "S"
	// Begun is an array of which a subjob has started.
	Begun    State = "B"
	Finished State = "F"
	// Expired is how a finished subjob is shown while its array lives. No
	// stored job has it.
	Expired State = "X"
)

// Ended reports whether the job will never run again.
func (s State) Ended() bool { return s == Finished || s == Expired }

// Active reports whether the job has processes on a node.
func (s State) Active() bool { return s == Running || s == Suspended }

// Holds is a set of holds.
type Holds uint8

// The holds, in the order of their letters "uosp".
const (
	UserHold Holds = 1 << iota
	OperatorHold
	SystemHold
	PasswordHold
)

const holdLetters = "uosp"

// ParseHolds reads letters of "uosp", or "n" for none.
func ParseHolds(text string) (Holds, error) {
	if text == "n" {
		return 0, nil
	}
	if text == "" || strings.Trim(text, holdLetters) != "" {
		return 0, fmt.Errorf("%q is no list of holds: use the letters u, o and s, or n for none", text)
	}
	var holds Holds
	for _, letter := range text {
		holds |= 1 << strings.IndexRune(holdLetters, letter)
	}
	return holds, nil
}

func (h Holds) String() string {
	if h == 0 {
		return "n"
	}
	var letters []byte
	for bit := range len(holdLetters) {
		if h&(1<<bit) != 0 {
			letters = append(letters, holdLetters[bit])
		}
	}
	return string(letters)
}

// MarshalText implements encoding.TextMarshaler.
func (h Holds) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Holds) UnmarshalText(text []byte) (err error) {
	*h, err = ParseHolds(string(text))
	return err
}

// Job is the record of a plain job, an array or a subjob that has started.
type Job struct {
	ID    JobID  `json:"id"`
	Spec  *Spec  `json:"spec,omitzero"`
	State State  `json:"state"`
	Queue string `json:"queue"`
	// Holds leaves out the hold that Unmet implies; see AllHolds.
	Holds Holds `json:"holds,omitzero"`
	// Unmet counts the dependencies that the job still waits for.
	Unmet int `json:"unmet,omitzero"`
	// Unreconciled holds a job that may have run in a past that a restore has
	// lost, until its node or qrls settles the matter.
	Unreconciled bool `json:"unreconciled,omitzero"`
	// Ticket is the job's place in line within its feedback level.
	Ticket uint64 `json:"ticket"`
	// ListedAs is 0, or 1 + the sequence number of the job whose place in
	// listings this one took through qorder.
	ListedAs uint64 `json:"listed_as,omitzero"`
	// OrderedAs is the size of the job whose place in line this one took through qorder.
	OrderedAs *Size `json:"ordered_as,omitzero"`
	// Level is nil while the job is at the level where it entered.
	Level *Level `json:"level,omitzero"`
	// Promise goes with Spec.Deadline.
	Promise *Promise `json:"promise,omitzero"`

	Created  Time `json:"created"`
	Enqueued Time `json:"enqueued"`
	Eligible Time `json:"eligible,omitzero"`
	Modified Time `json:"modified"`
	// Reshaped is when the owner last changed what the waiting job asks for.
	// Ageing counts from then, or a placeholder could do the waiting for any job.
	Reshaped Time `json:"reshaped,omitzero"`

	RunCount int `json:"run_count,omitzero"`
	// Checkpointed is true once a node has taken a checkpoint of the job.
	Checkpointed bool `json:"checkpointed,omitzero"`
	// LastNodes is where the chunks of a requeued job ran before.
	LastNodes []string `json:"last_nodes,omitzero"`
	// Kept has the nodes on which runs have left undelivered files.
	Kept []string `json:"kept,omitzero"`
	// Run is the current run, or a finished job's last.
	Run   *Run   `json:"run,omitzero"`
	Array *Array `json:"array,omitzero"`
	End   *End   `json:"end,omitzero"`
	// Guest is set if the job's home is another site.
	Guest *Guest `json:"guest,omitzero"`

	// Comment is a lasting explanation. Why a job waits changes too often to
	// be stored, and is added when the job is read.
	Comment string `json:"comment,omitzero"`
	// Trail holds the latest events that the other fields do not show.
	Trail []Trace `json:"trail,omitzero"`
}

// AllHolds is Hold_Types: PBS shows an unmet dependency as a system hold.
func (j *Job) AllHolds() Holds {
	if j.Unmet > 0 || j.Unreconciled {
		return j.Holds | SystemHold
	}
	return j.Holds
}

// Succeeded reports whether the job ran to its end with status 0.
func (j *Job) Succeeded() bool {
	return j.End != nil && j.End.Status != nil && *j.End.Status == 0 && !j.End.Deleted
}

// Size is what the default policy orders jobs by, besides their history.
type Size struct {
	CPUs     int64    `json:"cpus"`
	Walltime Duration `json:"walltime,omitzero"`
}

// Level is where the feedback scheduler has moved a job.
type Level struct {
	Number int  `json:"number"`
	Since  Time `json:"since"`
	// Used is the job's reading of the quantum clock when it came to the level.
	Used Duration `json:"used,omitzero"`
}

// Array is the progress of an array. A subjob has no record of its own while
// its index is in Remaining, nor if it was deleted from there.
type Array struct {
	Remaining Indices `json:"remaining,omitzero"`
	// Started is when the first subjob started.
	Started Time `json:"started,omitzero"`
	// Active subjobs are running or suspended; Requeued ones have a record and
	// wait to run again.
	Active   int `json:"active,omitzero"`
	Requeued int `json:"requeued,omitzero"`
	// Ended subjobs, by outcome. Broken ones have a negative status, and
	// Dropped ones never ran.
	Succeeded int `json:"succeeded,omitzero"`
	Failed    int `json:"failed,omitzero"`
	Broken    int `json:"broken,omitzero"`
	Dropped   int `json:"dropped,omitzero"`
	// Stop is set once the array as a whole has been deleted.
	Stop *Stop `json:"stop,omitzero"`
}

// Queued is the number of subjobs that wait to run.
func (a *Array) Queued() int { return a.Remaining.Count() + a.Requeued }

// Ended is the number of subjobs that will not run again.
func (a *Array) Ended() int { return a.Succeeded + a.Failed + a.Broken + a.Dropped }

// End is how a job finished.
type End struct {
	Time Time `json:"time"`
	// Status is Exit_status, or nil if the job never ran.
	Status *int `json:"status,omitzero"`
	// Deleted is true after qdel and for a job that the server dropped.
	Deleted bool `json:"deleted,omitzero"`
	// By is the user@host who deleted it, if anyone did.
	By string `json:"by,omitzero"`
	// Forgotten jobs are left out of history.
	Forgotten      bool  `json:"forgotten,omitzero"`
	Usage          Usage `json:"usage,omitzero"`
	StageOutFailed bool  `json:"stageout_failed,omitzero"`
}

// Exit_status values below zero. A death by signal N is SignalBase+N.
const (
	ExitNotStarted = -1
	ExitRetry      = -3
	ExitLost       = -4
	ExitBadUser    = -10
	ExitRequeued   = -11
	ExitSisterLost = -14
	ExitOverVMem   = -26
	ExitOverMem    = -27
	ExitOverCPU    = -28
	ExitOverTime   = -29
	SignalBase     = 256
)

// Trace is one line of tracejob.
type Trace struct {
	Time Time `json:"time"`
	// Source is S for the server, L for the scheduler, M for the node.
	Source string `json:"source"`
	Text   string `json:"text"`
}
