package jobattr

import (
	"cmp"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The names of the attributes that commands set or look for.
const (
	Account       = "Account_Name"
	ArrayIndices  = "array_indices_submitted"
	Block         = "block"
	Checkpoint    = "Checkpoint"
	Depend        = "depend"
	ErrorPath     = "Error_Path"
	ExecutionTime = "Execution_Time"
	ForwardX11    = "forward_x11"
	Interactive   = "interactive"
	GroupList     = "group_list"
	InitDir       = "init_work_dir"
	JoinPath      = "Join_Path"
	KeepFiles     = "Keep_Files"
	KillDelay     = "kill_delay"
	MailPoints    = "Mail_Points"
	MailUsers     = "Mail_Users"
	MaxRunSubjobs = "max_run_subjobs"
	Name          = "Job_Name"
	OutputPath    = "Output_Path"
	Priority      = "Priority"
	Project       = "project"
	RemoveFiles   = "Remove_Files"
	Rerunable     = "Rerunable"
	ResourceList  = "Resource_List"
	ShellPath     = "Shell_Path_List"
	StageIn       = "stagein"
	StageOut      = "stageout"
	TorqueArray   = "job_array_request"
	UserList      = "User_List"
	VariableList  = "Variable_List"
)

// StdinName is the name of a job that has no script file.
const StdinName = "STDIN"

type status = pbs.JobStatus

// attribute declares one job attribute.
type attribute struct {
	name string
	// get returns the value with its kind; no Text means unset. An attribute
	// with dotted names has members instead.
	get     func(*status) pbs.Value
	members func(*status) []pbs.Resource
	// private attributes are shown only to the owner and managers.
	private bool
	// set is nil for what only the server sets. An empty value unsets.
	set func(e edit, value string) error
	// until is the last moment at which it may be set, and runningRole who may
	// set it while the job runs.
	until       Moment
	runningRole pbs.Role
}

// table is in the order of qstat -f. It holds only constants and plain
// functions, so that it costs nothing at the start of a command.
var table = []attribute{
	{name: Name, until: WhileRunning, set: setName,
		get: func(j *status) pbs.Value { return text(j.Spec.Name) }},
	{name: "Job_Owner", get: func(j *status) pbs.Value { return text(j.Spec.Owner + "@" + j.Spec.Host) }},
	{name: "resources_used", members: resourcesUsed},
	{name: "job_state", get: func(j *status) pbs.Value { return text(j.State) }},
	{name: "queue", get: func(j *status) pbs.Value { return text(j.Queue) }},
	{name: "server", get: func(j *status) pbs.Value { return text(j.Server) }},
	{name: Account, until: WhileRunning, runningRole: pbs.OperatorRole,
		set: func(e edit, v string) error { return setLabel(&e.Account, v) },
		get: func(j *status) pbs.Value { return text(j.Spec.Account) }},
	{name: Checkpoint, until: WhileWaiting, set: setCheckpoint,
		get: func(j *status) pbs.Value { return text(cmp.Or(j.Spec.Checkpoint, "u")) }},
	{name: "ctime", get: func(j *status) pbs.Value { return instant(j.Created) }},
	{name: Depend, set: setDepend, get: depend},
	{name: ErrorPath, until: WhileRunning,
		set: func(e edit, v string) error { return setOutput(e, &e.Stderr, v) },
		get: func(j *status) pbs.Value { return outputPath(j, pbs.Stderr) }},
	{name: "exec_host", get: func(j *status) pbs.Value { return ofRun(j, (*pbs.Job).ExecHost) }},
	{name: "exec_server", get: execServer},
	{name: "exec_vnode", get: func(j *status) pbs.Value { return ofRun(j, (*pbs.Job).ExecVnode) }},
	{name: ExecutionTime, until: WhileWaiting, set: setExecutionTime,
		get: func(j *status) pbs.Value { return instant(j.Spec.NotBefore) }},
	{name: GroupList, until: WhileWaiting,
		set: func(e edit, v string) error { return setIdentity(e, &e.RunAsGroup, v) },
		get: func(j *status) pbs.Value { return text(j.Spec.RunAsGroup) }},
	{name: "Hold_Types", get: func(j *status) pbs.Value { return text(j.AllHolds().String()) }},
	{name: JoinPath, until: WhileWaiting, set: setJoin,
		get: func(j *status) pbs.Value { return text(cmp.Or(j.Spec.Join, "n")) }},
	{name: KeepFiles, until: WhileWaiting,
		set: func(e edit, v string) error { return setLetters(&e.Keep, v, "oed") },
		get: func(j *status) pbs.Value { return text(cmp.Or(j.Spec.Keep, "n")) }},
	{name: MailPoints, until: WhileRunning, set: setMailPoints,
		get: func(j *status) pbs.Value { return text(cmp.Or(j.Spec.MailPoints, "a")) }},
	{name: MailUsers, until: WhileRunning, set: setMailUsers,
		get: func(j *status) pbs.Value { return text(strings.Join(j.Spec.MailUsers, ",")) }},
	{name: "mtime", get: func(j *status) pbs.Value { return instant(j.Modified) }},
	{name: OutputPath, until: WhileRunning,
		set: func(e edit, v string) error { return setOutput(e, &e.Stdout, v) },
		get: func(j *status) pbs.Value { return outputPath(j, pbs.Stdout) }},
	{name: "peer", until: WhileWaiting, set: setPeer, get: peer},
	{name: "peer_destination", get: func(j *status) pbs.Value { return only(j.Spec.Site != "", text(j.Spec.SiteQueue+"@"+j.Spec.Site)) }},
	{name: "peer_origin", get: peerOrigin},
	{name: Priority, until: WhileRunning, set: setPriority,
		get: func(j *status) pbs.Value { return pbs.Long(int64(j.Spec.Priority)) }},
	{name: "qtime", get: func(j *status) pbs.Value { return instant(j.Enqueued) }},
	{name: Rerunable, until: WhileRunning, set: setRerunable,
		get: func(j *status) pbs.Value { return pbs.Bool(!j.Spec.NotRerunnable) }},
	{name: ResourceList, members: func(j *status) []pbs.Resource { return j.Spec.Request.List }},
	{name: "shapes", get: func(j *status) pbs.Value { return text(j.Spec.Choices.String()) }},
	{name: "shapes_note", get: func(j *status) pbs.Value { return text(j.Spec.Choices.Note()) }},
	{name: "objective", until: WhileWaiting, set: setObjective, get: objective},
	{name: StageIn, until: WhileWaiting,
		set: func(e edit, v string) error { return setStaging(&e.StageIn, v) },
		get: func(j *status) pbs.Value { return staging(j.Spec.StageIn) }},
	{name: StageOut, until: WhileWaiting,
		set: func(e edit, v string) error { return setStaging(&e.StageOut, v) },
		get: func(j *status) pbs.Value { return staging(j.Spec.StageOut) }},
	{name: "stime", get: startTime},
	{name: "obittime", get: func(j *status) pbs.Value { return instant(endTime(j)) }},
	{name: "session_id", get: sessionID},
	{name: ShellPath, until: WhileWaiting, set: setShell,
		get: func(j *status) pbs.Value { return text(j.Spec.Shell) }},
	{name: "sandbox", until: WhileWaiting, set: setSandbox,
		get: func(j *status) pbs.Value { return only(j.Spec.Sandbox, text("PRIVATE")) }},
	{name: "jobdir", get: func(j *status) pbs.Value { return only(j.Run != nil && !j.Away(), text(jobDir(j))) }},
	{name: "substate", get: func(j *status) pbs.Value { return pbs.Long(substate(j)) }},
	{name: UserList, until: WhileWaiting,
		set: func(e edit, v string) error { return setIdentity(e, &e.RunAs, v) },
		get: func(j *status) pbs.Value { return text(j.Spec.RunAs) }},
	{name: VariableList, private: true, members: variables},
	{name: "comment", get: func(j *status) pbs.Value { return text(j.Comment) }},
	{name: "etime", get: func(j *status) pbs.Value { return instant(j.Eligible) }},
	{name: "estimated", members: estimated},
	{name: "umask", until: WhileWaiting, set: setUmask, get: umask},
	{name: "run_count",
		set: func(_ edit, v string) error { return onlyDefault(v, "0", "the server counts a job's runs") },
		get: func(j *status) pbs.Value { return count(j.RunCount) }},
	{name: Interactive, set: func(e edit, v string) error { return setTruth(&e.Interactive, v) },
		get: func(j *status) pbs.Value { return only(j.Spec.Interactive, pbs.Bool(true)) }},
	{name: ForwardX11, set: func(e edit, v string) error { return setTruth(&e.Display, v) },
		get: func(j *status) pbs.Value { return only(j.Spec.Display, pbs.Bool(true)) }},
	{name: Block, set: func(e edit, v string) error { return setTruth(&e.Block, v) },
		get: func(j *status) pbs.Value { return only(j.Spec.Block, pbs.Bool(true)) }},
	{name: "Stageout_status", get: stageOutStatus},
	{name: "Exit_status", get: exitStatus},
	{name: "Submit_arguments", private: true, get: func(j *status) pbs.Value { return text(j.Spec.SubmitArguments) }},
	{name: "Submit_notes", private: true, get: func(j *status) pbs.Value { return text(strings.Join(j.Spec.Notes, "; ")) }},
	{name: "executable", private: true, get: executable},
	{name: "argument_list", private: true, get: argumentList},
	{name: "array", get: func(j *status) pbs.Value { return only(j.ID.IsArray(), pbs.Bool(true)) }},
	{name: "array_id", get: func(j *status) pbs.Value { return only(j.ID.IsSubjob(), text(j.ID.Parent().At(j.Server))) }},
	{name: "array_index", get: func(j *status) pbs.Value { return only(j.ID.IsSubjob(), pbs.Long(int64(j.ID.Index()))) }},
	{name: "array_state_count", get: arrayStateCount},
	{name: ArrayIndices, set: func(e edit, v string) error { return setArray(e, v, false) }, get: submittedIndices},
	{name: TorqueArray, set: func(e edit, v string) error { return setArray(e, v, true) }},
	{name: "array_indices_remaining", get: remainingIndices},
	{name: "history_timestamp", get: func(j *status) pbs.Value { return only(j.End != nil, pbs.Long(endTime(j).Unix())) }},
	{name: Project, until: WhileWaiting, set: func(e edit, v string) error { return setLabel(&e.Project, v) },
		get: func(j *status) pbs.Value { return text(j.Spec.ProjectName()) }},
	{name: RemoveFiles, until: WhileWaiting, set: func(e edit, v string) error { return setLetters(&e.Remove, v, "oe") },
		get: func(j *status) pbs.Value { return text(j.Spec.Remove) }},
	{name: "Submit_Host", get: func(j *status) pbs.Value { return text(j.Spec.Host) }},
	{name: MaxRunSubjobs, until: WhileRunning, set: setMaxRunning,
		get: func(j *status) pbs.Value { return only(j.ID.IsArray(), count(j.Spec.MaxRunning)) }},
	{name: InitDir, until: WhileWaiting, set: func(e edit, v string) error { return setAbsolute(&e.InitDir, v) },
		get: func(j *status) pbs.Value { return text(j.Spec.InitDir) }},
	{name: KillDelay, until: WhileRunning, set: setKillDelay, get: killDelay},
	{name: Deadline, until: WhileWaiting, set: setDeadline, get: func(j *status) pbs.Value { return instant(j.Spec.Deadline) }},
	{name: "deadline_state", get: func(j *status) pbs.Value { return text(j.DeadlineState()) }},
	{name: "deadline_plan", members: deadlinePlan},

	// PBS has these, and they are accepted where they ask for what happens anyway.
	{name: "create_resv_from_job", until: WhileWaiting,
		set: func(e edit, v string) error { return setTruth(&e.ReserveAtStart, v) },
		get: func(j *status) pbs.Value { return only(j.Spec.ReserveAtStart, pbs.Bool(true)) }},
	{name: "release_nodes_on_stageout", until: WhileRunning,
		set: func(_ edit, v string) error {
			return onlyFalse(v, "call pbs_release_nodes -a at the end of the script")
		}},
	{name: "tolerate_node_failures", until: WhileRunning,
		set: func(_ edit, v string) error { return onlyDefault(v, "none", "a job cannot be given spare nodes") }},
}
