package sched

import (
	"math"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
)

// A job's length is what the default policy takes its run time to be. Run times
// spread over orders of magnitude, so all means here are geometric.
const (
	// olderRun is the weight of a run against the one after it.
	olderRun = 0.8
	// A run weighs more for each thing that it has in common with the job.
	sameWalltime    = 8
	sameCPUs        = 4
	sameApplication = 4
	// shortestRun keeps jobs that fail at once from ruling the mean.
	shortestRun = 10 * pbs.Second
)

// guess caches a length while the job and its owner's history stay the same.
type guess struct {
	spec    *pbs.Spec
	version uint64
	length  pbs.Duration
}

func (p *Planner) lengthOf(cached *guess, job *pbs.Job, history *predict.History) pbs.Duration {
	if cached.spec == job.Spec && cached.version == history.Version() {
		return cached.length
	}
	// The end of one job of a batch makes the guesses of all the others stale.
	key := predict.KeyOf(job.Spec)
	asked := question{history, history.Version(), key.Application, key.Walltime, key.CPUs}
	if asked != p.lastAsked.question || p.lastAsked.quantum != p.settings.Quanta[0] {
		p.lastAsked = answered{asked, p.settings.Quanta[0], length(key, history.Recent(), p.settings.Quanta[0])}
	}
	*cached = guess{job.Spec, history.Version(), p.lastAsked.length}
	return cached.length
}

// question is all that a length depends on, but for the quantum.
type question struct {
	history     *predict.History
	version     uint64
	application uint32
	walltime    pbs.Duration
	cpus        int64
}

type answered struct {
	question
	quantum, length pbs.Duration
}

// length lies halfway between the walltime and what the owner's runs suggest. A
// job of which nothing is known gets half the first quantum.
func length(job predict.Key, runs []predict.Run, quantum pbs.Duration) pbs.Duration {
	longest, prior := job.Walltime, job.Walltime
	if job.Walltime == 0 {
		longest, prior = pbs.OpenEnded, quantum/2
	}
	least := max(min(shortestRun, prior), 1)
	logOf := func(d pbs.Duration) float64 { return math.Log(float64(min(max(d, least), longest))) }
	sum, weights, recency := logOf(prior), 1.0, 1.0
	for at := range runs {
		run, weight := &runs[at], recency
		if run.Walltime == job.Walltime {
			weight *= sameWalltime
		}
		if run.CPUs == job.CPUs {
			weight *= sameCPUs
		}
		if run.Application == job.Application {
			weight *= sameApplication
		}
		sum, weights, recency = sum+weight*logOf(run.Time), weights+weight, recency*olderRun
	}
	mean := sum / weights
	if job.Walltime > 0 {
		mean = (mean + logOf(job.Walltime)) / 2
	}
	return pbs.Duration(math.Round(math.Exp(mean)))
}
