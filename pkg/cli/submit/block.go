package submit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The exit statuses of PBS's blocking qsub where the job gave none.
const (
	statusInterrupted = 2
	statusNeverRan    = 3
)

// untilInterrupted ends the context on a signal that would end qsub. One that
// nohup has turned off stays off, and a second signal ends qsub at once.
func untilInterrupted(parent context.Context) (context.Context, func()) {
	signals := slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGHUP}, signal.Ignored)
	ctx, stop := signal.NotifyContext(parent, append(signals, syscall.SIGTERM, syscall.SIGQUIT)...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// await is -W block=true: it ends as the job does.
func (q *qsub) await(ctx context.Context, client *api.Client, id string) error {
	ref, err := pbs.ParseRef(id)
	if err != nil {
		return err
	}
	ended, err := awaitEnd(ctx, client, ref)
	switch {
	case ended != nil:
		return q.exitAs(ended, id)
	case ctx.Err() != nil:
		cli.Warnf(q.command, "wait for job %s interrupted (%v); deleting it", id, context.Cause(ctx))
		return q.abandon(client, ref)
	}
	return err
}

// awaitEnd returns a job once it has ended, or else an error.
func awaitEnd(ctx context.Context, client *api.Client, ref pbs.Ref) (ended *pbs.JobStatus, err error) {
	err = client.Wait(ctx, []pbs.Ref{ref}, func(line api.Listed) error {
		if line.Failure != nil {
			return line.Failure.Error.On(line.Failure.Job)
		}
		if line.Job != nil && line.Job.End != nil {
			ended = line.Job
		}
		return nil
	})
	if ended != nil {
		return ended, nil
	}
	return nil, cmp.Or(err, fmt.Errorf("the server did not say how job %s ended; see qstat -xf", ref.At(client.Server)))
}

func (q *qsub) exitAs(job *pbs.JobStatus, id string) error {
	switch end := job.End; {
	case end.Status == nil && end.By != "":
		cli.Warnf(q.command, "%s Job to be deleted at request of %s", id, end.By)
		return cli.Exit(statusNeverRan)
	case end.Status == nil:
		cli.Warnf(q.command, "%s %s", id, cmp.Or(job.Comment, "Job was deleted before it ran"))
		return cli.Exit(statusNeverRan)
	case *end.Status < 0 || end.StageOutFailed:
		cli.Warnf(q.command, "%s ended with Exit_status %d: %s", id, *end.Status, job.Comment)
	}
	return cli.Exit(uint8(*job.End.Status))
}

func (q *qsub) abandon(client *api.Client, job pbs.Ref) error {
	failures, err := client.Act(q.command.Context(), &pbs.Action{Jobs: []pbs.Ref{job}, Delete: &pbs.DeleteAction{}})
	for _, failure := range failures {
		if failure.Error.Code != pbs.ErrJobFinished {
			err = errors.Join(err, failure.Error.On(failure.Job))
		}
	}
	return cmp.Or(err, error(cli.Exit(statusInterrupted)))
}
