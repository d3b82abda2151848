package sim

import (
	"context"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// mostIdleInstants is how often timers alone may wake clusters in which nothing
// runs or is to arrive, before their waiting jobs are given up.
const mostIdleInstants = 10_000

// instantsPerCheck is how often a replay reports progress and looks at its context.
const instantsPerCheck = 1024

// Replay runs clusters on one clock until their jobs are done, and returns a
// result for each. Progress, unless nil, is told how many jobs are done so far.
func Replay(ctx context.Context, progress func(done int), clusters ...*Cluster) ([]*Result, error) {
	for instants, idle := 0, 0; idle < mostIdleInstants; instants++ {
		var due, wanted pbs.Time
		done := 0
		for _, c := range clusters {
			event, timer := c.next()
			due, wanted, done = earlier(due, event), earlier(wanted, timer), done+c.arrived-len(c.present)
		}
		now := earlier(due, wanted)
		if instants%instantsPerCheck == 0 || now == 0 {
			if progress != nil {
				progress(done)
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
		if now == 0 {
			break
		}
		if idle++; due != 0 {
			idle = 0
		}
		if err := instant(now, clusters); err != nil {
			return nil, err
		}
	}
	results := make([]*Result, len(clusters))
	for i, c := range clusters {
		results[i] = c.close()
	}
	return results, nil
}

// instant applies all ends, then all arrivals, and only then plans.
func instant(now pbs.Time, clusters []*Cluster) error {
	for _, c := range clusters {
		c.now = now
		c.endRuns()
	}
	for _, c := range clusters {
		c.admit()
	}
	for _, c := range clusters {
		if err := c.plan(); err != nil {
			return err
		}
	}
	return trade(clusters)
}
