package pbs

// JobStatus is a job as one caller may see it at one moment. State, and
// Comment with the reason for waiting, are as they should be shown.
type JobStatus struct {
	Job
	Server string `json:"server"`
	// Usage is set once a job has started; while it runs, Walltime is current.
	Usage *Usage `json:"usage,omitzero"`
	// Private is true if the caller is neither the owner nor a manager. The
	// environment, the program and all arguments are then left out.
	Private     bool        `json:"private,omitzero"`
	Environment Environment `json:"environment,omitzero"`
	// Dependents mirrors the conditions that other jobs have on this one.
	Dependents []Dependency `json:"dependents,omitzero"`
	// Estimate is set for a waiting job whose start the scheduler can foresee.
	Estimate *Estimate `json:"estimate,omitzero"`
	// Home is the user's home directory, where output paths depend on it.
	Home Text `json:"home,omitzero"`
}

// JobRow is the little of a job that qstat's default table shows.
type JobRow struct {
	ID    string `json:"id"`
	Name  string `json:"name"`
	Owner string `json:"owner"`
	State State  `json:"state"`
	Queue string `json:"queue"`
	// CPUTime is nil until the job has started.
	CPUTime *Duration `json:"cput,omitzero"`
}

// StateCounts counts unfinished jobs. An array counts once.
type StateCounts struct {
	Queued  int `json:"queued,omitzero"`
	Held    int `json:"held,omitzero"`
	Waiting int `json:"waiting,omitzero"`
	// Running includes suspended jobs.
	Running int `json:"running,omitzero"`
	Begun   int `json:"begun,omitzero"`
}

// Total is the number of unfinished jobs.
func (c StateCounts) Total() int { return c.Queued + c.Held + c.Waiting + c.Running + c.Begun }

// Load is how busy a queue or the whole server is.
type Load struct {
	Counts   StateCounts `json:"counts"`
	Assigned Resources   `json:"assigned,omitzero"`
}

// ClusterStatus is the settings and the load of the server and its queues.
type ClusterStatus struct {
	Config *Config `json:"config"`
	Host   string  `json:"host"`
	Load   Load    `json:"load"`
	// QueueLoads has an entry for each of Config.Queues, in order.
	QueueLoads    []Load `json:"queue_loads"`
	NextJobNumber uint64 `json:"next_job_number"`
	// Leader is the raft id of the server that answers.
	Leader             string `json:"leader"`
	SchedulerConnected bool   `json:"scheduler_connected"`
}

// NodeStatus is a node with what runs on it.
type NodeStatus struct {
	Node
	// States are free, job-busy, job-exclusive, resv-exclusive, busy, offline, down and maintenance.
	States   []string  `json:"states"`
	Assigned Resources `json:"assigned,omitzero"`
	Jobs     []NodeJob `json:"jobs,omitzero"`
	// Reservations has the ids of those that have begun here.
	Reservations []string `json:"reservations,omitzero"`
	// MeasuredSpeed is 0 for an ordinary node. OutsideLoad is the Condition's Load, if it counts.
	MeasuredSpeed Speed `json:"measured_speed,omitzero"`
	OutsideLoad   int   `json:"outside_load,omitzero"`
}

// NodeJob is one job's share of a node.
type NodeJob struct {
	// ID is the full id, such as 12.head.
	ID        string `json:"id"`
	CPUs      int    `json:"cpus"`
	Suspended bool   `json:"suspended,omitzero"`
}
