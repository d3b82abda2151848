package server

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// vetSubmission lets the site's hook refuse or change a new job.
func (l *leader) vetSubmission(command *state.Command, config *pbs.Config, dryRun bool) (err error) {
	if config.Server.Hook == "" {
		return nil
	}
	submit, caller := command.Submit, command.Caller
	var job *pbs.Job
	l.store.Read(func(view store.View) { job, err = view.Propose(caller, submit, pbs.TimeOf(time.Now())) })
	if err != nil {
		return err
	}
	input := func(status *pbs.JobStatus) *hookInput {
		in := newHookInput("submit", caller, status)
		in.DryRun = dryRun
		return in
	}
	patience, cancel := context.WithTimeout(l.running, hookTurnPatience)
	defer cancel()
	ruling := l.vet(patience, vetting{command, config, &pbs.JobStatus{Job: *job, Server: config.Name, Environment: submit.Environment}, &submit.Queue, input})
	switch submit.Spec.Verdicts = ruling.Verdicts; {
	case l.running.Err() != nil:
		return errNotLeading
	case ruling.Refusal != nil:
		return ruling.Refusal
	case ruling.Queue == "" && len(ruling.Settings) == 0:
		return nil
	}
	asSite := jobattr.Context{When: jobattr.AtSubmission, Role: pbs.ManagerRole, Server: config.Name, Host: caller.Host}
	if err = jobattr.Apply(submit.Spec, ruling.Settings, asSite); err == nil && ruling.Queue != "" {
		l.store.Read(func(view store.View) { _, err = view.Destination(ruling.Queue, caller.Host) })
	}
	if err != nil {
		return state.HookMistake(err)
	}
	submit.Queue = cmp.Or(ruling.Queue, submit.Queue)
	submit.Spec.Notes = append(submit.Spec.Notes, clip(ruling.Note(), keptNoteBytes))
	return nil
}

// vetAction has the hook rule on each job of a qalter or qmove. The state
// machine refuses a job that has no ruling.
func (l *leader) vetAction(command *state.Command) error {
	var config *pbs.Config
	l.store.Read(func(view store.View) {
		if view.NeedsRuling(command.Act) {
			if _, repeated := view.Receipt(command); !repeated {
				config = view.Config()
			}
		}
	})
	if config == nil {
		return nil
	}
	patience, cancel := context.WithTimeout(l.running, hookTurnPatience)
	defer cancel()
	command.Rulings = map[uint64]state.Ruling{}
	var mu sync.Mutex
	var calls errgroup.Group
	calls.SetLimit(mostHooks / 2)
	for _, ref := range command.Act.Jobs {
		calls.Go(func() error {
			if ruling, found := l.vetChange(patience, command, config, ref); found {
				mu.Lock()
				defer mu.Unlock()
				command.Rulings[ref.Seq] = ruling
			}
			if l.running.Err() != nil {
				return errNotLeading
			}
			return nil
		})
	}
	return calls.Wait()
}

func (l *leader) vetChange(patience context.Context, command *state.Command, config *pbs.Config, ref pbs.Ref) (ruling state.Ruling, found bool) {
	var present, future *pbs.Job
	var environment []byte
	var err error
	l.store.Read(func(view store.View) {
		if present, future, err = view.Foresee(command.Caller, command.Act, ref); err == nil {
			environment = view.Content(present.Spec.Environment)
		}
	})
	if err != nil {
		return state.Ruling{Refusal: pbs.AsError(err)}, present != nil
	}
	event := "alter"
	if command.Act.Move != nil {
		event = "move"
	}
	status := &pbs.JobStatus{Job: *future, Server: config.Name, Environment: environment}
	// Where it runs belongs to the request that it started with.
	status.Run = nil
	ruling = l.vet(patience, vetting{command, config, status, command.Act.Move, func(status *pbs.JobStatus) *hookInput {
		in := newHookInput(event, command.Caller, status)
		in.ID = present.ID.At(config.Name)
		return in
	}})
	ruling.Seen = state.Fingerprint(present)
	return ruling, true
}
