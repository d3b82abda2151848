package admin

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/server"
)

func placeFlags(command *cobra.Command) *server.Place {
	place, flags := new(server.Place), command.Flags()
	flags.StringVar(&place.Dir, "dir", conf.ServerDir, "the server's own `folder`, on a local disk")
	flags.StringVar(&place.Name, "name", link.HostName(), "this server's `name`")
	flags.StringVar(&place.Address, "address", "", "`HOST[:PORT]` at which the other hosts reach this one (default: its address, port "+conf.DefaultPort+")")
	return place
}

// announce ends the setting up of a server with what to do next.
func announce(command *cobra.Command, place *server.Place, cluster string) error {
	advice, err := conf.Announce(conf.ForCommands(place.Dir, cluster))
	if err != nil {
		return err
	}
	dir := conf.DirFlag(place.Dir)
	return say(command, "%s is a server of cluster %s, at %s. Start it with: pbsserver run%s\nStart a scheduler beside it with: pbssched%s\n%s", place.Name, cluster, place.Address, dir, dir, advice)
}

func initCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "init",
		Short:   "Create a cluster, with this host as its first server",
		Long:    "Create a cluster and its certificate authority, with this host as its first server.",
		Example: "  pbsserver init --cluster hpc --address 10.0.0.5",
		Args:    cobra.NoArgs,
	}
	place := placeFlags(command)
	cluster := command.Flags().String("cluster", "", "the cluster's `name`, which ends every job id (default: the server's)")
	command.RunE = func(*cobra.Command, []string) error {
		short, _, _ := strings.Cut(place.Name, ".")
		name := cmp.Or(*cluster, short)
		if err := server.CheckClusterName(name); err != nil {
			return fmt.Errorf("--cluster %w", err)
		}
		if err := server.Init(place, pbs.NewConfig(name)); err != nil {
			return err
		}
		return announce(command, place, name)
	}
	return command
}

func joinCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "join TOKEN",
		Short: "Add this host to a cluster as a server",
		Long: `Add this host to a cluster as a server, with a token from "pbsserver token --role server".
With - for TOKEN it is read from standard input. The server gets its vote once it
runs and has caught up. Three servers survive the loss of one, and five of two.`,
		Args: cobra.ExactArgs(1),
	}
	place := placeFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		token, err := link.ReadToken(args[0], command.InOrStdin())
		if err != nil {
			return err
		}
		cluster, err := server.Join(command.Context(), place, token)
		if err != nil {
			return err
		}
		return announce(command, place, cluster)
	}
	return command
}

func tokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "token",
		Short: "Print a token with which hosts can join",
		Long: `Print a token for "pbsmom join" or "pbsserver join". One for a server works once;
any other serves as many hosts as you like until it expires. Keep it secret.`,
		Example: "  pbsserver token --role login --lifetime 10m",
		Args:    cobra.NoArgs,
	}
	var invitation api.Invitation
	flags := command.Flags()
	flags.StringVar((*string)(&invitation.Role), "role", string(pbs.ComputeHost), "what the hosts become: compute, login or server")
	flags.BoolVar(&invitation.Admin, "admin", false, "trust the hosts with the rights of managers, operators and root")
	flags.BoolVar(&invitation.Workstation, "workstation", false, "for compute nodes that their users control: no command is taken from them")
	flags.BoolVar(&invitation.Replace, "replace", false, "let a host take over the name of a node that is down, as after a new installation")
	lifetime := flags.Duration("lifetime", time.Hour, "how long the token lasts, such as 30m or 48h")
	withdraw := flags.Bool("withdraw", false, "cancel every token, and print none")
	command.MarkFlagsMutuallyExclusive("withdraw", "role")
	command.MarkFlagsMutuallyExclusive("withdraw", "admin")
	command.MarkFlagsMutuallyExclusive("withdraw", "workstation")
	command.MarkFlagsMutuallyExclusive("withdraw", "replace")
	command.MarkFlagsMutuallyExclusive("withdraw", "lifetime")
	return asking(command, func(client *api.Client, _ []string) error {
		if *withdraw {
			return client.Remove(command.Context(), api.Removal{Tokens: true})
		}
		if invitation.Replace && invitation.Role == pbs.ServerHost {
			return cli.UsageError("a server cannot be replaced by a token: first run pbsserver remove --server")
		}
		invitation.Lifetime = pbs.DurationOf(*lifetime)
		invited, err := client.Invite(command.Context(), invitation)
		if err != nil {
			return err
		}
		return say(command, "%s", invited.Token)
	})
}

func removeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remove [--server] NAME",
		Short: "Shut a node or a server out of the cluster",
		Long: `Shut a compute or login node out at once, or with --server a server. Jobs that run on a
removed node stay as they are, until pbsnodes --dead says that they are over.`,
		Args: cobra.ExactArgs(1),
	}
	isServer := command.Flags().Bool("server", false, "NAME is that of a server")
	return asking(command, func(client *api.Client, args []string) error {
		if err := pbs.CheckHostName(args[0]); err != nil {
			return err
		}
		if *isServer {
			return client.Remove(command.Context(), api.Removal{Server: args[0]})
		}
		return client.Remove(command.Context(), api.Removal{Node: args[0]})
	})
}
