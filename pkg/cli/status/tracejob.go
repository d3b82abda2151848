package status

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The letters of pbs.Trace.Source.
const (
	fromServer    = "S"
	fromScheduler = "L"
	fromNode      = "M"
)

// traceMargin is the width of the time and the source before each message.
const traceMargin = len("01/02/2006 15:04:05  S    ")

// traceOptions is tracejob's command line.
type traceOptions struct {
	days, repeats, width          uint16
	noServer, noScheduler, noNode bool
	noDuplicates                  bool
}

// Tracejob prints what has happened to jobs.
func Tracejob() *cobra.Command {
	command := cli.New("tracejob [-n DAYS] [-a] [-l] [-m] [-s] [-c N] [-w COLUMNS] [-v] [-z] JOB...", "Show what has happened to jobs",
		`Shows the events in the life of jobs, from the server's record of them, so it works
on any host for as long as a job is in history. Each line says whose doing it was:
S the server's, L the scheduler's, M the node's.`)
	command.Example = "  tracejob 12\n  tracejob '13[4]' | grep Exit_status="
	options := new(traceOptions)
	options.declare(command.Flags())
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := options.check(command.Flags(), operands); err != nil {
			return err
		}
		outcome := &cli.Outcome{Command: command}
		refs := outcome.Refs(operands)
		if len(refs) == 0 {
			return outcome.Err()
		}
		err := buffered(command, func(out *bufio.Writer) error { return options.trace(command, out, refs) })
		return cmp.Or(err, outcome.Err())
	}
	return command
}

func (o *traceOptions) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.Uint16VarP(&o.days, "days", "n", 0, "only the events of the last `DAYS` days (default all)")
	flags.BoolP("no-accounting", "a", false, "leave out accounting records, as tracejob always does")
	flags.BoolVarP(&o.noScheduler, "no-scheduler", "l", false, "leave out the scheduler's lines")
	flags.BoolVarP(&o.noNode, "no-node", "m", false, "leave out the node's lines")
	flags.BoolVarP(&o.noServer, "no-server", "s", false, "leave out the server's lines")
	flags.Uint16VarP(&o.repeats, "count", "c", 15, "show only the last of a message that comes more than `N` times")
	flags.BoolVarP(&o.noDuplicates, "no-duplicates", "z", false, "the same as -c 1")
	flags.Uint16VarP(&o.width, "width", "w", 0, "wrap lines at this many `COLUMNS`")
	flags.BoolP("verbose", "v", false, "report errors, as tracejob always does")
	for _, name := range []string{"filter", "path"} {
		flags.StringP(name, name[:1], "", "")
		flags.Lookup(name).Hidden = true
	}
}

func (o *traceOptions) check(flags *pflag.FlagSet, operands []string) error {
	switch {
	case flags.Changed("path"):
		return cli.UsageError("-p does not apply, since tracejob asks the server and reads no logs: leave it out, or set PBS_CONF_FILE")
	case flags.Changed("filter"):
		return cli.UsageError("-f does not apply, since events have no log types here: use -l, -m or -s")
	case flags.Changed("width") && int(o.width) <= traceMargin:
		return cli.Usagef("illegal -w value %d: give more than %d columns", o.width, traceMargin)
	case len(operands) == 0:
		return cli.UsageError("name at least one job")
	}
	if o.noDuplicates {
		o.repeats = 1
	}
	return nil
}

func (o *traceOptions) trace(command *cobra.Command, out *bufio.Writer, refs []pbs.Ref) error {
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	visit := func(line api.Listed) error {
		if line.Failure != nil {
			// PBS exits with 0 for a job that it has no trace of.
			cli.Warnf(command, "%v", line.Failure.Error.On(line.Failure.Job))
		} else {
			o.write(out, line.Job, pbs.TimeOf(time.Now()))
		}
		return nil
	}
	err = client.Jobs(command.Context(), &api.Query{Jobs: refs, History: true}, visit)
	if refusal, ok := errors.AsType[*pbs.Error](err); ok && refusal.Code == pbs.ErrNoHistory {
		return client.Jobs(command.Context(), &api.Query{Jobs: refs}, visit)
	}
	return err
}

func (o *traceOptions) write(out *bufio.Writer, job *pbs.JobStatus, now pbs.Time) {
	traces := slices.DeleteFunc(lifeOf(job, now), func(trace pbs.Trace) bool { return o.leavesOut(trace, now) })
	times, seen := map[string]int{}, map[string]int{}
	for _, trace := range traces {
		times[trace.Text]++
	}
	put(out, "\nJob: ", job.ID.At(job.Server), "\n\n")
	for _, trace := range traces {
		if seen[trace.Text]++; times[trace.Text] > int(o.repeats) && seen[trace.Text] < times[trace.Text] {
			continue
		}
		put(out, trace.Time.Local().Format("01/02/2006 15:04:05"), "  ", trace.Source, "    ")
		o.writeMessage(out, printable(trace.Text))
	}
}

func (o *traceOptions) leavesOut(trace pbs.Trace, now pbs.Time) bool {
	return o.days > 0 && now.Since(trace.Time) > pbs.Duration(o.days)*pbs.Day ||
		o.noServer && trace.Source == fromServer || o.noScheduler && trace.Source == fromScheduler || o.noNode && trace.Source == fromNode
}

// writeMessage wraps at spaces where it can, which keeps NAME=VALUE whole for grep.
func (o *traceOptions) writeMessage(out *bufio.Writer, message string) {
	for o.width > 0 {
		line := head(message, int(o.width)-traceMargin)
		if line == message {
			break
		}
		if space := strings.LastIndexByte(message[:len(line)+1], ' '); space > 0 {
			line = message[:space]
		}
		put(out, line, "\n")
		pad(out, traceMargin)
		message = strings.TrimLeft(message[len(line):], " ")
	}
	put(out, message, "\n")
}

// lifeOf merges the events that a job's fields show with those in its trail.
func lifeOf(job *pbs.JobStatus, now pbs.Time) (traces []pbs.Trace) {
	add := func(at pbs.Time, source, format string, args ...any) {
		traces = append(traces, pbs.Trace{Time: at, Source: source, Text: fmt.Sprintf(format, args...)})
	}
	spec := job.Spec
	add(job.Created, fromServer, "Job Queued at request of %[1]s@%[2]s, owner = %[1]s@%[2]s, job name = %s, queue = %s",
		spec.Owner, spec.Host, spec.Name, cmp.Or(spec.SubmitQueue, job.Queue))
	for _, note := range spec.Notes {
		add(job.Created, fromServer, "%s", note)
	}
	traces = append(traces, job.Trail...)
	if job.Array != nil && job.Array.Started != 0 {
		add(job.Array.Started, fromScheduler, "Job Array Began")
	}
	if run := job.Run; run != nil {
		add(run.Started, fromScheduler, "Job run")
		add(run.Started, fromServer, "Job Run on exec_vnode %s", job.ExecVnode())
		if job.Usage != nil && job.Usage.Session != 0 {
			add(run.Started, fromNode, "Started, pid = %d", job.Usage.Session)
		}
	}
	end := job.End
	switch {
	case job.Comment == "":
	case end != nil && (end.Status == nil || *end.Status < 0):
		add(end.Time, fromServer, "%s", job.Comment)
	case job.State == pbs.Queued || job.State == pbs.Held || job.State == pbs.Waiting:
		add(now, fromScheduler, "%s", job.Comment)
	}
	if end != nil && end.Status != nil {
		add(end.Time, fromServer, "Exit_status=%d%s", *end.Status, usageText(job))
	}
	slices.SortStableFunc(traces, func(a, b pbs.Trace) int { return cmp.Compare(a.Time, b.Time) })
	return traces
}

func usageText(job *pbs.JobStatus) (text string) {
	if job.Usage != nil {
		for _, used := range job.Usage.Resources(job.Spec.Request) {
			text += " resources_used." + used.Name + "=" + used.Text
		}
	}
	return text
}
