package state

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A promise is part of its job's record, and its booking is derived from that, so
// it is replicated, stored, mirrored and undone with the job. The planner finds
// the plans; here they are only checked and kept.

const (
	// Replan is the kind of step that changes the plans of promises.
	Replan StepKind = "replan"
	// Withdraw deletes a job whose deadline only a peer could have kept, once that has declined it.
	Withdraw StepKind = "withdraw"
)

// Planned is a new plan for a job's promise. One for a job that is being
// submitted has the id Newcomer.
type Planned struct {
	Job     pbs.JobID   `json:"job"`
	Promise pbs.Promise `json:"promise"`
}

// Newcomer stands for a job that has no id yet.
var Newcomer = pbs.JobID{Seq: 1<<53 - 1}

// Terms is the scheduler's answer to a deadline.
type Terms struct {
	Refusal *pbs.Error `json:"refusal,omitzero"`
	// NoRoom is true for a refusal that a peer may make up for, and Lend is set
	// where one is to start the job at once.
	NoRoom bool  `json:"no_room,omitzero"`
	Lend   *Lend `json:"lend,omitzero"`
	// Plans has the job's own first, and then those that move to make room for it.
	Plans []Planned `json:"plans,omitzero"`
	// Borrow, if set, starts the job at once on other jobs' CPUs, and its plan is no booking.
	Borrow *Step `json:"borrow,omitzero"`
}

// ErrPlanStale refuses terms that no longer hold. New ones may.
var ErrPlanStale = pbs.ErrUnavailable.Because("the cluster changed while the deadline was being planned: try again").For("deadline")

// promises indexes the jobs that have one.
type promises struct {
	booked *btree.BTreeG[bookedJob]
	// others run, or wait without a booking.
	others map[pbs.JobID]*pbs.Job
}

type bookedJob struct {
	job     *pbs.Job
	booking *Booking
}

func newPromises() promises {
	return promises{others: map[pbs.JobID]*pbs.Job{}, booked: btree.NewG(treeDegree, func(a, b bookedJob) bool {
		return cmp.Or(cmp.Compare(a.job.Promise.Start, b.job.Promise.Start), a.job.ID.Compare(b.job.ID)) < 0
	})}
}

func (s *State) indexPromise(job *pbs.Job, sign int) {
	switch p := job.Promise; {
	case p == nil:
	case !p.Booked() && sign > 0:
		s.promises.others[job.ID] = job
	case !p.Booked():
		delete(s.promises.others, job.ID)
	case sign > 0:
		booking := &Booking{Period: p.Booking(job.Spec.Request.Walltime()), Request: job.Spec.Request, Nodes: p.Nodes, Exclusive: p.Exclusive, Queue: job.Queue}
		s.book(booking, +1)
		s.promises.booked.ReplaceOrInsert(bookedJob{job, booking})
	default:
		old, _ := s.promises.booked.Delete(bookedJob{job: job})
		s.book(old.booking, -1)
	}
}

// HasPromises reports whether any unfinished job has one.
func (s *State) HasPromises() bool { return s.promises.booked.Len()+len(s.promises.others) > 0 }

// Booked yields the promised jobs that wait with a booking, by their starts. The
// state must not change meanwhile.
func (s *State) Booked(yield func(*pbs.Job) bool) {
	s.promises.booked.Ascend(func(b bookedJob) bool { return yield(b.job) })
}

// Unbooked yields the other promised jobs, in no order.
func (s *State) Unbooked() iter.Seq[*pbs.Job] { return maps.Values(s.promises.others) }

// followPromise fits the promise of a record that is about to be put to the rest of it.
func (s *State) followPromise(old, job *pbs.Job) {
	p := job.Promise
	switch {
	case p == nil || old == nil || old.Promise != p:
	case job.Spec.Deadline == 0:
		job.Promise = nil
	case job.State.Active() && !old.State.Active():
		estimate := job.Spec.Request.Walltime()
		if !job.Away() {
			estimate = s.EstimateOn(job, job.Run.Nodes())
		}
		job.Promise = &pbs.Promise{Start: s.now, Estimate: estimate, Turn: p.Turn, Site: p.Site, Warned: p.Warned}
	case old.State.Active() && job.Run == nil:
		job.Promise = unbooked(p)
	case p.Booked() && (job.State == pbs.Held || job.State == pbs.Finished || job.Spec.Request != old.Spec.Request || job.Queue != old.Queue ||
		job.Spec.Site != "" || job.Spec.NotBefore > p.Start):
		job.Promise = unbooked(p)
	}
}

func unbooked(p *pbs.Promise) *pbs.Promise {
	return &pbs.Promise{Turn: p.Turn, Site: p.Site, Risk: p.Risk, Warned: p.Warned}
}

// unbookDeletedNodes leaves no booking on a name, since a node that took it would
// be booked only on servers that had loaded their state since.
func (s *State) unbookDeletedNodes() {
	if s.promises.booked.Len() == 0 || !slices.ContainsFunc(s.changes.Nodes, func(c NodeChange) bool { return c.Node == nil }) {
		return
	}
	for _, job := range slices.Collect(s.Booked) {
		if slices.ContainsFunc(job.Promise.Nodes, func(node string) bool { return s.Host(node) == nil }) {
			job = edit(job)
			job.Promise = unbooked(job.Promise)
			s.put(job)
		}
	}
}

// WhyNoPromise says what keeps a waiting job from a booking, whatever room there
// is, and what to do about it. It is empty if nothing does.
func (s *State) WhyNoPromise(job *pbs.Job) string {
	switch queue := s.config.Queue(job.Queue); {
	case job.Array != nil:
		return "an array cannot have a deadline: submit the urgent subjobs as jobs of their own"
	case job.Spec.Flexible():
		return "a booking needs one shape: choose it with -l select"
	case job.Unmet > 0:
		return "nobody knows when its dependencies will be met: give it the deadline with qalter once they are"
	case job.State == pbs.Held:
		return "the job is held, and no start can be planned until it is released"
	case queue.Reserved:
		return "a job in a reservation runs when that does: leave out the deadline, or the reservation"
	case job.Spec.Site != "":
		return "the job is to wait for " + job.Spec.Site + ", which plans no starts for this cluster: leave out the site, and it is asked if need be"
	case queue.Type != pbs.ExecutionQueue:
		return "the job has to wait in routing queue " + queue.Name + ": give it the deadline with qalter once it has been routed"
	case job.Spec.Request.Walltime() == 0:
		return "without a walltime no period can be booked: add -l walltime=HH:MM:SS"
	case !queue.Started:
		return "queue " + queue.Name + " is not started"
	case !s.config.Server.Scheduling:
		return "scheduling is turned off"
	}
	return ""
}

// Bidding is a job as a qalter and the hook's settings would leave it, if that must
// be put to the scheduler, and else nil. It changes nothing.
func (s *State) Bidding(caller pbs.Caller, action *pbs.Action, ref pbs.Ref, ruled []pbs.Setting, now pbs.Time) *pbs.Job {
	both := *action
	both.Alter = &pbs.AlterAction{Settings: slices.Concat(action.Alter.Settings, ruled)}
	old, job, err := s.Foresee(caller, &both, ref)
	if err != nil || job.Spec.Deadline == 0 || old.State.Active() {
		return nil
	}
	if action.Alter.Holds != nil {
		job.Holds = *action.Alter.Holds
	}
	settleState(job, now)
	was, is := old.Spec, job.Spec
	outgrown := old.Promise.Booked() && job.State != pbs.Held && (!slices.Equal(is.Asked, was.Asked) || is.NotBefore != was.NotBefore)
	if is.Deadline == was.Deadline && !outgrown {
		return nil
	}
	return job
}

// putAltered needs terms for a new deadline. A job that outgrows its booking without
// any loses it, and is planned anew.
func (a *acting) putAltered(job, altered *pbs.Job, holds pbs.Holds) error {
	put := func() error { return a.setHolds(altered, holds, holds^job.Holds) }
	if terms := a.terms[job.ID.Seq]; altered.Spec.Deadline != 0 && (terms != nil || altered.Spec.Deadline != job.Spec.Deadline) {
		return a.putOnTerms(job.ID, terms, put)
	}
	return put()
}

// putSubmitted publishes a new job, unless it has a deadline that is not promised.
func (s *State) putSubmitted(job *pbs.Job, terms *Terms) error {
	put := func() error {
		s.put(job)
		return nil
	}
	if job.Spec.Deadline == 0 {
		return put()
	}
	return s.putOnTerms(job.ID, terms, put)
}

// lendOnTerms hands a new job to the peer that is to keep its deadline.
func (s *State) lendOnTerms(id pbs.JobID, terms *Terms) {
	if terms == nil || terms.Lend == nil || s.Job(id) == nil {
		return
	}
	if job := s.Job(id); s.WhyKept(WithoutDeadline(job), terms.Lend.Site) == "" {
		s.lendJob(job, terms.Lend)
	}
}

// WithoutDeadline is a job as it would be if nothing were promised.
func WithoutDeadline(job *pbs.Job) *pbs.Job {
	job = edit(job)
	job.Spec, job.Promise = edit(job.Spec), nil
	job.Spec.Deadline = 0
	return job
}

// promiseToGuest binds this site to a deadline that a job brings along, or says why it cannot be.
func (s *State) promiseToGuest(job *pbs.Job) (refusal string) {
	switch walltime := job.Spec.Request.Walltime(); {
	case job.Spec.Deadline == 0:
	case s.config.Sched.Deadlines.Off:
		return "it promises no deadlines"
	case walltime == 0 || s.now.Add(walltime) > job.Spec.Deadline:
		return "it could not end the job by its deadline"
	default:
		job.Promise = &pbs.Promise{Start: s.now, Estimate: walltime}
	}
	return ""
}

func (s *State) withdraw(job *pbs.Job) error {
	if job.Promise == nil || job.Promise.Site == "" || job.State.Active() || job.RunCount > 0 {
		return errJobChanged
	}
	s.drop(job, "Job refused, as "+job.Promise.Site+" did not take it, and its deadline cannot be kept here")
	s.changes.Events[len(s.changes.Events)-1].NoMail = true
	return nil
}

func (s *State) promise(id pbs.JobID, plans []Planned, borrow *Step) error {
	job, own := edit(s.Job(id)), plans[0].Promise
	s.trace(job, byScheduler, "Job promised to end by %s, with a start planned for %s", job.Spec.Deadline, own.Start)
	if borrow == nil {
		job.Promise = &pbs.Promise{}
		if s.put(job); s.replan(plans) != nil {
			return ErrPlanStale
		}
		return nil
	}
	// It starts as any job would, and has its promise from then on.
	start := *borrow
	start.Job, job.Promise = id, nil
	if s.put(job); s.takeStep(start) != nil {
		return ErrPlanStale
	}
	job = edit(s.Job(id))
	job.Promise = &pbs.Promise{Start: s.now, Estimate: own.Estimate, Turn: own.Turn}
	s.put(job)
	return nil
}

// putOnTerms publishes a job by the given function, and then its promise, or neither.
func (s *State) putOnTerms(id pbs.JobID, terms *Terms, put func() error) error {
	if terms == nil || terms.Refusal == nil && len(terms.Plans) == 0 {
		return ErrPlanStale
	} else if terms.Refusal != nil {
		return terms.Refusal
	}
	before, plans := s.checkpoint(), slices.Clone(terms.Plans)
	plans[0].Job = id
	err := put()
	if err == nil {
		err = s.promise(id, plans, terms.Borrow)
	}
	if err != nil {
		s.undo(before)
	}
	return err
}

// replan gives up all the old bookings before it makes any new one. After an
// error, the caller undoes it.
func (s *State) replan(plans []Planned) error {
	for _, planned := range plans {
		job := s.Job(planned.Job)
		if job == nil || job.Promise == nil {
			return errJobChanged
		} else if job.Promise.Booked() && len(plans) > 1 {
			job = edit(job)
			job.Promise = unbooked(job.Promise)
			s.put(job)
		}
	}
	for _, planned := range plans {
		if err := s.putPlan(edit(s.Job(planned.Job)), planned.Promise); err != nil {
			return err
		}
	}
	return nil
}

func (s *State) putPlan(job *pbs.Job, next pbs.Promise) error {
	old := job.Promise
	switch {
	case job.State.Active() && (next.Booked() || next.Start != old.Start):
		return errJobChanged
	case !next.Booked():
	case s.WhyNoPromise(job) != "" || len(next.Nodes) != job.Spec.Request.ChunkCount() || next.Start < job.Spec.NotBefore:
		return errJobChanged
	case slices.ContainsFunc(next.Nodes, func(node string) bool { return s.Host(node) == nil }):
		return errNoRoom
	}
	next.Exclusive = slices.ContainsFunc(next.Nodes, func(node string) bool { return s.Host(node).ExclusiveFor(job.Spec.Request.Place) })
	next.Site, next.Warned, job.Promise = cmp.Or(next.Site, old.Site), old.Warned || next.Risk != "" && !s.awaitsAnswer(job), &next
	if next.Risk != "" && old.Risk == "" {
		s.trace(job, byScheduler, "Deadline at risk: %s", next.Risk)
	} else if next.Risk == "" && old.Risk != "" {
		s.trace(job, byScheduler, "Deadline no longer at risk")
	}
	if s.put(job); next.Warned && !old.Warned {
		warning := s.emit(pbs.EventAltered, job)
		warning.Reason, warning.Settings = next.Risk, []pbs.Setting{{Name: "deadline_state", Value: "at_risk"}}
	}
	if next.Booked() && s.doublyBooked(job) {
		return errNoRoom
	}
	return nil
}

// PeerPatience is how long a submission waits to hear that a peer runs its job.
const PeerPatience = 10 * pbs.Second

// awaitsAnswer reports whether a job is back from a peer, and about to be refused to its qsub.
func (s *State) awaitsAnswer(job *pbs.Job) bool {
	return job.Promise.Site != "" && job.RunCount == 0 && s.now.Since(job.Created) < PeerPatience
}

// doublyBooked leaves running jobs out, since a plan may count on them to end
// early, and pencils, which the server does not have.
func (s *State) doublyBooked(job *pbs.Job) (doubly bool) {
	own, _ := s.promises.booked.Get(bookedJob{job: job})
	b := own.booking
	s.Overlooking(0, func() {
		doubly = slices.ContainsFunc(b.portions, func(p portion) bool { return p.host.exceededBy(b.Period, p.takes) }) ||
			slices.ContainsFunc(s.calendar.pools, func(p *pool) bool { return p.exceededBy(b.Period, amounts{p.drawnBy(b.Queue, b.Request)}) })
	})
	return doubly
}

// exceededBy reports whether bookings alone take more than the lane has, at some
// time in the period and in one of the columns that takes has.
func (l *lane) exceededBy(period pbs.Period, takes amounts) bool {
	if !l.hasBookings() {
		return false
	}
	peak := make(amounts, len(takes))
	peak.raise(l.bookedAt(period.From))
	l.booked.AscendRange(step{at: period.From}, step{at: period.To}, func(s step) bool {
		peak.raise(s.booked)
		return true
	})
	for column, amount := range takes {
		if amount > 0 && peak[column] > l.has[column] {
			return true
		}
	}
	return false
}

// hasRoomFor is the ledger's check of a start. A promised job's own booking is no
// obstacle, but it takes no victims and has no trial.
func (s *State) hasRoomFor(job *pbs.Job, step Step) (holds bool) {
	if job.Promise == nil || len(step.Victims) == 0 && step.Trial == 0 {
		s.Lifting(job, func() { holds = s.Holds(job, step.Nodes, Fitting{Length: step.Trial}) })
	}
	return holds
}

// SparesDeadline reports whether a running job may be suspended until it is due
// back, as far as its own promise goes: the rest of its walltime must then still fit,
// with a minute for the borrower to leave. A peer was told that its job would go on.
func SparesDeadline(job *pbs.Job, now, due pbs.Time) bool {
	if job.Promise == nil {
		return true
	}
	walltime := job.Spec.Request.Longest()
	return due != 0 && job.Guest == nil && due.Add(walltime-job.Run.Elapsed(now)+pbs.Grace(walltime)+pbs.Minute) <= job.Spec.Deadline
}

// breaksPromise reports whether a job's next record, from a time on, would take
// what is booked, or a promise's room under a limit. A suspended job keeps all but
// its CPUs for longer, and without a due time those are booked as if they were free.
func (s *State) breaksPromise(job *pbs.Job, pause *pbs.Suspension, from pbs.Time) (breaks bool) {
	if s.promises.booked.Len() == 0 || s.ReservationOf(job) != nil {
		return false
	}
	next := edit(job)
	next.Run = edit(job.Run)
	if next.Run.Suspension = pause; pause == nil {
		next.Run.Paused += s.now.Since(job.Run.Suspension.Since)
	}
	s.calendar.swap(job, next)
	defer s.calendar.swap(next, job)
	t := s.calendar.tenancies[job.Run.ID]
	period := pbs.Period{From: max(from, s.now), To: t.until}
	s.Overlooking(0, func() {
		breaks = period.Length() > 0 && slices.ContainsFunc(t.stays, func(on stay) bool {
			return on.lane.BookedDuring(period) && on.lane.overbooked(period, s.now, on.later)
		})
	})
	return breaks || pause != nil && s.keptDuring(job, period) != ""
}

// bookingNote ends the account of a shortage that has to do with a reservation or a promise.
func (f *search) bookingNote() string {
	s := f.state
	if note := f.reservationNote(); note != "" || s.promises.booked.Len() == 0 || f.Idle || f.Unbooked {
		return note
	}
	unbooked := *f
	unbooked.Unbooked = true
	nodes := unbooked.fit()
	for other := range s.Booked {
		if nodes == nil || other.Promise.Start >= f.period.To {
			break
		} else if other.ID != f.job.ID && slices.ContainsFunc(other.Promise.Nodes, func(node string) bool { return slices.Contains(nodes, node) }) {
			return "; the job could run into the time from " + other.Promise.Start.String() + " that is booked for a job with a deadline"
		}
	}
	return ""
}

// Holds reports whether a job has room on exactly those nodes.
func (s *State) Holds(job *pbs.Job, nodes []string, fitting Fitting) bool {
	return s.newSearch(job, fitting).holds(nodes)
}

// The rest is for a planner's rehearsals.

// Lifting looks at the calendar without a job's own booking, if it has one.
func (s *State) Lifting(job *pbs.Job, look func()) {
	if job.Promise.Booked() {
		own, _ := s.promises.booked.Get(bookedJob{job: job})
		s.book(own.booking, -1)
		defer s.book(own.booking, +1)
	}
	look()
}

// Overlooking looks at the calendar with only the first so many pencilled bookings.
func (s *State) Overlooking(kept int, look func()) {
	c := &s.calendar
	all := c.pencilled
	for _, booking := range all[kept:] {
		s.book(booking, -1)
		defer s.book(booking, +1)
	}
	c.pencilled = all[:kept]
	look()
	c.pencilled = all
}

// Expecting looks at the calendar as if each running job ended when expected.
// No job may start or end meanwhile.
func (s *State) Expecting(jobs iter.Seq[*pbs.Job], end func(*pbs.Job) pbs.Time, look func()) {
	c, latest := &s.calendar, map[*tenancy]pbs.Time{}
	retime := func(t *tenancy, until pbs.Time) {
		c.turns.Delete(t.end)
		t.until, t.end = until, c.addTurn(until, t.end.cpus)
	}
	for job := range jobs {
		if t := c.tenancies[job.Run.ID]; t != nil && job.State == pbs.Running && t.inside == nil && latest[t] == 0 {
			if expected := end(job); expected < t.until {
				latest[t] = t.until
				retime(t, expected)
			}
		}
	}
	look()
	for t, until := range latest {
		retime(t, until)
	}
}

// Suppose puts a record into a rehearsal.
func (s *State) Suppose(job *pbs.Job) {
	old := s.Job(job.ID)
	s.swap(old, job)
	s.changes.Jobs = append(s.changes.Jobs, JobChange{Old: old, New: job})
	s.settled = len(s.changes.Jobs)
}

// Attempt takes back the part of a rehearsal that a function makes, unless it reports true.
func (s *State) Attempt(part func() bool) bool {
	before := s.checkpoint()
	kept := part()
	if !kept {
		s.undo(before)
	}
	return kept
}
