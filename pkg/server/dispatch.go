package server

import (
	"fmt"
	"slices"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

type nodeStream = api.Stream[api.ToNode, api.FromNode]

// The problems of a delivery that are not the node's answer.
const (
	problemDown   = "it is down"
	problemLost   = "the connection was lost"
	problemSilent = "it did not answer"
)

// nodeSession is one pbsmom's connection.
type nodeSession struct {
	*nodeStream
	name  string
	hello *api.Hello
	// strays are the runs that go on though no job is known for them.
	strays []pbs.NotedRun
	// withheld are the runs whose script waits for their other nodes.
	withheld map[pbs.RunID]bool
	// reconciled is true once the node has been told all that it missed. From
	// then on it is told each change.
	reconciled bool
	deliveries map[string]chan<- string
	ended      chan struct{}
}

// nodeSessions keeps the nodes doing what the state says. Package api states
// the rules that make each run start once.
type nodeSessions struct {
	usage *usageTable

	mu     sync.Mutex
	byName map[string]*nodeSession
	// heard has the nodes that have had a session in this term.
	heard map[string]bool
	// The subjobs of an array come one after another with the same content.
	script, environment state.Content
}

// claim makes a session the node's only one, after the end of any before it.
func (n *nodeSessions) claim(session *nodeSession) error {
	for {
		n.mu.Lock()
		earlier := n.byName[session.name]
		if earlier == nil {
			if n.byName == nil {
				n.byName, n.heard = map[string]*nodeSession{}, map[string]bool{}
			}
			n.byName[session.name], n.heard[session.name] = session, true
		}
		n.mu.Unlock()
		if earlier == nil {
			return nil
		}
		if earlier.hello.Journal != session.hello.Journal || earlier.hello.Boot != session.hello.Boot {
			return fmt.Errorf("another pbsmom, on %s, is connected under this name: give each its own", earlier.hello.Host)
		}
		earlier.Close()
		<-earlier.ended
	}
}

func (n *nodeSessions) hasHeard(node string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.heard[node]
}

func (n *nodeSessions) release(session *nodeSession) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byName, session.name)
	for _, answer := range session.deliveries {
		answer <- problemLost
	}
	close(session.ended)
}

// reconcile brings a node that has just connected up to date. Suspensions and
// the ends of superseded runs come before the starts that need their room.
func (n *nodeSessions) reconcile(view store.View, session *nodeSession) {
	n.mu.Lock()
	defer n.mu.Unlock()
	host := view.Host(session.name)
	if host == nil {
		return
	}
	known := map[pbs.RunID]bool{}
	var superseded []pbs.RunID
	for _, run := range session.hello.Runs {
		switch job := view.JobOf(run.ID); {
		case job != nil && slices.Contains(job.Run.Hosts(), host.Name):
			known[run.ID] = true
			session.Send(api.ToNode{Control: controlOf(view, job, host.Name)})
		case !host.HasStray(run.ID):
			superseded = append(superseded, run.ID)
		}
	}
	if superseded != nil {
		session.Send(api.ToNode{Forget: superseded})
	}
	session.strays = host.Strays
	for _, job := range host.Jobs() {
		if !known[job.Run.ID] && job.Run.GoesOn(host.Name) {
			n.start(view, session, job)
		}
	}
	session.reconciled = true
}

func (n *nodeSessions) follow(view store.View, changes *state.Changes) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, change := range changes.Jobs {
		holder := change.New
		if change.Old != nil && change.Old.State.Active() {
			holder = change.Old
		} else if !holder.State.Active() {
			continue
		}
		for _, node := range holder.Run.Hosts() {
			if session := n.reconciled(node); session != nil {
				n.tell(view, session, change)
			}
		}
	}
	for _, change := range changes.Nodes {
		if session := n.reconciled(change.Name); session != nil && change.Node != nil {
			for _, stray := range session.strays {
				if !change.Node.HasStray(stray.ID) && view.JobOf(stray.ID) == nil {
					session.Send(api.ToNode{Forget: []pbs.RunID{stray.ID}})
				}
			}
			session.strays = change.Node.Strays
		}
	}
}

func (n *nodeSessions) reconciled(node string) *nodeSession {
	if session := n.byName[node]; session != nil && session.reconciled {
		return session
	}
	return nil
}

// tell passes a change on to one of the job's nodes.
func (n *nodeSessions) tell(view store.View, session *nodeSession, change state.JobChange) {
	switch old, job, node := change.Old, change.New, session.name; {
	case endsRun(change), job.Run.Released(node):
		delete(session.withheld, old.Run.ID)
		session.Send(api.ToNode{Forget: []pbs.RunID{old.Run.ID}})
	case !job.Run.GoesOn(node):
	case old == nil || !old.State.Active() || session.withheld[job.Run.ID]:
		n.start(view, session, job)
	case *controlOf(view, old, node) != *controlOf(view, job, node):
		session.Send(api.ToNode{Control: controlOf(view, job, node)})
	}
}

// start orders a node's part of a run. The script waits until all the other
// nodes have been seen to run theirs, so a job starts on all of them or on none.
func (n *nodeSessions) start(view store.View, session *nodeSession, job *pbs.Job) {
	run := job.Run
	switch {
	case run.ID < view.Roster().Gap.Fresh:
		// It has been adopted after a restore, and so was started long ago.
	case session.name == run.Node() && !run.Ending() && !n.usage.sistersStarted(run):
		session.withheld[run.ID] = true
	default:
		delete(session.withheld, run.ID)
		session.Send(api.ToNode{Start: n.startOf(view, job, session.name)})
	}
}

// sampled starts the script of a job that waited for the node that has reported.
func (n *nodeSessions) sampled(view store.View, job *pbs.Job) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if session := n.reconciled(job.Run.Node()); session != nil && session.withheld[job.Run.ID] {
		n.start(view, session, job)
	}
}

// withholds reports whether a run's script has certainly not been started.
func (n *nodeSessions) withholds(run *pbs.Run) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	session := n.reconciled(run.Node())
	return session != nil && session.withheld[run.ID]
}

func controlOf(view store.View, job *pbs.Job, node string) *api.Control {
	run := job.Run
	control := &api.Control{
		Run:       run.ID,
		Suspended: job.State == pbs.Suspended,
		Walltime:  walltimeOn(job, node),
		CPUTime:   pbs.Duration(job.Spec.Request.List.N(pbs.ResCPUTime)),
		KillDelay: view.KillDelay(job),
		Stop:      run.Ending() || run.Leaves(node),
		Why:       whyStopped(run),
	}
	if node == run.Node() {
		control.Checkpoint = run.Checkpoints.Wanted
	}
	if run.Stop == nil && run.Parts != nil && run.Parts.First != nil || job.Sending() && node != run.Node() {
		// What is left of a job whose script has ended is killed at once.
		control.Stop, control.KillDelay = true, 0
	}
	return control
}

func whyStopped(run *pbs.Run) string {
	switch stop := run.Stop; {
	case stop != nil && stop.By != "" && stop.Requeue:
		return "requeued by " + stop.By
	case stop != nil && stop.By != "":
		return "deleted by " + stop.By
	case run.Parts == nil || run.Parts.Failure == nil:
		return ""
	case run.Parts.Failure.Breach != nil:
		return run.Parts.Failure.Breach.Message
	}
	return run.Parts.Failure.Reason
}

// sharesMachine reports whether two of a run's nodes have one host name.
func sharesMachine(view store.View, run *pbs.Run) bool {
	nodes := run.Hosts()
	if len(nodes) == 1 {
		return false
	}
	machines := map[string]bool{}
	for _, node := range nodes {
		if host := view.Host(node); host != nil {
			if machines[host.Mom] {
				return true
			}
			machines[host.Mom] = true
		}
	}
	return false
}

// walltimeOn is the limit that a node enforces. The first node ends a job in
// time. The others start before it, and need a limit only in case they are cut off.
func walltimeOn(job *pbs.Job, node string) pbs.Duration {
	walltime := job.Spec.Request.Walltime()
	if walltime == 0 || node == job.Run.Node() {
		return walltime
	}
	return 2*walltime + 10*pbs.Minute
}

// startOf needs the lock.
func (n *nodeSessions) startOf(view store.View, job *pbs.Job, node string) *api.Start {
	content := func(latest *state.Content, digest pbs.Digest) []byte {
		if latest.Digest != digest {
			*latest = state.Content{Digest: digest, Bytes: view.Content(digest)}
		}
		return latest.Bytes
	}
	start := &api.Start{Server: view.Config().Name, Job: job, Environment: content(&n.environment, job.Spec.Environment), Control: *controlOf(view, job, node)}
	if node == job.Run.Node() {
		start.Script, start.SharesMachine = content(&n.script, job.Spec.Script), sharesMachine(view, job.Run)
	}
	return start
}

// deliver sends a signal or message. The channel gives the problem, or "".
func (n *nodeSessions) deliver(node string, delivery *api.Delivery) <-chan string {
	n.mu.Lock()
	defer n.mu.Unlock()
	answer := make(chan string, 1)
	if session := n.byName[node]; session == nil || !session.reconciled {
		answer <- problemDown
	} else {
		session.deliveries[delivery.ID] = answer
		session.Send(api.ToNode{Delivery: delivery})
	}
	return answer
}

func (n *nodeSessions) delivered(session *nodeSession, outcome *api.Delivered) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if answer := session.deliveries[outcome.ID]; answer != nil {
		answer <- outcome.Problem
		delete(session.deliveries, outcome.ID)
	}
}

func (n *nodeSessions) broadcast(message api.ToNode) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, session := range n.byName {
		session.Send(message)
	}
}
