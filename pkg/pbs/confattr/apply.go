package confattr

import "github.com/peerbatch/peerbatch/pkg/pbs"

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
		err = serverObject().apply(e, &e.config.Server, directive.Settings)
	case directive.Object == pbs.SchedObject:
		err = e.applyToSched(directive)
	case directive.Object == pbs.QueueObject:
		err = e.applyToQueue(directive)
	case directive.Object == pbs.ResourceObject:
		err = e.applyToResource(directive)
	default:
		err = pbs.ErrInvalidRequest.Because("%q is none of server, sched, queue and resource", directive.Object)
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

// RoleNeeded is the least role that may give the directive.
func RoleNeeded(directive *pbs.Directive) pbs.Role {
	if directive.Verb == pbs.Set {
		switch directive.Object {
		case pbs.ServerObject:
			return serverObject().roleNeeded(directive.Settings)
		case pbs.SchedObject:
			return schedObject().roleNeeded(directive.Settings)
		case pbs.QueueObject:
			return queueObject().roleNeeded(directive.Settings)
		case pbs.NodeObject:
			return nodeObject().roleNeeded(directive.Settings)
		}
	}
	return manager
}

// Settable is the names of the attributes that objects of a kind take.
func Settable(kind pbs.ObjectKind) []string {
	switch kind {
	case pbs.ServerObject:
		return serverObject().names()
	case pbs.SchedObject:
		return schedObject().names()
	case pbs.QueueObject:
		return queueObject().names()
	case pbs.NodeObject:
		return nodeObject().names()
	case pbs.ResourceObject:
		return resourceObject().names()
	}
	return nil
}

// CheckListed refuses a name that objects of the kind have in no PBS.
func CheckListed(kind pbs.ObjectKind, name string) *pbs.Error {
	switch kind {
	case pbs.ServerObject:
		return serverObject().checkKnown(name)
	case pbs.SchedObject:
		return schedObject().checkKnown(name)
	case pbs.QueueObject:
		return queueObject().checkKnown(name)
	case pbs.NodeObject:
		return nodeObject().checkKnown(name)
	}
	return resourceObject().checkKnown(name)
}

// ownerOf is the first kind of object that has the attribute, if any has.
func ownerOf(name string) pbs.ObjectKind {
	switch {
	case serverObject().find(name) != nil:
		return pbs.ServerObject
	case schedObject().find(name) != nil:
		return pbs.SchedObject
	case queueObject().find(name) != nil:
		return pbs.QueueObject
	case nodeObject().find(name) != nil:
		return pbs.NodeObject
	}
	return ""
}
