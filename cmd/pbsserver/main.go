// Command pbsserver keeps a cluster's queues, or runs a whole cluster on one machine.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/local"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/server"
)

func main() {
	root := cli.New("pbsserver COMMAND", "Keep the queues of a peerbatch cluster", "")
	root.Args = nil
	root.AddCommand(localCommand(), runCommand(), statusCommand())
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	root.SetContext(ctx)
	status := cli.Run(root, os.Args[1:])
	stop()
	os.Exit(status)
}

func localCommand() *cobra.Command {
	var dir string
	var shape local.Shape
	var servers, gpus int
	command := &cobra.Command{
		Use:   "local",
		Short: "Run a whole cluster on this machine",
		Long: `Run a server, a scheduler and nodes on this machine, in the foreground.
Started as root it serves every user; otherwise only you. Starting again in the
same folder carries on, with the same sizes unless others are given.`,
		Example: "  pbsserver local --nodes 2 --ncpus 4",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			given := command.Flags().Changed
			if given("ngpus") {
				shape.GPUs = &gpus
			}
			switch {
			case servers != 1:
				return fmt.Errorf("--servers %d: a cluster has one server", servers)
			case given("nodes") && shape.Nodes == 0, given("ncpus") && shape.CPUs == 0:
				return errors.New("--nodes and --ncpus must be 1 or more")
			}
			if err := shape.Check(); err != nil {
				return err
			}
			return local.Run(command.Context(), dir, shape, command.OutOrStdout())
		},
	}
	flags := command.Flags()
	flags.StringVar(&dir, "dir", api.LocalDir(), "the cluster's folder")
	flags.StringVar(&shape.Name, "name", "", `the cluster's name, which ends every job id (default "local")`)
	flags.IntVar(&servers, "servers", 1, "the number of servers")
	flags.IntVar(&shape.Nodes, "nodes", 0, "the number of nodes (default 1)")
	flags.IntVar(&shape.CPUs, "ncpus", 0, "CPUs per node (default: the machine's)")
	flags.StringVar(&shape.Mem, "mem", "", "memory per node, such as 16gb (default: the machine's)")
	flags.IntVar(&gpus, "ngpus", 0, "GPUs per node")
	return command
}

func runCommand() *cobra.Command {
	options := server.Options{Log: slog.New(slog.NewTextHandler(os.Stderr, nil))}
	var conf string
	command := &cobra.Command{
		Use:   "run --dir DIR",
		Short: "Run the server alone",
		Long:  fmt.Sprintf("Run the server in the foreground. After qterm it exits with status %d.", local.ExitTerminated),
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if options.Dir == "" {
				return cli.Usagef("--dir must name the folder for the server's files")
			}
			if options.Conf, err = api.ReadConf(conf); err != nil {
				return err
			}
			if err := pbs.CheckHostName(options.Conf.Server); err != nil {
				return fmt.Errorf("PBS_SERVER in %s: %w", conf, err)
			}
			if err = server.Run(command.Context(), options); errors.Is(err, server.ErrTerminated) {
				cli.Warnf(command.Root(), "%v", err)
				return cli.Exit(local.ExitTerminated)
			}
			return err
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the folder for the server's files")
	flags.StringVar(&options.ID, "id", "server1", "the server's name in raft, fixed at its first start")
	flags.StringVar(&conf, "conf", api.SystemConfFile, "the file with PBS_SERVER and PBS_SOCKET")
	flags.BoolVar(&options.AllowRoot, "allow-root", false, "in a new cluster, let root submit jobs")
	return command
}

// summary is what "pbsserver status --json" prints.
type summary struct {
	Cluster   string `json:"cluster"`
	Leader    string `json:"leader"`
	Scheduler bool   `json:"scheduler_connected"`
	Nodes     int    `json:"nodes"`
	NodesUp   int    `json:"nodes_up"`
	Jobs      int    `json:"jobs"`
}

func statusCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is whole",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := summarise(command.Context())
			if err != nil {
				return err
			}
			if asJSON {
				encoder := json.NewEncoder(command.OutOrStdout())
				encoder.SetIndent("", "  ")
				return encoder.Encode(s)
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "cluster: %s\nleader: %s\nscheduler connected: %t\nnodes up: %d of %d\nunfinished jobs: %d\n",
				s.Cluster, s.Leader, s.Scheduler, s.NodesUp, s.Nodes, s.Jobs)
			return err
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func summarise(ctx context.Context) (summary, error) {
	client, err := cli.Connect()
	if err != nil {
		return summary{}, err
	}
	status, err := client.Cluster(ctx)
	if err != nil {
		return summary{}, err
	}
	nodes, err := client.Nodes(ctx)
	s := summary{Cluster: status.Config.Name, Leader: status.Leader, Scheduler: status.SchedulerConnected, Nodes: len(nodes), Jobs: status.Load.Counts.Total()}
	for _, node := range nodes {
		if node.Up {
			s.NodesUp++
		}
	}
	return s, err
}
