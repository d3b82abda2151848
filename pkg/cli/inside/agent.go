package inside

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/task"
	"github.com/peerbatch/peerbatch/pkg/tunnel"
)

// callerPatience lets the daemon on the caller's host be restarted.
const callerPatience = time.Minute

// Agent is what a node starts inside a job. Users have no use for it.
func Agent() *cobra.Command {
	command := cli.New(api.AgentProgram+" hold|guest", "Start tasks inside a job", "Nodes start this inside jobs, to serve pbsdsh, pbs_rsh, qshell and qsub -I.")
	command.Args = cobra.ExactArgs(1)
	command.RunE = func(_ *cobra.Command, args []string) error {
		// qsig goes to every process of a job. Caught, not ignored, so that tasks get them as usual.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT)
		switch args[0] {
		case api.AgentHold:
			select {}
		case api.AgentGuest:
			return serve(command.Context())
		}
		return cli.Usagef("there is no mode %q", args[0])
	}
	return command
}

func serve(ctx context.Context) error {
	meeting := api.Meeting(os.Getenv(api.MeetingVariable))
	// Not cli.Connect: the job may have been given another cluster's PBS_SERVER.
	conf, err := api.FindConf()
	if err := errors.Join(err, os.Unsetenv(api.MeetingVariable)); err != nil {
		return err
	}
	var agent task.Agent
	conn := tunnel.Open(ctx, &api.Client{Conf: conf}, tunnel.Options{Meeting: meeting, Side: api.Callee, GiveUp: func(alone time.Duration) bool {
		return alone >= callerPatience && (agent.HasTerminal() || !agent.Busy())
	}})
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		// Tasks get the signal too, and their last words and status must get out.
		for <-terminated; agent.Busy() && !agent.AtPrompt(); {
			time.Sleep(10 * time.Millisecond)
		}
		_ = conn.Close() // Serve returns
	}()
	status, err := agent.Serve(conn)
	if err != nil {
		return err
	}
	return cli.Exit(status)
}
