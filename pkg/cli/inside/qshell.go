package inside

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/task"
)

// Qshell opens a shell inside a running job.
func Qshell() *cobra.Command {
	command := cli.New("qshell [-n NODE] [-X] ID [PROGRAM [ARG...]]", "Open a shell inside one of your running jobs",
		`Starts your shell, or a program, as part of a running job of yours, from any host.
It shares the job's variables and limits, and ends with the job. The exit status is
the program's, or 255. On a terminal, ~. at the start of a line disconnects.`)
	command.Example = "  qshell 12\n  qshell -n node3 12 top"
	flags := command.Flags()
	flags.SetInterspersed(false)
	node := flags.StringP("node", "n", "", "the `node` of the job (default: the first)")
	windows := flags.BoolP("x11", "X", false, "forward X11")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 || args[0] == "" {
			return cli.ErrNoJob
		}
		job, client, err := ownJob(args[0])
		if err != nil {
			return err
		}
		if args = args[1:]; len(args) > 0 && args[0] == "--" {
			args = args[1:]
		}
		var screen *task.Screen
		if *windows {
			if screen, err = task.FindScreen(); err != nil {
				return err
			}
		}
		session, err := task.Enter(command.Context(), client, job, *node)
		if err != nil {
			return err
		}
		defer session.Close()
		request := task.Request{Program: texts(args)}
		if screen != nil {
			session.Show(&request, screen)
		}
		status, err := visit(command, session, request)
		if err != nil {
			cli.Warnf(command, "%v", err)
			status = statusOwnError
		}
		return cli.Exit(status)
	}
	return command
}

func visit(command *cobra.Command, session *task.Session, request task.Request) (int, error) {
	if cli.IsTerminal(os.Stdin) && cli.IsTerminal(command.OutOrStdout()) {
		return session.RunOnTerminal(request, os.Stdin, command.OutOrStdout(), make(chan os.Signal, 1))
	}
	signals := forwardSignals()
	t, err := session.Start(request, command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr())
	if err != nil {
		return 0, err
	}
	return signals.wait(t)
}
