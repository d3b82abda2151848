package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// Estimator is the run time that promises go by, for one job on each node. It is
// never more than the walltime, and holds until the state changes.
type Estimator func(*Host) pbs.Duration

// EstimatorOf goes by the site's predictor.
func (s *State) EstimatorOf(job *pbs.Job) Estimator {
	settings, longest := s.config.Sched.Deadlines.Effective(), job.Spec.Request.Longest()
	if settings.Predictor == pbs.Linear {
		estimate := min(settings.Base+longest*pbs.Duration(settings.Percent)/100, longest)
		if job.Spec.Request.Walltime() == 0 {
			estimate = longest
		}
		return func(*Host) pbs.Duration { return estimate }
	}
	times := &RunTimes{state: s, walltime: longest, Affinities: s.AffinitiesOf(job)}
	times.Work, times.Known = s.RunsOf(job.Spec.User()).Cautious(predict.KeyOf(job.Spec), func(node string) pbs.Speed {
		return s.speedOfNode(node).Times(times.affinity(node))
	})
	if !times.Known {
		return func(*Host) pbs.Duration { return longest }
	}
	return times.On
}

// Slowest is the time on several nodes.
func (e Estimator) Slowest(s *State, nodes []string) (estimate pbs.Duration) {
	for _, node := range slices.Compact(slices.Clone(nodes)) {
		if host := s.Host(node); host != nil {
			estimate = max(estimate, e(host))
		}
	}
	return estimate
}

// EstimateOn is how long a promise expects a job to run on those nodes.
func (s *State) EstimateOn(job *pbs.Job, nodes []string) pbs.Duration {
	return s.EstimatorOf(job).Slowest(s, nodes)
}
