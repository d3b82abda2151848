package pbs

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// Kind is the type of a resource or an attribute, spelt as in qmgr.
type Kind string

// The kinds of value. KindTime occurs only in attributes.
const (
	KindBool        Kind = "boolean"
	KindLong        Kind = "long"
	KindFloat       Kind = "float"
	KindSize        Kind = "size"
	KindDuration    Kind = "duration"
	KindString      Kind = "string"
	KindStringArray Kind = "string_array"
	KindTime        Kind = "time"
)

// Numeric reports whether values of the kind can be added and compared.
func (k Kind) Numeric() bool {
	return k == KindLong || k == KindFloat || k == KindSize || k == KindDuration
}

// floatScale makes floats whole numbers, so that booking and releasing one
// leaves no remainder.
const floatScale = 1_000_000

// maxDuration keeps every duration within what time.Duration can hold.
const maxDuration = 100 * 365 * Day

// Value is a typed value with the spelling that users see.
type Value struct {
	Kind Kind `json:"kind"`
	// N is the amount: a count, bytes, milliseconds, millionths of a float,
	// or 1 for true.
	N    int64  `json:"n,omitzero"`
	Text string `json:"text"`
}

// Amount is the value of a numeric or boolean kind with that N.
func Amount(kind Kind, n int64) Value {
	value := Value{Kind: kind, N: n}
	switch kind {
	case KindBool:
		value.Text = FormatBool(n != 0)
	case KindFloat:
		value.Text = strconv.FormatFloat(float64(n)/floatScale, 'f', -1, 64)
	case KindSize:
		value.Text = FormatSize(n)
	case KindDuration:
		value.Text = Duration(n).String()
	default:
		value.Text = strconv.FormatInt(n, 10)
	}
	return value
}

// Long is a whole number as a value.
func Long(n int64) Value { return Amount(KindLong, n) }

// Bool is a truth as a value.
func Bool(truth bool) Value {
	if truth {
		return Amount(KindBool, 1)
	}
	return Amount(KindBool, 0)
}

// SplitList is the members of a comma-separated list, without blanks round
// them or empty ones.
func SplitList[S ~string](list S) (members []string) {
	for member := range strings.SplitSeq(string(list), ",") {
		if member = strings.TrimSpace(member); member != "" {
			members = append(members, member)
		}
	}
	return members
}

// String is a text as a value.
func String(text string) Value { return Value{Kind: KindString, Text: text} }

// Words is the members of a string array.
func (v Value) Words() []string { return strings.Split(v.Text, ",") }

// Satisfies reports whether a node that has v meets a request for want, apart
// from what other jobs use.
func (v Value) Satisfies(want Value) bool {
	switch want.Kind {
	case KindString:
		return v.Text == want.Text
	case KindStringArray:
		have := v.Words()
		return !slices.ContainsFunc(want.Words(), func(word string) bool { return !slices.Contains(have, word) })
	case KindBool:
		return v.N == want.N
	}
	return v.N >= want.N
}

// ParseValue reads a value. The error says how to write one; the caller adds
// the name and the text at fault.
func ParseValue(kind Kind, text string) (Value, error) {
	text = strings.TrimSpace(text)
	switch kind {
	case KindBool:
		truth, err := ParseBool(text)
		return Bool(truth), err
	case KindLong:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return Value{}, errors.New("write a whole number")
		}
		return Long(n), nil
	case KindFloat:
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || math.Abs(f) > 1e9 {
			return Value{}, errors.New("write a number up to a billion, such as 2.5")
		}
		return Amount(kind, int64(math.Round(f*floatScale))), nil
	case KindSize:
		return parseSize(text)
	case KindDuration:
		d, err := ParseDuration(text)
		return Amount(kind, int64(d)), err
	case KindStringArray:
		words := strings.Split(text, ",")
		for i := range words {
			words[i] = strings.TrimSpace(words[i])
		}
		text = strings.Join(words, ",")
	}
	return Value{Kind: kind, Text: text}, nil
}

// ParseBool reads the spellings of true and false that PBS accepts.
func ParseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "yes", "y", "1":
		return true, nil
	case "false", "f", "no", "n", "0":
		return false, nil
	}
	return false, errors.New("write True or False")
}

// FormatBool is "True" or "False".
func FormatBool(truth bool) string {
	if truth {
		return "True"
	}
	return "False"
}

const sizePrefixes = "kmgtp"

func parseSize(text string) (Value, error) {
	malformed := errors.New("write a number and a unit (b, kb, mb, gb, tb, pb), such as 4gb")
	lower := strings.ToLower(text)
	number := strings.TrimRight(lower, "abcdefghijklmnopqrstuvwxyz")
	unit := lower[len(number):]
	number = strings.TrimSpace(number)
	scale, prefix := int64(1), ""
	if unit != "" {
		if power := strings.IndexByte(sizePrefixes, unit[0]); power >= 0 {
			scale, prefix, unit = 1<<(10*(power+1)), unit[:1], unit[1:]
		}
	}
	switch {
	case unit == "w":
		scale *= 8
	case unit == "" || unit == "b" || prefix != "" && (unit == "i" || unit == "ib"):
		unit = "b"
	default:
		return Value{}, malformed
	}
	bytes, ok := scaleDecimal(number, scale)
	if !ok {
		return Value{}, malformed
	}
	if !strings.Contains(number, ".") {
		return Value{Kind: KindSize, N: bytes, Text: strconv.FormatInt(bytes/scale, 10) + prefix + unit}, nil
	}
	// Clients read sizes as whole numbers, so a fraction is shown in a smaller unit.
	if prefix != "" {
		bytes = Kilobytes(bytes) << 10
	}
	return Amount(KindSize, bytes), nil
}

// scaleDecimal is a plain decimal number times scale, rounded up.
func scaleDecimal(number string, scale int64) (int64, bool) {
	if len(number) > 40 || strings.Trim(number, "0123456789.") != "" {
		return 0, false
	}
	// Nearly all are small whole numbers, which need no fractions.
	if whole, err := strconv.ParseUint(number, 10, 31); err == nil && scale <= 1<<31 {
		return int64(whole) * scale, true
	}
	exact, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, false
	}
	exact.Mul(exact, new(big.Rat).SetInt64(scale))
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	if whole.BitLen() > 62 {
		return 0, false
	}
	if exact.IsInt() {
		return whole.Int64(), true
	}
	return whole.Int64() + 1, true
}

// FormatSize spells bytes in the largest unit that leaves a whole number.
func FormatSize(bytes int64) string {
	if bytes == 0 {
		return "0kb"
	}
	prefix := ""
	for power := 0; power < len(sizePrefixes) && bytes%1024 == 0; power++ {
		bytes, prefix = bytes/1024, sizePrefixes[power:power+1]
	}
	return strconv.FormatInt(bytes, 10) + prefix + "b"
}

// Kilobytes is bytes in kb, rounded up.
func Kilobytes(bytes int64) int64 { return (bytes + 1023) >> 10 }

// InKB is a size spelt in kb, as PBS shows usage and assigned memory.
func InKB(bytes int64) Value {
	return Value{Kind: KindSize, N: bytes, Text: strconv.FormatInt(Kilobytes(bytes), 10) + "kb"}
}

// ParseDuration reads [[[DAYS:]HOURS:]MINUTES:]SECONDS[.FRACTION], rounded to
// a whole second.
func ParseDuration(text string) (Duration, error) {
	malformed := errors.New("write [[HH:]MM:]SS or DD:HH:MM:SS, such as 01:30:00 for an hour and a half")
	parts := strings.Split(text, ":")
	units := []Duration{Second, Minute, Hour, Day}
	if len(parts) > len(units) {
		return 0, malformed
	}
	var total Duration
	for i, part := range parts {
		part, unit := strings.TrimSpace(part), units[len(parts)-1-i]
		amount, ok := scaleDecimal(part, int64(unit))
		if !ok || unit != Second && strings.Contains(part, ".") {
			return 0, malformed
		}
		if total += Duration(amount); total > maxDuration {
			return 0, fmt.Errorf("write at most %s (100 years)", maxDuration)
		}
	}
	return (total + Second/2) / Second * Second, nil
}
