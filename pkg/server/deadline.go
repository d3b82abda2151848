package server

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	// termsPatience outlasts the restart of a scheduler.
	termsPatience = 15 * time.Second
	// mostBids is how often terms are asked for that other commands keep overtaking.
	mostBids = 3
)

// bid is a question to the scheduler. Having answered, that plans nothing until
// done is closed, so no start can take the gap that it has found.
type bid struct {
	sched.Bid
	terms chan []state.Terms
	done  chan struct{}
}

func (b *bid) withdrawn() bool {
	select {
	case <-b.done:
		return true
	default:
		return false
	}
}

// onTerms gets the scheduler's terms for jobs, and keeps them good while use runs.
func (l *leader) onTerms(ctx context.Context, jobs []*pbs.Job, use func([]state.Terms) error) error {
	b := &bid{Bid: sched.Bid{Jobs: jobs}, terms: make(chan []state.Terms, 1), done: make(chan struct{})}
	defer close(b.done)
	l.scheduler.place(b)
	select {
	case terms := <-b.terms:
		return use(terms)
	case <-time.After(termsPatience):
		return pbs.ErrUnavailable.Because("no scheduler answers, so no deadline can be promised: start pbssched, or leave the deadline out").For(jobattr.Deadline)
	case <-ctx.Done():
		return link.Retry{Cause: ctx.Err()}
	case <-l.running.Done():
		return errNotLeading
	}
}

func (p *schedulerSession) place(b *bid) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream == nil {
		p.bids = append(slices.DeleteFunc(p.bids, (*bid).withdrawn), b)
		return
	}
	p.bids = append(p.bids, b)
	p.stream.Send(sched.ToScheduler{Bid: &b.Bid})
}

// repeatBids is for a scheduler that has just attached. The caller holds the lock.
func (p *schedulerSession) repeatBids() {
	p.bids = slices.DeleteFunc(p.bids, (*bid).withdrawn)
	for _, b := range p.bids {
		p.stream.Send(sched.ToScheduler{Bid: &b.Bid})
	}
}

// settle hands terms to the oldest bid, and waits until they have been used.
func (p *schedulerSession) settle(terms []state.Terms) {
	var b *bid
	p.mu.Lock()
	if len(terms) > 0 && len(p.bids) > 0 && len(terms) == len(p.bids[0].Jobs) {
		b, p.bids = p.bids[0], p.bids[1:]
	}
	if p.mu.Unlock(); b != nil {
		b.terms <- terms
		<-b.done
	}
}

func isStale(err error) bool { return err != nil && *pbs.AsError(err) == *state.ErrPlanStale }

// submitOnTerms is for a job with a deadline. Nothing reaches the log unless this
// cluster has a gap for it, or a peer has room now.
func (l *leader) submitOnTerms(ctx context.Context, command *state.Command, dryRun bool, answer *api.Submitted) (*api.Submitted, error) {
	var outcome state.Outcome
	var refusal *pbs.Error
	var err error = state.ErrPlanStale
	for tries := 0; tries < mostBids && isStale(err); tries++ {
		var job *pbs.Job
		repeated := false
		l.store.Read(func(view store.View) {
			if outcome, repeated = view.Receipt(command); !repeated {
				job, err = view.Draft(command.Caller, command.Submit, pbs.TimeOf(time.Now()))
			}
		})
		if repeated {
			outcome, err = l.apply(ctx, command)
			break
		} else if err != nil {
			return nil, err
		}
		job.ID = state.Newcomer
		err = l.onTerms(ctx, []*pbs.Job{job}, func(answered []state.Terms) (err error) {
			terms := &answered[0]
			if refusal = terms.Refusal; refusal != nil && terms.NoRoom {
				terms = l.termsOfPeers(job)
			}
			switch command.Submit.Terms = terms; {
			case terms == nil || terms.Refusal != nil:
				return refusal
			case dryRun:
				answer.Job.Promise, answer.Warning = &terms.Plans[0].Promise, ""
				return nil
			}
			outcome, err = l.apply(ctx, command)
			return err
		})
	}
	if err != nil || dryRun {
		return answer, err
	}
	return answer, l.confirmPromise(ctx, outcome.Job, refusal, answer)
}

// termsOfPeers is nil unless a peer has room to start the job at once, and its
// whole walltime fits before the deadline: only the peer knows its nodes' speeds.
func (l *leader) termsOfPeers(job *pbs.Job) (terms *state.Terms) {
	var sessions map[string]*lending
	l.trade.locked(func() { sessions = maps.Clone(l.trade.lendings) })
	for _, site := range slices.Sorted(maps.Keys(sessions)) {
		l.askLender(sessions[site], func(view store.View, now pbs.Time) {
			walltime := job.Spec.Request.Walltime()
			if terms != nil || job.State != pbs.Queued || now.Add(walltime+pbs.Grace(walltime)) > job.Spec.Deadline {
				return
			}
			if lend := sessions[site].lender.LendNow(view.State, job, now); lend != nil {
				terms = &state.Terms{Lend: lend, Plans: []state.Planned{{Promise: pbs.Promise{Start: now, Estimate: walltime, Site: site}}}}
			}
		})
	}
	return terms
}

// confirmPromise fills in the answer. A job that a peer does not take after all is
// withdrawn, and gets this cluster's own refusal.
func (l *leader) confirmPromise(ctx context.Context, id pbs.JobID, refusal *pbs.Error, answer *api.Submitted) error {
	job := l.awaitPeer(ctx, id, answer)
	if job == nil || job.Promise == nil {
		return nil
	}
	if job.Promise.Site != "" && job.RunCount == 0 && !job.Away() {
		outcome, err := l.apply(ctx, &state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.Withdraw, Job: id}}}})
		if err != nil {
			return err
		} else if len(outcome.Notes) == 0 || job.End != nil {
			if refusal == nil {
				refusal = state.ErrPlanStale
			}
			declined := *refusal
			declined.Detail += "; " + job.Promise.Site + " was asked, and did not take the job"
			return &declined
		}
	}
	if answer.Warning = ""; job.InTransit() {
		answer.Promise = "not promised yet: " + job.Promise.Site + " has the job, but has not said that it runs; qstat -f shows deadline_state"
	} else {
		answer.Promise = job.PromiseInWords()
	}
	return nil
}

// awaitPeer is a job's record once it is not in transit, or patience is at an end.
func (l *leader) awaitPeer(ctx context.Context, id pbs.JobID, answer *api.Submitted) (job *pbs.Job) {
	w := &waiter{changed: map[uint64]*pbs.Job{}, progress: make(chan struct{}, 1), ended: make(chan struct{}, 1)}
	l.waiters.add(id.Seq, w)
	defer l.waiters.remove(id.Seq, w)
	for patience := time.After(state.PeerPatience.Std()); ; {
		l.store.Read(func(view store.View) {
			job, _ = view.Find(id.Ref(), "")
			answer.ID = id.At(view.Config().Name)
		})
		if job == nil || job.Promise == nil || !job.InTransit() {
			return job
		}
		select {
		case <-w.progress:
		case <-patience:
			return job
		case <-ctx.Done():
			return job
		case <-l.running.Done():
			return job
		}
	}
}

// actOnTerms commits an action, with terms for the jobs to which it gives a
// deadline, or whose bookings it outgrows. It says what those are promised.
func (l *leader) actOnTerms(ctx context.Context, command *state.Command) (outcome state.Outcome, promises []string, err error) {
	jobs := l.needingTerms(command)
	if jobs == nil {
		outcome, err = l.apply(ctx, command)
		return outcome, nil, err
	}
	err = l.onTerms(ctx, jobs, func(terms []state.Terms) (err error) {
		command.Terms = map[uint64]*state.Terms{}
		for i, job := range jobs {
			command.Terms[job.ID.Seq] = &terms[i]
		}
		outcome, err = l.apply(ctx, command)
		return err
	})
	l.store.Read(func(view store.View) {
		for _, asked := range jobs {
			id := asked.ID.At(view.Config().Name)
			if job := view.Job(asked.ID); job != nil && job.Promise != nil && !slices.ContainsFunc(outcome.Failures, func(f pbs.Failure) bool { return f.Job == id }) {
				promises = append(promises, id+": "+job.PromiseInWords())
			}
		}
	})
	return outcome, promises, err
}

// needingTerms is those jobs as the action would leave them.
func (l *leader) needingTerms(command *state.Command) (jobs []*pbs.Job) {
	alter := command.Act.Alter
	if alter == nil {
		return nil
	}
	named := func(settings []pbs.Setting) bool {
		return slices.ContainsFunc(settings, func(s pbs.Setting) bool { return strings.EqualFold(s.Name, jobattr.Deadline) })
	}
	l.store.Read(func(view store.View) {
		if _, repeated := view.Receipt(command); repeated {
			return
		}
		seen := map[uint64]bool{}
		for _, ref := range command.Act.Jobs {
			ruled := command.Rulings[ref.Seq].Settings
			if seen[ref.Seq] || !view.HasPromises() && !named(alter.Settings) && !named(ruled) {
				continue
			}
			seen[ref.Seq] = true
			if job := view.Bidding(command.Caller, command.Act, ref, ruled, pbs.TimeOf(time.Now())); job != nil {
				jobs = append(jobs, job)
			}
		}
	})
	return jobs
}

// whyBooked is the comment of a job that waits for its promised start.
func whyBooked(job *pbs.Job) string {
	why := state.NotRunning + "Job is planned to start by " + job.Promise.Start.String() + ", for its deadline"
	if job.Promise.Risk != "" {
		why += ", which is at risk"
	}
	return why
}
