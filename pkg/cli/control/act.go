// Package control holds the commands that act on jobs, queues and the server.
// They check only the form of their arguments: the server decides the rest.
package control

import (
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const errNoJob = cli.UsageError("name at least one job")

// act applies an action to the job operands, and reports each failure.
func act(command *cobra.Command, operands []string, action pbs.Action) error {
	if len(operands) == 0 {
		return errNoJob
	}
	outcome := &cli.Outcome{Command: command}
	action.Jobs = outcome.Refs(operands)
	failures, err := send(command, action)
	if err != nil {
		return err
	}
	for _, failure := range failures {
		outcome.Fail(failure)
	}
	if malformedAfter(failures, operands) {
		return cli.Exit(1)
	}
	return outcome.Err()
}

// send makes the one request that carries all the jobs.
func send(command *cobra.Command, action pbs.Action) ([]pbs.Failure, error) {
	if len(action.Jobs) == 0 {
		return nil, nil
	}
	client, err := cli.Connect()
	if err != nil {
		return nil, err
	}
	return client.Act(command.Context(), &action)
}

// malformedAfter reports whether a malformed operand follows the last one that
// the server refused, and so decides the exit status.
func malformedAfter(failures []pbs.Failure, operands []string) bool {
	if len(failures) == 0 {
		return false
	}
	refused, err := pbs.ParseRef(failures[len(failures)-1].Job)
	for at := len(operands) - 1; err == nil && at >= 0; at-- {
		if ref, err := pbs.ParseRef(operands[at]); err != nil || ref.Seq == refused.Seq {
			return err != nil
		}
	}
	return false
}
