package qmgr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// everything is the name that stands for all objects of a kind.
const everything = "@default"

func isSingle(kind pbs.ObjectKind) bool { return kind == pbs.ServerObject || kind == pbs.SchedObject }

func (s *session) checkServer(name string) error {
	if name == "" || name == "default" || name == "active" {
		return nil
	}
	cluster, err := s.client.Cluster(s.command.Context())
	if err != nil {
		return err
	}
	return cli.CheckServer(cluster, name)
}

// resolve turns names as typed into those of objects. The server's is empty.
// The objects come from all, which is called only if @SERVER asks for them.
func (s *session) resolve(kind pbs.ObjectKind, typed []string, all func() ([]string, error)) ([]string, error) {
	if len(typed) == 0 && isSingle(kind) {
		return []string{""}, nil
	}
	if len(typed) == 0 {
		if typed = s.active[kind]; len(typed) == 0 {
			return nil, fmt.Errorf("no %s is named or active: put its name, or %s for all, after %[1]q", kind, everything)
		}
	}
	var names []string
	for _, operand := range typed {
		name, server, _ := strings.Cut(operand, "@")
		if kind == pbs.ServerObject && name != "" {
			name, server = "", name
		}
		if err := s.checkServer(server); err != nil {
			return nil, err
		}
		if name != "" || isSingle(kind) {
			names = append(names, name)
			continue
		}
		every, err := all()
		if err != nil {
			return nil, err
		}
		names = append(names, every...)
	}
	return names, nil
}

func (s *session) activate(statement script.Statement) error {
	if len(statement.Names) == 0 {
		fmt.Fprintf(s.command.OutOrStdout(), "Active %ss:\n", statement.Object)
		for _, name := range s.active[statement.Object] {
			fmt.Fprintln(s.command.OutOrStdout(), name)
		}
		return nil
	}
	// After a mistake, later directives must not fall on the earlier objects.
	delete(s.active, statement.Object)
	found, complete, err := s.find(statement.Object, statement.Names)
	if complete && !isSingle(statement.Object) {
		s.active[statement.Object] = namesOf(found)
	}
	return err
}

func namesOf(objects []shown) []string {
	var names []string
	for _, object := range objects {
		names = append(names, object.name)
	}
	return names
}

// find fetches the named objects, and reports those that do not exist.
func (s *session) find(kind pbs.ObjectKind, typed []string) (found []shown, complete bool, err error) {
	objects, err := s.fetch(kind)
	if err != nil {
		return nil, false, err
	}
	names, err := s.resolve(kind, typed, func() ([]string, error) {
		return namesOf(slices.DeleteFunc(slices.Clone(objects), func(o shown) bool { return o.builtin })), nil
	})
	if err != nil {
		return nil, false, err
	}
	key := func(name string) string {
		if kind == pbs.ResourceObject || kind == pbs.PeerObject {
			return strings.ToLower(name)
		}
		return name
	}
	places := make(map[string]int, len(objects))
	for at, object := range objects {
		places[key(object.name)] = at
	}
	for _, name := range names {
		if at, ok := places[key(name)]; ok || name == "" {
			found = append(found, objects[at])
		} else {
			s.refused(name, unknown(kind, name), 1)
		}
	}
	return found, len(found) == len(names), nil
}

func unknown(kind pbs.ObjectKind, name string) *pbs.Error {
	switch kind {
	case pbs.PeerObject:
		return confattr.UnknownPeer(name)
	case pbs.QueueObject:
		return pbs.ErrUnknownQueue.Err()
	case pbs.NodeObject:
		return pbs.ErrUnknownNode.Err()
	case pbs.ResourceObject:
		return pbs.ErrUnknownResource.Err()
	}
	return pbs.ErrInvalidRequest.Because("the only %s is named default", kind)
}
