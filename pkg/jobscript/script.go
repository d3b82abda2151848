package jobscript

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// DefaultPrefix starts a directive unless -C or PBS_DPREFIX names another.
const DefaultPrefix = "#PBS"

// Bounds on a script's directives.
const (
	maxDirectiveBytes = 2 << 20
	maxOptions        = 10_000
	maxNotes          = 10
)

// Clean returns a script as a shell can run it: without a byte-order mark and
// with Unix line ends. A binary payload, as in a self-extracting archive, is
// left as it is.
func Clean(script []byte) ([]byte, error) {
	script = bytes.TrimLeft(script, "\ufeff")
	firstLine, _, _ := bytes.Cut(script, []byte("\n"))
	switch {
	case isUTF16(script):
		return nil, errors.New("the script is UTF-16 text, which no shell can run; save it as UTF-8, or convert it with: iconv -f UTF-16 -t UTF-8")
	case bytes.IndexByte(firstLine, 0) >= 0:
		return nil, errors.New("the script is not text; to submit a program, write: qsub -- /full/path/to/program")
	case bytes.IndexByte(script, '\r') < 0:
		return script, nil
	}
	text, payload := cutPayload(script)
	switch {
	case len(payload) > 0 && !bytes.HasSuffix(firstLine, []byte("\r")):
		return script, nil
	case len(payload) == 0 && len(firstLine) >= len(script)-1:
		// Classic Mac OS ends lines with a carriage return alone.
		return bytes.ReplaceAll(firstLine, []byte("\r"), []byte("\n")), nil
	}
	cleaned := make([]byte, 0, len(script))
	for line := range bytes.Lines(text) {
		cleaned = append(cleaned, bytes.TrimRight(line, "\r\n")...)
		if bytes.HasSuffix(line, []byte("\n")) {
			cleaned = append(cleaned, '\n')
		}
	}
	return append(cleaned, payload...), nil
}

// cutPayload splits before the first line that has a control character which
// no editor puts in text, and before the lines next to it that do not look
// like Windows text.
func cutPayload(script []byte) (text, payload []byte) {
	end := bytes.IndexFunc(script, func(r rune) bool { return r < '\a' || r > '\r' && r < '\x1a' })
	if end < 0 {
		return script, nil
	}
	for end = bytes.LastIndexByte(script[:end], '\n') + 1; end > 0; {
		start := bytes.LastIndexByte(script[:end-1], '\n') + 1
		if line := script[start:end]; utf8.Valid(line) && bytes.HasSuffix(line, []byte("\r\n")) {
			break
		}
		end = start
	}
	return script[:end], script[end:]
}

func isUTF16(script []byte) bool {
	if len(script) < 4 {
		return false
	}
	marked := bytes.HasPrefix(script, []byte("\xff\xfe")) || bytes.HasPrefix(script, []byte("\xfe\xff"))
	return marked || script[0] == 0 && script[2] == 0 && script[1] != 0 || script[1] == 0 && script[3] == 0 && script[0] != 0
}

// Header is what a script's directives say.
type Header struct {
	Options []Option
	// Notes names the directives that do not apply.
	Notes []string
}

// lines walks a script.
type lines struct {
	rest   []byte
	number int
}

func (l *lines) next() []byte {
	line, rest, _ := bytes.Cut(l.rest, []byte("\n"))
	l.rest, l.number = rest, l.number+1
	return line
}

// cutPrefix returns what follows the prefix if the line is a directive.
// "#PBS_O_WORKDIR=..." is a line of shell that was switched off.
func cutPrefix(line []byte, prefix string) (rest []byte, found bool) {
	rest, found = bytes.CutPrefix(bytes.TrimLeftFunc(line, isBlank), []byte(prefix))
	return rest, found && !bytes.HasPrefix(rest, []byte("_"))
}

// ReadHeader reads the directives that come before a script's first command.
// An empty prefix means that there are none.
func ReadHeader(script []byte, prefix string) (Header, error) {
	var header Header
	for l := (&lines{rest: script}); prefix != "" && len(l.rest) > 0; {
		line := l.next()
		text, origin := bytes.TrimLeftFunc(line, isBlank), Origin{Source: Directives, Line: l.number}
		if _, after, _ := bytes.Cut(text, []byte("\r")); holdsDirective(after, prefix) {
			return Header{}, origin.Errorf(StatusFailure, `a carriage return alone ends no line, so it hides a directive; convert the script with: tr '\r' '\n'`)
		}
		rest, isDirective := cutPrefix(line, prefix)
		if !isDirective && len(text) > 0 && text[0] != '#' && line[0] != ':' {
			header.Notes = slices.Concat(header.Notes, damagedDirective(text, prefix, l.number), l.lateDirectives(text, prefix))
			break
		}
		if note := commentedDirective(text, prefix, l.number); note != "" && len(header.Notes) < maxNotes {
			header.Notes = append(header.Notes, note)
		}
		if !isDirective {
			continue
		}
		options, err := l.readDirective(string(rest), prefix, origin)
		if err != nil {
			return Header{}, err
		}
		if header.Options = append(header.Options, options...); len(header.Options) > maxOptions {
			return Header{}, origin.Errorf(StatusFailure, "a script can have at most %d options", maxOptions)
		}
	}
	return header, nil
}

// holdsDirective reports whether the prefix and an option stand anywhere in text.
func holdsDirective(text []byte, prefix string) bool {
	for found := true; found; {
		if _, text, found = bytes.Cut(text, []byte(prefix)); found && startsWithOption(text) {
			return true
		}
	}
	return false
}

// commentedDirective describes a directive that is a comment by accident: it is
// in the wrong letter case, or it was pasted onto the end of the line before.
func commentedDirective(text []byte, prefix string, number int) string {
	rest, isDirective := cutPrefix(text, prefix)
	switch {
	case isDirective && holdsDirective(rest, prefix), bytes.HasPrefix(text, []byte("#!")) && holdsDirective(text[2:], prefix):
		return fmt.Sprintf("the %s in the middle of line %d starts no directive: give it a line of its own", prefix, number)
	case !isDirective && len(text) > len(prefix) && bytes.EqualFold(text[:len(prefix)], []byte(prefix)) && startsWithOption(text[len(prefix):]):
		return fmt.Sprintf("line %d is a comment: a directive starts with %s, in that letter case", number, prefix)
	}
	return ""
}

// damagedDirective describes a first command that was meant as a directive, but
// lost its # or gained a backslash or a terminal's colour code before it.
func damagedDirective(command []byte, prefix string, number int) []string {
	text := command
	for bytes.HasPrefix(text, []byte("\x1b[")) {
		_, text, _ = bytes.Cut(text, []byte("m"))
	}
	rest, found := bytes.CutPrefix(bytes.TrimLeft(text, `\#`), []byte(strings.TrimLeft(prefix, "#")))
	if !found || !startsWithOption(rest) {
		return nil
	}
	return []string{fmt.Sprintf("line %d (%s) is a command: a directive starts with %s", number, printable(string(command)), prefix)}
}

func startsWithOption(text []byte) bool {
	_, dashed := cutDash(string(bytes.TrimLeftFunc(text[:min(len(text), 80)], isBlank)))
	return dashed
}

func (l *lines) readDirective(text, prefix string, origin Origin) ([]Option, error) {
	text, err := l.joinContinued(text, prefix)
	var words []word
	if err == nil {
		words, err = splitWords(text, true)
	}
	var options []Option
	if err == nil {
		options, err = readLine(words, origin)
	}
	if mistake, ok := errors.AsType[*Error](err); ok {
		err = errors.New(mistake.Text)
	}
	if err != nil {
		return nil, origin.Errorf(StatusFailure, "directive error: %s: %v", printable(strings.TrimSpace(text)), err)
	}
	return options, nil
}

// joinContinued appends the lines that follow a trailing backslash. They need
// no prefix, but may have one.
func (l *lines) joinContinued(first, prefix string) (string, error) {
	var joined strings.Builder
	for text := first; ; {
		if joined.Len()+len(text) > maxDirectiveBytes {
			return first, fmt.Errorf("a directive can have at most %d bytes", maxDirectiveBytes)
		}
		head, continued := cutContinuation(text)
		if joined.WriteString(head); !continued {
			return joined.String(), nil
		}
		line := l.next()
		if rest, found := cutPrefix(line, prefix); found {
			line = rest
		} else if bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			return first, fmt.Errorf("the backslash continues it on line %d, which is a comment; start that line with %s", l.number, prefix)
		}
		text = string(line)
	}
}

// cutContinuation removes a last backslash that is neither escaped nor in a comment.
func cutContinuation(line string) (head string, continued bool) {
	trimmed := strings.TrimRightFunc(line, isBlank)
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 0 {
		return line, false
	}
	all, _ := splitWords(trimmed, false)
	if uncommented, err := splitWords(trimmed, true); err == nil && len(uncommented) != len(all) {
		return line, false
	}
	return trimmed[:len(trimmed)-1], true
}

// lateDirectives describes the directives after the first command, which is
// the line that was read last.
func (l *lines) lateDirectives(command []byte, prefix string) []string {
	commandLine, count, first := l.number, 0, ""
	if !bytes.Contains(l.rest, []byte(prefix)) {
		return nil
	}
	for len(l.rest) > 0 {
		line := l.next()
		if rest, found := cutPrefix(line, prefix); found && startsWithOption(rest) {
			if count++; count == 1 {
				first = fmt.Sprintf("the directive on line %d (%s)", l.number, printable(string(bytes.TrimSpace(line))))
			}
		}
	}
	if count == 0 {
		return nil
	}
	if count > 1 {
		first += fmt.Sprintf(" and %d more", count-1)
	}
	fix := "move directives above it"
	switch {
	case bytes.HasPrefix(command, []byte("!")):
		fix = "a script's first line starts with #!"
	case bytes.HasPrefix(command, []byte("<<<<<<<")):
		fix = "resolve the merge conflict"
	}
	return []string{fmt.Sprintf("%s did not apply, because line %d (%s) is a command: %s", first, commandLine, printable(string(command)), fix)}
}

// printable makes a user's text fit for a message on a terminal.
func printable(text string) string { return Printable(pbs.Excerpt(text), '?') }

// Printable replaces control characters, and bytes that are not UTF-8.
func Printable(text string, replacement rune) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t':
			return ' '
		case r == utf8.RuneError || !unicode.IsGraphic(r):
			return replacement
		}
		return r
	}, text)
}
