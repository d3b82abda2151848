package pbs

import "cmp"

// Spec is what the submitter said about a job. An array's subjobs share it.
// Package jobattr maps its fields to PBS's attribute names.
type Spec struct {
	Name string `json:"name"`
	// Owner, OwnerGroup and Host come from the kernel, never from the request.
	Owner      string `json:"owner"`
	OwnerGroup string `json:"owner_group"`
	Host       string `json:"host"`
	// Root is true if the owner had user id 0, which acl_roots then admitted.
	// No node runs any other job as user id 0.
	Root bool `json:"root,omitzero"`
	// RunAs and RunAsGroup are -u and -W group_list.
	RunAs      string `json:"run_as,omitzero"`
	RunAsGroup string `json:"run_as_group,omitzero"`
	Account    string `json:"account,omitzero"`
	Project    string `json:"project,omitzero"`

	// WorkDir is where qsub ran; InitDir, if set, is where the job starts.
	WorkDir Text `json:"workdir"`
	InitDir Text `json:"initdir,omitzero"`
	// SubmitQueue is the queue that the job was sent to, before any routing.
	SubmitQueue     string `json:"submit_queue"`
	SubmitArguments Text   `json:"submit_arguments,omitzero"`

	Script      Digest `json:"script,omitzero"`
	Environment Digest `json:"environment,omitzero"`
	// Program, if set, is executed directly in place of a script.
	Program         []Text `json:"program,omitzero"`
	ScriptArguments []Text `json:"script_arguments,omitzero"`
	Shell           Text   `json:"shell,omitzero"`
	// Umask is nil for PBS's default, 077.
	Umask *int `json:"umask,omitzero"`
	// Sandbox starts the job in a fresh directory under the home directory.
	Sandbox  bool      `json:"sandbox,omitzero"`
	StageIn  []Staging `json:"stagein,omitzero"`
	StageOut []Staging `json:"stageout,omitzero"`

	// Via is the member that took the submission, and Landmarks are its folders
	// for output and staging. Without any, a node takes every path for its own.
	Via       HostRef    `json:"via,omitzero"`
	Landmarks []Landmark `json:"landmarks,omitzero"`

	Stdout OutputFile `json:"stdout,omitzero"`
	Stderr OutputFile `json:"stderr,omitzero"`
	// FileStem is the name that default output files are called by once the
	// job has been renamed; empty means Name.
	FileStem string `json:"file_stem,omitzero"`
	// Join is "", "oe" or "eo". Keep and Remove hold the letters of -k and -R.
	Join   string `json:"join,omitzero"`
	Keep   string `json:"keep,omitzero"`
	Remove string `json:"remove,omitzero"`

	// MailPoints holds the letters of -m; empty means "a".
	MailPoints string   `json:"mail_points,omitzero"`
	MailUsers  []string `json:"mail_users,omitzero"`

	Priority      int    `json:"priority,omitzero"`
	NotBefore     Time   `json:"not_before,omitzero"`
	Deadline      Time   `json:"deadline,omitzero"`
	NotRerunnable bool   `json:"not_rerunnable,omitzero"`
	Checkpoint    string `json:"checkpoint,omitzero"`
	Block         bool   `json:"block,omitzero"`
	// KillDelay, unless nil, overrides the queue's time between SIGTERM and SIGKILL.
	KillDelay *Duration    `json:"kill_delay,omitzero"`
	Depend    []Dependency `json:"depend,omitzero"`

	// ReserveAtStart is create_resv_from_job.
	ReserveAtStart bool `json:"reserve_at_start,omitzero"`
	// Interactive jobs run on the terminal of their qsub, and Display is -X.
	Interactive bool `json:"interactive,omitzero"`
	Display     bool `json:"display,omitzero"`

	// Peer is -W peer, and ExportAll -V. Site, if set, is the only cluster that
	// may run the job, and SiteQueue the queue that was named there.
	Peer      *bool  `json:"peer,omitzero"`
	ExportAll bool   `json:"export_all,omitzero"`
	Site      string `json:"site,omitzero"`
	SiteQueue string `json:"site_queue,omitzero"`

	// Indices makes the job an array. MaxRunning is its %limit, or 0.
	Indices    Indices `json:"indices,omitzero"`
	MaxRunning int     `json:"max_running,omitzero"`
	// TorqueArray is true for -t, which names output files as Torque does.
	TorqueArray bool `json:"torque_array,omitzero"`

	// Asked is kept so that qalter, qmove and routing can work out Request again.
	Asked   []Ask    `json:"asked,omitzero"`
	Request *Request `json:"request"`
	// Choices is set for a flexible job. Shape is the chosen one, counting from 1,
	// and Verdicts has an entry for each that was asked for, if a hook has seen them.
	Choices   *Choices       `json:"choices,omitzero"`
	Shape     int            `json:"shape,omitzero"`
	Objective Objective      `json:"objective,omitzero"`
	Verdicts  []ShapeVerdict `json:"verdicts,omitzero"`

	// Notes says what in the script did not apply.
	Notes []string `json:"notes,omitzero"`
}

// DefaultProject is the project of a job that names none.
const DefaultProject = "_pbs_project_default"

// User is who the job runs as.
func (s *Spec) User() string { return cmp.Or(s.RunAs, s.Owner) }

// Group is the group that the job runs under.
func (s *Spec) Group() string { return cmp.Or(s.RunAsGroup, s.OwnerGroup) }

// ProjectName is the job's project, or the default.
func (s *Spec) ProjectName() string { return cmp.Or(s.Project, DefaultProject) }

// Staging is one EXEC_PATH@HOST:STORAGE_PATH.
type Staging struct {
	Exec    Text   `json:"exec"`
	Host    string `json:"host"`
	Storage Text   `json:"storage"`
}

// DependKind is the type of a dependency, spelt as in -W depend. Torque's
// afterokarray and its kin are the plain kinds on an array's id.
type DependKind string

// The kinds of dependency.
const (
	After       DependKind = "after"
	AfterOK     DependKind = "afterok"
	AfterNotOK  DependKind = "afternotok"
	AfterAny    DependKind = "afterany"
	Before      DependKind = "before"
	BeforeOK    DependKind = "beforeok"
	BeforeNotOK DependKind = "beforenotok"
	BeforeAny   DependKind = "beforeany"
	On          DependKind = "on"
	RunOne      DependKind = "runone"
)

// Mirror turns an after kind into its before kind, and back.
func (k DependKind) Mirror() DependKind {
	for _, pair := range [][2]DependKind{{After, Before}, {AfterOK, BeforeOK}, {AfterNotOK, BeforeNotOK}, {AfterAny, BeforeAny}} {
		switch k {
		case pair[0]:
			return pair[1]
		case pair[1]:
			return pair[0]
		}
	}
	return k
}

// Dependency is one condition of -W depend.
type Dependency struct {
	Kind DependKind `json:"kind"`
	Job  JobID      `json:"job,omitzero"`
	// Count is the N of on:N, or of Torque's ID[][N]: how many subjobs must
	// meet the condition, where 0 means the array as a whole.
	Count int `json:"count,omitzero"`
}
