package request

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// placement is a place value that is being read.
type placement struct {
	pbs.Place
	// usual is what the job's form implies when it gives no place.
	usual string
	// arrangement and sharing are the words given so far.
	arrangement, sharing string
}

// makePlace reads [ARRANGEMENT][:SHARING][:group=RES], in any order.
func (r *resolver) makePlace() error {
	given, set := r.wide.Get(pbs.ResPlace)
	if !set && r.form != resProcs && !r.has(pbs.ResNodes) {
		given, _ = r.setting(defaults, pbs.ResPlace)
	}
	words := splitUnquoted(cmp.Or(given.Text, r.place.usual), ':')
	for i, word := range words {
		var err error
		if words[i], err = r.addPlaceWord(word); err != nil {
			return err
		}
	}
	exclusive, err := r.wantsWholeNodes()
	if exclusive && r.place.Shared {
		return r.illegal(NodeAccess, "whole nodes (-n) contradict shared ones; ask for one or the other")
	}
	if exclusive && !r.place.Exclusive {
		r.place.Exclusive, words = true, append(words, "excl")
	}
	r.wide = r.wide.With(pbs.ResPlace, pbs.String(strings.Join(words, ":")))
	return err
}

// addPlaceWord returns the word's proper spelling.
func (r *resolver) addPlaceWord(typed string) (string, error) {
	p, word := &r.place, strings.ToLower(typed)
	var earlier string
	switch key, group, _ := strings.Cut(typed, "="); {
	case slices.Contains([]string{"free", "pack", "scatter", "vscatter"}, word):
		earlier, p.arrangement = p.arrangement, word
		if word != "free" {
			p.Arrangement = pbs.Arrangement(strings.TrimPrefix(word, "v"))
		}
	case slices.Contains([]string{"shared", "excl", "exclhost"}, word):
		earlier, p.sharing = p.sharing, word
		p.Shared, p.Exclusive = word == "shared", word != "shared"
	case strings.EqualFold(strings.TrimSpace(key), "group"):
		def, known := lookUp(r.Config, strings.TrimSpace(group))
		if !known && group != "" {
			return "", r.blame(unknown(r.Config, group, "name", true), pbs.ResPlace)
		}
		if !def.PerChunk() || def.Kind != pbs.KindString && def.Kind != pbs.KindStringArray {
			return "", r.illegal(pbs.ResPlace, "%s: group by a string resource that nodes have (flag h)", pbs.Excerpt(typed))
		}
		if p.Group != "" {
			earlier = "group=" + p.Group
		}
		p.Group, word = def.Name, "group="+def.Name
	default:
		return "", r.illegal(pbs.ResPlace, "%q: write [free|pack|scatter|vscatter][:shared|excl|exclhost][:group=RESOURCE]", pbs.Excerpt(typed))
	}
	if earlier != "" && earlier != word {
		return "", r.illegal(pbs.ResPlace, "%s contradicts %s; give one", word, earlier)
	}
	return word, nil
}

func (r *resolver) wantsWholeNodes() (bool, error) {
	policy, _ := r.wide.Get(NodeAccess)
	switch word := strings.ToLower(policy.Text); {
	case word == WholeNodes || word == "singletask":
		return true, nil
	case word == "shared" || r.dialect(NodeAccess).Text == "":
		return false, nil
	}
	return false, r.illegal(NodeAccess, "%q is not supported; write %s or shared", pbs.Excerpt(policy.Text), WholeNodes)
}

// checkPlaceable refuses named hosts that no cluster could reconcile with the
// arrangement.
func (r *resolver) checkPlaceable() error {
	if r.place.Arrangement == pbs.Free {
		return nil
	}
	for _, key := range []string{pbs.ResHost, pbs.ResVnode} {
		chunksOn, last := map[string]int{}, ""
		for _, chunk := range r.chunks {
			host, named := chunk.Resources.Get(key)
			if !named {
				continue
			}
			chunksOn[host.Text] += chunk.Count
			if r.place.Arrangement == pbs.Scatter && chunksOn[host.Text] > 1 {
				return r.illegal(key, "each chunk needs a host of its own (place=scatter), but several ask for %s=%s; make them one chunk", key, pbs.Excerpt(host.Text))
			}
			if r.place.Arrangement == pbs.Pack && len(chunksOn) > 1 {
				return r.illegal(key, "place=pack needs one host, but the chunks ask for %s and %s; write place=free", pbs.Excerpt(last), pbs.Excerpt(host.Text))
			}
			last = host.Text
		}
	}
	return nil
}
