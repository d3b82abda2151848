package launch

import (
	"errors"
	"fmt"
	"os"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

// StartGuest runs the plan's Program and Environment as one more process of
// the family. Everything else is as the site has it.
func (l *Launcher) StartGuest(site *Site, plan *Plan, family *proc.Family) error {
	if plan == nil || len(plan.Program) == 0 {
		return errors.New("no program was named")
	}
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	return l.threads.do(func(t *thread) error {
		if err := t.become(site.User); err != nil {
			return err
		}
		if err := enter(string(site.Dir)); err != nil {
			return fmt.Errorf("cannot start in %q: %w", site.Dir, err)
		}
		a := &attempt{Launcher: l, thread: t, plan: plan, site: *site}
		c, err := a.command(family.Origin().Marker)
		if err != nil {
			return err
		}
		if err := t.restore(); err != nil {
			return err
		}
		program, fds := c.Path, []int{int(null.Fd()), int(null.Fd()), int(null.Fd())}
		if site.Limits != (Limits{}) {
			helper, order, err := site.Limits.wrap(c, c.Env[0])
			if err != nil {
				return err
			}
			defer order.Close()
			c, fds = helper, append(fds, int(order.Fd()))
		}
		if err = family.StartGuest(c.Path, c.Args, attributes(site.User, c, fds)); err != nil && !errors.Is(err, proc.ErrClosed) {
			return a.cannotRun(program, err)
		}
		return err
	})
}
