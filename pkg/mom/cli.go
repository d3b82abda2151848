package mom

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Command is pbsmom.
func Command() *cobra.Command {
	command := cli.New("pbsmom [--dir DIR]", "Run this machine's jobs, and take its commands",
		`Run a node that "pbsmom join" has set up, in the foreground. Started as root, pbsmom
runs each job as its owner; otherwise it runs only those of its own user. A login
node runs no jobs.

Jobs belong to a supervisor process, and go on when pbsmom stops or is killed.`)
	dir := command.PersistentFlags().String("dir", conf.MomDir, "the node's own `folder`, on a local disk")
	command.PersistentPreRun = func(*cobra.Command, []string) { slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil))) }
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) > 0 {
			return cli.Usagef("unexpected operand %q", args[0])
		}
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		return Run(ctx, *dir)
	}
	command.AddCommand(
		joinCommand(dir), pamCommand(dir),
		&cobra.Command{Use: SuperviseCommand, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error { return supervisor.Run(args[0]) }},
		&cobra.Command{Use: launch.LimitCommand, Hidden: true, Run: func(*cobra.Command, []string) { launch.ExecLimited() }},
	)
	return command
}

func joinCommand(dir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "join TOKEN",
		Short: "Add this machine to a cluster",
		Long: `Add this machine to a cluster as a compute or login node, as the token from
"pbsserver token" says. With - for TOKEN it is read from standard input.`,
		Example: "  pbsmom join pbs1.compute.MTAu... && pbsmom",
		Args:    cobra.ExactArgs(1),
	}
	var settings conf.Mom
	flags := command.Flags()
	name := flags.String("name", link.HostName(), "the node's `name`")
	cpus := flags.Int("ncpus", 0, "the `number` of CPUs to offer (default: all)")
	flags.StringVar(&settings.Mem, "mem", "", "the `size` of memory to offer (default: all)")
	gpus := flags.Int("ngpus", 0, "the `number` of GPUs to offer (default: all of NVIDIA's)")
	command.RunE = func(command *cobra.Command, args []string) error {
		if flags.Changed("ncpus") {
			settings.CPUs = cpus
		}
		if flags.Changed("ngpus") {
			settings.GPUs = gpus
		}
		if _, err := settings.Resources(); err != nil {
			return fmt.Errorf("--%w", err)
		}
		token, err := link.ReadToken(args[0], command.InOrStdin())
		if err != nil {
			return err
		}
		if settings.Hardware != (conf.Hardware{}) && token.Role == pbs.LoginHost {
			return cli.UsageError("a login node offers no resources: leave out --ncpus, --mem and --ngpus")
		}
		return join(command, *dir, token, *name, settings)
	}
	return command
}

func join(command *cobra.Command, dir string, token trust.Token, name string, settings conf.Mom) (err error) {
	if dir, err = conf.OwnFolder(dir); err != nil {
		return err
	}
	if earlier, err := trust.LoadIdentity(dir); err == nil && earlier.Holder().Role == pbs.ServerHost {
		return fmt.Errorf("%s belongs to server %s: give the node a --dir of its own", dir, earlier.Holder().Name)
	}
	// A node joins again in its folder, and keeps its settings and its runs.
	lock, err := claimFolder(dir)
	if err != nil {
		return err
	}
	defer lock.Release()
	if earlier, err := trust.LoadIdentity(dir); err == nil && (!earlier.BelongsWith(token) || earlier.Holder().Name != name) {
		return fmt.Errorf("%s belongs to node %s of cluster %s: choose another --dir, or move that folder away", dir, earlier.Holder().Name, earlier.Cluster())
	}
	if earlier, err := conf.ReadMom(dir); err == nil {
		earlier.Servers, earlier.Hardware = nil, settings.Or(earlier.Hardware)
		settings = earlier
	}
	if err := link.JoinNode(command.Context(), dir, token, name, settings); err != nil {
		return err
	}
	identity, err := trust.LoadIdentity(dir)
	if err := errors.Join(err, markHome(dir)); err != nil {
		return err
	}
	advice, err := conf.Announce(conf.ForCommands(dir, identity.Cluster()))
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(command.OutOrStdout(), "%s has joined cluster %s as a %s node. Start it with: pbsmom%s\n%s\n", name, identity.Cluster(), token.Role, conf.DirFlag(dir), advice)
	return err
}
