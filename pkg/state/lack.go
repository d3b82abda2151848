package state

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// holdersShown bounds the holders that one lack names.
const holdersShown = 10

// Lacks says what keeps a job from starting or resuming now, and who has it.
// Only holders that are visible are named.
func (s *State) Lacks(job *pbs.Job, now pbs.Time, visible func(*pbs.Job) bool) []pbs.Lack {
	var lacks []pbs.Lack
	add := func(what, amounts, resource string, holders []*pbs.Job) {
		lacks = append(lacks, s.lackOf(pbs.Lack{What: what, Amounts: amounts}, resource, holders, visible))
	}
	if job.State == pbs.Suspended {
		var taken []*Host
		for host, cpus := range s.Footing(job) {
			if cpus > host.FreeCPUs() {
				taken = append(taken, host)
			}
		}
		if taken != nil {
			add(pbs.ResCPUs, fmt.Sprintf("in use on %d of the job's %d nodes", len(taken), len(job.Run.Hosts())), pbs.ResCPUs, tenantsOf(taken))
		}
		return lacks
	}
	if over := s.meters.exceeded(job, pbs.LimitRunning, 1, false); over != nil {
		counted := slices.DeleteFunc(slices.Collect(s.Active()), func(other *pbs.Job) bool {
			return over.queue != "" && s.meters.queueOf(other.Queue) != over.queue || over.entity.Of(other.Spec) != over.who
		})
		amounts := over.String()
		if _, numbers, found := strings.Cut(amounts, over.resource+" ("); over.pool && found {
			amounts = "(" + numbers + " in the pool of " + over.scope()
		}
		add(cmp.Or(over.resource, "jobs"), amounts, over.resource, counted)
	}
	if s.barredByReservation(job) != "" {
		return lacks
	}
	f := s.newSearch(job, Fitting{Now: now})
	if f.fit() != nil || !f.poolsSuffice() {
		return lacks
	}
	allowed, open := f.choices()
	found := f.shortfalls(allowed, open)
	for _, short := range found {
		var holders []*pbs.Job
		if short.consumed {
			holders = tenantsOf(allowed)
		}
		add(short.resource, short.amounts, short.resource, holders)
	}
	if found == nil {
		add("nodes", fmt.Sprintf("%d of %d can take the job, and its chunks do not fit on them", len(open), len(allowed)), pbs.ResCPUs, tenantsOf(allowed))
	}
	return lacks
}

func tenantsOf(hosts []*Host) (jobs []*pbs.Job) {
	seen := map[*pbs.Job]bool{}
	for _, host := range hosts {
		for job := range host.Tenants {
			if !seen[job] {
				jobs, seen[job] = append(jobs, job), true
			}
		}
	}
	return jobs
}

// lackOf adds those of the jobs that hold some of the resource, or all if there is none.
func (s *State) lackOf(lack pbs.Lack, resource string, jobs []*pbs.Job, visible func(*pbs.Job) bool) pbs.Lack {
	jobs = slices.DeleteFunc(jobs, func(job *pbs.Job) bool {
		return resource != "" && job.Spec.Request.List.N(resource) == 0 || resource == pbs.ResCPUs && job.State == pbs.Suspended
	})
	lack.HolderCount = len(jobs)
	jobs = slices.DeleteFunc(jobs, func(job *pbs.Job) bool { return !visible(job) })
	slices.SortFunc(jobs, func(a, b *pbs.Job) int { return cmp.Or(cmp.Compare(LatestEnd(a), LatestEnd(b)), a.ID.Compare(b.ID)) })
	for _, job := range jobs[:min(len(jobs), holdersShown)] {
		holder := pbs.Holder{ID: s.fullID(job.ID), Owner: job.Spec.Owner, Amount: cmp.Or(listed(job, resource), "1")}
		if job.State == pbs.Running && job.Spec.Request.Walltime() > 0 {
			holder.Until = LatestEnd(job)
		}
		lack.Holders = append(lack.Holders, holder)
	}
	return lack
}
