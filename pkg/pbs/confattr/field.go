package confattr

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	operator = pbs.OperatorRole
	manager  = pbs.ManagerRole

	maxTextBytes = 4096
)

var errOnlyAssign = errors.New("use =, since += and -= are for lists and numbers")

func one(value pbs.Value) []pbs.Attribute { return []pbs.Attribute{{Value: value}} }

func listValue(words []string) pbs.Value {
	return pbs.Value{Kind: pbs.KindStringArray, Text: strings.Join(words, ",")}
}

// combine is the value after =, += or -=.
func combine(kind pbs.Kind, old pbs.Value, setting pbs.Setting) (pbs.Value, error) {
	value, err := pbs.ParseValue(kind, string(setting.Value))
	switch {
	case err != nil:
		return value, err
	case len(value.Text) > maxTextBytes:
		return value, fmt.Errorf("write at most %d bytes", maxTextBytes)
	case setting.Op == pbs.Assign:
		return value, nil
	case !kind.Numeric():
		return value, errOnlyAssign
	case math.Abs(float64(old.N))+math.Abs(float64(value.N)) > 1<<62:
		return value, errors.New("the result is too large")
	case setting.Op == pbs.Subtract:
		value.N = -value.N
	}
	if old.N+value.N < 0 && (kind == pbs.KindSize || kind == pbs.KindDuration) {
		return value, errors.New("the result would be below zero")
	}
	// Parsing the result holds it to the bounds of a typed value.
	return pbs.ParseValue(kind, pbs.Amount(kind, old.N+value.N).Text)
}

// editList applies a setting to a list that holds each member once.
func (e *edit) editList(old []string, setting pbs.Setting, words []string) []string {
	var list []string
	if setting.Op == pbs.Add || setting.Op == pbs.Subtract {
		list = slices.Clone(old)
	}
	if setting.Op == pbs.Unset {
		return nil
	}
	present := make(map[string]bool, len(list))
	for _, word := range list {
		present[word] = true
	}
	for _, word := range words {
		switch {
		case setting.Op != pbs.Subtract && !present[word]:
			list = append(list, word)
		case setting.Op == pbs.Subtract && !present[word]:
			e.notes = append(e.notes, fmt.Sprintf("%s has no entry %s to remove", setting.FullName(), word))
		}
		present[word] = setting.Op != pbs.Subtract
	}
	return slices.DeleteFunc(list, func(word string) bool { return !present[word] })
}

// toggle is a boolean that is always listed.
func toggle[T any](at func(*T) *bool, initial bool) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(pbs.Bool(*at(target))) },
		write: func(_ *edit, target *T, setting pbs.Setting) error {
			if setting.Op == pbs.Unset {
				*at(target) = initial
				return nil
			}
			value, err := combine(pbs.KindBool, pbs.Value{}, setting)
			*at(target) = value.N != 0
			return err
		},
	}
}

// option is a boolean that is listed only while it is true.
func option[T any](at func(*T) *bool) field[T] {
	return toggle(at, false).unless(func(target *T) bool { return !*at(target) })
}

// unless leaves the field out of listings while it is unset.
func (f field[T]) unless(unset func(*T) bool) field[T] {
	read := f.read
	f.read = func(target *T) []pbs.Attribute {
		if unset(target) {
			return nil
		}
		return read(target)
	}
	return f
}

// alias is another spelling of the field.
func (f field[T]) alias() field[T] {
	f.read = nil
	return f
}

// amount is a number within bounds. It is not listed while it and its initial
// value are zero.
func amount[T any, N ~int | ~int64 | ~uint64](at func(*T) *N, kind pbs.Kind, initial N, least, most int64) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(pbs.Amount(kind, int64(*at(target)))) },
		write: func(_ *edit, target *T, setting pbs.Setting) error {
			if setting.Op == pbs.Unset {
				*at(target) = initial
				return nil
			}
			value, err := combine(kind, pbs.Amount(kind, int64(*at(target))), setting)
			if err == nil && (value.N < least || value.N > most) {
				return fmt.Errorf("write a value from %s to %s, or unset it", pbs.Amount(kind, least).Text, pbs.Amount(kind, most).Text)
			}
			*at(target) = N(value.N)
			return err
		},
	}.unless(func(target *T) bool { return *at(target) == 0 && initial == 0 })
}

// seconds is a duration that PBS lists as a plain number.
func seconds[T any](at func(*T) *pbs.Duration) field[T] {
	duration := amount(at, pbs.KindDuration, 0, 0, math.MaxInt64)
	duration.read = func(target *T) []pbs.Attribute { return one(pbs.Long(at(target).Seconds())) }
	return duration
}

// text is a string that check, if there is one, accepts.
func text[T any](at func(*T) *string, check func(*edit, string) error) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(pbs.String(*at(target))) },
		write: func(e *edit, target *T, setting pbs.Setting) error {
			if setting.Op == pbs.Unset {
				*at(target) = ""
				return nil
			}
			value, err := combine(pbs.KindString, pbs.Value{}, setting)
			if err == nil && check != nil {
				err = check(e, value.Text)
			}
			*at(target) = value.Text
			return err
		},
	}.unless(func(target *T) bool { return *at(target) == "" })
}

// choose finds the value among the choices, in any case.
func choose[S ~string](setting pbs.Setting, choices ...S) (S, error) {
	if setting.Op != pbs.Assign {
		return "", errOnlyAssign
	}
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(string(choice), string(setting.Value)) {
			return choice, nil
		}
		names = append(names, string(choice))
	}
	return "", fmt.Errorf("write one of %s", strings.Join(names, ", "))
}

// choice is one of a few words, of which the first is the default.
func choice[T any, S ~string](at func(*T) *S, choices ...S) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(pbs.String(string(*at(target)))) },
		write: func(_ *edit, target *T, setting pbs.Setting) (err error) {
			*at(target) = choices[0]
			if setting.Op != pbs.Unset {
				*at(target), err = choose(setting, choices...)
			}
			return err
		},
	}
}

// accessList is entries [+|-]NAME[@HOST]. A blank in one is a missing comma,
// except in the names of groups, which directory services allow.
func accessList[T any](at func(*T) *pbs.AccessList, blanksAllowed bool) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(listValue(*at(target))) },
		write: func(e *edit, target *T, setting pbs.Setting) error {
			entries := pbs.SplitList(setting.Value)
			for _, entry := range entries {
				if !blanksAllowed && strings.ContainsAny(entry, " \t") || strings.ContainsAny(entry, `;"'“”‘’`) || strings.Count(entry, "@") > 1 {
					return fmt.Errorf("%.100q is no entry: write [+|-]NAME[@HOST], with commas between entries", entry)
				}
			}
			*at(target) = e.editList(*at(target), setting, entries)
			return nil
		},
	}.unless(func(target *T) bool { return len(*at(target)) == 0 })
}
