package tools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/mapping"
	"github.com/peerbatch/peerbatch/pkg/mapping/etc"
)

// mapped is what pbssched map prints.
type mapped struct {
	Policy     mapping.Policy `json:"policy"`
	Tasks      int            `json:"tasks"`
	Machines   int            `json:"machines"`
	Makespan   float64        `json:"makespan"`
	LowerBound *float64       `json:"lower_bound,omitzero"`
	Assignment []int          `json:"assignment"`
}

// Map is pbssched map.
func Map() *cobra.Command {
	command := cli.New("map --etc FILE [--policy P] [--groups G] [--bound] [--json]", "Map tasks onto unequal machines",
		`Give each task of a matrix a machine, as the scheduler's placement setting does for
jobs. The file's first line has the numbers of tasks and machines. Each task's time
on every machine follows, as a row or one to a line; inf forbids a machine. The file
may be gzipped. Tasks and machines are numbered from 0.`)
	var options mapping.Options
	flags := command.Flags()
	path := flags.String("etc", "", "the `file` of expected times, or - for standard input")
	flags.StringVar((*string)(&options.Policy), "policy", string(mapping.Auto), "the mapper's `name`: "+mapping.Names(mapping.Policies))
	flags.IntVar(&options.Groups, "groups", 1, "split the problem into `G` groups, solved in parallel")
	flags.StringVar((*string)(&options.JobGrouping), "job-grouping", string(mapping.ETB), "the `way` to group tasks: "+mapping.Names(mapping.JobGroupings))
	flags.StringVar((*string)(&options.MachineGrouping), "machine-grouping", string(mapping.EvenDist), "the `way` to group machines: "+mapping.Names(mapping.MachineGroupings))
	flags.IntVar(&options.Steps, "steps", mapping.DefaultSteps, "let auto try `N` changes")
	flags.Uint64Var(&options.Seed, "seed", 0, "a `number` that varies auto's search")
	bound := flags.Bool("bound", false, "also work out a makespan that no schedule can beat")
	asJSON := flags.Bool("json", false, "print JSON")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error {
		options.Policy = cmp.Or(mapping.Policy(strings.ToLower(string(options.Policy))), mapping.Auto)
		if err := checkMapFlags(command, *path, options); err != nil {
			return err
		}
		problem, err := readMatrix(*path, command.InOrStdin())
		if err != nil {
			return err
		}
		schedule, err := mapping.Map(problem, options)
		if err != nil {
			return err
		}
		result := mapped{
			Policy: options.Policy, Tasks: len(problem.Times), Machines: len(problem.Ready),
			Makespan: problem.Makespan(schedule), Assignment: schedule.Machine,
		}
		if *bound {
			result.LowerBound = new(mapping.LowerBound(problem))
		}
		if *asJSON {
			return json.NewEncoder(command.OutOrStdout()).Encode(result)
		}
		return result.print(command.OutOrStdout(), problem, schedule.Order)
	}
	return command
}

func checkMapFlags(command *cobra.Command, path string, options mapping.Options) error {
	given := command.Flags().Changed
	switch {
	case path == "":
		return cli.Usagef("name the matrix with --etc FILE")
	case options.Groups < 1 || options.Steps < 1:
		return cli.Usagef("--groups and --steps must be 1 or more")
	case options.Check() != nil:
		return cli.Usagef("%v", options.Check())
	case !given("groups") && (given("job-grouping") || given("machine-grouping")):
		return cli.Usagef("a grouping needs the number of groups: add --groups G")
	case options.Policy != mapping.Auto && (given("steps") || given("seed")):
		cli.Warnf(command, "%s does not search, so --steps and --seed change nothing", options.Policy)
	}
	return nil
}

func readMatrix(path string, input io.Reader) (*mapping.Problem, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	problem, err := etc.Read(input)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return problem, nil
}

func (m mapped) print(out io.Writer, problem *mapping.Problem, order []int) error {
	fmt.Fprintf(out, "%s maps %d tasks onto %d machines with a makespan of %.8g.\n", m.Policy, m.Tasks, m.Machines, m.Makespan)
	if m.LowerBound != nil {
		fmt.Fprintf(out, "No schedule can end before %.8g.\n", *m.LowerBound)
	}
	tasks, ends := make([][]string, m.Machines), make([]float64, m.Machines)
	for _, task := range order {
		machine := m.Assignment[task]
		tasks[machine] = append(tasks[machine], fmt.Sprint(task))
		ends[machine] += problem.Times[task][machine]
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nMachine\tEnds\tTasks")
	for machine, end := range ends {
		fmt.Fprintf(table, "%d\t%.8g\t%s\n", machine, end, cmp.Or(strings.Join(tasks[machine], " "), "-"))
	}
	return table.Flush()
}
