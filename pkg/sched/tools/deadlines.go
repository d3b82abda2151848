package tools

import (
	"slices"

	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// additions are what a replay gives a log that no log has.
type additions struct {
	speeds      []string
	seeding     sim.Seeding
	slack       []float64
	flexibility flexibility
}

func (a *additions) declare(flags *pflag.FlagSet) {
	a.flexibility.declare(flags)
	flags.StringSliceVar(&a.speeds, "speeds", nil, "the `speeds` of equal parts of the nodes, such as 1,1.25,1.5")
	flags.IntVar(&a.seeding.Percent, "deadlines", 0, "give this `percent` of the jobs a deadline")
	flags.Float64SliceVar(&a.slack, "deadline-slack", nil, "a deadline is `LEAST,MOST` times the walltime, or an hour, away (default 1.5,4.5)")
	flags.Uint64Var(&a.seeding.Seed, "deadline-seed", 1, "the `seed` that picks the jobs and their deadlines")
}

func (a *additions) check(logs int) error {
	const mostSlack = 10_000
	for _, speed := range a.speeds {
		if _, err := pbs.ParseSpeed(speed); err != nil {
			return cli.Usagef("--speeds has %q: write numbers from %s to %s with commas between", pbs.Excerpt(speed), pbs.SlowestSpeed, pbs.FastestSpeed)
		}
	}
	switch {
	case logs > 1 && (a.speeds != nil || a.seeding.Percent != 0):
		return cli.Usagef("--speeds and --deadlines are for one cluster: name one log")
	case a.seeding.Percent < 0 || a.seeding.Percent > 100:
		return cli.Usagef("--deadlines %d: write a percentage from 0 to 100", a.seeding.Percent)
	case a.seeding.Percent == 0 && (a.slack != nil || a.seeding.Seed != 1):
		return cli.Usagef("no job has a deadline yet: add --deadlines PERCENT")
	case a.slack == nil:
		a.slack = []float64{1.5, 4.5}
	case len(a.slack) != 2 || !slices.IsSorted(a.slack) || !(a.slack[0] > 0 && a.slack[1] <= mostSlack):
		return cli.Usagef("--deadline-slack %v: write two numbers above 0 and up to %d, the smaller first, such as 1.5,4.5", a.slack, mostSlack)
	}
	a.seeding.Least, a.seeding.Most = a.slack[0], a.slack[1]
	return a.flexibility.check(logs)
}

func (a *additions) addTo(site *sim.Site) error {
	if a.seeding.Percent > 0 {
		site.SeedDeadlines(a.seeding)
	}
	if a.flexibility.Percent > 0 {
		site.SeedShapes(a.flexibility.Flexing)
	}
	if len(a.speeds) == 0 {
		return nil
	}
	return site.SetSpeeds(a.speeds)
}
