package sched

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// A flexible job stands in line as its narrowest shape. When its turn comes, each
// shape gets a draft: nodes, a start on the calendar, and a run time. The best
// draft is started, or protected. Nothing is kept, so each round decides afresh.
//
// A shape starts only from the place in the order that an ordinary job of that
// shape would have. And a job lets a start go by for a better one only if that is
// protected, so it does not wait for room that others keep taking.

const (
	// closeEnough is how many times slower one host may be and still be preferred to several.
	closeEnough = 1.1
	// mostFellows bounds the count of a job's like behind it in line.
	mostFellows = 1024
)

// draft is a schedule for one shape. Without nodes it has no start.
type draft struct {
	state.Option
	start pbs.Time
	nodes []string
	takes pbs.Duration
	// fellows is how many jobs of the line, this one included, have yet to start.
	fellows int64
	// turn is the shape's standing, and early is true if others come before that.
	turn  candidate
	early bool
}

func (p *Planner) schedule(d *draft, start pbs.Time, nodes []string) {
	d.start, d.nodes, d.takes = start, nodes, p.state.TakesOn(&d.Option, nodes)
}

func (d *draft) hosts() int { return len(slices.Compact(slices.Sorted(slices.Values(d.nodes)))) }

// meanEnd is the draft's end, or the mean end of the line if all took this shape.
// So many jobs of a kind run side by side, and not each in turn on the whole cluster.
func (p *Planner) meanEnd(d *draft) float64 {
	atOnce := max(p.state.CPUs()/max(d.CPUs, 1), 1)
	waves, rest := d.fellows/atOnce, d.fellows%atOnce
	// The jobs of the n-th wave end after n run times.
	runTimes := atOnce*waves*(waves+1)/2 + rest*(waves+1)
	return float64(d.start) + float64(d.takes)*float64(runTimes)/float64(d.fellows)
}

// coordinate takes the draft that ends first, then the closest, then the
// narrowest. It is nil if none has a start.
func (p *Planner) coordinate(drafts []*draft) (best *draft) {
	overruns := func(d *draft) int {
		if d.Overruns(d.takes) {
			return 1
		}
		return 0
	}
	for _, d := range drafts {
		if d.nodes == nil {
			continue
		}
		if best == nil {
			best = d
		} else if order := cmp.Or(overruns(d)-overruns(best), cmp.Compare(p.meanEnd(d), p.meanEnd(best))); order < 0 || order == 0 && d.hosts() < best.hosts() {
			best = d
		}
	}
	return best
}

// fellowsOf counts a candidate and the jobs behind it in its line.
func fellowsOf(c *candidate) (count int64) {
	c.line.jobs.AscendGreaterOrEqual(c.job, func(*pbs.Job) bool {
		count++
		return count < mostFellows
	})
	return count
}

// worthDrafting is the options that serve the objective, among those that no limit bars.
// A job that is to use least waits for its limits as it does for room.
func (p *Planner) worthDrafting(options []state.Option) []state.Option {
	return slices.DeleteFunc(slices.Clone(state.Worthwhile(options)), func(o state.Option) bool { return !p.state.OnlyRoomLacks(o.Job) })
}

// draftNow looks for room now: on one host if the chunks may share one, and else
// within the job's group, on the fastest nodes.
func (r *round) draftNow(d *draft) {
	if d.CPUs > r.state.FreeCPUs() {
		return
	}
	request := d.Job.Spec.Request
	fitting := r.unpromised(request.Longest())
	if r.schedule(d, r.now, r.place(d.Job, fitting)); request.Place.Arrangement != pbs.Free || d.hosts() < 2 {
		return
	}
	for _, host := range r.fastestFirst() {
		if host.FreeCPUs() < d.CPUs {
			continue
		}
		fitting.Hosts = []*state.Host{host}
		if nodes := r.state.Fit(d.Job, fitting); nodes != nil && float64(r.state.TakesOn(&d.Option, nodes)) <= closeEnough*float64(d.takes) {
			r.schedule(d, r.now, nodes)
			return
		}
	}
}

// draftLater finds the first gap.
func (r *round) draftLater(d *draft) {
	start, nodes := r.earliest(d.Job, r.now)
	r.schedule(d, start, nodes)
}

// turnFor is the standing of an ordinary job of that shape.
func (r *round) turnFor(c *candidate, d *draft) candidate {
	l := *c.line
	l.cpus, l.walltime, l.kind = d.CPUs, d.Job.Spec.Request.Walltime(), kindOf(d.Job, r.config)
	return r.waiting(&l, d.Job)
}

// between reports whether others on the agenda come before a shape's turn, and
// the CPUs that they could take meanwhile.
func (r *round) between(c, turn *candidate) (some bool, cpus int64) {
	if byStanding(turn, c) <= 0 {
		return false, 0
	}
	r.agenda.any(func(other *candidate) bool {
		if other.job.ID != c.job.ID && byStanding(other, turn) < 0 {
			if some = true; other.line != nil && other.cpus <= r.state.FreeCPUs() {
				cpus += other.cpus * int64(other.line.jobs.Len())
			}
		}
		return false
	})
	return some, cpus
}

// drafts has those that could start now, and those that could not and whose turn it is.
func (r *round) drafts(c *candidate, job *pbs.Job) (now, later []*draft) {
	var crowded []*draft
	fellows := fellowsOf(c)
	for _, option := range r.worthDrafting(r.state.OptionsOf(job)) {
		d := &draft{Option: option, fellows: fellows}
		d.turn = r.turnFor(c, d)
		var taken int64
		d.early, taken = r.between(c, &d.turn)
		switch r.draftNow(d); {
		case d.nodes == nil:
			later = append(later, d)
		case d.CPUs+taken > r.state.FreeCPUs():
			// Its room will hardly last until its turn.
			crowded = append(crowded, d)
		default:
			now = append(now, d)
		}
	}
	if now == nil {
		now = crowded
	}
	return now, later
}

// serveFlexible is serve for a job whose shape is to be chosen.
func (r *round) serveFlexible(c *candidate, job *pbs.Job) {
	if !r.mightStart(c) && (!r.deservesProtection(c) || !r.protectAll && !r.agenda.any(r.mightStart)) {
		// No shape is narrower than this one, and nothing will be booked for it.
		r.passOver(c, job)
		return
	}
	now, later := r.drafts(c, job)
	due := slices.DeleteFunc(slices.Clone(later), func(d *draft) bool { return d.early })
	if now == nil && len(due) > 0 && r.displaceFor(c, due[0]) {
		return
	}
	drafts := now
	for _, d := range due {
		if r.deservesProtection(&d.turn) {
			r.draftLater(d)
			drafts = append(drafts, d)
		}
	}
	switch best := r.coordinate(drafts); {
	case best == nil && len(due) < len(later):
		r.standAs(c, later[slices.IndexFunc(later, func(d *draft) bool { return d.early })])
	case best == nil:
		r.agenda.drop()
	case best.early:
		r.standAs(c, best)
	case best.start == r.now && r.take(r.startStep(&best.turn, best.Job, best.nodes, loan{})):
		r.moveOn(c)
	default:
		r.waitFor(c, best, now != nil)
	}
}

// displaceFor takes CPUs from running jobs, as an ordinary job of that shape would.
// It reports whether the job has started, or is about to.
func (r *round) displaceFor(c *candidate, narrowest *draft) bool {
	switch {
	case r.mightStart(&narrowest.turn) && r.start(&narrowest.turn, narrowest.Job):
		r.moveOn(c)
	case r.madeRoomFor == narrowest.Job:
		r.agenda.drop()
	default:
		return false
	}
	return true
}

// standAs moves a job back on the agenda, to the turn of one of its shapes.
func (r *round) standAs(c *candidate, d *draft) {
	moved := *c
	moved.rank, moved.level, moved.weight = d.turn.rank, d.turn.level, d.turn.weight
	r.agenda.replace(moved)
}

// waitFor protects a draft. A job that waits by choice says so even if it holds up no other.
func (r *round) waitFor(c *candidate, d *draft, byChoice bool) {
	r.passOver(c, d.Job)
	if byChoice && !slices.ContainsFunc(r.holdups, func(h Holdup) bool { return h.Job == c.job.ID }) {
		r.holdups = append(r.holdups, Holdup{Job: c.job.ID, Start: d.start, Shape: d.Job.Spec.Shape})
	}
}
