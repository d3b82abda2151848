package state

import (
	"cmp"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// speeds is derived from the nodes' records. Benchmarks are compared between
// models of processor, never between nodes, so the noise of a measurement cannot
// make equal machines look unequal.
type speeds struct {
	// These count nodes.
	processors map[pbs.Processor]int
	kinds      map[speedKind]int
	onMachine  map[string]int
	loaded     map[string]int

	// ofModel is relative to the commonest model.
	ofModel map[string]pbs.Speed
	unequal bool
	// version changes whenever a node's speed or the list of nodes may have.
	version uint64
}

// speedKind is all that a node's own speed depends on.
type speedKind struct {
	declared, proven pbs.Speed
	model            string
}

// speedFacts is what speeds takes from a record.
type speedFacts struct {
	present        bool
	kind           speedKind
	processor      pbs.Processor
	machine        string
	load, priority int
}

func speedKindOf(node *pbs.Node) speedKind {
	return speedKind{node.Speed, node.Pace.Proven, node.Condition.Processor.Model}
}

func speedFactsOf(node *pbs.Node) speedFacts {
	if node == nil {
		return speedFacts{}
	}
	return speedFacts{true, speedKindOf(node), node.Condition.Processor, node.Mom, node.Condition.Load, node.Priority}
}

func countIn[K comparable](counts map[K]int, key K, sign int) {
	if counts[key] += sign; counts[key] == 0 {
		delete(counts, key)
	}
}

func (sp *speeds) swap(old, node *pbs.Node) {
	before, after := speedFactsOf(old), speedFactsOf(node)
	if before == after {
		return
	}
	if sp.kinds == nil {
		sp.processors, sp.kinds, sp.onMachine, sp.loaded = map[pbs.Processor]int{}, map[speedKind]int{}, map[string]int{}, map[string]int{}
	}
	sp.count(before, -1)
	sp.count(after, +1)
	if sp.version++; before.processor != after.processor {
		sp.compareModels()
	}
	sp.unequal = sp.differ()
}

func (sp *speeds) count(facts speedFacts, sign int) {
	if !facts.present {
		return
	}
	countIn(sp.kinds, facts.kind, sign)
	countIn(sp.onMachine, facts.machine, sign)
	if facts.processor.Score > 0 {
		countIn(sp.processors, facts.processor, sign)
	}
	if facts.load > 0 {
		countIn(sp.loaded, facts.machine, sign)
	}
}

// compareModels goes by each model's best score, since noise only ever lowers one.
func (sp *speeds) compareModels() {
	best, nodes := map[string]int64{}, map[string]int{}
	for processor, count := range sp.processors {
		best[processor.Model] = max(best[processor.Model], processor.Score)
		nodes[processor.Model] += count
	}
	if sp.ofModel = map[string]pbs.Speed{}; len(best) == 0 {
		return
	}
	commonest := slices.MaxFunc(slices.Sorted(maps.Keys(best)), func(a, b string) int { return nodes[a] - nodes[b] })
	for model, score := range best {
		sp.ofModel[model] = pbs.Ratio(score, best[commonest]).Beyond(predict.SpeedNoise)
	}
}

func (sp *speeds) differ() bool {
	var first pbs.Speed
	for kind := range sp.kinds {
		if first = cmp.Or(first, sp.of(kind)); sp.of(kind) != first {
			return true
		}
	}
	for machine := range sp.loaded {
		if sp.onMachine[machine] == 1 && len(sp.onMachine) > 1 {
			return true
		}
	}
	return false
}

func (sp *speeds) of(kind speedKind) pbs.Speed {
	if kind.declared != 0 {
		return kind.declared
	}
	return cmp.Or(sp.ofModel[kind.model], pbs.OrdinarySpeed).Times(cmp.Or(kind.proven, pbs.OrdinarySpeed))
}

// EqualNodes reports whether no node is known to be faster than another.
func (s *State) EqualNodes() bool { return !s.calendar.speeds.unequal }

// SpeedsVersion changes whenever SpeedNow or Hosts may have.
func (s *State) SpeedsVersion() uint64 { return s.calendar.speeds.version }

// Speed is a node's speed as declared, or else as measured.
func (s *State) Speed(host *Host) pbs.Speed { return s.calendar.speeds.of(speedKindOf(host.Node)) }

// SpeedNow allows for the forecast of outside load.
func (s *State) SpeedNow(host *Host) pbs.Speed {
	return s.Speed(host).Times(pbs.Ratio(100, 100+int64(s.outsideLoad(host))))
}

// outsideLoad is 0 for nodes that share a machine, since they see each other's jobs as such.
func (s *State) outsideLoad(host *Host) int {
	if host.Condition.Load > 0 && s.calendar.speeds.onMachine[host.Mom] == 1 {
		return host.Condition.Load
	}
	return 0
}

func (s *State) measuredSpeed(host *Host) pbs.Speed {
	if speed := s.Speed(host); host.Speed == 0 && speed != pbs.OrdinarySpeed {
		return speed
	}
	return 0
}

func (s *State) speedOfNode(name string) pbs.Speed {
	if host := s.Host(name); host != nil {
		return s.Speed(host)
	}
	return pbs.OrdinarySpeed
}

// RunTimes is how long a job is expected to run on each node. It holds until the
// state changes.
type RunTimes struct {
	// Work is the time on an ordinary node, from history. Without any, Known is
	// false and Work is the walltime, or 0. A caller with a better idea may change it.
	Work     pbs.Duration
	Known    bool
	Likeness predict.Likeness
	// Affinities has the nodes on which this very program has been timed.
	Affinities []predict.Affinity

	state    *State
	walltime pbs.Duration
}

// RunTimesOf reads the owner's history once, for any number of nodes.
func (s *State) RunTimesOf(job *pbs.Job) RunTimes {
	key, history := predict.KeyOf(job.Spec), s.RunsOf(job.Spec.User())
	times := RunTimes{state: s, walltime: key.Walltime, Affinities: s.AffinitiesOf(job)}
	times.Work, times.Likeness, times.Known = history.Work(key, func(node string) pbs.Speed { return s.speedOfNode(node).Times(times.affinity(node)) })
	if !times.Known {
		times.Work = key.Walltime
	}
	return times
}

// AffinitiesOf is RunTimesOf(job).Affinities, at less cost.
func (s *State) AffinitiesOf(job *pbs.Job) []predict.Affinity {
	if !repeatable(job) {
		return nil
	}
	return s.RunsOf(job.Spec.User()).Affinities(predict.KeyOf(job.Spec), s.speedOfNode)
}

// repeatable reports whether a job's time says anything about its node. Subjobs
// look alike but do different work, and a job from a log has no program.
func repeatable(job *pbs.Job) bool {
	return job.Spec.HasProgram() && job.Array == nil && !job.ID.IsSubjob() && job.Spec.Request.ChunkCount() == 1
}

func (t *RunTimes) affinity(node string) pbs.Speed {
	for _, affinity := range t.Affinities {
		if affinity.Node == node {
			return affinity.Speed
		}
	}
	return pbs.OrdinarySpeed
}

// SpeedOn is how fast the job would run on a node now.
func (t *RunTimes) SpeedOn(host *Host) pbs.Speed {
	return t.state.SpeedNow(host).Times(t.affinity(host.Name))
}

// On is the job's time on a node, never more than its walltime. On several
// nodes, it takes as long as on the slowest.
func (t *RunTimes) On(host *Host) pbs.Duration {
	time := t.SpeedOn(host).Takes(t.Work)
	if t.walltime > 0 {
		return min(time, t.walltime)
	}
	return time
}

// pace learns about a node from a run that has just gone into history.
func (s *State) pace(job *pbs.Job) {
	host := s.Host(job.Run.Node())
	if host == nil || host.Speed != 0 || s.outsideLoad(host) > 0 || !repeatable(job) || !job.Succeeded() {
		return
	}
	// Leaving out what runs have proven keeps the comparisons from feeding on themselves.
	seen, compared := s.RunsOf(job.Spec.User()).Compare(func(name string) pbs.Speed {
		if other := s.Host(name); other != nil {
			return s.calendar.speeds.of(speedKind{declared: other.Speed, model: other.Condition.Processor.Model})
		}
		return pbs.OrdinarySpeed
	})
	if compared {
		node := edit(host.Node)
		node.Pace = predict.Paced(node.Pace, seen)
		s.putNode(node.Name, node)
	}
}
