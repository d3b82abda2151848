// Command pbsserver keeps a cluster's queues, or runs a whole cluster on one machine.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/server/admin"
)

func main() {
	command := admin.Command()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	command.SetContext(ctx)
	status := cli.Run(command, os.Args[1:])
	stop()
	os.Exit(status)
}
