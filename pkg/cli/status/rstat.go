package status

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Rstat lists reservations.
func Rstat() *cobra.Command {
	command := cli.New("pbs_rstat [-S | -B | -f | -F] [ID...]", "Show reservations",
		`Shows reservations, each with its present or next occurrence. The states are
CO confirmed, RN running, DG degraded, IC in conflict with maintenance and BD
being deleted; -f says what a degraded one lacks.`)
	command.Example = "  pbs_rstat\n  pbs_rstat -f R12"
	flags := command.Flags()
	table, brief := flags.BoolP("short", "S", false, "a table, which is the default"), flags.BoolP("brief", "B", false, "only the ids")
	full := flags.BoolP("full", "f", false, "all attributes")
	flags.BoolVarP(full, "all", "F", false, "the same as -f")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if *table && (*brief || *full) || *brief && *full {
			return cli.UsageError("give only one of -S, -B and -f")
		}
		list, err := namedReservations(command, operands)
		if err != nil {
			return err
		}
		return buffered(command, func(out *bufio.Writer) error {
			for at := range list {
				switch r := &list[at]; {
				case *brief:
					put(out, "Resv ID: ", r.ID.At(r.Server), "\n")
				case *full:
					printReservation(out, r)
				default:
					printReservationRow(out, r, at == 0, time.Now())
				}
			}
			return nil
		})
	}
	return command
}

// namedReservations only warns of an unknown one, as PBS does.
func namedReservations(command *cobra.Command, operands []string) (named []pbs.ReservationStatus, err error) {
	client, err := cli.Connect()
	if err != nil {
		return nil, err
	}
	all, err := client.Reservations(command.Context())
	if err != nil || len(operands) == 0 {
		return all, err
	}
	host, _ := os.Hostname()
	for _, operand := range operands {
		id, server, err := pbs.ParseReservationID(operand)
		at := slices.IndexFunc(all, func(r pbs.ReservationStatus) bool { return r.ID == id && pbs.NamesCluster(server, r.Server, host) })
		switch {
		case err != nil:
			cli.Warnf(command, "%v", printable(err.Error()))
		case at < 0:
			cli.Warnf(command, "%v", pbs.ErrUnknownReservation.Err().On(printable(id.At(cmp.Or(server, client.Server)))))
		default:
			named = append(named, all[at])
		}
	}
	return named, nil
}

func printReservationRow(out *bufio.Writer, r *pbs.ReservationStatus, first bool, now time.Time) {
	if first {
		put(out, "Resv ID    Queue    User     State             Start / Duration / End              \n", strings.Repeat("-", 69), "\n")
	}
	state, _ := r.State.Names()
	next := r.Next()
	// PBS cuts the queue too, but a part of its name would be another's.
	fmt.Fprintf(out, "%-10.*s %-8s %-8.8s %-5.5s %17.17s / %d / %-17.17s\n", max(10, len(r.ID)), r.ID.At(r.Server), r.ID, word(r.Spec.Owner), state,
		nearTime(next.From.Local(), now), next.Length().Seconds(), nearTime(next.To.Local(), now))
}

// nearTime leaves out of a time what it has in common with now.
func nearTime(at, now time.Time) string {
	switch {
	case at.Year() == now.Year() && at.YearDay() == now.YearDay():
		return at.Format("Today 15:04")
	case at.Year() == now.Year():
		return at.Format("Mon Jan 02 15:04")
	}
	return at.Format("Jan 02 2006 15:04")
}

func printReservation(out *bufio.Writer, r *pbs.ReservationStatus) {
	line := func(name, value string) {
		if value != "" {
			put(out, name, " = ", printable(value), "\n")
		}
	}
	date := func(t pbs.Time) string { return t.Local().Format("Mon Jan 02 15:04:05 2006") }
	spec, next := r.Spec, r.Next()
	owner := spec.Owner + "@" + spec.Host
	_, state := r.State.Names()
	put(out, "Resv ID: ", r.ID.At(r.Server), "\n")
	line("Reserve_Name", spec.Name)
	line("Reserve_Owner", owner)
	line("reserve_state", state)
	line("reserve_substate", strconv.Itoa(int(r.State)))
	line("reserve_start", date(next.From))
	line("reserve_end", date(next.To))
	line("reserve_duration", strconv.FormatInt(next.Length().Seconds(), 10))
	line("queue", string(r.ID))
	for _, resource := range spec.Request.List {
		line("Resource_List."+resource.Name, resource.Text)
	}
	line("resv_nodes", r.ExecVnode())
	if r.Users == nil && r.Groups == nil {
		line("Authorized_Users", owner)
	}
	line("Authorized_Users", strings.Join(r.Users, ","))
	line("Authorized_Groups", strings.Join(r.Groups, ","))
	line("Authorized_Hosts", strings.Join(r.Hosts, ","))
	line("server", r.Server)
	line("ctime", date(r.Created))
	line("mtime", date(r.Modified))
	line("Mail_Points", spec.MailPoints)
	line("Mail_Users", strings.Join(spec.MailUsers, ","))
	if r.Rule != "" {
		line("reserve_rrule", r.Rule)
		line("reserve_index", strconv.Itoa(r.Passed+1))
		line("reserve_count", strconv.Itoa(r.Count))
		line("reserve_timezone", r.Zone)
	}
	if r.IdleLimit > 0 {
		line("delete_idle_time", r.IdleLimit.String())
	}
	line("home_queue", r.Home)
	line("comment", r.Comment)
	put(out, "\n")
}
