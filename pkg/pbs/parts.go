package pbs

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Parts follows a run of several nodes to its end. Each node runs a part: the
// first the script, and the others, its sisters, what the script starts there.
type Parts struct {
	// Over has the nodes whose part has ended, and Spent what the sisters among them used.
	Over  []string `json:"over,omitzero"`
	Spent Usage    `json:"spent,omitzero"`
	// Leaving has the sisters that the job has given back.
	Leaving []string `json:"leaving,omitzero"`
	// First is the result of the first node, and Failure that of a sister which
	// ended unasked before it. Either ends the whole run.
	First   *Result `json:"first,omitzero"`
	Failure *Result `json:"failure,omitzero"`
}

// GoesOn reports whether the node has a part in the run that has not ended.
func (r *Run) GoesOn(node string) bool {
	return slices.ContainsFunc(r.Slots, func(slot Slot) bool { return slot.Node == node }) && (r.Parts == nil || !slices.Contains(r.Parts.Over, node))
}

// Leaves reports whether the job has given the node back, or is doing so.
func (r *Run) Leaves(node string) bool {
	return r.Parts != nil && slices.Contains(r.Parts.Leaving, node)
}

// Released reports whether the node has been given back, and is free.
func (r *Run) Released(node string) bool { return r.Leaves(node) && !r.GoesOn(node) }

// Ending reports whether all of the run is to stop.
func (r *Run) Ending() bool {
	return r.Stop != nil || r.Parts != nil && (r.Parts.First != nil || r.Parts.Failure != nil)
}

// Harmless reports whether what may be left of the run on its sisters cannot
// meet a later run: the script has ended for good, or never started.
func (r *Run) Harmless() bool {
	if r.Parts == nil || r.Parts.First == nil {
		return false
	}
	first, failure := r.Parts.First, r.Parts.Failure
	return first.NeverStarted() || !first.Rebooted && first.Status != ExitCheckpointed && (failure == nil || failure.Breach != nil) && (r.Stop == nil || !r.Stop.Requeue)
}

// NeverStarted reports whether the run certainly had no process.
func (r *Result) NeverStarted() bool {
	return r.Usage.Session == 0 && r.Status != ExitLost && r.Status != 0
}

// Plus adds what another node has used.
func (u Usage) Plus(other Usage) Usage {
	u.CPUTime, u.Mem, u.VMem = u.CPUTime+other.CPUTime, u.Mem+other.Mem, u.VMem+other.VMem
	return u
}

// HeldChunks is Request.EachChunk without those that have been given back. The
// job must have a Run.
func (j *Job) HeldChunks() iter.Seq2[int, Resources] {
	return func(yield func(int, Resources) bool) {
		for number, chunk := range j.Spec.Request.EachChunk() {
			if !j.Run.Slots[number].Released && !yield(number, chunk) {
				return
			}
		}
	}
}

// maxNodeFile keeps mpiprocs, which books nothing, from filling a node's memory or disk.
const maxNodeFile = 32 << 20

// NodeFile is the content of PBS_NODEFILE: a line for each MPI process.
func (j *Job) NodeFile() (string, error) {
	var lines strings.Builder
	for number, chunk := range j.HeldChunks() {
		node, ranks := j.Run.Slots[number].Node, int(min(chunk.N(ResCPUs), 1))
		if value, ok := chunk.Get(ResMPIProcs); ok {
			ranks = int(value.N)
		}
		if ranks > (maxNodeFile-lines.Len())/(len(node)+1) {
			return "", fmt.Errorf("its PBS_NODEFILE would have more than %s: ask for fewer mpiprocs", FormatSize(maxNodeFile))
		}
		if !j.Run.Leaves(node) {
			lines.WriteString(strings.Repeat(node+"\n", ranks))
		}
	}
	return lines.String(), nil
}
