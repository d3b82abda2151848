package mom

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Command is pbsmom.
func Command() *cobra.Command {
	command := cli.New("pbsmom --dir DIR [--name NODE] [--conf FILE] [--ncpus N] [--mem SIZE] [--ngpus N] [--tmpdir DIR]",
		"Run this machine's jobs",
		`Run the jobs that the server sends to this machine. Started as root, pbsmom
runs each as its owner; otherwise it runs only those of its own user.

Jobs belong to a supervisor process, and go on when pbsmom stops or is killed.`)
	command.Example = "  pbsmom --dir /var/lib/peerbatch/mom --ncpus 60 --mem 240gb"
	host, _ := os.Hostname() // without one, --name is asked for
	host, _, _ = strings.Cut(host, ".")
	var options Options
	flags := command.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the node's own `folder`, on a local disk")
	flags.StringVar(&options.Name, "name", host, "the `node`'s name")
	flags.StringVar(&options.ConfFile, "conf", api.SystemConfFile, "the `file` that says where the server is")
	flags.StringVar(&options.Scratch, "tmpdir", "/var/tmp", "the `folder` in which each job gets its TMPDIR")
	flags.String(pbs.ResCPUs, "", "the `number` of CPUs to offer (default: all)")
	flags.String(pbs.ResMem, "", "the `size` of memory to offer (default: all)")
	flags.String(pbs.ResGPUs, "", "the `number` of GPUs to offer (default: all of NVIDIA's)")
	command.PersistentPreRun = func(*cobra.Command, []string) { slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil))) }
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if len(args) > 0 {
			return cli.Usagef("unexpected operand %q", args[0])
		}
		if options.Dir == "" {
			return cli.Usagef("name the node's folder with --dir")
		}
		if options.Resources, err = offered(command); err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGTERM, syscall.SIGINT)
		defer stop()
		return Run(ctx, options)
	}
	command.AddCommand(
		&cobra.Command{Use: SuperviseCommand, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error { return supervisor.Run(args[0]) }},
		&cobra.Command{Use: launch.LimitCommand, Hidden: true, Run: func(*cobra.Command, []string) { launch.ExecLimited() }},
	)
	return command
}

// offered is the hardware, but for what the flags say.
func offered(command *cobra.Command) (pbs.Resources, error) {
	resources, err := Hardware()
	if err != nil {
		return nil, err
	}
	for _, detected := range resources {
		flag := command.Flags().Lookup(detected.Name)
		if flag == nil || !flag.Changed {
			continue
		}
		value, err := pbs.ParseValue(detected.Kind, flag.Value.String())
		if err == nil && value.N < 0 {
			err = errors.New("write 0 or more")
		}
		if err != nil {
			return nil, cli.Usagef("--%s %s: %v", flag.Name, flag.Value, err)
		}
		if value.Kind == pbs.KindSize {
			value = pbs.InKB(value.N)
		}
		resources = resources.With(detected.Name, value)
	}
	return resources, nil
}
