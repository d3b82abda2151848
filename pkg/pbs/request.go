package pbs

import "iter"

// Ask is one NAME=VALUE of qsub -l, as typed.
type Ask struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Request is what a job needs, after translation and defaults.
type Request struct {
	// List is Resource_List: the job-wide values, the totals over all chunks,
	// and select, place and nodect.
	List   Resources `json:"list"`
	Chunks []Chunk   `json:"chunks"`
	Place  Place     `json:"place,omitzero"`
}

// Chunk is Count bundles of resources, each of which must come from one node.
type Chunk struct {
	Count     int       `json:"count"`
	Resources Resources `json:"resources"`
}

// Arrangement says how a job's chunks may share nodes.
type Arrangement string

// The arrangements. A node has one vnode, so vscatter is Scatter.
const (
	Free    Arrangement = ""
	Pack    Arrangement = "pack"
	Scatter Arrangement = "scatter"
)

// Place is the parsed -l place.
type Place struct {
	Arrangement Arrangement `json:"arrangement,omitzero"`
	// Exclusive is excl or exclhost: no other job on the job's nodes.
	Exclusive bool `json:"exclusive,omitzero"`
	// Shared is true if the job said "shared", which overrides a node's
	// default_excl.
	Shared bool `json:"shared,omitzero"`
	// Group names a string resource on which all the job's nodes must agree.
	Group string `json:"group,omitzero"`
}

// Walltime is the limit on running time, or 0 for none.
func (r *Request) Walltime() Duration { return Duration(r.List.N(ResWalltime)) }

// ChunkCount is the number of chunks, repeats included.
func (r *Request) ChunkCount() int {
	count := 0
	for _, chunk := range r.Chunks {
		count += chunk.Count
	}
	return count
}

// EachChunk yields every chunk with its number, repeats included, in the
// order of Run.Slots.
func (r *Request) EachChunk() iter.Seq2[int, Resources] {
	return func(yield func(int, Resources) bool) {
		number := 0
		for _, chunk := range r.Chunks {
			for range chunk.Count {
				if !yield(number, chunk.Resources) {
					return
				}
				number++
			}
		}
	}
}
