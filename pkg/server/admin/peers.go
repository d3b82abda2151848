package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func peerCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "peer COMMAND",
		Short: "Share work with other clusters",
		Long: `Look after the other clusters with which this one shares work. A peer gets nothing
until you say so with qmgr:

  set queue workq peer_export = True     peers may pull waiting jobs from workq
  set peer SITE users = THEIRS:OURS      that user's jobs from SITE run here, as OURS`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(peerInviteCommand(), peerJoinCommand(), peerListCommand(), peerApproveCommand(), peerRemoveCommand(), peerRotateCommand(), peerReclaimCommand(),
		peerDrainCommand("drain", "Move no more jobs to or from a peer, and let those under way end", "True"),
		peerDrainCommand("resume", "Undo drain", "False"))
	return command
}

func peerInviteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "invite",
		Short: "Print a token with which another cluster becomes a peer",
		Long: `Print a token for "pbsserver peer join" at another cluster. It works once, and whoever
uses it is approved here, so keep it secret. "pbsserver token --withdraw" cancels it.`,
		Args: cobra.NoArgs,
	}
	lifetime := command.Flags().Duration("lifetime", 24*time.Hour, "how long the token lasts, such as 30m or 72h")
	return asking(command, func(client *api.Client, _ []string) error {
		invited, err := api.Call[api.Invited](command.Context(), client, api.PathPeerInvite, api.PeerInvitation{Lifetime: pbs.DurationOf(*lifetime)})
		if err != nil {
			return err
		}
		return say(command, "%s", invited.Token)
	})
}

func peerJoinCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "join TOKEN",
		Short: "Become a peer of the cluster that made a token",
		Long: `Become a peer of the cluster that printed TOKEN with "pbsserver peer invite", and learn of
all the sites that it knows. With - for TOKEN it is read from standard input. If both
clusters have peers already, their federations become one.`,
		Args: cobra.ExactArgs(1),
	}
	return asking(command, func(client *api.Client, args []string) error {
		token, err := link.ReadToken(args[0], command.InOrStdin())
		if err != nil {
			return err
		}
		site, err := api.Call[api.PeerStatus](command.Context(), client, api.PathPeerJoin, api.PeerJoin{Token: token.String()})
		if err != nil {
			return err
		}
		return announcePeer(command, site)
	})
}

func announcePeer(command *cobra.Command, site *api.PeerStatus) error {
	if !site.Linked {
		return say(command, "%s is approved here, but the link is not up yet: %s", site.Name, site.Problem)
	}
	return say(command, `%s is a peer, with fingerprint %s.
To let it pull jobs:   qmgr -c 'set queue QUEUE peer_export = True'
To run its jobs here:  qmgr -c 'set peer %[1]s users = THEIRS:OURS'`, site.Name, site.Fingerprint)
}

func peerApproveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "approve SITE FINGERPRINT",
		Short: "Make a peer of a site that this one knows of",
		Long: `Make a peer of a site that this one knows of, or has removed. Any site can call itself
anything, so get the fingerprint from its admin, who sees it in the first line of
"pbsserver peer list". Jobs move once each has approved the other.`,
		Args: cobra.ExactArgs(2),
	}
	return asking(command, func(client *api.Client, args []string) error {
		site, err := api.Call[api.PeerStatus](command.Context(), client, api.PathPeerApprove, api.PeerChoice{Name: args[0], Fingerprint: args[1]})
		if err != nil {
			return err
		}
		return announcePeer(command, site)
	})
}

func peerDrainCommand(name, summary string, drained pbs.Text) *cobra.Command {
	command := &cobra.Command{Use: name + " SITE", Short: summary, Args: cobra.ExactArgs(1)}
	return asking(command, func(client *api.Client, args []string) error {
		_, err := client.Manage(command.Context(), &pbs.Directive{Verb: pbs.Set, Object: pbs.PeerObject, Name: args[0], Settings: []pbs.Setting{{Name: "drained", Value: drained}}})
		return err
	})
}

func peerRemoveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remove SITE",
		Short: "Shut a site out",
		Long: `Cut a site's link at once, and drop its settings. It still reads the federation's gossip
until every site that has approved it has removed it, and one has run "pbsserver peer rotate".`,
		Args: cobra.ExactArgs(1),
	}
	force := command.Flags().Bool("force", false, "even if jobs are under way with it, which are then cut off as by a partition")
	return asking(command, func(client *api.Client, args []string) error {
		_, err := api.Call[struct{}](command.Context(), client, api.PathPeerRemove, api.PeerChoice{Name: args[0], Force: *force})
		return err
	})
}

func peerRotateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rotate",
		Short: "Replace the key that encrypts the federation's gossip",
		Long: `Replace the gossip key. The new one passes from site to site, but only between those that
have approved each other. A site that is down gets it when it is back.`,
		Args: cobra.NoArgs,
	}
	return asking(command, func(client *api.Client, _ []string) error {
		_, err := api.Call[struct{}](command.Context(), client, api.PathPeerRotate, struct{}{})
		return err
	})
}

func peerListCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "Show this site and all that it knows of", Args: cobra.NoArgs}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	return asking(command, func(client *api.Client, _ []string) error {
		peers, err := client.Peers(command.Context())
		if err != nil {
			return err
		}
		if !*asJSON {
			return printPeers(command.OutOrStdout(), peers)
		}
		encoder := json.NewEncoder(command.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(peers)
	})
}

func printPeers(out io.Writer, peers *api.Peers) error {
	fmt.Fprintf(out, "This is %s, with fingerprint %s, at %s.\n", peers.Self.Name, peers.Self.Fingerprint, strings.Join(peers.Self.Addresses, ", "))
	if len(peers.Sites) == 0 {
		_, err := fmt.Fprintln(out, "It has no peers: pbsserver peer invite prints a token for one.")
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nSITE\tSTANDING\tLINK\tCPUS\tSPARE\tWAITING\tFINGERPRINT")
	var problems string
	for _, site := range peers.Sites {
		standing, state, load := string(site.Standing), "", "-\t-\t-"
		if site.Drained {
			standing += ",drained"
		}
		if site.Linked {
			state = "up"
		} else if (&pbs.Peer{Standing: site.Standing}).Approved() {
			state = "down"
		}
		if hint := site.Hint; hint != nil {
			load = fmt.Sprintf("%d\t%d\t%d", hint.CPUs, hint.SpareCPUs, hint.WaitingJobs)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", site.Name, standing, cmp.Or(state, "-"), load, site.Fingerprint)
		if site.Problem != "" {
			problems += fmt.Sprintf("\n%s: %s", site.Name, site.Problem)
		}
	}
	if err := table.Flush(); err != nil || problems == "" {
		return err
	}
	_, err := fmt.Fprintln(out, problems)
	return err
}
