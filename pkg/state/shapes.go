package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// resolve works out a request under a queue's rules. It also gives the spec, which
// must be one that is being edited, the choices that it then has.
func (s *State) resolve(spec *pbs.Spec, queue *pbs.Queue, privileged bool) (*pbs.Request, error) {
	if !request.IsFlexible(spec.Asked) {
		if spec.Shape == 0 {
			spec.Choices = nil
		}
		return s.resolveOne(spec, queue, privileged)
	}
	choices, err := s.choicesOf(spec, queue, privileged)
	if err != nil {
		return nil, err
	}
	spec.Choices, spec.Shape = choices, 0
	return choices.Shapes[0].Request, nil
}

// choicesOf holds each shape to the rules for an ordinary job. A mistake in one
// refuses the job, and a limit only drops the shape, unless it is the last.
func (s *State) choicesOf(spec *pbs.Spec, queue *pbs.Queue, privileged bool) (*pbs.Choices, error) {
	if len(spec.Indices) > 0 {
		return nil, pbs.ErrBadValue.Because("the subjobs of an array all have one shape: give one width, or submit them as jobs of their own")
	}
	wishes, err := request.Expand(spec.Asked)
	if err != nil {
		return nil, err
	}
	choices := &pbs.Choices{Asked: spec.Asked}
	var refusal error
	for number, asked := range wishes {
		job := &pbs.Job{Spec: edit(spec), Queue: queue.Name}
		job.Spec.Asked, job.Spec.Choices = asked, nil
		switch err := s.admitShape(job, number, queue, privileged); {
		case err == nil:
			choices.Shapes = append(choices.Shapes, pbs.Shape{Asked: job.Spec.Asked, Request: job.Spec.Request})
		case !passing(err) && !slices.Contains([]pbs.Code{pbs.ErrResourceLimit, pbs.ErrHookRefused}, pbs.AsError(err).Code):
			return nil, err
		default:
			refusal = cmp.Or(refusal, err)
			why, _, _ := strings.Cut(pbs.AsError(err).Detail, "; submit again")
			dropShape(choices, asked, why)
		}
	}
	if choices.Shapes == nil {
		return nil, refusal
	}
	s.dropHopeless(choices, spec, queue)
	slices.SortStableFunc(choices.Shapes, func(a, b pbs.Shape) int {
		return cmp.Compare(a.Request.List.N(pbs.ResCPUs), b.Request.List.N(pbs.ResCPUs))
	})
	return choices, nil
}

func dropShape(choices *pbs.Choices, asked []pbs.Ask, why string) {
	choices.Dropped = append(choices.Dropped, "shape "+request.Label(asked)+" is dropped: "+why)
}

// admitShape fills in the request of a job that stands for the shape with that place in Expand.
func (s *State) admitShape(job *pbs.Job, number int, queue *pbs.Queue, privileged bool) (err error) {
	if spec := job.Spec; number < len(spec.Verdicts) {
		if verdict := spec.Verdicts[number]; verdict.Refusal != "" {
			return pbs.ErrHookRefused.Because("%s", verdict.Refusal)
		} else if verdict.Asked != nil {
			spec.Asked = verdict.Asked
		}
	}
	if job.Spec.Request, err = s.resolveOne(job.Spec, queue, privileged); err != nil {
		return err
	}
	if err := s.checkEntry(job); err != nil || privileged {
		return err
	}
	for _, kind := range []pbs.LimitKind{pbs.LimitPresent, pbs.LimitWaiting} {
		if over := s.meters.exceeded(job, kind, 1, true); over != nil {
			return over.refusal()
		}
	}
	return nil
}

// dropHopeless keeps all shapes if none could run, as an ordinary job is kept for
// nodes that may yet come, and where a peer might run them.
func (s *State) dropHopeless(choices *pbs.Choices, spec *pbs.Spec, queue *pbs.Queue) {
	if queue.Type != pbs.ExecutionQueue || queue.PeerExport && slices.ContainsFunc(s.config.Peers, (*pbs.Peer).Approved) {
		return
	}
	hopeful := pbs.Choices{Asked: choices.Asked, Dropped: slices.Clip(choices.Dropped)}
	job := &pbs.Job{Spec: edit(spec), Queue: queue.Name}
	for _, shape := range choices.Shapes {
		job.Spec.Choices, job.Spec.Request = nil, shape.Request
		if why := s.NeverRuns(job); why != "" {
			dropShape(&hopeful, shape.Asked, strings.TrimPrefix(why, CanNeverRun))
		} else {
			hopeful.Shapes = append(hopeful.Shapes, shape)
		}
	}
	if hopeful.Shapes != nil {
		*choices = hopeful
	}
}

// addShapesTo completes the class of a flexible job.
func addShapesTo(key []byte, job *pbs.Job) []byte {
	key = append(key, job.Spec.Objective...)
	for _, shaped := range job.EachShape()[1:] {
		key = append(append(key, '|'), ClassOf(shaped)...)
	}
	return key
}

// reopenChoice is for a record that is being edited and will wait again. A job
// with a checkpoint keeps the shape that this was taken in.
func reopenChoice(job *pbs.Job) {
	if !job.Checkpointed {
		job.Spec = job.Spec.Unshaped()
	}
}

// shapedForOperator is the shape for qrun: the narrowest with a chunk for each of
// several nodes that are named, or else the narrowest that has room.
func (a *acting) shapedForOperator(job *pbs.Job) *pbs.Job {
	nodes := a.action.Run.Nodes
	if a.action.Run.SameNodes {
		nodes = job.LastNodes
	}
	for _, shaped := range job.EachShape() {
		if shaped == job || len(nodes) == shaped.Spec.Request.ChunkCount() || len(nodes) == 0 && a.Fit(shaped, Fitting{}) != nil {
			return shaped
		}
	}
	return job.InShape(1)
}

// shapedLike guesses the shape of a run that was found on a node. It takes the
// widest with that many chunks, so that no CPU in use is given to another job.
func shapedLike(job *pbs.Job, run pbs.NotedRun) *pbs.Job {
	if job == nil {
		return nil
	}
	for _, shaped := range slices.Backward(job.EachShape()) {
		if shaped.Spec.Request.ChunkCount() == len(run.Nodes) {
			return shaped
		}
	}
	return job
}

// withVerdicts has the hook's word on each shape. A job that changes its queue is
// resolved when it gets there.
func (a *acting) withVerdicts(job *pbs.Job, ruling Ruling) (_ *pbs.Job, err error) {
	if ruling.Verdicts == nil {
		return job, nil
	}
	job = edit(job)
	job.Spec = edit(job.Spec)
	if job.Spec.Verdicts = ruling.Verdicts; a.action.Move != nil || ruling.Queue != "" {
		return job, nil
	}
	privileged := a.caller.Role >= pbs.OperatorRole
	if job.Spec.Request, err = a.resolve(job.Spec, a.config.Queue(job.Queue), privileged); err != nil || privileged {
		return job, err
	}
	return job, a.checkRoom(job)
}

// ShownToHook is an ordinary job that differs from a flexible one only in its
// asks, as it would be on coming to a destination. Nil is the job's own queue.
func (s *State) ShownToHook(job *pbs.Job, asked []pbs.Ask, destination *string, host string) (_ *pbs.Job, err error) {
	job = edit(job)
	job.Spec = edit(job.Spec)
	job.Spec.Asked, job.Spec.Choices, job.Spec.Shape = asked, nil, 0
	if destination == nil {
		job.Spec.Request, err = s.resolveOne(job.Spec, s.config.Queue(job.Queue), true)
		return job, err
	}
	queue, err := s.aim(job.Spec, *destination, host)
	if err != nil {
		// The hook may be the site's way to choose a queue.
		queue = &pbs.Queue{}
	}
	return s.arriving(job, queue)
}
