package state

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Line is equal for waiting jobs that every site would take or decline alike,
// so that finding work for a peer costs the number of lines, not of jobs.
type Line string

// LineOf is a job's line.
func LineOf(job *pbs.Job) Line {
	spec := job.Spec
	words := []string{string(ClassOf(job)), spec.Site, spec.SiteQueue, WhyAtHome(spec), string(spec.Shell), string(spec.InitDir)}
	if spec.NeedsSight() {
		words = append(words, spec.Host, string(spec.WorkDir))
	}
	if spec.Sandbox {
		words = append(words, "sandbox")
	}
	if len(spec.Program) > 0 {
		words = append(words, string(spec.Program[0]))
	}
	return Line(strings.Join(words, "\x00"))
}

type waitingJob struct {
	line Line
	job  *pbs.Job
}

// last stands behind all the jobs of a line.
var last = &pbs.Job{Spec: &pbs.Spec{Priority: math.MinInt}, Ticket: math.MaxUint64}

func (w waitingJob) before(other waitingJob) bool {
	if w.line != other.line {
		return w.line < other.line
	}
	// A subjob that has come back goes before the rest of its array.
	return cmp.Or(cmp.Compare(other.job.Spec.Priority, w.job.Spec.Priority), cmp.Compare(w.job.Ticket, other.job.Ticket),
		cmp.Compare(w.job.ID.Seq, other.job.ID.Seq), cmp.Compare(w.job.ID.Part-2, other.job.ID.Part-2)) < 0
}

// waitingJobs is the records that only lack room. Its tree is nil, and costs
// nothing, in a mirror and in a cluster without peers.
type waitingJobs struct{ tree *btree.BTreeG[waitingJob] }

func (w waitingJobs) post(job *pbs.Job, sign int) {
	if w.tree != nil && (job.State == pbs.Queued || job.State == pbs.Begun) && (job.Array == nil || len(job.Array.Remaining) > 0) {
		toggle(w.tree, waitingJob{LineOf(job), job}, sign)
	}
}

func (s *State) configureWaiting() {
	switch waiting := &s.federation.waiting; {
	case s.history == nil || !slices.ContainsFunc(s.config.Peers, (*pbs.Peer).Approved):
		waiting.tree = nil
	case waiting.tree == nil:
		waiting.tree = btree.NewG(treeDegree, waitingJob.before)
		for job := range s.JobsFrom(pbs.JobID{}) {
			waiting.post(job, +1)
		}
	}
}

// HasWaiting reports whether there is any line.
func (s *State) HasWaiting() bool {
	tree := s.federation.waiting.tree
	return tree != nil && tree.Len() > 0
}

// Head is the first record of a line.
type Head struct {
	Line Line
	Job  *pbs.Job
}

// Heads has the lines, by the tickets of their first jobs.
func (s *State) Heads() (heads []Head) {
	tree := s.federation.waiting.tree
	for from, found := (waitingJob{job: last}), tree != nil; found; {
		found = false
		tree.AscendGreaterOrEqual(from, func(first waitingJob) bool {
			heads, from.line, found = append(heads, Head{first.line, first.job}), first.line, true
			return false
		})
	}
	slices.SortFunc(heads, func(a, b Head) int { return byTicket(a.Job, b.Job) })
	return heads
}

// Queuers yields the jobs of a line in order, each array as the subjobs that
// its %limit lets start.
func (s *State) Queuers(head Head) iter.Seq[*pbs.Job] {
	return func(yield func(*pbs.Job) bool) {
		taken := map[uint64]int{}
		mayStart := func(id pbs.JobID) bool {
			array := s.Job(id.Parent())
			taken[id.Seq]++
			return array.Spec.MaxRunning == 0 || array.Array.Active+taken[id.Seq] <= array.Spec.MaxRunning
		}
		s.federation.waiting.tree.AscendGreaterOrEqual(waitingJob{head.Line, head.Job}, func(w waitingJob) bool {
			switch job := w.job; {
			case w.line != head.Line:
				return false
			case job.Array == nil:
				return job.ID.IsSubjob() && !mayStart(job.ID) || yield(job)
			}
			for index := range w.job.Array.Remaining.All() {
				if !mayStart(w.job.ID) {
					break
				} else if !yield(UnstartedSubjob(w.job, index)) {
					return false
				}
			}
			return true
		})
	}
}

// WhyAtHome says what in a job keeps it from all peers; it is empty if nothing does.
func WhyAtHome(spec *pbs.Spec) string {
	const override = "; -W peer=True lets it go"
	pinned := slices.ContainsFunc(spec.Request.Chunks, func(chunk pbs.Chunk) bool {
		_, host := chunk.Resources.Get(pbs.ResHost)
		_, vnode := chunk.Resources.Get(pbs.ResVnode)
		return host || vnode
	})
	switch {
	case spec.Peer != nil && !*spec.Peer:
		return "it says -W peer=False"
	case spec.Interactive:
		return "it is interactive"
	case spec.Deadline != 0:
		return "its deadline is promised here"
	case spec.ReserveAtStart:
		return "it is to become a reservation"
	case pinned:
		return "it names its nodes"
	case spec.Checkpoint != "" && spec.CheckpointPolicy().Enabled:
		return "its checkpoints would stay behind"
	case spec.Roams():
		return ""
	case spec.ExportAll:
		return "-V may carry secrets" + override
	case spec.NeedsSight() && spec.WorkDirLandmark() == nil:
		return "its submit directory is not known" + override
	}
	if file := strandedFile(spec); file != "" {
		return fmt.Sprintf("%s is not on the submit host%s", file, override)
	}
	return ""
}

// strandedFile names a file that a node takes for its own, and so would not travel.
func strandedFile(spec *pbs.Spec) string {
	for _, stream := range []pbs.Stream{pbs.Stdout, pbs.Stderr} {
		stream = spec.Destination(stream)
		if name := string(spec.File(stream).Path); !pbs.IsDevice(name) && spec.OutputLandmark(stream, "/") == nil {
			return "its output"
		}
	}
	if slices.ContainsFunc(slices.Concat(spec.StageIn, spec.StageOut), func(file pbs.Staging) bool { return spec.LandmarkOf(file.Host, "/") == nil }) {
		return "a staged file"
	}
	return ""
}
