// Package tune learns fuzzy rules from the earlier part of a job log by particle
// swarm search, and judges them on the later part. All judging is by replay in
// the simulator, and the outcome depends on the seed but not on the cores.
package tune

import (
	"context"
	"errors"
	"fmt"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

const (
	// fewestJobs in a part, below which its means say nothing.
	fewestJobs = 100
	// fewestReplays pay for three flights. A part is cut to what the budget can replay so often.
	fewestReplays = 160
	// LeastBudget is enough for the smallest part.
	LeastBudget = fewestJobs * fewestReplays
	// Draws is how often the held-out part is replayed on each side.
	Draws = 8
	// heldOutPerBudget keeps judging to a third of what learning may cost.
	heldOutPerBudget = 3 * 2 * Draws
)

// Options say how to tune.
type Options struct {
	// Settings are the scheduler's, as for sim.Site.NewCluster.
	Settings []pbs.Setting
	// Budget is how many jobs learning may replay in all, and at least LeastBudget.
	Budget int
	// HeldOut is the percentage of the jobs, from the log's end, that learning does not see.
	HeldOut int
	Seed    uint64
	// Progress, unless nil, is called after each replay, one call at a time.
	Progress func(Progress)
}

// Progress is how far learning, or then judging, has come.
type Progress struct {
	Judging              bool
	Replays, MostReplays int
	// Rules counts those that have been kept.
	Rules int
}

// Outcome is what came of tuning.
type Outcome struct {
	// Learnt and HeldOut are the two parts of the log.
	Learnt, HeldOut []sim.Job
	// Replays counts those of learning.
	Replays int
	// Rules is empty if none helped even on the part that they were learnt from.
	Rules fuzzy.Rules
	// Comparison is on the held-out part, and zero without Rules.
	Comparison
}

// Run learns rules and judges them against the site's settings, with any rules that those have.
func Run(ctx context.Context, site *sim.Site, options Options) (*Outcome, error) {
	cluster, err := site.NewCluster(options.Settings...)
	if err != nil {
		// The exit status is not the server's.
		return nil, errors.New("set sched: " + err.Error())
	}
	present := cluster.Sched()
	if present.Policy != pbs.MLFQ {
		return nil, fmt.Errorf("the policy is %s, and rules apply only under mlfq: give --set policy=mlfq to tune for that", present.Policy)
	}
	o := &Outcome{}
	if o.Learnt, o.HeldOut, err = split(site.Workload.Jobs, &options); err != nil {
		return nil, err
	}
	o.Rules, o.Replays, err = learn(ctx, site.With(o.Learnt), options.Budget/len(o.Learnt), &options)
	if err != nil || len(o.Rules) == 0 {
		return o, err
	}
	judge := bench{site.With(o.HeldOut), &options, Progress{Judging: true, MostReplays: 2 * Draws, Rules: len(o.Rules)}}
	waits, err := judge.replay(ctx, 0, Draws, present.Rules, o.Rules)
	if err != nil {
		return nil, err
	}
	o.Comparison = compare(waits[0], waits[1])
	return o, nil
}

// split takes the jobs on either side of the divide that the budget can pay for.
func split(jobs []sim.Job, options *Options) (learnt, heldOut []sim.Job, err error) {
	divide := len(jobs) - len(jobs)*options.HeldOut/100
	learnt, heldOut = jobs[:divide], jobs[divide:]
	if min(len(learnt), len(heldOut)) < fewestJobs {
		return nil, nil, fmt.Errorf("the log has %d jobs to learn from and %d to judge by, and each part needs %d: give a longer log, or change --held-out",
			len(learnt), len(heldOut), fewestJobs)
	}
	return learnt[max(divide-options.Budget/fewestReplays, 0):], heldOut[:min(len(heldOut), options.Budget/heldOutPerBudget)], nil
}
