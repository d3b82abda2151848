package submit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

// negotiate submits a job, and again with each later deadline that is offered and accepted.
func (q *qsub) negotiate(ctx context.Context, client *api.Client, job *prepared) (*api.Submitted, error) {
	for {
		submitted, err := client.Submit(ctx, &job.Submission)
		refusal, refused := errors.AsType[*pbs.Error](err)
		input, _ := q.command.InOrStdin().(*os.File)
		if !refused || refusal.Offer == 0 || q.dryRun || input == nil || !cli.IsTerminal(input) || !cli.IsTerminal(q.command.ErrOrStderr()) {
			return submitted, err
		}
		cli.Warnf(q.command, "%v", locate(err, job.request))
		fmt.Fprintf(q.command.ErrOrStderr(), "Submit the job with the deadline %s? [y/N] ", refusal.Offer)
		if !saysYes(ctx, input) {
			return nil, cli.Exit(refusal.Code.ExitStatus())
		}
		job.Settings = append(slices.DeleteFunc(job.Settings, func(s pbs.Setting) bool { return s.Name == jobattr.Deadline }),
			pbs.Setting{Name: jobattr.Deadline, Value: pbs.Text(strconv.FormatInt(refusal.Offer.Unix(), 10))})
	}
}

// saysYes reads a line, which on a terminal is one read: what follows it may be for an interactive job.
func saysYes(ctx context.Context, terminal io.Reader) bool {
	said := make(chan string, 1)
	go func() {
		line := make([]byte, 4096)
		n, _ := terminal.Read(line)
		said <- strings.ToLower(strings.TrimSpace(string(line[:n])))
	}()
	select {
	case answer := <-said:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
