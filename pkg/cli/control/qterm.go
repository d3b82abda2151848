package control

import (
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
)

// Qterm stops the server.
func Qterm() *cobra.Command {
	command := cli.New("qterm [-t quick|delay|immediate] [-s] [-m] [SERVER]", "Stop the server",
		`Stops the server. Waiting jobs are kept; -t says what becomes of running ones:
  quick      they go on, and are accounted for when the server is back
  delay      rerunnable ones are requeued, and the others go on
  immediate  rerunnable ones are requeued, and the others are deleted`)
	command.Example = "  qterm\n  qterm -t immediate -s -m"
	var termination api.Termination
	manner := command.Flags().StringP("type", "t", "quick", "the `TYPE` of shutdown")
	command.Flags().BoolVarP(&termination.Scheduler, "scheduler", "s", false, "also stop the scheduler")
	command.Flags().BoolVarP(&termination.Moms, "moms", "m", false, "also stop the node daemons")
	command.RunE = func(command *cobra.Command, servers []string) error {
		switch *manner {
		case "quick":
		case "delay":
			termination.Requeue = true
		case "immediate":
			termination.Requeue, termination.Delete = true, true
		default:
			return cli.Usagef("illegal -t value %q: write quick, delay or immediate", *manner)
		}
		client, err := cli.Connect()
		if err != nil {
			return err
		}
		cluster, err := client.Cluster(command.Context())
		if err != nil {
			return err
		}
		for _, server := range servers {
			if err := cli.CheckServer(cluster, server); err != nil {
				return err
			}
		}
		return client.Terminate(command.Context(), termination)
	}
	return command
}
