// Package jobscript reads the options of qsub and qalter, in PBS's and Torque's
// dialect, from the command line, a script's #PBS lines and the server's
// default_qsub_arguments, and combines them into one request. It does no I/O.
package jobscript

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// Source is where options come from. A later one overrides an earlier one.
type Source int

// The sources.
const (
	SiteDefaults Source = iota + 1
	Directives
	CommandLine
)

// Origin is where an option was given.
type Origin struct {
	Source Source
	// Line is the script's line, from 1.
	Line int
}

// String ends a message with the place, unless that is the command line.
func (o Origin) String() string {
	switch o.Source {
	case SiteDefaults:
		return " (in the server's default_qsub_arguments)"
	case Directives:
		return fmt.Sprintf(" (script line %d)", o.Line)
	}
	return ""
}

// The exit statuses of PBS's qsub for what it refuses by itself.
const (
	StatusFailure = 1
	StatusUsage   = 2
)

// Error is a mistake in the options.
type Error struct {
	Origin Origin
	Status int
	Text   string
}

func (e *Error) Error() string { return e.Text + e.Origin.String() }

// Errorf is a mistake made at this place.
func (o Origin) Errorf(status int, format string, args ...any) error {
	return &Error{Origin: o, Status: status, Text: fmt.Sprintf(format, args...)}
}

// Option is one flag with its value.
type Option struct {
	Letter byte
	Value  string
	Origin Origin
}

// Illegal refuses the option's value.
func (o Option) Illegal(format string, args ...any) error {
	return o.Origin.Errorf(StatusUsage, "illegal -%c value: %s", o.Letter, fmt.Sprintf(format, args...))
}

// Grammar has a command's letters, each followed by a colon if it takes a value.
type Grammar string

// The grammars.
const (
	Qsub   Grammar = "a:A:b:c:C:d:D:e:fF:GhIj:J:k:K:l:L:m:M:nN:o:p:P:q:r:R:S:t:T:u:v:Vw:W:xXz"
	Qalter Grammar = "a:A:c:e:h:j:k:l:m:M:N:o:p:P:r:R:S:t:u:W:"
)

func (g Grammar) lookUp(letter byte) (known, valued bool) {
	at := strings.IndexByte(string(g), letter)
	return at >= 0 && letter != ':', at >= 0 && strings.HasPrefix(string(g[at+1:]), ":")
}

// listLetters are the options whose value is a list of NAME=VALUE.
const listLetters = "lvW"

// ReadArguments reads the options at the start of a command line. The rest
// begins at the first operand, "--" or long option.
func (g Grammar) ReadArguments(args []string) (options []Option, rest []string, err error) {
	words := make([]word, len(args))
	for i, arg := range args {
		words[i] = word{arg, arg}
	}
	p := parser{grammar: g, origin: Origin{Source: CommandLine}, words: words}
	err = p.readOptions()
	return p.options, args[len(args)-len(p.words):], err
}

// parser is getopt. It has consumed what is no longer in words.
type parser struct {
	grammar Grammar
	origin  Origin
	words   []word
	options []Option
}

func (p *parser) next() word {
	first := p.words[0]
	p.words = p.words[1:]
	return first
}

// pastedDashes are what word processors and web pages make of a hyphen.
const pastedDashes = "\u2010\u2011\u2012\u2013\u2014\u2212"

func cutDash(text string) (rest string, found bool) {
	first, size := utf8.DecodeRuneInString(text)
	if first == '-' || strings.ContainsRune(pastedDashes, first) {
		return text[size:], true
	}
	return text, false
}

func (p *parser) readOptions() error {
	for len(p.words) > 0 {
		letters, dashed := cutDash(p.words[0].text)
		if !dashed || letters == "" || letters[0] == '-' {
			return nil
		}
		if ours := gridEngineOption(letters); ours != "" {
			return p.origin.Errorf(StatusUsage, "-%s is an option of Grid Engine; write %s", letters, ours)
		}
		if ours := spelledOutOption(letters); ours != "" {
			return p.origin.Errorf(StatusUsage, "-%s is no option; write %s", printable(letters), printable(ours))
		}
		listed, _ := cutDash(p.next().list)
		if err := p.readLetters(word{letters, listed}); err != nil {
			return err
		}
	}
	return nil
}

func gridEngineOption(letters string) (ours string) {
	switch letters {
	case "cwd":
		return "-d . to start the job where qsub runs"
	case "wd":
		return "-d DIRECTORY"
	case "pe":
		return "-l select=1:ncpus=N"
	case "hold_jid":
		return "-W depend=afterany:JOBID"
	case "sync":
		return "-W block=true"
	case "tc":
		return "-J FIRST-LAST%MAX"
	}
	return ""
}

// spelledOutOption is the option for a NAME=VALUE with only a dash before it.
// Read as letters, -nodes=2 would be -n with the output file "des=2", whereas
// -vmem=2gb is a way to pass the variable mem.
func spelledOutOption(letters string) (ours string) {
	name, value, assigned := strings.Cut(letters, "=")
	switch {
	case !assigned || strings.IndexByte(listLetters, letters[0]) >= 0:
	case name == "output" || name == "error" || name == "queue":
		return "-" + name[:1] + " " + value
	case request.NeedsValue(name):
		return "-l " + letters
	}
	return ""
}

// readLetters reads a bundle of flags, of which the last may have a value.
func (p *parser) readLetters(bundle word) error {
	for i := range len(bundle.text) {
		option := Option{Letter: bundle.text[i], Origin: p.origin}
		known, valued := p.grammar.lookUp(option.Letter)
		if !known {
			letter, _ := utf8.DecodeRuneInString(bundle.text[i:])
			return p.origin.Errorf(StatusUsage, "invalid option -- %q", letter)
		}
		var err error
		if valued {
			option.Value, err = p.readValue(option, word{bundle.text[i+1:], bundle.list[i+1:]})
		}
		if p.options = append(p.options, option); valued {
			return err
		}
	}
	return nil
}

func (p *parser) readValue(option Option, glued word) (string, error) {
	value := word{strings.TrimPrefix(glued.text, "="), strings.TrimPrefix(glued.list, "=")}
	inFile := p.origin.Source != CommandLine
	if inFile && glued.text == "" && len(p.words) > 0 && p.words[0].text == "=" {
		p.next()
	}
	if glued.text == "" || inFile && value.text == "" {
		if len(p.words) == 0 || option.Letter != 'F' && p.isFlag(p.words[0].text) {
			return "", p.origin.Errorf(StatusUsage, "option requires an argument -- '%c'", option.Letter)
		}
		value = p.next()
	}
	pieces := []string{value.of(option.Letter)}
	for inFile && len(p.words) > 0 && continues(option.Letter, pieces[len(pieces)-1], p.words[0].text) {
		pieces = append(pieces, p.next().of(option.Letter))
	}
	return strings.Join(pieces, ""), nil
}

// isFlag reports whether a word is an option alone, which is no value: the
// value was left out, or was a shell variable that is empty.
func (p *parser) isFlag(text string) bool {
	letter, dashed := cutDash(text)
	if !dashed || len(letter) != 1 {
		return false
	}
	known, _ := p.grammar.lookUp(letter[0])
	return known
}

// continues reports whether a directive's next word belongs to the value
// before it, because only blanks round a separator came between them.
func continues(letter byte, value, next string) bool {
	var separators string
	switch letter {
	case 'l', 'W':
		separators = "=,:+"
	case 'v':
		separators = "=,"
	case 'J', 't':
		separators = ",:%-"
	case 'M', 'u', 'c', 'S':
		separators = ","
	}
	if value == "" || next == "" {
		return false
	}
	if rest, dashed := cutDash(next); dashed && rest != "" && (rest[0] < '0' || rest[0] > '9') {
		return false
	}
	if letter == 'v' && strings.HasSuffix(value, "=") && strings.Contains(next, "=") && next[0] != ',' {
		return false
	}
	return strings.ContainsAny(value[len(value)-1:]+next[:1], separators)
}

// readLine reads the options of a directive, or of default_qsub_arguments,
// where nothing else may stand.
func readLine(words []word, origin Origin) ([]Option, error) {
	p := parser{grammar: Qsub, origin: origin, words: words}
	if err := p.readOptions(); err != nil {
		return nil, err
	}
	if len(p.words) > 0 {
		return nil, origin.Errorf(StatusFailure, "%q is no option; %s", pbs.Excerpt(p.words[0].text), p.strayHint())
	}
	if at := slices.IndexFunc(p.options, isUnfilled); at >= 0 {
		return nil, origin.Errorf(StatusFailure, "-%c needs a value in place of %q", p.options[at].Letter, pbs.Excerpt(p.options[at].Value))
	}
	return p.options, nil
}

func (p *parser) strayHint() string {
	switch {
	case !utf8.ValidString(p.words[0].text):
		return "it is not UTF-8 text: type the line again, or save the file as UTF-8"
	case strings.HasPrefix(p.words[0].text, "--"):
		return "options here are a dash and one letter, which qsub --help lists"
	case len(p.options) == 0:
		return "an option starts with a dash, and a comment with ##"
	}
	switch last := p.options[len(p.options)-1].Letter; {
	case last == 'V':
		return "-V passes all variables and takes no value, while -v passes the named ones"
	case strings.IndexByte(listLetters+"M", last) >= 0:
		return "join a list with commas, and start a comment with #"
	}
	return "quote a value that has blanks, and start a comment with #"
}

// isUnfilled reports whether a template's value was left empty, or as <project>.
func isUnfilled(option Option) bool {
	if _, valued := Qsub.lookUp(option.Letter); !valued || strings.IndexByte("CFv", option.Letter) >= 0 {
		return false
	}
	_, after, opened := strings.Cut(option.Value, "<")
	return strings.TrimSpace(option.Value) == "" || opened && strings.Contains(after, ">")
}

// ReadDefaults reads the server's default_qsub_arguments.
func ReadDefaults(text string) ([]Option, error) {
	origin := Origin{Source: SiteDefaults}
	words, err := splitWords(text, true)
	if err != nil {
		return nil, origin.Errorf(StatusFailure, "%v", err)
	}
	return readLine(words, origin)
}
