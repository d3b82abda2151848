package inside

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/task"
)

const (
	mostCopies = 1_000_000
	// mostNodesAtOnce stays below a user's limit of connections to a daemon.
	mostNodesAtOnce = 2000
	// detachedVariable marks the copy of pbsdsh that -o leaves behind.
	detachedVariable = "PBSDSH_DETACHED"
)

type dshOptions struct {
	copies, line                    int
	host                            string
	unique, serial, verbose, detach bool
}

// Pbsdsh starts a program on the nodes of this job.
func Pbsdsh() *cobra.Command {
	command := cli.New("pbsdsh [-c COPIES | -n INDEX | -h HOST | -u] [-s] [-v] [-o] [--] PROGRAM [ARG...]", "Run a program on the nodes of this job",
		`Starts a program, with no shell, once for each line of $PBS_NODEFILE. Each task gets
the job's variables, with its line in PBS_VNODENUM and its host's number in
PBS_NODENUM. The exit status is that of the first task that failed, or 0.`)
	command.Example = "  pbsdsh -u -- cp input.dat \"$TMPDIR\"\n  pbsdsh -- sh -c 'echo task $PBS_VNODENUM on $(hostname)'"
	var o dshOptions
	flags := command.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&o.copies, "copies", "c", 0, "start that `many` tasks, going round the lines")
	flags.IntVarP(&o.line, "index", "n", 0, "start one task, on that `line` (from 0)")
	flags.StringVarP(&o.host, "host", "h", "", "start one task, on that `host`")
	flags.BoolVarP(&o.unique, "unique", "u", false, "start one task on each host")
	flags.BoolVarP(&o.serial, "serial", "s", false, "one after another")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "report each start and end")
	flags.BoolVarP(&o.detach, "no-wait", "o", false, "do not wait for the tasks")
	command.MarkFlagsMutuallyExclusive("copies", "index", "host", "unique")
	command.RunE = func(_ *cobra.Command, args []string) error {
		job, client, err := ownJob("")
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return cli.UsageError("name a program")
		}
		lines, err := nodeLines()
		if err != nil {
			return err
		}
		chosen, err := o.choose(flags.Changed, lines)
		if err != nil {
			return err
		}
		if o.detach && os.Getenv(detachedVariable) == "" {
			return detach()
		}
		d := &dsh{dshOptions: o, command: command, program: texts(args), lines: lines, signals: forwardSignals()}
		return d.run(chosen, func(node string) (*task.Session, error) { return task.Enter(command.Context(), client, job, node) })
	}
	return command
}

// choose returns the line of each task.
func (o *dshOptions) choose(given func(string) bool, lines []string) (chosen []int, err error) {
	switch at := slices.IndexFunc(lines, func(node string) bool { return pbs.SameHost(node, o.host) }); {
	case len(lines) == 0:
		return nil, fmt.Errorf("%s is empty: ask for a CPU, or for mpiprocs", os.Getenv("PBS_NODEFILE"))
	case given("index") && (o.line < 0 || o.line >= len(lines)):
		return nil, fmt.Errorf("-n %d: choose from 0 to %d", o.line, len(lines)-1)
	case given("index"):
		return []int{o.line}, nil
	case given("host") && at < 0:
		return nil, fmt.Errorf("-h %s: it is not in $PBS_NODEFILE", o.host)
	case given("host"):
		return []int{at}, nil
	case given("copies") && (o.copies < 1 || o.copies > mostCopies):
		return nil, fmt.Errorf("-c %d: choose from 1 to %d", o.copies, mostCopies)
	}
	seen := map[string]bool{}
	for number := range cmp.Or(o.copies, len(lines)) {
		if line := number % len(lines); !o.unique || !seen[lines[line]] {
			chosen, seen[lines[line]] = append(chosen, line), true
		}
	}
	if len(seen) > mostNodesAtOnce {
		return nil, fmt.Errorf("the tasks would be on %d nodes, and the limit is %d: use mpirun, or several calls with -h", len(seen), mostNodesAtOnce)
	}
	return chosen, nil
}

// detach leaves a copy of this command behind, to pass on the tasks' output.
func detach() error {
	copied := &exec.Cmd{Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), detachedVariable+"=1"), Stdout: os.Stdout, Stderr: os.Stderr}
	return copied.Start()
}

// dsh is one call of pbsdsh.
type dsh struct {
	dshOptions
	command *cobra.Command
	program []pbs.Text
	lines   []string
	signals *forwarder
}

func (d *dsh) run(chosen []int, enter func(node string) (*task.Session, error)) error {
	sessions := map[string]func() (*task.Session, error){}
	statuses := make([]int, len(chosen))
	var tasks, closing sync.WaitGroup
	for number, line := range chosen {
		node := d.lines[line]
		if sessions[node] == nil {
			sessions[node] = sync.OnceValues(func() (*task.Session, error) { return enter(node) })
		}
		session := sessions[node]
		if tasks.Go(func() { statuses[number] = d.runTask(number, line, session) }); d.serial {
			tasks.Wait()
		}
	}
	tasks.Wait()
	for _, entered := range sessions {
		if session, err := entered(); err == nil {
			closing.Go(session.Close)
		}
	}
	closing.Wait()
	return cli.Exit(cmp.Or(statuses...))
}

func (d *dsh) runTask(number, line int, entered func() (*task.Session, error)) (status int) {
	// PBS gives the script the number 1.
	id := fmt.Sprintf("%08X", number+2)
	session, err := entered()
	var t *task.Task
	if err == nil {
		request := task.Request{Program: d.program, Variables: []string{"PBS_TASKNUM=" + id, "PBS_VNODENUM=" + strconv.Itoa(line)}}
		t, err = session.Start(request, nil, d.command.OutOrStdout(), d.command.ErrOrStderr())
	}
	if err == nil {
		if d.verbose {
			cli.Warnf(d.command, "spawned task 0x%s on logical node %d", id, line)
		}
		status, err = d.signals.wait(t)
	}
	if err != nil {
		cli.Warnf(d.command, "task 0x%s on %s: %v", id, d.lines[line], err)
		return cmp.Or(status, 1)
	}
	if status != 0 || d.verbose {
		cli.Warnf(d.command, "task 0x%s exit status %d", id, status)
	}
	return status
}
