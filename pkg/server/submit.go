package server

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// A job's record stays in memory, so what only informs is cut to these sizes.
const (
	keptArgumentBytes = 4096
	keptNotes         = 10
	keptNoteBytes     = 500
)

func (l *leader) submit(c *call, submission *api.Submission, command *state.Command) (_ *api.Submitted, err error) {
	var config *pbs.Config
	var repeated bool
	l.store.Read(func(view store.View) {
		config = view.Config()
		_, repeated = view.Receipt(command)
	})
	answer := &api.Submitted{}
	if !repeated {
		if defaults := config.Server.QsubArguments; submission.Defaults != nil && *submission.Defaults != defaults {
			return &api.Submitted{Defaults: &defaults}, nil
		}
		if command.Submit, err = newSubmit(c.caller, submission, config); err != nil {
			return nil, err
		}
		command.Submit.Spec.Via = pbs.HostRef{Name: c.host.Name, Role: c.host.Role}
		if err := l.vetSubmission(command, config, submission.DryRun); err != nil {
			return nil, err
		}
		if err := l.rehearse(command, submission.DryRun, answer); err != nil || submission.DryRun && command.Submit.Spec.Deadline == 0 {
			answer.Candidates = l.preview(c.Context(), answer.Job)
			return answer, err
		}
		if !submission.DryRun && !l.store.HasRoom(int64(len(submission.Script)+len(submission.Environment))) {
			return nil, l.noRoom()
		}
		if command.Submit.Spec.Deadline != 0 {
			return l.submitOnTerms(c.Context(), command, submission.DryRun, answer)
		}
	}
	// Even a repeated request goes through the log, which answers from its receipt.
	outcome, err := l.apply(c.Context(), command)
	if err != nil {
		return nil, err
	}
	if answer.ID = outcome.Job.At(config.Name); repeated {
		return answer, l.confirmPromise(c.Context(), outcome.Job, nil, answer)
	}
	return answer, nil
}

// noRoom lets another server take the job if one can.
func (l *leader) noRoom() error {
	if successor := l.successor(l.probeServers()); successor != nil && !successor.DiskFull && !l.store.HasRoom(0) {
		signal(l.steward.wake)
		return errNotLeading
	}
	return pbs.ErrUnavailable.Because("the disk of server %s is full, so no job is taken until there is room in %s; those that it has are safe", l.self.Name, l.dir)
}

// rehearse refuses a bad job before any of it reaches the log, and fills in
// what the answer says about a good one.
func (l *leader) rehearse(command *state.Command, dryRun bool, answer *api.Submitted) (err error) {
	l.store.Read(func(view store.View) {
		// An earlier copy of the request may just have filled the last place.
		if _, repeated := view.Receipt(command); repeated {
			return
		}
		var job *pbs.Job
		if job, err = view.Draft(command.Caller, command.Submit, pbs.TimeOf(time.Now())); err != nil {
			return
		}
		answer.Warning = cmp.Or(job.Comment, warnOf(view, job), job.Spec.Choices.Note())
		if dryRun {
			answer.Job = &pbs.JobStatus{Job: *job, Server: view.Config().Name, Environment: command.Submit.Environment}
			answer.Job.Comment = answer.Warning
		}
	})
	if answer.Job != nil {
		l.addHome(answer.Job)
	}
	return err
}

func newSubmit(caller pbs.Caller, submission *api.Submission, config *pbs.Config) (*state.Submit, error) {
	if len(submission.Program) > 0 {
		submission.Script = nil
	}
	if err := checkBounds(submission, config); err != nil {
		return nil, err
	}
	spec := &pbs.Spec{
		Name:            "STDIN",
		Owner:           caller.User,
		WorkDir:         submission.WorkDir,
		SubmitArguments: clip(submission.Arguments, keptArgumentBytes),
		Script:          pbs.DigestOf(submission.Script),
		Environment:     pbs.DigestOf(submission.Environment),
		Program:         submission.Program,
		ExportAll:       submission.ExportAll,
		ScriptArguments: submission.ScriptArguments,
	}
	for _, note := range submission.Notes[:min(len(submission.Notes), keptNotes)] {
		spec.Notes = append(spec.Notes, clip(note, keptNoteBytes))
	}
	if err := spec.AddLandmarks(submission.Landmarks); err != nil {
		return nil, err
	}
	if err := request.CheckRights(submission.Settings, config, caller.Role); err != nil {
		return nil, err
	}
	context := jobattr.Context{When: jobattr.AtSubmission, Role: caller.Role, Server: config.Name, Host: caller.Host}
	if err := jobattr.Apply(spec, submission.Settings, context); err != nil {
		return nil, err
	}
	return &state.Submit{Spec: spec, Queue: submission.Queue, Hold: submission.Hold, Script: submission.Script, Environment: submission.Environment}, nil
}

func clip[Text ~string](text Text, most int) Text {
	if len(text) <= most {
		return text
	}
	return Text(strings.ToValidUTF8(string(text[:most]), "")) + "..."
}

// checkBounds refuses what no node could start. qsub checks much of this first,
// but is not the only client.
func checkBounds(submission *api.Submission, config *pbs.Config) error {
	most := min(cmp.Or(config.Server.MaxScriptBytes, pbs.MaxScriptBytes), pbs.MaxScriptBytes)
	if size := int64(len(submission.Script)); size > most {
		return pbs.ErrScriptSize.Because("the script has %d bytes, and the limit is %d: keep data in files of their own", size, most)
	}
	if size := len(submission.Environment); size > pbs.MaxEnvironmentBytes {
		return pbs.ErrBadValue.Because("the environment has %d bytes, and the limit is %d: pass fewer variables with -v in place of -V", size, pbs.MaxEnvironmentBytes)
	}
	for entry := range bytes.SplitSeq(submission.Environment, []byte{0}) {
		if name, _, _ := bytes.Cut(entry, []byte("=")); len(entry) > pbs.MaxStringBytes {
			return pbs.ErrBadValue.Because("variable %.100s has %d bytes, and the limit is %d: put its value in a file", name, len(entry), pbs.MaxStringBytes)
		}
	}
	if dir := string(submission.WorkDir); !path.IsAbs(dir) || len(dir) > pbs.MaxPathBytes || strings.ContainsRune(dir, 0) {
		return pbs.ErrBadValue.Because("the working directory %.100q must be an absolute path of at most %d bytes", dir, pbs.MaxPathBytes)
	}
	total := 0
	for _, word := range slices.Concat(submission.Program, submission.ScriptArguments) {
		if total += len(word) + 1; total > pbs.MaxArgumentBytes || len(word) > pbs.MaxStringBytes || strings.ContainsRune(string(word), 0) {
			return pbs.ErrBadValue.Because("argument %.100q: arguments may have %d bytes each, %d in all, and no NUL; pass long ones in a file", word, pbs.MaxStringBytes, pbs.MaxArgumentBytes)
		}
	}
	return nil
}
