// Package control holds the commands that act on jobs, queues and the server.
// They check only the form of their arguments: the server decides the rest.
package control

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Qhold holds jobs.
func Qhold() *cobra.Command {
	command := cli.New("qhold [-h HOLDS] JOB...", "Keep jobs from starting",
		"Holds jobs or whole arrays until qrls releases them. A running job goes on, and\nthe hold applies if it is requeued. One that was submitted with -c is checkpointed\nand stopped, and restarts from there.")
	command.Example = "  qhold 12 '13[]'\n  qhold -h o 12"
	return withHolds(command, func(holds *pbs.Holds) pbs.Action { return pbs.Action{Hold: holds} })
}

// Qrls releases holds.
func Qrls() *cobra.Command {
	command := cli.New("qrls [-h HOLDS] JOB...", "Release held jobs",
		"Releases holds. A job may start once it has none left.")
	command.Example = "  qrls 12\n  qrls -h uo 12"
	return withHolds(command, func(holds *pbs.Holds) pbs.Action { return pbs.Action{Release: holds} })
}

func withHolds(command *cobra.Command, action func(*pbs.Holds) pbs.Action) *cobra.Command {
	letters := command.Flags().StringP("holds", "h", "u", "the `HOLDS`: u (owner), o (operator), s (manager), or n for none")
	command.RunE = func(command *cobra.Command, operands []string) error {
		holds, err := pbs.ParseHolds(*letters)
		if err != nil {
			return cli.Usagef("illegal -h value: %v", err)
		}
		return cli.Act(command, operands, action(&holds))
	}
	return command
}

// Qsig signals jobs.
func Qsig() *cobra.Command {
	command := cli.New("qsig [-s SIGNAL] JOB...", "Send a signal to running jobs",
		`Sends a signal to all the processes of running jobs. Operators may also send
suspend and resume, or admin-suspend and admin-resume, which put the job's nodes
into maintenance meanwhile.`)
	command.Example = "  qsig -s USR1 12\n  qsig -s suspend '13[]'"
	name := command.Flags().StringP("signal", "s", "SIGTERM", "the `SIGNAL`, by name or number")
	command.RunE = func(command *cobra.Command, operands []string) error {
		return cli.Act(command, operands, pbs.Action{Signal: &pbs.SignalAction{Name: *name}})
	}
	return command
}

// Qrerun requeues running jobs.
func Qrerun() *cobra.Command {
	command := cli.New("qrerun [-W force] JOB...", "Stop running jobs and queue them again",
		"Kills rerunnable jobs and queues them again under the same id. For operators.")
	command.Example = "  qrerun 12\n  qrerun -W force 12"
	extra := command.Flags().StringP("extra", "W", "", "with `force`, do not wait for the node, where the job may still be running")
	command.RunE = func(command *cobra.Command, operands []string) error {
		force := command.Flags().Changed("extra")
		if force && *extra != "force" {
			return cli.Usagef("illegal -W value %q: write force", *extra)
		}
		return cli.Act(command, operands, pbs.Action{Rerun: &pbs.RerunAction{Force: force}})
	}
	return command
}

// Qmove moves jobs to another queue.
func Qmove() *cobra.Command {
	command := cli.New("qmove QUEUE[@SERVER] JOB...", "Move jobs to another queue",
		"Moves jobs or whole arrays that have not started. The queue's limits and access\nlists apply as they do to qsub.")
	command.Example = "  qmove long 12 '13[]'"
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) < 2 {
			return cli.UsageError("name a queue, then at least one job")
		}
		return cli.Act(command, operands[1:], pbs.Action{Move: &operands[0]})
	}
	return command
}

// Qorder swaps two jobs.
func Qorder() *cobra.Command {
	command := cli.New("qorder JOB JOB", "Swap the places of two jobs",
		"Swaps the places in line of two jobs that have not started, and their queues if\nthose differ.")
	command.Example = "  qorder 12 15"
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) != 2 {
			return cli.UsageError("name exactly two jobs")
		}
		outcome := &cli.Outcome{Command: command}
		refs := outcome.Refs(operands)
		if len(refs) != 2 {
			return outcome.Err()
		}
		client, err := cli.Connect()
		if err != nil {
			return err
		}
		failures, err := client.Act(command.Context(), &pbs.Action{Jobs: refs[:1], Order: &refs[1]})
		if err != nil {
			return err
		}
		for _, failure := range failures {
			// The server files this under the first job, whichever of them runs.
			if failure.Error.Code == pbs.ErrBadState {
				failure.Job += " or " + refs[1].At(client.Server)
			}
			outcome.Fail(failure)
		}
		return outcome.Err()
	}
	return command
}

// Qmsg writes into the output of running jobs.
func Qmsg() *cobra.Command {
	command := cli.New("qmsg [-E] [-O] TEXT JOB...", "Write a line into the output of running jobs",
		"Appends TEXT to the error file, the output file or both of running jobs.")
	command.Example = "  qmsg 'the scratch disk is nearly full' 12\n  qmsg -O -- '--- checkpoint ---' 12"
	var message pbs.MessageAction
	command.Flags().BoolVarP(&message.Stderr, "stderr", "E", false, "write to the error file (the default)")
	command.Flags().BoolVarP(&message.Stdout, "stdout", "O", false, "write to the output file")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) < 2 || strings.TrimSpace(operands[0]) == "" {
			return cli.UsageError("give the text as one argument, then at least one job")
		}
		message.Text = pbs.Text(operands[0])
		message.Stderr = message.Stderr || !message.Stdout
		return cli.Act(command, operands[1:], pbs.Action{Message: &message})
	}
	return command
}
