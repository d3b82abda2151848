package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// refusedStatus is what qrun and the queue commands exit with, whatever the
// error number.
const refusedStatus = 2

// Qrun starts jobs out of turn.
func Qrun() *cobra.Command {
	command := cli.New("qrun [-a] [-H NODES|-] JOB...", "Start jobs now",
		`Starts jobs out of turn, whatever the limits. For operators. With -H a job goes
to the given nodes even if they are full; it takes what it asked for, so any
amounts in NODES must agree with its select.`)
	command.Example = "  qrun 12\n  qrun -H '(node1)+(node2)' 12"
	command.Flags().BoolP("async", "a", false, "do not wait for the node (qrun never does)")
	nodes := command.Flags().StringP("hosts", "H", "", "the `NODES`: one for each chunk or one for all, or - for those of the last run")
	command.RunE = func(command *cobra.Command, operands []string) (err error) {
		var chunks []placedChunk
		run := &pbs.RunAction{SameNodes: *nodes == "-"}
		if command.Flags().Changed("hosts") && !run.SameNodes {
			if chunks, err = parsePlacement(*nodes); err != nil {
				return cli.Usagef("illegal -H value %q: %v", *nodes, err)
			}
		}
		if len(operands) == 0 {
			return cli.ErrNoJob
		}
		return runJobs(command, operands, run, chunks)
	}
	return command
}

func runJobs(command *cobra.Command, operands []string, run *pbs.RunAction, chunks []placedChunk) error {
	outcome := &cli.Outcome{Command: command}
	refs := outcome.Refs(operands)
	for _, chunk := range chunks {
		run.Nodes = append(run.Nodes, chunk.node)
	}
	if len(refs) > 0 && slices.ContainsFunc(chunks, func(chunk placedChunk) bool { return len(chunk.amounts) > 0 }) {
		if err := checkAmounts(command, refs, chunks); err != nil {
			return err
		}
	}
	failures, err := cli.Send(command, pbs.Action{Jobs: refs, Run: run})
	if err != nil {
		return err
	}
	for _, failure := range failures {
		outcome.Failf(refusedStatus, "%v", failure.Error.On(failure.Job))
	}
	return outcome.Err()
}

// placedChunk is one (NODE[:NAME=VALUE...]) of -H.
type placedChunk struct {
	node    string
	amounts []pbs.Ask
}

// parsePlacement reads chunks joined by "+". Torque leaves out the parentheses.
func parsePlacement(text string) (chunks []placedChunk, err error) {
	for part := range strings.SplitSeq(text, "+") {
		part = strings.TrimSpace(part)
		if strings.HasPrefix(part, "(") && strings.HasSuffix(part, ")") {
			part = part[1 : len(part)-1]
		}
		words := strings.Split(part, ":")
		if words[0] == "" || strings.ContainsAny(part, "() ") {
			return nil, errors.New("write (NODE)+(NODE)..., with one node in each chunk")
		}
		chunk := placedChunk{node: words[0]}
		for _, word := range words[1:] {
			name, value, ok := strings.Cut(word, "=")
			if !ok {
				return nil, fmt.Errorf("write %q as NAME=VALUE", word)
			}
			chunk.amounts = append(chunk.amounts, pbs.Ask{Name: name, Value: value})
		}
		chunks = append(chunks, chunk)
	}
	return chunks, nil
}

// checkAmounts refuses amounts that a job would not get, since the server
// books what the job asked for. Unknown jobs are left for the action to report.
func checkAmounts(command *cobra.Command, refs []pbs.Ref, chunks []placedChunk) error {
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	return client.Jobs(command.Context(), &api.Query{Jobs: refs}, func(line api.Listed) error {
		if line.Job == nil {
			return nil
		}
		for number, asked := range line.Job.Spec.Request.EachChunk() {
			for _, amount := range chunks[min(number, len(chunks)-1)].amounts {
				if !agrees(asked, amount) {
					return cli.Usagef("illegal -H value: chunk %d of %s does not ask for %s=%s: leave the amount out, or change the job with qalter -l select",
						number+1, line.Job.ID.At(line.Job.Server), amount.Name, amount.Value)
				}
			}
		}
		return nil
	})
}

func agrees(asked pbs.Resources, amount pbs.Ask) bool {
	have, found := asked.Get(amount.Name)
	given, err := pbs.ParseValue(have.Kind, amount.Value)
	return found && err == nil && have.Satisfies(given) && given.Satisfies(have)
}
