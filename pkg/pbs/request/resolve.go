// Package request turns what a job asked for with -l, in PBS's or Torque's
// dialect, into chunks, totals and a placement, and holds them to the queue's
// and the server's limits.
//
// It runs inside the state machine, so it uses no clock, I/O or map order.
package request

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Context is where a job is to wait.
type Context struct {
	Config *pbs.Config
	Queue  *pbs.Queue
	// IsNode reports whether a node has that name.
	IsNode func(string) bool
}

// resolver is a request on its way from words to chunks.
type resolver struct {
	Context
	// wide has the job-wide values and the words of dialect; loose has the
	// per-chunk resources that were asked for outside any chunk.
	wide, loose pbs.Resources
	// typed has each ask's name as the job spelt it, by its proper name.
	typed pbs.Resources
	// form is the resource that gave the chunks: select, nodes, procs, or none.
	form   string
	chunks []pbs.Chunk
	// count is the number of chunks, repeats included.
	count int
	place placement
}

// Resolve works out what a job needs. It refuses, with a *pbs.Error, what is
// malformed, beyond the limits or certain to fail.
func Resolve(asked []pbs.Ask, context Context) (*pbs.Request, error) {
	r := &resolver{Context: context}
	for _, ask := range asked {
		if err := r.read(ask); err != nil {
			return nil, err
		}
	}
	for _, step := range []func() error{
		r.checkForms, r.makeChunks, r.addFeatures, r.fillChunks, r.makePlace, r.checkPlaceable,
		r.addTotals, r.fitWalltime, r.addDefaults, r.checkLimits,
	} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return &pbs.Request{List: r.wide, Chunks: r.chunks, Place: r.place.Place}, nil
}

func (r *resolver) read(ask pbs.Ask) error {
	def, known := lookUp(r.Config, ask.Name)
	if !known {
		return unknown(r.Config, ask.Name, ask.Value, false).On(listName(ask.Name)).For(listName(ask.Name))
	}
	if earlier, twice := r.typed.Get(def.Name); twice {
		return pbs.ErrBadValue.Because("%s and %s mean the same; give one", earlier.Text, ask.Name).On(listName(ask.Name)).For(listName(ask.Name))
	}
	r.typed = r.typed.With(def.Name, pbs.String(ask.Name))
	if def.Name == pbs.ResNodeCount {
		return r.illegal(def.Name, "it is the number of chunks; write select=%s", pbs.Excerpt(ask.Value))
	}
	value, err := r.parseValue(def, ask.Value)
	switch {
	case err != nil:
		return r.illegal(def.Name, "%v", err)
	case def.PerChunk():
		r.loose = r.loose.With(def.Name, value)
	default:
		r.wide = r.wide.With(def.Name, value)
	}
	return nil
}

func (r *resolver) has(name string) bool {
	_, asked := r.typed.Get(name)
	return asked
}

func listName(resource string) string { return "Resource_List." + pbs.Excerpt(resource) }

// blame names the ask that a resource's value came from, so that qsub can
// point to its line.
func (r *resolver) blame(refusal *pbs.Error, resource string) error {
	typed, asked := r.typed.Get(resource)
	if def, _ := r.Config.Resource(resource); !asked && (def.PerChunk() || resource == pbs.ResNodeCount) {
		typed, _ = r.typed.Get(r.form)
	}
	return refusal.For(listName(cmp.Or(typed.Text, resource)))
}

func (r *resolver) illegal(resource, format string, args ...any) error {
	return r.blame(pbs.ErrBadValue.Because(format, args...).On(listName(resource)), resource)
}

// checkForms refuses a mixture of select with the older ways to ask.
func (r *resolver) checkForms() error {
	for _, old := range []string{pbs.ResNodes, resProcs} {
		if r.has(old) && (r.has(pbs.ResSelect) || r.has(pbs.ResPlace)) {
			return r.blame(pbs.ErrNodesWithSelect.Because("write select=COUNT:ncpus=N in its stead, in the script too").On(old), old)
		}
	}
	if len(r.loose) > 0 && (r.has(pbs.ResSelect) || r.has(pbs.ResPlace)) {
		first := r.loose[0]
		return r.blame(pbs.ErrMixedSelect.Because("put it in the chunk, as in select=1:%s=%s", first.Name, pbs.Excerpt(first.Text)).On(first.Name), first.Name)
	}
	if r.has(pbs.ResPlace) && !r.has(pbs.ResSelect) {
		return r.blame(pbs.ErrPlaceNeedsSelect.Because("add -l select=1"), pbs.ResPlace)
	}
	if r.has(pbs.ResNodes) && r.has(resProcs) {
		return r.illegal(resProcs, "give nodes or procs, not both; nodes=2:ppn=4 is eight processors on two nodes")
	}
	for _, pair := range [][2]string{{resPerNode, resProcs}, {resDepth, resProcs}, {resPPN, pbs.ResNodes}} {
		if r.dialect(pair[0]).N > 0 && !r.has(pair[1]) {
			return r.illegal(pair[0], "it has a meaning only beside %s=COUNT", pair[1])
		}
	}
	return nil
}

// dialect is the value of a word of Torque's, unless the site has taken the
// word for a resource of its own.
func (r *resolver) dialect(name string) pbs.Value {
	if _, own := r.Config.Resource(name); own {
		return pbs.Value{}
	}
	value, _ := r.wide.Get(name)
	return value
}

func (r *resolver) makeChunks() error {
	r.addDefaultForm()
	if text, given := r.wide.Get(pbs.ResSelect); given {
		r.form = pbs.ResSelect
		return r.parseSelect(text.Text)
	}
	if text, given := r.wide.Get(pbs.ResNodes); given {
		r.form = pbs.ResNodes
		return r.parseNodes(text.Text)
	}
	if r.dialect(resProcs).N > 0 {
		r.form = resProcs
		return r.spreadProcs()
	}
	r.chunks, r.count, r.place.usual = []pbs.Chunk{{Count: 1}}, 1, "pack"
	return nil
}

// addDefaultForm gives a job the site's default select or nodes, unless it
// has said something that they could contradict.
func (r *resolver) addDefaultForm() {
	if r.has(pbs.ResSelect) || r.has(pbs.ResNodes) || r.has(resProcs) {
		return
	}
	if text, set := r.setting(defaults, pbs.ResSelect); set && len(r.loose) == 0 {
		r.wide = r.wide.With(pbs.ResSelect, text)
	} else if text, set := r.setting(defaults, pbs.ResNodes); set && !slices.ContainsFunc(r.loose, func(have pbs.Resource) bool { return have.Kind != pbs.KindSize }) {
		r.wide = r.wide.With(pbs.ResNodes, text)
	}
}

// CheckRights refuses resources that only operators and managers may ask for.
func CheckRights(settings []pbs.Setting, config *pbs.Config, role pbs.Role) error {
	if role >= pbs.OperatorRole {
		return nil
	}
	for _, setting := range settings {
		if !strings.EqualFold(setting.Name, "Resource_List") {
			continue
		}
		value := strings.TrimSpace(string(setting.Value))
		for _, name := range namesIn(setting.Resource, value) {
			if def, _ := lookUp(config, name); def.Restricted() {
				return pbs.ErrReadOnly.Because("only operators and managers may ask for %s", def.Name).On(listName(def.Name)).For(setting.FullName())
			}
		}
		if strings.EqualFold(setting.Resource, pbs.ResNice) && strings.HasPrefix(value, "-") {
			return pbs.ErrReadOnly.Because("only operators and managers may ask for a nice value below 0").On(listName(pbs.ResNice)).For(setting.FullName())
		}
	}
	return nil
}

// namesIn is every word of an ask that could be read as a resource's name.
func namesIn(resource, value string) []string {
	names := []string{resource}
	if slices.Contains([]string{pbs.ResSelect, pbs.ResNodes, resFeature}, strings.ToLower(resource)) {
		for _, part := range strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(":+#,|", r) }) {
			name, _, _ := strings.Cut(part, "=")
			names = append(names, strings.TrimSpace(name))
		}
	}
	return names
}
