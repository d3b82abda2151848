package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// gauge is a sum over jobs that some limit needs, for each user, group or
// project. Only what a limit needs is summed, so a site without limits pays nothing.
type gauge struct {
	// queue is empty for the whole server.
	queue    string
	kind     pbs.LimitKind
	resource string
	entity   pbs.Entity
	// pool marks resources_available, which works as a limit on all that runs here.
	pool bool
}

// meter is a gauge with the limits on it.
type meter struct {
	gauge
	limits []pbs.Limit
}

// meters is the part of the ledger that limits and pools are checked against.
type meters struct {
	byQueue map[string][]meter
	sums    map[gauge]map[string]int64
	gauges  map[string][]gauge
	// queueOf gives the queue whose limits count the jobs of a queue, or "" for only the server's.
	queueOf func(queue string) string
	// soft has the queues that soft limits apply to.
	soft map[string][]meter
}

// configure follows new settings. If it returns true the sums are empty, and
// every job must be posted again.
func (m *meters) configure(config *pbs.Config) (emptied bool) {
	server := metersOf(config, "", &config.Server.Rules)
	m.byQueue, m.gauges, m.soft = map[string][]meter{}, map[string][]gauge{}, map[string][]meter{}
	needed := map[gauge]map[string]int64{}
	for _, queue := range append(slices.Clip(config.Queues), noHome()) {
		m.byQueue[queue.Name] = append(metersOf(config, queue.Name, &queue.Rules), server...)
		for _, meter := range m.byQueue[queue.Name] {
			if !slices.Contains(m.gauges[queue.Name], meter.gauge) {
				m.gauges[queue.Name] = append(m.gauges[queue.Name], meter.gauge)
			}
			if meter.kind == pbs.LimitSoft {
				m.soft[queue.Name] = append(m.soft[queue.Name], meter)
			}
			needed[meter.gauge] = map[string]int64{}
		}
	}
	if maps.EqualFunc(needed, m.sums, func(_, _ map[string]int64) bool { return true }) {
		return false
	}
	m.sums = needed
	return true
}

func metersOf(config *pbs.Config, queue string, rules *pbs.Rules) []meter {
	var list []meter
	for _, limit := range rules.Limits {
		g := gauge{queue: queue, kind: limit.Kind, resource: limit.Resource, entity: limit.Entity}
		at := slices.IndexFunc(list, func(m meter) bool { return m.gauge == g })
		if at < 0 {
			at, list = len(list), append(list, meter{gauge: g})
		}
		list[at].limits = append(list[at].limits, limit)
	}
	for _, resource := range rules.Available {
		if def, _ := config.Resource(resource.Name); def.Pooled() {
			g := gauge{queue: queue, kind: pbs.LimitRunning, resource: resource.Name, entity: pbs.Everyone, pool: true}
			list = append(list, meter{gauge: g, limits: []pbs.Limit{{Name: pbs.All, Max: resource.Value}}})
		}
	}
	return list
}

// weight is how many jobs a record counts as under a kind of limit.
func weight(job *pbs.Job, kind pbs.LimitKind) int64 {
	switch active := job.State.Active(); {
	case kind == pbs.LimitRunning && !active, kind == pbs.LimitWaiting && active, kind == pbs.LimitSoft && job.State != pbs.Running:
		return 0
	case job.Array != nil:
		return int64(job.Array.Remaining.Count())
	}
	return 1
}

// amount is what one job adds to the gauge.
func (g gauge) amount(job *pbs.Job) int64 {
	if g.resource == "" {
		return 1
	}
	if job.Spec.Flexible() && (g.kind == pbs.LimitPresent || g.kind == pbs.LimitWaiting) {
		// Whichever shape it then starts in, no sum grows.
		return job.Spec.Choices.Most(g.resource)
	}
	return job.Spec.Request.List.N(g.resource)
}

func (m *meters) post(job *pbs.Job, sign int) {
	for _, g := range m.gauges[m.queueOf(job.Queue)] {
		if g.pool && job.Away() {
			continue
		}
		sums, name := m.sums[g], g.entity.Of(job.Spec)
		if sums[name] += int64(sign) * weight(job, g.kind) * g.amount(job); sums[name] == 0 {
			delete(sums, name)
		}
	}
}

// limitOn finds the entry that binds a user, group or project.
func (m *meter) limitOn(name string) (limit pbs.Limit, found bool) {
	for _, entry := range m.limits {
		switch entry.Name {
		case name:
			return entry, true
		case pbs.Generic:
			limit, found = entry, true
		}
	}
	return limit, found
}

// excess is a limit that a job would go over.
type excess struct {
	meter
	limit        pbs.Limit
	who          string
	used, wanted int64
}

// exceeded returns the first limit of that kind, or else the first pool, that has
// no room for count jobs like this one. With alone, other jobs are left out.
func (m *meters) exceeded(job *pbs.Job, kind pbs.LimitKind, count int64, alone bool) (pool *excess) {
	for _, meter := range m.byQueue[m.queueOf(job.Queue)] {
		who, amount := meter.entity.Of(job.Spec), meter.amount(job)
		if meter.kind != kind || amount <= 0 {
			continue
		}
		limit, found := meter.limitOn(who)
		used := m.sums[meter.gauge][who]
		if alone {
			used = 0
		}
		// Dividing cannot overflow, as count*amount could.
		if found && count > max(limit.Max.N-used, 0)/amount {
			over := &excess{meter: meter, limit: limit, who: who, used: used, wanted: count * amount}
			if !meter.pool {
				return over
			}
			pool = cmp.Or(pool, over)
		}
	}
	return pool
}

var entityWords = map[pbs.Entity]string{pbs.EachUser: "user", pbs.EachGroup: "group", pbs.EachProject: "project"}

func (e *excess) scope() string {
	if e.queue == "" {
		return "the server"
	}
	return "queue " + e.queue
}

func (e *excess) holder() string {
	if e.entity == pbs.Everyone {
		return "all jobs together"
	}
	return entityWords[e.entity] + " " + e.who
}

func (e *excess) String() string {
	show := func(n int64) string { return pbs.Amount(e.limit.Max.Kind, n).Text }
	if e.pool {
		level := "queue"
		if e.queue == "" {
			level = "server"
		}
		return fmt.Sprintf("Insufficient amount of %s resource: %s (R: %s A: %s T: %s)",
			level, e.resource, show(e.wanted), show(max(e.limit.Max.N-e.used, 0)), e.limit.Max.Text)
	}
	return fmt.Sprintf("%s of %s allows %s at most %s (%s taken, %s asked for)",
		e.limit.Attribute(), e.scope(), e.holder(), e.limit.Max.Text, show(e.used), show(e.wanted))
}

// refusal words a limit on submission as PBS does.
func (e *excess) refusal() *pbs.Error {
	if e.limit.OldStyle != "" {
		return pbs.ErrQueueFull.Because("%s; submit again when some have ended", e)
	}
	scope := "queue " + e.queue
	if e.queue == "" {
		scope = "complex"
	}
	refusal := pbs.ErrEntityLimit.Because("%s; submit again when some have ended", e)
	switch {
	case e.entity == pbs.Everyone:
		refusal.Message = "would exceed " + scope + "'s limit"
	case e.limit.Name != pbs.Generic:
		refusal.Message = "would exceed " + entityWords[e.entity] + " " + e.who + "'s limit in " + scope
	case e.queue == "":
		refusal.Message = "would exceed complex's per-" + entityWords[e.entity] + " limit"
	default:
		refusal.Message = "would exceed queue generic's per-" + entityWords[e.entity] + " limit"
	}
	if e.resource != "" {
		refusal.Message += " on resource " + e.resource
	}
	return refusal
}
