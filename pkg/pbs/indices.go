package pbs

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// Span is the indices First, First+Step, ... Last. Last is a member.
type Span struct {
	First int `json:"first"`
	Last  int `json:"last"`
	Step  int `json:"step"`
}

func (s Span) count() int { return (s.Last-s.First)/s.Step + 1 }

// Indices is a set of array indices, as ascending spans that do not overlap.
// Its methods never modify it.
type Indices []Span

// ErrTooManyIndices means that a list names more than MaxSubjobs indices.
var ErrTooManyIndices = fmt.Errorf("more than %d indices", MaxSubjobs)

// ParseIndices reads a comma-separated list of N and X-Y[:STEP].
func ParseIndices(text string) (Indices, error) {
	var spans Indices
	ordered := true
	for item := range strings.SplitSeq(text, ",") {
		span, err := parseSpan(strings.TrimSpace(item))
		if err != nil && item == text {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("at %q: %w", Excerpt(item), err)
		}
		ordered = ordered && (len(spans) == 0 || spans[len(spans)-1].Last < span.First)
		spans = append(spans, span)
	}
	if ordered {
		return spans, nil
	}
	if spans.Count() > MaxSubjobs {
		return nil, ErrTooManyIndices
	}
	return CollectIndices(slices.Values(slices.Compact(slices.Sorted(spans.All())))), nil
}

func parseSpan(text string) (Span, error) {
	bounds, step, stepped := strings.Cut(text, ":")
	first, last, ranged := strings.Cut(bounds, "-")
	if !ranged {
		last = first
	}
	if !stepped {
		step = "1"
	}
	var numbers [3]int
	for i, word := range []string{first, last, step} {
		number, err := strconv.ParseUint(strings.TrimSpace(word), 10, 31)
		if err != nil {
			return Span{}, fmt.Errorf("write N or FIRST-LAST[:STEP] with whole numbers from 0 to %d", MaxArrayIndex)
		}
		numbers[i] = int(number)
	}
	span := Span{First: numbers[0], Last: numbers[1], Step: numbers[2]}
	if span.Last < span.First {
		return Span{}, errors.New("the first index must not be above the last")
	}
	if span.Step == 0 {
		return Span{}, errors.New("the step must be at least 1")
	}
	span.Last -= (span.Last - span.First) % span.Step
	if span.First == span.Last {
		span.Step = 1
	}
	return span, nil
}

// CollectIndices packs strictly ascending indices into spans.
func CollectIndices(ascending iter.Seq[int]) Indices {
	var spans Indices
	for index := range ascending {
		if len(spans) > 0 {
			tail := &spans[len(spans)-1]
			if tail.First == tail.Last || index-tail.Last == tail.Step {
				tail.Step, tail.Last = index-tail.Last, index
				continue
			}
		}
		spans = append(spans, Span{First: index, Last: index, Step: 1})
	}
	return spans
}

// Count is the number of indices.
func (s Indices) Count() int {
	total := 0
	for _, span := range s {
		total += span.count()
	}
	return total
}

// All yields the indices in ascending order.
func (s Indices) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, span := range s {
			for index := span.First; index <= span.Last; index += span.Step {
				if !yield(index) {
					return
				}
			}
		}
	}
}

func (s Indices) find(index int) (at int, found bool) {
	at, _ = slices.BinarySearchFunc(s, index, func(span Span, index int) int { return cmp.Compare(span.Last, index) })
	return at, at < len(s) && s[at].First <= index && (index-s[at].First)%s[at].Step == 0
}

// Contains reports whether index is in the set.
func (s Indices) Contains(index int) bool {
	_, found := s.find(index)
	return found
}

// Without is the set less one index.
func (s Indices) Without(index int) Indices {
	at, found := s.find(index)
	if !found {
		return s
	}
	span := s[at]
	var pieces Indices
	if index > span.First {
		pieces = append(pieces, Span{First: span.First, Last: index - span.Step, Step: span.Step})
	}
	if index < span.Last {
		pieces = append(pieces, Span{First: index + span.Step, Last: span.Last, Step: span.Step})
	}
	return slices.Concat(s[:at], pieces, s[at+1:])
}

// Filter is the indices for which keep is true.
func (s Indices) Filter(keep func(index int) bool) Indices {
	return CollectIndices(func(yield func(int) bool) {
		for index := range s.All() {
			if keep(index) && !yield(index) {
				return
			}
		}
	})
}

// Intersect is the indices in both sets. It walks the smaller one.
func (s Indices) Intersect(other Indices) Indices {
	if other.Count() < s.Count() {
		s, other = other, s
	}
	return s.Filter(other.Contains)
}

func (s Indices) String() string {
	var text []byte
	for i, span := range s {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, int64(span.First), 10)
		if span.Last > span.First {
			text = strconv.AppendInt(append(text, '-'), int64(span.Last), 10)
			if span.Step > 1 {
				text = strconv.AppendInt(append(text, ':'), int64(span.Step), 10)
			}
		}
	}
	return string(text)
}

// MarshalText implements encoding.TextMarshaler.
func (s Indices) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Indices) UnmarshalText(text []byte) (err error) {
	*s = nil
	if len(text) > 0 {
		*s, err = ParseIndices(string(text))
	}
	return err
}
