package sim

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// inferred are the resources whose amounts are taken from where jobs ran.
var inferred = [...]pbs.ResourceDef{
	{Name: pbs.ResCPUs, Kind: pbs.KindLong}, {Name: pbs.ResMem, Kind: pbs.KindSize}, {Name: pbs.ResGPUs, Kind: pbs.KindLong},
}

// Places in inferred.
const (
	ofCPUs = iota
	ofMemory
)

// holding has an amount of each inferred resource.
type holding [len(inferred)]int64

func (h *holding) add(other holding, sign int64) {
	for i, amount := range other {
		h[i] += sign * amount
	}
}

// heldChunk is what one chunk of a job held on the real machine.
type heldChunk struct {
	host string
	holding
}

// chunks says where a job ran. It is empty for one that never did.
func (r *record) chunks() []heldChunk {
	if r.text("exec_vnode") != "" {
		return r.vnodeChunks()
	}
	return r.hostChunks()
}

// vnodeChunks reads (VNODE:NAME=AMOUNT...[+VNODE...])+(...). The vnodes of one
// host, which are named HOST[N], count as one node.
func (r *record) vnodeChunks() (chunks []heldChunk) {
	for part := range strings.SplitSeq(r.text("exec_vnode"), "+") {
		vnode, amounts, _ := strings.Cut(strings.Trim(part, "()"), ":")
		if host, _, _ := strings.Cut(vnode, "["); strings.HasPrefix(part, "(") || len(chunks) == 0 {
			chunks = append(chunks, heldChunk{host: host})
		}
		for word := range strings.SplitSeq(amounts, ":") {
			name, text, _ := strings.Cut(word, "=")
			if at := inferredPlace(name); at >= 0 {
				value, err := pbs.ParseValue(inferred[at].Kind, text)
				if err != nil || value.N < 0 {
					r.fail("exec_vnode", "correct "+pbs.Excerpt(word))
				}
				chunks[len(chunks)-1].holding[at] += value.N
			}
		}
	}
	return chunks
}

func inferredPlace(name string) int {
	return slices.IndexFunc(inferred[:], func(def pbs.ResourceDef) bool { return def.Name == name })
}

// hostChunks reads Torque's HOST/0+HOST/1 and HOST/0-3,8, as a chunk for each
// host. The job's memory is shared out by CPUs.
func (r *record) hostChunks() (chunks []heldChunk) {
	var total int64
	for part := range strings.FieldsFuncSeq(r.text("exec_host"), func(r rune) bool { return r == '+' }) {
		host, slots, _ := strings.Cut(part, "/")
		cpus, ok := countSlots(slots)
		if !ok {
			r.fail("exec_host", "write HOST/INDEX for each CPU, with + between")
		}
		if len(chunks) == 0 || chunks[len(chunks)-1].host != host {
			chunks = append(chunks, heldChunk{host: host})
		}
		chunks[len(chunks)-1].holding[ofCPUs] += cpus
		total += cpus
	}
	perCPU := r.size("Resource_List.pmem")
	if whole := r.size("Resource_List.mem"); whole > 0 {
		perCPU = whole / max(total, 1) &^ 1023
	}
	for i := range chunks {
		chunks[i].holding[ofMemory] = perCPU * chunks[i].holding[ofCPUs]
	}
	return chunks
}

func countSlots(slots string) (count int64, ok bool) {
	if _, times, starred := strings.Cut(slots, "*"); starred {
		count, err := strconv.ParseUint(times, 10, 20)
		return int64(count), err == nil
	}
	indices, err := pbs.ParseIndices(slots)
	return int64(indices.Count()), err == nil
}

func (r *record) size(name string) int64 {
	value, err := pbs.ParseValue(pbs.KindSize, cmp.Or(r.text(name), "0"))
	if err != nil {
		r.fail(name, "write a size such as 4gb")
	}
	return value.N
}

// asked is the job's select, place and walltime, and its job-wide resources that
// are the site's own.
func (r *record) asked(chunks []heldChunk) []pbs.Ask {
	asked := []pbs.Ask{{Name: pbs.ResSelect, Value: completeSelect(r.text("Resource_List.select"), chunks)}}
	for _, pair := range r.pairs {
		name, listed := strings.CutPrefix(pair.Name, "Resource_List.")
		if !listed {
			continue
		}
		_, builtin := new(pbs.Config).Resource(name)
		if !builtin && !slices.Contains(torqueWords, name) || name == pbs.ResPlace || name == pbs.ResWalltime && r.duration(pair.Name) > 0 {
			asked = append(asked, pbs.Ask{Name: name, Value: pair.Value})
		}
	}
	return asked
}

// torqueWords say again what exec_host does.
var torqueWords = []string{"neednodes", "procs"}

// completeSelect adds to select what the site's defaults gave the chunks, which
// only the place where they ran shows. Without a select, it makes one from there.
func completeSelect(typed string, held []heldChunk) string {
	var parts []string
	if typed == "" {
		for first, next := 0, 1; first < len(held); next++ {
			if next == len(held) || held[next].holding != held[first].holding {
				parts, first = append(parts, completeChunk(strconv.Itoa(next-first), held[first].holding)), next
			}
		}
		return strings.Join(parts, "+")
	}
	number := 0
	for chunk := range strings.SplitSeq(typed, "+") {
		first, _, _ := strings.Cut(chunk, ":")
		count, err := strconv.ParseUint(first, 10, 31)
		if err != nil {
			count = 1
		}
		if number < len(held) {
			chunk = completeChunk(chunk, held[number].holding)
		}
		parts, number = append(parts, chunk), number+int(count)
	}
	if number != len(held) {
		// The job gave nodes back, so the chunks cannot be matched.
		return typed
	}
	return strings.Join(parts, "+")
}

func completeChunk(chunk string, held holding) string {
	for i, def := range inferred {
		if held[i] > 0 && !strings.Contains(":"+strings.ToLower(chunk), ":"+def.Name+"=") {
			chunk += ":" + def.Name + "=" + pbs.Amount(def.Kind, held[i]).Text
		}
	}
	return chunk
}

// peaks has, by node, the changes in what jobs held.
type peaks map[string]*nodeUse

type nodeUse struct {
	changes []useChange
	// largest covers jobs that started and ended within one second.
	largest holding
}

type useChange struct {
	at pbs.Time
	by holding
}

func (u *nodeUse) hold(period pbs.Period, amounts holding, sign int64) {
	from, to := useChange{at: period.From}, useChange{at: period.To}
	from.by.add(amounts, sign)
	to.by.add(amounts, -sign)
	u.changes = append(u.changes, from, to)
}

// add notes a run. While it was suspended, it held all but its CPUs.
func (p peaks) add(chunks []heldChunk, run pbs.Period, pauses []pbs.Period) {
	byHost := map[string]holding{}
	for _, chunk := range chunks {
		sum := byHost[chunk.host]
		sum.add(chunk.holding, +1)
		byHost[chunk.host] = sum
	}
	for host, held := range byHost {
		if p[host] == nil {
			p[strings.Clone(host)] = &nodeUse{}
		}
		use := p[host]
		use.largest = largerOf(use.largest, held)
		use.hold(run, held, +1)
		for _, pause := range pauses {
			use.hold(pause, holding{ofCPUs: held[ofCPUs]}, -1)
		}
	}
}

func largerOf(a, b holding) holding {
	for i := range a {
		a[i] = max(a[i], b[i])
	}
	return a
}

func (u *nodeUse) peak() holding {
	slices.SortFunc(u.changes, func(a, b useChange) int { return cmp.Compare(a.at, b.at) })
	peak, held := u.largest, holding{}
	for i, change := range u.changes {
		if held.add(change.by, +1); i+1 == len(u.changes) || u.changes[i+1].at != change.at {
			peak = largerOf(peak, held)
		}
	}
	return peak
}

// machine gives each node the most that it was seen to hold. One on which no job
// booked memory gets as much as the largest.
func (p peaks) machine() Machine {
	byHost, largest := map[string]holding{}, holding{}
	for host, use := range p {
		byHost[host] = use.peak()
		largest = largerOf(largest, byHost[host])
	}
	machine := Machine{Source: "inferred from the most that jobs held of each node at once; --nodes or --qmgr gives the real sizes"}
	for _, host := range slices.Sorted(maps.Keys(p)) {
		node, peak := Node{Name: host}, byHost[host]
		peak[ofMemory] = cmp.Or(peak[ofMemory], largest[ofMemory])
		for i, amount := range peak {
			if amount > 0 {
				node.Has = node.Has.With(inferred[i].Name, pbs.Amount(inferred[i].Kind, amount))
			}
		}
		machine.Nodes = append(machine.Nodes, node)
	}
	return machine
}
