package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Fitting says what a search for nodes may assume.
type Fitting struct {
	// Now is the present, for a reader outside a command or a rehearsal.
	Now pbs.Time
	// From is when the job would start; 0 is now. Length is how long it would
	// run; 0 is as long as it may.
	From   pbs.Time
	Length pbs.Duration
	// Hosts, if set, has the only nodes to try, in the order to try them.
	Hosts []*Host
	// SpareCPUs, if set, adjusts a node's free CPUs: up for those of jobs that
	// could be suspended, down for those that are promised to another job.
	SpareCPUs func(*Host) int64
	// Gone, if set, picks active jobs to imagine away.
	Gone func(*pbs.Job) bool
	// Idle imagines every node in service and without jobs or bookings.
	Idle bool
	// Unbooked leaves bookings out.
	Unbooked bool
}

// search is one attempt to place a job's chunks.
type search struct {
	Fitting
	state   *State
	job     *pbs.Job
	request *pbs.Request
	period  pbs.Period
	demands []demand
	// queueHasNodes is true if some nodes are tied to the job's queue.
	queueHasNodes bool
	// taken is what the chunks placed so far use on each node.
	taken   map[*Host]amounts
	scratch amounts
	// inside is the reservation that the job is in, if any.
	inside *reserved
}

func (s *State) newSearch(job *pbs.Job, fitting Fitting) *search {
	fitting.Now = max(fitting.Now, s.now)
	request, from := job.Spec.Request, max(fitting.From, fitting.Now)
	if fitting.Hosts == nil {
		fitting.Hosts = s.Hosts()
	}
	f := &search{
		Fitting: fitting, state: s, job: job, request: request,
		period:  pbs.Period{From: from, To: from.Add(cmp.Or(fitting.Length, request.Longest()))},
		demands: s.calendar.columns.demands(request), scratch: make(amounts, len(s.calendar.columns)),
		queueHasNodes: s.calendar.tied[job.Queue] > 0,
	}
	if r := s.calendar.reservations.of(job.Queue); r != nil {
		f.confine(r)
	}
	return f
}

// Fit finds a node for each of a job's chunks, first fit. It returns nil if
// there is no room.
func (s *State) Fit(job *pbs.Job, fitting Fitting) []string { return s.newSearch(job, fitting).fit() }

func (f *search) fit() []string {
	place := f.request.Place
	switch {
	case !f.poolsSuffice():
	case place.Arrangement == pbs.Pack:
		for i := range f.Hosts {
			if nodes := f.fill(f.Hosts[i : i+1]); nodes != nil {
				return nodes
			}
		}
	case place.Group != "":
		for _, group := range groupHosts(f.Hosts, place.Group) {
			if nodes := f.fill(group); nodes != nil {
				return nodes
			}
		}
	default:
		return f.fill(f.Hosts)
	}
	return nil
}

// shortPool finds a pool that lacks what the job draws, and what it has left.
func (f *search) shortPool() (short *pool, left int64) {
	for _, p := range f.state.calendar.pools {
		drawn := p.drawnBy(f.state.calendar.homeOf(f.job.Queue), f.request)
		if drawn == 0 || f.Idle {
			continue
		}
		free := f.scratch[:1]
		if p.freeAt(f.period.From, f.Now, free); f.Gone != nil {
			p.giveBack(f.Gone, free)
		}
		if !f.Unbooked {
			p.deductBookings(f.period, f.Now, free)
		}
		if r := f.inside; r != nil {
			f.freeInShare(&p.lane, amounts{p.drawnBy(r.Home, r.Spec.Request)}, free)
		}
		if free[0] < drawn {
			return p, max(free[0], 0)
		}
	}
	return nil, 0
}

func (f *search) poolsSuffice() bool {
	short, _ := f.shortPool()
	return short == nil
}

// groupHosts sorts nodes by their values of a resource, in order of appearance.
func groupHosts(hosts []*Host, resource string) [][]*Host {
	var groups [][]*Host
	numbers := map[string]int{}
	for _, host := range hosts {
		value, ok := host.Has.Get(resource)
		if !ok {
			continue
		}
		for _, word := range value.Words() {
			if _, seen := numbers[word]; !seen {
				numbers[word], groups = len(groups), append(groups, nil)
			}
			groups[numbers[word]] = append(groups[numbers[word]], host)
		}
	}
	return groups
}

// fill places all chunks on some of the hosts, or returns nil.
func (f *search) fill(hosts []*Host) []string {
	type share struct {
		host          *Host
		number, count int
	}
	f.taken = nil
	shares := make([]share, 0, 16)
	demands := f.hardestFirst(hosts)
	for i := range demands {
		d := &demands[i]
		number, left := d.number, d.Count
		for _, host := range hosts {
			count := int(min(f.room(host, d), int64(left)))
			if count == 0 {
				continue
			}
			if i+1 < len(demands) {
				f.take(host, d, count)
			}
			shares = append(shares, share{host, number, count})
			if number, left = number+count, left-count; left == 0 {
				break
			}
		}
		if left > 0 {
			return nil
		}
	}
	nodes := make([]string, f.request.ChunkCount())
	for _, share := range shares {
		for i := range share.count {
			nodes[share.number+i] = share.host.Name
		}
	}
	return nodes
}

// hardestFirst orders the chunks so that an easy one does not take the only
// node that suits a hard one.
func (f *search) hardestFirst(hosts []*Host) []demand {
	if len(f.request.Chunks) == 1 {
		return f.demands
	}
	list, choices := slices.Clone(f.demands), map[int]int{}
	for i := range list {
		for _, host := range hosts {
			if f.room(host, &list[i]) > 0 {
				choices[list[i].number]++
			}
		}
	}
	slices.SortStableFunc(list, func(a, b demand) int {
		return cmp.Or(cmp.Compare(choices[a.number], choices[b.number]), cmp.Compare(b.takes[cpuColumn], a.takes[cpuColumn]))
	})
	return list
}

// serves reports whether the node is one of those for the job's queue.
func (f *search) serves(host *Host) bool {
	if f.inside != nil {
		return f.inside.present().shareOf(host) != nil
	}
	return host.Queue == f.job.Queue || host.Queue == "" && !f.queueHasNodes
}

// free is what the node has left for this job, until the next call. It is nil
// if the job may not use the node at all.
func (f *search) free(host *Host) amounts {
	if !f.Idle && !host.InService() || !f.serves(host) {
		return nil
	}
	free := f.scratch
	if f.Idle {
		copy(free, host.has)
	} else {
		if host.freeAt(f.period.From, f.Now, free); f.SpareCPUs != nil {
			free[cpuColumn] += f.SpareCPUs(host)
		}
		if f.Gone != nil {
			host.giveBack(f.Gone, free)
		}
		if !f.Unbooked {
			host.deductBookings(f.period, f.Now, free)
		}
	}
	if f.inside != nil {
		f.freeInside(host, free)
	}
	if free[seatColumn] < seats(host.ExclusiveFor(f.request.Place)) {
		return nil
	}
	if f.taken != nil {
		free.add(f.taken[host], -1)
	}
	return free
}

// room is how many more of the chunks the node can hold.
func (f *search) room(host *Host, d *demand) int64 {
	// Most nodes of a busy cluster fail this first test.
	if short := d.takes[cpuColumn] - host.FreeCPUs(); short > 0 && f.period.From <= f.Now && !f.Idle && f.Gone == nil && (f.SpareCPUs == nil || f.SpareCPUs(host) < short) {
		return 0
	}
	free := f.free(host)
	if free == nil {
		return 0
	}
	room := int64(math.MaxInt64)
	for column, amount := range d.takes {
		if free[column] < amount && amount > 0 {
			return 0
		} else if amount > 0 {
			room = min(room, free[column]/amount)
		}
	}
	if slices.ContainsFunc(d.properties, func(want pbs.Resource) bool { return !offers(host, want) }) {
		return 0
	}
	switch {
	case f.request.Place.Arrangement != pbs.Scatter:
		return room
	case f.taken[host] != nil:
		return 0
	}
	return 1
}

func (f *search) take(host *Host, d *demand, count int) {
	if f.taken == nil {
		f.taken = map[*Host]amounts{}
	}
	if f.taken[host] == nil {
		f.taken[host] = make(amounts, len(d.takes))
	}
	f.taken[host].add(d.takes, int64(count))
}

// offers reports whether the node has a resource that is not consumed. An
// unset number is 0 and an unset boolean False.
func offers(host *Host, want pbs.Resource) bool {
	have, _ := host.Has.Get(want.Name)
	if want.Name == pbs.ResHost {
		return pbs.SameHost(have.Text, want.Text) || pbs.SameHost(host.Mom, want.Text)
	}
	return have.Satisfies(want.Value)
}

// holds rechecks a placement that was planned against an older state.
func (f *search) holds(nodes []string) bool {
	if len(nodes) != f.request.ChunkCount() || !f.poolsSuffice() {
		return false
	}
	var hosts []*Host
	for i := range f.demands {
		d := &f.demands[i]
		for _, node := range nodes[d.number:][:d.Count] {
			host := f.state.Host(node)
			if host == nil || f.room(host, d) == 0 {
				return false
			}
			if len(nodes) == 1 {
				return true
			}
			if f.taken[host] == nil {
				hosts = append(hosts, host)
			}
			f.take(host, d, 1)
		}
	}
	place := f.request.Place
	if place.Arrangement == pbs.Pack {
		return len(hosts) == 1
	}
	return place.Group == "" || slices.ContainsFunc(groupHosts(hosts, place.Group), func(group []*Host) bool { return len(group) == len(hosts) })
}

// UsableCPUs is how many CPUs are free on the nodes that have room for a chunk of the job.
func (s *State) UsableCPUs(job *pbs.Job, fitting Fitting) (cpus int64) {
	f := s.newSearch(job, fitting)
	for _, host := range f.Hosts {
		var most int64
		for i := 0; i < len(f.demands) && host.offeredCPUs() > 0; i++ {
			most = max(most, min(f.room(host, &f.demands[i]), int64(f.demands[i].Count))*f.demands[i].takes[cpuColumn])
		}
		cpus += most
	}
	return cpus
}
