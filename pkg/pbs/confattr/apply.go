package confattr

import (
	"slices"
	"strings"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The large tables are built on first use, which most commands never come to.
var (
	serverTable = sync.OnceValue(serverObject)
	queueTable  = sync.OnceValue(queueObject)
)

// ApplyConfig is the configuration after a directive on the server, the
// scheduler, a queue or a resource. The notes say what was not stored. The
// caller checks rights, and that no job or node needs what is deleted.
func ApplyConfig(config *pbs.Config, directive *pbs.Directive) (next *pbs.Config, notes []string, err error) {
	e := &edit{config: new(*config)}
	switch {
	case directive.Verb != pbs.Create && directive.Verb != pbs.Set && directive.Verb != pbs.Delete:
		err = pbs.ErrInvalidRequest.Because("%q is no verb: use create, set or delete", directive.Verb)
	case directive.Object == pbs.ServerObject && directive.Verb != pbs.Set:
		err = pbs.ErrInvalidRequest.Because("qmgr cannot %s a server: use set or unset", directive.Verb)
	case directive.Object == pbs.ServerObject:
		err = serverTable().apply(e, &e.config.Server, directive.Settings)
	case directive.Object == pbs.SchedObject:
		err = e.applyToSched(directive)
	case directive.Object == pbs.QueueObject:
		err = e.applyToQueue(directive)
	case directive.Object == pbs.ResourceObject:
		err = e.applyToResource(directive)
	case directive.Object == pbs.PeerObject:
		err = e.applyToPeer(directive)
	default:
		err = pbs.ErrInvalidRequest.Because("%q is none of server, sched, queue, resource and peer", directive.Object)
	}
	if err != nil {
		return nil, nil, err
	}
	return e.config, e.notes, nil
}

// ApplyNode is the node after the settings.
func ApplyNode(config *pbs.Config, node *pbs.Node, settings []pbs.Setting) (next *pbs.Node, notes []string, err error) {
	e, next := &edit{config: config}, new(*node)
	if err := nodeObject().apply(e, next, settings); err != nil {
		return nil, nil, err
	}
	return next, e.notes, nil
}

// catalogue is what can be asked about a kind of object without having one.
type catalogue interface {
	names() []string
	roleNeeded([]pbs.Setting) pbs.Role
	checkListed(name string) *pbs.Error
}

// catalogueOf is nil for an unknown kind.
func catalogueOf(kind pbs.ObjectKind) catalogue {
	switch kind {
	case pbs.ServerObject:
		return serverTable()
	case pbs.SchedObject:
		return schedObject()
	case pbs.QueueObject:
		return queueTable()
	case pbs.NodeObject:
		return nodeObject()
	case pbs.ResourceObject:
		return resourceObject()
	case pbs.PeerObject:
		return peerObject()
	}
	return nil
}

// RoleNeeded is the least role that may give the directive.
func RoleNeeded(directive *pbs.Directive) pbs.Role {
	if known := catalogueOf(directive.Object); known != nil && directive.Verb == pbs.Set && directive.Object != pbs.ResourceObject {
		return known.roleNeeded(directive.Settings)
	}
	return manager
}

// Settable is the names of the attributes that objects of a kind take.
func Settable(kind pbs.ObjectKind) []string {
	if known := catalogueOf(kind); known != nil {
		return known.names()
	}
	return nil
}

// CheckListed refuses a name that objects of the kind, which must be a
// known one, have in no PBS.
func CheckListed(kind pbs.ObjectKind, name string) *pbs.Error {
	return catalogueOf(kind).checkListed(name)
}

// ownerOf is the first kind of object that has the attribute, if any has.
func ownerOf(name string) pbs.ObjectKind {
	for _, kind := range []pbs.ObjectKind{pbs.ServerObject, pbs.SchedObject, pbs.QueueObject, pbs.NodeObject} {
		if slices.ContainsFunc(Settable(kind), func(known string) bool { return strings.EqualFold(known, name) }) {
			return kind
		}
	}
	return ""
}
