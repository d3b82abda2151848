package status

import (
	"bufio"
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
)

// qstatOptions is qstat's command line.
type qstatOptions struct {
	// What to show.
	queues, queueLimits, server, wait bool
	why                               bool
	resources                         bool

	// Which jobs.
	history, subjobs, arrays, sorted bool
	idle, active, finished           bool
	executionOnly, hideEnded         bool
	users                            []string

	// How.
	full, wide, percent, alternate  bool
	hosts, comments, oneLine        bool
	estimates, gigabytes, megawords bool
	format                          format
}

// Qstat reports on jobs, queues and the server.
func Qstat() *cobra.Command {
	command := cli.New("qstat [OPTION...] [JOB...|QUEUE[@SERVER]...|@SERVER]", "Show jobs, queues or the server",
		`Shows unfinished jobs: all of them, those named, or those in the named queues.
An operand that starts with a digit is a job. -Q and -q show queues, -B the server.

Exit status: 153 for an unknown job, 35 for a finished one without -x, 255 if the
server cannot be reached. With --wait, 1 if any job failed or was deleted.`)
	command.Example = `  qstat -s -u alice       alice's jobs, and why they wait
  qstat -xf 12            everything about job 12, even if it has finished
  qstat --why 12          its place in line, what it lacks, and who has that
  qstat -f -F json workq
  qstat --wait 12 '13[]'`
	options := new(qstatOptions)
	options.declare(command.Flags())
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := options.check(command.Flags()); err != nil {
			return err
		}
		if options.wait {
			return waitForJobs(command, operands)
		}
		if options.why {
			return explainJobs(command, operands, options.format.name == formatJSON)
		}
		client, err := cli.Connect()
		if err != nil {
			return err
		}
		return buffered(command, func(out *bufio.Writer) error {
			report := &qstatReport{qstatOptions: options, client: client, out: out, outcome: &cli.Outcome{Command: command}, now: time.Now()}
			if options.resources {
				return report.describeResources(command.Context(), operands)
			}
			return report.run(command.Context(), operands)
		})
	}
	return command
}

func (o *qstatOptions) declare(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.BoolVarP(&o.history, "history", "x", false, "include finished jobs")
	flags.BoolVarP(&o.subjobs, "subjobs", "t", false, "list each array's subjobs after it")
	flags.BoolVarP(&o.arrays, "arrays", "J", false, "only arrays; with -t, only subjobs")
	flags.BoolVarP(&o.sorted, "sort", "E", false, "sort the named jobs")
	flags.BoolVarP(&o.executionOnly, "execution", "e", false, "only execution queues and their jobs")
	flags.BoolVarP(&o.hideEnded, "hide-ended", "c", false, "leave out ended jobs and subjobs")
	flags.BoolVarP(&o.percent, "percent", "p", false, "show how much is done in place of CPU time")
	flags.BoolVarP(&o.wide, "wide", "w", false, "wide columns; with -f, do not wrap lines")
	flags.BoolVarP(&o.full, "full", "f", false, "show every attribute")
	o.format.declare(flags)
	flags.BoolVarP(&o.alternate, "alternate", "a", false, "the alternate table, which the flags down to -M also select")
	flags.BoolVarP(&o.idle, "idle", "i", false, "only queued, held and waiting jobs")
	flags.BoolVarP(&o.active, "running", "r", false, "only running and suspended jobs")
	flags.BoolVarP(&o.finished, "finished", "H", false, "only finished jobs")
	flags.StringArrayVarP(&o.users, "users", "u", nil, "only the jobs of these `USERS`: USER[@HOST],...")
	flags.BoolVarP(&o.hosts, "nodes", "n", false, "add each job's nodes")
	flags.BoolVarP(&o.comments, "comment", "s", false, "add each job's comment, which says why it waits")
	flags.BoolVarP(&o.oneLine, "one-line", "1", false, "put -n and -s on the job's own line; with -f, the same as -w")
	flags.BoolVarP(&o.estimates, "start", "T", false, "show and sort by the estimated start")
	flags.BoolVarP(&o.gigabytes, "gigabytes", "G", false, "sizes in gigabytes")
	flags.BoolVarP(&o.megawords, "megawords", "M", false, "sizes in 8-byte megawords")
	flags.BoolVarP(&o.queues, "queues", "Q", false, "show queues")
	flags.BoolVarP(&o.queueLimits, "queue-limits", "q", false, "show queues with their limits")
	flags.BoolVar(&o.resources, "resources", false, "show the named resources, or all: how much is available, where, and which jobs lack it")
	flags.BoolVarP(&o.server, "server", "B", false, "show the server")
	flags.BoolVar(&o.why, "why", false, "the whole story of why the named jobs wait; takes -F json")
	flags.BoolVar(&o.wait, "wait", false, "wait until the named jobs have ended")
}

// check refuses flags that would have no effect, or that contradict each other.
func (o *qstatOptions) check(flags *pflag.FlagSet) (err error) {
	switch {
	case o.why && o.format.name == formatDSV:
		return conflict("--why takes no option but -F json")
	case o.why:
		return cmp.Or(onlyWith(flags, "--why", "F"), o.format.check(flags))
	case o.resources:
		return cmp.Or(onlyWith(flags, "--resources", "FD"), o.format.check(flags))
	case o.wait:
		err = onlyWith(flags, "--wait", "x")
	case o.server:
		err = onlyWith(flags, "-B", "BfFDw1")
	case o.queues:
		err = onlyWith(flags, "-Q", "QfFDw1e")
	case o.queueLimits:
		err = onlyWith(flags, "-q", "qGMwe")
	}
	if err != nil {
		return err
	}
	switch {
	case count(o.idle, o.active, o.finished) > 1:
		return conflict("Give one of -i, -r and -H")
	case o.gigabytes && o.megawords:
		return conflict("Give -G or -M")
	case o.format.name != "" && !o.fullListing():
		return conflict("-F needs -f, and none of -a, -n, -s, -T, -G and -M")
	case o.percent && (o.full || o.alternateTable()):
		return conflict("-p applies to the default table only")
	}
	if o.users, err = splitUsers(o.users); err != nil {
		return err
	}
	return o.format.check(flags)
}

// fullListing is false for -f with a flag that only the alternate table has,
// which then wins, as in PBS.
func (o *qstatOptions) fullListing() bool {
	return o.full && count(o.alternate, o.hosts, o.comments, o.estimates, o.gigabytes, o.megawords) == 0
}

func (o *qstatOptions) alternateTable() bool {
	return !o.fullListing() && count(o.alternate, o.hosts, o.comments, o.estimates, o.gigabytes, o.megawords,
		o.idle, o.active, o.finished, o.oneLine, len(o.users) > 0) > 0
}

// qstatReport is one run of qstat.
type qstatReport struct {
	*qstatOptions
	client  *api.Client
	out     *bufio.Writer
	outcome *cli.Outcome
	now     time.Time
}

// listing is the chosen form of -f, for records that start with heading in
// text and are gathered under collection in JSON.
func (r *qstatReport) listing(heading, collection string) listing {
	switch r.format.name {
	case formatJSON:
		return &jsonListing{out: r.out, collection: collection, server: r.client.Server, now: r.now}
	case formatDSV:
		return &dsvListing{out: r.out, heading: heading, separator: r.format.separator}
	}
	return &textListing{out: r.out, heading: heading, indent: "    ", wrap: !r.wide && !r.oneLine}
}
