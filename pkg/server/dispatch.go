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

// nodeSession is one pbsmom's connection.
type nodeSession struct {
	*nodeStream
	name  string
	hello *api.Hello
	// strays are the runs that go on though no job is known for them.
	strays []pbs.RunID
	// reconciled is true once the node has been told all that it missed. From
	// then on it is told each change.
	reconciled bool
	deliveries map[string]chan<- string
	ended      chan struct{}
}

// nodeSessions keeps the nodes doing what the state says. Package api states
// the rules that make each run start once.
type nodeSessions struct {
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
		answer <- "the connection was lost"
	}
	close(session.ended)
}

// reconcile brings a node that has just connected up to date. Suspensions and
// the ends of superseded runs come before the starts that need their room.
func (n *nodeSessions) reconcile(view store.View, session *nodeSession) {
	n.mu.Lock()
	defer n.mu.Unlock()
	name := session.name
	known := map[pbs.RunID]bool{}
	var superseded []pbs.RunID
	host := view.Host(name)
	if host == nil {
		return
	}
	session.strays = host.Strays
	for _, run := range session.hello.Runs {
		switch job := view.JobOf(run.ID); {
		case job != nil && job.Run.Node() == name:
			known[run.ID] = true
			session.Send(api.ToNode{Control: controlOf(view, job)})
		case !slices.Contains(host.Strays, run.ID):
			superseded = append(superseded, run.ID)
		}
	}
	if superseded != nil {
		session.Send(api.ToNode{Forget: superseded})
	}
	for _, job := range host.Jobs() {
		if job.Run.Node() == name && !known[job.Run.ID] {
			session.Send(n.startOf(view, job))
		}
	}
	session.reconciled = true
}

func (n *nodeSessions) follow(view store.View, changes *state.Changes) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, change := range changes.Jobs {
		old, job := change.Old, change.New
		switch {
		case endsRun(change):
			if session := n.sessionOf(old); session != nil {
				session.Send(api.ToNode{Forget: []pbs.RunID{old.Run.ID}})
			}
		case !job.State.Active() || n.sessionOf(job) == nil:
		case old == nil || !old.State.Active():
			n.sessionOf(job).Send(n.startOf(view, job))
		case *controlOf(view, old) != *controlOf(view, job):
			n.sessionOf(job).Send(api.ToNode{Control: controlOf(view, job)})
		}
	}
}

func (n *nodeSessions) sessionOf(job *pbs.Job) *nodeSession {
	if session := n.byName[job.Run.Node()]; session != nil && session.reconciled {
		return session
	}
	return nil
}

func controlOf(view store.View, job *pbs.Job) *api.Control {
	request := job.Spec.Request
	return &api.Control{
		Run:       job.Run.ID,
		Suspended: job.State == pbs.Suspended,
		Walltime:  request.Walltime(),
		CPUTime:   pbs.Duration(request.List.N(pbs.ResCPUTime)),
		KillDelay: view.KillDelay(job),
		Stop:      job.Run.Stop != nil,
	}
}

func (n *nodeSessions) startOf(view store.View, job *pbs.Job) api.ToNode {
	content := func(latest *state.Content, digest pbs.Digest) []byte {
		if latest.Digest != digest {
			*latest = state.Content{Digest: digest, Bytes: view.Content(digest)}
		}
		return latest.Bytes
	}
	return api.ToNode{Start: &api.Start{
		Server:      view.Config().Name,
		Job:         job,
		Script:      content(&n.script, job.Spec.Script),
		Environment: content(&n.environment, job.Spec.Environment),
		Control:     *controlOf(view, job),
	}}
}

// deliver sends a signal or message. The channel gives the problem, or "".
func (n *nodeSessions) deliver(node string, delivery *api.Delivery) <-chan string {
	n.mu.Lock()
	defer n.mu.Unlock()
	answer := make(chan string, 1)
	if session := n.byName[node]; session == nil || !session.reconciled {
		answer <- "it is down"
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
