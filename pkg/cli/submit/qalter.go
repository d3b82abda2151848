package submit

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Qalter changes the attributes of jobs.
func Qalter() *cobra.Command {
	return newCommand("qalter OPTION... JOBID...", "Change jobs that have been submitted", qalterHelp, qalter)
}

func qalter(command *cobra.Command, args []string) error {
	options, operands, err := readAlterArguments(args)
	if err != nil {
		return err
	}
	request, err := jobscript.Qalter.Combine(options, time.Now())
	if err != nil {
		return err
	}
	spec := new(pbs.Spec)
	if err := checkAlteration(spec, request); err != nil {
		return err
	}
	for _, note := range request.Notes {
		cli.Warnf(command, "warning: %s", note)
	}
	return cli.Act(command, operands, pbs.Action{Alter: &pbs.AlterAction{Settings: request.Attributes(), Holds: request.Holds, Landmarks: alteredLandmarks(spec)}})
}

// readAlterArguments takes options before, between and after the job ids.
func readAlterArguments(rest []string) (options []jobscript.Option, operands []string, err error) {
	for len(rest) > 0 {
		var more []jobscript.Option
		if more, rest, err = jobscript.Qalter.ReadArguments(rest); err != nil {
			return nil, nil, err
		}
		options = append(options, more...)
		switch {
		case len(rest) == 0:
		case rest[0] == "--":
			operands, rest = append(operands, rest[1:]...), nil
		case strings.HasPrefix(rest[0], "--"):
			return nil, nil, longOption(rest[0])
		default:
			operands, rest = append(operands, rest[0]), rest[1:]
		}
	}
	if len(options) == 0 || len(operands) == 0 {
		return nil, nil, cli.UsageError("give what to change and at least one job id")
	}
	return options, operands, nil
}

// checkAlteration refuses what would be wrong for any job, and makes output
// paths absolute, since they are relative to where qalter runs.
func checkAlteration(spec *pbs.Spec, request *jobscript.Request) error {
	// A Torque array takes every value that any job takes.
	spec.Indices, spec.TorqueArray = pbs.Indices{{Step: 1}}, true
	if err := check(spec, request); err != nil {
		return err
	}
	if err := checkStaging(spec, request); err != nil {
		return err
	}
	spec.Indices, spec.TorqueArray = nil, false
	for _, stream := range []pbs.Stream{pbs.Stdout, pbs.Stderr} {
		file := spec.File(stream)
		if file.Path == "" {
			continue
		}
		workDir, err := resolveDirectories(request)
		if err != nil {
			return err
		}
		spec.WorkDir = pbs.Text(workDir)
		o := findOutput(stream, spec, request, nil)
		if o == nil {
			continue
		}
		if err := o.check(request); err != nil {
			return err
		}
		if file.Host == "" && !strings.ContainsAny(string(file.Path[:1]), "/~$") {
			o.setting.Value = pbs.Text(strings.TrimSuffix(workDir, "/") + "/" + strings.TrimPrefix(string(o.setting.Value), "./"))
		}
	}
	return nil
}
