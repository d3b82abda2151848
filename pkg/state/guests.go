package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// Orders is what a home tells the host of its jobs.
type Orders struct {
	// Loans are in rising order of their runs.
	Loans []Loan `json:"loans,omitzero"`
	// Contents has the loans' scripts and environments.
	Contents map[pbs.Digest][]byte `json:"contents,omitzero"`
	Wishes   []Wish                `json:"wishes,omitzero"`
	// Forget drops endings. A guest that still runs has been given up, and is killed.
	Forget []pbs.RunID `json:"forget,omitzero"`
}

// Light reports whether one log entry can well take more than these orders.
func (o *Orders) Light() bool {
	const mostLoans, mostBytes = 256, 1 << 20
	size := 0
	for _, content := range o.Contents {
		size += len(content)
	}
	return len(o.Loans) < mostLoans && size < mostBytes
}

// Add appends later orders. Carrying out the sum comes to the same as one after the other.
func (o *Orders) Add(later *Orders) {
	o.Loans, o.Wishes, o.Forget = append(o.Loans, later.Loans...), append(o.Wishes, later.Wishes...), append(o.Forget, later.Forget...)
	if o.Contents == nil {
		o.Contents = later.Contents
	}
	maps.Copy(o.Contents, later.Contents)
}

// Loan is one run for a host to make.
type Loan struct {
	Wish
	Epoch pbs.RunID `json:"epoch,omitzero"`
	Job   pbs.JobID `json:"job"`
	// Held means that the job was held before the loan could leave.
	Held bool `json:"held,omitzero"`
	// Earlier counts the job's runs before this one.
	Earlier int       `json:"earlier,omitzero"`
	Spec    *pbs.Spec `json:"spec"`
}

// Wish is all that home wants of a run, so repeating it is harmless. It can only shorten the run.
type Wish struct {
	Run      pbs.RunID    `json:"run"`
	Stop     pbs.Stop     `json:"stop,omitzero"`
	Stopping bool         `json:"stopping,omitzero"`
	Walltime pbs.Duration `json:"walltime,omitzero"`
	CPUTime  pbs.Duration `json:"cput,omitzero"`
}

// Hosting is a home's orders, with what the host's leader has looked up for them.
type Hosting struct {
	Site string `json:"site"`
	Orders
	// Accounts has the local user of each of home's that has one.
	Accounts map[string]pbs.Caller `json:"accounts,omitzero"`
	// Unfit says why loans are refused out of hand.
	Unfit map[pbs.RunID]string `json:"unfit,omitzero"`
	// Vacate is a run here whose processes have ended.
	Vacate pbs.RunID `json:"vacate,omitzero"`
}

// WishOf is for a job that is lent.
func WishOf(job *pbs.Job) Wish {
	list := job.Spec.Request.List
	wish := Wish{Run: job.Run.ID, Walltime: pbs.Duration(list.N(pbs.ResWalltime)), CPUTime: pbs.Duration(list.N(pbs.ResCPUTime))}
	if stop := job.Run.Stop; stop != nil {
		wish.Stopping, wish.Stop = true, pbs.Stop{By: stop.By, Delay: stop.Delay, Requeue: stop.Requeue}
	}
	return wish
}

// LoanOf is for a job that is lent.
func (s *State) LoanOf(job *pbs.Job) Loan {
	spec := portable(job.Spec)
	spec.Asked = request.Restate(job.Spec.Request, s.config)
	return Loan{Wish: WishOf(job), Epoch: job.Run.Loan.Epoch, Job: job.ID, Held: job.Holds != 0, Earlier: job.RunCount, Spec: spec}
}

// portable is all that a host is told of a job, and all that it believes.
func portable(s *pbs.Spec) *pbs.Spec {
	return &pbs.Spec{
		Name: s.Name, Owner: s.Owner, Host: s.Host, Account: s.Account, Project: s.Project,
		WorkDir: s.WorkDir, InitDir: s.InitDir, SubmitQueue: s.SubmitQueue, SiteQueue: s.SiteQueue, Peer: s.Peer,
		Script: s.Script, Environment: s.Environment, Program: s.Program, ScriptArguments: s.ScriptArguments, Shell: s.Shell,
		Umask: s.Umask, Sandbox: s.Sandbox, StageIn: s.StageIn, StageOut: s.StageOut, Landmarks: s.Landmarks,
		Stdout: s.Stdout, Stderr: s.Stderr, FileStem: s.FileStem, Join: s.Join, Keep: s.Keep, Remove: s.Remove, TorqueArray: s.TorqueArray,
		NotRerunnable: s.NotRerunnable, KillDelay: s.KillDelay, Deadline: s.Deadline, Asked: s.Asked,
	}
}

// reception is one Hosting under way.
type reception struct {
	*State
	*Hosting
	peer   *pbs.Peer
	spares []spare
	share  int64
}

func (s *State) host(hosting *Hosting) {
	site := hosting.Site
	if len(hosting.Loans) > 0 {
		r := &reception{State: s, Hosting: hosting, peer: s.config.Peer(site), spares: s.spares(s.now)}
		if r.peer.Approved() {
			r.share = s.shareLeft(r.peer)
			for _, loan := range hosting.Loans {
				r.receive(loan)
			}
		}
	}
	for _, wish := range hosting.Wishes {
		if job := s.Guests(site)[wish.Run]; job != nil {
			s.grant(job, wish)
		}
	}
	if len(hosting.Forget) > 0 {
		s.forget(site, hosting.Forget)
	}
	if job := s.runs[hosting.Vacate]; job != nil && MayVacate(job) {
		s.vacate(job)
	}
}

func (r *reception) receive(loan Loan) {
	dealings := r.Dealings(r.Site)
	if loan.Epoch != r.Epoch() || r.Guests(r.Site)[loan.Run] != nil ||
		slices.ContainsFunc(dealings.Endings, func(e Ending) bool { return e.Result.Run == loan.Run }) {
		return
	}
	fate, why := Crowded, "a later job overtook it"
	if loan.Run > dealings.Seen {
		r.changeDealings(r.Site, func(d *Dealings) { d.Seen = loan.Run })
		fate, why = r.admit(loan)
	}
	if fate != Ran {
		r.owe(r.Site, Ending{Fate: fate, Result: pbs.Result{Run: loan.Run, Reason: why}})
	}
}

// admit starts a guest at once or not at all, so none ever stands in line here.
func (r *reception) admit(loan Loan) (Fate, string) {
	queue, closed := r.guestQueue(r.peer)
	switch {
	case r.Unfit[loan.Run] != "":
		return Refused, r.Unfit[loan.Run]
	case queue == nil:
		return Crowded, closed
	case loan.Stopping || loan.Held:
		return Crowded, "it was stopped on the way"
	}
	job, err := r.guestFor(loan, queue)
	if err != nil {
		refusal := pbs.AsError(err)
		if passing(err) {
			return Crowded, refusal.Detail
		}
		return Refused, cmp.Or(refusal.Detail, refusal.Message)
	}
	overShare := fmt.Sprintf("this site's max_share there is %d%%", r.peer.Share())
	if barred := r.Barred(job); barred != "" {
		return Crowded, strings.TrimPrefix(barred, NotRunning)
	} else if ShareOf(job) > r.share {
		return Crowded, overShare
	}
	if why := r.promiseToGuest(job); why != "" {
		return Crowded, why
	}
	nodes := r.place(job)
	if nodes == nil {
		return Crowded, "it has no room for the job"
	}
	cpus := r.shareHeld(job, r.newRun(job, nodes, 0, r.now))
	if cpus > r.share {
		return Crowded, overShare + ", and the job would have whole nodes"
	}
	r.share -= cpus
	if delay := job.Spec.KillDelay; delay != nil {
		// With a longer one, it could outstay the walltime by which it was let in.
		job.Spec = edit(job.Spec)
		job.Spec.KillDelay = new(min(max(*delay, 0), r.usualKillDelay(job)))
	}
	r.counters.NextJob, job.Ticket = job.ID.Seq+1, r.newTicket()
	for _, digest := range []pbs.Digest{job.Spec.Script, job.Spec.Environment} {
		r.changes.Contents = append(r.changes.Contents, Content{digest, r.Contents[digest]})
	}
	r.trace(job, byServer, "Job pulled from %s, where it is %s of %s", r.Site, job.Guest.ID(), job.Guest.Owner)
	r.emit(pbs.EventQueued, job)
	r.start(job, nodes)
	return Ran, ""
}

func (r *reception) place(job *pbs.Job) []string {
	end := r.now.Add(job.Spec.Request.Longest())
	var hosts []*Host
	for _, n := range r.spares {
		if n.until == 0 || end <= n.until {
			hosts = append(hosts, n.host)
		}
	}
	if hosts == nil {
		return nil
	}
	return r.Fit(job, Fitting{Hosts: hosts})
}

// guestFor holds a loan to the rules of the queue, as if its local user had
// submitted it from a host with the site's name.
func (r *reception) guestFor(loan Loan, queue *pbs.Queue) (*pbs.Job, error) {
	spec := portable(loan.Spec)
	guest := &pbs.Guest{Site: r.Site, Job: loan.Job, Run: loan.Run, Owner: spec.Owner, Host: spec.Host}
	user, mapped := r.peer.LocalUser(spec.Owner)
	account := r.Accounts[spec.Owner]
	switch {
	case !mapped || account.User != user || account.Root || len(account.Groups) == 0:
		return nil, pbs.ErrBadUser.Because("it has no account for user %s", spec.Owner)
	case spec.SiteQueue != "" && spec.SiteQueue != queue.Name:
		return nil, pbs.ErrQueueDenied.Because("it takes this site's jobs only in queue %s", queue.Name)
	case spec.NeedsSight():
		guest.Sight = edit(cmp.Or(spec.WorkDirLandmark(), &pbs.Landmark{Path: spec.WorkDir}))
	}
	if user != spec.Owner {
		// Files written in place would belong to another user, so all go by way of home.
		spec.Landmarks = slices.Clone(spec.Landmarks)
		for i, mark := range spec.Landmarks {
			spec.Landmarks[i] = pbs.Landmark{Path: mark.Path, Host: mark.Host}
		}
	}
	spec.Owner, spec.OwnerGroup, spec.Host, spec.SiteQueue, spec.MailPoints = user, account.Groups[0], r.Site, "", "n"
	settings := make([]pbs.Setting, len(spec.Asked))
	for i, ask := range spec.Asked {
		settings[i] = pbs.Setting{Name: "Resource_List", Resource: ask.Name, Value: pbs.Text(ask.Value)}
	}
	if err := request.CheckRights(settings, r.config, pbs.UserRole); err != nil {
		return nil, err
	}
	now := r.now
	return r.enter(&pbs.Job{
		ID: pbs.JobID{Seq: r.NextJobNumber()}, Spec: spec, Guest: guest, State: pbs.Queued, RunCount: min(max(loan.Earlier, 0), pbs.MaxRunAttempts),
		Created: now, Enqueued: now, Eligible: now, Modified: now, Level: &pbs.Level{Number: len(r.config.Sched.Quanta), Since: now},
	}, queue, entry{via: []string{"@" + r.Site}})
}

func (s *State) owe(site string, ending Ending) {
	s.changeDealings(site, func(d *Dealings) { d.Endings = append(slices.Clip(d.Endings), ending) })
}

func editGuest(job *pbs.Job) *pbs.Job {
	job = edit(job)
	job.Guest = edit(job.Guest)
	return job
}

func (s *State) grant(job *pbs.Job, wish Wish) {
	if limits := shortened(job.Spec.Request, wish); limits != job.Spec.Request && job.Guest.Booked == nil && s.checkRetiming(job, limits) == nil {
		job = edit(job)
		job.Spec = edit(job.Spec)
		job.Spec.Request = limits
		s.put(job)
	}
	if stop := wish.Stop; wish.Stopping && (!job.Guest.Recalled || stop.Delay < job.Run.Stop.Delay) {
		job = editGuest(job)
		job.Guest.Recalled = true
		s.trace(job, byServer, "Job to be stopped at request of %s", job.Guest.Site)
		s.stop(job, &pbs.Stop{By: pbs.Excerpt(pbs.Hearsay(stop.By)), Delay: min(max(stop.Delay, 0), s.KillDelay(job)), Requeue: stop.Requeue}, false)
	}
}

// shortened is the very same request unless the wish lowers a limit.
func shortened(request *pbs.Request, wish Wish) *pbs.Request {
	lower := func(name string, wished pbs.Duration) {
		if limit := pbs.Duration(request.List.N(name)); wished > 0 && (limit == 0 || wished < limit) {
			request = edit(request)
			request.List = request.List.With(name, pbs.Amount(pbs.KindDuration, int64(wished)))
		}
	}
	lower(pbs.ResWalltime, wish.Walltime)
	lower(pbs.ResCPUTime, wish.CPUTime)
	return request
}

func (s *State) forget(site string, runs []pbs.RunID) {
	runs = slices.Sorted(slices.Values(runs))
	s.changeDealings(site, func(d *Dealings) {
		d.Endings = slices.DeleteFunc(slices.Clone(d.Endings), func(e Ending) bool {
			_, forgotten := slices.BinarySearch(runs, e.Result.Run)
			return forgotten
		})
	})
	for _, run := range runs {
		if job := s.Guests(site)[run]; job != nil && !job.Guest.Dismissed {
			job = editGuest(job)
			job.Guest.Recalled, job.Guest.Dismissed = true, true
			s.trace(job, byServer, "Job to be killed, as %s has given the run up", site)
			s.stop(job, &pbs.Stop{By: site}, false)
		}
	}
}

// MayVacate reports whether a running job is a guest that can give up its room
// while its files travel, which over a long link takes longer than many jobs do.
func MayVacate(job *pbs.Job) bool {
	return job.Guest != nil && !job.Sending()
}

func (s *State) vacate(job *pbs.Job) {
	job = editGuest(job)
	job.Guest.Sending = true
	if !slices.ContainsFunc(job.Run.Hosts()[1:], job.Run.GoesOn) {
		s.giveUpRoom(job)
	}
	s.put(job)
}

// giveUpRoom is for a record that is being edited, once no node has a process of the job.
func (s *State) giveUpRoom(job *pbs.Job) {
	job.Guest, job.Spec, job.Run = edit(job.Guest), edit(job.Spec), edit(job.Run)
	booked := job.Spec.Request
	list := slices.DeleteFunc(slices.Clone(booked.List), func(resource pbs.Resource) bool {
		def, _ := s.config.Resource(resource.Name)
		return def.Pooled()
	})
	job.Guest.Booked, job.Run.Exclusive = booked, false
	job.Spec.Request = &pbs.Request{List: list, Chunks: []pbs.Chunk{{Count: booked.ChunkCount()}}}
}

// endGuest finishes a record that is being edited. Whether the job runs again is for its home to say.
func (s *State) endGuest(job *pbs.Job, result pbs.Result, end pbs.End) {
	guest, stop := job.Guest, job.Run.Stop
	if guest.Booked != nil {
		job.Spec = edit(job.Spec)
		job.Spec.Request = guest.Booked
	}
	result.Run, result.Breach, result.Checkpoints = guest.Run, nil, nil
	ending := Ending{Result: result, Nodes: job.Run.Nodes()}
	switch unstarted := result.NeverStarted() && !result.Rebooted; {
	case job.Unreconciled && result.Status == pbs.ExitLost:
		ending.Fate = InDoubt
	case unstarted && result.Status == pbs.ExitRetry:
		ending.Fate = Crowded
	case unstarted && (result.Status == pbs.ExitDeclined || result.Status == pbs.ExitBadUser):
		ending.Fate = Refused
	case stop != nil && !guest.Recalled:
		ending.Result.Rebooted = stop.Requeue
		ending.Result.Reason = fmt.Sprintf("stopped at %s by %s", s.config.Name, stop.By)
	}
	if stop != nil {
		end.Deleted, end.By = true, stop.By
	}
	if !guest.Dismissed {
		s.owe(guest.Site, ending)
	}
	s.finish(job, end)
	s.emit(pbs.EventEnded, job)
}

// checkGuestAction leaves a guest's settings and holds to its home, and to this site's operators.
func (a *acting) checkGuestAction(job *pbs.Job) error {
	if job.Guest != nil && a.caller.Role < pbs.OperatorRole && (a.action.Alter != nil || a.action.Hold != nil) {
		return pbs.ErrUnauthorized.Because("it is %s, and is changed at %s", job.Guest.ID(), job.Guest.Site)
	}
	return nil
}
