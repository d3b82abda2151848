// Package status holds the commands that report on jobs, queues and nodes.
//
// They write through a bufio.Writer, which keeps the first error until Flush,
// so single writes are not checked.
package status

import (
	"bufio"
	"cmp"
	"errors"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// buffered runs report with the command's standard output behind a buffer.
func buffered(command *cobra.Command, report func(out *bufio.Writer) error) error {
	out := bufio.NewWriterSize(command.OutOrStdout(), 32<<10)
	err := report(out)
	// A failed write comes first: exit statuses such as 153 tell clients that
	// the rest of the listing is complete.
	if flushErr := out.Flush(); flushErr != nil {
		return errors.New("cannot write the listing: " + flushErr.Error())
	}
	return err
}

// unsafeRune reports whether a character could end a line for some reader,
// command a terminal, or reorder the text round it.
func unsafeRune(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// printable spells unsafe characters and invalid UTF-8 as escapes, such as \n
// and \x1b.
func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unsafeRune) {
		return text
	}
	var safe strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		character := text[:size]
		if unsafeRune(r) || !utf8.ValidString(character) {
			character = strings.Trim(strconv.QuoteToASCII(character), `"`)
		}
		safe.WriteString(character)
		text = text[size:]
	}
	return safe.String()
}

// word makes text exactly one field for readers that split at white space.
func word(text string) string {
	return cmp.Or(printable(strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return '_'
		}
		return r
	}, text)), "--")
}

// head is the first n characters of text.
func head(text string, n int) string {
	for at := range text {
		if n--; n < 0 {
			return text[:at]
		}
	}
	return text
}

// fit cuts text that is wider than a column, and marks the cut with a star.
func fit(text string, width int) string {
	if utf8.RuneCountInString(text) <= width {
		return text
	}
	return head(text, width-1) + "*"
}

// left writes text at the left of a column, and the space after the column.
func left(out *bufio.Writer, text string, width int) {
	put(out, text)
	pad(out, max(width-utf8.RuneCountInString(text), 0)+1)
}

// right writes text at the right of a column, and the space after the column.
func right(out *bufio.Writer, text string, width int) {
	pad(out, width-utf8.RuneCountInString(text))
	put(out, text, " ")
}

func pad(out *bufio.Writer, spaces int) { put(out, strings.Repeat(" ", max(spaces, 0))) }

func put(out *bufio.Writer, texts ...string) {
	for _, text := range texts {
		_, _ = out.WriteString(text) // Flush reports it
	}
}
