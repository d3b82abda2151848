package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Placement only ever chooses among the nodes that Fit accepts, so it cannot
// break a limit or a booking.

const (
	// nominalWork stands for the time of a job of which nothing is known.
	nominalWork = 10 * pbs.Minute
	// A repeated program is tried on up to mostTried nodes, of at least
	// leastPromise times the speed of the best that it has been on.
	mostTried              = 8
	leastPromise pbs.Speed = 800
)

// expectation is a job's run times, with the gaps filled.
type expectation struct {
	state.RunTimes
	// trusted times come from runs of the same program.
	trusted bool
}

func (p *Planner) expect(job *pbs.Job) expectation {
	times := p.state.RunTimesOf(job)
	// The walltime says more than runs that asked for another.
	if times.Likeness == predict.SameOwner {
		times.Work = cmp.Or(job.Spec.Request.Walltime(), nominalWork)
	}
	return expectation{times, times.Likeness >= predict.SameProgram && job.Spec.HasProgram()}
}

// on is not cut to the walltime: a node where the job would be killed is no bargain.
func (e *expectation) on(host *state.Host) float64 {
	return float64(max(e.Work, 1)) * float64(pbs.OrdinarySpeed) / float64(e.SpeedOn(host))
}

// tiers has the nodes by falling priority and speed, equals together.
type tiers struct {
	version uint64
	all     []*state.Host
	equals  [][]*state.Host
}

func (t *tiers) refresh(s *state.State) {
	if t.version == s.SpeedsVersion() {
		return
	}
	order := func(a, b *state.Host) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(s.SpeedNow(b), s.SpeedNow(a)))
	}
	*t = tiers{version: s.SpeedsVersion(), all: slices.SortedStableFunc(slices.Values(s.Hosts()), order)}
	for from, at := 0, 1; at <= len(t.all); at++ {
		if at == len(t.all) || order(t.all[from], t.all[at]) != 0 {
			t.equals, from = append(t.equals, t.all[from:at]), at
		}
	}
}

// fastestFirst is the round's order of nodes, with speed coming before all else.
func (r *round) fastestFirst() []*state.Host {
	if r.state.EqualNodes() {
		return r.usualOrder()
	}
	if r.tiers.refresh(r.state); r.order == nil {
		return r.tiers.all
	}
	var order []*state.Host
	for _, tier := range r.tiers.equals {
		order = append(order, inTurns(nil, tier, r.bookedLater)...)
	}
	return order
}

func (r *round) usualOrder() []*state.Host {
	if r.order == nil {
		return r.state.Hosts()
	}
	return r.order
}

// preferred is the nodes in the order in which they suit a job.
func (r *round) preferred(affinities []predict.Affinity) []*state.Host {
	order := r.fastestFirst()
	speeds := map[*state.Host]pbs.Speed{}
	for _, affinity := range affinities {
		host := r.state.Host(affinity.Node)
		if host == nil || affinity.Speed == pbs.OrdinarySpeed {
			continue
		}
		speed := r.state.SpeedNow(host).Times(affinity.Speed)
		order = slices.DeleteFunc(slices.Clone(order), func(other *state.Host) bool { return other == host })
		at := slices.IndexFunc(order, func(other *state.Host) bool {
			return cmp.Or(cmp.Compare(other.Priority, host.Priority), cmp.Compare(cmp.Or(speeds[other], r.state.SpeedNow(other)), speed)) < 0
		})
		if at < 0 {
			at = len(order)
		}
		order, speeds[host] = slices.Insert(order, at, host), speed
	}
	return order
}

// untried is the nodes on which a repeated program might do better than so far.
// Trying them scatters jobs, so it is done only while no other job waits.
func (r *round) untried(affinities []predict.Affinity) (hosts []*state.Host) {
	if len(affinities) == 0 || len(affinities) >= mostTried || r.lines.jobs > 1 || r.settings.Placement.Policy != "" {
		return nil
	}
	tried := func(host *state.Host) bool {
		return slices.ContainsFunc(affinities, func(a predict.Affinity) bool { return a.Node == host.Name })
	}
	order := r.fastestFirst()
	best := slices.IndexFunc(order, tried)
	if best < 0 {
		return nil
	}
	least := r.state.SpeedNow(order[best]).Times(leastPromise)
	for _, host := range order {
		if !tried(host) && host.Priority >= order[best].Priority && r.state.SpeedNow(host) >= least {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// fitBest is Fit on the nodes that suit the job best.
func (r *round) fitBest(job *pbs.Job, fitting state.Fitting) []string {
	var affinities []predict.Affinity
	if len(r.state.Hosts()) > 1 {
		affinities = r.state.AffinitiesOf(job)
	}
	if fitting.Hosts = r.untried(affinities); fitting.Hosts == nil {
		fitting.Hosts = r.batch.hostOf(job)
	}
	if fitting.Hosts != nil {
		if nodes := r.state.Fit(job, fitting); nodes != nil {
			return nodes
		}
	}
	if fitting.Hosts = r.usualOrder(); !r.ignoresSpeed() {
		fitting.Hosts = r.preferred(affinities)
	}
	return r.state.Fit(job, fitting)
}
