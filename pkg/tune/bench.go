package tune

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/peerbatch/peerbatch/pkg/fuzzy"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/sim"
)

// A schedule is chaotic: leaving out a few jobs moves its figures about as much
// as any change of order that has no merit. Each draw but the first leaves out
// one job in thinning, and at least fewestLeftOut.
const (
	thinning      = 1000
	fewestLeftOut = 3
)

// periods is the number of stretches, of equally many jobs, in which a gain is looked for.
const periods = 20

// sample is the outcome of one replay.
type sample struct {
	sim.Waits
	// byPeriod sums to the mean bounded slowdown.
	byPeriod [periods]float64
}

// bench replays one part of a log, and knows of no other.
type bench struct {
	part    *sim.Site
	options *Options
	// progress is kept up to date for options.Progress.
	progress Progress
}

// draw is the same jobs whatever the rules, so that replays compare in pairs.
func (b *bench) draw(number int) *sim.Site {
	if number == 0 {
		return b.part
	}
	random, jobs := rand.New(rand.NewPCG(b.options.Seed, uint64(number))), slices.Clone(b.part.Workload.Jobs)
	for range max(len(jobs)/thinning, fewestLeftOut) {
		at := random.IntN(len(jobs))
		jobs = slices.Delete(jobs, at, at+1)
	}
	return b.part.With(jobs)
}

// replay gives, for each rule base, the waits in the draws from first on.
func (b *bench) replay(ctx context.Context, first, draws int, bases ...fuzzy.Rules) ([][]sample, error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	waits := make([][]sample, len(bases))
	for i, rules := range bases {
		waits[i] = make([]sample, draws)
		for draw := range draws {
			group.Go(func() (err error) {
				waits[i][draw], err = b.replayOne(ctx, b.draw(first+draw), rules)
				mu.Lock()
				defer mu.Unlock()
				if b.progress.Replays++; b.options.Progress != nil {
					b.options.Progress(b.progress)
				}
				return err
			})
		}
	}
	return waits, group.Wait()
}

func (b *bench) replayOne(ctx context.Context, site *sim.Site, rules fuzzy.Rules) (sample, error) {
	setting := pbs.Setting{Name: confattr.ScoringRules, Value: pbs.Text(rules.String())}
	cluster, err := site.NewCluster(append(slices.Clip(b.options.Settings), setting)...)
	if err != nil {
		return sample{}, err
	}
	results, err := sim.Replay(ctx, nil, cluster)
	if err != nil {
		return sample{}, err
	}
	waits := sample{Waits: sim.Summarise(results[0].Served())}
	if jobs := b.part.Workload.Jobs; waits.Jobs == 0 {
		return waits, fmt.Errorf("no job from %s to %s could run: %s", jobs[0].ID, jobs[len(jobs)-1].ID, results[0].Dropped)
	}
	served := 0
	for service := range results[0].Served() {
		waits.byPeriod[served*periods/waits.Jobs] += service.BoundedSlowdown() / float64(waits.Jobs)
		served++
	}
	return waits, nil
}
