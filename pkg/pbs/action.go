package pbs

// Action is one command on a list of jobs. Exactly one of its pointers is set.
// Each job is tried, whatever became of the others.
type Action struct {
	Jobs []Ref `json:"jobs"`

	Delete  *DeleteAction `json:"delete,omitzero"`
	Hold    *Holds        `json:"hold,omitzero"`
	Release *Holds        `json:"release,omitzero"`
	Alter   *AlterAction  `json:"alter,omitzero"`
	// Move is the destination, QUEUE[@SERVER].
	Move  *string      `json:"move,omitzero"`
	Rerun *RerunAction `json:"rerun,omitzero"`
	// Order swaps the one job in Jobs with this one.
	Order   *Ref           `json:"order,omitzero"`
	Run     *RunAction     `json:"run,omitzero"`
	Signal  *SignalAction  `json:"signal,omitzero"`
	Message *MessageAction `json:"message,omitzero"`
	// GiveBack is pbs_release_nodes.
	GiveBack *GiveBackAction `json:"give_back,omitzero"`
}

// DeleteAction is qdel.
type DeleteAction struct {
	// Force finishes a running job without waiting for its node.
	Force bool `json:"force,omitzero"`
	// Forget also erases the job from history.
	Forget bool `json:"forget,omitzero"`
	// Delay overrides the time between SIGTERM and SIGKILL.
	Delay *Duration `json:"delay,omitzero"`
	// MaxMails bounds the mails that the deletions cause; nil is no bound.
	MaxMails *int `json:"max_mails,omitzero"`
	// Message is added to the job's comment.
	Message string `json:"message,omitzero"`
}

// AlterAction is qalter.
type AlterAction struct {
	Settings []Setting `json:"settings,omitzero"`
	// Holds replaces the job's holds.
	Holds *Holds `json:"holds,omitzero"`
	// Landmarks go with new paths.
	Landmarks []Landmark `json:"landmarks,omitzero"`
}

// RerunAction is qrerun.
type RerunAction struct {
	// Force requeues the job without waiting for its node.
	Force bool `json:"force,omitzero"`
}

// GiveBackAction frees nodes of a running job.
type GiveBackAction struct {
	// Nodes is empty for all but the first.
	Nodes []string `json:"nodes,omitzero"`
}

// RunAction is qrun.
type RunAction struct {
	// Nodes, if given, has a node for each chunk, or one for all, and may be
	// oversubscribed.
	Nodes []string `json:"nodes,omitzero"`
	// SameNodes uses the nodes of the job's last run.
	SameNodes bool `json:"same_nodes,omitzero"`
}

// SignalAction is qsig.
type SignalAction struct {
	// Name is a signal's name or number, or suspend, resume, admin-suspend
	// or admin-resume.
	Name string `json:"name"`
}

// MessageAction is qmsg.
type MessageAction struct {
	Text   Text `json:"text"`
	Stdout bool `json:"stdout,omitzero"`
	Stderr bool `json:"stderr,omitzero"`
}

// Failure is why an action did not apply to one operand.
type Failure struct {
	// Job is the operand in full, such as 12.head.
	Job   string `json:"job"`
	Error *Error `json:"error"`
}
