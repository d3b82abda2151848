package server

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// describer turns records into what one caller may see. It lasts for one look
// at the state.
type describer struct {
	*leader
	view   store.View
	caller pbs.Caller
	now    pbs.Time
	// forVisitor keeps what is private from the user of a peer, even for their own jobs.
	forVisitor bool
	// reasons and environments spare working out the same thing for like jobs.
	reasons      map[state.Class]string
	abroad       map[state.Line]string
	environments map[pbs.Digest][]byte
}

func (l *leader) describing(caller pbs.Caller, look func(*describer)) {
	l.store.Read(func(view store.View) {
		look(&describer{
			leader: l, view: view, caller: caller, now: pbs.TimeOf(time.Now()),
			reasons: map[state.Class]string{}, abroad: map[state.Line]string{}, environments: map[pbs.Digest][]byte{},
		})
	})
}

func (d *describer) maySee(job *pbs.Job) bool {
	return d.view.Config().Server.QueryOtherJobs || d.caller.Role >= pbs.OperatorRole || d.caller.Owns(job.Spec)
}

// shownState is X for a finished subjob whose array lives, and Q for a job on its way to a peer.
func (d *describer) shownState(job *pbs.Job) pbs.State {
	if job.InTransit() {
		return pbs.Queued
	}
	if job.State == pbs.Finished && job.ID.IsSubjob() && d.view.Job(job.ID.Parent()) != nil {
		return pbs.Expired
	}
	return job.State
}

func (d *describer) line(job *pbs.Job, view api.View) api.Listed {
	if view != api.ViewRow {
		return api.Listed{Job: d.status(job, view == api.ViewFull)}
	}
	row := &pbs.JobRow{ID: job.ID.At(d.view.Config().Name), Name: job.Spec.Name, Owner: job.Spec.Owner, State: d.shownState(job), Queue: job.Queue}
	if usage := d.usageOf(job); usage != nil {
		row.CPUTime = &usage.CPUTime
	}
	return api.Listed{Row: row}
}

func (d *describer) usageOf(job *pbs.Job) *pbs.Usage {
	switch {
	case job.Run == nil || job.InTransit():
		return nil
	case job.End != nil:
		return &job.End.Usage
	}
	usage := d.usage.of(job.Run)
	usage.Walltime = job.Run.Elapsed(d.now)
	return &usage
}

func (d *describer) status(job *pbs.Job, withEnvironment bool) *pbs.JobStatus {
	status := &pbs.JobStatus{Job: *job, Server: d.view.Config().Name, Usage: d.usageOf(job), Dependents: d.view.Dependents(job)}
	status.State, status.Comment = d.shownState(job), d.comment(job)
	if job.InTransit() {
		status.Run = nil
	}
	if job.State == pbs.Queued || job.State == pbs.Begun {
		status.Estimate = d.estimateOf(job)
	}
	if job.Promise.Booked() {
		status.Estimate = &pbs.Estimate{Job: job.ID, Start: job.Promise.Start, Nodes: job.Promise.Nodes}
	}
	if d.caller.Role < pbs.OperatorRole {
		status.Spec = withoutInvisible(status.Spec, d.view.Config())
	}
	if status.Private = d.forVisitor || !d.caller.Owns(job.Spec) && d.caller.Role < pbs.ManagerRole; status.Private {
		// A digest would confirm a guess at the content, and notes quote the script.
		spec := *status.Spec
		spec.Script, spec.Environment, spec.Program, spec.ScriptArguments, spec.SubmitArguments, spec.Notes = "", "", nil, nil, "", nil
		status.Spec = &spec
	} else if digest := job.Spec.Environment; withEnvironment {
		if d.environments[digest] == nil {
			d.environments[digest] = d.view.Content(digest)
		}
		if status.Environment = d.environments[digest]; job.Spec.Interactive {
			// With it, any node that speaks for the owner could take their terminal and display.
			status.Environment = status.Environment.Without(api.MeetingVariable)
		}
	}
	return status
}

// withoutInvisible hides the resources that ordinary users may not see.
func withoutInvisible(spec *pbs.Spec, config *pbs.Config) *pbs.Spec {
	for _, def := range config.Resources {
		if _, has := spec.Request.List.Get(def.Name); has && def.Invisible() {
			spec = new(*spec)
			spec.Request = new(*spec.Request)
			spec.Request.List, spec.Choices = spec.Request.List.Without(def.Name), spec.Choices.Without(def.Name)
		}
	}
	return spec
}

// addHome looks up the home directory if the job's paths may need it. That can
// be slow, so it is done outside the store's lock.
func (l *leader) addHome(status *pbs.JobStatus) {
	if spec := status.Spec; spec.Keep != "" || spec.Stdout.Path != "" || spec.Stderr.Path != "" || spec.InitDir == "" && status.Run != nil {
		if account, err := l.accounts.ByName(spec.User()); err == nil {
			status.Home = pbs.Text(account.Home)
		}
	}
}

// commentTime is how PBS writes a time in a comment.
func commentTime(t pbs.Time) string { return t.Local().Format("Mon Jan 02 at 15:04") }

// comment says how a job is doing, and above all why it waits.
func (d *describer) comment(job *pbs.Job) string {
	switch {
	case job.State == pbs.Suspended:
		return job.Comment
	case job.Away() && job.End == nil:
		return d.awayComment(job)
	case job.Run != nil:
		return "Job run at " + commentTime(job.Run.Started) + " on " + job.ExecVnode() + d.runEnding(job)
	case job.Array != nil && job.Array.Started != 0:
		began := "Job Array Began at " + commentTime(job.Array.Started)
		if job.End != nil {
			return began + ending(job)
		}
		if len(job.Array.Remaining) == 0 {
			return began
		}
		return began + "; " + d.whyWaiting(job)
	case job.End != nil && job.End.By != "":
		return joined("Job deleted by "+job.End.By+" before it ran", job.Comment)
	case job.End != nil:
		return cmp.Or(job.Comment, "Job deleted before it ran")
	}
	return d.whyWaiting(job)
}

func joined(text, detail string) string {
	if detail == "" {
		return text
	}
	return text + ": " + detail
}

func (d *describer) runEnding(job *pbs.Job) string {
	if job.End != nil {
		return ending(job)
	}
	for _, node := range job.Run.Hosts() {
		if !d.view.Host(node).Up && job.Run.GoesOn(node) {
			return "; node " + node + " is not connected, and may still be running it"
		}
	}
	if problem := job.Run.Checkpoints.Problem; problem != "" && job.Holds != 0 {
		return "; " + problem
	}
	return ""
}

func ending(job *pbs.Job) string {
	switch end := job.End; {
	case end.By != "":
		return joined(" and terminated by "+end.By, job.Comment)
	case strings.HasPrefix(job.Comment, "exceeded "):
		return " and " + job.Comment
	case job.Succeeded():
		return joined(" and finished", job.Comment)
	case *end.Status > pbs.SignalBase:
		return joined(" and terminated", job.Comment)
	}
	return joined(" and failed", job.Comment)
}

func (d *describer) whyWaiting(job *pbs.Job) string {
	array := job
	if job.ID.IsSubjob() {
		array = d.view.Job(job.ID.Parent())
	}
	switch {
	case job.Holds&pbs.SystemHold != 0 && job.Comment != "":
		return job.Comment
	case job.Unreconciled:
		return fmt.Sprintf("%sJob is held because the cluster was restored to its state of %s, and it may have run since; if it has not, qrls it",
			state.NotRunning, commentTime(d.view.Roster().Gap.Since))
	case job.Holds != 0:
		return fmt.Sprintf("%sJob is held, until qrls -h %s", state.NotRunning, job.Holds)
	case job.Unmet > 0:
		awaited := d.view.Awaited(job)
		if len(awaited) < job.Unmet {
			awaited = append(awaited, fmt.Sprintf("%d conditions in all", job.Unmet))
		}
		return state.NotRunning + "Job is waiting for " + strings.Join(awaited, ", ")
	case job.Promise.Booked():
		return whyBooked(job)
	case job.State == pbs.Waiting:
		return state.NotRunning + "Job is waiting for its Execution_Time, " + job.Spec.NotBefore.String()
	case d.view.Config().Queue(job.Queue).Type == pbs.RoutingQueue:
		return d.view.WhyUnrouted(job)
	case array.Array != nil && state.Throttled(array):
		return fmt.Sprintf("%sNumber of concurrent running subjobs limit reached (max_run_subjobs = %d)", state.NotRunning, job.Spec.MaxRunning)
	}
	class := state.ClassOf(job)
	if d.reasons[class] == "" {
		d.reasons[class] = d.whyQueued(job)
	}
	return d.withPeers(job, d.reasons[class])
}

// whyQueued asks the ledger first, which is never behind, and then the
// scheduler, which alone knows about the order.
func (d *describer) whyQueued(job *pbs.Job) string {
	if why := cmp.Or(d.view.NeverRuns(job), d.view.Barred(job)); why != "" {
		return why
	}
	if d.view.Fit(job, state.Fitting{Now: d.now}) == nil {
		return state.NotRunning + d.view.Shortage(job, state.Fitting{Now: d.now})
	}
	if !d.scheduler.connected() {
		return state.NotRunning + "No scheduler is connected"
	}
	return state.NotRunning + d.whyHeldUp(job)
}
