package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// past is what the state remembers of jobs beyond their records: how long they
// ran, and what they used. It is drawn from a command's changes once those are
// final, so nothing in it is ever undone, and a rehearsal does not touch it.
type past struct {
	histories map[string]*predict.History
	shares    fairshare.Ledger
}

func newPast() past {
	p := past{histories: map[string]*predict.History{}}
	p.shares.Configure(pbs.FairShare{})
	return p
}

// Lesson changes an owner's history. Without a Run, the history is forgotten.
type Lesson struct {
	Owner string       `json:"owner"`
	Run   *predict.Run `json:"run,omitzero"`
}

// RunsOf is the history of the jobs that ran as a user, or nil. It changes in
// place, and its Version with it.
func (s *State) RunsOf(user string) *predict.History { return s.past.histories[user] }

// ShareEntity is the name under which fair share counts a job.
func (s *State) ShareEntity(job *pbs.Job) string { return s.past.shares.EntityOf(job) }

// Overuse is how many times its share a job's entity has had lately; see
// fairshare.Ledger.Overuse. The starts of a rehearsal do not change it.
func (s *State) Overuse(job *pbs.Job, now pbs.Time) float64 {
	return s.past.shares.Overuse(s.ShareEntity(job), now)
}

// WhyShare puts Overuse into words.
func (s *State) WhyShare(job *pbs.Job, now pbs.Time) string {
	return s.past.shares.Explain(s.ShareEntity(job), now)
}

// Standings is the tree of shares with everyone's usage, and the entities named.
func (s *State) Standings(now pbs.Time, also ...string) *fairshare.Report {
	return s.past.shares.Report(now, also...)
}

func (s *State) editUsage(caller pbs.Caller, change *fairshare.Edit) (err error) {
	if caller.Role < pbs.ManagerRole {
		return pbs.ErrUnauthorized.Because("only a manager may change usage")
	}
	s.changes.Accounts, err = s.past.shares.Apply(s.changes.Accounts, change, s.now)
	return err
}

// remember ends a command that found those settings, and came after one at that time.
func (s *State) remember(earlier *pbs.Config, lastCommand pbs.Time) {
	changes, shares := &s.changes, &s.past.shares
	recount := earlier != s.config && !earlier.Sched.FairShare.Effective().CountsLike(s.config.Sched.FairShare.Effective())
	if recount {
		changes.Accounts = shares.Recount(changes.Accounts, earlier.Sched.FairShare, s.JobsFrom(pbs.JobID{}), s.now)
	}
	for _, change := range changes.Jobs {
		if !recount {
			changes.Accounts = shares.Follow(changes.Accounts, change.Old, change.New, s.now)
		}
		if job := change.New; change.Old != nil && change.Old.State.Active() && ranItsCourse(job) {
			s.learn(Lesson{Owner: job.Spec.User(), Run: &predict.Run{
				Key: predict.KeyOf(job.Spec), Node: job.Run.Node(), Ended: job.End.Time, Failed: gaveUp(*job.End.Status),
				Time: cmp.Or(max(job.End.Usage.Walltime, 0), job.Run.Elapsed(job.End.Time)),
			}})
			s.pace(job)
		}
	}
	if day := pbs.Time(pbs.Day); s.now/day > lastCommand/day {
		changes.Accounts = shares.Sweep(changes.Accounts, s.now)
		s.forgetAbsentOwners()
	}
}

// ranItsCourse reports whether a job's last run says how long the next like it
// will take. One that broke its limits does: the next will, too.
func ranItsCourse(job *pbs.Job) bool {
	if job.State != pbs.Finished || job.End.Status == nil || job.End.Deleted || job.Checkpointed && job.RunCount > 1 {
		return false
	}
	switch status := *job.End.Status; status {
	case pbs.ExitOverTime, pbs.ExitOverCPU, pbs.ExitOverMem, pbs.ExitOverVMem:
		return true
	default:
		return status >= 0
	}
}

// gaveUp is false of a run that was out of time, which shows that its like takes at least that long.
func gaveUp(status int) bool {
	return status != 0 && status != pbs.ExitOverTime && status != pbs.ExitOverCPU
}

func (s *State) forgetAbsentOwners() {
	var absent []string
	for owner, history := range s.past.histories {
		if s.now.Since(history.Recent()[0].Ended) > predict.Lifetime {
			absent = append(absent, owner)
		}
	}
	slices.Sort(absent)
	for _, owner := range absent {
		s.learn(Lesson{Owner: owner})
	}
}

func (s *State) learn(lesson Lesson) {
	s.past.learn(lesson)
	s.changes.Lessons = append(s.changes.Lessons, lesson)
}

func (p *past) learn(lesson Lesson) {
	if lesson.Run == nil {
		delete(p.histories, lesson.Owner)
		return
	}
	history := p.histories[lesson.Owner]
	if history == nil {
		// Counting from the time keeps it from repeating a forgotten history's versions.
		history = &predict.History{Owner: lesson.Owner, Learnt: uint64(lesson.Run.Ended)}
		p.histories[lesson.Owner] = history
	}
	history.Learn(*lesson.Run)
}

func (p *past) load(update *Update) {
	for _, history := range update.Histories {
		p.histories[history.Owner] = history
	}
	for _, lesson := range update.Lessons {
		p.learn(lesson)
	}
	for _, account := range update.Accounts {
		p.shares.Put(account)
	}
}

func (p *past) dump() (updates []*Update) {
	const ownersPerUpdate, accountsPerUpdate = 100, 5000
	for owners := range slices.Chunk(slices.Sorted(maps.Keys(p.histories)), ownersPerUpdate) {
		update := &Update{}
		for _, owner := range owners {
			update.Histories = append(update.Histories, p.histories[owner].Clone())
		}
		updates = append(updates, update)
	}
	for accounts := range slices.Chunk(p.shares.Accounts(), accountsPerUpdate) {
		updates = append(updates, &Update{Accounts: accounts})
	}
	return updates
}
