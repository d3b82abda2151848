// Package launch turns an order to run a job into a process, and clears up
// after it. The mom draws up a Plan, with no I/O; the supervisor carries it
// out with a Launcher.
package launch

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Node is what plans depend on besides the job and its user.
type Node struct {
	Name, Host string
	// UID, GID and Groups are the daemon's own.
	UID, GID uint32
	Groups   []uint32
	// Commands is the folder of qsub, and ConfFile what leads it to the server.
	Commands, ConfFile string
	// Scratch is the folder that jobs' TMPDIRs are made in.
	Scratch string
	// Site has its defaults filled in.
	Site conf.Site
}

// User is whose rights a job has.
type User struct {
	UID    uint32   `json:"uid,omitzero"`
	GID    uint32   `json:"gid,omitzero"`
	Groups []uint32 `json:"groups,omitzero"`
	// Switch is false if these are the daemon's own rights.
	Switch bool `json:"switch,omitzero"`
	Umask  int  `json:"umask,omitzero"`
}

// Output is the file of one stream.
type Output struct {
	Path pbs.Text `json:"path"`
	// Remove drops the file if the job succeeds.
	Remove bool  `json:"remove,omitzero"`
	Away   *Away `json:"away,omitzero"`
}

// Plan is all that the supervisor needs to start a job.
type Plan struct {
	// Job is the full id.
	Job  string `json:"job"`
	User User   `json:"user"`
	// Dir is where the job starts. Unless it is Home, it must exist on the first node.
	Dir     pbs.Text `json:"dir"`
	Home    pbs.Text `json:"home"`
	Sandbox bool     `json:"sandbox,omitzero"`
	Scratch pbs.Text `json:"scratch"`

	// Program is executed directly. Without it, Shell runs Script.
	Program   []pbs.Text `json:"program,omitzero"`
	Shell     pbs.Text   `json:"shell,omitzero"`
	Script    []byte     `json:"script,omitzero"`
	Arguments []pbs.Text `json:"arguments,omitzero"`
	Commands  pbs.Text   `json:"commands,omitzero"`

	// Environment lacks the variables that name what the Launcher creates.
	Environment pbs.Environment `json:"environment"`
	NodeFile    string          `json:"nodefile"`
	// Share is what the job may use of the node, whose name is Node.
	Share Share  `json:"share,omitzero"`
	Node  string `json:"node,omitzero"`
	// Confiner and GPUs are the supervisor's to fill in.
	Confiner Confiner `json:"-"`
	GPUs     []GPU    `json:"-"`
	// Shared, for a job of several nodes, is the same on each and for no other run.
	Shared string `json:"shared,omitzero"`
	// Sister is true on any node of the job but the first. Its Program does
	// nothing but last until the run is stopped, and it has no output or staging.
	Sister bool   `json:"sister,omitzero"`
	Limits Limits `json:"limits,omitzero"`

	Stdout Output `json:"stdout"`
	Stderr Output `json:"stderr"`
	Append bool   `json:"append,omitzero"`

	StageIn  []Transfer `json:"stagein,omitzero"`
	StageOut []Transfer `json:"stageout,omitzero"`
	Courier  *Courier   `json:"courier,omitzero"`
	// Pulled is set for another site's job.
	Pulled *pbs.Guest `json:"pulled,omitzero"`

	Scripts       *Scripts       `json:"scripts,omitzero"`
	Checkpointing *Checkpointing `json:"checkpointing,omitzero"`
	// Prelude is the supervisor's to fill in.
	Prelude Prelude `json:"-"`
}

// Failure is why a job did not start.
type Failure struct {
	// Status is the job's Exit_status.
	Status int    `json:"status"`
	Reason string `json:"reason"`
	// Personal is as in pbs.Result.
	Personal bool `json:"personal,omitzero"`
	// HostAway is as in pbs.Result.
	HostAway bool `json:"host_away,omitzero"`
}

// Failf formats a Failure.
func Failf(status int, format string, args ...any) *Failure {
	return &Failure{Status: status, Reason: fmt.Sprintf(format, args...)}
}

const defaultUmask = 0o077

// Plan works out how to run a job as that account.
func (n *Node) Plan(start *api.Start, account *trust.Account) (*Plan, *Failure) {
	start = asSubmitted(start)
	job, spec := start.Job, start.Job.Spec
	user, failure := n.user(spec, account)
	if failure != nil {
		return nil, failure
	}
	home := cmp.Or(account.Home, "/")
	plan := &Plan{
		Job: job.ID.At(start.Server), User: user,
		Dir: pbs.Text(home), Home: pbs.Text(home), Sandbox: spec.Sandbox, Scratch: pbs.Text(n.Scratch),
		Program: spec.Program, Limits: limitsOf(spec.Request), Append: job.RunCount > 1,
	}
	plan.Share, plan.Node, plan.Pulled = shareOf(job, n.Name), n.Name, job.Guest
	var err error
	if plan.NodeFile, err = job.NodeFile(); err != nil {
		return nil, Failf(pbs.ExitNotStarted, "%v", err)
	}
	shell := cmp.Or(string(spec.Shell), n.loginShell(account))
	if len(spec.Program) == 0 {
		plan.Shell, plan.Script, plan.Arguments, plan.Commands = pbs.Text(shell), start.Script, spec.ScriptArguments, pbs.Text(n.Commands)
	}
	plan.Environment = n.environment(start, account, shell)
	context := pbs.PathContext{Server: start.Server, Home: home, JobDir: home, Lookup: func(name string) (string, bool) {
		return lookUp(plan.Environment, name)
	}}
	plan.Scripts, plan.Checkpointing = n.scripts(plan.Job, job), n.checkpointing(plan, job)
	if spec.InitDir != "" {
		plan.Dir = pbs.Text(under(string(spec.WorkDir), job.ExpandPath(string(spec.InitDir), context)))
	}
	if n.share(plan, job); plan.Sister {
		return plan, nil
	}
	if !spec.Interactive {
		plan.Stdout, plan.Stderr = outputs(job, context)
	}
	if plan.StageIn, failure = n.transfers(job, spec.StageIn, context); failure != nil {
		return nil, failure
	}
	if plan.StageOut, failure = n.transfers(job, spec.StageOut, context); failure != nil {
		return nil, failure
	}
	n.markAway(plan, job)
	return plan, nil
}

func (n *Node) user(spec *pbs.Spec, account *trust.Account) (User, *Failure) {
	if account.UID == 0 && !spec.Root {
		return User{}, Failf(pbs.ExitBadUser, "user %s has uid 0 on node %s, but the job was not submitted by root: give the account another uid there", spec.User(), n.Name)
	}
	user := User{UID: account.UID, GID: account.Groups[0].GID, Umask: defaultUmask}
	if spec.Umask != nil {
		user.Umask = *spec.Umask
	}
	if at := slices.IndexFunc(account.Groups, func(g trust.Group) bool { return g.Name == spec.Group() }); at >= 0 {
		user.GID = account.Groups[at].GID
	} else if spec.RunAsGroup != "" {
		return User{}, Failf(pbs.ExitBadUser, "user %s is not in group %s on node %s: add the user to it, or leave out -W group_list", account.Name, spec.RunAsGroup, n.Name)
	}
	if n.UID != 0 {
		if account.UID != n.UID || spec.RunAsGroup != "" && user.GID != n.GID {
			return User{}, Failf(pbs.ExitBadUser, "node %s runs without root, as uid %d and gid %d, so it cannot run a job as user %s and group %s: start pbsmom as root", n.Name, n.UID, n.GID, account.Name, spec.Group())
		}
		return user, nil
	}
	var groups []uint32
	for _, group := range account.Groups {
		groups = append(groups, group.GID)
	}
	if user.UID != 0 || user.GID != n.GID || !slices.Equal(groupSet(groups, user.GID), groupSet(n.Groups, n.GID)) {
		user.Switch, user.Groups = true, groups
	}
	return user, nil
}

func groupSet(groups []uint32, primary uint32) []uint32 {
	set := append([]uint32{primary}, groups...)
	slices.Sort(set)
	return slices.Compact(set)
}

// loginShell lets a service account use a cluster of its own. Under root, a
// shell that refuses logins refuses jobs too.
func (n *Node) loginShell(account *trust.Account) string {
	if name := path.Base(account.Shell); n.UID != 0 && (name == "nologin" || name == "false") {
		return "/bin/sh"
	}
	return account.Shell
}

func outputs(job *pbs.Job, context pbs.PathContext) (stdout, stderr Output) {
	of := func(stream pbs.Stream) Output {
		stream = job.Spec.Destination(stream)
		return Output{Path: pbs.Text(job.OutputPath(stream, context)), Remove: strings.Contains(job.Spec.Remove, string(stream))}
	}
	stdout, stderr = of(pbs.Stdout), of(pbs.Stderr)
	if stdout.Path == stderr.Path {
		stdout.Remove = stdout.Remove && stderr.Remove
		stderr = stdout
	}
	return stdout, stderr
}

// under resolves a path against a folder, leaving ".." to the kernel.
func under(folder, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return strings.TrimSuffix(folder, "/") + "/" + name
}
