package pbs

// Condition is what a node says about its own fitness for work. It is always
// sent whole, so repeating it is harmless.
type Condition struct {
	// Containment is how jobs are confined: cgroup2, cgroup1 or tracking.
	Containment string `json:"containment,omitzero"`
	// Unhealthy is what a failed health check said. The node takes no new job.
	Unhealthy string `json:"unhealthy,omitzero"`
	// InUse says how a workstation's owner is at work. The node takes no new
	// job, and those that it has are suspended or, with Evict, requeued if they may be.
	InUse string `json:"in_use,omitzero"`
	Evict bool   `json:"evict,omitzero"`
	// Harvested is true of a node that suspends jobs without asking, and Prologue
	// is how long one may put off their start. The server allows for both when the node is silent.
	Harvested bool     `json:"harvested,omitzero"`
	Prologue  Duration `json:"prologue,omitzero"`
	// Thrashing keeps new jobs away, and Shed of the node's jobs are suspended,
	// those of the lowest feedback level first.
	Thrashing bool `json:"thrashing,omitzero"`
	Shed      int  `json:"shed,omitzero"`
	// Processor is absent until the node has measured it.
	Processor Processor `json:"processor,omitzero"`
	// Load is the forecast of the outside programs that compete for each CPU, in percent.
	Load int `json:"load,omitzero"`
}

// Refusal says why the node takes no new job, or is empty if it does.
func (c Condition) Refusal() string {
	switch {
	case c.Unhealthy != "":
		return "the health check failed: " + c.Unhealthy
	case c.InUse != "":
		return "its owner is using it: " + c.InUse
	case c.Thrashing:
		return "its jobs are short of memory, and thrash"
	}
	return ""
}
