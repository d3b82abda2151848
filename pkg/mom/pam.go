package mom

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func pamCommand(dir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "pam",
		Short: "Admit a login only if its user has a job on this node",
		Long: `A check for pam_exec, which names the user in PAM_USER. Root and the groups of
--allow always pass, without a word to the servers. Anyone else is refused while no
server can be reached.`,
		Example: "  account required pam_exec.so stdout /usr/local/bin/pbsmom pam --allow wheel",
		Args:    cobra.NoArgs,
	}
	allowed := command.Flags().StringSlice("allow", nil, "`groups` whose members may always log in")
	command.RunE = func(*cobra.Command, []string) error {
		name := os.Getenv("PAM_USER")
		if name == "" {
			return errors.New("PAM_USER is not set: this command is for pam_exec")
		}
		if os.Getenv("PATH") == "" {
			// pam_exec passes on none, and accounts are looked up with getent.
			if err := os.Setenv("PATH", "/usr/bin:/bin"); err != nil {
				return err
			}
		}
		account, err := new(trust.Accounts).ByName(name)
		if err != nil {
			return err
		}
		if account.UID == 0 || slices.ContainsFunc(account.Groups, func(group trust.Group) bool { return slices.Contains(*allowed, group.Name) }) {
			return nil
		}
		client := new(api.Client)
		if client.Conf, err = api.ReadConf(conf.ForCommands(*dir, "").Path); err != nil {
			return err
		}
		presence, err := client.Presence(command.Context())
		if err == nil && !slices.Contains(presence.Users, account.Name) {
			return fmt.Errorf("%s has no job running on this node: start one with qsub -I", account.Name)
		}
		return err
	}
	return command
}
