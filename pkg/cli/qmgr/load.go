package qmgr

import (
	"errors"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// freshQueue is the queue that a new cluster starts with.
func freshQueue() string { return pbs.NewConfig("").Server.DefaultQueue }

// load is what a file has done so far.
type load struct {
	createdQueue, setServer, setJobNumber, namedFreshQueue bool
}

func (l *load) observe(directive *pbs.Directive) {
	switch directive.Object {
	case pbs.QueueObject:
		l.createdQueue = l.createdQueue || directive.Verb == pbs.Create
		l.namedFreshQueue = l.namedFreshQueue || directive.Name == freshQueue()
	case pbs.ServerObject:
		l.setServer = true
		l.setJobNumber = l.setJobNumber || jobNumberAt(directive) >= 0
	}
}

// existsInFreshCluster reports whether a creation failed only because of what a
// cluster has before any dump is loaded: its first queue, and nodes that joined.
func existsInFreshCluster(directive *pbs.Directive, err error) bool {
	refusal, ok := errors.AsType[*pbs.Error](err)
	return ok && (refusal.Code == pbs.ErrNodeExists || refusal.Code == pbs.ErrQueueExists && directive.Name == freshQueue())
}

// advise says what is left to do after a server's dump.
func (s *session) advise() {
	if !s.load.createdQueue || !s.load.setServer {
		return
	}
	if !s.load.setJobNumber {
		s.note("to continue your old job numbers, so that no output file is overwritten, run: qmgr -c 'set server " +
			confattr.NextJobNumber + " = N', with N above the last number used")
	}
	if cluster, err := s.client.Cluster(s.command.Context()); err == nil && !s.load.namedFreshQueue && cluster.Config.Queue(freshQueue()) != nil {
		s.note("queue " + freshQueue() + " is not in this file but still exists; if you do not want it, run: qmgr -c 'delete queue " + freshQueue() + "'")
	}
}

// hook passes over the hooks of a dump, and refuses those that are asked for directly.
func (s *session) hook(statement script.Statement) error {
	const reason = "peerbatch does not run hooks of OpenPBS: use the server's submit_hook, and prologue, epilogue and health_check in pbsmom.toml"
	listing := statement.Verb == script.List || statement.Verb == script.Print
	if listing && (len(statement.Names) == 0 || statement.Names[0] == everything) {
		return nil
	}
	if len(statement.Names) == 0 {
		return errors.New(reason)
	}
	for _, name := range statement.Names {
		if s.load != nil && !listing && statement.Verb != script.Export {
			s.note(confattr.NotePrefix + string(statement.Object) + " " + name + ": " + reason)
		} else {
			s.refused(name, pbs.ErrInvalidRequest.Because(reason), pbs.ErrInvalidRequest.ExitStatus())
		}
	}
	return nil
}
