// Package script is qmgr's language: it reads statements and writes them back.
// It knows no attribute and talks to no server.
package script

import (
	"strings"
	"unicode"

	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Verb is what a statement does.
type Verb string

// The verbs.
const (
	Create Verb = "create"
	Delete Verb = "delete"
	Set    Verb = "set"
	Unset  Verb = "unset"
	List   Verb = "list"
	Print  Verb = "print"
	Active Verb = "active"
	Import Verb = "import"
	Export Verb = "export"
	Help   Verb = "help"
	Quit   Verb = "quit"
)

// The objects that dumps mention and the server does not have.
const (
	Hook    pbs.ObjectKind = "hook"
	PBSHook pbs.ObjectKind = "pbshook"
)

// Statement is VERB OBJECT [NAME[,NAME...]] [ATTR[.RESOURCE] OP VALUE[, ...]].
type Statement struct {
	Verb   Verb
	Object pbs.ObjectKind
	// Names are as typed: NAME, NAME@SERVER or @SERVER.
	Names []string
	// Settings have the Op Unset after unset, and only names after list and print.
	Settings []pbs.Setting
	// Words is the topic of help, or what follows the name in import and export.
	Words []string
}

// String is text that reads back as the same statement.
func (s Statement) String() string {
	var settings []string
	for _, setting := range s.Settings {
		text := setting.FullName()
		if s.Verb == Create || s.Verb == Set {
			text += " " + strings.TrimSuffix(string(setting.Op), "=") + "= " + quote(string(setting.Value))
		}
		settings = append(settings, text)
	}
	text := string(s.Verb)
	for _, part := range append([]string{string(s.Object), strings.Join(s.Names, ","), strings.Join(settings, ", ")}, s.Words...) {
		if part != "" {
			text += " " + part
		}
	}
	return text
}

// quote joins quoted pieces, as a shell would, for a value that holds both
// kinds of quote, since the language has no escapes.
func quote(value string) string {
	switch {
	case value != "" && value[0] != '=' && !strings.ContainsAny(value, `"',;#\`+curlyQuotes) && !strings.ContainsFunc(value, unicode.IsSpace) && !strings.ContainsFunc(value, jobscript.IsInvisible):
		return value
	case strings.Contains(value, `"`) && !strings.Contains(value, "'"):
		return "'" + value + "'"
	}
	return `"` + strings.ReplaceAll(value, `"`, `"'"'"`) + `"`
}
