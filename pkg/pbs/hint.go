package pbs

import (
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Excerpt cuts a user's text to a length that a message can quote.
func Excerpt(text string) string {
	const longest = 120
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest], "") + "..."
}

// Hearsay makes another site's words safe for a comment, a mail and a terminal.
func Hearsay(text string) string {
	const longest = 1000
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text[:min(len(text), longest)])
}

// Nearest is the first of the names, of which there must be one, that is most
// like what was typed.
func Nearest(typed string, names []string) string {
	typed = strings.ToLower(Excerpt(typed))
	distance := func(name string) int { return levenshtein.ComputeDistance(typed, strings.ToLower(name)) }
	return slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) })
}
