package pbs

import (
	"strconv"
	"strings"
)

// Run is one start of a job.
type Run struct {
	ID RunID `json:"id"`
	// Slots has one entry per chunk. The first one's node runs the script.
	Slots   []Slot `json:"slots"`
	Started Time   `json:"started"`
	// Exclusive keeps other jobs off the run's nodes.
	Exclusive bool `json:"exclusive,omitzero"`
	// Trial, if set, is the running time after which the scheduler requeues the job.
	Trial Duration `json:"trial,omitzero"`
	// Paused is the suspended time before the latest resumption, at Resumed.
	Paused     Duration    `json:"paused,omitzero"`
	Resumed    Time        `json:"resumed,omitzero"`
	Suspension *Suspension `json:"suspension,omitzero"`
	Stop       *Stop       `json:"stop,omitzero"`
	// Parts is set once any node of several has left the run, or is to.
	Parts *Parts `json:"parts,omitzero"`
	// Loan is set if the run is at another site.
	Loan *Loan `json:"loan,omitzero"`

	Checkpoints Checkpoints `json:"checkpoints,omitzero"`
}

// NotedRun is what a node remembers of the order for a run. It is enough for
// a server that was restored from a backup to adopt a run it never heard of.
type NotedRun struct {
	ID  RunID `json:"id"`
	Job JobID `json:"job"`
	// Nodes has the node of each chunk.
	Nodes   []string `json:"nodes"`
	Started Time     `json:"started"`
}

// Slot is where one chunk runs. Index tells a node's chunks apart in exec_host.
type Slot struct {
	Node  string `json:"node"`
	Index int    `json:"index,omitzero"`
	// Released is true once the job has given the node back.
	Released bool `json:"released,omitzero"`
}

// Suspender says who stopped a job, and so who may resume it.
type Suspender string

// The scheduler resumes only jobs suspended ByScheduler; an operator's
// "resume" hands a job over to it.
const (
	ByScheduler   Suspender = "scheduler"
	ByOperator    Suspender = "operator"
	ByMaintenance Suspender = "maintenance"
	// ByNode lasts while a node's Condition calls for it.
	ByNode Suspender = "node"
)

// Suspension is a run's present pause. Its CPUs are free; all else stays booked.
type Suspension struct {
	Since Time      `json:"since"`
	By    Suspender `json:"by"`
	// Due is when the scheduler plans to resume the run, if it has a plan.
	Due Time `json:"due,omitzero"`
	// Node goes with ByNode.
	Node string `json:"node,omitzero"`
}

// Stop is the wish to end a run. The run lasts until its node reports the end.
type Stop struct {
	// By is the user@host who asked.
	By string `json:"by"`
	// Delay is the time between SIGTERM and SIGKILL.
	Delay   Duration `json:"delay,omitzero"`
	Requeue bool     `json:"requeue,omitzero"`
	// Evicted goes with the scheduler's Requeue, after which the job's wait goes on.
	Evicted bool `json:"evicted,omitzero"`
	Forget  bool `json:"forget,omitzero"`
	NoMail  bool `json:"no_mail,omitzero"`
}

// Node is where the script runs.
func (r *Run) Node() string { return r.Slots[0].Node }

// Nodes has the node of each chunk.
func (r *Run) Nodes() []string {
	nodes := make([]string, len(r.Slots))
	for number, slot := range r.Slots {
		nodes[number] = slot.Node
	}
	return nodes
}

// Hosts has each node that the run holds once, beginning with Node.
func (r *Run) Hosts() []string {
	if len(r.Slots) == 1 {
		return []string{r.Node()}
	}
	var hosts []string
	listed := map[string]bool{}
	for _, slot := range r.Slots {
		if !listed[slot.Node] && !slot.Released {
			hosts, listed[slot.Node] = append(hosts, slot.Node), true
		}
	}
	return hosts
}

// Elapsed is the running time until now, without suspensions.
func (r *Run) Elapsed(now Time) Duration {
	if r.Suspension != nil {
		now = r.Suspension.Since
	}
	return max(now.Since(r.Started)-r.Paused, 0)
}

// Usage is what a run has consumed. Memory is the peak, in bytes.
type Usage struct {
	Session  int      `json:"session,omitzero"`
	Walltime Duration `json:"walltime,omitzero"`
	CPUTime  Duration `json:"cput,omitzero"`
	Mem      int64    `json:"mem,omitzero"`
	VMem     int64    `json:"vmem,omitzero"`
}

// Resources is the usage as resources_used, for a job with that request.
func (u Usage) Resources(request *Request) Resources {
	var percent int64
	if u.Walltime > 0 {
		percent = int64(100 * u.CPUTime / u.Walltime)
	}
	return Resources{
		{"cpupercent", Long(percent)},
		{ResCPUTime, Amount(KindDuration, int64(u.CPUTime))},
		{ResMem, InKB(u.Mem)},
		{ResCPUs, Long(request.List.N(ResCPUs))},
		{ResVMem, InKB(u.VMem)},
		{ResWalltime, Amount(KindDuration, int64(u.Walltime))},
	}
}

// Sample is a reading of a run that is still going. Samples bypass raft.
type Sample struct {
	Run   RunID `json:"run"`
	Usage Usage `json:"usage"`
}

// Result is a node's last word on a run.
type Result struct {
	Run RunID `json:"run"`
	// Status is the Exit_status. ExitRetry means that none of the job ran and
	// that the fault was the node's, so the job may start again.
	Status int `json:"status"`
	// Rebooted means that the node went down under the run, which has
	// therefore certainly ended; Status is ExitLost.
	Rebooted bool `json:"rebooted,omitzero"`
	// Personal goes with an ExitRetry whose cause may be the user's account.
	Personal bool `json:"personal,omitzero"`
	// Reason explains a negative status or a failed stage-out.
	Reason         string `json:"reason,omitzero"`
	StageOutFailed bool   `json:"stageout_failed,omitzero"`
	Ended          Time   `json:"ended"`
	Usage          Usage  `json:"usage,omitzero"`
	// Kept means that the node holds files that it could not deliver.
	Kept bool `json:"kept,omitzero"`
	// HostAway goes with an ExitRetry for want of the submit host.
	HostAway bool `json:"host_away,omitzero"`
	// Breach is set even if the run was being stopped by the time that it was noticed.
	Breach *Breach `json:"breach,omitzero"`

	Checkpoints []CheckpointNote `json:"checkpoints,omitzero"`
}

// Breach is a limit on memory that a run has broken on one node. Status and
// Reason are as in Result, and Message is for the job's standard error.
type Breach struct {
	Status  int    `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// ExecHost is exec_host: HOST/INDEX[*NCPUS] for each chunk. The job must have a Run.
func (j *Job) ExecHost() string {
	var parts []string
	for number, chunk := range j.HeldChunks() {
		slot := j.Run.Slots[number]
		part := slot.Node + "/" + strconv.Itoa(slot.Index)
		if cpus := chunk.N(ResCPUs); cpus != 1 {
			part += "*" + strconv.FormatInt(cpus, 10)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "+")
}

// ExecVnode is exec_vnode: (NODE:ncpus=N:...) for each chunk, with the amounts
// that it takes from the node. The job must have a Run.
func (j *Job) ExecVnode() string {
	var parts []string
	for number, chunk := range j.HeldChunks() {
		part := "(" + j.Run.Slots[number].Node + ":ncpus=" + strconv.FormatInt(chunk.N(ResCPUs), 10)
		for _, resource := range chunk {
			switch {
			case resource.Name == ResCPUs || resource.Name == ResMPIProcs || resource.Name == ResOMPThreads:
			case resource.Kind == KindSize:
				part += ":" + resource.Name + "=" + InKB(resource.N).Text
			case resource.Kind.Numeric():
				part += ":" + resource.Name + "=" + resource.Text
			}
		}
		parts = append(parts, part+")")
	}
	return strings.Join(parts, "+")
}
