package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// lateStart is how long ago a start may be, since times are typed to the minute.
const lateStart = pbs.Minute + 5*pbs.Second

// reserving is one pbs.Reserve under way. Nothing changes until it is confirmed or denied.
type reserving struct {
	*State
	caller pbs.Caller
	order  *pbs.Reserve
	record *pbs.Reservation
	// job is the one that the reservation is made from, if any.
	job *pbs.Job
}

func (s *State) reserve(caller pbs.Caller, order *pbs.Reserve) (*pbs.Verdict, error) {
	v := &reserving{State: s, caller: caller, order: order}
	if order.ID == "" && !order.Delete {
		return v.create()
	}
	r, err := s.findReservation(order.ID, caller.Host)
	switch {
	case err != nil:
		return nil, err
	case !caller.Owns(r.Spec) && !v.privileged():
		return nil, pbs.ErrUnauthorized.Err()
	case r.Over && !order.Delete:
		return nil, pbs.ErrBadState.Because("it is over, and only waits for its jobs to end")
	case !order.Delete:
		return v.alter(r)
	case !r.Over:
		if r.Begun {
			s.emitFor(pbs.EventResvFinished, r.Reservation).NoMail = true
		}
		s.emitFor(pbs.EventResvDeleted, r.Reservation).By = caller.String()
		s.closeReservation(r, "was deleted by "+caller.String())
		s.mendGaps()
	}
	return &pbs.Verdict{ID: r.ID.At(s.config.Name)}, nil
}

func (s *State) findReservation(typed, host string) (*reserved, error) {
	id, server, err := pbs.ParseReservationID(typed)
	switch r := s.calendar.reservations.byID[id]; {
	case err != nil:
		return nil, pbs.ErrInvalidRequest.Because("%v", err)
	case !pbs.NamesCluster(server, s.config.Name, host):
		return nil, pbs.ErrUnknownReservation.Because("this server is %s", s.config.Name)
	case r == nil:
		return nil, pbs.ErrUnknownReservation.Err()
	default:
		return r, nil
	}
}

func (v *reserving) privileged() bool { return v.caller.Role >= pbs.OperatorRole }

func (v *reserving) create() (*pbs.Verdict, error) {
	caller, order := v.caller, v.order
	spec := &pbs.Spec{Name: "NULL", Owner: caller.User, OwnerGroup: caller.Groups[0], Host: caller.Host, Root: caller.Root, MailPoints: "ac"}
	v.record = &pbs.Reservation{Spec: spec, Allowed: !v.privileged(), Rule: order.Rule, Zone: order.Zone, Created: v.now}
	if err := cmp.Or(v.checkForm(), v.applySettings(), v.mayReserve(caller, spec)); err != nil {
		return nil, err
	}
	kind, draft := pbs.Advance, v.draftAdvance
	switch {
	case order.Nodes != nil:
		kind, draft = pbs.Maintenance, v.draftMaintenance
	case order.RunningJob != nil:
		draft = v.draftFromRun
	case order.WaitingJob != nil:
		draft = v.draftForJob
	case order.Rule != "":
		kind = pbs.Standing
	}
	// A site may have a queue with such a name.
	seq := v.NextJobNumber()
	for v.config.Defines(string(pbs.NewReservationID(kind, seq))) {
		seq++
	}
	record := v.record
	record.ID = pbs.NewReservationID(kind, seq)
	verdict := &pbs.Verdict{ID: record.ID.At(v.config.Name)}
	if err := draft(verdict); err != nil {
		return nil, err
	}
	if record.Allowed && verdict.Denial == "" {
		if err := v.checkAllowance(record); err != nil {
			return nil, err
		}
	}
	v.counters.NextJob = seq + 1
	v.emitFor(pbs.EventResvRequested, record).By = caller.String()
	if verdict.Denial != "" {
		denied := v.emitFor(pbs.EventResvRemoved, record)
		denied.By, denied.Reason = v.asServer(), verdict.Denial
		return verdict, nil
	}
	v.confirm(verdict)
	return verdict, nil
}

// confirm puts the record in force.
func (v *reserving) confirm(verdict *pbs.Verdict) {
	v.putReservation(v.record)
	v.emitFor(pbs.EventResvConfirmed, v.record).By = v.caller.String()
	if v.record.ID.Kind() == pbs.Maintenance {
		verdict.Notes = v.displace(v.calendar.reservations.byID[v.record.ID])
	}
	if job := v.job; job != nil {
		job = edit(job)
		job.Queue = string(v.record.ID)
		v.trace(job, byServer, "Job moved to queue %s, a reservation made from it by %s", job.Queue, v.caller)
		v.putMoved(job)
	}
	v.passReservations()
	v.followJobs(string(v.record.ID))
}

// checkForm refuses parts of an order that contradict each other.
func (v *reserving) checkForm() error {
	order := v.order
	forms := 0
	for _, given := range []bool{order.Nodes != nil, order.RunningJob != nil, order.WaitingJob != nil, order.Rule != ""} {
		if given {
			forms++
		}
	}
	fromJob := order.RunningJob != nil || order.WaitingJob != nil
	switch {
	case order.ID != "" && (forms > 0 || order.Queue != ""):
		return pbs.ErrInvalidRequest.Because("the rule, hosts, job and queue of a reservation cannot be altered")
	case forms > 1:
		return pbs.ErrInvalidRequest.Because("give only one of -r, --hosts, --job and -W qmove")
	case fromJob && (order.Start != 0 || order.End != 0 || order.Length != 0 || v.asksResources()):
		return pbs.ErrInvalidRequest.Because("a reservation that is made from a job has the job's times and resources: leave out -R, -E, -D and -l")
	case order.Nodes != nil && v.asksResources():
		return pbs.ErrInvalidRequest.Because("a maintenance reservation has whole hosts: leave out -l")
	case (fromJob || order.Nodes != nil) && !strings.HasPrefix(order.Queue+"@", "@"):
		return pbs.ErrInvalidRequest.Because("with --hosts, --job or -W qmove, -q names only a server")
	}
	if _, server, _ := strings.Cut(order.Queue, "@"); !pbs.NamesCluster(server, v.config.Name, v.caller.Host) {
		return pbs.ErrUnknownQueue.Because("this server is %s: leave out @%s", v.config.Name, pbs.Excerpt(server))
	}
	return nil
}

func (v *reserving) asksResources() bool {
	return slices.ContainsFunc(v.order.Settings, func(s pbs.Setting) bool { return s.Name == jobattr.ResourceList })
}

// applySettings gives the record all of the order that does not concern the ledger.
func (v *reserving) applySettings() error {
	order, record := v.order, v.record
	settable := []string{jobattr.Name, jobattr.MailUsers, jobattr.UserList, jobattr.GroupList, jobattr.ResourceList}
	for _, setting := range order.Settings {
		if !slices.Contains(settable, setting.Name) || strings.EqualFold(setting.Resource, pbs.ResWalltime) {
			return pbs.ErrUnknownAttribute.Because("%s cannot be set on a reservation", pbs.Excerpt(setting.FullName()))
		}
	}
	context := jobattr.Context{When: jobattr.AtSubmission, Role: v.caller.Role, Server: v.config.Name, Host: v.caller.Host}
	if order.ID != "" {
		context.When = jobattr.WhileWaiting
	}
	before := *record.Spec
	if err := cmp.Or(request.CheckRights(order.Settings, v.config, v.caller.Role), jobattr.Apply(record.Spec, order.Settings, context)); err != nil {
		return err
	}
	if spec := record.Spec; spec.User() != spec.Owner {
		return pbs.ErrBadUser.Because("%s may not reserve as %s: -U lets others submit", spec.Owner, pbs.Excerpt(spec.User()))
	} else if spec.Group() != before.Group() && !slices.Contains(v.caller.Groups, spec.Group()) {
		return pbs.ErrBadGroup.Because("%s is not in group %s: choose one of %s", v.caller.User, pbs.Excerpt(spec.Group()), strings.Join(v.caller.Groups, ", "))
	}
	if points := order.MailPoints; points != "" && points != "n" && (strings.Trim(points, "abce") != "" || len(points) > len("abce")) {
		return pbs.ErrBadValue.Because("%q is no list of mail points: use letters of abce, or n", pbs.Excerpt(points))
	}
	if order.IdleLimit < 0 || order.IdleLimit > pbs.OpenEnded {
		return pbs.ErrBadValue.Because("delete_idle_time must be from 1 second to %s", pbs.OpenEnded)
	}
	record.Spec.MailPoints, record.IdleLimit = cmp.Or(order.MailPoints, record.Spec.MailPoints), cmp.Or(order.IdleLimit, record.IdleLimit)
	return cmp.Or(setAccess(&record.Users, order.Users), setAccess(&record.Groups, order.Groups), setAccess(&record.Hosts, order.Hosts))
}

func setAccess(list *pbs.AccessList, entries pbs.AccessList) error {
	const longestEntry = 300
	if len(entries) > pbs.MaxAccessEntries {
		return pbs.ErrBadValue.Because("an access list has at most %d entries: admit a group with -G", pbs.MaxAccessEntries)
	}
	for _, entry := range entries {
		unfit := strings.ContainsFunc(entry, func(r rune) bool { return r < ' ' || strings.ContainsRune(`,;"'`, r) })
		if unfit || strings.Trim(entry, "+- ") == "" || len(entry) > longestEntry || strings.Count(entry, "@") > 1 {
			return pbs.ErrBadValue.Because("%.100q is no entry: write [+|-]NAME[@HOST], with commas between entries", entry)
		}
	}
	if len(entries) > 0 {
		*list = entries
	}
	return nil
}

// periods is the times that a new reservation asks for.
func (v *reserving) periods() ([]pbs.Period, error) {
	first, err := v.order.Period()
	if err != nil {
		return nil, err
	}
	periods := []pbs.Period{first}
	if v.order.Rule != "" {
		if periods = nil; len(v.order.Starts) == 0 || len(v.order.Starts) > pbs.MaxOccurrences {
			return nil, pbs.ErrBadTime.Because("a standing reservation has from 1 to %d occurrences", pbs.MaxOccurrences)
		}
		for _, start := range v.order.Starts {
			periods = append(periods, pbs.Period{From: start, To: start.Add(first.Length())})
		}
	}
	return periods, v.checkPeriods(periods, true)
}

func (v *reserving) checkPeriods(periods []pbs.Period, newStart bool) error {
	switch first := periods[0]; {
	case first.To <= v.now:
		return pbs.ErrBadTime.Because("the end was %s ago", v.now.Since(first.To))
	case newStart && v.now.Since(first.From) > lateStart:
		return pbs.ErrBadTime.Because("the start was %s ago", v.now.Since(first.From))
	case periods[len(periods)-1].To.Since(v.now) > pbs.OpenEnded:
		return pbs.ErrBadTime.Because("a reservation must end within five years")
	}
	for i := 1; i < len(periods); i++ {
		if periods[i].From < periods[i-1].To {
			return pbs.ErrBadTime.Because("occurrence %d would last until after the next has begun: shorten it", v.record.Passed+i)
		}
	}
	return nil
}

// resolveRequest treats the reservation as a job of that length that comes to a queue,
// which becomes its home. So nobody can reserve what they could not run.
func (v *reserving) resolveRequest(queue *pbs.Queue, length pbs.Duration, occurrences int) error {
	job := standIn(v.record)
	if request.IsFlexible(job.Spec.Asked) {
		return pbs.ErrBadValue.Because("a reservation has one shape: give one width, without a range or alternatives").For("Resource_List.select")
	}
	job.Spec = edit(job.Spec)
	job.Spec.Asked = slices.DeleteFunc(slices.Clone(job.Spec.Asked), func(ask pbs.Ask) bool { return ask.Name == pbs.ResWalltime })
	job.Spec.Asked = append(job.Spec.Asked, pbs.Ask{Name: pbs.ResWalltime, Value: max(length, pbs.Second).String()})
	how := entry{privileged: v.privileged()}
	if v.order.ID != "" {
		how.via = []string{string(v.record.ID)}
	}
	job, err := v.enter(job, queue, how)
	switch {
	case err != nil:
		return err
	case job.Spec.Site != "" || job.Queue != "" && v.config.Queue(job.Queue).Type != pbs.ExecutionQueue:
		return pbs.ErrUnavailable.Because("queue %s would not pass such a job on within this site now: name an execution queue with -q", job.Queue)
	case job.Spec.Request.ChunkCount()*occurrences > pbs.MaxReservedChunks:
		return pbs.ErrResourceLimit.Because("%d chunks in %d occurrences, but a reservation has at most %d in all: ask for fewer, larger chunks",
			job.Spec.Request.ChunkCount(), occurrences, pbs.MaxReservedChunks)
	}
	if over := v.meters.exceeded(job, pbs.LimitRunning, 1, true); over != nil && !v.privileged() {
		return pbs.ErrResourceLimit.Because("%s", over)
	}
	v.record.Spec, v.record.Home = job.Spec, job.Queue
	return nil
}

// noHome stands for the queue of a reservation that has none.
func noHome() *pbs.Queue { return &pbs.Queue{Type: pbs.ExecutionQueue} }

func (v *reserving) draftAdvance(verdict *pbs.Verdict) error {
	periods, err := v.periods()
	if err != nil {
		return err
	}
	queue := noHome()
	if name, _, _ := strings.Cut(v.order.Queue, "@"); name != "" || !v.privileged() {
		if queue, err = v.Destination(name, v.caller.Host); err != nil {
			return err
		}
	}
	if err := v.resolveRequest(queue, periods[0].Length(), len(periods)); err != nil {
		return err
	}
	if v.calendar.reservations.of(v.record.Home) != nil {
		return pbs.ErrQueueDenied.Because("a reservation cannot be made inside reservation %s", v.record.Home)
	}
	hosts := v.reservable()
	for _, period := range periods {
		nodes := v.place(period, hosts, nil, verdict)
		if v.record.Occurrences = append(v.record.Occurrences, v.occurrence(v.record.Spec.Request, period, nodes, nil)); nodes == nil {
			break
		}
	}
	return nil
}

// place finds the nodes for one occurrence, or else notes the denial. It prefers those given.
func (v *reserving) place(period pbs.Period, hosts []*Host, preferred []string, verdict *pbs.Verdict) []string {
	job, fitting := standIn(v.record), v.fittingFor(period, hosts)
	usable := !slices.ContainsFunc(preferred, func(node string) bool { return v.Host(node) == nil || v.Host(node).NoReservations })
	if usable && v.newSearch(job, fitting).holds(preferred) {
		return preferred
	}
	nodes := v.Fit(job, fitting)
	if nodes == nil {
		verdict.Denial, verdict.Occurrence = v.denial(job, fitting), period.From
		fitting.Length = period.Length()
		// Jobs without a walltime end only in the calendar, five years on.
		if at, found := v.Earliest(job, fitting); found != nil && at.Since(v.now) < pbs.OpenEnded/2 {
			verdict.Earliest = (at + 999) / 1000 * 1000
		} else if found != nil {
			verdict.Denial += "; running jobs without a walltime may never end"
		}
	}
	return nodes
}

func (v *reserving) denial(job *pbs.Job, fitting Fitting) string {
	closed := len(v.Hosts()) - len(fitting.Hosts)
	if !slices.ContainsFunc(v.Hosts(), v.newSearch(job, fitting).serves) && job.Queue == "" {
		return "No node is free of ties to a queue: name the queue whose nodes to reserve with -q"
	}
	why := v.Shortage(job, fitting)
	if closed > 0 {
		why += fmt.Sprintf("; %d of %d nodes are closed to reservations", closed, len(v.Hosts()))
	}
	return why
}

func (v *reserving) draftMaintenance(*pbs.Verdict) error {
	if !v.privileged() {
		return pbs.ErrUnauthorized.Because("only operators and managers may reserve hosts for maintenance")
	}
	periods, err := v.periods()
	if err != nil {
		return err
	}
	nodes := slices.Compact(slices.Sorted(slices.Values(v.order.Nodes)))
	if len(nodes) == 0 {
		return pbs.ErrInvalidRequest.Because("name at least one host")
	}
	whole := &pbs.Request{Place: pbs.Place{Exclusive: true}}
	var chunks []string
	for _, node := range nodes {
		host := v.Host(node)
		if host == nil {
			return pbs.ErrUnknownNode.Because("there is no node %s", pbs.Excerpt(node))
		}
		chunk, text := pbs.Resources{}.With(pbs.ResHost, pbs.String(node)), "host="+node
		for _, has := range host.Has {
			if v.calendar.columns.find(has.Name) >= 0 && has.N > 0 {
				chunk, text = chunk.With(has.Name, has.Value), text+":"+has.Name+"="+has.Text
				whole.List = whole.List.With(has.Name, pbs.Amount(has.Kind, whole.List.N(has.Name)+has.N))
			}
		}
		whole.Chunks, chunks = append(whole.Chunks, pbs.Chunk{Count: 1, Resources: chunk}), append(chunks, text)
	}
	whole.List = whole.List.With(pbs.ResSelect, pbs.String(strings.Join(chunks, "+"))).With(pbs.ResPlace, pbs.String("exclhost")).
		With(pbs.ResNodeCount, pbs.Long(int64(len(nodes))))
	v.record.Spec.Request = lasting(whole, periods[0].Length())
	v.record.Occurrences = []pbs.Occurrence{{Period: periods[0], Nodes: nodes, Whole: nodes}}
	return nil
}

// lasting is a request with that walltime.
func lasting(request *pbs.Request, length pbs.Duration) *pbs.Request {
	request = edit(request)
	request.List = request.List.With(pbs.ResWalltime, pbs.Amount(pbs.KindDuration, int64(length)))
	return request
}

// adoptJob gives the record the request of the job that it is made from.
func (v *reserving) adoptJob(ref pbs.Ref, state pbs.State) error {
	job, unknown := v.Find(ref, v.caller.Host)
	switch {
	case unknown != nil:
		return unknown.On(ref.At(v.config.Name))
	case !v.caller.Owns(job.Spec) && !v.privileged():
		return pbs.ErrUnauthorized.Err()
	case job.Array != nil:
		return pbs.ErrInvalidRequest.Because("a reservation cannot be made from an array")
	case job.Away() || job.Guest != nil || job.Spec.Site != "":
		return pbs.ErrBadState.Because("job %s has to do with another site", v.fullID(job.ID))
	case job.State != state || job.Run != nil && job.Run.Ending():
		return pbs.ErrBadState.Because("--job needs a running job, and -W qmove a queued one; %s is in state %s", v.fullID(job.ID), job.State)
	case job.Away() || job.Guest != nil:
		return pbs.ErrBadState.Because("job %s runs at another site than its home", v.fullID(job.ID))
	case v.ReservationOf(job) != nil || v.config.Queue(job.Queue).Type != pbs.ExecutionQueue:
		return pbs.ErrBadState.Because("job %s is in a reservation or a routing queue", v.fullID(job.ID))
	case job.Spec.Request.Walltime() == 0:
		return pbs.ErrBadTime.Because("job %s has no walltime: give it one with qalter -l walltime", v.fullID(job.ID))
	case job.Spec.Request.ChunkCount() > pbs.MaxReservedChunks:
		return pbs.ErrResourceLimit.Because("a reservation has at most %d chunks", pbs.MaxReservedChunks)
	}
	spec := v.record.Spec
	spec.Owner, spec.OwnerGroup, spec.RunAs, spec.Host = job.Spec.Owner, job.Spec.Group(), "", job.Spec.Host
	spec.Asked, spec.Request, v.record.Home, v.job = job.Spec.Asked, job.Spec.Request, job.Queue, job
	return nil
}

// draftFromRun reserves what a job has until its walltime is up, which the ledger has promised it already.
func (v *reserving) draftFromRun(*pbs.Verdict) error {
	if err := v.adoptJob(*v.order.RunningJob, pbs.Running); err != nil {
		return err
	}
	if err := checkNoTrial(v.job); err != nil {
		return err
	}
	run, period := v.job.Run, pbs.Period{From: v.now, To: LatestEnd(v.job)}
	o := pbs.Occurrence{Period: period, Nodes: run.Nodes()}
	if run.Parts != nil || slices.ContainsFunc(run.Slots, func(slot pbs.Slot) bool { return slot.Released }) {
		return pbs.ErrBadState.Because("job %s has given nodes back", v.fullID(v.job.ID))
	}
	for i, host := range v.calendar.tenancies[run.ID].hosts {
		if away(host) != "" || host.overbooked(period, v.now, v.calendar.tenancies[run.ID].stays[i].later) {
			return pbs.ErrUnavailable.Because("node %s is out of service, closed to reservations or due for maintenance", host.Name)
		}
	}
	if run.Exclusive {
		o.Whole = slices.Sorted(slices.Values(run.Hosts()))
	}
	v.record.Occurrences = []pbs.Occurrence{o}
	return v.checkPeriods([]pbs.Period{period}, false)
}

// draftForJob reserves what a waiting job needs, as early as can be.
func (v *reserving) draftForJob(verdict *pbs.Verdict) error {
	const usualIdleLimit = 10 * pbs.Minute
	if err := v.adoptJob(*v.order.WaitingJob, pbs.Queued); err != nil {
		return err
	}
	if over := v.meters.exceeded(v.job, pbs.LimitRunning, 1, true); over != nil {
		return pbs.ErrResourceLimit.Because("%s", over)
	}
	record, hosts := v.record, v.reservable()
	// The job needs a moment to start, and must still get all of its walltime.
	length := record.Spec.Request.Walltime() + pbs.Minute
	at, _ := v.Earliest(standIn(record), Fitting{Length: length, Hosts: hosts})
	if at == 0 || at.Since(v.now) >= pbs.OpenEnded/2 {
		at = v.now
	}
	period := pbs.Period{From: at, To: at.Add(length)}
	record.Occurrences = []pbs.Occurrence{v.occurrence(record.Spec.Request, period, v.place(period, hosts, nil, verdict), nil)}
	record.IdleLimit = cmp.Or(record.IdleLimit, usualIdleLimit)
	return v.checkPeriods([]pbs.Period{period}, true)
}
