// Package submit holds qsub and qalter.
package submit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// Qsub submits a job.
func Qsub() *cobra.Command {
	return newCommand("qsub [options] [SCRIPT | - | -- PROGRAM [ARG...]]", "Submit a job", qsubHelp, func(command *cobra.Command, args []string) error {
		q := &qsub{command: command, args: args}
		if err := q.readCommandLine(); err != nil {
			return err
		}
		if err := q.readScript(); err != nil {
			return err
		}
		return q.run()
	})
}

// qsub is one call of the command.
type qsub struct {
	command *cobra.Command
	args    []string

	options []jobscript.Option
	dryRun  bool
	// interactive is -I on the command line, which needs no script.
	interactive bool
	// scriptPath is empty for standard input, and where there is a program.
	scriptPath string
	script     []byte
	program    []pbs.Text
}

func (q *qsub) readCommandLine() error {
	rest := q.args
	for {
		options, after, err := jobscript.Qsub.ReadArguments(rest)
		if err != nil {
			return err
		}
		if q.options, rest = append(q.options, options...), after; len(rest) == 0 || rest[0] != "--dry-run" {
			break
		}
		q.dryRun, rest = true, rest[1:]
	}
	switch {
	case len(rest) == 0:
	case rest[0] == "--" && len(rest) == 1:
		return cli.UsageError("a program must follow --")
	case rest[0] == "--":
		for _, word := range rest[1:] {
			q.program = append(q.program, pbs.Text(word))
		}
	case strings.HasPrefix(rest[0], "--"):
		return longOption(rest[0])
	case len(rest) > 1:
		return cli.Usagef(`%q comes after the script %q: put options before the script, and give it arguments with -F "ARGS" or -v NAME=VALUE`, pbs.Excerpt(rest[1]), pbs.Excerpt(rest[0]))
	case rest[0] == "":
		return errors.New("script file:: No such file or directory: the name is empty")
	case rest[0] != "-":
		q.scriptPath = rest[0]
	}
	// A mistake here should not wait for a script to be typed.
	request, err := jobscript.Qsub.Combine(q.options, time.Now())
	if err != nil {
		return err
	}
	return q.takeInteractiveOperand(request)
}

func (q *qsub) readScript() error {
	if q.program != nil || q.interactive && q.scriptPath == "" {
		return nil
	}
	source := q.command.InOrStdin()
	if q.scriptPath != "" {
		file, err := os.Open(q.scriptPath)
		if err != nil {
			return scriptError(q.scriptPath, err)
		}
		defer file.Close()
		source = file
	} else if file, ok := source.(*os.File); ok && cli.IsTerminal(file) && cli.IsTerminal(q.command.ErrOrStderr()) {
		fmt.Fprintln(q.command.ErrOrStderr(), "Job script will be read from standard input. Submit with CTRL+D.")
	}
	script, err := io.ReadAll(io.LimitReader(source, pbs.MaxScriptBytes+1))
	if err != nil {
		return scriptError(cmp.Or(q.scriptPath, "standard input"), err)
	}
	if len(script) > pbs.MaxScriptBytes {
		return pbs.ErrScriptSize.Because("the script has more than %s; keep its data in a file of its own", pbs.FormatSize(pbs.MaxScriptBytes))
	}
	q.script, err = jobscript.Clean(script)
	return err
}

// scriptError has PBS's words, and the name that PBS leaves out.
func scriptError(path string, err error) error {
	if errors.Is(err, syscall.EISDIR) {
		return fmt.Errorf("script not a file: %q is a directory", path)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	reason := err.Error()
	return fmt.Errorf("script file:: %s%s: %q", strings.ToUpper(reason[:1]), reason[1:], pbs.Excerpt(path))
}

func (q *qsub) run() error {
	job, err := q.prepare("")
	if _, unusable := errors.AsType[*pathError](err); unusable {
		// The site's defaults may send the output somewhere else.
		if defaults := siteDefaults(q.command.Context()); defaults != "" {
			job, err = q.prepare(defaults)
		}
	}
	if err != nil {
		return err
	}
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	for {
		defaults, err := q.submit(client, job)
		if defaults == nil {
			return err
		}
		if *defaults == *job.Defaults {
			return errors.New("the server asked for default_qsub_arguments that were already applied")
		}
		if job, err = q.prepare(*defaults); err != nil {
			return err
		}
	}
}

// siteDefaults is default_qsub_arguments, or empty if the server does not say.
func siteDefaults(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if client, err := cli.Connect(); err == nil {
		if cluster, err := client.Cluster(ctx); err == nil {
			return cluster.Config.Server.QsubArguments
		}
	}
	return ""
}

// submit sends the job and sees it through, unless the server answers with
// defaults that must be applied first.
func (q *qsub) submit(client *api.Client, job *prepared) (defaults *string, err error) {
	ctx, wait := q.command.Context(), job.block && job.terminal == nil && !q.dryRun
	if wait {
		var stop func()
		ctx, stop = untilInterrupted(ctx)
		defer stop()
	}
	client.Patience = job.request.Patience
	submitted, err := q.negotiate(ctx, client, job)
	switch {
	case err != nil:
		return nil, locate(err, job.request)
	case submitted.Defaults != nil:
		return submitted.Defaults, nil
	case q.dryRun:
		return nil, q.describe(submitted)
	}
	if cli.IsTerminal(q.command.ErrOrStderr()) {
		for _, warning := range slices.Concat(job.Notes, []string{submitted.Warning}) {
			if warning != "" {
				cli.Warnf(q.command, "warning: %s", warning)
			}
		}
	}
	if submitted.Promise != "" && !job.request.Quiet {
		cli.Warnf(q.command, "%s", submitted.Promise)
	}
	if job.terminal != nil {
		return nil, q.attend(client, submitted.ID, job.terminal)
	}
	if !job.request.Quiet {
		if _, err := fmt.Fprintln(q.command.OutOrStdout(), submitted.ID); err != nil {
			return nil, fmt.Errorf("job %s was submitted, but its id could not be printed: %w", submitted.ID, err)
		}
	}
	if wait {
		return nil, q.await(ctx, client, submitted.ID)
	}
	return nil, nil
}

// prepared is a job that has passed the checks of this host.
type prepared struct {
	api.Submission
	request *jobscript.Request
	block   bool
	// terminal is set for an interactive job.
	terminal *terminal
}

// prepare makes the submission, given the server's default_qsub_arguments.
func (q *qsub) prepare(defaults string) (*prepared, error) {
	request, err := q.combine(defaults)
	if err != nil {
		return nil, err
	}
	if len(request.ScriptArguments) > 0 && q.program != nil {
		return nil, cli.UsageError("-F gives arguments to a script; write a program's arguments after its name")
	}
	if err := checkArguments(slices.Concat(q.program, request.ScriptArguments)); err != nil {
		return nil, err
	}
	environment, err := jobEnvironment(request, os.Environ())
	if err != nil {
		return nil, err
	}
	workDir, err := resolveDirectories(request)
	if err != nil {
		return nil, err
	}
	spec := &pbs.Spec{WorkDir: pbs.Text(workDir)}
	if err := check(spec, request); err != nil {
		return nil, err
	}
	if err := checkStaging(spec, request); err != nil {
		return nil, err
	}
	var attended *terminal
	if spec.Interactive {
		if attended, err = q.newTerminal(spec, request); err != nil {
			return nil, err
		}
		environment = environment.With(api.MeetingVariable, string(attended.meeting))
	} else if err := checkOutputs(spec, request, environment); err != nil {
		return nil, err
	}
	return &prepared{request: request, terminal: attended, block: spec.Block, Submission: api.Submission{
		Queue: request.Queue.Value, Hold: request.Holds != nil, Settings: request.Attributes(), WorkDir: spec.WorkDir,
		Script: q.script, ScriptArguments: request.ScriptArguments, Program: q.program, Environment: environment,
		Arguments: commandLine(q.args), Notes: request.Notes, Defaults: &defaults, DryRun: q.dryRun,
		Landmarks: withWorkDir(spec, landmarks(spec, environment, pbs.Stdout, pbs.Stderr)), ExportAll: request.ExportAll,
	}}, nil
}

// combine gathers the options of all three sources.
func (q *qsub) combine(defaults string) (*jobscript.Request, error) {
	options, err := jobscript.ReadDefaults(defaults)
	if err != nil {
		return nil, err
	}
	prefix := cmp.Or(os.Getenv("PBS_DPREFIX"), jobscript.Prefix(options, jobscript.DefaultPrefix))
	header, err := jobscript.ReadHeader(q.script, jobscript.Prefix(q.options, prefix))
	if err != nil {
		return nil, err
	}
	name := jobscript.Option{Letter: 'N', Value: jobattr.StdinName}
	if base := strings.TrimSpace(filepath.Base(q.scriptPath)); q.scriptPath != "" && base != "" {
		name.Value = jobscript.Printable(base, '_')
	}
	request, err := jobscript.Qsub.Combine(slices.Concat([]jobscript.Option{name}, options, header.Options, q.options), time.Now())
	if err != nil {
		return nil, err
	}
	request.Notes = append(header.Notes, request.Notes...)
	return request, nil
}

func checkArguments(arguments []pbs.Text) error {
	total := 0
	for _, argument := range arguments {
		if total += len(argument) + 1; len(argument) > pbs.MaxStringBytes || total > pbs.MaxArgumentBytes {
			return fmt.Errorf("the job's arguments are too long: each can have %d bytes and all together %d; pass them in a file", pbs.MaxStringBytes, pbs.MaxArgumentBytes)
		}
	}
	return nil
}

// commandLine is Submit_arguments, quoted so that a shell could run it again.
// It is only shown, so a very long one is cut.
func commandLine(args []string) pbs.Text {
	const longest = 16 << 10
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, " \t\n\"'\\$`&|;<>()*?#") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	line := strings.Join(words, " ")
	if len(line) > longest {
		line = line[:longest] + "..."
	}
	return pbs.Text(line)
}
