package state

import (
	"errors"
	"fmt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Plan is what a scheduler proposes. It was made from a mirror that may be
// stale, so each step is checked again, and skipped if it no longer holds.
type Plan struct {
	Steps []Step `json:"steps"`
}

// StepKind is what a step does to its job.
type StepKind string

// The kinds of step.
const (
	StartJob    StepKind = "start"
	ResumeJob   StepKind = "resume"
	SuspendJob  StepKind = "suspend"
	RequeueJob  StepKind = "requeue"
	ChangeLevel StepKind = "level"
)

// Step is one decision. It happens wholly, victims included, or not at all.
type Step struct {
	Kind StepKind  `json:"kind"`
	Job  pbs.JobID `json:"job"`
	// Nodes has a node for each chunk of a job to start.
	Nodes []string `json:"nodes,omitzero"`
	// Shape is the one in which a flexible job starts, counting from 1.
	Shape int `json:"shape,omitzero"`
	// Victims are suspended to make room for a start or a resumption.
	Victims []pbs.RunID `json:"victims,omitzero"`
	// Due, if set, is when the victims are to resume at the latest.
	Due pbs.Time `json:"due,omitzero"`
	// Enters, if set, is the level at which a job starts.
	Enters *int `json:"enters,omitzero"`
	// Trial makes a start a trial of that length.
	Trial pbs.Duration `json:"trial,omitzero"`
	// Plans go with Replan.
	Plans []Planned `json:"plans,omitzero"`
	// Reason explains a SuspendJob or a RequeueJob.
	Reason string `json:"reason,omitzero"`
	// Level and Used are the new level and the quantum clock's reading. From is
	// the Level.Since that the planner saw, so a repeated step changes nothing.
	Level int          `json:"level,omitzero"`
	Used  pbs.Duration `json:"used,omitzero"`
	From  pbs.Time     `json:"from,omitzero"`
}

var (
	errJobChanged = errors.New("the job is no longer in that state")
	errNoRoom     = errors.New("the nodes no longer have room")
)

func (s *State) carryOut(plan *Plan) (skipped []string) {
	for _, step := range plan.Steps {
		if err := s.tryStep(step); err != nil {
			skipped = append(skipped, fmt.Sprintf("%s %s: %v", step.Kind, step.Job, err))
		}
	}
	return skipped
}

// Rehearse lets a planner try steps on its mirror, under the very rules that
// the server will apply, and then takes them all back.
func (s *State) Rehearse(now pbs.Time, plan func(try func(Step) error)) {
	s.now, s.changes, s.settled = now, Changes{}, 0
	defer s.undo(s.checkpoint())
	defer s.calendar.erasePencil()
	plan(s.tryStep)
}

func (s *State) tryStep(step Step) error {
	before := s.checkpoint()
	if err := s.takeStep(step); err != nil {
		s.undo(before)
		return err
	}
	s.settle()
	return nil
}

func (s *State) takeStep(step Step) error {
	job := s.unfinishedOrUnstarted(step.Job)
	if job == nil {
		return errJobChanged
	}
	for _, run := range step.Victims {
		if err := s.preempt(s.runs[run], step.Due, "Job suspended to let "+s.fullID(job.ID)+" run"); err != nil {
			return err
		}
	}
	switch step.Kind {
	case StartJob:
		return s.startPlanned(job, step)
	case ResumeJob:
		if !Resumable(job) {
			return errJobChanged
		}
		return s.resumeIfRoom(job, byScheduler)
	case SuspendJob:
		return s.preempt(job, 0, "Job suspended: "+step.Reason)
	case RequeueJob:
		return s.evict(job, step.Reason)
	case Replan:
		return s.replan(step.Plans)
	case Withdraw:
		return s.withdraw(job)
	case ChangeLevel:
		return s.changeLevel(job, step)
	}
	return fmt.Errorf("unknown step %q", step.Kind)
}

func (s *State) unfinishedOrUnstarted(id pbs.JobID) *pbs.Job {
	job := s.Job(id)
	if job == nil && id.IsSubjob() {
		if array := s.Job(id.Parent()); array != nil && array.Array.Remaining.Contains(id.Index()) {
			return UnstartedSubjob(array, id.Index())
		}
	}
	return job
}

// Resumable reports whether a job is suspended and the scheduler may resume it.
func Resumable(job *pbs.Job) bool {
	return job.State == pbs.Suspended && job.Run.Suspension.By == pbs.ByScheduler && job.Run.Stop == nil
}

func (s *State) preempt(job *pbs.Job, due pbs.Time, why string) error {
	if job == nil || job.State != pbs.Running || job.Run.Ending() || job.Away() || !SparesDeadline(job, s.now, due) {
		return errJobChanged
	}
	if err := s.maySuspend(job, due); err != nil {
		return err
	}
	if s.breaksPromise(job, &pbs.Suspension{Since: s.now, Due: due}, LatestEnd(job)) {
		return errNoRoom
	}
	s.suspendFor(job, &pbs.Suspension{By: pbs.ByScheduler, Due: due}, byScheduler, why)
	return nil
}

// checkNoTrial refuses what would not outlast a trial run.
func checkNoTrial(job *pbs.Job) error {
	if job.State.Active() && job.Run.Trial > 0 {
		return pbs.ErrBadState.Because("it is on a trial run of %s, after which it is requeued: try again then, or qdel it", job.Run.Trial)
	}
	return nil
}

// Rerunnable reports whether a job may be stopped and started again from the top.
func Rerunnable(job *pbs.Job) bool { return !job.Spec.NotRerunnable && !job.Spec.Interactive }

func (s *State) evict(job *pbs.Job, why string) error {
	if !job.State.Active() || job.Run.Ending() || job.Away() {
		return errJobChanged
	}
	// A trial ends whatever has become of the job since.
	if job.Run.Trial == 0 && (!Rerunnable(job) || s.ReservationOf(job) != nil || job.Promise != nil) {
		return errJobChanged
	}
	job = edit(job)
	s.trace(job, byScheduler, "Job to be requeued: %s", why)
	s.stop(job, &pbs.Stop{By: "scheduler", Delay: s.KillDelay(job), Requeue: true, Evicted: true}, false)
	return nil
}

func (s *State) startPlanned(job *pbs.Job, step Step) error {
	if job.State != pbs.Queued || job.Array != nil || job.ID.IsSubjob() && Throttled(s.Job(job.ID.Parent())) {
		return errJobChanged
	}
	if job = job.InShape(step.Shape); job.Spec.Flexible() {
		return errJobChanged
	}
	if barred := s.Barred(job); barred != "" {
		return errors.New(barred)
	}
	if !s.hasRoomFor(job, step) {
		return errNoRoom
	}
	if step.Enters != nil {
		job = edit(job)
		job.Level = &pbs.Level{Number: *step.Enters, Since: s.now}
	}
	s.counters.LastRun++
	run := s.newRun(job, step.Nodes, s.counters.LastRun, s.now)
	run.Trial = step.Trial
	s.beginRun(job, run)
	return nil
}

// resumeIfRoom needs only CPUs: a suspended job has kept everything else.
func (s *State) resumeIfRoom(job *pbs.Job, source string) error {
	for node, cpus := range CPUsByNode(job) {
		host := s.Host(node)
		// A job that was forced onto a node too small for it resumes once it is alone.
		if !host.Up || host.Condition.InUse != "" || min(cpus, host.CPUs()) > host.FreeCPUs() {
			return errNoRoom
		}
	}
	if err := s.mayResume(job); err != nil {
		return err
	}
	if job.Run.Suspension.Due == 0 && job.Promise == nil && s.breaksPromise(job, nil, s.now) {
		return errNoRoom
	}
	s.resume(job, source)
	return nil
}

func (s *State) changeLevel(job *pbs.Job, step Step) error {
	if s.Job(job.ID) == nil || job.Level != nil && job.Level.Since != step.From {
		return errJobChanged
	}
	job = edit(job)
	job.Level, job.Ticket = &pbs.Level{Number: step.Level, Since: s.now, Used: step.Used}, s.newTicket()
	s.trace(job, byScheduler, "Job moved to feedback level %d", step.Level)
	s.put(job)
	return nil
}
