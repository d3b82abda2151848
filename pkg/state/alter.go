package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// setHolds publishes a record that is being edited with new holds, if the
// caller may touch the ones named.
func (a *acting) setHolds(job *pbs.Job, holds, named pbs.Holds) error {
	if named&(pbs.SystemHold|pbs.PasswordHold) != 0 && a.caller.Role < pbs.ManagerRole {
		return pbs.ErrUnauthorized.Because("only managers may set or release hold s")
	}
	if named&pbs.OperatorHold != 0 && a.caller.Role < pbs.OperatorRole {
		return pbs.ErrUnauthorized.Because("only operators and managers may set or release hold o")
	}
	if added := holds &^ job.Holds; added != 0 {
		a.trace(job, byServer, "Holds %s set at request of %s", added, a.caller)
	}
	if removed := job.Holds &^ holds; removed != 0 {
		a.trace(job, byServer, "Holds %s released at request of %s", removed, a.caller)
		if removed&pbs.SystemHold != 0 && !job.State.Active() {
			job.Comment = ""
		}
	}
	// PBS shows dependencies as hold s, and a manager can release that.
	if named&^holds&pbs.SystemHold != 0 && job.Unmet > 0 {
		a.trace(job, byServer, "Dependencies waived at request of %s", a.caller)
		job.Spec = edit(job.Spec)
		job.Spec.Depend, job.Unmet = nil, 0
	}
	job.Holds = holds
	a.putWithSubjobs(job)
	a.checkpointForHold(job, named&holds != 0)
	return nil
}

func (a *acting) release(job *pbs.Job) error {
	job = edit(job)
	a.vouchFor(job)
	return a.setHolds(job, job.Holds&^*a.action.Release, *a.action.Release)
}

// underWay reports whether any of the job has processes.
func underWay(job *pbs.Job) bool {
	return job.State.Active() || job.Array != nil && job.Array.Active > 0
}

func (a *acting) alter(job *pbs.Job) error {
	change := a.action.Alter
	altered, err := a.uncounted(job, func() (*pbs.Job, error) { return a.alteredByRuling(job) })
	if err != nil {
		return err
	}
	if altered.Spec.Request.Walltime() != job.Spec.Request.Walltime() {
		if err := a.mayRetime(slices.DeleteFunc(a.records(target{job: job}), (*pbs.Job).Away), altered.Spec); err != nil {
			return err
		}
	}
	if altered.Spec.Request != job.Spec.Request {
		for _, record := range a.records(target{job: job}) {
			if err := a.checkRetiming(record, altered.Spec.Request); err != nil {
				return err
			}
		}
	}
	if len(change.Settings) > 0 {
		var names []string
		for _, setting := range change.Settings {
			names = append(names, setting.FullName())
		}
		a.trace(altered, byServer, "Job Modified at request of %s: %s", a.caller, strings.Join(names, ", "))
	}
	holds := job.Holds
	if change.Holds != nil {
		holds = *change.Holds
	}
	if err := a.putAltered(job, altered, holds); err != nil {
		return err
	}
	if len(change.Settings) > 0 {
		a.emit(pbs.EventAltered, altered).Settings = change.Settings
	}
	if altered.Queue != job.Queue {
		a.emit(pbs.EventQueued, altered)
	}
	return nil
}

func (a *acting) withSettings(job *pbs.Job, settings []pbs.Setting) (*pbs.Job, error) {
	context := jobattr.Context{When: jobattr.WhileWaiting, Role: a.caller.Role, Server: a.config.Name, Host: a.caller.Host}
	if underWay(job) {
		context.When = jobattr.WhileRunning
	}
	old, spec := job.Spec, edit(job.Spec)
	if err := request.CheckRights(settings, a.config, a.caller.Role); err != nil {
		return nil, err
	}
	if err := jobattr.Apply(spec, settings, context); err != nil {
		return nil, err
	}
	if err := cmp.Or(spec.AddLandmarks(a.action.Alter.Landmarks), checkRedirection(a.caller, old, spec), a.checkTrials(job, spec)); err != nil {
		return nil, err
	}
	job = edit(job)
	job.Spec = spec
	queue := a.config.Queue(job.Queue)
	if spec.User() != old.User() || spec.Group() != old.Group() {
		if a.caller.User != spec.Owner {
			return nil, pbs.ErrUnauthorized.Because("only its owner may change the user or group of a job")
		}
		if err := a.checkIdentity(a.caller, spec); err != nil {
			return nil, err
		}
		if err := a.checkAccess(job, queue, entry{via: []string{spec.SubmitQueue}}); err != nil {
			return nil, err
		}
	}
	privileged := a.caller.Role >= pbs.OperatorRole
	if !slices.Equal(spec.Asked, old.Asked) {
		var err error
		if spec.Request, err = a.resolve(spec, queue, privileged); err != nil {
			return nil, err
		}
		if context.When == jobattr.WhileRunning {
			if spec.Request, err = retimed(old.Request, spec.Request, settings, privileged); err != nil {
				return nil, err
			}
		}
	}
	if spec.Request != old.Request && !underWay(job) {
		if err := a.checkEntry(job); err != nil {
			return nil, err
		}
	}
	if counted := spec.Request != old.Request || spec.Group() != old.Group() || spec.Project != old.Project; counted && !privileged && !underWay(job) {
		job.Reshaped = a.now
		return job, a.checkRoom(job)
	}
	return job, nil
}

// checkTrials keeps a job that is going to be requeued rerunnable.
func (a *acting) checkTrials(job *pbs.Job, next *pbs.Spec) (err error) {
	if !next.NotRerunnable || job.Spec.NotRerunnable {
		return nil
	}
	if job.Array != nil {
		for _, subjob := range a.subjobs(job.ID) {
			err = cmp.Or(err, checkNoTrial(subjob))
		}
	}
	return cmp.Or(err, checkNoTrial(job))
}

// retimed takes only the limits that were named from a running job's new
// request: what the job has booked must not follow defaults that have changed since.
func retimed(running, asked *pbs.Request, settings []pbs.Setting, privileged bool) (*pbs.Request, error) {
	next := edit(running)
	for _, name := range []string{pbs.ResWalltime, pbs.ResCPUTime} {
		if !slices.ContainsFunc(settings, func(s pbs.Setting) bool { return strings.EqualFold(s.Resource, name) }) {
			continue
		}
		was, limited := running.List.Get(name)
		want, stillLimited := asked.List.Get(name)
		if raised := limited && (!stillLimited || want.N == 0 || want.N > was.N); raised && !privileged {
			return nil, pbs.ErrUnauthorized.Because("only an operator may raise the %s of a running job above %s", name, was.Text)
		}
		if next.List = next.List.Without(name); stillLimited {
			next.List = next.List.With(name, want)
		}
	}
	return next, nil
}
