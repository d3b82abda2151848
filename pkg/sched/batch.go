package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/workflow"
)

// A batch is the next jobs on the agenda, mapped onto the nodes together. Each
// round maps afresh, so a plan follows nodes that come, go or slow down.
//
// A job that could start is put off for the plan's sake only while no other
// owner has a job left on the agenda. So a mapper chooses where jobs run, and
// which of one owner's goes first, but never whose.

const (
	// jobsPerGroup bounds a batch, and batchesPerRound the work of a round.
	jobsPerGroup    = 128
	batchesPerRound = 4
	// stepsPerJob bounds the search of auto.
	stepsPerJob = 200
	// Under auto, a job shorter than leastWorthMapping just gets the best free node.
	leastWorthMapping = pbs.Second
)

type batch struct {
	// spots has an entry for each record in the batch. An array has a spot for
	// each subjob, the earliest first.
	spots map[pbs.JobID][]spot
	// partial is true if more jobs wait than the batch holds.
	partial bool
	// byPath is true of a workflow's plan, in which no job gives way but for its own gain.
	byPath bool
	putOff []candidate
	mapped int
}

// spot is a job's place in the plan, in milliseconds from now.
type spot struct {
	host       *state.Host
	start, end float64
}

// recordOf is the id under which a job stands in line.
func (b *batch) recordOf(id pbs.JobID) pbs.JobID {
	if _, own := b.spots[id]; !own && id.IsSubjob() {
		return id.Parent()
	}
	return id
}

// hostOf is the job's planned node, as a list for Fit, or nil.
func (b *batch) hostOf(job *pbs.Job) []*state.Host {
	if spots := b.spots[b.recordOf(job.ID)]; len(spots) > 0 {
		return []*state.Host{spots[0].host}
	}
	return nil
}

func (b *batch) took(step state.Step) {
	if id := b.recordOf(step.Job); len(b.spots[id]) > 0 {
		b.spots[id] = b.spots[id][1:]
	}
}

func (r *round) mapper() mapping.Policy {
	return cmp.Or(mapping.Policy(r.settings.Placement.Policy), mapping.Auto)
}

func (r *round) ignoresSpeed() bool { return r.mapper() == mapping.OLB }

func (r *round) batchSize() int { return jobsPerGroup * max(r.settings.Placement.Groups, 1) }

func (r *round) ownerIsAlone() bool { return len(r.agenda.lists) == 1 }

// mayPutOff leaves out the policies that are defined by their order, and jobs
// that are pressing.
func (r *round) mayPutOff(c *candidate) bool {
	return r.ownerIsAlone() && r.settings.Policy == pbs.MLFQ && c.rank >= ordinary && !c.job.Spec.Interactive && c.job.Promise == nil
}

func mappable(job *pbs.Job) bool { return job.Spec.Request.ChunkCount() == 1 && !job.Spec.Flexible() }

// putsOff maps the first job on the agenda with those behind it, if that is due,
// and reports whether the job lets them go first.
func (r *round) putsOff(c *candidate, job *pbs.Job) bool {
	auto := r.mapper() == mapping.Auto
	if auto && (r.state.EqualNodes() || !r.ownerIsAlone()) || c.cpus > r.state.FreeCPUs() || !mappable(job) {
		return false
	}
	if spots, known := r.batch.spots[c.job.ID]; !known || len(spots) == 0 && c.job.Array != nil {
		if r.batch.mapped == batchesPerRound || auto && (r.batch.partial || r.expect(job).Work < leastWorthMapping) {
			return false
		}
		if r.startThosePutOff(); r.state.Fit(job, r.unpromised(job.Spec.Request.Longest())) == nil {
			return false
		}
		r.mapBatch(c)
	}
	spots := r.batch.spots[c.job.ID]
	if len(spots) == 0 || spots[0].start == 0 || !r.mayPutOff(c) || r.batch.byPath && !r.paysToWait(job, spots[0]) {
		return false
	}
	r.batch.putOff = append(r.batch.putOff, *c)
	return true
}

// paysToWait reports whether a job should leave a node with room idle.
func (r *round) paysToWait(job *pbs.Job, planned spot) bool {
	nodes := r.place(job, r.unpromised(job.Spec.Request.Longest()))
	if nodes == nil || nodes[0] == planned.host.Name || r.batch.partial {
		return false
	}
	times := r.expect(job)
	switch r.mapper() {
	case mapping.Auto:
		return times.trusted && workflow.PaysToWait(planned.end, times.on(r.state.Host(nodes[0])))
	case mapping.MET:
		return workflow.PaysToWait(times.on(planned.host), times.on(r.state.Host(nodes[0])))
	}
	return workflow.PaysToWait(planned.end, times.on(r.state.Host(nodes[0])))
}

// startThosePutOff gives them the room that the others have left, unless
// waiting still pays.
func (r *round) startThosePutOff() {
	for _, c := range r.batch.putOff {
		for job := r.next(&c); job != nil && len(r.steps) < stepsPerPlan && r.state.OnlyRoomLacks(job); job = r.next(&c) {
			if spots := r.batch.spots[c.job.ID]; len(spots) > 0 && r.paysToWait(job, spots[0]) {
				r.holdups = append(r.holdups, Holdup{Job: c.job.ID, Prefers: spots[0].host.Name})
				// By then the node is free, or its job is late and waiting may no longer pay.
				r.wakeAt(r.now.Add(max(pbs.Duration(spots[0].start), pbs.Second)))
				break
			}
			if !r.start(&c, job) {
				break
			}
		}
	}
	r.batch.putOff = nil
}

// member is one task of a batch.
type member struct {
	record pbs.JobID
	job    *pbs.Job
}

// gather takes the first job's fellows from a copy of the agenda.
func (r *round) gather(first *candidate) (members []member) {
	r.batch.spots, r.batch.partial = map[pbs.JobID][]spot{}, false
	// With other owners waiting, only the jobs that will start now can trade places.
	cpus, putOff := r.state.FreeCPUs(), r.mayPutOff(first)
	a := r.agenda.clone()
	for looks := 0; a.first() != nil; looks++ {
		c := *a.first()
		if len(members) == r.batchSize() || looks == 2*r.batchSize() || cpus <= 0 && !putOff {
			r.batch.partial = true
			break
		}
		job := r.next(&c)
		switch {
		case c.line == nil, job != nil && (!mappable(job) || !r.state.OnlyRoomLacks(job)):
			a.drop()
			continue
		case job == nil:
		case putOff && (job.Spec.Priority != first.job.Spec.Priority || c.queue != first.queue):
			// The owner, or the site, has said which goes first.
			return members
		default:
			r.batch.spots[c.job.ID] = nil
			count := r.startableIn(c.job)
			taken := min(count, r.batchSize()-len(members))
			members = append(members, slices.Repeat([]member{{c.job.ID, job}}, taken)...)
			cpus, r.batch.partial = cpus-int64(taken)*c.cpus, taken < count
		}
		if behind := c.line.behind(c.job); behind != nil {
			a.replace(r.waiting(c.line, behind))
		} else {
			a.drop()
		}
	}
	return members
}

func (r *round) startableIn(record *pbs.Job) int {
	if record = r.state.Job(record.ID); record.Array == nil {
		return 1
	}
	count := record.Array.Remaining.Count()
	if record.Spec.MaxRunning > 0 {
		return min(count, record.Spec.MaxRunning-record.Array.Active)
	}
	return count
}

func (a *agenda) clone() *agenda {
	copied := &agenda{}
	for _, own := range a.lists {
		copied.lists = append(copied.lists, new(slices.Clone(*own)))
	}
	return copied
}

func (r *round) mapBatch(first *candidate) {
	r.batch.mapped++
	members := r.gather(first)
	auto := r.mapper() == mapping.Auto
	// With a backlog every node has work, and there is nothing to plan.
	if len(members) == 0 || auto && r.batch.partial {
		return
	}
	f := r.survey(members)
	inFlow := slices.ContainsFunc(members, func(m member) bool { return r.flows.Rank(m.record) > 0 })
	if r.batch.byPath = auto && inFlow && len(members) == len(r.batch.spots); r.batch.byPath {
		r.planFlows(f, members)
	} else {
		r.mapMembers(f, members)
	}
}

func (r *round) planFlows(f *field, members []member) {
	var startable []pbs.JobID
	for _, m := range members {
		startable = append(startable, m.record)
	}
	steps := r.flows.Plan(startable, f.running, workflow.Outlook[pbs.JobID]{
		Ready: f.ready, Ahead: workflow.Ahead,
		Times: func(id pbs.JobID) []float64 { return f.times(r.state.Job(id)) },
		Started: func(id pbs.JobID) (workflow.Step[pbs.JobID], bool) {
			if job := r.state.Job(id); job.State.Active() && !job.Away() {
				return workflow.Step[pbs.JobID]{Machine: -1, End: r.remaining(job)}, true
			}
			return workflow.Step[pbs.JobID]{}, false
		},
	})
	for _, step := range steps {
		if _, member := r.batch.spots[step.Task]; member {
			r.batch.spots[step.Task] = []spot{{f.hosts[step.Machine], step.Start, step.End}}
		}
	}
}

func (r *round) mapMembers(f *field, members []member) {
	problem := &mapping.Problem{Ready: f.ready}
	for _, host := range f.hosts {
		problem.Capacity = append(problem.Capacity, float64(host.CPUs())*float64(r.state.SpeedNow(host))/float64(pbs.OrdinarySpeed))
	}
	var records []pbs.JobID
	for _, m := range members {
		if row := f.times(m.job); len(row) > 0 && slices.Min(row) < mapping.Forbidden {
			records, problem.Times = append(records, m.record), append(problem.Times, row)
			problem.Complexity = append(problem.Complexity, cmp.Or(r.flows.Rank(m.record), float64(r.expect(m.job).Work)))
			problem.Parallelism = append(problem.Parallelism, float64(cpusOf(m.job))*float64(max(r.flows.Feeds(m.record), 1)))
		}
	}
	rules := r.settings.Placement
	schedule, err := mapping.Map(problem, mapping.Options{
		Policy: r.mapper(), Steps: stepsPerJob * len(records), Groups: rules.Groups,
		JobGrouping: mapping.JobGrouping(rules.JobGrouping), MachineGrouping: mapping.MachineGrouping(rules.MachineGrouping),
	})
	if err != nil {
		// Only a name from a later release is refused. Each job then gets the best free node.
		return
	}
	if r.mapper() == mapping.Auto {
		// The makespan does not depend on the order, so the agenda's stands.
		slices.Sort(schedule.Order)
	}
	ends := slices.Clone(f.ready)
	for _, task := range schedule.Order {
		machine := schedule.Machine[task]
		planned := spot{f.hosts[machine], ends[machine], ends[machine] + problem.Times[task][machine]}
		ends[machine], r.batch.spots[records[task]] = planned.end, append(r.batch.spots[records[task]], planned)
	}
	for _, spots := range r.batch.spots {
		slices.SortStableFunc(spots, func(a, b spot) int { return cmp.Compare(a.start, b.start) })
	}
}
