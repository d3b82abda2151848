package request

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A flexible job has alternatives in select, with | between them, or a range
// LOW-HIGH in place of a count. Expand turns either into plain asks for Resolve.

// widthsPerRange is how many values of a range become shapes, unless it has more powers of two.
const widthsPerRange = 8

// countsWidth reports whether a resource may have a range.
func countsWidth(name string) bool {
	return slices.ContainsFunc([]string{pbs.ResCPUs, pbs.ResMPIProcs, pbs.ResOMPThreads, pbs.ResGPUs, resPPN, resProcs}, func(known string) bool {
		return strings.EqualFold(synonym(strings.TrimSpace(name)), known)
	})
}

func isRange(word string) bool {
	low, high, found := strings.Cut(word, "-")
	return found && low != "" && high != "" && strings.Trim(low+high, "0123456789") == ""
}

// eachRange is an ask's value with every range replaced.
func eachRange(ask pbs.Ask, replace func(string) string) string {
	inWord := func(word string) string {
		if isRange(strings.TrimSpace(word)) {
			return replace(strings.TrimSpace(word))
		}
		return word
	}
	switch {
	case !strings.Contains(ask.Value, "-"):
		return ask.Value
	case countsWidth(ask.Name):
		return inWord(ask.Value)
	case !strings.EqualFold(ask.Name, pbs.ResSelect) && !strings.EqualFold(ask.Name, pbs.ResNodes):
		return ask.Value
	}
	chunks := splitUnquoted(ask.Value, '+')
	for i, chunk := range chunks {
		words := splitUnquoted(chunk, ':')
		words[0] = inWord(words[0])
		for j, word := range words {
			if name, value, assigned := strings.Cut(word, "="); assigned && countsWidth(name) {
				words[j] = name + "=" + inWord(value)
			}
		}
		chunks[i] = strings.Join(words, ":")
	}
	return strings.Join(chunks, "+")
}

// alternatives takes || for |.
func alternatives(ask pbs.Ask) []string {
	if !strings.Contains(ask.Value, "|") || !strings.EqualFold(ask.Name, pbs.ResSelect) && !strings.EqualFold(ask.Name, pbs.ResWalltime) {
		return nil
	}
	parts := splitUnquoted(ask.Value, '|')
	if len(parts) == 1 {
		return nil
	}
	for i := 1; i < len(parts)-1; i++ {
		if parts[i] == "" {
			parts = slices.Delete(parts, i, i+1)
		}
	}
	return parts
}

// IsFlexible reports whether the asks have alternatives or a range.
func IsFlexible(asked []pbs.Ask) (flexible bool) {
	for _, ask := range asked {
		eachRange(ask, func(string) string { flexible = true; return "" })
		flexible = flexible || alternatives(ask) != nil
	}
	return flexible
}

func badShapes(resource, format string, args ...any) error {
	return pbs.ErrBadValue.Because(format, args...).On(listName(resource)).For(listName(resource))
}

// Expand is the asks of each shape, in the order written.
func Expand(asked []pbs.Ask) (shapes [][]pbs.Ask, err error) {
	lists, count, blamed := make([][]string, len(asked)), 1, pbs.ResSelect
	for i, ask := range asked {
		if lists[i] = alternatives(ask); lists[i] != nil && strings.EqualFold(ask.Name, pbs.ResSelect) {
			count = len(lists[i])
		}
	}
	for number := range count {
		one := slices.Clone(asked)
		for i, list := range lists {
			switch {
			case list == nil:
			case len(list) != count:
				return nil, badShapes(asked[i].Name, "there are %d walltimes for %d select: give one for all shapes, or one for each alternative, as in select='8|2',walltime='1:00:00|3:00:00'", len(list), count)
			case list[number] == "":
				return nil, badShapes(asked[i].Name, "%q has an empty alternative: write | only between two", pbs.Excerpt(asked[i].Value))
			default:
				one[i].Value = list[number]
			}
		}
		widths, err := expandRange(one, &blamed)
		if err != nil {
			return nil, err
		}
		if shapes = append(shapes, widths...); len(shapes) > pbs.MaxShapes {
			return nil, badShapes(blamed, "that makes more than %d shapes: list fewer, or narrow the range", pbs.MaxShapes)
		}
	}
	return shapes, nil
}

// expandRange lets one range stand in several places, which then move together.
func expandRange(asked []pbs.Ask, blamed *string) (shapes [][]pbs.Ask, err error) {
	var text string
	for _, ask := range asked {
		eachRange(ask, func(found string) string {
			if text != "" && found != text {
				err = badShapes(ask.Name, "%s and %s are two ranges: a shape may have one, in as many places as you like; list others with | between", pbs.Excerpt(text), pbs.Excerpt(found))
			}
			text, *blamed = found, ask.Name
			return found
		})
	}
	if text == "" || err != nil {
		return [][]pbs.Ask{asked}, err
	}
	from, to, _ := strings.Cut(text, "-")
	// A number that is too large is read as the largest, which is refused.
	low, _ := strconv.ParseUint(from, 10, 32)
	high, _ := strconv.ParseUint(to, 10, 32)
	if low < 1 || high < low || high > maxProcesses {
		return nil, badShapes(*blamed, "%s is no range: write LOW-HIGH, from 1 to %d and the smaller first, such as 2-8", pbs.Excerpt(text), maxProcesses)
	}
	for _, width := range widthsOf(low, high) {
		one := slices.Clone(asked)
		for i := range one {
			one[i].Value = eachRange(one[i], func(string) string { return strconv.FormatUint(width, 10) })
		}
		shapes = append(shapes, one)
	}
	return shapes, nil
}

// widthsOf is the ends of a range and the roundest numbers between: those with
// no more leading binary digits than keep the list short.
func widthsOf(low, high uint64) (widths []uint64) {
	for digits := 1; digits <= bits.Len64(high); digits++ {
		finer := []uint64{low}
		for width := low; width < high; {
			step := uint64(1) << max(bits.Len64(width)-digits, 0)
			width = min((width/step+1)*step, high)
			finer = append(finer, width)
		}
		if widths != nil && len(finer) > widthsPerRange {
			break
		}
		widths = finer
	}
	return widths
}

// Label names a shape by the asks that give its width.
func Label(asked []pbs.Ask) string {
	var words []string
	for _, ask := range asked {
		if strings.EqualFold(ask.Name, pbs.ResSelect) || strings.EqualFold(ask.Name, pbs.ResNodes) || countsWidth(ask.Name) {
			words = append(words, ask.Name+"="+pbs.Excerpt(ask.Value))
		}
	}
	return strings.Join(words, ",")
}
