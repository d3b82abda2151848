package submit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/task"
	"github.com/peerbatch/peerbatch/pkg/tunnel"
)

// terminal is what qsub keeps for an interactive job.
type terminal struct {
	meeting api.Meeting
	// screen is set for -X.
	screen *task.Screen
}

// takeInteractiveOperand makes the operand of -I -x the command to run.
func (q *qsub) takeInteractiveOperand(request *jobscript.Request) error {
	q.interactive = request.Find(jobattr.Interactive) != nil
	switch {
	case !request.RunOperand:
	case !q.interactive || q.scriptPath == "":
		return cli.UsageError(`-x runs a command in an interactive job: write qsub -I -x "COMMAND"`)
	default:
		command := q.scriptPath
		if _, err := os.Stat(command); err == nil {
			// The job starts elsewhere.
			command = `cd "$PBS_O_WORKDIR" && exec '` + strings.ReplaceAll(localPath(command), "'", `'\''`) + "'"
		}
		q.program, q.scriptPath = []pbs.Text{"/bin/sh", "-c", pbs.Text(command)}, ""
	}
	return nil
}

func localPath(name string) string {
	if strings.Contains(name, "/") {
		return name
	}
	return "./" + name
}

func (q *qsub) newTerminal(spec *pbs.Spec, request *jobscript.Request) (t *terminal, err error) {
	if !q.dryRun && (!cli.IsTerminal(os.Stdin) || !cli.IsTerminal(q.command.OutOrStdout())) {
		return nil, errors.New("standard input and output must be a terminal for interactive job submission")
	}
	for _, name := range []string{jobattr.OutputPath, jobattr.ErrorPath} {
		if given := request.Find(name); given != nil {
			request.Notef(given.From.Origin, "an interactive job has no output files")
		}
	}
	t = &terminal{meeting: task.NewMeeting()}
	if spec.Display {
		t.screen, err = task.FindScreen()
	}
	return t, err
}

// attend is -I. As in PBS, its exit status is 0 whatever that of the job.
func (q *qsub) attend(client *api.Client, id string, t *terminal) error {
	ref, err := pbs.ParseRef(id)
	if err != nil {
		return err
	}
	out := q.command.OutOrStdout()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGQUIT)
	defer signal.Stop(signals)
	fmt.Fprintf(out, "qsub: waiting for job %s to start\n", id)
	going, end := context.WithCancel(q.command.Context())
	defer end()
	var ended *pbs.JobStatus
	var waitErr error
	go func() {
		defer end()
		ended, waitErr = awaitEnd(going, client, ref)
	}()
	conn := tunnel.Open(going, client, tunnel.Options{Meeting: t.meeting, Side: api.Caller})
	if wanted := q.awaitStart(going, conn, signals, id); !wanted {
		fmt.Fprintf(out, "Job %s is being deleted\n", id)
		return q.abandon(client, ref)
	}
	select {
	case <-conn.Met():
		fmt.Fprintf(out, "qsub: job %s ready\n\n", id)
	default:
		if ended == nil {
			return waitErr
		}
		return q.exitAs(ended, id)
	}
	if err := q.converse(conn, t, signals); err != nil && !errors.Is(err, task.ErrLost) {
		cli.Warnf(q.command, "%v", err)
		// The job may be suspended, and unable to see that nobody is there.
		_ = q.abandon(client, ref)
	}
	if <-going.Done(); ended == nil {
		return waitErr
	}
	if status := ended.End.Status; ended.End.Deleted || status != nil && *status < 0 {
		// The cursor may stand after a prompt.
		fmt.Fprintln(out)
		cli.Warnf(q.command, "%s", ended.Comment)
	}
	fmt.Fprintf(out, "\nqsub: job %s completed\n", id)
	return nil
}

// awaitStart returns false if the user no longer wants the job.
func (q *qsub) awaitStart(going context.Context, conn *tunnel.Conn, signals <-chan os.Signal, id string) bool {
	for {
		select {
		case <-conn.Met():
			return true
		case <-going.Done():
			return true
		case received := <-signals:
			if received != syscall.SIGINT {
				return false
			}
			fmt.Fprintf(q.command.OutOrStdout(), "\nDo you wish to terminate job %s and exit (y|[n])? ", id)
			if answer, err := bufio.NewReader(os.Stdin).ReadString('\n'); err != nil || strings.HasPrefix(strings.ToLower(answer), "y") {
				return false
			}
		}
	}
}

func (q *qsub) converse(conn *tunnel.Conn, t *terminal, signals chan os.Signal) error {
	session, err := task.Over(conn)
	if err != nil {
		return err
	}
	defer session.Close()
	request := task.Request{Program: q.program}
	if t.screen != nil {
		session.Show(&request, t.screen)
	}
	_, err = session.RunOnTerminal(request, os.Stdin, q.command.OutOrStdout(), signals)
	return err
}
