package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/workflow"
)

// mostBusyMachines bounds what a batch may wait for.
const mostBusyMachines = 64

// field is the nodes as a mapper sees them. A mapper's machine runs one task at
// a time, so a node counts as one for each job of the batch's mean width that it holds.
type field struct {
	*round
	// hosts and ready have an entry for each machine.
	hosts []*state.Host
	ready []float64
	// running has the jobs on those nodes.
	running []pbs.JobID
	allowed map[state.Class][]bool
}

func cpusOf(job *pbs.Job) int64 { return job.Spec.Request.List.N(pbs.ResCPUs) }

// survey goes through the nodes, the best for the first job first, until there
// is a free machine for every job: no later one could do better.
func (r *round) survey(members []member) *field {
	f, first := &field{round: r, allowed: map[state.Class][]bool{}}, members[0].job
	var cpus int64
	for _, m := range members {
		cpus += cpusOf(m.job)
	}
	width := max((cpus+int64(len(members))/2)/int64(len(members)), 1)
	order := r.usualOrder()
	if !r.ignoresSpeed() {
		order = r.preferred(r.state.AffinitiesOf(first))
	}
	free, busy := 0, 0
	for at, host := range order {
		if free >= len(members) || free > 0 && host.Priority < order[at-1].Priority {
			break
		}
		if !host.InService() || busy >= mostBusyMachines && host.FreeCPUs() < width || !f.fits(first, host, state.Fitting{Idle: true}) {
			continue
		}
		for _, ready := range f.openings(host, width, len(members)) {
			if ready == 0 && free < len(members) {
				free++
			} else if busy++; busy > mostBusyMachines {
				break
			}
			f.hosts, f.ready = append(f.hosts, host), append(f.ready, ready)
		}
	}
	return f
}

// openings is when a node will have room for one job of a width, for two, and so on.
func (f *field) openings(host *state.Host, width int64, most int) (times []float64) {
	type release struct {
		at   float64
		cpus int64
	}
	releases := []release{{0, host.FreeCPUs()}}
	for _, job := range host.Jobs() {
		if job.State == pbs.Running {
			releases, f.running = append(releases, release{f.remaining(job), state.CPUsByNode(job)[host.Name]}), append(f.running, job.ID)
		}
	}
	slices.SortStableFunc(releases, func(a, b release) int { return cmp.Compare(a.at, b.at) })
	width = max(min(width, host.CPUs()), 1)
	var cpus int64
	for _, release := range releases {
		for cpus += release.cpus; cpus >= width && len(times) < most; cpus -= width {
			times = append(times, release.at)
		}
	}
	return times
}

// remaining is how long an active job is expected to go on, and at least a millisecond.
func (r *round) remaining(job *pbs.Job) float64 {
	times, spent := r.expect(job), float64(job.Run.Elapsed(r.now))
	left := workflow.Remaining(times.on(r.state.Host(job.Run.Node())), spent)
	limit := float64(job.Spec.Request.Longest()) - spent
	// Auto leaves no node idle on the strength of a guess.
	if !times.trusted && r.mapper() == mapping.Auto {
		left = limit
	}
	return max(min(left, limit), 1)
}

func (f *field) fits(job *pbs.Job, host *state.Host, fitting state.Fitting) bool {
	fitting.Hosts = []*state.Host{host}
	return f.state.Fit(job, fitting) != nil
}

// times is a job's row of the matrix.
func (f *field) times(job *pbs.Job) []float64 {
	class := state.ClassOf(job)
	if f.allowed[class] == nil {
		f.allowed[class] = f.allowedFor(job)
	}
	times, row := f.expect(job), make([]float64, len(f.hosts))
	for machine, host := range f.hosts {
		if row[machine] = mapping.Forbidden; f.allowed[class][machine] {
			row[machine] = times.on(host)
		}
	}
	return row
}

// allowedFor rules out a free machine that lacks something other than CPUs, and a
// busy one that is booked afterwards: waiting for either might not end.
func (f *field) allowedFor(job *pbs.Job) []bool {
	allowed := make([]bool, len(f.hosts))
	for machine, host := range f.hosts {
		switch ready := f.ready[machine]; {
		case machine > 0 && host == f.hosts[machine-1] && ready == f.ready[machine-1]:
			allowed[machine] = allowed[machine-1]
		case ready == 0:
			allowed[machine] = f.fits(job, host, f.unpromised(job.Spec.Request.Longest()))
		default:
			until := f.now.Add(pbs.Duration(ready) + job.Spec.Request.Longest())
			allowed[machine] = !host.BookedDuring(pbs.Period{From: f.now, To: until}) && f.fits(job, host, state.Fitting{Idle: true})
		}
	}
	return allowed
}
