package state

import (
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Lend gives waiting jobs to a site. Like a plan, it skips those that no longer may go.
type Lend struct {
	Site  string      `json:"site"`
	Epoch pbs.RunID   `json:"epoch,omitzero"`
	Jobs  []pbs.JobID `json:"jobs"`
	// Shapes has those of the flexible jobs, by sequence number.
	Shapes map[uint64]int `json:"shapes,omitzero"`
}

// Reclaim is a manager's word that no run lent to the site goes on.
type Reclaim struct {
	Site string `json:"site"`
}

// News is what a host says of the runs that it was lent. Of any other run it is not believed.
type News struct {
	// Site is for home to fill in, from the link.
	Site  string   `json:"site,omitzero"`
	Hello *Holding `json:"hello,omitzero"`
	Going []Going  `json:"going,omitzero"`
	Ended []Ending `json:"ended,omitzero"`
	// Resources, if set, replaces those of the site's Dealings.
	Resources *[]pbs.ResourceDef `json:"resources,omitzero"`
}

// Holding opens a session, with every run of home's that the host has a guest or an ending for.
type Holding struct {
	Epoch pbs.RunID   `json:"epoch,omitzero"`
	Runs  []pbs.RunID `json:"runs,omitzero"`
}

// Going says that a run has processes.
type Going struct {
	Run       pbs.RunID `json:"run"`
	Nodes     []string  `json:"nodes"`
	Suspended bool      `json:"suspended,omitzero"`
	Usage     pbs.Usage `json:"usage,omitzero"`
}

// Changes reports whether it tells home anything but the usage.
func (g Going) Changes(job *pbs.Job) bool {
	return job.InTransit() || g.Suspended != (job.State == pbs.Suspended)
}

// WhyKept says why a waiting job may not go to a site, whatever room that has;
// it is empty if it may.
func (s *State) WhyKept(job *pbs.Job, site string) string {
	spec := job.Spec
	switch peer := s.config.Peer(site); {
	case !s.config.Queue(job.Queue).PeerExport:
		return "queue " + job.Queue + " is not exported"
	case !peer.Approved():
		return "it is not a peer"
	case !peer.Trading():
		return "it is drained"
	case spec.Site != "" && spec.Site != site:
		return "the job is for " + spec.Site
	case spec.Site != "":
		job = edit(job)
		job.Spec = edit(spec)
		job.Spec.Site = ""
	}
	// Limits bind a job wherever it runs, but pools are room at home.
	if why := WhyAtHome(spec); why != "" || s.OnlyRoomLacks(job) {
		return why
	}
	return strings.TrimPrefix(s.Barred(job), NotRunning)
}

func (s *State) lend(order *Lend) {
	for _, id := range order.Jobs {
		job := s.unfinishedOrUnstarted(id)
		if job != nil {
			job = job.InShape(order.Shapes[id.Seq])
		}
		if job == nil || job.Spec.Flexible() || job.State != pbs.Queued || job.Array != nil || id.IsSubjob() && Throttled(s.Job(id.Parent())) || s.WhyKept(job, order.Site) != "" {
			continue
		}
		s.lendJob(job, order)
	}
}

func (s *State) lendJob(job *pbs.Job, order *Lend) {
	if job.ID.IsSubjob() {
		s.put(s.withSubjobActive(job))
	}
	s.counters.LastRun++
	job = edit(job)
	job.State, job.Comment = pbs.Running, ""
	job.Run = &pbs.Run{ID: s.counters.LastRun, Started: s.now, Loan: &pbs.Loan{Site: order.Site, Epoch: order.Epoch}}
	job.Run.Slots = slotsAt(job, nil)
	s.trace(job, byServer, "Job lent to %s", order.Site)
	s.put(job)
	s.settle()
}

// slotsAt takes from a host only names that are safe to show.
func slotsAt(job *pbs.Job, nodes []string) []pbs.Slot {
	slots := make([]pbs.Slot, job.Spec.Request.ChunkCount())
	for number := range slots {
		node := "unknown"
		if len(nodes) == len(slots) && pbs.CheckHostName(nodes[number]) == nil {
			node = nodes[number]
		}
		slots[number].Node = pbs.NodeAt(node, job.Run.Loan.Site)
	}
	return slots
}

// begin counts a run that was in transit as started, about then, and returns the job's record.
func (s *State) begin(job *pbs.Job, nodes []string, at pbs.Time) *pbs.Job {
	if !job.InTransit() {
		return job
	}
	if job.ID.IsSubjob() {
		s.putBegun(s.editArray(job.ID))
	}
	job = edit(job)
	job.Run = edit(job.Run)
	job.Run.Loan = edit(job.Run.Loan)
	job.Run.Loan.Begun, job.Run.Slots = true, slotsAt(job, nodes)
	job.Run.Started = max(job.Run.Started, min(at, s.now))
	job.RunCount++
	s.put(job)
	s.emit(pbs.EventStarted, job)
	return job
}

func (s *State) hear(news *News) {
	if news.Resources != nil {
		s.changeDealings(news.Site, func(d *Dealings) { d.Resources = *news.Resources })
	}
	if news.Hello != nil {
		s.compareLoans(news.Site, news.Hello)
	}
	for _, going := range news.Going {
		if job := s.Lent(news.Site)[going.Run]; job != nil && going.Changes(job) {
			if job = s.begin(job, going.Nodes, s.now.Add(-going.Usage.Walltime)); going.Suspended {
				s.suspend(job, pbs.BySite, byServer, "Job suspended at "+news.Site)
			} else if job.State == pbs.Suspended {
				s.resume(job, byServer)
			}
			s.settle()
		}
	}
	for _, ending := range news.Ended {
		if job := s.Lent(news.Site)[ending.Result.Run]; job != nil {
			s.endLoan(job, ending)
			s.settle()
		}
	}
}

// compareLoans settles the runs that a restore on either side has put in doubt.
// Any other that the host lacks is sent again.
func (s *State) compareLoans(site string, hello *Holding) {
	held := slices.Sorted(slices.Values(hello.Runs))
	for _, lent := range InRunOrder(s.Lent(site)) {
		job := s.Job(lent.ID)
		switch _, has := slices.BinarySearch(held, job.Run.ID); {
		case has && job.Unreconciled:
			job = edit(job)
			job.Unreconciled = false
			s.trace(job, byServer, "Run confirmed by %s", site)
			s.put(job)
		case has:
		case job.Run.ID < s.Epoch():
			s.doubt(job, site+" no longer has the run, which may have ended before this cluster was restored")
		case job.Run.Loan.Epoch < hello.Epoch:
			s.doubt(job, site+" was restored from a backup that lacks the run")
		}
		s.settle()
	}
}

func (s *State) endLoan(job *pbs.Job, ending Ending) {
	said, site := ending.Result, job.Run.Loan.Site
	switch {
	case ending.Fate.Unstarted() && job.InTransit():
		s.takeBack(job, said.Reason)
	case ending.Fate != Ran:
		s.doubt(job, site+" has lost track of the run")
	default:
		said.Usage = plausible(said.Usage, s.now.Since(job.Created))
		result := pbs.Result{Status: said.Status, Rebooted: said.Rebooted, Reason: said.Reason, StageOutFailed: said.StageOutFailed, Ended: said.Ended, Usage: said.Usage, Kept: said.Kept}
		s.endRun(s.begin(job, ending.Nodes, said.Ended.Add(-said.Usage.Walltime)), result)
	}
}

// plausible bounds a host's word on a job of that age, allowing for a clock that was set.
func plausible(usage pbs.Usage, age pbs.Duration) pbs.Usage {
	usage.Walltime = max(min(usage.Walltime, age+pbs.Day), 0)
	usage.CPUTime, usage.Mem, usage.VMem = max(usage.CPUTime, 0), max(usage.Mem, 0), max(usage.VMem, 0)
	return usage
}

// takeBack leaves a job that never started as if it had not been lent.
func (s *State) takeBack(job *pbs.Job, why string) {
	run := job.Run
	job = edit(job)
	// In a past that a restore has lost, it may have come back already and run.
	job.State, job.Run, job.Unreconciled = pbs.Queued, nil, run.ID < s.Epoch()
	reopenChoice(job)
	s.trace(job, byServer, "Job came back from %s unstarted: %s", run.Loan.Site, why)
	s.putSettled(job)
	if job.ID.IsSubjob() {
		s.noteSubjobRequeue(job)
	}
	if stop := run.Stop; stop != nil && !stop.Requeue {
		s.stop(edit(s.Job(job.ID)), stop, false)
		s.closeArrayOf(job.ID)
	}
}

// doubt holds a job that may have run, or may still be running, for a manager to decide.
func (s *State) doubt(job *pbs.Job, why string) {
	job = edit(s.begin(job, nil, 0))
	if job.Run.Stop != nil && !job.Run.Stop.Requeue {
		s.endRun(job, pbs.Result{Status: pbs.ExitLost, Ended: s.now, Reason: why})
		return
	}
	job.Holds |= pbs.SystemHold
	job.Unreconciled, job.Comment = false, fmt.Sprintf("job held, as %s; if it is to run again, qrls -h s it", why)
	s.requeue(job, pbs.End{Time: s.now, Status: new(pbs.ExitLost)})
}

func (s *State) reclaim(caller pbs.Caller, site string) {
	for _, lent := range InRunOrder(s.Lent(site)) {
		s.endRun(s.Job(lent.ID), pbs.Result{Status: pbs.ExitLost, Rebooted: true, Ended: s.now, Reason: fmt.Sprintf("its run at %s was given up by %s", site, caller)})
		s.settle()
	}
}

// aim finds the queue for QUEUE[@SERVER]. For a peer's, it notes that in a Spec
// that is being edited, and the job waits in an exported queue here.
func (s *State) aim(spec *pbs.Spec, destination, host string) (*pbs.Queue, error) {
	name, server, _ := strings.Cut(destination, "@")
	peer := s.config.Peer(server)
	if spec.Site, spec.SiteQueue = "", ""; !peer.Approved() {
		if peers := s.approvedPeers(); peers != nil && !pbs.NamesCluster(server, s.config.Name, host) {
			return nil, pbs.ErrUnknownQueue.Because("%s is neither this cluster, %s, nor one of its peers: %s", pbs.Excerpt(server), s.config.Name, strings.Join(peers, ", ")).For("queue")
		}
		return s.Destination(destination, host)
	}
	spec.Site, spec.SiteQueue = peer.Name, name
	for _, queue := range append([]*pbs.Queue{s.config.Queue(s.config.Server.DefaultQueue)}, s.config.Queues...) {
		if queue != nil && queue.PeerExport && queue.Type == pbs.ExecutionQueue {
			return queue, nil
		}
	}
	return nil, pbs.ErrQueueDenied.Because("a job for %s waits in an exported queue of %s, and there is none: a manager can set queue QUEUE peer_export = True", peer.Name, s.config.Name).For("queue")
}

func (s *State) approvedPeers() (names []string) {
	for _, peer := range s.config.Peers {
		if peer.Approved() {
			names = append(names, peer.Name)
		}
	}
	return names
}

// aimed is aim for a job's record, of which it returns a copy.
func (s *State) aimed(job *pbs.Job, destination, host string) (*pbs.Job, *pbs.Queue, error) {
	job = edit(job)
	job.Spec = edit(job.Spec)
	queue, err := s.aim(job.Spec, destination, host)
	return job, queue, err
}

// checkRoute passes over a peer to which the job could not go.
func (s *State) checkRoute(job *pbs.Job) error {
	site := job.Spec.Site
	if job.Guest != nil {
		return pbs.ErrQueueDenied.Because("another site's job is not passed on")
	} else if why := WhyAtHome(job.Spec); why != "" {
		return pbs.ErrQueueDenied.Because("the job cannot go to %s, as %s", site, why)
	} else if !s.config.Peer(site).Trading() {
		return pbs.ErrQueueDisabled.Because("peer %s is drained", site)
	}
	return nil
}

// queueOf is the destination that a job has come to.
func queueOf(job *pbs.Job) string {
	if job.Spec.Site != "" {
		return job.Spec.SiteQueue + "@" + job.Spec.Site
	}
	return job.Queue
}

// onlyThere refuses what only the site that runs a job can do.
func onlyThere(job *pbs.Job, doing string) error {
	if !job.Away() {
		return nil
	}
	return pbs.ErrBadState.Because("it runs at %s, and only that site can %s", job.Run.Loan.Site, doing)
}

// checkRetiming refuses new limits that the place where a job runs would not enforce.
func (s *State) checkRetiming(record *pbs.Job, next *pbs.Request) error {
	old := record.Spec.Request
	switch {
	case !record.State.Active():
	case record.Away() && (lifts(old, next, pbs.ResWalltime) || lifts(old, next, pbs.ResCPUTime)):
		return onlyThere(record, "give it more time")
	case !record.Away() && next.Walltime() != old.Walltime() && !s.Host(record.Run.Node()).Up:
		// The server goes by the walltime to know that a silent node's run is over.
		return pbs.ErrUnavailable.Because("node %s is not connected, so it cannot be told the new walltime", record.Run.Node())
	}
	return nil
}

func lifts(old, next *pbs.Request, limit string) bool {
	was, is := old.List.N(limit), next.List.N(limit)
	return was > 0 && (is == 0 || is > was)
}
