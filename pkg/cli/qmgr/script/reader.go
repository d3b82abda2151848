package script

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/jobscript"
)

// MaxLineBytes bounds a line, together with the lines that continue it.
const MaxLineBytes = 1 << 20

// Item is one statement of the input, or the mistake in it.
type Item struct {
	// Line is where the statement starts, counting from 1.
	Line      int
	Text      string
	Statement Statement
	Err       error
}

// Reader splits input into statements. It reads no further than the line that
// it needs, so that it can serve a terminal.
type Reader struct {
	// Prompt, if set, is called before a new line of statements is read.
	Prompt func()

	lines   *bufio.Scanner
	number  int
	afterCR bool
	pending []Item
	ended   bool
}

// NewReader reads UTF-8 text whose lines end in LF, CRLF or CR.
func NewReader(input io.Reader) *Reader {
	r := &Reader{lines: bufio.NewScanner(input)}
	r.lines.Buffer(nil, MaxLineBytes)
	r.lines.Split(r.splitLine)
	return r
}

func (r *Reader) splitLine(data []byte, atEOF bool) (advance int, line []byte, err error) {
	skipped := 0
	if r.afterCR && bytes.HasPrefix(data, []byte("\n")) {
		skipped, data = 1, data[1:]
	}
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		r.afterCR = data[end] == '\r'
		return skipped + end + 1, data[:end], nil
	}
	if atEOF && len(data) > 0 {
		return skipped + len(data), data, nil
	}
	return 0, nil, nil
}

// Next returns the next item, or false at the end of the input.
func (r *Reader) Next() (Item, bool) {
	for len(r.pending) == 0 {
		if r.ended {
			return Item{}, false
		}
		if r.Prompt != nil {
			r.Prompt()
		}
		r.readStatements()
	}
	item := r.pending[0]
	r.pending = r.pending[1:]
	if item.Err == nil && item.Statement.Verb == Import {
		r.skipContent(item.Statement.Words)
	}
	return item, true
}

func (r *Reader) readLine() (line string, ok bool) {
	if r.ended {
		return "", false
	}
	r.number++
	if r.lines.Scan() {
		// Files that were joined have byte order marks after the first line too.
		return strings.TrimPrefix(r.lines.Text(), "\ufeff"), true
	}
	r.ended = true
	if err := r.lines.Err(); err != nil {
		r.fail(err)
	}
	return "", false
}

func (r *Reader) fail(err error) {
	if errors.Is(err, bufio.ErrTooLong) {
		err = fmt.Errorf("a line may have at most %d bytes: split a long list with +=", MaxLineBytes)
	}
	r.ended, r.pending = true, append(r.pending, Item{Line: r.number, Err: err})
}

// skipContent passes over the hook's script that follows "import ... ENCODING -".
// Encoded content ends at a blank line, and plain content with the input.
func (r *Reader) skipContent(words []string) {
	if len(words) != 3 || words[2] != "-" {
		return
	}
	for {
		if line, ok := r.readLine(); !ok || words[1] == "base64" && strings.TrimSpace(line) == "" {
			return
		}
	}
}

// readStatements reads a line and those that continue it.
func (r *Reader) readStatements() {
	cut := cutter{start: r.number + 1}
	for size, continued := 0, true; continued; {
		line, ok := r.readLine()
		if size += len(line); size > MaxLineBytes {
			r.fail(bufio.ErrTooLong)
			return
		}
		if !ok && r.lines.Err() != nil {
			return
		}
		continued = cut.feed(line, r.number)
	}
	cut.endStatement(r.number)
	r.pending = append(r.pending, cut.items...)
}

// cutter cuts lines into statements at semicolons. It drops comments, and outside
// quotes the invisible characters of pasted text, which would become part of a name.
type cutter struct {
	items []Item
	start int
	text  strings.Builder
	quote rune
}

// feed reports whether the next line continues this one. A # inside a word
// starts no comment, because Torque prints values such as 1#shared unquoted.
func (c *cutter) feed(line string, number int) (continued bool) {
	if head, ok := strings.CutSuffix(strings.TrimRightFunc(line, unicode.IsSpace), `\`); ok {
		line, continued = head, true
	}
	inWord, from := false, 0
	for at, r := range line {
		switch {
		case c.quote != 0:
			if r == c.quote {
				c.quote = 0
			}
		case r == '"' || r == '\'':
			c.quote = r
		case jobscript.IsInvisible(r):
			c.text.WriteString(line[from:at])
			from = at + utf8.RuneLen(r)
			continue
		case r == '#' && !inWord:
			c.text.WriteString(line[from:at])
			return false
		case r == ';':
			c.text.WriteString(line[from:at])
			c.endStatement(number)
			from = at + 1
		}
		inWord = !unicode.IsSpace(r) && !strings.ContainsRune(`;"'`, r)
	}
	c.text.WriteString(line[from:])
	return continued
}

func (c *cutter) endStatement(line int) {
	if text := strings.TrimSpace(c.text.String()); text != "" {
		statement, err := parse(text)
		c.items = append(c.items, Item{Line: c.start, Text: text, Statement: statement, Err: err})
	}
	c.text.Reset()
	c.start = line
}
