package reserve

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// Rsub makes a reservation.
func Rsub() *cobra.Command {
	command := cli.New("pbs_rsub [-R START] [-E END] [-D DURATION] [-l RESOURCES] [OPTION...] [--hosts HOST...]", "Reserve resources",
		`Sets resources aside for a period, and makes a queue for the jobs that may use
them. Give two of -R, -E and -D. The request is decided at once: -I prints the
decision, and a denial is explained on standard error. As in PBS, the status is
0 either way. Jobs that are left at the end are deleted.`)
	command.Example = `  pbs_rsub -I 1 -R 1400 -D 2:00:00 -l select=2:ncpus=8
  PBS_TZID=Europe/Berlin pbs_rsub -R 0900 -E 1100 -r 'FREQ=WEEKLY;BYDAY=TU;COUNT=12' -G students
  pbs_rsub -R 06010800 -D 4:00:00 --hosts node1 node2`
	o := new(options)
	o.declare(command)
	o.flag(command, "q", "queue", "`[QUEUE][@SERVER]`: the queue whose nodes and limits apply, if not the default", text(&o.Queue))
	o.flag(command, "r", "rule", "repeat by the iCalendar `RULE`, in the time zone $PBS_TZID", text(&o.Rule))
	o.flag(command, "u", "user", "the `USER`, who must be you", o.setting(jobattr.UserList))
	o.flag(command, "g", "group", "the `GROUP` that access lists and limits go by", o.setting(jobattr.GroupList))
	o.flag(command, "", "job", "keep what the running `JOB` has until its walltime is up", job(&o.RunningJob))
	o.flag(command, "W", "attributes", "`NAME=VALUE`: delete_idle_time=DURATION, or qmove=JOB to reserve for a queued job as early as can be",
		o.addAttributes(map[string]func(string) error{"qmove": job(&o.WaitingJob)}))
	maintenance := command.Flags().Bool("hosts", false, "take the hosts that follow whole, for maintenance; for operators")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := o.read(); err != nil {
			return err
		}
		if *maintenance {
			o.Nodes = operands
		}
		switch o.Zone = os.Getenv("PBS_TZID"); {
		case *maintenance && len(operands) == 0:
			return cli.UsageError("--hosts needs at least one host")
		case !*maintenance && len(operands) > 0:
			return cli.Usagef("%q is no option, and only --hosts takes operands", pbs.Excerpt(operands[0]))
		case o.Rule != "" && o.Zone == "":
			fmt.Fprintln(command.ErrOrStderr(), "pbs_rsub error: a valid PBS_TZID timezone environment variable is required.")
			return cli.Exit(2)
		case o.Start == 0 && o.End == 0 && o.Length == 0 && o.RunningJob == nil && o.WaitingJob == nil:
			return cli.UsageError("give two of -R, -E and -D")
		}
		return submit(command, o)
	}
	return command
}

func job(ref **pbs.Ref) func(string) error {
	return func(value string) error {
		parsed, err := pbs.ParseRef(value)
		*ref = &parsed
		return err
	}
}

func submit(command *cobra.Command, o *options) error {
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	verdict, err := client.Reserve(command.Context(), &o.Reserve)
	if err != nil {
		return err
	}
	// Scripts expect the word that PBS prints before its scheduler has decided.
	word := "UNCONFIRMED"
	if o.decisive || o.Nodes != nil || o.RunningJob != nil {
		word = decision(verdict)
	}
	_, err = fmt.Fprintln(command.OutOrStdout(), verdict.ID, word)
	explain(command, verdict)
	return err
}

// Ralter changes reservations.
func Ralter() *cobra.Command {
	command := cli.New("pbs_ralter [-R START] [-E END] [-D DURATION] [-l RESOURCES] [OPTION...] ID...", "Alter a reservation",
		`Changes a reservation, or leaves it as it was if there is no room. -R alone keeps
the end, and -E or -D alone the start. New times are for the next occurrence of a
standing reservation. While jobs run in it, only the end can move.`)
	command.Example = "  pbs_ralter -I 1 -E 1800 R12\n  pbs_ralter -U bob,carol R12"
	o := new(options)
	o.declare(command)
	o.flag(command, "W", "attributes", "`NAME=VALUE`: delete_idle_time=DURATION", o.addAttributes(nil))
	command.RunE = func(command *cobra.Command, operands []string) error {
		if err := o.read(); err != nil {
			return err
		}
		if len(o.steps) == 0 {
			return cli.UsageError("say what to alter")
		}
		return each(command, operands, o.Reserve, func(verdict *pbs.Verdict) {
			word := "ALTER REQUESTED"
			if o.decisive {
				word = decision(verdict)
			}
			fmt.Fprintf(command.OutOrStdout(), "pbs_ralter: %s %s\n", verdict.ID, word)
			explain(command, verdict)
		})
	}
	return command
}

// Rdel deletes reservations.
func Rdel() *cobra.Command {
	command := cli.New("pbs_rdel ID...", "Delete reservations", "Deletes reservations with all their occurrences, their queues and all their jobs.")
	command.Example = "  pbs_rdel R12 S13.head"
	command.RunE = func(command *cobra.Command, operands []string) error {
		return each(command, operands, pbs.Reserve{Delete: true}, func(*pbs.Verdict) {})
	}
	return command
}

// each tries an order on every operand.
func each(command *cobra.Command, operands []string, order pbs.Reserve, done func(*pbs.Verdict)) error {
	if len(operands) == 0 {
		return cli.UsageError("name at least one reservation")
	}
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	outcome := &cli.Outcome{Command: command}
	for _, operand := range operands {
		id, server, err := pbs.ParseReservationID(operand)
		if err != nil {
			outcome.Failf(1, "%v", err)
			continue
		}
		if server == "" {
			server = client.Server
		}
		order.ID = id.At(server)
		verdict, err := client.Reserve(command.Context(), &order)
		if refusal, ok := errors.AsType[*pbs.Error](err); ok {
			outcome.Fail(pbs.Failure{Job: order.ID, Error: refusal})
		} else if err != nil {
			return err
		} else {
			done(verdict)
		}
	}
	return outcome.Err()
}
