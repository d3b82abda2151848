// Package predict tells how long a job will run from its owner's earlier runs.
//
// It is part of the state machine: no clock, no I/O, and the same result on
// every architecture.
package predict

import "github.com/peerbatch/peerbatch/pkg/pbs"

// Key is what jobs are compared by. Its fingerprints are stored, so the way of
// computing them must stay. They are short because only one owner's jobs are
// ever compared, and a collision merely spoils a guess.
type Key struct {
	// Program stands for the script's text, or the program's path.
	Program uint32 `json:"program"`
	// Application adds the arguments and the job's name to Program.
	Application uint32 `json:"application"`
	// Inputs adds the environment, which carries qsub -v, and the folder.
	Inputs uint32 `json:"inputs"`
	// Stem stands for the name without its digits, so that run07 is like run08.
	Stem     uint32       `json:"stem"`
	Walltime pbs.Duration `json:"walltime,omitzero"`
	CPUs     int64        `json:"cpus"`
}

// KeyOf is the key of a job.
func KeyOf(spec *pbs.Spec) Key {
	program, arguments := emptyPrint.with(abridged(spec.Script)), spec.ScriptArguments
	if len(spec.Program) > 0 {
		program, arguments = program.with(string(spec.Program[0])), spec.Program[1:]
	}
	application := program.with(spec.Name)
	for _, argument := range arguments {
		application = application.with(string(argument))
	}
	stem := emptyPrint
	for _, b := range []byte(spec.Name) {
		if b < '0' || b > '9' {
			stem = stem.withByte(b)
		}
	}
	return Key{
		Program: uint32(program), Application: uint32(application), Stem: uint32(stem),
		Inputs:   uint32(application.with(abridged(spec.Environment)).with(string(spec.WorkDir))),
		Walltime: spec.Request.Walltime(), CPUs: spec.Request.List.N(pbs.ResCPUs),
	}
}

// abridged is as much of a digest as a fingerprint can use.
func abridged(digest pbs.Digest) string { return string(digest[:min(len(digest), 16)]) }

// fingerprint is FNV-1a. Package hash/fnv would allocate for each string.
type fingerprint uint32

const emptyPrint fingerprint = 2166136261

func (f fingerprint) withByte(b byte) fingerprint { return (f ^ fingerprint(b)) * 16777619 }

func (f fingerprint) with(word string) fingerprint {
	for at := range len(word) {
		f = f.withByte(word[at])
	}
	return f.withByte(0)
}

// Likeness says how much two jobs of one owner have in common. More is closer.
type Likeness int

// From SameRequest on, both jobs ask for the same CPUs. The same application is
// taken to need the same time whatever walltime it asks for; all looser matches
// above SameOwner need the same walltime.
const (
	SameOwner Likeness = iota
	SameWalltime
	SameRequest
	SameStem
	SameProgram
	SameApplication
	SameInputs
)

// Likeness compares two keys.
func (k Key) Likeness(other Key) Likeness {
	sameCPUs := k.CPUs == other.CPUs
	switch {
	case sameCPUs && k.Inputs == other.Inputs && k.Walltime == other.Walltime:
		return SameInputs
	case sameCPUs && k.Application == other.Application:
		return SameApplication
	case k.Walltime != other.Walltime:
		return SameOwner
	case !sameCPUs:
		return SameWalltime
	case k.Program == other.Program:
		return SameProgram
	case k.Stem == other.Stem:
		return SameStem
	}
	return SameRequest
}

// bound keeps a prediction within the walltime.
func (k Key) bound(prediction pbs.Duration) pbs.Duration {
	if k.Walltime > 0 {
		return min(prediction, k.Walltime)
	}
	return prediction
}
