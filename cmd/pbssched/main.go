// Command pbssched chooses which of a cluster's jobs run, and where.
package main

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/sched/daemon"
	"github.com/peerbatch/peerbatch/pkg/sched/tools"
)

func main() {
	command := cli.New("pbssched [--dir DIR]", "Schedule the jobs of a peerbatch cluster",
		`Plan for the cluster of the server on this host, in the foreground. Run one beside
each server: one plans, and the others stand by. The scheduler keeps no files; its
settings are made with qmgr (set sched ...).`)
	dir := command.Flags().String("dir", conf.ServerDir, "the `folder` of this host's server")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		found, err := api.ReadConf(conf.ForCommands(*dir, "").Path)
		if err != nil {
			return fmt.Errorf("%w: set up a server on this host first, or name its folder with --dir", err)
		}
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		daemon.Run(ctx, &api.Client{Conf: found}, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		return nil
	}
	command.AddCommand(tools.Simulate(), tools.Map(), tools.Tune())
	os.Exit(cli.Run(command, os.Args[1:]))
}
