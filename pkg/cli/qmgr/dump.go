package qmgr

import (
	"fmt"
	"io"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func heading(out io.Writer, format string, args ...any) {
	fmt.Fprintf(out, "#\n# "+format+"\n#\n", args...)
}

// dump writes the directives that rebuild objects of one kind.
func dump(out io.Writer, objects []shown) {
	for at, object := range objects {
		switch object.kind {
		case pbs.ServerObject:
			dumpServer(out, object)
		case pbs.SchedObject:
			heading(out, "Set scheduler attributes.")
		case pbs.PeerObject:
			heading(out, "Set the attributes of peer %s", object.name)
		default:
			if at == 0 && object.kind != pbs.ResourceObject {
				heading(out, "Create %ss and set their attributes.", object.kind)
			}
			heading(out, "Create and define %s %s", object.kind, object.name)
			fmt.Fprintln(out, script.Statement{Verb: script.Create, Object: object.kind, Names: []string{object.name}})
		}
		if object.kind != pbs.ServerObject {
			object.printSettings(out, nil)
		}
	}
}

// dumpServer turns a fresh cluster into this one, apart from nodes. That
// includes undoing what a fresh cluster has and this one lacks.
func dumpServer(out io.Writer, server shown) {
	config := server.config
	var resources, queues []shown
	for _, def := range config.Resources {
		resources = append(resources, shownResource(def))
	}
	for _, queue := range config.Queues {
		if !queue.Reserved {
			queues = append(queues, shownQueue(queue, pbs.Load{}))
		}
	}
	if len(resources) > 0 {
		heading(out, "Create resources and set their properties.")
	}
	dump(out, resources)
	if len(queues) == 0 || config.Queues[0].Name != freshQueue() || config.Queues[0].Type == "" {
		heading(out, "Delete the queue that a new cluster starts with.")
		fmt.Fprintln(out, script.Statement{Verb: script.Delete, Object: pbs.QueueObject, Names: []string{freshQueue()}})
	}
	dump(out, queues)
	heading(out, "Set server attributes.")
	if config.Server.DefaultQueue == "" {
		fmt.Fprintln(out, "unset server default_queue")
	}
	server.printSettings(out, nil)
	if sched := shownSched(&config.Sched); !slices.Equal(sched.settings, shownSched(new(pbs.DefaultSched())).settings) {
		dump(out, []shown{sched})
	}
}

func (o shown) printSettings(out io.Writer, wanted []pbs.Setting) {
	statement := script.Statement{Verb: script.Set, Object: o.kind}
	if !isSingle(o.kind) {
		statement.Names = []string{o.name}
	}
	for _, setting := range o.settings {
		if isWanted(wanted, setting.Name, setting.Resource) {
			statement.Settings = []pbs.Setting{setting}
			fmt.Fprintln(out, statement)
		}
	}
}
