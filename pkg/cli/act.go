package cli

import (
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// ErrNoJob is a command line without job operands.
const ErrNoJob = UsageError("name at least one job")

// Act applies an action to the job operands, and reports each failure.
func Act(command *cobra.Command, operands []string, action pbs.Action) error {
	if len(operands) == 0 {
		return ErrNoJob
	}
	outcome := &Outcome{Command: command}
	action.Jobs = outcome.Refs(operands)
	failures, err := Send(command, action)
	if err != nil {
		return err
	}
	for _, failure := range failures {
		outcome.Fail(failure)
	}
	if malformedAfter(failures, operands) {
		return Exit(1)
	}
	return outcome.Err()
}

// Send makes the one request that carries all the jobs.
func Send(command *cobra.Command, action pbs.Action) ([]pbs.Failure, error) {
	if len(action.Jobs) == 0 {
		return nil, nil
	}
	client, err := Connect()
	if err != nil {
		return nil, err
	}
	acted, err := client.ActAndHear(command.Context(), &action)
	if err != nil {
		return nil, err
	}
	for _, promise := range acted.Promises {
		Warnf(command, "%s", promise)
	}
	return acted.Failures, nil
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
