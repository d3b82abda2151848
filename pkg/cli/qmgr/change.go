package qmgr

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// change sends one directive for each object that the statement names.
func (s *session) change(statement script.Statement) error {
	verb := pbs.Verb(statement.Verb)
	if statement.Verb == script.Unset {
		verb = pbs.Set
	}
	if verb == pbs.Create && len(statement.Names) == 0 && !isSingle(statement.Object) {
		return fmt.Errorf("the name of the %s to create is missing", statement.Object)
	}
	names, err := s.resolve(statement.Object, statement.Names, func() ([]string, error) {
		objects, _, err := s.find(statement.Object, []string{everything})
		return namesOf(objects), err
	})
	if err != nil {
		return err
	}
	for _, name := range names {
		err := s.send(&pbs.Directive{Verb: verb, Object: statement.Object, Name: name, Settings: statement.Settings})
		if refusal, ok := errors.AsType[*pbs.Error](err); ok {
			s.refused(name, refusal, refusal.Code.ExitStatus())
		} else if err != nil {
			return err
		}
		if s.stopped() {
			break
		}
	}
	return nil
}

func (s *session) send(directive *pbs.Directive) error {
	if s.load != nil {
		s.load.observe(directive)
		if directive.Object == pbs.SchedObject && directive.Name != "" && directive.Name != confattr.DefaultSched {
			s.note(confattr.NotePrefix + "sched " + directive.Name + ": one scheduler serves the whole cluster")
			return nil
		}
	}
	if err := checkQsubArguments(directive); err != nil {
		return err
	}
	if err := s.createProperties(directive); err != nil {
		return err
	}
	passed, err := s.passedJobNumber(directive)
	if err != nil {
		return err
	}
	managed, err := s.client.Manage(s.command.Context(), directive)
	if s.load != nil && existsInFreshCluster(directive, err) {
		directive.Verb = pbs.Set
		managed, err = s.client.Manage(s.command.Context(), directive)
	}
	if err != nil {
		return err
	}
	for _, note := range append(managed.Notes, passed...) {
		if directive.Object == pbs.QueueObject {
			note += " (queue " + directive.Name + ")"
		}
		s.note(note)
	}
	return nil
}

// checkQsubArguments refuses defaults with which every qsub would fail. The
// server cannot, since only the commands read qsub's options.
func checkQsubArguments(directive *pbs.Directive) error {
	for _, setting := range directive.Settings {
		if directive.Object != pbs.ServerObject || !strings.EqualFold(setting.Name, confattr.QsubArguments) {
			continue
		}
		options, err := jobscript.ReadDefaults(string(setting.Value))
		if err == nil {
			_, err = jobscript.Qsub.Combine(options, time.Now())
		}
		if err != nil {
			return pbs.ErrBadValue.Because("%v", err).For(confattr.QsubArguments)
		}
	}
	return nil
}

// createProperties makes the resources that Torque's node properties become.
func (s *session) createProperties(directive *pbs.Directive) error {
	creations := confattr.Prerequisites(directive)
	if len(creations) == 0 {
		return nil
	}
	cluster, err := s.client.Cluster(s.command.Context())
	if err != nil {
		return err
	}
	for _, creation := range creations {
		if _, exists := confattr.FindResource(cluster.Config, creation.Name); exists {
			continue
		}
		// If this is refused, the directive itself says which property is missing.
		_, err := s.client.Manage(s.command.Context(), &creation)
		if _, refused := errors.AsType[*pbs.Error](err); err != nil && !refused {
			return err
		}
	}
	return nil
}

func jobNumberAt(directive *pbs.Directive) int {
	return slices.IndexFunc(directive.Settings, func(setting pbs.Setting) bool {
		return directive.Object == pbs.ServerObject && strings.EqualFold(setting.Name, confattr.NextJobNumber)
	})
}

// passedJobNumber is a note if the directive asks for a number that the server has passed.
func (s *session) passedJobNumber(directive *pbs.Directive) ([]string, error) {
	at := jobNumberAt(directive)
	if at < 0 {
		return nil, nil
	}
	cluster, err := s.client.Cluster(s.command.Context())
	if err != nil {
		return nil, err
	}
	if asked, err := strconv.ParseUint(string(directive.Settings[at].Value), 10, 64); err != nil || asked >= cluster.NextJobNumber {
		return nil, nil
	}
	return []string{fmt.Sprintf("%s%s: it is %d already, and numbers never go back", confattr.NotePrefix, confattr.NextJobNumber, cluster.NextJobNumber)}, nil
}
