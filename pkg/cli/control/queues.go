package control

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Qstart lets a queue's jobs run.
func Qstart() *cobra.Command {
	return queueSwitch("qstart", "Let the jobs of queues start or be routed", "started", true)
}

// Qstop keeps a queue's jobs from starting.
func Qstop() *cobra.Command {
	return queueSwitch("qstop", "Keep the jobs of queues from starting or being routed", "started", false)
}

// Qenable lets a queue accept jobs.
func Qenable() *cobra.Command {
	return queueSwitch("qenable", "Let queues accept jobs", "enabled", true)
}

// Qdisable makes a queue refuse jobs.
func Qdisable() *cobra.Command {
	return queueSwitch("qdisable", "Make queues refuse new jobs", "enabled", false)
}

func queueSwitch(name, summary, attribute string, on bool) *cobra.Command {
	value := pbs.FormatBool(on)
	command := cli.New(name+" QUEUE[@SERVER]|@SERVER...", summary,
		summary+", by setting\n"+attribute+" = "+value+". Running jobs go on. @SERVER means all queues. For operators.")
	command.Example = "  " + name + " workq long\n  " + name + " @head"
	command.RunE = func(command *cobra.Command, operands []string) error {
		if len(operands) == 0 {
			return cli.UsageError("name at least one queue")
		}
		return setQueues(command, operands, pbs.Setting{Name: attribute, Value: pbs.Text(value)})
	}
	return command
}

func setQueues(command *cobra.Command, destinations []string, setting pbs.Setting) error {
	client, err := cli.Connect()
	if err != nil {
		return err
	}
	cluster, err := client.Cluster(command.Context())
	if err != nil {
		return err
	}
	queues, err := queuesOf(cluster, destinations)
	if err != nil {
		return err
	}
	outcome := &cli.Outcome{Command: command}
	for _, queue := range queues {
		_, err := client.Manage(command.Context(), &pbs.Directive{Verb: pbs.Set, Object: pbs.QueueObject, Name: queue, Settings: []pbs.Setting{setting}})
		if refusal, ok := errors.AsType[*pbs.Error](err); ok {
			outcome.Failf(refusedStatus, "%v", refusal.On(queue))
		} else if err != nil {
			return err
		}
	}
	return outcome.Err()
}

func queuesOf(cluster *pbs.ClusterStatus, destinations []string) (queues []string, err error) {
	for _, destination := range destinations {
		// An unset shell variable must not come to mean every queue.
		if destination == "" || destination == "@" {
			return nil, cli.Usagef("%q names no queue: write @%s for all of them", destination, cluster.Config.Name)
		}
		name, server, _ := strings.Cut(destination, "@")
		if err := cli.CheckServer(cluster, server); err != nil {
			return nil, err
		}
		if name != "" {
			queues = append(queues, name)
			continue
		}
		for _, queue := range cluster.Config.Queues {
			if !queue.Reserved {
				queues = append(queues, queue.Name)
			}
		}
	}
	return queues, nil
}
