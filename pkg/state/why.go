package state

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The two ways in which PBS begins the comment of a job that waits.
const (
	NotRunning  = "Not Running: "
	CanNeverRun = "Can Never Run: "
)

// Class is equal for jobs that the ledger cannot tell apart: if one of them
// cannot start, none can, and for the same reason.
type Class string

// ClassOf is a job's class.
func ClassOf(job *pbs.Job) Class {
	spec := job.Spec
	key := make([]byte, 0, 160)
	add := func(words ...string) {
		for _, word := range words {
			key = append(append(key, word...), 0)
		}
	}
	add(job.Queue, spec.User(), spec.Group(), spec.Site, spec.Project)
	for _, resource := range spec.Request.List {
		add(resource.Name, resource.Text)
	}
	for _, chunk := range spec.Request.Chunks {
		add(strconv.Itoa(chunk.Count))
		for _, resource := range chunk.Resources {
			add(resource.Name, resource.Text)
		}
	}
	if spec.Flexible() {
		key = addShapesTo(key, job)
	}
	return Class(key)
}

// Barred says why the settings keep a job from starting now, whatever room the
// nodes have; it is empty if they do not.
func (s *State) Barred(job *pbs.Job) string {
	switch queue := s.config.Queue(job.Queue); {
	case !s.config.Server.Scheduling:
		return NotRunning + "Scheduling is turned off (set server scheduling = True)"
	case !queue.Started:
		return NotRunning + "Queue not started."
	case queue.Type != pbs.ExecutionQueue:
		return NotRunning + "Waiting to be routed"
	case job.Spec.Site != "" && !s.config.Peer(job.Spec.Site).Approved():
		return NotRunning + "Job is for " + job.Spec.Site + ", which is no longer a peer; qmove it to a queue of this cluster"
	case job.Spec.Site != "":
		return NotRunning + "Job is waiting for " + job.Spec.Site + " to take it"
	}
	if why := s.barredByReservation(job); why != "" {
		return why
	}
	if over := s.meters.exceeded(job, pbs.LimitRunning, 1, false); over != nil {
		return NotRunning + over.String()
	}
	if why := s.keptForPromise(job); why != "" {
		return NotRunning + why
	}
	return ""
}

// OnlyRoomLacks reports whether nothing but a want of resources, on nodes or in
// a pool, could keep a job from starting. It is cheaper than Barred.
func (s *State) OnlyRoomLacks(job *pbs.Job) bool {
	if r := s.ReservationOf(job); r != nil && (!r.Begun || s.homeStopped(r)) {
		return false
	}
	queue := s.config.Queue(job.Queue)
	if !s.config.Server.Scheduling || !queue.Started || queue.Type != pbs.ExecutionQueue || job.Spec.Site != "" {
		return false
	}
	over := s.meters.exceeded(job, pbs.LimitRunning, 1, false)
	return (over == nil || over.pool) && s.keptForPromise(job) == ""
}

// Throttled reports whether an array has as many subjobs going as it may.
func Throttled(array *pbs.Job) bool {
	return array.Spec.MaxRunning > 0 && array.Array.Active >= array.Spec.MaxRunning
}

// NeverRuns says why a job could not start even on an idle cluster; it is
// empty if it could.
func (s *State) NeverRuns(job *pbs.Job) string {
	if s.config.Queue(job.Queue).Type != pbs.ExecutionQueue || job.Spec.Site != "" {
		return ""
	}
	if over := s.meters.exceeded(job, pbs.LimitRunning, 1, true); over != nil {
		return CanNeverRun + over.String()
	}
	if idle := (Fitting{Idle: true}); s.Fit(job, idle) == nil {
		return CanNeverRun + s.Shortage(job, idle)
	}
	return ""
}

// Shortage says, with numbers, what a job lacks for which Fit found no room.
func (s *State) Shortage(job *pbs.Job, fitting Fitting) string {
	now := s.newSearch(job, fitting)
	if short, left := now.shortPool(); short != nil {
		return s.poolShortage(short, job.Spec.Request.List.N(short.resource), left) + now.bookingNote()
	}
	allowed, open := now.choices()
	if len(allowed) == 0 {
		return "No node serves queue " + job.Queue
	}
	reason := fmt.Sprintf("Not enough free nodes available: %d of %d can take jobs, and select=%s with place=%s does not fit on them",
		len(open), len(allowed), listed(job, pbs.ResSelect), listed(job, pbs.ResPlace))
	if short := now.shortfalls(allowed, open); short != nil {
		reason = "Insufficient amount of resource: " + short[0].resource + " " + short[0].amounts
	}
	reason += now.bookingNote()
	if busy := len(slices.DeleteFunc(slices.Clone(allowed), func(h *Host) bool { return !h.Busy() })); job.Spec.Request.Place.Exclusive && busy > 0 && !fitting.Idle {
		reason += fmt.Sprintf("; the job wants whole nodes, and %d of %d have jobs", busy, len(allowed))
	}
	if outOfService := len(slices.DeleteFunc(slices.Clone(allowed), (*Host).InService)); outOfService > 0 {
		reason += fmt.Sprintf("; %d of %d nodes down or offline", outOfService, len(allowed))
	}
	return reason
}

func (s *State) poolShortage(p *pool, wanted, left int64) string {
	def, _ := s.config.Resource(p.resource)
	show := func(n int64) string { return pbs.Amount(def.Kind, n).Text }
	level := "queue"
	if p.queue == "" {
		level = "server"
	}
	return fmt.Sprintf("Insufficient amount of %s resource: %s (R: %s A: %s T: %s)", level, p.resource, show(wanted), show(left), show(p.size))
}

func listed(job *pbs.Job, resource string) string {
	value, _ := job.Spec.Request.List.Get(resource)
	return value.Text
}

// choices returns the nodes for the job's queue, and those of them that it may use now.
func (f *search) choices() (allowed, open []*Host) {
	for _, host := range f.Hosts {
		if f.serves(host) {
			allowed = append(allowed, host)
		}
		if f.free(host) != nil {
			open = append(open, host)
		}
	}
	return allowed, open
}

// shortfall is a resource that alone rules a job out.
type shortfall struct {
	resource, amounts string
	consumed          bool
}

func (f *search) shortfalls(allowed, open []*Host) (list []shortfall) {
	for _, d := range f.demands {
		for _, want := range d.Resources {
			short := shortfall{resource: want.Name}
			if slices.Contains(d.properties, want) {
				short.amounts = lackOfProperty(want, allowed)
			} else if column := f.state.calendar.columns.find(want.Name); column >= 0 {
				short.amounts, short.consumed = f.lackOfAmount(want, column, allowed, open), true
			}
			if short.amounts != "" && !slices.Contains(list, short) {
				list = append(list, short)
			}
		}
	}
	return list
}

func (f *search) lackOfAmount(want pbs.Resource, column int, allowed, open []*Host) string {
	var total, free, mostFree int64
	for _, host := range allowed {
		if host.has[column] == unlimited {
			return ""
		}
		total += f.totalOf(host, column)
	}
	for _, host := range open {
		here := max(f.free(host)[column], 0)
		free, mostFree = free+here, max(mostFree, here)
	}
	show := func(n int64) string {
		if want.Kind == pbs.KindSize && n%(1<<20) != 0 {
			return pbs.InKB(n).Text
		}
		return pbs.Amount(want.Kind, n).Text
	}
	switch needed := max(f.request.List.N(want.Name), want.N); {
	case needed > free:
		return fmt.Sprintf("(R: %s A: %s T: %s)", show(needed), show(free), show(total))
	case want.N > mostFree:
		return fmt.Sprintf("(R: %s A: %s T: %s) on any one node", show(want.N), show(mostFree), show(total))
	}
	return ""
}

func lackOfProperty(want pbs.Resource, hosts []*Host) string {
	const examples = 3
	var others []string
	for _, host := range hosts {
		if offers(host, want) {
			return ""
		}
		if have, ok := host.Has.Get(want.Name); ok && len(others) < examples && !strings.Contains(strings.Join(others, ","), have.Text) {
			others = append(others, have.Text)
		}
	}
	if len(others) == 0 {
		return fmt.Sprintf("(%s is set on no node)", want.Text)
	}
	return fmt.Sprintf("(%s != %s)", want.Text, strings.Join(others, ","))
}
