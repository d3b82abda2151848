// Command bench measures peerbatch through its real commands and, where it
// can, tuned Slurm beside it. rows.go lists what is measured.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
)

type options struct {
	bin, dir, user string
	rows           []string
	scale          float64
	withSlurm      bool
}

func main() {
	var o options
	command := cli.New("bench [OPTION...]", "Measure peerbatch beside Slurm", "")
	command.Args = cobra.NoArgs
	command.RunE = func(command *cobra.Command, _ []string) error { return run(command.Context(), o) }
	command.AddCommand(touchPagesCommand())
	flags := command.Flags()
	flags.StringVar(&o.bin, "bin", "bin", "the folder of the built programs")
	// Not /tmp, which is often in memory, where fsync costs nothing.
	flags.StringVar(&o.dir, "dir", "/var/tmp", "where to make the scratch folder")
	flags.StringVar(&o.user, "user", "", `who runs the commands and the jobs (default: you, or "nobody" for root)`)
	flags.StringSliceVar(&o.rows, "rows", nil, "measure only these of: "+strings.Join(rowNames(), ","))
	flags.Float64Var(&o.scale, "scale", 1, "multiply every number of jobs and samples by this")
	flags.BoolVar(&o.withSlurm, "slurm", true, "measure Slurm too; --slurm=false leaves it out")

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	command.SetContext(ctx)
	status := cli.Run(command, os.Args[1:])
	stop()
	os.Exit(status)
}

func run(ctx context.Context, o options) (err error) {
	const largestScale = 100
	if !(o.scale > 0 && o.scale <= largestScale) {
		return cli.Usagef("--scale %v: choose above 0 and at most %d", o.scale, largestScale)
	}
	chosen, err := chooseScenes(o.rows)
	if err != nil {
		return err
	}
	lab, err := newLab(o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(lab.dir)) }()

	ours, err := findPeerbatch(o.bin, lab.dir)
	if err != nil {
		return err
	}
	fmt.Println(lab)
	systems := []system{ours}
	if !o.withSlurm {
		fmt.Println("Slurm is left out: --slurm=false")
	} else if peer, err := findSlurm(ctx); err != nil {
		fmt.Println("Slurm is left out:", err)
	} else {
		systems = append(systems, peer)
	}
	return lab.compare(ctx, systems, chosen)
}
