package server

import (
	"fmt"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	// returnTime is ample for a working node to find a leader and report.
	returnTime = 30 * pbs.Second
	// leastSetUp is what a node allows a run for getting ready, if that is more
	// than its walltime.
	leastSetUp = 10 * pbs.Second
)

// silence is how long this leader has listened in vain for a node.
type silence struct {
	since   pbs.Time
	counted pbs.Duration
}

// watchSilence gives up the runs of silent nodes when the time has come. It
// counts its own ticks and reads no clock, so that time in which the servers
// were down or frozen is never held against a node.
func (l *leader) watchSilence() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var silences map[string]silence
	for led := pbs.Duration(0); ; led += pbs.Second {
		select {
		case <-l.running.Done():
			return
		case <-ticker.C:
		}
		var orders []*state.GiveUp
		l.store.Read(func(view store.View) {
			silences = countSilence(view, silences)
			for name, silence := range silences {
				orders = append(orders, l.overdue(view, name, silence.counted, led >= returnTime || l.nodes.hasHeard(name))...)
			}
		})
		for _, order := range orders {
			l.Log.Warn("giving up runs", "node", order.Node, "runs", len(order.Runs), "reason", order.Reason, "error", l.order(&state.Command{GiveUp: order}))
		}
	}
}

// countSilence adds a second for each node that is down with jobs. When all of
// several nodes are, the fault is likely the server's, and nothing counts.
func countSilence(view store.View, earlier map[string]silence) map[string]silence {
	silences := map[string]silence{}
	cutOff := len(view.Hosts()) > 1
	for _, host := range view.Hosts() {
		if cutOff = cutOff && !host.Up; !host.Up && host.Busy() {
			entry := earlier[host.Name]
			if entry.since != host.StateChanged {
				entry = silence{since: host.StateChanged}
			} else {
				entry.counted += pbs.Second
			}
			silences[host.Name] = entry
		}
	}
	if cutOff {
		return nil
	}
	return silences
}

// overdue returns the orders that a node's silence calls for. The site's timer
// applies only to a node that has had the chance to find this leader.
func (l *leader) overdue(view store.View, node string, silent pbs.Duration, hadChance bool) (orders []*state.GiveUp) {
	timer := view.Config().Server.NodeFailRequeue
	byTimer := &state.GiveUp{Node: node, Reason: fmt.Sprintf("node %s was silent for node_fail_requeue, %s", node, timer)}
	byWalltime := &state.GiveUp{Node: node, Reason: fmt.Sprintf("node %s stayed silent until the walltime was over", node)}
	needless := &state.GiveUp{Node: node, Reason: fmt.Sprintf("node %s fell silent", node)}
	condition := view.Host(node).Condition
	for _, job := range view.Host(node).Jobs() {
		switch longest, bounded := longestLeft(job, node, l.usage.on(job.Run, node)); {
		case !job.Run.GoesOn(node):
		case silent >= returnTime && (job.Run.Harmless() || job.Run.Leaves(node) || l.nodes.withholds(job.Run)):
			needless.Runs = append(needless.Runs, job.Run.ID)
		case timer > 0 && silent >= timer && hadChance:
			byTimer.Runs = append(byTimer.Runs, job.Run.ID)
		case bounded && !condition.Harvested && silent >= longest+condition.Prologue+view.KillDelay(job)+returnTime:
			byWalltime.Runs = append(byWalltime.Runs, job.Run.ID)
		}
	}
	for _, order := range []*state.GiveUp{needless, byTimer, byWalltime} {
		if order.Runs != nil {
			orders = append(orders, order)
		}
	}
	return orders
}

// longestLeft is how long a run can go on after its node has fallen silent. One
// that was never seen to start may still have had all its setting up to do.
func longestLeft(job *pbs.Job, node string, seen pbs.Usage) (left pbs.Duration, bounded bool) {
	walltime := walltimeOn(job, node)
	if left = walltime - seen.Walltime; seen.Session == 0 {
		left += max(walltime, leastSetUp)
	}
	return max(left, 0), walltime > 0 && job.State == pbs.Running
}
