package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// answerWait is how long a story waits for the scheduler's part.
const answerWait = 5 * time.Second

// why is qstat --why.
func (l *leader) why(c *call) error {
	ref, err := pbs.ParseRef(c.PathValue("id"))
	if err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	done, err := c.share.list(c.Context())
	defer done()
	if err != nil {
		return link.Retry{Cause: err}
	}
	var job *pbs.Job
	var refusal *pbs.Error
	if l.describing(c.caller, func(d *describer) { job, refusal = d.one(ref) }); refusal != nil {
		return refusal
	}
	var prospect *pbs.Prospect
	if job.End == nil {
		prospect = l.scheduler.ask(c.Context(), job.ID)
	}
	var story *pbs.Story
	l.describing(c.caller, func(d *describer) {
		if job, refusal = d.one(ref); refusal == nil {
			story = d.story(job, prospect)
		}
	})
	if refusal != nil {
		return refusal
	}
	link.Respond(c.w, http.StatusOK, story)
	return nil
}

func (d *describer) story(job *pbs.Job, prospect *pbs.Prospect) *pbs.Story {
	story := &pbs.Story{
		ID: job.ID.At(d.view.Config().Name), Name: job.Spec.Name, State: d.shownState(job), Queue: job.Queue,
		Comment: d.comment(job), Prospect: prospect,
	}
	switch {
	case job.State == pbs.Suspended:
		story.Waited = d.now.Since(job.Run.Suspension.Since)
	case job.State == pbs.Queued || job.State == pbs.Begun && len(job.Array.Remaining) > 0:
		story.Waited = d.now.Since(job.Eligible)
	default:
		return story
	}
	if d.view.Config().Queue(job.Queue).Type == pbs.ExecutionQueue {
		story.Lacks = slices.DeleteFunc(d.view.Lacks(job, d.now, d.maySee), func(lack pbs.Lack) bool {
			def, _ := d.view.Config().Resource(lack.What)
			return def.Invisible() && d.caller.Role < pbs.OperatorRole
		})
	}
	return story
}

// estimateOf gives an array's estimate to its next subjob too.
func (d *describer) estimateOf(job *pbs.Job) *pbs.Estimate {
	if job.ID.IsSubjob() {
		if array := d.view.Job(job.ID.Parent()); array != nil && len(array.Array.Remaining) > 0 && array.Array.Remaining[0].First == job.ID.Index() {
			return d.scheduler.estimate(array.ID)
		}
	}
	return d.scheduler.estimate(job.ID)
}

// whyHeldUp explains a job for which the ledger has room.
func (d *describer) whyHeldUp(job *pbs.Job) string {
	holdups := d.scheduler.heldUpBy()
	if why := whyNotThisShape(job, holdups); why != "" {
		return why
	}
	if at := slices.IndexFunc(holdups, func(h sched.Holdup) bool { return h.Job.Seq == job.ID.Seq && h.Prefers != "" }); at >= 0 {
		return fmt.Sprintf("Job waits for node %s, which is expected to run it faster than the free ones", holdups[at].Prefers)
	}
	holdups = slices.DeleteFunc(holdups, func(h sched.Holdup) bool { return h.Job == job.ID || h.Prefers != "" || d.view.Job(h.Job) == nil })
	if len(holdups) == 0 {
		return "Job is about to be scheduled"
	}
	holdup := holdups[0]
	if at := slices.IndexFunc(holdups, func(h sched.Holdup) bool { return d.view.Job(h.Job).Queue == job.Queue }); at >= 0 {
		holdup = holdups[at]
	}
	other := d.view.Job(holdup.Job).InShape(holdup.Shape)
	id, cpus := other.ID.At(d.view.Config().Name), other.Spec.Request.List.N(pbs.ResCPUs)
	switch left := holdup.Start.Since(d.now); {
	case !d.maySee(other):
		return "The free resources are kept for a job ahead of this one"
	case state.Resumable(other):
		return fmt.Sprintf("The free CPUs are kept for suspended job %s, which needs %d to resume", id, cpus)
	case d.view.Config().Sched.Policy == pbs.FCFS && other.Queue == job.Queue:
		return fmt.Sprintf("Job would break strict sorted order: job %s, which needs %d CPUs, came first", id, cpus)
	case left > pbs.OpenEnded/2:
		return fmt.Sprintf("Job would conflict with top job %s, which is gathering %d CPUs; a job with a walltime may go first", id, cpus)
	default:
		return fmt.Sprintf("Job would conflict with top job %s, which is to have %d CPUs by %s; a job with a walltime under %s may go first",
			id, cpus, commentTime(holdup.Start), left)
	}
}

// explain takes in the scheduler's outlook, and reports whether the stream is still its own.
func (p *schedulerSession) explain(stream *schedulerStream, message *sched.FromScheduler) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != stream {
		return false
	}
	if message.Holdups != nil {
		p.holdups = *message.Holdups
	}
	for _, estimate := range message.Estimates {
		if delete(p.estimates, estimate.Job); estimate.Start != 0 {
			p.estimates[estimate.Job] = &estimate
		}
	}
	for _, answer := range message.Answers {
		for _, asker := range p.asked[answer.Job] {
			asker <- answer.Prospect
		}
		delete(p.asked, answer.Job)
	}
	return true
}

// ask returns nil if no scheduler answers in time.
func (p *schedulerSession) ask(ctx context.Context, job pbs.JobID) *pbs.Prospect {
	return p.askWith(ctx, job, sched.ToScheduler{Question: &job})
}

func (p *schedulerSession) askWith(ctx context.Context, job pbs.JobID, question sched.ToScheduler) *pbs.Prospect {
	answer := make(chan *pbs.Prospect, 1)
	p.mu.Lock()
	if p.stream == nil {
		p.mu.Unlock()
		return nil
	}
	p.asked[job] = append(p.asked[job], answer)
	p.stream.Send(question)
	p.mu.Unlock()
	select {
	case prospect := <-answer:
		return prospect
	case <-ctx.Done():
	case <-time.After(answerWait):
	}
	return nil
}

func (p *schedulerSession) heldUpBy() []sched.Holdup {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.holdups)
}

func (p *schedulerSession) estimate(job pbs.JobID) *pbs.Estimate {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.estimates[job]
}
