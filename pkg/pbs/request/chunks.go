package request

import (
	"slices"
	"strconv"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// maxProcesses bounds the lines of a job's node file.
	maxProcesses = 10_000_000
	// maxTotal leaves room to add up the totals of a great many jobs' counts,
	// and is for sizes 64 PiB.
	maxTotal = 1 << 56
)

// product is a times b for amounts that are not negative, or more than
// maxTotal if that would be.
func product(a, b int64) int64 {
	if b != 0 && a > maxTotal/b {
		return maxTotal + 1
	}
	return a * b
}

func withDefault(resources pbs.Resources, name string, value pbs.Value) pbs.Resources {
	if _, has := resources.Get(name); has {
		return resources
	}
	return resources.With(name, value)
}

func (r *resolver) anyChunkHas(name string) bool {
	return slices.ContainsFunc(r.chunks, func(chunk pbs.Chunk) bool {
		_, has := chunk.Resources.Get(name)
		return has
	})
}

// addsUp reports whether a job's amount of the resource is the sum over its chunks.
func addsUp(def pbs.ResourceDef) bool {
	return def.Name == pbs.ResMPIProcs || def.PerChunk() && def.Kind.Numeric() && def.ConsumedBy(1)
}

// total is the sum over all chunks, or more than maxTotal.
func (r *resolver) total(name string) int64 {
	var sum int64
	for _, chunk := range r.chunks {
		sum = min(sum+product(chunk.Resources.N(name), int64(chunk.Count)), maxTotal+1)
	}
	return sum
}

// fillChunks completes the chunks, from what was asked for outside them and
// then from the defaults.
func (r *resolver) fillChunks() error {
	for _, resource := range r.loose {
		if err := r.spread(resource); err != nil {
			return err
		}
		r.wide = r.wide.With(resource.Name, resource.Value)
	}
	if r.form != pbs.ResSelect {
		r.reserveProcessMemory()
		r.spreadDefaults()
	}
	for i := range r.chunks {
		r.chunks[i].Resources = withDefault(r.chunks[i].Resources, pbs.ResCPUs, pbs.Long(r.neededCPUs(r.chunks[i].Resources)))
	}
	if r.form != pbs.ResSelect {
		r.wide = r.wide.With(pbs.ResSelect, pbs.String(r.formatSelect()))
	}
	for _, resource := range r.settings(chunkDefaults) {
		r.giveEach(resource.Name, resource.Value)
	}
	r.spreadDefaults()
	return nil
}

// neededCPUs is ncpus for a chunk that does not say: the default, but at
// least one for each thread of each process.
func (r *resolver) neededCPUs(chunk pbs.Resources) int64 {
	usual := int64(1)
	if value, set := r.setting(chunkDefaults, pbs.ResCPUs); set && r.form != pbs.ResNodes {
		usual = value.N
	}
	processes, threads := chunk.N(pbs.ResMPIProcs), chunk.N(pbs.ResOMPThreads)
	return max(usual, processes, threads, product(processes, threads))
}

// giveEach sets a resource in the chunks that lack it.
func (r *resolver) giveEach(name string, value pbs.Value) {
	for i := range r.chunks {
		r.chunks[i].Resources = withDefault(r.chunks[i].Resources, name, value)
	}
}

// share is one chunk's part of a job-wide amount, rounded up.
func (r *resolver) share(whole pbs.Value) pbs.Value {
	if r.count == 1 {
		return whole
	}
	part := pbs.Amount(whole.Kind, whole.N/int64(r.count)+min(whole.N%int64(r.count), 1))
	if whole.Kind == pbs.KindSize {
		kilobytes := pbs.Kilobytes(part.N)
		part.N, part.Text = kilobytes<<10, strconv.FormatInt(kilobytes, 10)+"KB"
	}
	return part
}

// spread puts a resource that was asked for outside the chunks into them: an
// amount is divided evenly, and anything else holds for each.
func (r *resolver) spread(resource pbs.Resource) error {
	name, value := resource.Name, resource.Value
	if def, _ := r.Config.Resource(name); !addsUp(def) {
		for _, chunk := range r.chunks {
			if own, has := chunk.Resources.Get(name); has && own.Text != value.Text {
				return r.illegal(name, "%s=%s contradicts %[1]s=%[3]s in %s; give one", name, pbs.Excerpt(value.Text), pbs.Excerpt(own.Text), r.form)
			}
		}
		r.giveEach(name, value)
		return nil
	}
	switch {
	case r.anyChunkHas(name) && r.total(name) != value.N:
		return r.illegal(name, "%s=%s is for the whole job, but %s makes it %s; give one", name, value.Text, r.form, pbs.Amount(value.Kind, r.total(name)).Text)
	case r.anyChunkHas(name):
	case value.Kind == pbs.KindLong && value.N%int64(r.count) != 0:
		return r.illegal(name, "%s=%s cannot be divided evenly among %d chunks; write select=%[3]d:%[1]s=N", name, value.Text, r.count)
	default:
		r.giveEach(name, r.share(value))
	}
	return nil
}

// reserveProcessMemory books pmem for each CPU, as Torque's schedulers do. The
// site's default pmem counts too, unless it has a default for mem itself.
func (r *resolver) reserveProcessMemory() {
	each, given := r.wide.Get(pbs.ResProcMem)
	if !given && !r.isSet(defaults, pbs.ResMem) && !r.isSet(chunkDefaults, pbs.ResMem) {
		each, given = r.setting(defaults, pbs.ResProcMem)
	}
	if !given || r.anyChunkHas(pbs.ResMem) {
		return
	}
	for i, chunk := range r.chunks {
		cpus, has := chunk.Resources.Get(pbs.ResCPUs)
		if !has {
			cpus.N = r.neededCPUs(chunk.Resources)
			if usual, applies := r.defaultCPUs(); applies {
				cpus = usual
			}
		}
		r.chunks[i].Resources = chunk.Resources.With(pbs.ResMem, pbs.Amount(pbs.KindSize, product(each.N, max(cpus.N, 1))))
	}
}

// defaultCPUs is resources_default.ncpus, which is only for a job that has said
// nothing about chunks or processes.
func (r *resolver) defaultCPUs() (cpus pbs.Value, applies bool) {
	cpus, set := r.setting(defaults, pbs.ResCPUs)
	return cpus, set && r.form == "" && !r.anyChunkHas(pbs.ResMPIProcs) && !r.anyChunkHas(pbs.ResOMPThreads)
}

// spreadDefaults gives the chunks each resources_default that none of them has.
func (r *resolver) spreadDefaults() {
	_, cpusApply := r.defaultCPUs()
	for _, resource := range r.settings(defaults) {
		def, _ := r.Config.Resource(resource.Name)
		switch {
		case !def.PerChunk() || r.anyChunkHas(def.Name):
		case def.Name == pbs.ResCPUs && !cpusApply:
		case addsUp(def):
			r.giveEach(def.Name, r.share(resource.Value))
			if def.Kind == pbs.KindSize {
				r.wide = r.wide.With(def.Name, resource.Value)
			}
		default:
			r.giveEach(def.Name, resource.Value)
		}
	}
}

// addTotals completes Resource_List. An amount that was divided among the
// chunks stays as it was given, so that rounding cannot push it over a limit.
func (r *resolver) addTotals() error {
	r.wide = r.wide.With(pbs.ResNodeCount, pbs.Long(int64(r.count)))
	for _, def := range append(slices.Clip(pbs.BuiltinResources), r.Config.Resources...) {
		if !def.PerChunk() {
			continue
		}
		first, inFirst := r.chunks[0].Resources.Get(def.Name)
		if inFirst && def.Kind.Numeric() && def.ConsumedBy(0) && !addsUp(def) {
			r.wide = withDefault(r.wide, def.Name, first)
		}
		if !addsUp(def) || !r.anyChunkHas(def.Name) {
			continue
		}
		total, most := pbs.Amount(def.Kind, r.total(def.Name)), int64(maxTotal)
		if def.Name == pbs.ResMPIProcs {
			most = maxProcesses
		}
		if total.N > most {
			return r.illegal(def.Name, "the job's total is more than %s, the most that one job can ask for", pbs.Amount(def.Kind, most).Text)
		}
		if r.count == 1 {
			total = first
		}
		r.wide = withDefault(r.wide, def.Name, total)
	}
	return nil
}
