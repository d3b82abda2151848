// Package output holds the commands that reach a job's files on other hosts.
package output

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/files"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// A running job lacks a file for a moment at its start, and after delivery.
	absencePatience = 2 * time.Second
	lookInterval    = 250 * time.Millisecond
)

// Qpeek shows a job's output.
func Qpeek() *cobra.Command {
	command := cli.New("qpeek [-e] [-f] JOB", "Show a job's output from any host",
		"Prints what a running or finished job has written, wherever it lies. Only the\njob's owner and managers may.")
	command.Example = "  qpeek 12 | tail\n  qpeek -ef '13[4]'"
	stderr := command.Flags().BoolP("stderr", "e", false, "show standard error in place of standard output")
	follow := command.Flags().BoolP("follow", "f", false, "wait for the job to start, and go on printing until that run ends")
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) != 1 {
			return cli.UsageError("name one job")
		}
		ref, err := pbs.ParseRef(operands[0])
		if err != nil {
			return err
		}
		p := &peeker{out: command.OutOrStdout(), request: api.PeekRequest{Job: ref, Stream: pbs.Stdout, Follow: *follow}}
		if *stderr {
			p.request.Stream = pbs.Stderr
		}
		if p.client, err = cli.Connect(); err != nil {
			return err
		}
		return about(operands[0], p.show(command.Context()))
	}
	return command
}

// about names the job in a refusal.
func about(operand string, err error) error {
	if refusal, ok := errors.AsType[*pbs.Error](err); ok {
		return refusal.On(operand)
	}
	return err
}

func statusOf(ctx context.Context, client *api.Client, ref pbs.Ref) (job *pbs.JobStatus, err error) {
	err = client.Jobs(ctx, &api.Query{Jobs: []pbs.Ref{ref}, History: true}, func(line api.Listed) error {
		if line.Failure != nil {
			return line.Failure.Error
		}
		job = line.Job
		return nil
	})
	if err == nil && job == nil {
		err = pbs.ErrUnknownJob.Err()
	}
	return job, err
}

type peeker struct {
	client  *api.Client
	request api.PeekRequest
	out     io.Writer
}

func (p *peeker) show(ctx context.Context) error {
	for began := time.Now(); ; time.Sleep(lookInterval) {
		job, err := statusOf(ctx, p.client, p.request.Job)
		if err != nil {
			return err
		}
		if p.request.Follow && job.Run == nil && job.End == nil && job.Array == nil && !job.Private {
			continue
		}
		err = p.copy(ctx, job, false)
		absent := errors.Is(err, files.ErrAbsent)
		switch {
		case job.End == nil && absent && (p.request.Follow || time.Since(began) < absencePatience):
			continue
		case job.End == nil && absent:
			return fmt.Errorf("job %s has no output yet, or it has been removed: %w", job.ID.At(job.Server), err)
		case job.End != nil && (absent || refusedWith(err, pbs.ErrUnavailable, pbs.ErrSystem) && len(job.Kept) == 0):
			if there := p.copy(ctx, job, true); !refusedWith(there, pbs.ErrBadState) {
				return there
			}
		}
		return err
	}
}

func refusedWith(err error, codes ...pbs.Code) bool {
	refusal, ok := errors.AsType[*pbs.Error](err)
	return ok && slices.Contains(codes, refusal.Code)
}

func (p *peeker) copy(ctx context.Context, job *pbs.JobStatus, onSubmitHost bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := p.request
	request.OnSubmitHost, request.Follow = onSubmitHost, request.Follow && job.End == nil
	appointment, err := p.client.Peek(ctx, request)
	if err != nil {
		return err
	}
	over := make(chan struct{})
	if request.Follow && job.Run != nil {
		go func() {
			defer close(over)
			p.awaitEnd(ctx, job.Run.ID)
		}()
	}
	return files.Peek(ctx, p.client, appointment.Meeting, over, p.out)
}

var errRunOver = errors.New("the run is over")

func (p *peeker) awaitEnd(ctx context.Context, run pbs.RunID) {
	// However the wait ends, there is nothing more to follow.
	_ = p.client.Wait(ctx, []pbs.Ref{p.request.Job}, func(line api.Listed) error {
		if line.Job == nil || line.Job.Run == nil || line.Job.Run.ID != run {
			return errRunOver
		}
		return nil
	})
}
