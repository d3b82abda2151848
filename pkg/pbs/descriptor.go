package pbs

// Descriptor is the ledger's account of one resource on the nodes, or in one pool.
type Descriptor struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Pool is true for resources_available of the server, or of Queue.
	Pool  bool   `json:"pool,omitzero"`
	Queue string `json:"queue,omitzero"`
	// The amounts are as Value.N. Available leaves out the nodes that take no jobs.
	Total     int64 `json:"total"`
	InUse     int64 `json:"in_use"`
	Available int64 `json:"available"`
	// Nodes counts the nodes with some available, and Roomiest has those with most.
	Nodes    int       `json:"nodes,omitzero"`
	Roomiest []Portion `json:"roomiest,omitzero"`
	// Blocked counts the queued jobs and subjobs for which there is too little
	// of it, and FirstBlocked has the oldest, with what each asks for.
	Blocked      int       `json:"blocked"`
	FirstBlocked []Portion `json:"first_blocked,omitzero"`
}

// Portion is an amount that a node has or a job wants.
type Portion struct {
	Name   string `json:"name"`
	Amount int64  `json:"amount"`
}

// MaxPortions bounds each list of a Descriptor.
const MaxPortions = 10
