package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Survey is a copy of what descriptors are made of. Taking it is quick, and
// the rest, which looks at every queued job, needs no access to the state.
type Survey struct {
	config *pbs.Config
	// hosts have only their records.
	hosts  []*Host
	stocks []*stock
	pools  []pbs.Descriptor
	queued []*pbs.Job
	tied   map[string]bool
	// choices has the hosts, by their indices, that suit each kind of chunk.
	choices map[string]*choice
	// effort counts the looks at nodes.
	effort int
}

// surveyEffort bounds the work for jobs that are unlike each other. Beyond it,
// a job is compared only with the total that is available.
const surveyEffort = 20_000_000

// stock is one resource on the nodes.
type stock struct {
	pbs.Descriptor
	def pbs.ResourceDef
	// free goes with Survey.hosts, and is unlimited where it is not checked.
	free      []int64
	unchecked bool
}

type choice struct {
	hosts []int32
	// chunks remembers how many chunks of a size the hosts can hold.
	chunks map[chunkSize]int64
}

type chunkSize struct {
	stock   *stock
	amount  int64
	scatter bool
}

// Survey looks at the resources for which wanted is true.
func (s *State) Survey(wanted func(pbs.ResourceDef) bool) *Survey {
	v := &Survey{config: s.config, tied: map[string]bool{}, choices: map[string]*choice{}, queued: make([]*pbs.Job, 0, s.Records())}
	for _, host := range s.Hosts() {
		v.hosts, v.tied[host.Queue] = append(v.hosts, &Host{Node: host.Node, Has: host.Has}), true
	}
	for _, def := range slices.Concat(pbs.BuiltinResources, s.config.Resources) {
		if !def.Pooled() || !wanted(def) {
			continue
		}
		if column := s.calendar.columns.find(def.Name); column >= 0 {
			v.stocks = append(v.stocks, s.stockOf(def, column))
		}
		v.addPool(s, def, "", &s.config.Server.Rules)
		for _, queue := range s.config.Queues {
			v.addPool(s, def, queue.Name, &queue.Rules)
		}
	}
	v.queued = slices.AppendSeq(v.queued, s.JobsFrom(pbs.JobID{}))
	return v
}

func (s *State) stockOf(def pbs.ResourceDef, column int) *stock {
	k := &stock{Descriptor: pbs.Descriptor{Name: def.Name, Kind: def.Kind}, def: def, free: make([]int64, len(s.Hosts()))}
	for at, host := range s.Hosts() {
		open := host.InService() && !host.Exclusive()
		if host.has[column] == unlimited {
			if open {
				k.free[at], k.unchecked = unlimited, true
			}
			continue
		}
		has, used := host.Has.N(def.Name), host.Used(def.Name)
		if k.Total, k.InUse = k.Total+has, k.InUse+used; open && has > used {
			k.free[at], k.Available, k.Nodes = has-used, k.Available+has-used, k.Nodes+1
		}
	}
	return k
}

func (v *Survey) addPool(s *State, def pbs.ResourceDef, queue string, rules *pbs.Rules) {
	if size, set := rules.Available.Get(def.Name); set {
		used := s.meters.sums[gauge{queue: queue, kind: pbs.LimitRunning, resource: def.Name, entity: pbs.Everyone, pool: true}][pbs.All]
		v.pools = append(v.pools, pbs.Descriptor{
			Name: def.Name, Kind: def.Kind, Pool: true, Queue: queue, Total: size.N, InUse: used, Available: max(size.N-used, 0),
		})
	}
}

// Descriptors ends the survey, and counts only the jobs for which visible is true.
func (v *Survey) Descriptors(visible func(*pbs.Job) bool) []pbs.Descriptor {
	executes := map[string]bool{}
	for _, queue := range v.config.Queues {
		executes[queue.Name] = queue.Type == pbs.ExecutionQueue
	}
	for _, job := range v.queued {
		if (job.State == pbs.Queued || job.State == pbs.Begun) && executes[job.Queue] && visible(job) {
			v.weigh(job)
		}
	}
	var all []pbs.Descriptor
	for _, k := range v.stocks {
		for at, free := range k.free {
			if free > 0 && free != unlimited {
				k.Roomiest = append(k.Roomiest, pbs.Portion{Name: v.hosts[at].Name, Amount: free})
			}
		}
		slices.SortStableFunc(k.Roomiest, func(a, b pbs.Portion) int { return cmp.Compare(b.Amount, a.Amount) })
		k.Roomiest = k.Roomiest[:min(len(k.Roomiest), pbs.MaxPortions)]
		all = append(all, k.Descriptor)
	}
	all = append(all, v.pools...)
	slices.SortStableFunc(all, func(a, b pbs.Descriptor) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (v *Survey) weigh(job *pbs.Job) {
	list := job.Spec.Request.List
	for _, k := range v.stocks {
		if amount := list.N(k.Name); amount > 0 && v.lacks(job, k, amount) {
			v.block(&k.Descriptor, job, amount)
		}
	}
	for at := range v.pools {
		if pool := &v.pools[at]; pool.Queue == "" || pool.Queue == job.Queue {
			if amount := list.N(pool.Name); amount > pool.Available {
				v.block(pool, job, amount)
			}
		}
	}
}

func (v *Survey) block(d *pbs.Descriptor, job *pbs.Job, amount int64) {
	count := int(weight(job, pbs.LimitWaiting))
	if d.Blocked += count; count > 0 && len(d.FirstBlocked) < pbs.MaxPortions {
		d.FirstBlocked = append(d.FirstBlocked, pbs.Portion{Name: job.ID.At(v.config.Name), Amount: amount})
	}
}

// lacks reports whether this resource alone keeps a job off the nodes that suit it.
func (v *Survey) lacks(job *pbs.Job, k *stock, total int64) bool {
	request, everywhere := job.Spec.Request, k.def.ConsumedBy(1)
	if everywhere && !k.unchecked && total > k.Available {
		return true
	}
	for at, chunk := range request.Chunks {
		size, count := chunkSize{k, chunk.Resources.N(k.Name), request.Place.Arrangement == pbs.Scatter}, int64(chunk.Count)
		switch {
		case size.amount <= 0 || !everywhere && at > 0:
			continue
		case !everywhere:
			count = 1
		case request.Place.Arrangement == pbs.Pack:
			size.amount, count = total, 1
		}
		if room, known := v.room(job.Queue, chunk.Resources, size); known && room < count {
			return true
		}
	}
	return false
}

// room is how many chunks the nodes that suit them can hold, as far as one
// resource goes. It is unknown if none suits, as the resource is then not to blame.
func (v *Survey) room(queue string, chunk pbs.Resources, size chunkSize) (room int64, known bool) {
	suited := v.choiceFor(queue, chunk)
	if suited == nil || len(suited.hosts) == 0 {
		return 0, false
	}
	if room, known = suited.chunks[size]; known || v.effort > surveyEffort {
		return room, known
	}
	most := int64(1 << 32)
	if size.scatter {
		most = 1
	}
	for _, at := range suited.hosts {
		room += min(size.stock.free[at]/size.amount, most)
	}
	suited.chunks[size], v.effort = room, v.effort+len(suited.hosts)
	return room, true
}

func isProperty(want pbs.Resource) bool { return !want.Kind.Numeric() }

func (v *Survey) choiceFor(queue string, chunk pbs.Resources) *choice {
	if !v.tied[queue] {
		queue = ""
	}
	key := append(make([]byte, 0, 128), queue...)
	for _, want := range chunk {
		if isProperty(want) {
			key = append(append(append(append(key, 0), want.Name...), 0), want.Text...)
		}
	}
	if suited := v.choices[string(key)]; suited != nil || v.effort > surveyEffort {
		return suited
	}
	suited := &choice{chunks: map[chunkSize]int64{}}
	for at, host := range v.hosts {
		if host.Queue == queue && !slices.ContainsFunc(chunk, func(want pbs.Resource) bool { return isProperty(want) && !offers(host, want) }) {
			suited.hosts = append(suited.hosts, int32(at))
		}
	}
	const looksPerMatch = 10
	v.choices[string(key)], v.effort = suited, v.effort+looksPerMatch*len(v.hosts)
	return suited
}
