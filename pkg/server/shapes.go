package server

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// preview asks the scheduler about the job of a dry run. It is nil if none answers,
// and for a job with a deadline, which would not wait in line.
func (l *leader) preview(ctx context.Context, status *pbs.JobStatus) []pbs.ShapeEstimate {
	if status == nil || status.Spec.Deadline != 0 {
		return nil
	}
	job := status.Job
	job.Spec = new(*job.Spec)
	// The id is beyond any real one, and tells dry runs at the same time apart.
	job.ID.Seq, job.Spec.Depend = state.Newcomer.Seq-1-rand.Uint64N(1<<48), nil
	if prospect := l.scheduler.askWith(ctx, job.ID, sched.ToScheduler{Draft: &job}); prospect != nil {
		return prospect.Candidates
	}
	return nil
}

// whyNotThisShape explains a flexible job that has room in some shape, and waits for another.
func whyNotThisShape(job *pbs.Job, holdups []sched.Holdup) string {
	at := slices.IndexFunc(holdups, func(h sched.Holdup) bool { return h.Job == job.ID && h.Shape > 1 })
	if at < 0 {
		return ""
	}
	return fmt.Sprintf("Job waits for select=%s, which is to be free by %s and is expected to serve it better than any shape that could start now",
		job.InShape(holdups[at].Shape).Spec.Request.Select(), commentTime(holdups[at].Start))
}

// vetting is one job on its way past the hook.
type vetting struct {
	command *state.Command
	config  *pbs.Config
	status  *pbs.JobStatus
	// destination is nil for a job that stays in its queue.
	destination *string
	// input is what the hook is told of a job.
	input func(*pbs.JobStatus) *hookInput
}

// vet shows the hook a flexible job once in each shape, as an ordinary job, so
// that a hook need know nothing of shapes. What it says of resources holds for
// that shape. All else is for the whole job, so a shape is dropped for which it
// says otherwise than for the first that it accepted.
func (l *leader) vet(patience context.Context, v vetting) state.Ruling {
	consult := func(status *pbs.JobStatus) state.Ruling {
		return l.consult(patience, &v.config.Server, v.command.Request, v.input(status))
	}
	if !v.status.Spec.Flexible() {
		return consult(v.status)
	}
	wishes, err := request.Expand(v.status.Spec.Asked)
	if err != nil {
		return state.Ruling{Refusal: pbs.AsError(err)}
	}
	var whole *state.Ruling
	var refusal *pbs.Error
	verdicts := make([]pbs.ShapeVerdict, len(wishes))
	for number, asked := range wishes {
		var shown *pbs.Job
		l.store.Read(func(view store.View) {
			shown, err = view.ShownToHook(&v.status.Job, asked, v.destination, v.command.Caller.Host)
		})
		if err != nil {
			verdicts[number].Refusal, refusal = err.Error(), cmp.Or(refusal, pbs.AsError(err))
			continue
		}
		status := *v.status
		status.Job = *shown
		ruling := consult(&status)
		if ruling.Refusal != nil && ruling.Refusal.Code != pbs.ErrHookRefused {
			return ruling
		}
		if verdicts[number], err = verdictOn(shown.Spec, &ruling); err != nil {
			return state.Ruling{Refusal: state.HookMistake(err)}
		}
		switch {
		case ruling.Refusal != nil:
			refusal = cmp.Or(refusal, ruling.Refusal)
		case whole == nil:
			whole = &ruling
		case ruling.Queue != whole.Queue || !slices.Equal(ruling.Settings, whole.Settings):
			verdicts[number] = pbs.ShapeVerdict{Refusal: "the site's submission hook wants another queue or other attributes for it than for the first shape"}
		}
	}
	if whole == nil {
		return state.Ruling{Refusal: refusal}
	}
	whole.Verdicts = verdicts
	return *whole
}

// verdictOn takes out of a ruling what it says of the shape alone.
func verdictOn(shape *pbs.Spec, ruling *state.Ruling) (verdict pbs.ShapeVerdict, err error) {
	if ruling.Refusal != nil {
		return pbs.ShapeVerdict{Refusal: "the site's submission hook says: " + clip(ruling.Refusal.Detail, keptNoteBytes)}, nil
	}
	var resources, others []pbs.Setting
	for _, setting := range ruling.Settings {
		if name, _, _ := strings.Cut(setting.Name, "."); strings.EqualFold(name, jobattr.ResourceList) {
			resources = append(resources, setting)
		} else {
			others = append(others, setting)
		}
	}
	if ruling.Settings = others; resources == nil {
		return verdict, nil
	}
	spec := *shape
	err = jobattr.Apply(&spec, resources, jobattr.Context{When: jobattr.WhileWaiting, Role: pbs.ManagerRole})
	return pbs.ShapeVerdict{Asked: spec.Asked}, err
}
