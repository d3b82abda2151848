package state

import (
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// trailLength bounds a record that is suspended or altered again and again.
const trailLength = 100

// The sources of a trace.
const (
	byServer    = "S"
	byScheduler = "L"
	byNode      = "M"
)

// trace adds a line for tracejob to a record that is being edited.
func (s *State) trace(job *pbs.Job, source, format string, args ...any) {
	traceAt(job, s.now, source, fmt.Sprintf(format, args...))
}

func traceAt(job *pbs.Job, at pbs.Time, source, text string) {
	kept := job.Trail[max(0, len(job.Trail)-trailLength+1):]
	job.Trail = append(slices.Clip(kept), pbs.Trace{Time: at, Source: source, Text: text})
}

// settleState gives a job that is not running the state that its holds and
// its Execution_Time call for.
func settleState(job *pbs.Job, now pbs.Time) {
	switch {
	case job.State.Active():
		return
	case job.AllHolds() != 0:
		job.State, job.Eligible = pbs.Held, 0
		return
	case job.Spec.NotBefore > now:
		job.State, job.Eligible = pbs.Waiting, 0
		return
	case job.Array != nil && job.Array.Started != 0:
		job.State = pbs.Begun
	default:
		job.State = pbs.Queued
	}
	if job.Eligible == 0 {
		job.Eligible = now
	}
}

func (s *State) putSettled(job *pbs.Job) {
	settleState(job, s.now)
	s.put(job)
}

// putWithSubjobs publishes a job and, for an array, passes its settings on to
// the subjobs that have records.
func (s *State) putWithSubjobs(job *pbs.Job) {
	s.putSettled(job)
	if job.Array == nil {
		return
	}
	for _, subjob := range s.subjobs(job.ID) {
		subjob = edit(subjob)
		subjob.Spec, subjob.Queue, subjob.Holds = job.Spec, job.Queue, job.Holds
		if !subjob.State.Active() && !job.Unreconciled {
			subjob.Unreconciled = false
		}
		s.putSettled(subjob)
	}
}

func (s *State) newTicket() uint64 {
	s.counters.LastTicket++
	return s.counters.LastTicket
}

// start begins a run of a waiting job on nodes that the caller has checked.
func (s *State) start(job *pbs.Job, nodes []string) {
	s.counters.LastRun++
	s.startRun(job, nodes, s.counters.LastRun, s.now)
}

func (s *State) startRun(job *pbs.Job, nodes []string, id pbs.RunID, at pbs.Time) {
	s.beginRun(job, s.newRun(job, nodes, id, at))
}

func (s *State) beginRun(job *pbs.Job, run *pbs.Run) {
	if job.ID.IsSubjob() {
		s.noteSubjobStart(job)
	}
	job = edit(job.InShape(1))
	job.State, job.Run, job.Comment = pbs.Running, run, ""
	job.RunCount++
	s.put(job)
	s.emit(pbs.EventStarted, job)
}

func (s *State) newRun(job *pbs.Job, nodes []string, id pbs.RunID, at pbs.Time) *pbs.Run {
	run := &pbs.Run{ID: id, Started: at, Slots: make([]pbs.Slot, len(nodes))}
	next := map[*Host]int{}
	for number, name := range nodes {
		host := s.Host(name)
		run.Slots[number] = pbs.Slot{Node: name, Index: host.freeSlot(next[host])}
		next[host] = run.Slots[number].Index + 1
		run.Exclusive = run.Exclusive || host.ExclusiveFor(job.Spec.Request.Place)
	}
	return run
}

func (s *State) suspend(job *pbs.Job, by pbs.Suspender, source, why string) {
	s.suspendFor(job, &pbs.Suspension{By: by}, source, why)
}

func (s *State) suspendFor(job *pbs.Job, suspension *pbs.Suspension, source, why string) {
	job = edit(job)
	job.Run = edit(job.Run)
	wasRunning := job.Run.Suspension == nil
	if suspension.Since = s.now; !wasRunning {
		suspension.Since = job.Run.Suspension.Since
	}
	job.State, job.Run.Suspension, job.Comment = pbs.Suspended, suspension, why
	s.trace(job, source, "%s", why)
	s.put(job)
	if wasRunning {
		s.emit(pbs.EventSuspended, job)
	}
}

func (s *State) resume(job *pbs.Job, source string) {
	job = edit(job)
	job.Run = edit(job.Run)
	job.Run.Paused += s.now.Since(job.Run.Suspension.Since)
	job.State, job.Run.Resumed, job.Run.Suspension, job.Comment = pbs.Running, s.now, nil, ""
	s.trace(job, source, "Job resumed")
	s.put(job)
	s.emit(pbs.EventResumed, job)
}

// finish moves a record that is being edited to history.
func (s *State) finish(job *pbs.Job, end pbs.End) {
	wasActive := job.State.Active()
	s.tellOfKept(job, &end)
	job.State, job.End = pbs.Finished, &end
	s.put(job)
	if job.ID.IsSubjob() {
		s.noteSubjobEnd(job, wasActive)
	}
}

// drop finishes a job that is not running and now never can.
func (s *State) drop(job *pbs.Job, reason string) {
	job = edit(job)
	job.Comment = reason
	if job.Array != nil {
		s.stopArray(job, &pbs.Stop{Delay: s.KillDelay(job)}, false)
	} else {
		s.finish(job, pbs.End{Time: s.now, Deleted: true})
	}
	s.emit(pbs.EventAborted, job).Reason = reason
}

// stop ends a job for qdel, or its run for qrerun. A run goes on until its
// node reports the end, unless it is forced.
func (s *State) stop(job *pbs.Job, stop *pbs.Stop, force bool) {
	if !job.State.Active() {
		s.finish(job, pbs.End{Time: s.now, Deleted: true, By: stop.By, Forgotten: stop.Forget})
		return
	}
	job.Run = edit(job.Run)
	job.Run.Stop = stop
	s.put(job)
	if force {
		const sigkill = 9
		s.endRun(job, pbs.Result{Status: pbs.SignalBase + sigkill, Ended: s.now, Usage: pbs.Usage{Walltime: job.Run.Elapsed(s.now)}})
	}
}

// KillDelay is the time that a job gets between SIGTERM and SIGKILL.
func (s *State) KillDelay(job *pbs.Job) pbs.Duration {
	if job.Run != nil && job.Run.Stop != nil {
		return job.Run.Stop.Delay
	}
	if job.Spec.KillDelay != nil {
		return *job.Spec.KillDelay
	}
	return s.usualKillDelay(job)
}

func (s *State) usualKillDelay(job *pbs.Job) pbs.Duration {
	if delay := s.config.Queue(job.Queue).KillDelay; delay != nil {
		return *delay
	}
	return pbs.DefaultKillDelay
}

// endRun acts on the end of a job's present run.
func (s *State) endRun(job *pbs.Job, result pbs.Result) {
	job = edit(s.begin(job, nil, 0))
	s.noteCheckpoints(job, result.Checkpoints...)
	run := job.Run
	s.noteUse(run)
	if result.Kept && job.Guest == nil {
		s.noteKept(job)
	}
	end := pbs.End{Time: min(max(result.Ended, run.Started), s.now), Status: &result.Status, Usage: result.Usage, StageOutFailed: result.StageOutFailed}
	if result.Reason != "" || run.Stop == nil {
		job.Comment = result.Reason
	}
	switch stop := run.Stop; {
	case job.Guest != nil:
		s.endGuest(job, result, end)
	case stop != nil && stop.Requeue:
		result.Status = pbs.ExitRequeued
		s.requeue(job, end)
	case stop != nil:
		end.Deleted, end.By, end.Forgotten = true, stop.By, stop.Forget
		s.finish(job, end)
		s.emit(pbs.EventEnded, job).NoMail = stop.NoMail
	case result.Status == pbs.ExitCheckpointed:
		s.requeue(job, end)
	case result.Status == pbs.ExitRetry, result.Rebooted && !job.Spec.NotRerunnable:
		if job.RunCount >= pbs.MaxRunAttempts {
			job.Holds |= pbs.SystemHold
			job.Comment = "job held, too many failed attempts to run: " + result.Reason
		}
		s.requeue(job, end)
		if result.HostAway {
			s.postpone(job)
		}
	default:
		s.finish(job, end)
		s.emit(pbs.EventEnded, job)
	}
	s.closeArrayOf(job.ID)
}

// requeue puts a job back in line, at the place that it had.
func (s *State) requeue(job *pbs.Job, end pbs.End) {
	last := edit(job)
	last.End = &end
	s.emit(pbs.EventRequeued, last)
	traceAt(job, job.Run.Started, byScheduler, "Job run on "+job.ExecVnode())
	if job.Comment != "" {
		s.trace(job, byNode, "%s", job.Comment)
	}
	s.trace(job, byServer, "Job requeued after run %d ended with status %d", job.RunCount, *end.Status)
	job.LastNodes = job.Run.Nodes()
	if stop := job.Run.Stop; stop == nil || !stop.Evicted {
		job.Eligible = 0
	}
	job.State, job.Run, job.Level = pbs.Queued, nil, nil
	reopenChoice(job)
	s.putSettled(job)
	if job.ID.IsSubjob() {
		s.noteSubjobRequeue(job)
	}
}

// noteUse keeps last_used_time to the minute, so that short jobs do not each
// rewrite their node. No index depends on it.
func (s *State) noteUse(run *pbs.Run) {
	for number, slot := range run.Slots {
		if host := s.Host(slot.Node); host != nil && !slot.Released && s.now.Since(host.LastUsed) > pbs.Minute {
			host.Node = edit(host.Node)
			host.LastUsed = s.now
			s.changes.Nodes = append(slices.Grow(s.changes.Nodes, len(run.Slots)-number), NodeChange{Name: host.Name, Node: host.Node, onlyUse: true})
		}
	}
}
