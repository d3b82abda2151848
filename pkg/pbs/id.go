package pbs

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// JobID names a job, an array or a subjob within one cluster.
type JobID struct {
	Seq uint64 `json:"seq"`
	// Part is 0 for a plain job, 1 for an array and index+2 for a subjob, so
	// that ids sort as qstat lists them.
	Part uint32 `json:"part,omitzero"`
}

const (
	arrayPart       = 1
	firstSubjobPart = 2
)

// ArrayID is the id of the array with that sequence number.
func ArrayID(seq uint64) JobID { return JobID{Seq: seq, Part: arrayPart} }

// SubjobID is the id of one subjob.
func SubjobID(seq uint64, index int) JobID {
	return JobID{Seq: seq, Part: uint32(index) + firstSubjobPart}
}

// IsArray reports whether the id is an array's parent.
func (id JobID) IsArray() bool { return id.Part == arrayPart }

// IsSubjob reports whether the id is one index of an array.
func (id JobID) IsSubjob() bool { return id.Part >= firstSubjobPart }

// Index is a subjob's array index.
func (id JobID) Index() int { return int(id.Part) - firstSubjobPart }

// Parent is the array that a subjob belongs to.
func (id JobID) Parent() JobID { return ArrayID(id.Seq) }

// Compare orders ids by submission, with subjobs after their array.
func (id JobID) Compare(other JobID) int {
	return cmp.Or(cmp.Compare(id.Seq, other.Seq), cmp.Compare(id.Part, other.Part))
}

// String is the id without its server: 7, 7[] or 7[3].
func (id JobID) String() string {
	seq := strconv.FormatUint(id.Seq, 10)
	switch {
	case id.IsArray():
		return seq + "[]"
	case id.IsSubjob():
		return seq + "[" + strconv.Itoa(id.Index()) + "]"
	}
	return seq
}

// At is the id as users see it everywhere: 7[3].head.
func (id JobID) At(server string) string { return id.String() + "." + server }

// Ref is the operand that names exactly this job.
func (id JobID) Ref() Ref {
	ref := Ref{Seq: id.Seq, Array: id.Part != 0}
	if id.IsSubjob() {
		ref.Indices = Indices{{First: id.Index(), Last: id.Index(), Step: 1}}
	}
	return ref
}

// MarshalText implements encoding.TextMarshaler.
func (id JobID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *JobID) UnmarshalText(text []byte) error {
	ref, err := ParseRef(string(text))
	if err != nil {
		return err
	}
	single, ok := ref.ID()
	if !ok {
		return fmt.Errorf("%q names several subjobs where one job is needed", text)
	}
	*id = single
	return nil
}

// Ref is a job operand as typed: SEQ, SEQ[], SEQ[7] or SEQ[2-9], then
// optionally .SERVER and @SERVER. A bare SEQ also finds an array.
type Ref struct {
	Seq     uint64  `json:"seq"`
	Array   bool    `json:"array,omitzero"`
	Indices Indices `json:"indices,omitzero"`
	Server  string  `json:"server,omitzero"`
}

// ParseRef reads a job operand. Blanks round it are ignored, because some
// clients pass on qsub's newline.
func ParseRef(text string) (Ref, error) {
	malformed := func() (Ref, error) {
		return Ref{}, fmt.Errorf("illegally formed job identifier: %s", text)
	}
	rest, asked, _ := strings.Cut(strings.TrimSpace(text), "@")
	rest, home, _ := strings.Cut(rest, ".")
	number, indices, bracket := strings.Cut(rest, "[")
	seq, err := strconv.ParseUint(number, 10, 63)
	server, _, _ := strings.Cut(cmp.Or(home, asked), ":")
	if err != nil || strings.ContainsAny(server, " \t\n[]/,") {
		return malformed()
	}
	ref := Ref{Seq: seq, Array: bracket, Server: server}
	if !bracket {
		return ref, nil
	}
	indices, closed := strings.CutSuffix(indices, "]")
	if !closed {
		return malformed()
	}
	if indices != "" {
		if ref.Indices, err = ParseIndices(indices); err != nil {
			return malformed()
		}
	}
	return ref, nil
}

// ID is the one job that the operand names; ok is false for a range.
func (r Ref) ID() (id JobID, ok bool) {
	switch {
	case !r.Array:
		return JobID{Seq: r.Seq}, true
	case len(r.Indices) == 0:
		return ArrayID(r.Seq), true
	}
	return SubjobID(r.Seq, r.Indices[0].First), r.Indices.Count() == 1
}

// At spells the operand for a message, with the default server if it has none.
func (r Ref) At(server string) string {
	r.Server = cmp.Or(r.Server, server)
	return r.String()
}

func (r Ref) String() string {
	text := strconv.FormatUint(r.Seq, 10)
	if r.Array {
		text += "[" + r.Indices.String() + "]"
	}
	if r.Server != "" {
		text += "." + r.Server
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (r Ref) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ref) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRef(string(text))
	return err
}

// NamesCluster reports whether a server name that a user typed means the
// cluster of that name on that host. No name means the default; a domain and
// a port do not count.
func NamesCluster(typed, cluster, host string) bool {
	short := func(name string) string {
		if end := strings.IndexAny(name, ".:"); end >= 0 {
			name = name[:end]
		}
		return strings.ToLower(name)
	}
	typed = short(typed)
	return typed == "" || typed == short(cluster) || typed == short(host) || typed == "localhost"
}

// RunID numbers every start of every job in a cluster. A report that carries
// a superseded number changes nothing.
type RunID uint64
