package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// mostProtectedLines bounds the searches behind an offer. A cluster at which
	// more kinds of job wait has nothing to spare.
	mostProtectedLines = 32
	// MostOfferedNodes bounds an offer.
	MostOfferedNodes = 4096
)

// Offer is the room that a host has for one site's jobs. It binds nobody.
type Offer struct {
	Epoch pbs.RunID `json:"epoch,omitzero"`
	// Seen is the last loan that the offer allows for.
	Seen pbs.RunID `json:"seen,omitzero"`
	// Closed, if set, says why the host takes nothing.
	Closed string `json:"closed,omitzero"`
	// Users are the site's users who have an account here, or pbs.AnyUser.
	Users []string `json:"users,omitzero"`
	Queue string   `json:"queue,omitzero"`
	// CPUs is what is left of the site's Share.
	Share     int64             `json:"share,omitzero"`
	CPUs      int64             `json:"cpus,omitzero"`
	Resources []pbs.ResourceDef `json:"resources,omitzero"`
	Nodes     []Vacancy         `json:"nodes,omitzero"`
}

// Vacancy is the room on each of Count nodes.
type Vacancy struct {
	Count int           `json:"count"`
	Free  pbs.Resources `json:"free"`
	// Busy nodes have jobs, and so suit none that wants a node to itself.
	Busy bool `json:"busy,omitzero"`
	// Until, unless 0, is when a job that waits here may need the room.
	Until pbs.Time `json:"until,omitzero"`
}

// Takes reports whether the host has an account for that user of home's.
func (o *Offer) Takes(user string) bool {
	return slices.Contains(o.Users, user) || slices.Contains(o.Users, pbs.AnyUser)
}

// guestQueue is where a peer's jobs enter, or why they cannot.
func (s *State) guestQueue(peer *pbs.Peer) (queue *pbs.Queue, closed string) {
	if !peer.Trading() {
		return nil, "it takes no new jobs from this site"
	}
	switch queue = s.config.Queue(cmp.Or(peer.Queue, s.config.Server.DefaultQueue)); {
	case queue == nil:
		return nil, "it has no queue for this site's jobs"
	case !s.config.Server.Scheduling || !queue.Enabled || !queue.Started:
		return nil, "its queue " + queue.Name + " runs no new jobs at present"
	}
	return queue, ""
}

// Offer is the room for a site's jobs now.
func (s *State) Offer(site string, now pbs.Time) *Offer {
	offer, peer := &Offer{Epoch: s.Epoch(), Seen: s.Dealings(site).Seen}, s.config.Peer(site)
	if !peer.Approved() || len(peer.Users) == 0 {
		offer.Closed = "it has accounts for none of this site's users"
		return offer
	}
	for _, def := range s.config.Resources {
		if def.PerChunk() && !def.Restricted() {
			offer.Resources = append(offer.Resources, def)
		}
	}
	queue, closed := s.guestQueue(peer)
	if offer.Closed = closed; queue == nil {
		return offer
	}
	for _, entry := range peer.Users {
		theirs, _, _ := strings.Cut(entry, ":")
		offer.Users = append(offer.Users, theirs)
	}
	if offer.Queue, offer.Share, offer.CPUs = queue.Name, s.wholeShare(peer), s.shareLeft(peer); offer.CPUs == 0 {
		return offer
	}
	spares := s.spares(now)
	tied := s.calendar.tied[queue.Name] > 0
	spares = slices.DeleteFunc(spares, func(n spare) bool {
		return queue.Type == pbs.ExecutionQueue && n.host.Queue != queue.Name && (tied || n.host.Queue != "")
	})
	for _, n := range spares[:min(len(spares), MostOfferedNodes)] {
		offer.add(s.vacancy(n))
	}
	return offer
}

func (o *Offer) add(next Vacancy) {
	if len(o.Nodes) > 0 {
		if last := &o.Nodes[len(o.Nodes)-1]; last.Busy == next.Busy && last.Until == next.Until && slices.Equal(last.Free, next.Free) {
			last.Count++
			return
		}
	}
	o.Nodes = append(o.Nodes, next)
}

func (s *State) vacancy(n spare) Vacancy {
	vacancy := Vacancy{Count: 1, Busy: n.host.Busy(), Until: n.until, Free: make(pbs.Resources, 0, len(n.host.Has))}
	for _, resource := range n.host.Has {
		if def, _ := s.config.Resource(resource.Name); def.Restricted() || def.Name == pbs.ResHost || def.Name == pbs.ResVnode {
			continue
		}
		if used := n.host.Used(resource.Name); used > 0 {
			resource.Value = pbs.Amount(resource.Kind, max(resource.N-used, 0))
		}
		vacancy.Free = append(vacancy.Free, resource)
	}
	return vacancy
}

func (s *State) wholeShare(peer *pbs.Peer) (cpus int64) {
	for _, host := range s.Hosts() {
		if host.InService() {
			cpus += host.CPUs()
		}
	}
	return cpus * int64(peer.Share()) / 100
}

// shareLeft is how many more CPUs a peer's jobs may hold.
func (s *State) shareLeft(peer *pbs.Peer) int64 {
	cpus := s.wholeShare(peer)
	for _, job := range s.Guests(peer.Name) {
		if job.Guest.Booked == nil {
			cpus -= s.shareHeld(job, job.Run)
		}
	}
	return max(cpus, 0)
}

// ShareOf is the CPUs that a job counts as in a share. It is at least one, so that no share is endless.
func ShareOf(job *pbs.Job) int64 { return max(job.Spec.Request.List.N(pbs.ResCPUs), 1) }

// shareHeld is ShareOf a job that has its nodes. Those that it has to itself count in full.
func (s *State) shareHeld(job *pbs.Job, run *pbs.Run) (cpus int64) {
	if run.Exclusive {
		for _, node := range run.Hosts() {
			cpus += s.Host(node).CPUs()
		}
	}
	return max(cpus, ShareOf(job))
}

// spare is a node with free CPUs that no local job wants before until, or at all if that is 0.
type spare struct {
	host  *Host
	until pbs.Time
}

// spares leaves every node that a waiting job could use to that job, from the
// first moment at which it could start. Whichever nodes the scheduler then
// chooses for it, no guest is in the way.
func (s *State) spares(now pbs.Time) (spares []spare) {
	for _, host := range s.Hosts() {
		if host.offeredCPUs() > 0 && !host.Exclusive() && !host.HasSuspended() {
			spares = append(spares, spare{host: host})
		}
	}
	if len(spares) == 0 {
		return nil
	}
	protected := 0
	for _, head := range s.Heads() {
		job := s.firstToStart(head)
		if job == nil {
			continue
		}
		at, nodes := s.Earliest(job, Fitting{Now: now})
		if nodes == nil {
			continue
		}
		if protected++; protected > mostProtectedLines {
			return nil
		}
		if at.Since(now) > pbs.OpenEnded/2 {
			// It waits for a job without a walltime, which may end at any moment.
			at = now
		}
		if spares = s.leaveTo(job, at, now, spares); len(spares) == 0 {
			return nil
		}
	}
	return spares
}

// firstToStart is nil if no job of the line would start here, given room.
func (s *State) firstToStart(head Head) *pbs.Job {
	if s.ReservationOf(head.Job) == nil && s.Barred(head.Job) == "" {
		for job := range s.Queuers(head) {
			return job
		}
	}
	return nil
}

func (s *State) leaveTo(job *pbs.Job, at, now pbs.Time, spares []spare) []spare {
	idle := s.newSearch(job, Fitting{Idle: true})
	for i := range spares {
		n := &spares[i]
		if (n.until == 0 || at < n.until) && slices.ContainsFunc(idle.demands, func(d demand) bool { return idle.room(n.host, &d) > 0 }) {
			n.until = at
		}
	}
	return slices.DeleteFunc(spares, func(n spare) bool { return n.until != 0 && n.until <= now })
}
