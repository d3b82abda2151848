package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

const (
	// unknownWork stands for the time of a job of which nothing at all is known.
	unknownWork = 10 * pbs.Minute
	// sameUse is the ratio within which two shapes count as using as much.
	sameUse = 1.02
)

// Option is a job in one of its shapes, with its run time on ordinary nodes.
type Option struct {
	Job   *pbs.Job
	CPUs  int64
	Work  pbs.Duration
	Basis pbs.Basis
}

// Overruns reports whether the application's own runs say that the walltime is
// too short for a run that takes so long.
func (o *Option) Overruns(takes pbs.Duration) bool {
	return o.Basis.Measured() && takes > o.Job.Spec.Request.Longest()
}

func (o *Option) walltime() pbs.Duration { return o.Job.Spec.Request.Walltime() }

func (o *Option) use() float64 { return float64(max(o.CPUs, 1)) * float64(o.Work) }

// OptionsOf estimates each shape of a job, or an ordinary job's only one. It is for
// planners: the state machine must not act on it.
func (s *State) OptionsOf(job *pbs.Job) []Option {
	history := s.RunsOf(job.Spec.User())
	scaling := history.ScalingOf(predict.KeyOf(job.Spec), s.speedOfNode)
	var options, priors []Option
	for _, shaped := range job.EachShape() {
		option := Option{Job: shaped, CPUs: shaped.Spec.Request.List.N(pbs.ResCPUs)}
		option.Work, option.Basis = priorOf(&option, priors)
		if priors = append(priors, option); scaling != nil {
			var measured bool
			if option.Work, measured = scaling.At(option.CPUs); measured {
				option.Basis = pbs.FromThisWidth
			} else {
				option.Basis = pbs.FromOtherWidths
			}
		}
		options = append(options, option)
	}
	// What one shape is known to take of its prior goes for the others too, where
	// no two widths have been timed: walltimes say more than the usual speed-up.
	scaleFrom := func(known int, work pbs.Duration, basis pbs.Basis) {
		for i := range options {
			if options[i].Basis != pbs.FromThisWidth {
				options[i].Work = max(pbs.Duration(float64(priors[i].Work)*float64(work)/float64(priors[known].Work)), 1)
				options[i].Basis = basis
			}
		}
	}
	if at := slices.IndexFunc(options, func(o Option) bool { return o.Basis == pbs.FromThisWidth }); at >= 0 && len(scaling) == 1 {
		scaleFrom(at, options[at].Work, pbs.FromOtherWidths)
	} else if work, likeness, _ := history.Work(predict.KeyOf(job.Spec), s.speedOfNode); scaling == nil && likeness >= predict.SameRequest {
		scaleFrom(0, min(work, job.Spec.Request.Longest()), pbs.FromSimilarJobs)
	}
	return options
}

// priorOf takes a walltime to be meant for the narrowest shape that has it.
func priorOf(option *Option, narrower []Option) (pbs.Duration, pbs.Basis) {
	anchor, basis := predict.Width{CPUs: option.CPUs, Time: cmp.Or(option.walltime(), unknownWork)}, pbs.FromWalltime
	if at := slices.IndexFunc(narrower, func(o Option) bool { return o.walltime() == option.walltime() }); at >= 0 {
		anchor.CPUs = narrower[at].CPUs
	}
	if option.walltime() == 0 {
		basis = pbs.FromNothing
	}
	work, _ := predict.Scaling{anchor}.At(option.CPUs)
	return work, basis
}

// Worthwhile leaves out the options that the job should not take however soon they
// could start: those that would overrun, unless all would, and for the objective
// of using least all but the cheapest.
func Worthwhile(options []Option) []Option {
	if safe := slices.DeleteFunc(slices.Clone(options), func(o Option) bool { return o.Overruns(o.Work) }); len(safe) > 0 {
		options = safe
	}
	if len(options) == 0 || options[0].Job.Spec.Objective != pbs.UseLeast {
		return options
	}
	least := slices.MinFunc(options, func(a, b Option) int { return cmp.Compare(a.use(), b.use()) })
	return slices.DeleteFunc(slices.Clone(options), func(o Option) bool { return o.use() > sameUse*least.use() })
}

// TakesOn is an option's run time on the slowest of some nodes, with their forecast load.
func (s *State) TakesOn(option *Option, nodes []string) pbs.Duration {
	if len(nodes) == 0 {
		return option.Work
	}
	slowest := pbs.FastestSpeed
	for _, node := range nodes {
		slowest = min(slowest, s.SpeedNow(s.Host(node)))
	}
	return max(slowest.Takes(option.Work), 1)
}
