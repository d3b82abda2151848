package sim

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// mostRounds in one instant means that the planner undoes its own steps.
const mostRounds = 100_000

var manager = pbs.Caller{User: "simulator", Groups: []string{"simulator"}, Host: submitHost, Role: pbs.ManagerRole}

// roaming is -W peer for every job, since no log says which could have moved.
var roaming = true

// Cluster is a server, its scheduler and virtual nodes, with the jobs that are
// to arrive there. It has no clock: Replay tells it the time.
type Cluster struct {
	workload *Workload
	state    *state.State
	planner  *sched.Planner
	result   *Result
	now      pbs.Time
	// arrived counts the workload's jobs that have been submitted.
	arrived int
	// present has the unfinished jobs, by sequence number.
	present map[uint64]*visit
	ends    *btree.BTreeG[end]
	// wake is when the planner wants to plan again, or 0.
	wake pbs.Time
	// hopeless says why the jobs of an order can never run; it is empty for
	// those that can.
	hopeless map[*Order]string
	reports  []state.Report
	results  []pbs.Result
	// sessions are with the hosts of its jobs, and homes the clusters whose jobs it takes.
	sessions []*session
	homes    []*Cluster
	// version counts its commands.
	version int
}

// visit is a job's stay in the cluster.
type visit struct {
	// index is the job's place in the workload of its home.
	index int
	home  *Cluster
	Outcome
	// since is when the present stretch of running began, and due when the run
	// will end. Each is 0 if there is none.
	since, due pbs.Time
}

// end is when a run will end. Those of one instant end in the order of submission.
type end struct {
	at  pbs.Time
	job uint64
}

func (e end) before(other end) bool { return e.at < other.at || e.at == other.at && e.job < other.job }

// noHistory forgets finished jobs, to which nothing in a log refers.
type noHistory struct{}

func (noHistory) Finished(pbs.JobID) *pbs.Job { return nil }

// newCluster has default settings, and no nodes yet. The workload must have a job.
func newCluster(name string, workload *Workload) *Cluster {
	c := &Cluster{
		workload: workload, state: state.New(noHistory{}), planner: sched.New(), now: workload.Jobs[0].Arrival,
		present: map[uint64]*visit{}, ends: btree.NewG(32, end.before), hopeless: map[*Order]string{},
		result: &Result{Workload: workload, Outcomes: make([]Outcome, len(workload.Jobs)), Dropped: slices.Clone(workload.Dropped)},
	}
	config := pbs.NewConfig(name)
	c.apply(&state.Command{Found: &state.Found{Config: config, Server: pbs.Member{Name: "server1", Role: pbs.ServerHost}}})
	return c
}

func (c *Cluster) addNodes(nodes []Node) {
	for _, node := range nodes {
		if _, given := node.Has.Get(pbs.ResMem); !given {
			node.Has = node.Has.With(pbs.ResMem, ampleMemory)
		}
		c.apply(&state.Command{NodeUp: &state.NodeUp{Name: node.Name, Mom: node.Name, Journal: "virtual", Resources: node.Has}})
	}
}

// Manage applies a directive of qmgr's, and returns the settings that it did not carry over.
func (c *Cluster) Manage(directive pbs.Directive) (notes []string, err error) {
	outcome := c.apply(&state.Command{Caller: manager, Manage: &directive})
	if outcome.Refusal != nil {
		return nil, outcome.Refusal
	}
	return outcome.Notes, nil
}

// apply is the one way in which the state changes: the nodes and the planner
// follow each command, as they do the real server.
func (c *Cluster) apply(command *state.Command) state.Outcome {
	command.Time = c.now
	c.version++
	outcome, changes := c.state.Apply(command)
	for _, change := range changes.Jobs {
		if change.Old == nil && change.New.Guest != nil {
			c.receive(change.New)
		}
		// While a job is lent, its host follows it.
		if v := c.present[change.New.ID.Seq]; v != nil && (!change.New.Away() || change.New.End != nil) {
			c.follow(v, change.New)
		}
	}
	if update := changes.Update(); update != nil {
		c.planner.Observe(update)
	}
	return outcome
}

// follow does to a job what its nodes would on seeing its new record.
func (c *Cluster) follow(v *visit, job *pbs.Job) {
	running := job.State == pbs.Running
	switch {
	case running && v.since == 0:
		v.since = c.now
		v.Started, v.CPUs = cmp.Or(v.Started, c.now), cpusOf(job)
		v.Ran = c.runTime(v, job)
	case !running && v.since != 0:
		if c.now > v.since {
			v.home.result.Stretches = append(v.home.result.Stretches, Stretch{Job: v.index, Start: v.since, End: c.now, CPUs: v.CPUs})
		}
		v.since = 0
		if job.State == pbs.Suspended {
			v.Suspensions++
		}
	}
	c.expectEnd(v, job)
	if job.State == pbs.Finished {
		c.finish(v, job)
	}
}

// runTime is how long a job's run lasts on the nodes that it has got.
func (c *Cluster) runTime(v *visit, job *pbs.Job) pbs.Duration {
	length := v.home.workload.Jobs[v.index].lengthOn(v.CPUs)
	if !job.Away() {
		length = max(c.slowest(job.Run).Takes(length), 1)
	}
	if walltime := job.Spec.Request.Walltime(); walltime > 0 {
		v.Cut = length > walltime
		return min(length, walltime)
	}
	return length
}

func (c *Cluster) expectEnd(v *visit, job *pbs.Job) {
	var due pbs.Time
	switch {
	case job.State.Active() && job.Run.Stop != nil:
		due = c.now
	case job.State == pbs.Running:
		due = c.now.Add(v.Ran - job.Run.Elapsed(c.now))
	}
	if due == v.due {
		return
	}
	if v.due != 0 {
		c.ends.Delete(end{v.due, job.ID.Seq})
	}
	if v.due = due; due != 0 {
		c.ends.ReplaceOrInsert(end{due, job.ID.Seq})
	}
}

func (c *Cluster) finish(v *visit, job *pbs.Job) {
	if delete(c.present, job.ID.Seq); job.Guest != nil {
		return
	}
	if job.End.Deleted {
		c.drop(v.index, "deleted by the server: "+job.Comment)
		return
	}
	v.Ended, v.Restarts, v.Promise = c.now, job.RunCount-1, job.Promise
	c.result.Outcomes[v.index] = v.Outcome
}

func (c *Cluster) drop(index int, why string) { c.result.Dropped.add(why, c.workload.Jobs[index].ID) }

// endRuns reports the runs that end now.
func (c *Cluster) endRuns() {
	for first, ok := c.ends.Min(); ok && first.at <= c.now; first, ok = c.ends.Min() {
		c.ends.DeleteMin()
		c.present[first.job].due = 0
		c.report(c.state.Job(pbs.JobID{Seq: first.job}))
	}
}

// report is the last word of each of a run's nodes.
func (c *Cluster) report(job *pbs.Job) {
	const terminated = pbs.SignalBase + 15
	run := job.Run
	c.results = append(c.results[:0],
		pbs.Result{Run: run.ID, Ended: c.now, Usage: usageOf(job, c.now)},
		pbs.Result{Run: run.ID, Ended: c.now, Status: terminated})
	first, sister := c.results[:1], c.results[1:]
	if run.Stop != nil {
		first[0].Status = terminated
	}
	c.reports = c.reports[:0]
	for _, slot := range run.Slots[1:] {
		c.reports = append(c.reports, state.Report{Node: slot.Node, Results: sister})
	}
	c.apply(&state.Command{Report: &state.Report{Node: run.Node(), Results: first, Others: c.reports}})
}

// admit submits the jobs that arrive now.
func (c *Cluster) admit() {
	for jobs := c.workload.Jobs; c.arrived < len(jobs) && jobs[c.arrived].Arrival <= c.now; c.arrived++ {
		job := &jobs[c.arrived]
		spec := &pbs.Spec{Name: job.Name, Project: job.Project, Account: job.Account, Asked: job.Asked, Objective: job.objective(), Peer: &roaming}
		submit := &state.Submit{Spec: spec, Queue: job.Queue}
		if why := c.neverRuns(job, submit); why != "" {
			c.drop(c.arrived, why)
		} else if outcome := c.apply(&state.Command{Caller: job.Caller, Submit: c.withTerms(job, submit)}); outcome.Refusal != nil {
			c.drop(c.arrived, "refused: "+outcome.Refusal.Error())
		} else {
			c.present[outcome.Job.Seq] = &visit{index: c.arrived, home: c}
		}
	}
}

// neverRuns says why not even the idle cluster could run a job. Such a job is
// kept out, since it might stand in the way of the others for ever.
func (c *Cluster) neverRuns(job *Job, submit *state.Submit) string {
	why, known := c.hopeless[job.Order]
	if !known {
		draft, err := c.state.Draft(job.Caller, submit, c.now)
		if err != nil {
			return ""
		}
		why = c.state.NeverRuns(draft)
		c.hopeless[job.Order] = why
	}
	return why
}

// plan lets the planner have its way until it is content.
func (c *Cluster) plan() error {
	if due := c.state.NextDue(); due != 0 && due <= c.now {
		c.apply(&state.Command{})
	}
	c.sample()
	for range mostRounds {
		decision := c.planner.Plan(c.now)
		if len(decision.Plan.Steps) == 0 {
			if c.wake = decision.Next; c.wake != 0 && c.wake <= c.now {
				return c.fault("has nothing to do, yet asks to plan again at once")
			}
			c.wake = earlier(c.wake, c.nextSample())
			return nil
		}
		if skipped := c.apply(&state.Command{Plan: &decision.Plan}).Notes; len(skipped) > 0 {
			return c.fault("proposes a step that the server refuses: " + skipped[0])
		}
		c.endRuns()
	}
	return c.fault("never comes to rest")
}

// sample tells the planner the CPU time of each run, if quanta go by that.
func (c *Cluster) sample() {
	if c.state.Config().Sched.Clock != pbs.CPUClock {
		return
	}
	var samples []pbs.Sample
	for job := range c.state.Active() {
		samples = append(samples, pbs.Sample{Run: job.Run.ID, Usage: usageOf(job, c.now)})
	}
	slices.SortFunc(samples, func(a, b pbs.Sample) int { return cmp.Compare(a.Run, b.Run) })
	c.planner.Measure(samples)
}

// nextSample is soon enough to see any quantum of CPU time end, nearly when it does.
func (c *Cluster) nextSample() (next pbs.Time) {
	const samplesPerQuantum = 16
	settings := &c.state.Config().Sched
	if settings.Clock != pbs.CPUClock {
		return 0
	}
	for job := range c.state.Active() {
		if level, cpus := settings.LevelOf(job), cpusOf(job); job.State == pbs.Running && level < len(settings.Quanta) && cpus > 0 {
			next = earlier(next, c.now.Add(max(settings.Quanta[level]/samplesPerQuantum/pbs.Duration(cpus), 1)))
		}
	}
	return next
}

func cpusOf(job *pbs.Job) int64 { return job.Spec.Request.List.N(pbs.ResCPUs) }

// usageOf takes a job's CPUs to be busy for as long as it runs.
func usageOf(job *pbs.Job, now pbs.Time) pbs.Usage {
	ran := job.Run.Elapsed(now)
	return pbs.Usage{Session: 1, Walltime: ran, CPUTime: ran * pbs.Duration(cpusOf(job))}
}

func (c *Cluster) fault(what string) error {
	return fmt.Errorf("at second %s of the log, the planner %s; this is a bug in peerbatch", formatSeconds(c.now.Since(c.workload.Origin)), what)
}

// next is the time of the next end or arrival, and that of the next timer.
// Each is 0 if there is none.
func (c *Cluster) next() (due, wanted pbs.Time) {
	first, _ := c.ends.Min()
	if due = first.at; c.arrived < len(c.workload.Jobs) {
		due = earlier(due, c.workload.Jobs[c.arrived].Arrival)
	}
	if len(c.present) > 0 {
		wanted = earlier(c.wake, c.state.NextDue())
		for _, s := range c.sessions {
			wanted = earlier(wanted, s.wake)
		}
	}
	return due, wanted
}

// earlier is the first of two times, of which 0 is never.
func earlier(a, b pbs.Time) pbs.Time {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// close gives up the jobs that are still there, and returns the result.
func (c *Cluster) close() *Result {
	for _, seq := range slices.Sorted(maps.Keys(c.present)) {
		job := c.state.Job(pbs.JobID{Seq: seq})
		if job.Guest != nil {
			continue
		}
		why := "still waiting when all else had ended"
		if barred := c.state.Barred(job); barred != "" {
			why += ": " + strings.TrimPrefix(barred, state.NotRunning)
		}
		c.drop(c.present[seq].index, why)
	}
	if c.heedsDeadlines() {
		c.result.Predictor = c.state.Config().Sched.Deadlines.Effective().Predictor
	}
	c.result.Policy = string(c.state.Config().Sched.Policy)
	for _, host := range c.state.Hosts() {
		c.result.CPUs += host.CPUs()
	}
	return c.result
}
