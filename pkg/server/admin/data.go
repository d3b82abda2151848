package admin

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/server"
	"github.com/peerbatch/peerbatch/pkg/store"
)

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the whole cluster in one file, while it runs",
		Long: `Save the settings, jobs, history, members and certificate authority in one file, or
with - on standard output. Whoever can read the file can control the cluster.`,
		Args: cobra.ExactArgs(1),
	}
	return asking(command, func(client *api.Client, args []string) error {
		path := args[0]
		if path == "-" {
			return client.Backup(command.Context(), command.OutOrStdout())
		}
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file: name one, or - for standard output", path)
		}
		// An earlier backup under that name stays until this one is whole.
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
		if err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
		defer file.Cleanup() //nolint:errcheck // the error that led here matters more
		if err := client.Backup(command.Context(), file); err != nil {
			return err
		}
		return file.CloseAtomicallyReplace()
	})
}

const afterGap = `A new epoch begins: job numbers skip ahead, and every unfinished job is held, since it
may have run meanwhile. A job that a node is still running is released by that node.`

func reportGap(command *cobra.Command, founded store.Founded) error {
	const advice = " Once the nodes are back, delete those that have run since,\nand release the rest: qselect -s H | xargs -r qrls -h n"
	held := fmt.Sprintf("%d unfinished jobs are held.", founded.Jobs) + advice
	switch founded.Jobs {
	case 0:
		held = "No job was unfinished."
	case 1:
		held = "1 unfinished job is held." + advice
	}
	return say(command, `The state is that of %s. The next job is number %d.
%s
Any other server of the cluster must stay stopped; move its folder away, and let it join again.`, founded.Since, founded.NextJobNumber, held)
}

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Set up this host as the only server, from a backup",
		Long:  "Set up this host as the cluster's only server, from a backup. Stop every server first.\n" + afterGap,
		Args:  cobra.ExactArgs(1),
	}
	place := placeFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		backup, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer backup.Close()
		cluster, founded, err := server.Restore(command.Context(), place, backup)
		if err != nil {
			return fmt.Errorf("restoring %s: %w", args[0], err)
		}
		if err := announce(command, place, cluster); err != nil {
			return err
		}
		return reportGap(command, founded)
	}
	return command
}

func recoverCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "recover",
		Short: "Make this stopped server the only one, after the quorum is lost for good",
		Long:  "Make this server the only one, with all that it knows. Stop it and every other server first.\n" + afterGap,
		Args:  cobra.NoArgs,
	}
	dir := dirFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		founded, err := server.Recover(command.Context(), *dir)
		if err != nil {
			return err
		}
		warning := ""
		if founded.WithoutLog {
			warning = " Its log was missing, so its last moments may be lost."
		}
		if err := say(command, "This is now the only server.%s Start it with: pbsserver run%s", warning, conf.DirFlag(*dir)); err != nil {
			return err
		}
		return reportGap(command, founded)
	}
	return command
}

func compactCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "compact",
		Short: "Give back the disk space that this host's server no longer uses",
		Long:  "Rewrite the files of this host's server without their free space, while it runs.",
		Args:  cobra.NoArgs,
	}
	return asking(command, func(client *api.Client, _ []string) error {
		compacted, err := client.Compact(command.Context())
		if err != nil {
			return err
		}
		const mebibyte = 1 << 20
		return say(command, "The files had %.1f MiB, and now have %.1f MiB.", float64(compacted.Before)/mebibyte, float64(compacted.After)/mebibyte)
	})
}
