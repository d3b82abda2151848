package request

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// parseNodes reads SPEC[+SPEC...][#excl|#shared|#PROPERTY].
func (r *resolver) parseNodes(text string) error {
	parts := splitUnquoted(text, '#')
	r.place.usual = "scatter"
	var everywhere []string
	for _, suffix := range parts[1:] {
		if word := strings.ToLower(suffix); word == "excl" || word == "shared" {
			r.place.usual += ":" + word
		} else {
			everywhere = append(everywhere, suffix)
		}
	}
	for _, spec := range splitUnquoted(parts[0], '+') {
		if err := r.parseNodeSpec(append(splitUnquoted(spec, ':'), everywhere...)); err != nil {
			return err
		}
	}
	return nil
}

// parseNodeSpec reads COUNT or HOST, then ppn=N, NAME=VALUE and properties in
// any order.
func (r *resolver) parseNodeSpec(words []string) error {
	var resources pbs.Resources
	count, perNode := "1", r.dialect(resPPN).N
	if isCount(words[0]) {
		count, words = words[0], words[1:]
	} else if node, found := r.nodeName(words[0]); found {
		resources, words = resources.With(pbs.ResHost, pbs.String(node)), words[1:]
	} else if _, known := lookUp(r.Config, words[0]); !known && !strings.Contains(words[0], "=") {
		refusal := unknown(r.Config, words[0], "True", true)
		refusal.Detail = pbs.Excerpt(words[0]) + " names no node (pbsnodes -a lists them); as a property, " + refusal.Detail
		return r.blame(refusal, r.form)
	}
	for _, word := range words {
		name, value, assigned := strings.Cut(word, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		_, hasGPUs := resources.Get(pbs.ResGPUs)
		var err error
		switch {
		case assigned && strings.EqualFold(name, resPPN):
			n, notNumber := strconv.ParseInt(value, 10, 64)
			if notNumber != nil || n < 1 || perNode != 0 && n != perNode {
				return r.malformed("ppn=%s: give one whole number of processors for each node, at least 1", pbs.Excerpt(value))
			}
			perNode = n
		case assigned:
			_, err = r.addToChunk(&resources, name, value)
		case hasGPUs && isGPUMode(word):
		default:
			err = r.addProperty(&resources, word, r.form)
		}
		if err != nil {
			return err
		}
	}
	if cpus, given := resources.Get(pbs.ResCPUs); given && cpus.N < perNode {
		return r.malformed("ppn=%d needs more CPUs than ncpus=%d; give one of them", perNode, cpus.N)
	}
	return r.addChunk(count, withProcesses(resources, perNode))
}

func withProcesses(resources pbs.Resources, perNode int64) pbs.Resources {
	if perNode > 0 {
		resources = withDefault(resources, pbs.ResCPUs, pbs.Long(perNode))
	}
	if perNode > 1 {
		resources = withDefault(resources, pbs.ResMPIProcs, pbs.Long(perNode))
	}
	return resources
}

// isGPUMode reports whether the word is one of Torque's compute modes. They
// change nothing, since the ledger books each GPU for one job at a time.
func isGPUMode(word string) bool {
	return slices.Contains([]string{"default", "shared", "exclusive", "exclusive_process", "exclusive_thread", "reseterr"}, strings.ToLower(word))
}

// addProperty asks for a node property, which is a boolean resource.
func (r *resolver) addProperty(resources *pbs.Resources, word, asked string) error {
	def, known := lookUp(r.Config, word)
	switch {
	case word == "" || isCount(word):
		return r.blame(pbs.ErrBadNodeSpec.Because("%q is no property; write nodes=COUNT[:ppn=N][:gpus=N][:PROPERTY...]", pbs.Excerpt(word)), asked)
	case !known:
		return r.blame(unknown(r.Config, word, "True", true), asked)
	case def.Kind != pbs.KindBool || !def.PerChunk():
		return r.blame(pbs.ErrBadNodeSpec.Because("%s is not a property, which is a boolean resource with flag h; write %[1]s=VALUE", def.Name), asked)
	}
	*resources = resources.With(def.Name, pbs.Bool(true))
	return nil
}

// addFeatures asks for feature=A[:B...] on every node.
func (r *resolver) addFeatures() error {
	var features pbs.Resources
	for _, word := range strings.FieldsFunc(r.dialect(resFeature).Text, func(c rune) bool { return c == ':' || c == ',' }) {
		if err := r.addProperty(&features, strings.TrimSpace(word), resFeature); err != nil {
			return err
		}
	}
	for _, feature := range features {
		if err := r.spread(feature); err != nil {
			return err
		}
	}
	return nil
}

// spreadProcs makes chunks for procs processes, tpn of them to a node if that
// is given, each with mppdepth CPUs.
func (r *resolver) spreadProcs() error {
	processes, depth := r.dialect(resProcs).N, r.dialect(resDepth)
	perChunk := r.dialect(resPerNode).N
	r.place.usual = "scatter"
	if perChunk == 0 {
		perChunk, r.place.usual = 1, "free"
	}
	for _, part := range [][2]int64{{processes / perChunk, perChunk}, {1, processes % perChunk}} {
		count, each := part[0], part[1]
		if count == 0 || each == 0 {
			continue
		}
		resources := pbs.Resources{}.With(pbs.ResMPIProcs, pbs.Long(each)).With(pbs.ResCPUs, pbs.Long(each*cmp.Or(depth.N, 1)))
		if depth.N > 0 {
			resources = resources.With(pbs.ResOMPThreads, depth)
		}
		if err := r.addChunk(strconv.FormatInt(count, 10), resources); err != nil {
			return err
		}
	}
	return nil
}
