package admin

import (
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
)

func peerReclaimCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reclaim SITE",
		Short: "Take back the jobs of a peer that is out of reach",
		Long: `Give up all runs that were lent to SITE. Rerunnable jobs wait again, and the others end
with status -4. If the site is only cut off, its copies go on until the link is back, so
a job may then run twice: ask its admin first. "qrerun -W force" takes back a single job.`,
		Args: cobra.ExactArgs(1),
	}
	return asking(command, func(client *api.Client, args []string) error {
		_, err := api.Call[struct{}](command.Context(), client, api.PathPeerReclaim, api.PeerChoice{Name: args[0]})
		return err
	})
}
