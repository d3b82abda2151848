package launch

import (
	"errors"
	"fmt"
	"os"

	"github.com/peerbatch/peerbatch/pkg/mom/proc"
)

// StartGuest runs the plan's Program and Environment as one more process of
// the family. Everything else is as the site has it.
func (l *Launcher) StartGuest(site *Site, plan *Plan, family *proc.Family, confiner Confiner) error {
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
		return startConfined(site, c, int(null.Fd()), family, confiner)
	})
}

// startConfined goes through the helper, which waits until it has been moved.
// The job may be frozen at any moment, and no thread of ours must be with it then.
func startConfined(site *Site, c command, null int, family *proc.Family, confiner Confiner) error {
	helper, order, err := site.Limits.wrap(limitedCommand{Command: c, Await: true}, c.Env[0])
	if err != nil {
		return err
	}
	defer order.Close()
	awaited, signal, err := os.Pipe()
	if err != nil {
		return err
	}
	defer awaited.Close()
	defer signal.Close()
	pid, err := family.StartGuest(helper.Path, helper.Args, attributes(site.User, helper, []int{null, null, null, int(order.Fd()), int(awaited.Fd())}))
	if err == nil {
		err = confiner.Enclose(pid)
	}
	if err == nil {
		_, err = signal.Write([]byte{0})
	}
	return err
}
