// Package trap stops a server at a chosen step of a hand-over, so that a fault
// can strike exactly there. Only the fault test builds it into a server.
package trap

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/state"
)

// Step is one of the entries that a job's way to a peer and back puts in the two logs.
type Step string

// The steps, in their order.
const (
	Lend    Step = "lend"
	Admit   Step = "admit"
	Begin   Step = "begin"
	Vacate  Step = "vacate"
	Finish  Step = "finish"
	Collect Step = "collect"
	Forget  Step = "forget"
)

// Steps is all of them.
var Steps = []Step{Lend, Admit, Begin, Vacate, Finish, Collect, Forget}

// AtHome reports whether the step is in the log of the job's home, not of the site that runs it.
func (s Step) AtHome() bool { return s == Lend || s == Begin || s == Collect }

// Moment is a side of a step.
type Moment string

// The moments. After is once the entry is committed, and before anyone is told.
const (
	Before Moment = "before"
	After  Moment = "after"
)

// File is what sets a trap in a server's folder. The server removes it as it stops.
func File(dir string, moment Moment, step Step) string {
	return filepath.Join(dir, "trap-"+string(moment)+"-"+string(step))
}

// Pass stops the process if the command is a step for which a trap is set.
func Pass(dir string, moment Moment, command *state.Command) {
	for _, step := range Steps {
		if step.isIn(command) && os.Remove(File(dir, moment, step)) == nil {
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // a process may always stop itself
		}
	}
}

// isIn takes every job at a host for a guest.
func (s Step) isIn(c *state.Command) bool {
	switch s {
	case Lend:
		return c.Lend != nil
	case Admit:
		return c.Hosting != nil && len(c.Hosting.Loans) > 0
	case Begin:
		return c.News != nil && len(c.News.Going) > 0
	case Vacate:
		return c.Hosting != nil && c.Hosting.Vacate != 0
	case Finish:
		return c.Report != nil && len(c.Report.Results)+len(c.Report.Others) > 0
	case Collect:
		return c.News != nil && slices.ContainsFunc(c.News.Ended, func(e state.Ending) bool { return e.Fate == state.Ran })
	case Forget:
		return c.Hosting != nil && len(c.Hosting.Forget) > 0
	}
	return false
}
