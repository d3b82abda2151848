package output

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Qfetch collects what a job's nodes could not deliver.
func Qfetch() *cobra.Command {
	command := cli.New("qfetch [-d DIR] [-n NODE[,NODE...]] JOB", "Collect a job's undelivered files",
		`Moves the output and staged files that a node could not deliver to this host, and
prints their paths. It replaces no file. Only the job's owner may.`)
	command.Example = "  qfetch 12\n  qfetch -n node7 -d results 12"
	dir := command.Flags().StringP("dir", "d", "", "the `folder` to put them in (default: NUMBER.kept)")
	nodes := command.Flags().StringSliceP("node", "n", nil, "the `nodes` to ask, for a job that is no longer in the history")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) != 1 {
			return cli.UsageError("name one job")
		}
		ref, err := pbs.ParseRef(operands[0])
		if err != nil {
			return err
		}
		client, err := cli.Connect()
		if err != nil {
			return err
		}
		ctx := command.Context()
		if len(*nodes) == 0 {
			if *nodes, err = keepers(ctx, client, ref); err != nil {
				return about(operands[0], err)
			}
		}
		outcome, fetched := &cli.Outcome{Command: command}, 0
		for _, node := range *nodes {
			appointment, err := client.Fetch(ctx, api.FetchRequest{Job: ref, Node: node})
			if err == nil {
				err = files.Fetch(ctx, client, appointment.Meeting, cmp.Or(*dir, fmt.Sprintf("%d.kept", ref.Seq)), func(path string) {
					fetched++
					fmt.Fprintln(command.OutOrStdout(), path)
				})
			}
			if err != nil {
				outcome.Failf(1, "cannot fetch from %s: %v", node, err)
			}
		}
		if fetched == 0 && outcome.Err() == nil {
			return fmt.Errorf("no files of job %s are kept for you", operands[0])
		}
		return outcome.Err()
	}
	return command
}

// keepers includes the nodes of runs that were given up, whose word never came.
func keepers(ctx context.Context, client *api.Client, ref pbs.Ref) ([]string, error) {
	job, err := statusOf(ctx, client, ref)
	if refusedWith(err, pbs.ErrUnknownJob) {
		return nil, pbs.ErrUnknownJob.Because("if it has left the history, name its node with -n")
	} else if err != nil {
		return nil, err
	}
	nodes := slices.Concat(job.Kept, job.LastNodes[:min(1, len(job.LastNodes))])
	if job.Run != nil {
		nodes = append(nodes, job.Run.Node())
	}
	slices.Sort(nodes)
	return slices.Compact(nodes), nil
}

// Helper is what daemons start as a job's user.
func Helper() *cobra.Command {
	command := cli.New(files.HelperName, "Carry a job's files for the daemons", "The daemons start this as a job's user, with an order on standard input.")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		return files.Help(command.Context(), command.InOrStdin(), command.OutOrStdout())
	}
	return command
}
