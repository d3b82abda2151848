package state

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A job's home lends one run of it to a host, which runs it as a guest. Four
// rules make that run start at most once, whatever is lost, repeated or delayed:
//
//  1. Home commits a loan before it sends it, and the job is then nobody else's.
//  2. The host admits loans only in rising order of their runs, and commits the
//     highest with the guest. A run up to that one which it does not hold will
//     never start there.
//  3. The host keeps a run's ending until home, having committed it, says Forget.
//  4. Home takes a job back only for such an ending, or on an operator's word.
//
// A restore breaks rule 2, so a loan names the host's epoch. A run from another
// epoch that the host does not hold is in doubt, and its job is held.

// Dealings is what the cluster remembers of one site, besides jobs.
type Dealings struct {
	Site string `json:"site"`
	// Key tells the site from an earlier one of its name, whose runs had other numbers.
	Key []byte `json:"key,omitzero"`
	// Seen is the highest of the site's runs that has been admitted or declined.
	Seen pbs.RunID `json:"seen,omitzero"`
	// Endings are those of its runs that it has yet to acknowledge.
	Endings []Ending `json:"endings,omitzero"`
	// Resources are those that chunks may ask for there.
	Resources []pbs.ResourceDef `json:"resources,omitzero"`
}

// Ending is a host's last word on a run.
type Ending struct {
	// Result has the run's number at home.
	Result pbs.Result `json:"result"`
	// Nodes has the node of each chunk.
	Nodes []string `json:"nodes,omitzero"`
	Fate  Fate     `json:"fate,omitzero"`
}

// Fate is how a loan ended. Result.Reason says why.
type Fate string

// The fates.
const (
	Ran Fate = ""
	// Crowded and Refused runs never started: for lack of room, or for a cause that lasts.
	Crowded Fate = "crowded"
	Refused Fate = "refused"
	// InDoubt means that a restore has lost what became of the run.
	InDoubt Fate = "in doubt"
)

// Unstarted reports whether the job goes back as it came.
func (f Fate) Unstarted() bool { return f == Crowded || f == Refused }

// federation is the indexes of a cluster's dealings with other sites.
type federation struct {
	dealings map[string]*Dealings
	// lent and guests go by site, and then by the run's number at home.
	lent, guests bySite
	waiting      waitingJobs
}

type bySite map[string]map[pbs.RunID]*pbs.Job

func newFederation() federation {
	return federation{dealings: map[string]*Dealings{}, lent: bySite{}, guests: bySite{}}
}

func (b bySite) post(site string, run pbs.RunID, job *pbs.Job, sign int) {
	if b[site] == nil {
		b[site] = map[pbs.RunID]*pbs.Job{}
	}
	if delete(b[site], run); sign > 0 {
		b[site][run] = job
	}
}

func (f *federation) post(job *pbs.Job, sign int) {
	switch {
	case job.Away():
		f.lent.post(job.Run.Loan.Site, job.Run.ID, job, sign)
	case job.Guest != nil:
		f.guests.post(job.Guest.Site, job.Guest.Run, job, sign)
	default:
		f.waiting.post(job, sign)
	}
}

// runsHere reports whether a job has room on this cluster's nodes.
func runsHere(job *pbs.Job) bool { return job != nil && job.State.Active() && job.Run.Loan == nil }

// Lent has the jobs that a site has been lent, by run. The caller must not modify it.
func (s *State) Lent(site string) map[pbs.RunID]*pbs.Job { return s.federation.lent[site] }

// Guests has a site's jobs that run here, by their runs at home. The caller must not modify it.
func (s *State) Guests(site string) map[pbs.RunID]*pbs.Job { return s.federation.guests[site] }

// LocalRef lets a guest be named by its id at home, which is its PBS_JOBID.
// Any other operand stays as it is.
func (s *State) LocalRef(ref pbs.Ref) pbs.Ref {
	var found *pbs.Job
	id, single := ref.ID()
	if peer := s.config.Peer(ref.Server); peer != nil && single {
		for _, job := range s.Guests(peer.Name) {
			if job.Guest.Job == id && (found == nil || job.Guest.Run > found.Guest.Run) {
				found = job
			}
		}
	}
	if found == nil {
		return ref
	}
	return found.ID.Ref()
}

// LentRun returns the job that has that run at another site, or nil.
func (s *State) LentRun(run pbs.RunID) *pbs.Job {
	for _, jobs := range s.federation.lent {
		if job := jobs[run]; job != nil {
			return job
		}
	}
	return nil
}

// Dealings is never nil.
func (s *State) Dealings(site string) *Dealings {
	var key []byte
	if peer := s.config.Peer(site); peer != nil {
		key = peer.Key
	}
	if dealings := s.federation.dealings[site]; dealings != nil && bytes.Equal(dealings.Key, key) {
		return dealings
	}
	return &Dealings{Site: site, Key: key}
}

func (s *State) changeDealings(site string, change func(*Dealings)) {
	dealings := edit(s.Dealings(site))
	change(dealings)
	s.federation.dealings[site] = dealings
	s.changes.Dealings = append(slices.DeleteFunc(s.changes.Dealings, func(d *Dealings) bool { return d.Site == site }), dealings)
}

// Epoch changes with each restore or recovery.
func (s *State) Epoch() pbs.RunID { return s.roster.Gap.Fresh }

// jobsWithPeer counts the unfinished jobs that came from the site or went to it.
func (s *State) jobsWithPeer(site string) int { return len(s.Lent(site)) + len(s.Guests(site)) }

// InRunOrder lists what Lent or Guests gives.
func InRunOrder(jobs map[pbs.RunID]*pbs.Job) []*pbs.Job {
	return slices.SortedFunc(maps.Values(jobs), func(a, b *pbs.Job) int { return cmp.Compare(a.Run.ID, b.Run.ID) })
}

// withPeersResources is the settings under which a job in that queue is
// resolved: it may ask for what only a peer has, and then waits for that peer.
func (s *State) withPeersResources(queue *pbs.Queue) *pbs.Config {
	config := s.config
	if !queue.PeerExport && queue.Type != pbs.RoutingQueue {
		return config
	}
	for _, peer := range s.config.Peers {
		if !peer.Approved() {
			continue
		}
		for _, def := range s.Dealings(peer.Name).Resources {
			if _, defined := config.Resource(def.Name); !defined {
				config = edit(config)
				config.Resources = append(slices.Clip(config.Resources), def)
			}
		}
	}
	return config
}
