// Package admin is the command line of pbsserver.
package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/local"
	"github.com/peerbatch/peerbatch/pkg/server"
)

// Command is pbsserver.
func Command() *cobra.Command {
	root := cli.New("pbsserver COMMAND", "Keep the queues of a peerbatch cluster", "")
	root.Args = nil
	root.AddCommand(
		localCommand(), initCommand(), joinCommand(), runCommand(), statusCommand(), tokenCommand(), removeCommand(),
		backupCommand(), restoreCommand(), recoverCommand(), compactCommand(), peerCommand(),
	)
	return root
}

func dirFlag(command *cobra.Command) *string {
	return command.Flags().String("dir", conf.ServerDir, "the server's own `folder`, on a local disk")
}

// asking makes a command call the daemon that --dir names, or else the one
// that this host's commands use.
func asking(command *cobra.Command, run func(client *api.Client, args []string) error) *cobra.Command {
	dir := command.Flags().String("dir", "", "ask the daemon of that `folder`, not the one in pbs.conf")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		client := new(api.Client)
		if *dir == "" {
			client, err = cli.Connect()
		} else {
			client.Conf, err = api.ReadConf(conf.ForCommands(*dir, "").Path)
		}
		if err != nil {
			return err
		}
		if err := awaitFirstStart(command.Context(), client.Socket); err != nil {
			return err
		}
		return run(client, args)
	}
	return command
}

// awaitFirstStart gives a daemon a moment to open its socket, since a script
// that sets up a host starts it and asks at once.
func awaitFirstStart(ctx context.Context, socket string) error {
	const startTime = 3 * time.Second
	for began := time.Now(); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(socket); !errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if time.Since(began) > startTime {
			return fmt.Errorf("this host's daemon is not running, as there is no %s: start it with pbsserver run or, on a node, pbsmom", socket)
		}
	}
	return ctx.Err()
}

func say(command *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(command.OutOrStdout(), format+"\n", args...)
	return err
}

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run",
		Short: "Run this host's server",
		Long: fmt.Sprintf(`Run the server that init, join or restore has set up, in the foreground. When it is
stopped, it first hands the lead to another server. It exits with status %d after
qterm, and with %d once it has been removed from the cluster.`, local.ExitTerminated, local.ExitExpelled),
		Args: cobra.NoArgs,
	}
	dir := dirFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		err := server.Run(command.Context(), server.Options{Dir: *dir, Log: slog.New(slog.NewTextHandler(os.Stderr, nil))})
		for reason, status := range map[error]cli.Exit{server.ErrTerminated: local.ExitTerminated, server.ErrExpelled: local.ExitExpelled} {
			if errors.Is(err, reason) {
				cli.Warnf(command.Root(), "%v", err)
				return status
			}
		}
		return err
	}
	return command
}

func localCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "local",
		Short: "Run a whole cluster on this machine",
		Long: `Run servers, schedulers and nodes on this machine, in the foreground.
Started as root it serves every user; otherwise only you. Starting again in the
same folder carries on, with the same sizes unless others are given.`,
		Example: "  pbsserver local --nodes 2 --ncpus 4",
		Args:    cobra.NoArgs,
	}
	var shape local.Shape
	flags := command.Flags()
	dir := flags.String("dir", api.LocalDir(), "the cluster's folder")
	flags.StringVar(&shape.Name, "name", "", `the cluster's name, which ends every job id (default "local")`)
	flags.IntVar(&shape.Servers, "servers", 0, "the number of servers: 1, 3 or 5 (default 1)")
	flags.IntVar(&shape.Nodes, "nodes", 0, "the number of nodes (default 1)")
	cpus := flags.Int("ncpus", 0, "CPUs per node (default: the machine's)")
	flags.StringVar(&shape.Mem, "mem", "", "memory per node, such as 16gb (default: the machine's)")
	gpus := flags.Int("ngpus", 0, "GPUs per node")
	command.RunE = func(*cobra.Command, []string) error {
		given := flags.Changed
		if given("ncpus") {
			shape.CPUs = cpus
		}
		if given("ngpus") {
			shape.GPUs = gpus
		}
		if given("servers") && shape.Servers == 0 || given("nodes") && shape.Nodes == 0 || given("ncpus") && *cpus < 1 {
			return errors.New("--servers, --nodes and --ncpus must be 1 or more")
		}
		if err := shape.Check(); err != nil {
			return err
		}
		return local.Run(command.Context(), *dir, shape, command.OutOrStdout())
	}
	return command
}
