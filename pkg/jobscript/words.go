package jobscript

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// word is one argument. In list, unlike text, the quotes of NAME="a,b" are
// still there, to keep the comma from ending the value.
type word struct{ text, list string }

func (w word) of(letter byte) string {
	if strings.IndexByte(listLetters, letter) >= 0 {
		return w.list
	}
	return w.text
}

// IsInvisible reports whether r is one of the characters without width that
// come along when text is pasted.
func IsInvisible(r rune) bool {
	return r == '\ufeff' || r == '\u200b' || r == '\u2060' || r == '\u00ad'
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || IsInvisible(r) }

// closers are the characters that end a quotation which r opens, if it does.
func closers(r rune) string {
	switch r {
	case '"', '\'':
		return string(r)
	case '“', '”', '„':
		return `“”"`
	case '‘', '’', '‚':
		return "‘’'"
	}
	return ""
}

// splitWords splits at blanks as a shell does, but expands nothing. With
// comments, a word that starts with # ends the text.
func splitWords(text string, comments bool) ([]word, error) {
	var words []word
	for {
		if text = strings.TrimLeftFunc(text, isBlank); text == "" || comments && text[0] == '#' {
			return words, nil
		}
		next, rest, err := cutWord(text)
		if err != nil {
			return nil, err
		}
		words, text = append(words, next), rest
	}
}

func cutWord(text string) (first word, rest string, err error) {
	var plain, list strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		piece, listed := text[:size], text[:size]
		switch {
		case unicode.IsSpace(r):
			return word{plain.String(), list.String()}, text, nil
		case IsInvisible(r):
			piece, listed = "", ""
		case r == '\\' && len(text) > 1:
			size, piece, listed = 2, text[1:2], text[1:2]
			if piece == "," {
				listed = `\,`
			}
		case closers(r) != "":
			length := strings.IndexAny(text[size:], closers(r))
			if length < 0 {
				return word{}, "", fmt.Errorf("unmatched %c; close the quote, or put a backslash before it", r)
			}
			piece = text[size : size+length]
			_, closer := utf8.DecodeRuneInString(text[size+length:])
			size, listed = size+length+closer, requote(piece, plain.String())
		}
		plain.WriteString(piece)
		list.WriteString(listed)
		text = text[size:]
	}
	return word{plain.String(), list.String()}, "", nil
}

// requote keeps the quotes round the value of a NAME=VALUE, which -l="..."
// is not.
func requote(quoted, before string) string {
	if flag, dashed := cutDash(before); !strings.HasSuffix(before, "=") || dashed && len(flag) == len("l=") {
		return quoted
	}
	if strings.Contains(quoted, `"`) {
		return "'" + quoted + "'"
	}
	return `"` + quoted + `"`
}

// item is one NAME[=VALUE] of a list.
type item struct {
	name, value string
	assigned    bool
}

// splitList reads NAME[=VALUE][,...]. A comma stays in a value if it has a
// backslash before it, or is between quotes that open after an equals sign.
func splitList(text string) []item {
	var items []item
	for text != "" {
		var first string
		first, text = cutItem(text)
		name, value, assigned := strings.Cut(first, "=")
		if name != strings.TrimRightFunc(name, unicode.IsSpace) {
			value = strings.TrimSpace(value)
		}
		if quotedLength(value) == len(value) && value != "" {
			value = value[1 : len(value)-1]
		}
		if name = strings.TrimSpace(name); name != "" || assigned {
			items = append(items, item{name, value, assigned})
		}
	}
	return items
}

func cutItem(text string) (first, rest string) {
	var kept strings.Builder
	for text != "" && text[0] != ',' {
		size := 1
		if strings.HasPrefix(text, `\,`) {
			text = text[1:]
		} else if text[0] == '=' {
			size += quotedLength(text[1:])
		}
		kept.WriteString(text[:size])
		text = text[size:]
	}
	return kept.String(), strings.TrimPrefix(text, ",")
}

// quotedLength is the length of the quotation that text starts with, or 0.
func quotedLength(text string) int {
	if strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'") {
		if end := strings.IndexByte(text[1:], text[0]); end >= 0 {
			return end + 2
		}
	}
	return 0
}
