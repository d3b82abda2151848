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
	roster := &pbs.Roster{Level: Level, Servers: []pbs.Member{found.Server}}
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
// node has. It returns the ones that it has no job for.
func (s *State) reconcile(host *Host, noted []pbs.NotedRun) (strays []pbs.RunID) {
	has := map[pbs.RunID]bool{}
	for _, run := range noted {
		has[run.ID] = true
	}
	for _, job := range s.runsLedBy(host) {
		job = edit(job)
		switch {
		case job.Run.ID >= s.roster.Gap.Fresh:
		case !has[job.Run.ID]:
			// It may have ended, and its result have gone to a server of the lost past.
			job.Unreconciled = true
			s.lose(job, "node "+host.Name+" no longer has the run, which may have ended before the cluster was restored")
		case job.Unreconciled:
			job.Unreconciled = false
			s.trace(job, byNode, "Run confirmed by node %s", host.Name)
			s.put(job)
		}
	}
	// This comes second, since a job whose run is gone may have a later one here.
	for _, run := range slices.SortedFunc(slices.Values(noted), func(a, b pbs.NotedRun) int { return cmp.Compare(b.ID, a.ID) }) {
		if s.runs[run.ID] == nil && s.roster.Gap.Has(run.ID) && !s.adopt(host, run) {
			strays = append(strays, run.ID)
		}
	}
	return strays
}

// adopt takes over a run that was started in the gap for a job that waits here.
func (s *State) adopt(host *Host, run pbs.NotedRun) bool {
	job := s.unfinishedOrUnstarted(run.Job)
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
