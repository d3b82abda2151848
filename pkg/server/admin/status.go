package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// summary is what "pbsserver status --json" prints.
type summary struct {
	Cluster string `json:"cluster"`
	// Leader is empty, and Problem says why, if there is no quorum.
	Leader    string             `json:"leader"`
	Problem   string             `json:"problem,omitzero"`
	Epoch     uint64             `json:"epoch,omitzero"`
	Level     int                `json:"level,omitzero"`
	Servers   []pbs.ServerStatus `json:"servers"`
	Scheduler bool               `json:"scheduler_connected"`
	Nodes     int                `json:"nodes"`
	NodesUp   int                `json:"nodes_up"`
	Logins    []string           `json:"login_nodes,omitzero"`
	// Admins are the nodes from which managers' rights count.
	Admins []string `json:"admin_nodes,omitzero"`
	Jobs   int      `json:"jobs"`
}

func statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is whole",
		Long:  "Show the servers, the scheduler and the nodes. Without a leader, show what this host's\nserver knows of itself, and exit with 1.",
		Args:  cobra.NoArgs,
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	return asking(command, func(client *api.Client, _ []string) error {
		s, err := summarise(command.Context(), client)
		if err != nil {
			return err
		}
		if *asJSON {
			encoder := json.NewEncoder(command.OutOrStdout())
			encoder.SetIndent("", "  ")
			err = encoder.Encode(s)
		} else {
			err = s.print(command.OutOrStdout())
		}
		if err == nil && s.Leader == "" {
			return cli.Exit(1)
		}
		return err
	})
}

func summarise(ctx context.Context, client *api.Client) (*summary, error) {
	members, err := client.Members(ctx)
	if down, ok := errors.AsType[*api.Unreachable](err); ok {
		if self, selfErr := client.Self(ctx); selfErr == nil {
			return &summary{Cluster: client.Server, Problem: down.Cause.Error(), Servers: []pbs.ServerStatus{*self}}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	status, err := client.Cluster(ctx)
	if err != nil {
		return nil, err
	}
	s := &summary{
		Cluster: status.Config.Name, Leader: status.Leader, Epoch: members.Epoch, Level: members.Level, Servers: members.Servers,
		Scheduler: status.SchedulerConnected, Jobs: status.Load.Counts.Total(),
	}
	for _, member := range members.Nodes {
		if member.Role == pbs.LoginHost {
			s.Logins = append(s.Logins, member.Name)
		}
		if member.Admin {
			s.Admins = append(s.Admins, member.Name)
		}
	}
	nodes, err := client.Nodes(ctx)
	for _, node := range nodes {
		if s.Nodes++; node.Up {
			s.NodesUp++
		}
	}
	return s, err
}

func (s *summary) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "cluster: %s\n", s.Cluster)
	if s.Leader == "" {
		fmt.Fprintf(table, "leader: none; %s\n", s.Problem)
	} else {
		fmt.Fprintf(table, "leader: %s\nscheduler connected: %t\nnodes up: %d of %d\nunfinished jobs: %d\n", s.Leader, s.Scheduler, s.NodesUp, s.Nodes, s.Jobs)
	}
	if s.Logins != nil {
		fmt.Fprintf(table, "login nodes: %s\n", strings.Join(s.Logins, " "))
	}
	if s.Admins != nil {
		fmt.Fprintf(table, "admin nodes: %s\n", strings.Join(s.Admins, " "))
	}
	fmt.Fprintln(table, "\nServer\tAddress\tStanding\tVersion\tApplied\tProblem")
	for _, server := range s.Servers {
		if server.DiskFull {
			server.Problem = "its disk is full"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%s\n", server.Name, server.Address, server.Standing, server.Version, server.Applied, server.Problem)
	}
	return table.Flush()
}
