package qmgr

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// shown is an object as list and print see it.
type shown struct {
	kind pbs.ObjectKind
	name string
	// builtin objects are no part of the settings, so @default leaves them out.
	builtin    bool
	attributes []pbs.Attribute
	settings   []pbs.Setting
	// config is set for the server, whose dump covers more than itself.
	config *pbs.Config
}

func (s *session) fetch(kind pbs.ObjectKind) (objects []shown, err error) {
	if kind == pbs.NodeObject {
		nodes, err := s.client.Nodes(s.command.Context())
		for _, node := range nodes {
			objects = append(objects, shown{kind: kind, name: node.Name, attributes: confattr.ListNode(&node), settings: confattr.NodeSettings(&node.Node)})
		}
		return objects, err
	}
	cluster, err := s.client.Cluster(s.command.Context())
	if err != nil {
		return nil, err
	}
	switch config := cluster.Config; kind {
	case pbs.ServerObject:
		objects = []shown{{kind: kind, name: config.Name, attributes: confattr.ListServer(cluster), settings: confattr.ServerSettings(cluster), config: config}}
	case pbs.SchedObject:
		objects = []shown{shownSched(&config.Sched)}
	case pbs.QueueObject:
		for at, queue := range config.Queues {
			objects = append(objects, shownQueue(queue, cluster.QueueLoads[at]))
		}
	case pbs.PeerObject:
		for _, peer := range config.Peers {
			objects = append(objects, shown{kind: kind, name: peer.Name, attributes: confattr.ListPeer(peer), settings: confattr.PeerSettings(peer)})
		}
	case pbs.ResourceObject:
		for at, def := range slices.Concat(pbs.BuiltinResources, config.Resources) {
			objects = append(objects, shownResource(def))
			objects[at].builtin = at < len(pbs.BuiltinResources)
		}
	}
	return objects, nil
}

func shownSched(sched *pbs.Sched) shown {
	return shown{kind: pbs.SchedObject, name: confattr.DefaultSched, attributes: confattr.ListSched(sched), settings: confattr.SchedSettings(sched)}
}

func shownQueue(queue *pbs.Queue, load pbs.Load) shown {
	return shown{kind: pbs.QueueObject, name: queue.Name, attributes: confattr.ListQueue(queue, load), settings: confattr.QueueSettings(queue), builtin: queue.Reserved}
}

func shownResource(def pbs.ResourceDef) shown {
	return shown{kind: pbs.ResourceObject, name: def.Name, attributes: confattr.ListResource(def), settings: confattr.ResourceSettings(def)}
}

// show is list and print. Without names or active objects it shows all.
func (s *session) show(statement script.Statement) error {
	names, wanted := statement.Names, statement.Settings
	if len(names) == 0 && len(s.active[statement.Object]) == 0 {
		names = []string{everything}
	}
	if isSingle(statement.Object) && len(wanted) == 0 && len(statement.Names) > 0 && s.namesAttributes(statement) {
		for _, name := range statement.Names {
			attribute, resource, _ := strings.Cut(name, ".")
			wanted = append(wanted, pbs.Setting{Name: attribute, Resource: resource})
		}
		names = nil
	}
	for _, setting := range wanted {
		if refusal := confattr.CheckListed(statement.Object, setting.Name); refusal != nil {
			s.refused(setting.FullName(), refusal, 1)
			return nil
		}
	}
	objects, _, err := s.find(statement.Object, names)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(s.command.OutOrStdout())
	switch {
	case statement.Verb == script.List:
		for _, object := range objects {
			object.list(out, wanted)
		}
	case len(wanted) > 0:
		for _, object := range objects {
			object.printSettings(out, wanted)
		}
	default:
		dump(out, objects)
	}
	return out.Flush()
}

// namesAttributes tells "list server scheduling" from "list server head".
func (s *session) namesAttributes(statement script.Statement) bool {
	first := statement.Names[0]
	if statement.Object == pbs.SchedObject {
		return first != confattr.DefaultSched && first[0] != '@'
	}
	return first[0] != '@' && s.checkServer(first) != nil
}

func isWanted(wanted []pbs.Setting, name, resource string) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(want pbs.Setting) bool {
		return strings.EqualFold(want.Name, name) && (want.Resource == "" || strings.EqualFold(want.Resource, resource))
	})
}

func (o shown) list(out io.Writer, wanted []pbs.Setting) {
	fmt.Fprintf(out, "%s%s %s\n", strings.ToUpper(string(o.kind[:1])), o.kind[1:], o.name)
	for _, attribute := range o.attributes {
		if isWanted(wanted, attribute.Name, attribute.Resource) {
			fmt.Fprintf(out, "    %s = %s\n", attribute.FullName(), attribute.Text)
		}
	}
	fmt.Fprintln(out)
}
