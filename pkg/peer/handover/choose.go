package handover

import (
	"cmp"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

const (
	// homeFirst is how long a job that would fit at home is left to home's
	// scheduler. If that has not started it by then, it has its reasons.
	homeFirst = 2 * pbs.Second
	// loansPerCommand bounds one log entry at either site.
	loansPerCommand = 512
)

// sighting is when a job was first seen to fit at home.
type sighting struct {
	job   pbs.JobID
	since pbs.Time
}

// choice is one look for jobs that fit an offer.
type choice struct {
	*Lender
	state     *state.State
	now, next pbs.Time
	room      *room
	seen      map[state.Line]sighting
	jobs      []pbs.JobID
	shapes    map[uint64]int
}

// Choose picks the oldest jobs that cannot start at home and fit the host's
// room, or returns nil. Next is when to look again if nothing changes, or 0.
func (l *Lender) Choose(s *state.State, now pbs.Time) (lend *state.Lend, next pbs.Time) {
	if l.offer == nil || len(l.offer.Nodes) == 0 {
		return nil, 0
	}
	c := &choice{Lender: l, state: s, now: now, seen: map[state.Line]sighting{}}
	for _, head := range s.Heads() {
		if l.whyNot(s, head.Job) == "" && c.patient(l.snubs[head.Line].until) {
			c.takeFrom(head)
		}
	}
	if l.startable = c.seen; c.jobs == nil {
		return nil, c.next
	}
	return &state.Lend{Site: l.site, Epoch: l.offer.Epoch, Jobs: c.jobs, Shapes: c.shapes}, c.next
}

// patient reports whether that time has come, and otherwise has the Lender woken then.
func (c *choice) patient(until pbs.Time) bool {
	if until > c.now && (c.next == 0 || until < c.next) {
		c.next = until
	}
	return until <= c.now
}

func (c *choice) takeFrom(head state.Head) {
	if c.room == nil {
		c.room = c.roomLeft(c.state, c.now)
	}
	first := true
	for job := range c.state.Queuers(head) {
		if len(c.jobs) == loansPerCommand || !c.room.mayHold(job) || first && !c.stuckAtHome(head.Line, job) || !c.take(job) {
			return
		}
		c.jobs, first = append(c.jobs, job.ID), false
	}
}

func (c *choice) stuckAtHome(line state.Line, job *pbs.Job) bool {
	if job.Spec.Site != "" || c.state.Fit(job, state.Fitting{Now: c.now}) == nil {
		return true
	}
	seen, before := c.startable[line]
	if !before || seen.job != job.ID {
		seen = sighting{job.ID, c.now}
	}
	c.seen[line] = seen
	return c.patient(seen.since.Add(homeFirst))
}

func (l *Lender) whyNot(s *state.State, job *pbs.Job) string {
	switch why := cmp.Or(s.WhyKept(job, l.site), l.offer.Closed); {
	case why != "":
		return why
	case !l.offer.Takes(job.Spec.Owner):
		return "it has no account for user " + job.Spec.Owner
	case job.Spec.SiteQueue != "" && job.Spec.SiteQueue != l.offer.Queue:
		return "it takes this site's jobs only in queue " + l.offer.Queue
	}
	return ""
}

// LendNow is the order for a job with a deadline, or nil unless the host could start it at once.
func (l *Lender) LendNow(s *state.State, job *pbs.Job, now pbs.Time) *state.Lend {
	job = state.WithoutDeadline(job)
	if l.offer == nil || l.whyNot(s, job) != "" || l.snubs[state.LineOf(job)].until > now || !l.roomLeft(s, now).take(job) {
		return nil
	}
	return &state.Lend{Site: l.site, Epoch: l.offer.Epoch}
}

// Why says what keeps a waiting job from the host.
func (l *Lender) Why(s *state.State, job *pbs.Job, now pbs.Time) string {
	if l.offer == nil {
		return cmp.Or(s.WhyKept(job, l.site), "it is not connected")
	}
	switch why, snub := l.whyNot(s, job), l.snubs[state.LineOf(job)]; {
	case why != "":
		return why
	case snub.until > now:
		return snub.why
	case state.ShareOf(job) > l.offer.Share:
		return "the job is too big, as this site may use only " + strconv.FormatInt(l.offer.Share, 10) + " of its CPUs in all"
	case state.ShareOf(job) > l.offer.CPUs:
		return "this site may use " + strconv.FormatInt(l.offer.CPUs, 10) + " more of its CPUs"
	case l.roomLeft(s, now).take(job):
		return "it has room"
	}
	return "it has no room for the job"
}

// room is an offer as a cluster of its own, so that jobs are fitted by the very
// rules by which the host will place them.
type room struct {
	offer *state.Offer
	now   pbs.Time
	// cpus is a bound that spares most searches, and the building of cluster.
	cpus      int64
	inFlight  []*pbs.Job
	cluster   *state.State
	vacancies map[*state.Host]*state.Vacancy
}

// roomLeft allows for the loans that have crossed the offer on the way.
func (l *Lender) roomLeft(s *state.State, now pbs.Time) *room {
	r := &room{offer: l.offer, now: now}
	for _, vacancy := range l.offer.Nodes {
		r.cpus += int64(vacancy.Count) * vacancy.Free.N(pbs.ResCPUs)
	}
	r.cpus = min(r.cpus, l.offer.CPUs)
	unseen := map[pbs.RunID]*pbs.Job{}
	for run, job := range s.Lent(l.site) {
		if run > l.offer.Seen && job.InTransit() {
			unseen[run] = job
			r.cpus -= state.ShareOf(job)
		}
	}
	r.inFlight = state.InRunOrder(unseen)
	return r
}

func (r *room) mayHold(job *pbs.Job) bool { return state.ShareOf(job) <= r.cpus }

func (r *room) take(job *pbs.Job) bool {
	if !r.mayHold(job) {
		return false
	}
	if r.cluster == nil {
		r.build()
	}
	if !r.book(job) {
		return false
	}
	r.cpus -= state.ShareOf(job)
	return true
}

func (r *room) build() {
	update := &state.Update{Config: pbs.NewConfig("offer")}
	update.Config.Resources = r.offer.Resources
	var owners []*state.Vacancy
	for i := range r.offer.Nodes {
		for range r.offer.Nodes[i].Count {
			name := strconv.Itoa(len(owners))
			update.Nodes = append(update.Nodes, state.NodeChange{Name: name, Node: &pbs.Node{Name: name, Up: true, Detected: r.offer.Nodes[i].Free}})
			owners = append(owners, &r.offer.Nodes[i])
		}
	}
	r.cluster, r.vacancies = state.New(nil), make(map[*state.Host]*state.Vacancy, len(owners))
	r.cluster.Load(update)
	for i, node := range update.Nodes {
		r.vacancies[r.cluster.Host(node.Name)] = owners[i]
	}
	for _, job := range r.inFlight {
		r.book(job)
	}
}

func (r *room) book(job *pbs.Job) bool {
	request := job.Spec.Request
	period := pbs.Period{From: r.now, To: r.now.Add(request.Longest())}
	var hosts []*state.Host
	for _, host := range r.cluster.Hosts() {
		if v := r.vacancies[host]; (v.Until == 0 || period.To <= v.Until) && (!v.Busy || !request.Place.Exclusive) {
			hosts = append(hosts, host)
		}
	}
	if hosts == nil {
		return false
	}
	guest := &pbs.Job{Spec: job.Spec, Queue: r.cluster.Config().Server.DefaultQueue}
	nodes := r.cluster.Fit(guest, state.Fitting{Now: r.now, Hosts: hosts})
	if nodes != nil {
		r.cluster.Pencil(guest, nodes, period)
	}
	return nodes != nil
}
