package state

import (
	"cmp"
	"math"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Fitting says what a search for nodes may assume.
type Fitting struct {
	// SpareCPUs, if set, adjusts a node's free CPUs: up for those of jobs that
	// could be suspended, down for those that are promised to another job.
	SpareCPUs func(*Host) int64
	// Idle imagines every node in service and without jobs.
	Idle bool
	// Closed names nodes to leave alone.
	Closed map[string]bool
}

// search is one attempt to place a job's chunks.
type search struct {
	Fitting
	state   *State
	job     *pbs.Job
	request *pbs.Request
	// taken is what the chunks placed so far use on each node.
	taken map[*Host]map[string]int64
}

func (s *State) newSearch(job *pbs.Job, fitting Fitting) *search {
	return &search{Fitting: fitting, state: s, job: job, request: job.Spec.Request}
}

// Fit finds a node for each of a job's chunks, first fit. It returns nil if
// there is no room.
func (s *State) Fit(job *pbs.Job, fitting Fitting) []string {
	f := s.newSearch(job, fitting)
	place := f.request.Place
	if place.Arrangement != pbs.Pack && place.Group == "" {
		return f.fill(s.Hosts())
	}
	if place.Arrangement == pbs.Pack {
		for i := range s.Hosts() {
			if nodes := f.fill(s.Hosts()[i : i+1]); nodes != nil {
				return nodes
			}
		}
		return nil
	}
	for _, group := range groupHosts(s.Hosts(), place.Group) {
		if nodes := f.fill(group); nodes != nil {
			return nodes
		}
	}
	return nil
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

// alike is a stretch of equal chunks, the first of which has that number.
type alike struct {
	pbs.Chunk
	number int
}

// stretches splits the first chunk off, since some resources are consumed by it alone.
func stretches(request *pbs.Request) []alike {
	var list []alike
	number := 0
	for _, chunk := range request.Chunks {
		if number == 0 && chunk.Count > 1 {
			list = append(list, alike{pbs.Chunk{Count: 1, Resources: chunk.Resources}, 0})
			chunk.Count, number = chunk.Count-1, 1
		}
		list = append(list, alike{chunk, number})
		number += chunk.Count
	}
	return list
}

// fill places all chunks on some of the hosts, or returns nil.
func (f *search) fill(hosts []*Host) []string {
	f.taken = nil
	if chunks := f.request.Chunks; len(chunks) == 1 && chunks[0].Count == 1 {
		for _, host := range hosts {
			if f.room(host, chunks[0].Resources, 0) > 0 {
				return []string{host.Name}
			}
		}
		return nil
	}
	type share struct {
		host          *Host
		number, count int
	}
	var shares []share
	for _, stretch := range f.hardestFirst(hosts) {
		for _, host := range hosts {
			if count := int(min(f.room(host, stretch.Resources, stretch.number), int64(stretch.Count))); count > 0 {
				f.take(host, stretch.Resources, stretch.number, count)
				shares = append(shares, share{host, stretch.number, count})
				stretch.number, stretch.Count = stretch.number+count, stretch.Count-count
			}
			if stretch.Count == 0 {
				break
			}
		}
		if stretch.Count > 0 {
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
func (f *search) hardestFirst(hosts []*Host) []alike {
	list := stretches(f.request)
	if len(f.request.Chunks) == 1 {
		return list
	}
	choices := map[int]int{}
	for _, stretch := range list {
		for _, host := range hosts {
			if f.room(host, stretch.Resources, stretch.number) > 0 {
				choices[stretch.number]++
			}
		}
	}
	slices.SortStableFunc(list, func(a, b alike) int {
		return cmp.Or(cmp.Compare(choices[a.number], choices[b.number]), cmp.Compare(b.Resources.N(pbs.ResCPUs), a.Resources.N(pbs.ResCPUs)))
	})
	return list
}

// open reports whether the job may use the node at all.
func (f *search) open(host *Host) bool {
	if f.Closed[host.Name] || host.Queue != f.job.Queue && (host.Queue != "" || f.state.hosts.tied[f.job.Queue] > 0) {
		return false
	}
	return f.Idle || host.InService() && !host.Exclusive() && (len(host.jobs) == 0 || !host.ExclusiveFor(f.request.Place))
}

// free is how much of a consumable resource the node has left for this job.
func (f *search) free(host *Host, resource string) int64 {
	free := host.cpus
	if resource != pbs.ResCPUs {
		free = host.Has.N(resource)
	} else if f.SpareCPUs != nil {
		free += f.SpareCPUs(host)
	}
	if !f.Idle {
		free -= host.Used(resource)
	}
	return max(free-f.taken[host][resource], 0)
}

// room is how many more of the chunk the node can hold.
func (f *search) room(host *Host, chunk pbs.Resources, number int) int64 {
	room := int64(math.MaxInt64)
	if cpus := chunk.N(pbs.ResCPUs); cpus > 0 {
		room = f.free(host, pbs.ResCPUs) / cpus
	}
	if room == 0 || !f.open(host) {
		return 0
	}
	if f.request.Place.Arrangement == pbs.Scatter {
		if f.taken[host] != nil {
			return 0
		}
		room = 1
	}
	for _, want := range chunk {
		switch def, _ := f.state.config.Resource(want.Name); {
		case want.Name == pbs.ResCPUs || unchecked(host, want):
		case !def.ConsumedBy(number):
			if !offers(host, want) {
				return 0
			}
		case want.N > 0:
			room = min(room, f.free(host, want.Name)/want.N)
		}
	}
	return room
}

func (f *search) take(host *Host, chunk pbs.Resources, number, count int) {
	if f.taken == nil {
		f.taken = map[*Host]map[string]int64{}
	}
	if f.taken[host] == nil {
		f.taken[host] = map[string]int64{}
	}
	for _, resource := range chunk {
		if def, _ := f.state.config.Resource(resource.Name); def.ConsumedBy(number) {
			f.taken[host][resource.Name] += int64(count) * resource.N
		}
	}
}

// unchecked reports whether a chunk's resource asks nothing of the node.
// Virtual memory counts only where a site has said how much a node has.
func unchecked(host *Host, want pbs.Resource) bool {
	if want.Name == pbs.ResVMem {
		_, limited := host.Has.Get(pbs.ResVMem)
		return !limited
	}
	return want.Name == pbs.ResMPIProcs || want.Name == pbs.ResOMPThreads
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
	if len(nodes) != f.request.ChunkCount() {
		return false
	}
	var hosts []*Host
	for number, chunk := range f.request.EachChunk() {
		host := f.state.Host(nodes[number])
		if host == nil || f.room(host, chunk, number) == 0 {
			return false
		}
		if len(nodes) == 1 {
			return true
		}
		if f.taken[host] == nil {
			hosts = append(hosts, host)
		}
		f.take(host, chunk, number, 1)
	}
	place := f.request.Place
	if place.Arrangement == pbs.Pack {
		return len(hosts) == 1
	}
	return place.Group == "" || slices.ContainsFunc(groupHosts(hosts, place.Group), func(group []*Host) bool { return len(group) == len(hosts) })
}
