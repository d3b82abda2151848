package submit

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

var errHelp = errors.New("help was asked for")

// newCommand leaves the options to package jobscript, because directives
// share their grammar.
func newCommand(use, short, help string, run func(*cobra.Command, []string) error) *cobra.Command {
	command := cli.New(use, short, help)
	command.DisableFlagParsing = true
	command.RunE = func(command *cobra.Command, args []string) error {
		err := run(command, args)
		if errors.Is(err, errHelp) {
			_, err = fmt.Fprintf(command.OutOrStdout(), "Usage: %s\n\n%s", use, help)
		}
		mistake, ok := errors.AsType[*jobscript.Error](err)
		switch {
		case !ok:
			return err
		case mistake.Status == jobscript.StatusUsage && mistake.Origin.Source == jobscript.CommandLine:
			return cli.UsageError(mistake.Text)
		}
		cli.Warnf(command, "%v", mistake)
		return cli.Exit(mistake.Status)
	}
	return command
}

func longOption(word string) error {
	if word == "--help" {
		return errHelp
	}
	return cli.Usagef("unrecognized option %q", pbs.Excerpt(word))
}

// check applies the settings as the server will, to refuse a bad value in the
// words of PBS's commands, which check it themselves.
func check(spec *pbs.Spec, request *jobscript.Request) error {
	refusal := pbs.AsError(jobattr.Apply(spec, request.Attributes(), jobattr.Context{Role: pbs.ManagerRole}))
	if refusal == nil {
		return nil
	}
	switch setting := request.Find(refusal.Attribute); {
	case setting == nil || setting.Resource != "":
	case refusal.Code == pbs.ErrBadValue:
		return setting.From.Illegal("%s", withName(setting, refusal.Detail))
	case refusal.Code == pbs.ErrInvalidRequest && refusal.Attribute == jobattr.MailPoints:
		return setting.From.Origin.Errorf(jobscript.StatusFailure, "%v", refusal)
	case refusal.Code == pbs.ErrInvalidRequest:
		return setting.From.Origin.Errorf(jobscript.StatusUsage, "%v", refusal)
	}
	return locate(refusal, request)
}

// withName says which of the attributes that one -W can set is at fault.
func withName(setting *jobscript.Setting, detail string) string {
	if setting.From.Letter == 'W' {
		return setting.Name + "=" + detail
	}
	return detail
}

// locate adds to a refusal the line of the script that caused it.
func locate(err error, request *jobscript.Request) error {
	refusal, ok := errors.AsType[*pbs.Error](err)
	if !ok {
		return err
	}
	var suspects []string
	switch refusal.Code {
	case pbs.ErrUnknownQueue, pbs.ErrQueueDisabled, pbs.ErrQueueDenied:
		return fmt.Errorf("%w%s", err, request.Queue.Origin)
	case pbs.ErrBadDependency:
		suspects = []string{jobattr.Depend}
	case pbs.ErrBadUser:
		suspects = []string{jobattr.UserList}
	case pbs.ErrBadGroup:
		suspects = []string{jobattr.GroupList}
	case pbs.ErrArraySize:
		suspects = []string{jobattr.ArrayIndices, jobattr.TorqueArray}
	}
	for _, name := range append(suspects, refusal.Attribute) {
		if setting := request.Find(name); setting != nil {
			return fmt.Errorf("%w%s", err, setting.From.Origin)
		}
	}
	return err
}
