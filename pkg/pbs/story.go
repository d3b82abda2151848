package pbs

// Estimate is when and where the scheduler expects a waiting job to start.
type Estimate struct {
	Job   JobID    `json:"job"`
	Start Time     `json:"start,omitzero"`
	Nodes []string `json:"nodes,omitzero"`
	// Shape and Candidates are for a flexible job. The latter stay with the scheduler until asked for.
	Shape      int             `json:"shape,omitzero"`
	Candidates []ShapeEstimate `json:"-"`
}

// Prospect is what the scheduler alone knows about a job.
type Prospect struct {
	Policy Policy `json:"policy"`
	// Level counts from 0. Levels is 0 under a policy that has none.
	Level  int `json:"level"`
	Levels int `json:"levels"`
	// Place counts from 1 among the Waiting jobs, and is 0 for one that is not in line.
	Place   int `json:"place,omitzero"`
	Waiting int `json:"waiting"`
	// Predicted is the run time that the owner's earlier jobs suggest.
	Predicted Duration `json:"predicted,omitzero"`
	Start     Time     `json:"start,omitzero"`
	Nodes     []string `json:"nodes,omitzero"`
	// Protected is true if no later job may put off the start.
	Protected bool `json:"protected,omitzero"`
	// Notes says what else bears on the job's place.
	Notes []string `json:"notes,omitzero"`
	// Candidates are for a flexible job, and for a dry run.
	Candidates []ShapeEstimate `json:"candidates,omitzero"`
}

// Story is all that is known of why a job waits.
type Story struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	State   State  `json:"state"`
	Queue   string `json:"queue"`
	Comment string `json:"comment"`
	// Waited is for how long the job has been ready to start, or to resume.
	Waited Duration `json:"waited,omitzero"`
	// Prospect is nil if no scheduler answers.
	Prospect *Prospect `json:"prospect,omitzero"`
	Lacks    []Lack    `json:"lacks,omitzero"`
}

// Lack is one thing of which a job cannot get enough.
type Lack struct {
	// What is a resource or a limit.
	What    string `json:"what"`
	Amounts string `json:"amounts"`
	// Holders are the first to end of the HolderCount jobs that have it.
	Holders     []Holder `json:"holders,omitzero"`
	HolderCount int      `json:"holder_count,omitzero"`
}

// Holder is an active job that has some of what another lacks.
type Holder struct {
	ID     string `json:"id"`
	Owner  string `json:"owner"`
	Amount string `json:"amount"`
	// Until is the end of its walltime, if it has one and is running.
	Until Time `json:"until,omitzero"`
}
