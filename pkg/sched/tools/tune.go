package tools

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/sim"
	"github.com/peerbatch/peerbatch/pkg/tune"
)

const defaultBudget = 3_000_000

type tuning struct {
	// input has the log, the machine and the settings, as simulate takes them.
	input   simulation
	options tune.Options
	// guessed is true if the log was taken for an accounting log by its name alone.
	guessed bool
}

// Tune is pbssched tune.
func Tune() *cobra.Command {
	command := cli.New("tune (LOG... | --swf FILE | --accounting PATH...) [OPTION]...",
		"Learn rules for the order of waiting jobs from a job log",
		`Learn fuzzy rules from the earlier part of a job log, and judge them on the rest.
If they are a gain, print the qmgr lines that install them; all other output is
comments. It needs no cluster and changes none. A LOG named *.swf or *.swf.gz is
in the Standard Workload Format, and any other is an accounting file or folder.`)
	command.Example = `  pbssched tune /var/spool/pbs/server_priv/accounting --qmgr site.qmgr > rules.qmgr
  pbssched tune site.swf.gz --set suspension=False --budget 10000000`
	var t tuning
	flags := command.Flags()
	flags.StringArrayVar(&t.input.swfs, "swf", nil, "a log `file` in the Standard Workload Format, whatever its name")
	flags.StringArrayVar(&t.input.accounting, "accounting", nil, "the `path`s of accounting files or folders, of peerbatch, OpenPBS or Torque")
	flags.StringArrayVar(&t.input.setup.Nodes, "nodes", nil, "a `kind` of node, as COUNT:ncpus=N[:mem=SIZE...]; repeatable (default: from --qmgr, or the log)")
	flags.StringArrayVar(&t.input.setup.Dumps, "qmgr", nil, "a `file` from qmgr's print server or print node; repeatable")
	flags.StringArrayVar(&t.input.settings, "set", nil, "`NAME=VALUE`, as for qmgr's set sched; repeatable")
	flags.IntVar(&t.options.Budget, "budget", defaultBudget, "how many `jobs` learning may replay in all")
	flags.IntVar(&t.options.HeldOut, "held-out", 50, "the `percent` of the jobs, from the log's end, that are kept for judging")
	flags.Uint64Var(&t.options.Seed, "seed", 1, "the `seed` of the search")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := t.check(operands); err != nil {
			return err
		}
		return t.run(command)
	}
	return command
}

func (t *tuning) check(operands []string) error {
	in := &t.input
	t.guessed = len(in.accounting) == 0
	for _, path := range operands {
		if strings.EqualFold(filepath.Ext(strings.TrimSuffix(path, ".gz")), ".swf") {
			in.swfs = append(in.swfs, path)
		} else {
			in.accounting = append(in.accounting, path)
		}
	}
	switch {
	case len(in.swfs) > 1 || (len(in.swfs) == 0) == (len(in.accounting) == 0):
		return cli.Usagef("name one site's log: either one SWF file, or any number of accounting files or folders")
	case t.options.Budget < tune.LeastBudget:
		return cli.Usagef("--budget %d: write a number of jobs from %d up; the default is %d", t.options.Budget, tune.LeastBudget, defaultBudget)
	case t.options.HeldOut < 1 || t.options.HeldOut > 99:
		return cli.Usagef("--held-out %d: write a percentage from 1 to 99", t.options.HeldOut)
	}
	for _, typed := range in.settings {
		if name, _, assigned := strings.Cut(typed, "="); !assigned || name == "" {
			return cli.Usagef("--set %s: write NAME=VALUE, such as quanta=5m,1h", typed)
		}
		t.options.Settings = append(t.options.Settings, parseSetting(typed))
	}
	return nil
}

func (t *tuning) run(command *cobra.Command) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(replayGCPercent)
	}
	status := newStatusLine(command.ErrOrStderr())
	defer status.show("")
	status.show("reading the log")
	site, err := t.input.readSite()
	if err != nil {
		if t.guessed && slices.ContainsFunc(t.input.accounting, isFile) {
			return fmt.Errorf("%w (if this is an SWF log, name it with --swf)", err)
		}
		return err
	}
	t.options.Progress = func(p tune.Progress) {
		if p.Judging {
			status.show(fmt.Sprintf("judging on the held-out jobs: replay %d of %d", p.Replays, p.MostReplays))
		} else {
			status.show(fmt.Sprintf("learning: replay %d of at most %d; rules so far: %d", p.Replays, p.MostReplays, p.Rules))
		}
	}
	outcome, err := tune.Run(command.Context(), site, t.options)
	if status.show(""); err != nil {
		return err
	}
	comments, directives := findings(outcome)
	return writeForQmgr(command.OutOrStdout(), slices.Concat(t.heading(site, outcome), []string{""}, comments), directives)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

func (t *tuning) heading(site *sim.Site, o *tune.Outcome) (lines []string) {
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("%-10s%s", label+":", text))
		}
	}
	part := func(jobs []sim.Job) string {
		return fmt.Sprintf("%d jobs (%s to %s)", len(jobs), jobs[0].ID, jobs[len(jobs)-1].ID)
	}
	add("Log", t.input.describeLog())
	add("Credit", site.Workload.Credit)
	add("Machine", site.DescribeMachine())
	add("Settings", strings.Join(t.input.settings, " "))
	add("Learnt", fmt.Sprintf("on %s, in %d replays with seed %d", part(o.Learnt), o.Replays, t.options.Seed))
	add("Held out", part(o.HeldOut))
	if unused := len(site.Workload.Jobs) - len(o.Learnt) - len(o.HeldOut); unused > 0 {
		add("Unused", fmt.Sprintf("%d jobs, which a larger --budget would take in", unused))
	}
	add("Left out", site.Workload.Dropped.String())
	for _, note := range site.Notes {
		add("Note", note)
	}
	return lines
}

func findings(o *tune.Outcome) (comments, directives []string) {
	if len(o.Rules) == 0 {
		return []string{"No gain: no rule that was tried helps even on the jobs that it was learnt from."}, nil
	}
	const columns = "%-14s %9s %11s %11s"
	row := func(name string, f tune.Figures) string {
		clock := func(seconds float64) string {
			return pbs.Amount(pbs.KindDuration, int64(math.Round(seconds))*int64(pbs.Second)).Text
		}
		return fmt.Sprintf(columns, name, fmt.Sprintf("%.2f", f.Slowdown), clock(f.MeanWait), clock(f.LongestWait))
	}
	comments = []string{
		fmt.Sprintf(columns, "held-out jobs", "slowdown", "mean wait", "longest"), row("as it is", o.Before), row("learnt rules", o.After), "",
		fmt.Sprintf("Each row is the mean of %d replays that differ in a few jobs left out.", tune.Draws),
		fmt.Sprintf("The noise is %.1f%% from replay to replay, and %.1f%% from period to period.", 100*o.DrawNoise, 100*o.PeriodNoise),
	}
	if objection := o.Objection(); objection != "" {
		return append(comments, "No gain: with the learnt rules "+objection+"."), nil
	}
	op := "="
	for _, rule := range o.Rules {
		directives = append(directives, fmt.Sprintf("set sched %s %s %q", confattr.ScoringRules, op, rule))
		op = "+="
	}
	return append(comments, fmt.Sprintf("Gain: the slowdown falls by %.1f%%. These lines for qmgr install the rules:", 100*o.Gain())), directives
}

// writeForQmgr keeps a comment to its line, so that no text of a log can become a directive.
func writeForQmgr(to io.Writer, comments, directives []string) error {
	var text strings.Builder
	oneLine := strings.NewReplacer("\n", " ", "\r", " ")
	for _, comment := range comments {
		// A backslash at the end would join the next line to the comment.
		text.WriteString(strings.TrimRight("# "+oneLine.Replace(comment), ` \`) + "\n")
	}
	for _, directive := range directives {
		text.WriteString(directive + "\n")
	}
	_, err := io.WriteString(to, text.String())
	return err
}
