package pbs

import (
	"slices"
	"strings"
)

// MaxShapes bounds a flexible job's record, and the work of choosing for it.
const MaxShapes = 16

// Objective is what a flexible job's shape is chosen for. Empty is FinishSoonest.
type Objective string

// The objectives.
const (
	FinishSoonest Objective = "soonest"
	UseLeast      Objective = "least"
)

// Choices is what a flexible job may run as.
//
// While the job waits, its Spec has the Request of the first shape. From its start
// the Spec has the Request and the Asked of the chosen one, so all that deals with
// runs sees an ordinary job.
type Choices struct {
	// Asked has the ranges and alternatives, for a requeue to put back.
	Asked []Ask `json:"asked"`
	// Shapes has the fewest CPUs first.
	Shapes []Shape `json:"shapes"`
	// Dropped says which shapes were left out, and why.
	Dropped []string `json:"dropped,omitzero"`
}

// Shape is one way to run.
type Shape struct {
	Asked   []Ask    `json:"asked"`
	Request *Request `json:"request"`
}

// ShapeVerdict is the submission hook's word on one shape.
type ShapeVerdict struct {
	Refusal string `json:"refusal,omitzero"`
	// Asked, if set, replaces the shape's own.
	Asked []Ask `json:"asked,omitzero"`
}

// Flexible reports whether the job's shape is still to be chosen.
func (s *Spec) Flexible() bool { return s.Choices != nil && s.Shape == 0 }

// InShape is a copy of a flexible job with that shape chosen, counting from 1.
// Any other job, or number, gives the job itself.
func (j *Job) InShape(number int) *Job {
	if !j.Spec.Flexible() || number < 1 || number > len(j.Spec.Choices.Shapes) {
		return j
	}
	job, spec, shape := *j, *j.Spec, j.Spec.Choices.Shapes[number-1]
	job.Spec, spec.Shape, spec.Asked, spec.Request = &spec, number, shape.Asked, shape.Request
	return &job
}

// EachShape is the job in each of its shapes, or else only the job itself.
func (j *Job) EachShape() []*Job {
	if !j.Spec.Flexible() {
		return []*Job{j}
	}
	jobs := make([]*Job, len(j.Spec.Choices.Shapes))
	for i := range jobs {
		jobs[i] = j.InShape(i + 1)
	}
	return jobs
}

// Unshaped undoes InShape.
func (s *Spec) Unshaped() *Spec {
	if s.Shape == 0 {
		return s
	}
	spec := *s
	spec.Shape, spec.Asked, spec.Request = 0, s.Choices.Asked, s.Choices.Shapes[0].Request
	return &spec
}

// Most is the largest amount of a resource that any shape has.
func (c *Choices) Most(resource string) (most int64) {
	for _, shape := range c.Shapes {
		most = max(most, shape.Request.List.N(resource))
	}
	return most
}

// Without leaves a resource out of every shape's list. Nil stays nil.
func (c *Choices) Without(resource string) *Choices {
	if c == nil {
		return nil
	}
	shapes := slices.Clone(c.Shapes)
	for i := range shapes {
		request := *shapes[i].Request
		request.List, shapes[i].Request = request.List.Without(resource), &request
	}
	return &Choices{Asked: c.Asked, Shapes: shapes, Dropped: c.Dropped}
}

// String is the shapes as alternatives of select. It is empty for nil.
func (c *Choices) String() string {
	if c == nil {
		return ""
	}
	var selects []string
	for _, shape := range c.Shapes {
		selects = append(selects, shape.Request.Select())
	}
	return strings.Join(selects, "|")
}

// Note says which shapes were dropped. It is empty if none was, and for nil.
func (c *Choices) Note() string {
	if c == nil {
		return ""
	}
	return strings.Join(c.Dropped, "; ")
}

// Select is Resource_List.select.
func (r *Request) Select() string {
	value, _ := r.List.Get(ResSelect)
	return value.Text
}

// ShapeEstimate is the scheduler's estimate for a job in one shape.
type ShapeEstimate struct {
	Select   string   `json:"select"`
	CPUs     int64    `json:"cpus"`
	Walltime Duration `json:"walltime,omitzero"`
	// Start is 0, and Nodes nil, if no start can be foreseen.
	Start Time     `json:"start,omitzero"`
	Nodes []string `json:"nodes,omitzero"`
	// Takes is the run time on those nodes.
	Takes Duration `json:"takes"`
	Basis Basis    `json:"basis"`
	// Overruns is true if earlier runs say that the walltime is too short.
	Overruns bool `json:"overruns,omitzero"`
	Best     bool `json:"best,omitzero"`
}

// Basis is what a run time was worked out from.
type Basis string

// The bases, the firmest first.
const (
	FromThisWidth   Basis = "earlier runs"
	FromOtherWidths Basis = "other widths"
	FromSimilarJobs Basis = "similar jobs"
	FromWalltime    Basis = "walltime"
	FromNothing     Basis = "a guess"
)

// Measured reports whether the application itself has been timed.
func (b Basis) Measured() bool { return b == FromThisWidth || b == FromOtherWidths }
