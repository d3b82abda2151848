package mom

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/harvest"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sitescript"
)

// unchecked keeps jobs away until the first health check has ended. Results
// and orders for running jobs need not wait for that.
const unchecked = "it has not finished since pbsmom started"

// watchSite starts the health check and the watch for a workstation's owner.
// The node's condition is right from the first Hello on.
func (a *agent) watchSite(ctx context.Context) error {
	site := a.node.Site
	for _, program := range site.Programs() {
		if program.Path == "" {
			continue
		}
		if err := sitescript.Check(program.Path); err != nil {
			return fmt.Errorf("%s in pbsmom.toml: %w", program.Key, err)
		}
	}
	if site.Prologue != "" {
		a.condition.update(func(c *pbs.Condition) { c.Prologue = pbs.DurationOf(site.ScriptTimeout.Std()) })
	}
	if site.HealthCheck != "" {
		a.condition.update(func(c *pbs.Condition) { c.Unhealthy = unchecked })
		go a.watchHealth(ctx)
	}
	if site.Harvest == "" {
		return nil
	}
	watcher, err := harvest.NewWatcher(a.dir, site)
	if err != nil {
		return err
	}
	watcher.Start(ctx, func(use string) {
		slog.Info("the workstation's use has changed", "in_use", use)
		a.yielder.set(use != "")
		a.condition.update(func(c *pbs.Condition) {
			c.Harvested, c.InUse, c.Evict = true, use, site.Harvest == conf.HarvestRequeue
		})
	})
	return nil
}

func (a *agent) watchHealth(ctx context.Context) {
	site := a.node.Site
	check := sitescript.Call{Path: site.HealthCheck, Env: a.node.SiteEnvironment(), Timeout: site.HealthTimeout.Std()}
	for ran := check.Run(ctx); ctx.Err() == nil; ran = check.Run(ctx) {
		a.condition.update(func(c *pbs.Condition) {
			if found := ailment(ran); found != c.Unhealthy {
				slog.Info("the node's health has changed", "problem", found)
				c.Unhealthy = found
			}
		})
		// Checks that hang on a dead mount must not pile up.
		select {
		case <-ran.Gone:
		case <-ctx.Done():
		}
		pause(ctx, site.HealthInterval.Std())
	}
}

// ailment is empty for a healthy node. Torque's checks exit with 0, and print
// a line that starts with ERROR.
func ailment(ran sitescript.Ran) string {
	for line := range strings.Lines(string(ran.Stdout)) {
		if strings.HasPrefix(line, "ERROR") {
			return sitescript.OneLine(line)
		}
	}
	if ran.Problem == "" {
		return ""
	}
	return sitescript.Explain("it "+ran.Problem, ran.Stdout, ran.Stderr)
}

// yielder tells the supervisor directly whether the owner is at work, so that
// no server is needed to give the machine back.
type yielder struct {
	mu    sync.Mutex
	yield bool
	to    *attachment
}

func (y *yielder) set(yield bool) {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.yield = yield; y.to != nil {
		y.to.stream.Send(supervisor.Order{Yield: &yield})
	}
}

// follow also frees the jobs of a node that has ceased to be harvested.
func (y *yielder) follow(at *attachment) {
	y.mu.Lock()
	defer y.mu.Unlock()
	y.to = at
	at.stream.Send(supervisor.Order{Yield: new(y.yield)})
}
