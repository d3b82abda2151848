package tools

import (
	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// flexibility is the options that make a log's jobs flexible.
type flexibility struct {
	sim.Flexing
	objective string
}

func (f *flexibility) declare(flags *pflag.FlagSet) {
	flags.IntVar(&f.Percent, "flexible", 0, "let this `percent` of the parallel jobs run at half and twice their width too")
	flags.StringVar(&f.objective, "flexible-objective", string(pbs.FinishSoonest), "their `objective`: soonest, least, or none to keep their widths for comparison")
	flags.Uint64Var(&f.Seed, "flexible-seed", 1, "the `seed` that picks the jobs and their speed-ups")
}

func (f *flexibility) check(logs int) error {
	switch objective := pbs.Objective(f.objective); {
	case f.Percent < 0 || f.Percent > 100:
		return cli.Usagef("--flexible %d: write a percentage from 0 to 100", f.Percent)
	case f.Percent == 0 && (objective != pbs.FinishSoonest || f.Seed != 1):
		return cli.Usagef("no job is flexible yet: add --flexible PERCENT")
	case f.Percent > 0 && logs > 1:
		return cli.Usagef("--flexible is for one cluster: name one log")
	case objective == pbs.FinishSoonest || objective == pbs.UseLeast:
		f.Objective = objective
	case objective != "none":
		return cli.Usagef("--flexible-objective %s: write soonest, least or none", pbs.Excerpt(f.objective))
	}
	return nil
}
