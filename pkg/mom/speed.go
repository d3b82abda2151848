package mom

import (
	"context"
	"log/slog"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mom/gauge"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// watchSpeed measures the processor once start-up is over, and then follows the outside load.
func (a *agent) watchSpeed(ctx context.Context) {
	if pause(ctx, time.Second); ctx.Err() != nil {
		return
	}
	processor := gauge.Processor()
	a.condition.update(func(c *pbs.Condition) { c.Processor = processor })
	brand, err := proc.BrandOf(a.dir)
	if err == nil {
		err = gauge.WatchLoad(ctx, brand, func(percent int) {
			a.condition.update(func(c *pbs.Condition) { c.Load = percent })
		})
	}
	if err != nil {
		slog.Warn("outside load is not measured", "error", err)
	}
}
