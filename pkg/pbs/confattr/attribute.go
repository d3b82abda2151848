// Package confattr declares the attributes that qmgr sets on the server, the
// scheduler, queues, nodes and resources, and maps them to package pbs's types.
//
// The state machine calls it, so everything here is deterministic and never
// modifies its inputs: an edit works on a shallow copy and replaces each slice
// that it changes.
package confattr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// attribute is the one declaration of a name on objects of type T.
type attribute[T any] struct {
	name string
	role pbs.Role
	field[T]
}

// field is how an attribute is read and written.
type field[T any] struct {
	// dotted fields are written NAME.RESOURCE.
	dotted bool
	// read gives nothing for an unset attribute, and leaves Name to the caller.
	// It is nil for another spelling of something that is listed elsewhere.
	read func(*T) []pbs.Attribute
	// entries, if set, splits a value into parts that are each printed with "=",
	// or after the first with later.
	entries func(text string) []string
	later   pbs.Op
	// write may return a plain error, which says how to write a good value.
	write func(*edit, *T, pbs.Setting) error
}

// object is all that is known about one kind of object.
type object[T any] struct {
	kind       pbs.ObjectKind
	attributes []attribute[T]
	// readOnly holds names, separated by blanks.
	readOnly string
	dropped  []dropped
}

// edit is one directive in progress.
type edit struct {
	config *pbs.Config
	notes  []string
}

// NotePrefix starts each note about a setting that is understood but not stored.
const NotePrefix = "not carried over: "

func (e *edit) drop(name, reason string) {
	e.notes = append(e.notes, NotePrefix+name+": "+reason)
}

func (o object[T]) find(name string) *attribute[T] {
	for i := range o.attributes {
		if strings.EqualFold(o.attributes[i].name, name) {
			return &o.attributes[i]
		}
	}
	return nil
}

func (o object[T]) apply(e *edit, target *T, settings []pbs.Setting) error {
	const maxSettings = 200
	if len(settings) > maxSettings {
		return pbs.ErrInvalidRequest.Because("%d attributes, but a directive may set at most %d: split it", len(settings), maxSettings)
	}
	for _, setting := range settings {
		setting.Value = pbs.Text(strings.TrimSpace(string(setting.Value)))
		if setting.Op == pbs.Assign && setting.Value == "" {
			setting.Op = pbs.Unset
		}
		if err := o.applyOne(e, target, setting); err != nil {
			refusal, ok := errors.AsType[*pbs.Error](err)
			if !ok {
				refusal = pbs.ErrBadValue.Because("%s = %.200q: %v", setting.FullName(), setting.Value, err)
			}
			return refusal.For(setting.FullName())
		}
	}
	return nil
}

func (o object[T]) applyOne(e *edit, target *T, setting pbs.Setting) error {
	if !isPlainText(setting.FullName()) {
		return pbs.ErrUnknownAttribute.Because("%.100q is no attribute name", setting.FullName())
	}
	known := o.find(setting.Name)
	switch {
	case known == nil:
		return o.unlisted(e, setting)
	case !slices.Contains([]pbs.Op{pbs.Assign, pbs.Add, pbs.Subtract, pbs.Unset}, setting.Op):
		return pbs.ErrInvalidRequest.Because("%q is no operator: use =, += or -=", setting.Op)
	case !isPlainText(string(setting.Value)):
		return errors.New("write one line of UTF-8 text without control characters")
	case !known.dotted && setting.Resource != "":
		return pbs.ErrUnknownAttribute.Because("%s takes no resource: leave out .%s", known.name, setting.Resource)
	case known.dotted && setting.Resource == "" && setting.Op != pbs.Unset:
		return pbs.ErrUnknownResource.Because("%s needs a resource, as in %[1]s.ncpus", known.name)
	}
	setting.Name = known.name
	return known.write(e, target, setting)
}

// unlisted deals with a name that cannot be stored.
func (o object[T]) unlisted(e *edit, setting pbs.Setting) error {
	name := strings.ToLower(setting.Name)
	if slices.Contains(strings.Fields(o.readOnly), name) {
		return pbs.ErrReadOnly.Because("%s is read-only", setting.FullName())
	}
	if reason := reasonFor(o.dropped, name); reason != "" {
		if setting.Op != pbs.Unset {
			e.drop(setting.FullName(), reason)
		}
		return nil
	}
	return o.unknown(setting.Name, o.names())
}

func (o object[T]) checkListed(name string) *pbs.Error {
	listed := slices.Concat(o.names(), strings.Fields(o.readOnly))
	if lower := strings.ToLower(name); o.find(name) != nil || slices.Contains(listed, lower) || reasonFor(o.dropped, lower) != "" {
		return nil
	}
	return o.unknown(name, listed)
}

// unknown suggests one of the names that would have served.
func (o object[T]) unknown(name string, usable []string) *pbs.Error {
	if owner := ownerOf(name); owner != "" {
		return pbs.ErrUnknownAttribute.Because("%s belongs to the %s, not the %s", name, owner, o.kind)
	}
	return pbs.ErrUnknownAttribute.Because("a %s has no attribute %s; the nearest is %s", o.kind, pbs.Excerpt(name), pbs.Nearest(name, usable))
}

func (o object[T]) names() []string {
	var names []string
	for _, known := range o.attributes {
		names = append(names, known.name)
	}
	return names
}

func (o object[T]) roleNeeded(settings []pbs.Setting) pbs.Role {
	role := pbs.OperatorRole
	for _, setting := range settings {
		if known := o.find(setting.Name); known != nil {
			role = max(role, known.role)
		}
	}
	return role
}

func (a attribute[T]) list(target *T) []pbs.Attribute {
	if a.read == nil {
		return nil
	}
	lines := a.read(target)
	for i := range lines {
		lines[i].Name = a.name
	}
	return lines
}

func (o object[T]) list(target *T) []pbs.Attribute {
	var lines []pbs.Attribute
	for _, known := range o.attributes {
		lines = append(lines, known.list(target)...)
	}
	return lines
}

// settings rebuilds the target: a list is one "=" and then "+=" for each member.
func (o object[T]) settings(target *T) []pbs.Setting {
	var settings []pbs.Setting
	for _, known := range o.attributes {
		for _, line := range known.list(target) {
			parts, later := []string{line.Text}, known.later
			if known.entries != nil {
				parts = known.entries(line.Text)
			} else if line.Kind == pbs.KindStringArray {
				parts, later = line.Words(), pbs.Add
			}
			op := pbs.Assign
			for _, part := range parts {
				settings = append(settings, pbs.Setting{Name: line.Name, Resource: line.Resource, Op: op, Value: pbs.Text(part)})
				op = later
			}
		}
	}
	return settings
}

// within declares the attributes of a part for the whole that holds it.
func within[Whole, Part any](part func(*Whole) *Part, attributes []attribute[Part]) []attribute[Whole] {
	var lifted []attribute[Whole]
	for _, inner := range attributes {
		outer := field[Whole]{dotted: inner.dotted, entries: inner.entries, later: inner.later}
		outer.write = func(e *edit, whole *Whole, setting pbs.Setting) error { return inner.write(e, part(whole), setting) }
		if inner.read != nil {
			outer.read = func(whole *Whole) []pbs.Attribute { return inner.read(part(whole)) }
		}
		lifted = append(lifted, attribute[Whole]{inner.name, inner.role, outer})
	}
	return lifted
}

// isPlainText keeps out what could not be listed or printed as one line.
func isPlainText(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' })
}

// checkName allows letters, digits and the extra characters, after a first letter.
func checkName(name, extra string, longest int) error {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	if name == "" || len(name) > longest || !strings.Contains(letters, name[:1]) || strings.Trim(name, letters+"0123456789"+extra) != "" {
		return fmt.Errorf("start with a letter and use at most %d letters, digits and any of %q", longest, extra)
	}
	return nil
}
