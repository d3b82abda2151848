// Package api holds the wire types of the HTTP API, and its client.
//
// Bodies are JSON; lists and streams are one JSON value a line. A refusal has
// a status of 400 or above and a pbs.Error as its body.
package api

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The paths of version 1.
const (
	PathJobs      = "/v1/jobs"
	PathQuery     = "/v1/jobs/query"
	PathActions   = "/v1/jobs/actions"
	PathWait      = "/v1/jobs/wait"
	PathCluster   = "/v1/cluster"
	PathNodes     = "/v1/nodes"
	PathManage    = "/v1/manage"
	PathTerminate = "/v1/terminate"
	PathNode      = "/v1/sessions/node"
	PathScheduler = "/v1/sessions/scheduler"
)

// After these statuses a client tries again, under the same request id.
const (
	// StatusTurnedAway means that nothing was done, as when no server leads.
	StatusTurnedAway = http.StatusServiceUnavailable
	// StatusOutcomeUnknown means that a change may or may not have been made.
	StatusOutcomeUnknown = http.StatusBadGateway
)

// RequestIDHeader makes a change safe to repeat: the server answers a second
// request with the same id as it did the first.
const RequestIDHeader = "Idempotency-Key"

// Submission is a new job.
type Submission struct {
	// Queue is QUEUE[@SERVER]; empty means the default queue.
	Queue    string        `json:"queue,omitzero"`
	Hold     bool          `json:"hold,omitzero"`
	Settings []pbs.Setting `json:"settings,omitzero"`
	WorkDir  pbs.Text      `json:"workdir"`
	// Script is ignored if Program is set.
	Script          []byte          `json:"script,omitzero"`
	ScriptArguments []pbs.Text      `json:"script_arguments,omitzero"`
	Program         []pbs.Text      `json:"program,omitzero"`
	Environment     pbs.Environment `json:"environment,omitzero"`
	// ExportAll says that Environment has all of qsub's, as with -V.
	ExportAll bool `json:"export_all,omitzero"`
	// Landmarks describe this host's folders for output and staging.
	Landmarks []pbs.Landmark `json:"landmarks,omitzero"`
	// Arguments is qsub's command line, and Notes what in the script did not apply.
	Arguments pbs.Text `json:"arguments,omitzero"`
	Notes     []string `json:"notes,omitzero"`
	// Defaults is the default_qsub_arguments that the client has applied. If
	// it is set and out of date, the server makes no job and says so in
	// Submitted.Defaults. That saves a round trip where a site has none.
	Defaults *string `json:"defaults,omitzero"`
	// DryRun checks the job and returns it without queueing it.
	DryRun bool `json:"dry_run,omitzero"`
}

// Submitted answers a Submission.
type Submitted struct {
	// ID is the full id, such as 12.head.
	ID string `json:"id,omitzero"`
	// Warning says that no present node could hold the job.
	Warning string `json:"warning,omitzero"`
	// Promise says what came of a deadline.
	Promise string `json:"promise,omitzero"`
	// Job answers a dry run.
	Job *pbs.JobStatus `json:"job,omitzero"`
	// Candidates go with Job, if a scheduler answers.
	Candidates []pbs.ShapeEstimate `json:"candidates,omitzero"`
	// Defaults, if set, must be applied before submitting again.
	Defaults *string `json:"defaults,omitzero"`
}

// View is how much a listing says about each job.
type View string

// The views.
const (
	// ViewStatus gives a pbs.JobStatus without the environment.
	ViewStatus View = ""
	// ViewFull adds the environment, for its owner and managers.
	ViewFull View = "full"
	// ViewRow gives a pbs.JobRow, and is much the quickest.
	ViewRow View = "row"
)

// Query selects jobs. The filters (Queue, Users, States) do not apply to jobs
// that are named.
type Query struct {
	Jobs []pbs.Ref `json:"jobs,omitzero"`
	// Queue is QUEUE[@SERVER] or @SERVER.
	Queue string `json:"queue,omitzero"`
	// Users are USER[@HOST].
	Users []string `json:"users,omitzero"`
	// States is the letters of the states wanted.
	States string `json:"states,omitzero"`
	// History includes finished jobs.
	History bool `json:"history,omitzero"`
	// Subjobs lists each array's subjobs after it.
	Subjobs bool `json:"subjobs,omitzero"`
	View    View `json:"view,omitzero"`
}

// Listed is one line of a listing: a job, or why an operand gave none.
type Listed struct {
	Job     *pbs.JobStatus `json:"job,omitzero"`
	Row     *pbs.JobRow    `json:"row,omitzero"`
	Failure *pbs.Failure   `json:"failure,omitzero"`
}

// Wait names the jobs to wait for. A range is refused.
type Wait struct {
	Jobs []pbs.Ref `json:"jobs"`
}

// Acted answers a pbs.Action.
type Acted struct {
	// Promises says what came of the deadlines that were granted.
	Promises []string      `json:"promises,omitzero"`
	Failures []pbs.Failure `json:"failures,omitzero"`
}

// Managed answers a pbs.Directive.
type Managed struct {
	// Notes says which settings were understood but not carried over, and why.
	Notes []string `json:"notes,omitzero"`
}

// Termination is qterm.
type Termination struct {
	// Requeue first stops running jobs: rerunnable ones are requeued.
	Requeue bool `json:"requeue,omitzero"`
	// Delete, with Requeue, ends the jobs that are not rerunnable. Without it
	// they go on.
	Delete bool `json:"delete,omitzero"`
	// Scheduler and Moms stop those daemons too.
	Scheduler bool `json:"scheduler,omitzero"`
	Moms      bool `json:"moms,omitzero"`
}
