package inside

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/task"
)

// statusOwnError is ssh's too.
const statusOwnError = 255

const rshHelp = `
Standard input and output are passed through, and the exit status is the command's,
or 255. -n gives it no input. -l must name yourself, and ssh's -x, -q and -o OPTION
mean nothing here.`

// Tmrsh runs a program on a node of this job.
func Tmrsh() *cobra.Command {
	return remoteShell("pbs_tmrsh HOST [-l USER] [-n] PROGRAM [ARG...]", "Run a program on a node of this job", "Runs a program, with no shell, as part of this job."+rshHelp,
		func(words []string) task.Request { return task.Request{Program: texts(words)} })
}

// Rsh is Tmrsh for those who expect a shell at the other end.
func Rsh() *cobra.Command {
	return remoteShell("pbs_rsh HOST [-l USER] [-n] COMMAND...", "Run a shell command on a node of this job", "Joins its words and has your shell run them as part of this job, as ssh would."+rshHelp,
		func(words []string) task.Request { return task.Request{Command: pbs.Text(strings.Join(words, " "))} })
}

func remoteShell(use, short, long string, request func([]string) task.Request) *cobra.Command {
	command := cli.New(use, short, long)
	// Options may come before and after the host, but belong to the command from its first word.
	command.DisableFlagParsing = true
	command.RunE = func(_ *cobra.Command, args []string) error {
		if slices.Equal(args, []string{"--help"}) {
			return command.Help()
		}
		status, err := runRemote(command, args, request)
		if err != nil {
			cli.Warnf(command, "%v", err)
			status = statusOwnError
		}
		return cli.Exit(status)
	}
	return command
}

type remoteLine struct {
	host    string
	noInput bool
	words   []string
}

func readRemoteLine(args []string) (line remoteLine, err error) {
	for ; len(args) > 0 && (line.host == "" || strings.HasPrefix(args[0], "-")); args = args[1:] {
		switch arg := args[0]; {
		case arg == "-n":
			line.noInput = true
		case arg == "-x" || arg == "-q" || arg == "--":
		case arg == "-o" && len(args) > 1:
			args = args[1:]
		case arg == "-l" && len(args) > 1:
			if args = args[1:]; args[0] != os.Getenv("USER") {
				return line, fmt.Errorf("bad user %q: a job runs as one user, %s", args[0], os.Getenv("USER"))
			}
		case strings.HasPrefix(arg, "-"):
			return line, fmt.Errorf("invalid option %s: see --help", arg)
		default:
			line.host = arg
		}
	}
	if line.words = args; len(args) == 0 {
		return line, errors.New("name a host and a command; for a terminal there is qshell")
	}
	return line, nil
}

func runRemote(command *cobra.Command, args []string, request func([]string) task.Request) (int, error) {
	job, client, err := ownJob("")
	if err != nil {
		return 0, err
	}
	line, err := readRemoteLine(args)
	if err != nil {
		return 0, err
	}
	session, err := task.Enter(command.Context(), client, job, nodeAt(command.Context(), line.host))
	if err != nil {
		return 0, err
	}
	defer session.Close()
	var input io.Reader
	if !line.noInput {
		input = command.InOrStdin()
	}
	signals := forwardSignals()
	t, err := session.Start(request(line.words), input, command.OutOrStdout(), command.ErrOrStderr())
	if err != nil {
		return 0, err
	}
	return signals.wait(t)
}

// nodeAt turns an address into the name of the job's node that has it.
func nodeAt(ctx context.Context, host string) string {
	if net.ParseIP(host) == nil {
		return host
	}
	lines, _ := nodeLines() // the server then says which nodes there are
	for _, node := range slices.Compact(lines) {
		if addresses, _ := net.DefaultResolver.LookupHost(ctx, node); slices.Contains(addresses, host) {
			return node
		}
	}
	return host
}

func nodeLines() ([]string, error) {
	content, err := os.ReadFile(os.Getenv("PBS_NODEFILE"))
	if err != nil {
		return nil, fmt.Errorf("reading PBS_NODEFILE: %w", err)
	}
	return strings.Fields(string(content)), nil
}
