package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// hopefulRuns is how many like runs a guess at a running job's end would go by.
const hopefulRuns = 8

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
	// No promise rests on the runs of what is known to be another program.
	loosest := predict.SameWalltime
	if job.Spec.HasProgram() {
		loosest = predict.SameProgram
	}
	times, spread := s.spreadOf(job, 1, loosest)
	if spread == nil {
		return func(*Host) pbs.Duration { return longest }
	}
	times.Work = predict.Cautious(spread)
	return times.On
}

func (s *State) spreadOf(job *pbs.Job, wanted int, loosest predict.Likeness) (*RunTimes, []pbs.Duration) {
	times := &RunTimes{state: s, walltime: job.Spec.Request.Longest(), Affinities: s.AffinitiesOf(job)}
	speedOf := func(node string) pbs.Speed { return s.speedOfNode(node).Times(times.affinity(node)) }
	return times, s.RunsOf(job.Spec.User()).Spread(predict.KeyOf(job.Spec), speedOf, wanted, loosest)
}

// LikelyTimes is how long a running job may well take on its nodes, in rising order.
func (s *State) LikelyTimes(job *pbs.Job) []pbs.Duration {
	if s.config.Sched.Deadlines.Predictor == pbs.Linear {
		return []pbs.Duration{s.EstimateOn(job, job.Run.Nodes())}
	}
	times, spread := s.spreadOf(job, hopefulRuns, predict.SameWalltime)
	speed := pbs.FastestSpeed
	for host := range s.Footing(job) {
		speed = min(speed, times.SpeedOn(host))
	}
	for i, work := range spread {
		spread[i] = min(speed.Takes(work), times.walltime)
	}
	return spread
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
