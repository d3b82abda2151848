package status

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// waitForJobs is qstat --wait. It prints a line for each job that fails.
func waitForJobs(command *cobra.Command, operands []string) error {
	if len(operands) == 0 {
		return cli.UsageError("--wait needs at least one job")
	}
	w := newWaiter(command)
	refs := w.outcome.Refs(operands)
	// A typing mistake should not come to light hours later.
	if err := w.outcome.Err(); err != nil {
		return err
	}
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	err = client.Wait(command.Context(), refs, w.visit)
	if w.drawn != "" {
		fmt.Fprintln(w.terminal)
	}
	return cmp.Or(err, w.outcome.Err())
}

// waiter follows the jobs. A status may come more than once.
type waiter struct {
	outcome  *cli.Outcome
	tallies  map[pbs.JobID]tally
	sum      tally
	reported map[string]bool
	// terminal is nil if there is no progress bar; drawn is the bar now shown.
	terminal io.Writer
	drawn    string
}

func newWaiter(command *cobra.Command) *waiter {
	w := &waiter{outcome: &cli.Outcome{Command: command}, tallies: map[pbs.JobID]tally{}, reported: map[string]bool{}}
	if cli.IsTerminal(command.ErrOrStderr()) {
		w.terminal = command.ErrOrStderr()
	}
	return w
}

func (w *waiter) visit(line api.Listed) error {
	if failure := line.Failure; failure != nil {
		w.report(failure.Job, failure.Error.Code.ExitStatus(), failure.Error.On(failure.Job).Error())
	} else {
		job := line.Job
		now := tallyOf(job)
		w.sum = w.sum.plus(w.tallies[job.ID], -1).plus(now, 1)
		w.tallies[job.ID] = now
		if id := job.ID.At(job.Server); job.State.Ended() && now.failed > 0 {
			w.report(id, 1, id+" "+failureText(job, now))
		}
	}
	if w.terminal != nil && w.sum.total > 0 {
		w.draw(w.sum.bar())
	}
	return nil
}

func (w *waiter) report(id string, status int, message string) {
	if !w.reported[id] {
		w.reported[id] = true
		w.draw("")
		w.outcome.Failf(status, "%s", printable(message))
	}
}

func (w *waiter) draw(bar string) {
	const eraseLine = "\r\x1b[K"
	if bar != w.drawn {
		w.drawn = bar
		fmt.Fprint(w.terminal, eraseLine, bar)
	}
}

func failureText(job *pbs.JobStatus, counted tally) string {
	text := "failed"
	switch {
	case job.Array != nil:
		return fmt.Sprintf("failed: %d of %d subjobs did not succeed", counted.failed, counted.total)
	case job.End == nil || job.End.Status == nil:
		text = "never ran"
	case job.End.Deleted:
		text = "was deleted"
	default:
		text += fmt.Sprintf(" with Exit_status %d", *job.End.Status)
	}
	if job.Comment != "" {
		text += ": " + job.Comment
	}
	return text
}

// tally counts jobs, with an array as its subjobs. Failed ones count as ended.
type tally struct{ total, running, ended, failed int }

func tallyOf(job *pbs.JobStatus) tally {
	array, ended := job.Array, job.State.Ended()
	if array == nil {
		return tally{total: 1, running: count(job.State.Active()), ended: count(ended), failed: count(ended && !job.Succeeded())}
	}
	counted := tally{total: job.Spec.Indices.Count(), running: array.Active, ended: array.Ended()}
	if ended {
		counted.running, counted.ended = 0, counted.total
	}
	counted.failed = counted.ended - array.Succeeded
	return counted
}

func (t tally) plus(other tally, times int) tally {
	return tally{t.total + times*other.total, t.running + times*other.running, t.ended + times*other.ended, t.failed + times*other.failed}
}

// bar fits in 80 columns for up to a million jobs.
func (t tally) bar() string {
	const width = 16
	text := fmt.Sprintf("[%-*s] %d/%d ended, %d running", width, strings.Repeat("#", width*t.ended/t.total), t.ended, t.total, t.running)
	if t.failed > 0 {
		text += fmt.Sprintf(", %d failed", t.failed)
	}
	return text
}
