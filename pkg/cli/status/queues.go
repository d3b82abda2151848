package status

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

type loadedQueue struct {
	*pbs.Queue
	load   pbs.Load
	server string
}

func (r *qstatReport) showQueues(ctx context.Context, cluster *pbs.ClusterStatus, destinations []string) error {
	queues, err := r.namedQueues(ctx, cluster, destinations)
	if err != nil {
		return err
	}
	switch {
	case r.full:
		listing := r.listing("Queue: ", "Queue")
		for _, queue := range queues {
			listing.record(queue.Name, confattr.ListQueue(queue.Queue, queue.load))
		}
		listing.finish()
	case len(queues) == 0:
	case r.queueLimits:
		r.writeLimitTable(queues[0].server, queues)
	default:
		r.writeQueueTable(queues)
	}
	return nil
}

func (r *qstatReport) namedQueues(ctx context.Context, own *pbs.ClusterStatus, destinations []string) (queues []loadedQueue, err error) {
	if len(destinations) == 0 {
		destinations = []string{""}
	}
	for _, destination := range destinations {
		name, server, _ := strings.Cut(destination, "@")
		cluster, err := cli.ClusterNamed(ctx, r.client, own, server)
		if err != nil {
			return nil, err
		}
		if name != "" && !cluster.Config.Defines(name) {
			r.outcome.Fail(pbs.Failure{Job: name, Error: pbs.ErrUnknownQueue.Err()})
		}
		for at, queue := range cluster.Config.Queues {
			if (name == "" || name == queue.Name) && (!r.executionOnly || queue.Type == pbs.ExecutionQueue) {
				queues = append(queues, loadedQueue{queue, cluster.QueueLoads[at], cluster.Config.Name})
			}
		}
	}
	return queues, nil
}

// column is a name or a word for a column that -w lets it overflow.
func (r *qstatReport) column(text string, width int) string {
	if r.wide {
		return word(text)
	}
	return fit(word(text), width)
}

func (r *qstatReport) writeQueueTable(queues []loadedQueue) {
	put(r.out, "Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type\n",
		"---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----\n")
	for _, queue := range queues {
		limit, _ := maxRunning(&queue.Rules)
		fmt.Fprintf(r.out, "%-16s %5d %5d %3s %3s %s %s\n", r.column(queue.Name, 16), limit, queue.load.Counts.Total(),
			either(queue.Enabled, "yes", "no"), either(queue.Started, "yes", "no"), countColumns(queue.load.Counts), r.column(string(queue.Type), 4))
	}
}

// countColumns is Que to Ext. No job is ever in transit or exiting.
func countColumns(counts pbs.StateCounts) string {
	return fmt.Sprintf("%5d %5d %5d %5d %5d %5d", counts.Queued, counts.Running, counts.Held, counts.Waiting, 0, 0)
}

func (r *qstatReport) writeLimitTable(server string, queues []loadedQueue) {
	put(r.out, "\nserver: ", server, "\n\n",
		"Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State\n",
		"---------------- ------ -------- -------- ---- ----- ----- ----  -----\n")
	var running, idle int
	for _, queue := range queues {
		counts, limitText := queue.load.Counts, "--"
		if limit, ok := maxRunning(&queue.Rules); ok {
			limitText = strconv.FormatInt(limit, 10)
		}
		waiting := counts.Queued + counts.Held + counts.Waiting
		fmt.Fprintf(r.out, "%-16s %s %s %s %s %5d %5d %4s   %s %s\n", r.column(queue.Name, 16),
			centreAbsent(r.memoryText(queue.Max), 6), centreAbsent(amountText(queue.Max, pbs.ResCPUTime), 8),
			centreAbsent(amountText(queue.Max, pbs.ResWalltime), 8), centreAbsent(amountText(queue.Max, pbs.ResNodeCount), 4),
			counts.Running, waiting, limitText, either(queue.Enabled, "E", "D"), either(queue.Started, "R", "S"))
		running, idle = running+counts.Running, idle+waiting
	}
	fmt.Fprintf(r.out, "%47s----- -----\n%47s%5d %5d\n", "", "", running, idle)
}

// centreAbsent puts a value at the right of its column, and dashes in the middle.
func centreAbsent(text string, width int) string {
	if text == absent {
		text += strings.Repeat(" ", (width-len(absent))/2)
	}
	return fmt.Sprintf("%*s", width, text)
}

// maxRunning is the limit on all running jobs, whether it was set as
// max_running or as max_run = [o:PBS_ALL=N].
func maxRunning(rules *pbs.Rules) (limit int64, set bool) {
	at := slices.IndexFunc(rules.Limits, func(limit pbs.Limit) bool {
		return limit.Kind == pbs.LimitRunning && limit.Resource == "" && limit.Entity == pbs.Everyone
	})
	if at < 0 {
		return 0, false
	}
	return rules.Limits[at].Max.N, true
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (r *qstatReport) showServers(ctx context.Context, own *pbs.ClusterStatus, names []string) error {
	var clusters []*pbs.ClusterStatus
	for _, name := range names {
		cluster, err := cli.ClusterNamed(ctx, r.client, own, strings.TrimPrefix(name, "@"))
		if err != nil {
			return err
		}
		if !slices.Contains(clusters, cluster) {
			clusters = append(clusters, cluster)
		}
	}
	if clusters == nil {
		clusters = append(clusters, own)
	}
	if r.full {
		listing := r.listing("Server: ", "Server")
		for _, cluster := range clusters {
			attributes := confattr.ListServer(cluster)
			if cluster != own {
				attributes = slices.DeleteFunc(attributes, func(a pbs.Attribute) bool { return !isShownByPeers(a) })
			}
			listing.record(cluster.Config.Name, attributes)
		}
		listing.finish()
		return nil
	}
	put(r.out, "Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status\n",
		"---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------\n")
	for _, cluster := range clusters {
		limit, _ := maxRunning(&cluster.Config.Server.Rules)
		state, _ := find(confattr.ListServer(cluster), "server_state")
		fmt.Fprintf(r.out, "%-16s %5d %5d %s %-10s\n", r.column(cluster.Config.Name, 16), limit,
			cluster.Load.Counts.Total(), countColumns(cluster.Load.Counts), state.Text)
	}
	return nil
}

// isShownByPeers leaves out the settings that a peer keeps to itself, which would be listed as if unset.
func isShownByPeers(attribute pbs.Attribute) bool {
	return attribute.Resource != "" || slices.Contains([]string{"server_state", "scheduling", "total_jobs", "state_count", "default_queue"}, attribute.Name)
}
