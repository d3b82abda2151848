// Command pbssched chooses which of a cluster's jobs run, and where.
package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/sched/daemon"
)

func main() {
	command := cli.New("pbssched [--conf FILE]", "Schedule the jobs of a peerbatch cluster",
		"Plan for the server on this host, in the foreground. The scheduler keeps no files;\nits settings are made with qmgr (set sched ...).")
	conf := command.Flags().String("conf", api.SystemConfFile, "the file with PBS_SERVER and PBS_SOCKET")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		found, err := api.ReadConf(*conf)
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		daemon.Run(ctx, &api.Client{Conf: found}, slog.New(slog.NewTextHandler(os.Stderr, nil)))
		return nil
	}
	os.Exit(cli.Run(command, os.Args[1:]))
}
