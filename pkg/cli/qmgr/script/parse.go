package script

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const curlyQuotes = "“”‘’„"

// parser holds the text of one statement that is still to be read.
type parser struct{ rest string }

func parse(text string) (Statement, error) {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		return Statement{}, fmt.Errorf("%.80q is not plain text: save the file as UTF-8, without control characters", text)
	}
	p := &parser{rest: text}
	var s Statement
	word := p.field()
	if s.Verb = verbOf(word); s.Verb == "" {
		return Statement{}, fmt.Errorf("%s: %s", "Illegal operation", pbs.Excerpt(word))
	}
	var err error
	switch s.Verb {
	case Help:
		s.Words, err = p.words()
	case Quit:
	default:
		err = p.operands(&s)
	}
	if p.skipBlanks(); err == nil && p.rest != "" {
		err = p.unexpected("the end of the directive")
	}
	if err != nil {
		return Statement{}, err
	}
	return s, nil
}

// abbreviated finds the first of the words that starts with the typed one.
func abbreviated[S ~string](typed string, words ...S) S {
	for _, word := range words {
		if typed != "" && strings.HasPrefix(string(word), strings.ToLower(typed)) {
			return word
		}
	}
	return ""
}

func verbOf(word string) Verb {
	switch strings.ToLower(word) {
	case "?":
		return Help
	case "exit", "exi":
		return Quit
	case "e", "ex":
		return ""
	}
	return abbreviated(word, Create, Delete, Set, Unset, List, Print, Active, Import, Export, Help, Quit)
}

// ObjectOf is the kind of object that a word, its plural or its start stands
// for, or "".
func ObjectOf(word string) pbs.ObjectKind {
	plural := abbreviated(word, "servers", "scheds", "queues", "nodes", "resources", "hooks", "pbshooks", "vnodes", "schedulers", "peers")
	switch plural {
	case "vnodes":
		return pbs.NodeObject
	case "schedulers":
		return pbs.SchedObject
	}
	return pbs.ObjectKind(strings.TrimSuffix(plural, "s"))
}

func (p *parser) operands(s *Statement) (err error) {
	word := p.field()
	if s.Object = ObjectOf(word); s.Object == "" {
		return fmt.Errorf("%s: %q: write server, sched, queue, node, resource or peer after %s", "Illegal object type", pbs.Excerpt(word), s.Verb)
	}
	if !p.atSetting() || s.Verb != Create && s.Verb != Set {
		if s.Names, err = p.list(); err != nil {
			return err
		}
	}
	switch s.Verb {
	case Create, Set:
		err = p.settings(s)
	case Unset, List, Print:
		err = p.attributes(s)
	case Import, Export:
		if s.Object != Hook && s.Object != PBSHook || len(s.Names) != 1 {
			return fmt.Errorf("%s is for one hook: to load a dump, run qmgr < FILE", s.Verb)
		}
		s.Words, err = p.words()
	}
	return err
}

func (p *parser) skipBlanks() { p.rest = strings.TrimLeftFunc(p.rest, unicode.IsSpace) }

// take skips blanks, and reads up to a blank or one of the stops.
func (p *parser) take(stops string) string {
	p.skipBlanks()
	end := strings.IndexFunc(p.rest, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(stops, r) })
	if end < 0 {
		end = len(p.rest)
	}
	word := p.rest[:end]
	p.rest = p.rest[end:]
	return word
}

func (p *parser) field() string { return p.take("") }

const (
	neverInWords = `"'#\;` + curlyQuotes
	neverInNames = neverInWords + ",="
)

func (p *parser) accept(text string) (found bool) {
	p.skipBlanks()
	p.rest, found = strings.CutPrefix(p.rest, text)
	return found
}

func (p *parser) words() (words []string, err error) {
	for p.skipBlanks(); p.rest != ""; p.skipBlanks() {
		word := p.take(neverInWords)
		if word == "" {
			return nil, p.unexpected("a plain word")
		}
		words = append(words, word)
	}
	return words, nil
}

// list reads names with commas between them, or nothing at the end of the text.
func (p *parser) list() (names []string, err error) {
	if p.skipBlanks(); p.rest == "" {
		return nil, nil
	}
	for more := true; more; more = p.accept(",") {
		name := p.take(neverInNames)
		if name == "" {
			return nil, p.unexpected("a name")
		}
		names = append(names, name)
	}
	return names, nil
}

func settingNamed(name string) (setting pbs.Setting, ok bool) {
	attribute, resource, dotted := strings.Cut(name, ".")
	first, _ := utf8.DecodeRuneInString(attribute)
	return pbs.Setting{Name: attribute, Resource: resource}, unicode.IsLetter(first) && (!dotted || resource != "")
}

// attributes reads the names after unset, list and print. A lone list after
// unset is the attributes, of the server or the active objects.
func (p *parser) attributes(s *Statement) error {
	names, err := p.list()
	if err != nil {
		return err
	}
	if names == nil && s.Verb == Unset {
		if names, s.Names = s.Names, nil; names == nil {
			return p.unexpected("the attribute to unset")
		}
	}
	for _, name := range names {
		setting, ok := settingNamed(name)
		if !ok {
			return fmt.Errorf("%s: %q is no attribute name", syntaxError, pbs.Excerpt(name))
		}
		if s.Verb == Unset {
			setting.Op = pbs.Unset
		}
		s.Settings = append(s.Settings, setting)
	}
	return nil
}

// assignment reads ATTR[.RESOURCE] OP.
func (p *parser) assignment() (setting pbs.Setting, ok bool) {
	name, op := p.take(neverInNames+"+[:/"), pbs.Assign
	switch {
	case strings.HasSuffix(name, "-") && strings.HasPrefix(p.rest, "="):
		name, op, ok = strings.TrimSuffix(name, "-"), pbs.Subtract, p.accept("=")
	case p.accept("+="):
		op, ok = pbs.Add, true
	case p.accept("-="):
		op, ok = pbs.Subtract, true
	default:
		ok = p.accept("=")
	}
	setting, named := settingNamed(name)
	setting.Op = op
	return setting, ok && named
}

func (p *parser) atSetting() bool {
	ahead := *p
	_, ok := ahead.assignment()
	return ok
}

func (p *parser) settings(s *Statement) error {
	if p.skipBlanks(); p.rest == "" && s.Verb == Create {
		return nil
	}
	for {
		if !p.atSetting() {
			return p.unexpected("ATTRIBUTE = VALUE")
		}
		setting, _ := p.assignment()
		value, err := p.value()
		if err != nil {
			return fmt.Errorf("%s: %s: %w", syntaxError, pbs.Excerpt(setting.FullName()), err)
		}
		setting.Value = pbs.Text(value)
		s.Settings = append(s.Settings, setting)
		if p.skipBlanks(); p.rest == "" {
			return nil
		}
		if p.accept(","); !p.atSetting() {
			return p.unexpected("another ATTRIBUTE = VALUE, or quotes round a value that holds blanks or commas,")
		}
	}
}

// value reads quoted and bare pieces up to a blank, or a comma that ends it.
func (p *parser) value() (string, error) {
	if p.skipBlanks(); p.rest == "" || p.rest[0] == ',' {
		return "", errors.New("the value is missing: give one, or use unset")
	}
	if p.rest[0] == '=' {
		return "", errors.New("write a single =, or quote a value that starts with one")
	}
	var value strings.Builder
	for p.rest != "" {
		r, size := utf8.DecodeRuneInString(p.rest)
		switch {
		case r == '"' || r == '\'':
			quoted, rest, closed := strings.Cut(p.rest[1:], string(r))
			if !closed {
				return "", fmt.Errorf("the quote %c is not closed", r)
			}
			value.WriteString(quoted)
			p.rest = rest
			continue
		case strings.ContainsRune(curlyQuotes, r):
			return "", fmt.Errorf(`%c is a typographic quote: write " or '`, r)
		case unicode.IsSpace(r), r == ',' && !p.listGoesOn():
			return value.String(), nil
		}
		value.WriteRune(r)
		if p.rest = p.rest[size:]; r == ',' {
			p.skipBlanks()
		}
	}
	return value.String(), nil
}

// listGoesOn reports whether the comma ahead lies within an unquoted list. A
// word after a blank might be an attribute whose value was forgotten.
func (p *parser) listGoesOn() bool {
	ahead := parser{rest: p.rest[1:]}
	glued := len(ahead.rest)
	ahead.skipBlanks()
	first, _ := utf8.DecodeRuneInString(ahead.rest)
	return ahead.rest != "" && first != ',' && !ahead.atSetting() && (len(ahead.rest) == glued || !unicode.IsLetter(first))
}

const syntaxError = "Syntax error"

func (p *parser) unexpected(wanted string) error {
	found := "the end of the directive"
	if p.skipBlanks(); p.rest != "" {
		found = strconv.Quote(pbs.Excerpt(p.rest))
	}
	return fmt.Errorf("%s: expected %s but found %s", syntaxError, wanted, found)
}
