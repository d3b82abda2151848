package api

import "github.com/peerbatch/peerbatch/pkg/pbs"

// The node session (PathNode) carries FromNode one way and ToNode the other.
//
// It gives exactly-once starts by three rules:
//
//  1. The node notes a run durably before starting it, and keeps the note and
//     the result until the server sends Forget.
//  2. The server sends Forget only once the run is out of its committed state,
//     and never sends Start for that run afterwards.
//  3. Each session opens with Hello, which lists every noted run and is drawn
//     up after all orders of earlier sessions have been noted or dropped. The
//     server sends Start only for runs that the list lacks.

// FromNode is one message from a pbsmom.
type FromNode struct {
	Hello *Hello `json:"hello,omitzero"`
	// Results are repeated in each new session until they are forgotten.
	Results []pbs.Result `json:"results,omitzero"`
	// Errand answers one.
	Errand *ErrandOutcome `json:"errand,omitzero"`
	// Samples report a run once when it has started, and then now and again.
	Samples []pbs.Sample `json:"samples,omitzero"`
	// Condition is sent whenever it changes.
	Condition *pbs.Condition `json:"condition,omitzero"`
	// Checkpoints are repeated in each new session, and in the run's Result.
	Checkpoints []pbs.CheckpointNote `json:"checkpoints,omitzero"`
	// Delivered answers a Delivery.
	Delivered *Delivered `json:"delivered,omitzero"`
}

// Hello is a compute node's first message. Which node it is, its certificate says.
type Hello struct {
	Host string `json:"host"`
	// Journal is a random name that lasts as long as the node's notes do.
	Journal string `json:"journal"`
	// Boot is the kernel's boot id, which changes when the machine restarts.
	Boot      string        `json:"boot"`
	Resources pbs.Resources `json:"resources"`
	Condition pbs.Condition `json:"condition,omitzero"`
	// Runs are all the noted runs, going or ended.
	Runs []pbs.NotedRun `json:"runs,omitzero"`
}

// ToNode is one message to a pbsmom. Messages take effect in order, so a
// suspension precedes the start that it makes room for.
type ToNode struct {
	// Welcome comes first, and again when the servers change.
	Welcome *Welcome `json:"welcome,omitzero"`
	// Certificate, in DER, replaces the host's.
	Certificate []byte `json:"certificate,omitzero"`
	// Errand may go to a login node too.
	Errand *Errand `json:"errand,omitzero"`

	Start   *Start   `json:"start,omitzero"`
	Control *Control `json:"control,omitzero"`
	// Forget drops the notes of runs. One that is still going has been
	// superseded, and is killed at once.
	Forget   []pbs.RunID `json:"forget,omitzero"`
	Delivery *Delivery   `json:"delivery,omitzero"`
	// Shutdown ends the pbsmom, with exit status 0. Its jobs go on.
	Shutdown bool `json:"shutdown,omitzero"`
}

// Welcome is a leader's greeting. A node asks every server for a session, and
// each answers only once it leads, so a new leader has its nodes at once.
type Welcome struct {
	// Of two leaders, the one with the later epoch, then term, is the true one.
	Epoch   uint64   `json:"epoch"`
	Term    uint64   `json:"term"`
	Servers []string `json:"servers"`
}

// Start orders a run.
type Start struct {
	Server      string          `json:"server"`
	Job         *pbs.Job        `json:"job"`
	Script      []byte          `json:"script,omitzero"`
	Environment pbs.Environment `json:"environment,omitzero"`
	// SharesMachine is true if two of the job's nodes have one host name. A
	// sister's part starts no launcher, and is not told.
	SharesMachine bool `json:"shares_machine,omitzero"`
	// Control is the run's first state. A run that is suspended already waits;
	// one that is to be stopped ends unstarted, as if by SIGTERM.
	Control Control `json:"control"`
}

// Control is the whole state that the server wants a run in, so repeating it
// is harmless. One for an unknown or ended run is ignored.
type Control struct {
	Run       pbs.RunID `json:"run"`
	Suspended bool      `json:"suspended,omitzero"`
	// Walltime and CPUTime are limits; 0 is none.
	Walltime pbs.Duration `json:"walltime,omitzero"`
	CPUTime  pbs.Duration `json:"cput,omitzero"`
	// KillDelay is the time from SIGTERM to SIGKILL, for limits and for Stop.
	KillDelay pbs.Duration `json:"kill_delay,omitzero"`
	Stop      bool         `json:"stop,omitzero"`
	// Why is for the standard error of a run that is stopped, such as "deleted by alice@login1".
	Why string `json:"why,omitzero"`
	// Checkpoint, unless 0, numbers a request to checkpoint the run and, if that works, to stop it.
	Checkpoint int `json:"checkpoint,omitzero"`
}

// Delivery is a signal or a message for a run.
type Delivery struct {
	// ID is the same when a request is retried; the node delivers it once.
	ID      string             `json:"id"`
	Run     pbs.RunID          `json:"run"`
	Signal  *int               `json:"signal,omitzero"`
	Message *pbs.MessageAction `json:"message,omitzero"`
	// NodeFile replaces the content of PBS_NODEFILE.
	NodeFile *string `json:"node_file,omitzero"`
	// Guest starts the job's agent, which goes to that Meeting.
	Guest   *Start  `json:"guest,omitzero"`
	Meeting Meeting `json:"meeting,omitzero"`
	// Attach makes a process of the job's user, with all that descends from it, part of the job.
	Attach int `json:"attach,omitzero"`
}

// Delivered is the outcome of a Delivery.
type Delivered struct {
	ID string `json:"id"`
	// Problem is empty on success.
	Problem string `json:"problem,omitzero"`
}
