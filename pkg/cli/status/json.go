package status

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// kindList is a comma-separated value that JSON shows as an array.
const kindList pbs.Kind = "list"

// jsonListing is -F json. It streams records and keeps their members in order,
// neither of which marshalling a map would do.
type jsonListing struct {
	out *bufio.Writer
	// collection is the member that holds the records, such as "Jobs".
	collection, server string
	now                time.Time
	// depth is 0 until there is something to print, so that a server that
	// cannot be reached leaves no output.
	depth int
	// empty is true while the innermost open object has no member.
	empty bool

	scratch bytes.Buffer
	encoder *json.Encoder
}

func (l *jsonListing) begin() {
	if l.depth > 0 {
		return
	}
	l.encoder = json.NewEncoder(&l.scratch)
	l.encoder.SetEscapeHTML(false)
	l.open()
	l.member("timestamp", pbs.Long(l.now.Unix()))
	l.member("pbs_version", pbs.String(pbs.PBSVersion))
	l.member("pbs_server", pbs.String(l.server))
	l.key(l.collection)
	l.open()
}

func (l *jsonListing) record(name string, attributes []pbs.Attribute) {
	l.begin()
	l.key(name)
	l.open()
	for len(attributes) > 0 {
		var group []pbs.Attribute
		if group, attributes = cutGroup(attributes); group[0].Resource == "" {
			l.member(group[0].Name, group[0].Value)
			continue
		}
		l.key(group[0].Name)
		l.open()
		for _, attribute := range group {
			l.member(attribute.Resource, attribute.Value)
		}
		l.close()
	}
	l.close()
}

func (l *jsonListing) finish() {
	l.begin()
	l.close()
	l.close()
	put(l.out, "\n")
}

func (l *jsonListing) open() {
	put(l.out, "{")
	l.depth, l.empty = l.depth+1, true
}

func (l *jsonListing) close() {
	l.depth--
	if !l.empty {
		put(l.out, "\n", strings.Repeat("\t", l.depth))
	}
	put(l.out, "}")
	l.empty = false
}

func (l *jsonListing) key(name string) {
	if !l.empty {
		put(l.out, ",")
	}
	put(l.out, "\n", strings.Repeat("\t", l.depth))
	l.encode(name)
	put(l.out, ":\t")
	l.empty = false
}

func (l *jsonListing) member(name string, value pbs.Value) {
	l.key(name)
	switch {
	// A number spelt in its own way, such as the umask 022, stays a string.
	case value.Kind == pbs.KindLong && value.Text == strconv.FormatInt(value.N, 10), value.Kind == pbs.KindFloat:
		put(l.out, value.Text)
	case value.Kind == kindList:
		l.encode(strings.FieldsFunc(value.Text, func(r rune) bool { return r == ',' }))
	default:
		l.encode(value.Text)
	}
}

// encode writes a string or a list of strings. JSON allows some characters
// raw that a terminal acts on, so those are escaped too.
func (l *jsonListing) encode(value any) {
	l.scratch.Reset()
	_ = l.encoder.Encode(value) // strings always encode, and a bytes.Buffer takes them
	encoded := strings.TrimSuffix(l.scratch.String(), "\n")
	if !strings.ContainsFunc(encoded, unsafeRune) {
		put(l.out, encoded)
		return
	}
	for _, r := range encoded {
		if unsafeRune(r) {
			fmt.Fprintf(l.out, `\u%04x`, r)
		} else {
			put(l.out, string(r))
		}
	}
}
