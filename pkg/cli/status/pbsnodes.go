package status

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// nodeOptions is the command line of pbsnodes.
type nodeOptions struct {
	all, vnodes, hosts, unusable bool
	summary, jobs, long          bool
	format                       format
	server                       string

	offline, online, dead bool
	comment               string
}

// Pbsnodes shows nodes, and takes them out of service and back.
func Pbsnodes() *cobra.Command {
	command := cli.New("pbsnodes [OPTION...] -a|-l|NODE...", "Show nodes, or take them offline",
		`Shows nodes, or with -o, -r and -C changes them, which needs an operator. Jobs that
run on an offline node go on, and no others start there. A node goes by its name or
by that of its host.`)
	command.Example = "  pbsnodes -aSj\n  pbsnodes -o -C 'bad DIMM' node2\n  pbsnodes -r -C '' node2"
	options := new(nodeOptions)
	options.declare(command.Flags())
	command.RunE = func(command *cobra.Command, names []string) error {
		settings := options.settings(command.Flags())
		changing := len(settings) > 0 || options.dead
		if len(names) == 0 && !options.all && !options.unusable && !changing {
			// PBS exits with 1 here, not with the 2 of other usage errors.
			return fmt.Errorf("name nodes, or give -a for all of them\nusage: %s", command.Use)
		}
		if err := options.check(command.Flags(), names, changing); err != nil {
			return err
		}
		client, err := cli.Connect()
		if err != nil {
			return err
		}
		run := &nodeRun{nodeOptions: options, command: command, client: client}
		return cmp.Or(run.run(names, settings), run.failure)
	}
	return command
}

func (o *nodeOptions) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.BoolVarP(&o.all, "all", "a", false, "show all nodes")
	flags.BoolVarP(&o.unusable, "list", "l", false, "list the nodes that are down, offline or in maintenance")
	flags.BoolVarP(&o.vnodes, "vnodes", "v", false, "the operands are names of nodes, not of hosts")
	flags.BoolVarP(&o.hosts, "hosts", "H", false, "show every node on the named hosts")
	flags.BoolVarP(&o.summary, "summary", "S", false, "one line for each node")
	flags.BoolVarP(&o.jobs, "jobs", "j", false, "with -S, show jobs and free resources")
	flags.BoolVarP(&o.long, "long", "L", false, "with -S, do not cut columns")
	o.format.declare(flags)
	flags.BoolVarP(&o.offline, "offline", "o", false, "take the nodes offline")
	flags.BoolVarP(&o.online, "reset", "r", false, "put offline nodes back")
	flags.BoolVarP(&o.online, "clear", "c", false, "Torque's -r")
	flags.BoolVar(&o.dead, "dead", false, "declare that nothing runs on these silent nodes, so that their jobs are requeued or ended")
	flags.StringVarP(&o.comment, "comment", "C", "", "set the nodes' comment to `TEXT`; an empty one removes it")
	flags.StringVarP(&o.comment, "note", "N", "", "Torque's -C `TEXT`")
	flags.StringVarP(&o.server, "server", "s", "", "the `SERVER` to ask")
}

func (o *nodeOptions) check(flags *pflag.FlagSet, names []string, changing bool) (err error) {
	switch {
	case o.offline && o.online:
		return conflict("Give -o or -r")
	case o.vnodes && o.hosts:
		return conflict("Give -v or -H")
	case changing && len(names) == 0:
		return cli.UsageError("name the nodes to change")
	case changing:
		err = onlyWith(flags, "a change", "orcCNvHs")
	case o.unusable:
		err = onlyWith(flags, "-l", "lavHs")
	case (o.jobs || o.long) && !o.summary:
		return conflict("-j and -L need -S")
	}
	return cmp.Or(err, o.format.check(flags))
}

// settings is the change asked for, if any.
func (o *nodeOptions) settings(flags *pflag.FlagSet) (settings []pbs.Setting) {
	if o.offline {
		settings = append(settings, pbs.Setting{Name: "state", Op: pbs.Add, Value: "offline"})
	}
	if o.online {
		settings = append(settings, pbs.Setting{Name: "state", Op: pbs.Subtract, Value: "offline"})
	}
	switch {
	case !flags.Changed("comment") && !flags.Changed("note"):
	// Torque removes a note with "-N n" too.
	case o.comment == "", o.comment == "n" && flags.Changed("note"):
		settings = append(settings, pbs.Setting{Name: "comment", Op: pbs.Unset})
	default:
		settings = append(settings, pbs.Setting{Name: "comment", Value: pbs.Text(o.comment)})
	}
	return settings
}

// nodeRun is one run of pbsnodes.
type nodeRun struct {
	*nodeOptions
	command *cobra.Command
	client  *api.Client
	failure error
}

// failf reports on one node. PBS prints these without the command's name.
func (r *nodeRun) failf(format string, args ...any) {
	fmt.Fprintf(r.command.ErrOrStderr(), format+"\n", args...)
	r.failure = cli.Exit(1)
}

func (r *nodeRun) run(names []string, settings []pbs.Setting) error {
	nodes, server, err := r.fetch(len(settings) > 0 || r.dead)
	if err != nil {
		return err
	}
	if len(names) > 0 {
		nodes = r.named(nodes, names)
	}
	if len(settings) > 0 || r.dead {
		return r.change(nodes, settings)
	}
	return buffered(r.command, func(out *bufio.Writer) error {
		r.show(out, nodes, server, time.Now())
		return nil
	})
}

// fetch gets the nodes of this cluster, or of the peer that -s names.
func (r *nodeRun) fetch(changing bool) (nodes []pbs.NodeStatus, server string, err error) {
	ctx := r.command.Context()
	if r.server != "" {
		cluster, err := r.client.Cluster(ctx)
		if err != nil {
			return nil, "", err
		}
		if peer := cluster.Config.Peer(r.server); peer != nil && changing {
			return nil, "", pbs.ErrUnauthorized.Because("only the operators of %s can change its nodes", peer.Name)
		} else if peer != nil {
			overview, err := r.client.Visit(ctx, api.Visit{Site: peer.Name, Nodes: true})
			if err != nil {
				return nil, "", err
			}
			return overview.Nodes, peer.Name, nil
		}
		if err := cli.CheckServer(cluster, r.server); err != nil {
			return nil, "", err
		}
	}
	nodes, err = r.client.Nodes(ctx)
	return nodes, r.client.Server, err
}

// named finds the nodes with those names or, failing that, on those hosts.
func (r *nodeRun) named(nodes []pbs.NodeStatus, names []string) (found []pbs.NodeStatus) {
	byName, byHost := map[string][]pbs.NodeStatus{}, map[string][]pbs.NodeStatus{}
	for _, node := range nodes {
		byName[node.Name] = append(byName[node.Name], node)
		host, _ := node.Available().Get(pbs.ResHost)
		for _, name := range slices.Compact([]string{shortHost(host.Text), shortHost(node.Mom)}) {
			byHost[name] = append(byHost[name], node)
		}
	}
	for _, name := range names {
		matches := byName[name]
		if onHost := byHost[shortHost(name)]; name != "" && !r.vnodes && len(onHost) > 0 && (r.hosts || matches == nil) {
			matches = onHost
		}
		if matches == nil {
			r.failf("Node: %s,  Error: %s", name, pbs.ErrUnknownNode.Text())
		}
		found = append(found, matches...)
	}
	return found
}

func shortHost(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return strings.ToLower(short)
}

func (r *nodeRun) change(nodes []pbs.NodeStatus, settings []pbs.Setting) error {
	for _, node := range nodes {
		var err error
		if len(settings) > 0 {
			_, err = r.client.Manage(r.command.Context(), &pbs.Directive{Verb: pbs.Set, Object: pbs.NodeObject, Name: node.Name, Settings: settings})
		}
		if r.dead && err == nil {
			err = r.client.DeclareDead(r.command.Context(), node.Name)
		}
		if refusal, ok := errors.AsType[*pbs.Error](err); ok {
			r.failf("Error marking node %s - %v", node.Name, refusal)
		} else if err != nil {
			return err
		}
	}
	return nil
}
