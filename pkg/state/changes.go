package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// Changes is what a command did, in order.
type Changes struct {
	// Config is set if the settings changed.
	Config *pbs.Config
	Nodes  []NodeChange
	Jobs   []JobChange
	Events []pbs.Event

	Reservations []ReservationChange
	// Lessons change run-time histories, and Accounts the usage for fair share.
	Lessons  []Lesson
	Accounts []fairshare.Account
	// Contents are the script and environment of a new job.
	Contents []Content
	Receipt  *Receipt
	// Roster is set if it changed.
	Roster  *pbs.Roster
	Members []MemberChange
	// Dealings has the records that changed.
	Dealings []*Dealings
}

// JobChange replaces one record. Old is nil for a new job. A finished New has
// left the state for history.
type JobChange struct{ Old, New *pbs.Job }

// NodeChange replaces one node. Node is nil if it was deleted.
type NodeChange struct {
	Name string    `json:"name"`
	Node *pbs.Node `json:"node,omitzero"`
	// onlyUse marks a change of last_used_time alone, which no mirror needs.
	onlyUse bool
	// resized marks a change in what the node has.
	resized bool
}

// Content is a script or an environment.
type Content struct {
	Digest pbs.Digest
	Bytes  []byte
}

// put publishes a job's new record.
func (s *State) put(job *pbs.Job) {
	job.Modified = s.now
	old := s.Job(job.ID)
	s.followPromise(old, job)
	s.swap(old, job)
	s.changes.Jobs = append(s.changes.Jobs, JobChange{Old: old, New: job})
}

func (s *State) putNode(name string, node *pbs.Node) {
	old := s.Host(name)
	resized := old != nil && node != nil && (!slices.Equal(old.Detected, node.Detected) || !slices.Equal(old.Configured, node.Configured))
	s.calendar.putNode(name, node)
	s.changes.Nodes = append(s.changes.Nodes, NodeChange{Name: name, Node: node, resized: resized})
}

func (s *State) putConfig(config *pbs.Config) {
	s.loadConfig(config)
	s.changes.Config = config
}

// loadConfig installs settings, and recounts only the parts of the ledger
// whose meaning they change.
func (s *State) loadConfig(config *pbs.Config) {
	s.config = config
	s.past.shares.Configure(config.Sched.FairShare)
	s.calendar.configure(config)
	s.configureWaiting()
	if s.meters.configure(config) {
		for job := range s.JobsFrom(pbs.JobID{}) {
			s.meters.post(job, +1)
		}
	}
}

func (s *State) emit(kind pbs.EventKind, job *pbs.Job) *pbs.Event {
	s.changes.Events = append(s.changes.Events, pbs.Event{Kind: kind, Time: s.now, Job: job})
	return &s.changes.Events[len(s.changes.Events)-1]
}

// checkpoint is a point within a command that job changes can be undone to.
type checkpoint struct {
	counters              Counters
	jobs, events, settled int
}

func (s *State) checkpoint() checkpoint {
	return checkpoint{s.counters, len(s.changes.Jobs), len(s.changes.Events), s.settled}
}

func (s *State) undo(to checkpoint) {
	for _, change := range slices.Backward(s.changes.Jobs[to.jobs:]) {
		s.swap(change.New, change.Old)
	}
	s.changes.Jobs, s.changes.Events = s.changes.Jobs[:to.jobs], s.changes.Events[:to.events]
	s.counters, s.settled = to.counters, to.settled
}

// Update carries records to another State: a mirror, or one being loaded.
type Update struct {
	Counters *Counters    `json:"counters,omitzero"`
	Config   *pbs.Config  `json:"config,omitzero"`
	Nodes    []NodeChange `json:"nodes,omitzero"`
	// Reservations change when one begins or ends, too.
	Reservations []ReservationChange `json:"reservations,omitzero"`
	// Jobs may lack a Spec that the receiver has already, in the same job or
	// in its array.
	Jobs []*pbs.Job `json:"jobs,omitzero"`
	// Histories are whole, and Lessons add to them.
	Histories []*predict.History  `json:"histories,omitzero"`
	Lessons   []Lesson            `json:"lessons,omitzero"`
	Accounts  []fairshare.Account `json:"accounts,omitzero"`
	// A mirror gets none of these.
	Receipts []*Receipt    `json:"-"`
	Roster   *pbs.Roster   `json:"-"`
	Members  []*pbs.Member `json:"-"`
	Dealings []*Dealings   `json:"-"`
}

// Update is what a mirror needs of the changes, or nil if it needs nothing.
func (c *Changes) Update() *Update {
	if c.Config == nil && len(c.Nodes)+len(c.Reservations) == 0 && len(c.Jobs) == 0 && len(c.Lessons)+len(c.Accounts) == 0 {
		return nil
	}
	u := &Update{Config: c.Config, Jobs: slices.Grow([]*pbs.Job(nil), len(c.Jobs))}
	u.Reservations = c.Reservations
	for _, change := range c.Nodes {
		if !change.onlyUse {
			u.Nodes = append(u.Nodes, change)
		}
	}
	u.Lessons, u.Accounts = c.Lessons, c.Accounts
	for _, change := range c.Jobs {
		job := change.New
		switch {
		case job.State == pbs.Finished:
			job = &pbs.Job{ID: job.ID, State: pbs.Finished}
		case change.Old != nil && change.Old.Spec == job.Spec, change.Old == nil && job.ID.IsSubjob():
			job = edit(job)
			job.Spec, job.Trail = nil, nil
		}
		u.Jobs = append(u.Jobs, job)
	}
	return u
}

// Load takes in records that it then owns, and returns the job changes.
func (s *State) Load(update *Update) []JobChange {
	if update.Counters != nil {
		s.counters = *update.Counters
	}
	if update.Config != nil {
		s.loadConfig(update.Config)
	}
	for _, change := range update.Nodes {
		s.calendar.putNode(change.Name, change.Node)
	}
	s.past.load(update)
	for _, receipt := range update.Receipts {
		s.receipts.add(receipt)
	}
	if update.Roster != nil {
		s.roster = update.Roster
	}
	for _, member := range update.Members {
		s.loadMember(member.Name, member)
	}
	for _, dealings := range update.Dealings {
		s.federation.dealings[dealings.Site] = dealings
	}
	gone := s.loadReservations(update.Reservations)
	changes := make([]JobChange, len(update.Jobs))
	for i, job := range update.Jobs {
		old := s.Job(job.ID)
		switch {
		case job.Spec != nil || job.State == pbs.Finished:
		case old != nil:
			job.Spec = old.Spec
		default:
			job.Spec = s.Job(job.ID.Parent()).Spec
		}
		if job.Run != nil {
			// The runs that a mirror rehearses must not take the numbers of real ones.
			s.counters.LastRun = max(s.counters.LastRun, job.Run.ID)
		}
		s.swap(old, job)
		changes[i] = JobChange{Old: old, New: job}
	}
	for _, id := range gone {
		s.forgetReservation(id)
	}
	return changes
}

// Dump is the updates that make an empty State a mirror of this one.
func (s *State) Dump() []*Update {
	const jobsPerUpdate = 1000
	counters := s.counters
	updates := []*Update{{Counters: &counters, Config: s.config}}
	for _, host := range s.Hosts() {
		updates[0].Nodes = append(updates[0].Nodes, NodeChange{Name: host.Name, Node: host.Node})
	}
	for _, record := range s.Reservations() {
		updates = append(updates, &Update{Reservations: []ReservationChange{{record.ID, record}}})
	}
	for job := range s.JobsFrom(pbs.JobID{}) {
		if len(updates[len(updates)-1].Jobs) == jobsPerUpdate {
			updates = append(updates, &Update{})
		}
		last := updates[len(updates)-1]
		last.Jobs = append(last.Jobs, job)
	}
	return append(updates, s.past.dump()...)
}

// edit is a copy of a record to change and then put.
func edit[Record any](record *Record) *Record {
	copied := *record
	return &copied
}
