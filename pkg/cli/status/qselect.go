package status

import (
	"bufio"
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// stateLetters includes the states of PBS that no job has here.
const stateLetters = "BEFHMQRSTUWX"

// selector is one run of qselect.
type selector struct {
	queue, states                      string
	users                              []string
	history, finished, arrays, subjobs bool
	criteria                           criteria

	client *api.Client
	out    *bufio.Writer
}

// Qselect prints the ids of the jobs that match.
func Qselect() *cobra.Command {
	command := cli.New("qselect [OPTION...]", "Print the ids of the jobs that match",
		`Prints the id of each unfinished job that passes all the filters, one a line.
OP is .eq. (the default), .ne., .lt., .le., .gt. or .ge., and TIME is
[[CC]YY]MMDDhhmm[.SS]. An array made with qsub -J is listed as a whole, and one
made with Torque's -t by its subjobs; -J and -T choose one way for both.`)
	command.Example = "  qselect -u alice -s QH | xargs qdel\n  qselect -x -l ncpus.gt.4 -t s.ge.01150000"
	s, flags := new(selector), command.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&s.users, "users", "u", nil, "owned by one of these `USERS`: USER[@HOST],...")
	flags.StringVarP(&s.states, "states", "s", "", "in any of these `STATES`, such as QH")
	flags.StringVarP(&s.queue, "queue", "q", "", "in this `QUEUE`[@SERVER]")
	declareCriteria(flags)
	flags.BoolVarP(&s.history, "history", "x", false, "include finished jobs")
	flags.BoolVarP(&s.finished, "finished", "H", false, "only finished jobs")
	flags.BoolVarP(&s.arrays, "arrays", "J", false, "only arrays; with -T, only subjobs")
	flags.BoolVarP(&s.subjobs, "subjobs", "T", false, "subjobs in place of their arrays")
	command.RunE = func(command *cobra.Command, operands []string) (err error) {
		if err := s.check(command, operands); err != nil {
			return err
		}
		if s.criteria, err = parseCriteria(flags, time.Now()); err != nil {
			return err
		}
		if s.client, err = cli.Connect(); err != nil {
			return err
		}
		if lists := valuesOf(flags, resourcesFlag); len(lists) > 0 {
			cluster, err := s.client.Cluster(command.Context())
			if err != nil {
				return err
			}
			if err := s.criteria.addResources(cluster.Config, lists); err != nil {
				return err
			}
		}
		return buffered(command, func(out *bufio.Writer) error {
			s.out = out
			return s.run(command.Context())
		})
	}
	return command
}

// check refuses empty values too: the output often goes to qdel, and an unset
// variable must not select every job.
func (s *selector) check(command *cobra.Command, operands []string) (err error) {
	switch flags := command.Flags(); {
	case len(operands) > 0:
		return cli.Usagef("unexpected operand %q: qselect takes options only", operands[0])
	case flags.Changed("states") && (s.states == "" || strings.Trim(s.states, stateLetters) != ""):
		return cli.Usagef("illegal -s value %q: use the letters %s", s.states, stateLetters)
	case flags.Changed("queue") && s.queue == "":
		return cli.UsageError("illegal -q value: name a queue")
	}
	// batchtools asks for EHRT to find every job past the queue, and takes any
	// other for dead. Here the scheduler suspends jobs as a matter of course.
	if strings.Contains(s.states, "R") && strings.Contains(s.states, "T") {
		s.states += string(pbs.Suspended)
	}
	s.history = s.history || s.finished
	s.users, err = splitUsers(s.users)
	return err
}

func (s *selector) view() api.View {
	if len(s.criteria) > 0 {
		return api.ViewStatus
	}
	return api.ViewRow
}

func (s *selector) run(ctx context.Context) error {
	query := &api.Query{Queue: s.queue, Users: s.users, States: s.states, History: s.history, Subjobs: s.subjobs, View: s.view()}
	expand := !s.arrays && !s.subjobs
	if expand && s.states != "" {
		// An array in these states may have subjobs in the ones wanted.
		query.States += string(pbs.Begun + pbs.Held)
	}
	return s.client.Jobs(ctx, query, func(line api.Listed) error {
		if expand && line.Failure == nil && isArray(rowOf(line)) {
			return s.visitArray(ctx, line)
		}
		s.visit(line, !s.subjobs)
		return nil
	})
}

// visitArray lists a Torque array by its subjobs, as Torque's clients expect.
func (s *selector) visitArray(ctx context.Context, array api.Listed) error {
	ref, err := pbs.ParseRef(rowOf(array).ID)
	if err != nil {
		return err
	}
	query := &api.Query{Jobs: []pbs.Ref{ref}, History: s.history}
	if array.Job == nil {
		// A row does not tell the dialect.
		err := s.client.Jobs(ctx, query, func(line api.Listed) error {
			array = line
			return nil
		})
		if err != nil {
			return err
		}
	}
	if array.Job == nil || !array.Job.Spec.TorqueArray {
		s.visit(array, true)
		return nil
	}
	query.Subjobs, query.View = true, s.view()
	return s.client.Jobs(ctx, query, func(line api.Listed) error {
		s.visit(line, false)
		return nil
	})
}

// visit prints a job that matches. A failure is an array that has ended since
// it was listed.
func (s *selector) visit(line api.Listed, wholeArrays bool) {
	if line.Failure != nil {
		return
	}
	row := rowOf(line)
	asked := strings.Contains(s.states, string(row.State))
	switch {
	case isArray(row) && !wholeArrays, s.arrays && !strings.Contains(row.ID, "["):
	case s.states != "" && !asked, s.finished && !row.State.Ended():
	// Clients take absence for "done", so ended subjobs come only on request.
	case row.State.Ended() && !s.history && !asked:
	case s.criteria.admit(line.Job):
		put(s.out, row.ID, "\n")
	}
}
