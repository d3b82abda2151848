// Package cli is what the user commands have in common: how they are built,
// how they reach the daemon, and how they report errors. The commands
// themselves are in the packages below it.
package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Exit ends a command with a status, after it has printed all it has to say.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// UsageError is a mistake in the command line. It is printed with the usage
// line, and the command exits with 2.
type UsageError string

func (e UsageError) Error() string { return string(e) }

// Usagef formats a UsageError.
func Usagef(format string, args ...any) error { return UsageError(fmt.Sprintf(format, args...)) }

// New starts a command with --help and --version. The letters h and v stay
// free, since PBS gives them other meanings.
func New(use, short, long string) *cobra.Command {
	command := &cobra.Command{
		Use:                   use,
		Short:                 short,
		Long:                  long,
		Args:                  cobra.ArbitraryArgs,
		Version:               pbs.PBSVersion,
		SilenceErrors:         true,
		SilenceUsage:          true,
		DisableFlagsInUseLine: true,
		CompletionOptions:     cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	command.Flags().Bool("help", false, "show this help")
	command.Flags().Bool("version", false, "show the version")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
			return Usagef("invalid option -- '%s'", unknown.GetSpecifiedName())
		}
		return UsageError(err.Error())
	})
	return command
}

// Run executes a command, reports its error as PBS would, and returns the
// exit status.
func Run(command *cobra.Command, args []string) int {
	// Not cobra's version template: using templates makes the linker keep
	// every method, which slows the start of each command.
	if len(args) == 1 && args[0] == "--version" {
		fmt.Fprintln(command.OutOrStdout(), "pbs_version = "+pbs.PBSVersion)
		return 0
	}
	command.SetArgs(append([]string{}, args...))
	called, err := command.ExecuteC()
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[Exit](err); ok {
		return int(status)
	}
	if down, ok := errors.AsType[*api.Unreachable](err); ok {
		return reportUnreachable(command, down)
	}
	Warnf(command, "%v", err)
	if refusal, ok := errors.AsType[*pbs.Error](err); ok {
		return refusal.Code.ExitStatus()
	}
	if _, ok := errors.AsType[UsageError](err); ok {
		fmt.Fprintf(command.ErrOrStderr(), "usage: %s\n       %s --help\n", called.UseLine(), called.CommandPath())
		return 2
	}
	return 1
}

// Warnf prints one line on stderr, after the command's name.
func Warnf(command *cobra.Command, format string, args ...any) {
	fmt.Fprintf(command.ErrOrStderr(), "%s: %s\n", command.Name(), fmt.Sprintf(format, args...))
}

// reportUnreachable prints both phrases that workflow tools look for to tell
// an outage from a vanished job.
func reportUnreachable(command *cobra.Command, down *api.Unreachable) int {
	stderr := command.ErrOrStderr()
	fmt.Fprintln(stderr, "Connection refused")
	status := pbs.ErrSystem.ExitStatus()
	switch command.Name() {
	case "pbsnodes":
		Warnf(command, "cannot connect to server %s, error=%d", down.Server, pbs.ErrSystem)
		status = 1
	case "qstat":
		status = 255
		fallthrough
	default:
		Warnf(command, "cannot connect to server %s (errno=%d)", down.Server, pbs.ErrSystem)
	}
	if command.Name() == "qdel" {
		fmt.Fprintf(stderr, "Couldn't connect to cluster: %s\n", down.Server)
	}
	Warnf(command, "%v", down.Cause)
	if down.MaybeApplied {
		Warnf(command, "the request was sent and may have taken effect: check with qstat before repeating it")
	}
	return status
}

// Connect finds this host's daemon. It opens no connection yet.
func Connect() (*api.Client, error) {
	conf, err := api.FindConf()
	if err != nil {
		return nil, &api.Unreachable{Server: "default", Cause: err}
	}
	for _, variable := range []string{"PBS_DEFAULT", "PBS_SERVER"} {
		if named := os.Getenv(variable); named != "" {
			if host, _ := os.Hostname(); !pbs.NamesCluster(named, conf.Server, host) {
				return nil, &api.Unreachable{Server: named, Cause: fmt.Errorf("%s is %s, but %s leads to %s: unset it or set PBS_CONF_FILE", variable, named, conf.Path, conf.Server)}
			}
			break
		}
	}
	return &api.Client{Conf: conf}, nil
}
