package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// After a gap, job numbers skip leastLostJobs, and lostJobsPerSecond for all
	// the time that the gap may cover. Rounding the sum would give two restores
	// of one backup the same numbers.
	leastLostJobs     = 1_000_000
	lostJobsPerSecond = 100
	// An epoch is a time in seconds. Run numbers start from it shifted by this
	// much, which leaves the epoch before a million runs for each of its seconds.
	epochRunShift = 20
)

// Found starts an epoch with one server: of a new cluster, or of one whose
// state comes from a backup or from the survivor of a lost quorum.
type Found struct {
	Epoch  uint64     `json:"epoch"`
	Server pbs.Member `json:"server"`
	// Config is the settings of a new cluster.
	Config *pbs.Config `json:"config,omitzero"`
}

func (s *State) found(found *Found, lastKnown pbs.Time) {
	roster := &pbs.Roster{Level: Level, Servers: []pbs.Member{found.Server}, Gossip: s.roster.Gossip}
	if s.config.Name == "" {
		s.putConfig(found.Config)
		s.putRoster(roster)
		return
	}
	roster.Gap = pbs.Gap{Since: lastKnown, Known: s.counters.LastRun, Fresh: max(pbs.RunID(found.Epoch<<epochRunShift), s.counters.LastRun+1)}
	if earlier := s.roster.Gap; earlier.Fresh == s.counters.LastRun {
		// No run has started since the last gap, whose runs may yet turn up.
		roster.Gap.Known = earlier.Known
	}
	s.putRoster(roster)
	s.counters.LastRun = roster.Gap.Fresh
	s.counters.NextJob = s.NextJobNumber() + leastLostJobs + lostJobsPerSecond*uint64(s.now.Since(lastKnown).Seconds())
	for _, job := range slices.Collect(s.JobsFrom(pbs.JobID{})) {
		job = edit(job)
		job.Unreconciled = true
		s.trace(job, byServer, "Job held, as the cluster was restored to its state of %s", lastKnown.Local().UTC().Format("2006-01-02 15:04:05 UTC"))
		s.putSettled(job)
	}
}

// reconcile compares the runs from before the present epoch with those that a
// node has. Those that it has no job for become its strays.
func (s *State) reconcile(host *Host, noted []pbs.NotedRun) {
	if s.roster.Gap.Fresh == 0 {
		return
	}
	var strays []pbs.NotedRun
	has := map[pbs.RunID]bool{}
	for _, run := range noted {
		has[run.ID] = true
	}
	for _, job := range runsGoingOn(host) {
		job = edit(job)
		switch {
		case job.Run.ID >= s.roster.Gap.Fresh:
		case !has[job.Run.ID]:
			// It may have ended, and its result have gone to a server of the lost past.
			job.Unreconciled = job.Unreconciled || job.Run.Node() == host.Name
			s.lose(job, host.Name, "node "+host.Name+" no longer has the run, which may have ended before the cluster was restored")
		case job.Unreconciled && job.Run.Node() == host.Name:
			job.Unreconciled = false
			s.trace(job, byNode, "Run confirmed by node %s", host.Name)
			s.put(job)
		}
	}
	// This comes second, since a job whose run is gone may have a later one here.
	for _, run := range slices.SortedFunc(slices.Values(noted), func(a, b pbs.NotedRun) int { return cmp.Compare(b.ID, a.ID) }) {
		if s.runs[run.ID] == nil && s.roster.Gap.Has(run.ID) && len(run.Nodes) > 0 && !s.adopt(host, run) {
			strays = append(strays, pbs.NotedRun{ID: run.ID, Job: run.Job, Nodes: run.Nodes[:1]})
		}
	}
	if len(strays)+len(host.Strays) > 0 {
		node := edit(host.Node)
		node.Strays = strays
		s.putNode(node.Name, node)
	}
	s.pruneStrays()
}

func (s *State) keepStrays(host *Host, keep func(pbs.NotedRun) bool) {
	if kept := slices.DeleteFunc(slices.Clone(host.Strays), func(stray pbs.NotedRun) bool { return !keep(stray) }); len(kept) < len(host.Strays) {
		node := edit(host.Node)
		node.Strays = kept
		s.putNode(node.Name, node)
	}
}

// pruneStrays drops those that have been adopted, and those whose first node no
// longer has them: on any other node a run lasts until it is told to end.
func (s *State) pruneStrays() {
	var burdened []*Host
	for _, host := range s.Hosts() {
		if len(host.Strays) > 0 {
			burdened = append(burdened, host)
		}
	}
	for _, host := range burdened {
		s.keepStrays(host, func(stray pbs.NotedRun) bool {
			first := s.Host(stray.Nodes[0])
			return s.runs[stray.ID] == nil && first != nil && (!first.Up || first.HasStray(stray.ID))
		})
	}
}

// adopt takes over a run that was started in the gap for a job that waits here.
func (s *State) adopt(host *Host, run pbs.NotedRun) bool {
	job := shapedLike(s.unfinishedOrUnstarted(run.Job), run)
	if job == nil || !job.Unreconciled || job.State.Active() || job.Array != nil ||
		len(run.Nodes) != job.Spec.Request.ChunkCount() || run.Nodes[0] != host.Name ||
		slices.ContainsFunc(run.Nodes, func(name string) bool { return s.Host(name) == nil }) ||
		s.config.Queue(job.Queue).Type != pbs.ExecutionQueue {
		return false
	}
	job = edit(job)
	job.Unreconciled, job.Holds, job.Eligible = false, 0, job.Enqueued
	s.trace(job, byNode, "Run found on node %s", host.Name)
	s.startRun(job, run.Nodes, run.ID, min(run.Started, s.now))
	s.settle()
	return true
}

// vouchFor is qrls on a job that may have run in the gap. A run that is still
// unconfirmed stays so, since only its node can tell.
func (a *acting) vouchFor(job *pbs.Job) {
	if job.Unreconciled && !job.State.Active() {
		job.Unreconciled, job.Comment = false, ""
		a.trace(job, byServer, "Job released after the restore at request of %s", a.caller)
	}
}
