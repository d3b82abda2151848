package request

import (
	"errors"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// splitUnquoted splits at a separator that is outside quotes, and trims blanks.
func splitUnquoted(text string, separator byte) []string {
	var parts []string
	var quote byte
	start := 0
	for i := range len(text) {
		switch c := text[i]; {
		case c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && c == separator:
			parts, start = append(parts, strings.TrimSpace(text[start:i])), i+1
		}
	}
	return append(parts, strings.TrimSpace(text[start:]))
}

func unquote(text string) (string, error) {
	if len(text) >= 2 && (text[0] == '"' || text[0] == '\'') && text[len(text)-1] == text[0] {
		return text[1 : len(text)-1], nil
	}
	if strings.ContainsAny(text, `"'=,`) {
		return "", errors.New("separate a chunk's resources with colons, and quote a whole value that holds one of + : = ,")
	}
	return text, nil
}

// isCount reports whether a chunk's first word is meant as its number.
func isCount(word string) bool { return strings.Trim(word, "-.0123456789") == "" }

// addChunk counts in a chunk of select or nodes.
func (r *resolver) addChunk(count string, resources pbs.Resources) error {
	n, err := strconv.Atoi(count)
	if err != nil || n < 1 || n > pbs.MaxChunks-r.count {
		return r.malformed("%q is no number of chunks: each needs at least 1, and all together at most %d", pbs.Excerpt(count), pbs.MaxChunks)
	}
	r.chunks, r.count = append(r.chunks, pbs.Chunk{Count: n, Resources: resources}), r.count+n
	return nil
}

// malformed is a mistake in the syntax of the form that gives the chunks.
func (r *resolver) malformed(format string, args ...any) error {
	if r.form == pbs.ResNodes {
		return r.blame(pbs.ErrBadNodeSpec.Because(format, args...), r.form)
	}
	return r.illegal(r.form, format, args...)
}

// parseSelect reads [N:]RES=VAL[:RES=VAL...][+...]. The listing keeps it as
// typed, but for blanks and the spelling of names.
func (r *resolver) parseSelect(text string) error {
	var shown []string
	for _, chunk := range splitUnquoted(text, '+') {
		words, count, first := splitUnquoted(chunk, ':'), "1", 0
		if isCount(words[0]) {
			count, first = words[0], 1
		}
		var resources pbs.Resources
		for i := first; i < len(words); i++ {
			name, value, assigned := strings.Cut(words[i], "=")
			if def, _ := lookUp(r.Config, words[i]); !assigned && def.Kind != pbs.KindBool {
				return r.malformed("%q in %q: write [COUNT:]NAME=VALUE[:NAME=VALUE...], such as 2:ncpus=4:mem=8gb", pbs.Excerpt(words[i]), pbs.Excerpt(chunk))
			} else if !assigned {
				value = "True"
			}
			value = strings.TrimSpace(value)
			name, err := r.addToChunk(&resources, strings.TrimSpace(name), value)
			if err != nil {
				return err
			}
			words[i] = name + "=" + value
		}
		if err := r.addChunk(count, resources); err != nil {
			return err
		}
		shown = append(shown, strings.Join(words, ":"))
	}
	r.wide, r.place.usual = r.wide.With(pbs.ResSelect, pbs.String(strings.Join(shown, "+"))), "free"
	return nil
}

// addToChunk reads one NAME=VALUE of a chunk, and returns the proper name.
func (r *resolver) addToChunk(resources *pbs.Resources, name, text string) (string, error) {
	def, known := lookUp(r.Config, name)
	_, twice := resources.Get(def.Name)
	switch {
	case name == "":
		return "", r.malformed("a name is missing before =%s", pbs.Excerpt(text))
	case !known:
		return "", r.blame(unknown(r.Config, name, text, true), r.form)
	case def.Name == resPPN && !def.PerChunk():
		return "", r.blame(pbs.ErrNotChunkResource.Because("write ncpus=%s:mpiprocs=%[1]s", pbs.Excerpt(text)).On(def.Name), r.form)
	case !def.PerChunk():
		return "", r.blame(pbs.ErrNotChunkResource.Because("it applies to the whole job; put a comma before it, not a colon").On(def.Name), r.form)
	case twice:
		return "", r.blame(pbs.ErrDuplicateResource.Because("give it once in each chunk").On(def.Name), r.form)
	}
	bare, err := unquote(text)
	if err != nil {
		return "", r.malformed("%s=%s: %v", def.Name, pbs.Excerpt(text), err)
	}
	value, err := r.parseValue(def, bare)
	if err != nil {
		return "", r.illegal(r.form, "%v", err)
	}
	*resources = resources.With(def.Name, value)
	return def.Name, nil
}

// formatSelect spells the chunks that another form gave, in PBS's order.
func (r *resolver) formatSelect() string {
	var chunks []string
	for _, chunk := range r.chunks {
		resources, words := chunk.Resources, []string{strconv.Itoa(chunk.Count)}
		if cpus, has := resources.Get(pbs.ResCPUs); has && r.form != "" {
			resources, words = resources.Without(pbs.ResCPUs), append(words, pbs.ResCPUs+"="+cpus.Text)
		}
		for _, resource := range resources {
			if strings.ContainsAny(resource.Text, "+:=, ") {
				resource.Text = `"` + resource.Text + `"`
			}
			words = append(words, resource.Name+"="+resource.Text)
		}
		chunks = append(chunks, strings.Join(words, ":"))
	}
	return strings.Join(chunks, "+")
}
