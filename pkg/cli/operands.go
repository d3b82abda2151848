package cli

import (
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Outcome gathers the failures of a command that tries every operand. The
// last one decides the exit status, as in PBS.
type Outcome struct {
	Command *cobra.Command
	status  int
}

// Failf prints a failure and notes its exit status.
func (o *Outcome) Failf(status int, format string, args ...any) {
	Warnf(o.Command, format, args...)
	o.status = status
}

// Fail prints the server's refusal of one job as "CMD: MESSAGE JOBID".
func (o *Outcome) Fail(failure pbs.Failure) {
	o.Failf(failure.Error.Code.ExitStatus(), "%v", failure.Error.On(failure.Job))
}

// Refs parses job operands, and reports those that are malformed.
func (o *Outcome) Refs(operands []string) []pbs.Ref {
	var refs []pbs.Ref
	for _, operand := range operands {
		if ref, err := pbs.ParseRef(operand); err != nil {
			o.Failf(1, "%v", err)
		} else {
			refs = append(refs, ref)
		}
	}
	return refs
}

// Err is what the command should return.
func (o *Outcome) Err() error {
	if o.status == 0 {
		return nil
	}
	return Exit(o.status)
}
