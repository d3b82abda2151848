package status

import (
	"bufio"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// A listing prints every attribute of jobs, queues, servers or nodes.
type listing interface {
	record(name string, attributes []pbs.Attribute)
	// finish is called only if the listing is complete.
	finish()
}

// The values of -F.
const (
	formatJSON = "json"
	formatDSV  = "dsv"
)

// format is the flags -F and -D.
type format struct {
	name, separator string
}

func (f *format) declare(flags *pflag.FlagSet) {
	flags.StringVarP(&f.name, "format", "F", "", "print in this `FORMAT`: json, or dsv (one line each)")
	flags.StringVarP(&f.separator, "delimiter", "D", "|", "with -F dsv, the `SEPARATOR`")
}

func (f *format) check(flags *pflag.FlagSet) error {
	f.name = strings.ToLower(f.name)
	switch {
	case flags.Changed("format") && f.name != formatJSON && f.name != formatDSV:
		return cli.Usagef("illegal -F value %q: write json or dsv", f.name)
	case flags.Changed("delimiter") && f.name != formatDSV:
		return conflict("-D needs -F dsv")
	case f.separator == "" || strings.Contains(f.separator, `\`):
		return cli.Usagef("illegal -D value %q: give at least one character, and no backslash", f.separator)
	}
	return nil
}

func conflict(why string) error { return cli.UsageError("conflicting options. " + why) }

// cutGroup splits off the first attribute, with all its members if it has
// dotted names. Listings keep those together.
func cutGroup(attributes []pbs.Attribute) (group, rest []pbs.Attribute) {
	end := 1
	for end < len(attributes) && attributes[0].Resource != "" && attributes[end].Name == attributes[0].Name {
		end++
	}
	return attributes[:end], attributes[end:]
}

// joinVariables turns the attributes of Variable_List, one for each variable,
// into the single one that text shows.
func joinVariables(attributes []pbs.Attribute) []pbs.Attribute {
	first := slices.IndexFunc(attributes, func(a pbs.Attribute) bool { return a.Name == jobattr.VariableList })
	if first < 0 {
		return attributes
	}
	var variables []string
	group, rest := cutGroup(attributes[first:])
	for _, member := range group {
		variable := strings.ReplaceAll(member.Resource+"="+member.Text, `\`, `\\`)
		variables = append(variables, strings.ReplaceAll(variable, ",", `\,`))
	}
	joined := pbs.Attribute{Name: jobattr.VariableList, Value: pbs.String(strings.Join(variables, ","))}
	return slices.Concat(attributes[:first], []pbs.Attribute{joined}, rest)
}

// textListing is the layout of qstat -f.
type textListing struct {
	out *bufio.Writer
	// heading comes before each name, and indent before each attribute.
	heading, indent string
	wrap            bool
}

func (l *textListing) record(name string, attributes []pbs.Attribute) {
	put(l.out, l.heading, printable(name), "\n")
	for _, attribute := range joinVariables(attributes) {
		label, value := l.indent+attribute.FullName()+" = ", defuse(printable(attribute.Text))
		put(l.out, label)
		if l.wrap {
			writeWrapped(l.out, value, len(label))
		} else {
			put(l.out, value)
		}
		put(l.out, "\n")
	}
	put(l.out, "\n")
}

func (*textListing) finish() {}

// defuse keeps a value from passing for a job's id or state with Nextflow,
// which looks for these words anywhere in a line.
func defuse(value string) string {
	value = strings.ReplaceAll(value, "Job Id:", `Job\x20Id:`)
	return strings.ReplaceAll(value, "job_state =", `job_state\x20=`)
}

// writeWrapped breaks lines where OpenPBS does, which counts no commas and
// takes a tab for 8 or 9 columns. Unlike OpenPBS it never ends a value with a
// line that holds only a tab.
func writeWrapped(out *bufio.Writer, value string, column int) {
	const limit, tab, lineBreak = 78, 8, "\n\t"
	first := true
	for more := true; more; first = false {
		var piece string
		piece, value, more = strings.Cut(value, ",")
		if length := utf8.RuneCountInString(piece); column+length < limit {
			put(out, piece)
			column, piece = column+length, ""
		} else if !first && (piece != "" || more) {
			put(out, lineBreak)
			column = tab + 1
		}
		for piece != "" {
			line := head(piece, max(limit+1-column, 1))
			put(out, line)
			piece, column = piece[len(line):], column+utf8.RuneCountInString(line)
			if column > limit && (piece != "" || more) {
				put(out, lineBreak)
				column = tab
			}
		}
		if more {
			put(out, ",")
		}
	}
}

// dsvListing is -F dsv: one line for each record.
type dsvListing struct {
	out                *bufio.Writer
	heading, separator string
}

func (l *dsvListing) record(name string, attributes []pbs.Attribute) {
	put(l.out, l.heading, l.escape(name))
	for _, attribute := range joinVariables(attributes) {
		put(l.out, l.separator, l.escape(attribute.FullName()), "=", l.escape(attribute.Text))
	}
	put(l.out, "\n")
}

// escape doubles the backslashes that come just before a separator, which
// they would otherwise swallow.
func (l *dsvListing) escape(text string) string {
	parts := strings.Split(printable(text), l.separator)
	for at, part := range parts {
		parts[at] += part[len(strings.TrimRight(part, `\`)):]
	}
	return strings.Join(parts, `\`+l.separator)
}

func (*dsvListing) finish() {}
