package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The names that qsig takes besides signals.
const (
	suspendSignal      = "suspend"
	resumeSignal       = "resume"
	adminSuspendSignal = "admin-suspend"
	adminResumeSignal  = "admin-resume"
)

// IsPseudoSignal reports whether the state machine itself acts on that name.
func IsPseudoSignal(name string) bool {
	return slices.Contains([]string{suspendSignal, resumeSignal, adminSuspendSignal, adminResumeSignal}, name)
}

func (a *acting) signal(job *pbs.Job) error {
	name := a.action.Signal.Name
	if !IsPseudoSignal(name) {
		a.deliver(job, "Signal "+name)
		return nil
	}
	if err := cmp.Or(a.needOperator(), onlyThere(job, "suspend or resume it")); err != nil {
		return err
	}
	var by pbs.Suspender
	if job.Run.Suspension != nil {
		by = job.Run.Suspension.By
	}
	switch {
	case job.Run.Stop != nil:
		return pbs.ErrBadState.Because("it is being stopped")
	case name == suspendSignal && by != pbs.ByMaintenance:
		a.suspend(job, pbs.ByOperator, byServer, "Job suspended by "+a.caller.String())
	case name == adminSuspendSignal:
		a.suspend(job, pbs.ByMaintenance, byServer, "Job suspended for maintenance by "+a.caller.String())
	case by == "":
		return pbs.ErrBadState.Because("it is not suspended")
	case (by == pbs.ByMaintenance) != (name == adminResumeSignal):
		return pbs.ErrBadState.Because("admin-suspend is undone by admin-resume, and suspend by resume")
	case a.mayResume(job) != nil:
		a.suspend(job, pbs.ByScheduler, byServer, "Job released by "+a.caller.String()+", and waiting, as "+pbs.AsError(a.mayResume(job)).Detail)
	case a.resumeIfRoom(job, byServer) != nil:
		a.suspend(job, pbs.ByScheduler, byServer, "Job released by "+a.caller.String()+", and waiting for its CPUs")
	}
	return nil
}

func (a *acting) message(job *pbs.Job) error {
	if job.Spec.Interactive {
		return pbs.ErrBadState.Because("an interactive job has no output files")
	}
	a.deliver(job, "Message")
	return nil
}

// deliver leaves the sending to the server, since a replay must not repeat it.
func (a *acting) deliver(job *pbs.Job, what string) {
	job = edit(job)
	a.trace(job, byServer, "%s sent at request of %s", what, a.caller)
	a.put(job)
	a.outcome.Recipients = append(a.outcome.Recipients, job.Run.ID)
}

func (a *acting) rerun(t target) error {
	if err := a.needOperator(); err != nil {
		return err
	}
	if t.job.Spec.NotRerunnable {
		return pbs.ErrNotRerunnable.Err()
	}
	if t.job.Array != nil && t.job.Array.Stop != nil {
		return pbs.ErrBadState.Because("it is being deleted")
	}
	revived := false
	if t.job.Array != nil {
		indices := t.indices
		if len(indices) == 0 {
			indices = t.job.Spec.Indices
		}
		for index := range indices.Filter(func(index int) bool { return !t.job.Array.Remaining.Contains(index) }).All() {
			if subjob := a.Subjob(t.job, index); subjob.State == pbs.Finished && subjob.End.Status != nil {
				a.reviveSubjob(subjob, a.caller)
				revived = true
			}
		}
	}
	if err := a.eachActive(a.requeueRun)(t); !revived {
		return err
	}
	return nil
}

func (a *acting) requeueRun(job *pbs.Job) error {
	if stop := job.Run.Stop; stop != nil && !stop.Requeue {
		return pbs.ErrBadState.Because("it is being deleted")
	}
	job = edit(job)
	job.Comment = ""
	a.trace(job, byServer, "Job to be rerun at request of %s", a.caller)
	a.stop(job, &pbs.Stop{By: a.caller.String(), Delay: a.KillDelay(job), Requeue: true}, a.action.Rerun.Force)
	return nil
}

// run is qrun: it passes over the order and the limits.
func (a *acting) run(t target) error {
	if err := a.needOperator(); err != nil {
		return err
	}
	if t.job.Array == nil {
		return a.runNow(t.job)
	}
	if len(t.indices) == 0 {
		return pbs.ErrInvalidRequest.Because("name subjobs, not the whole array")
	}
	for index := range t.indices.All() {
		if err := a.runNow(a.Subjob(a.Job(t.job.ID), index)); err != nil {
			return err
		}
	}
	return nil
}

func (a *acting) runNow(job *pbs.Job) error {
	if job.State != pbs.Queued && job.State != pbs.Waiting {
		return pbs.ErrBadState.Because("it is in state %s, not Q or W", job.State)
	}
	if a.config.Queue(job.Queue).Type != pbs.ExecutionQueue {
		return pbs.ErrBadState.Because("it is in routing queue %s: qmove it first", job.Queue)
	}
	job = a.shapedForOperator(job)
	nodes, err := a.nodesToRunOn(job)
	if err == nil {
		err = a.mayStartOn(job, nodes)
	}
	if err != nil {
		return err
	}
	job = edit(job)
	job.Eligible = cmp.Or(job.Eligible, a.now)
	a.trace(job, byServer, "Job run at request of %s", a.caller)
	a.start(job, nodes)
	a.settle()
	return nil
}

func (a *acting) nodesToRunOn(job *pbs.Job) ([]string, error) {
	nodes, chunks := a.action.Run.Nodes, job.Spec.Request.ChunkCount()
	if a.action.Run.SameNodes {
		if nodes = job.LastNodes; nodes == nil {
			return nil, pbs.ErrBadState.Because("it has not run before: name the nodes")
		}
	}
	if len(nodes) == 0 {
		if nodes = a.Fit(job, Fitting{}); nodes == nil {
			return nil, pbs.ErrUnavailable.Because("%s; qrun -H overbooks a node", a.Shortage(job, Fitting{}))
		}
		return nodes, nil
	}
	for _, name := range nodes {
		if host := a.Host(name); host == nil {
			return nil, pbs.ErrUnknownNode.Because("there is no node %s", name)
		} else if !host.Up {
			return nil, pbs.ErrUnavailable.Because("node %s is down", name)
		}
	}
	if len(nodes) == 1 {
		return slices.Repeat(nodes, chunks), nil
	}
	if len(nodes) != chunks {
		return nil, pbs.ErrBadNodeSpec.Because("the job has %d chunks: name one node, or one for each", chunks)
	}
	return nodes, nil
}
