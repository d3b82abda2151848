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
	type rated struct {
		host  *state.Host
		speed pbs.Speed
	}
	better := func(a, b rated) int {
		return cmp.Or(cmp.Compare(b.host.Priority, a.host.Priority), cmp.Compare(b.speed, a.speed))
	}
	var special []rated
	for _, affinity := range affinities {
		if host := r.state.Host(affinity.Node); host != nil && affinity.Speed != pbs.OrdinarySpeed {
			special = append(special, rated{host, r.state.SpeedNow(host).Times(affinity.Speed)})
		}
	}
	usual := r.fastestFirst()
	if special == nil {
		return usual
	}
	slices.SortStableFunc(special, better)
	order, rest := make([]*state.Host, 0, len(usual)), special
	var next rated
	for _, host := range usual {
		if slices.ContainsFunc(special, func(s rated) bool { return s.host == host }) {
			continue
		}
		if next.host = host; next.speed == 0 || !r.state.EqualNodes() {
			next.speed = r.state.SpeedNow(host)
		}
		for ; len(rest) > 0 && better(rest[0], next) < 0; rest = rest[1:] {
			order = append(order, rest[0].host)
		}
		order = append(order, host)
	}
	for _, last := range rest {
		order = append(order, last.host)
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
