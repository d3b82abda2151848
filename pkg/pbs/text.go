package pbs

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"iter"
	"strings"
	"unicode/utf8"
)

// Text is a path, argument or value that must arrive byte for byte. JSON
// strings cannot hold invalid UTF-8, so such text travels as {"base64": ...}.
type Text string

type binaryText struct {
	Bytes []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return json.Marshal(string(t))
	}
	return json.Marshal(binaryText{Bytes: []byte(t)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Text) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("{")) {
		return json.Unmarshal(data, (*string)(t))
	}
	var binary binaryText
	err := json.Unmarshal(data, &binary)
	*t = Text(binary.Bytes)
	return err
}

// Environment is NAME=VALUE entries, each ended by a NUL byte, as in
// /proc/PID/environ.
type Environment []byte

// With appends a variable.
func (e Environment) With(name, value string) Environment {
	e = append(append(e, name...), '=')
	return append(append(e, value...), 0)
}

// All yields the variables in order.
func (e Environment) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for entry := range strings.SplitSeq(string(e), "\x00") {
			if name, value, ok := strings.Cut(entry, "="); ok && !yield(name, value) {
				return
			}
		}
	}
}

// Lookup finds a variable.
func (e Environment) Lookup(name string) (string, bool) {
	for have, value := range e.All() {
		if have == name {
			return value, true
		}
	}
	return "", false
}

// Digest names a stored script or environment by its content. The empty
// digest stands for no content.
type Digest string

// DigestOf is the name of content.
func DigestOf(content []byte) Digest {
	if len(content) == 0 {
		return ""
	}
	sum := sha256.Sum256(content)
	return Digest(hex.EncodeToString(sum[:]))
}

// Without returns a copy that lacks a variable.
func (e Environment) Without(unwanted string) (rest Environment) {
	for name, value := range e.All() {
		if name != unwanted {
			rest = rest.With(name, value)
		}
	}
	return rest
}
