package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// session upgrades a request to a daemon's session and runs it. It ends with
// the term or the request, and what has been sent gets a moment to leave.
func session[Out, In any](l *leader, w http.ResponseWriter, r *http.Request, run func(*api.Stream[Out, In])) error {
	if err := l.begin(); err != nil {
		return err
	}
	defer l.work.Done()
	stream, err := api.AcceptSession[Out, In](w, r)
	if err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	end := func() {
		defer time.AfterFunc(shortPause, stream.Close).Stop()
		stream.Flush()
		stream.Close()
	}
	defer end()
	defer context.AfterFunc(l.running, end)()
	defer context.AfterFunc(r.Context(), end)()
	run(stream)
	return nil
}

func (l *leader) serveNode(w http.ResponseWriter, r *http.Request, host *pbs.Member, holder trust.Holder) error {
	return session(l, w, r, func(stream *nodeStream) {
		ctx, cancel := context.WithCancel(l.running)
		defer cancel()
		go l.keepInformed(ctx, stream, holder)
		defer l.errands.enlist(host.Name, stream)()
		var message api.FromNode
		var err error
		// A login node sends only heartbeats and the outcomes of errands; anything else means nothing.
		for err == nil && (message.Hello == nil || host.Role != pbs.ComputeHost) {
			message, err = stream.Receive()
			l.errands.answered(host.Name, message.Errand)
		}
		if err != nil {
			return
		}
		session := &nodeSession{
			nodeStream: stream, name: host.Name, hello: message.Hello,
			withheld: map[pbs.RunID]bool{}, deliveries: map[string]chan<- string{}, ended: make(chan struct{}),
		}
		if err := l.attendNode(session, message); l.running.Err() == nil {
			l.Log.Warn("node session ended", "node", host.Name, "error", err)
		}
	})
}

// keepInformed tells a node of the servers, and renews its certificate in time.
func (l *leader) keepInformed(ctx context.Context, stream *nodeStream, holder trust.Holder) {
	var told []string
	for ctx.Err() == nil {
		var lifetime time.Duration
		var news <-chan struct{}
		l.store.Read(func(view store.View) {
			lifetime, news = view.Config().Server.CertificateLifetime.Std(), l.visitors.alerted()
			if servers := view.Roster().Addresses(); !slices.Equal(servers, told) {
				stream.Send(api.ToNode{Welcome: &api.Welcome{Epoch: l.store.Epoch(), Term: l.term, Servers: servers}})
				told = servers
			}
		})
		select {
		case <-ctx.Done():
		case <-news:
		case <-time.After(time.Until(holder.RenewalDue(lifetime))):
			certificate, err := l.authority.Issue(holder.Name, holder.Role, holder.Key, lifetime)
			if err != nil {
				l.Log.Error("cannot renew a certificate", "node", holder.Name, "error", err)
				return
			}
			stream.Send(api.ToNode{Certificate: certificate})
			holder.Issued, holder.Expires = time.Now(), time.Now().Add(lifetime)
		}
	}
}

func (l *leader) attendNode(session *nodeSession, message api.FromNode) (err error) {
	if err := l.nodes.claim(session); err != nil {
		return err
	}
	defer l.nodes.release(session)
	if err := l.order(&state.Command{NodeUp: l.nodeUp(session)}); err != nil {
		return err
	}
	l.store.Read(func(view store.View) { l.nodes.reconcile(view, session) })
	l.Log.Info("node connected", "node", session.name, "runs", len(session.hello.Runs))

	const resultBacklog = 1024
	results, committed := make(chan []pbs.Result, resultBacklog), make(chan error)
	go func() { committed <- l.commitResults(session, results) }()
	for ; err == nil; message, err = session.Receive() {
		l.errands.answered(session.name, message.Errand)
		if len(message.Results) > 0 {
			results <- message.Results
		}
		if len(message.Samples) > 0 {
			l.takeSamples(session.name, message.Samples)
		}
		if said := message.Condition; said != nil && l.order(&state.Command{Condition: &state.NodeCondition{Name: session.name, Condition: clipped(*said)}}) != nil {
			// The next session's Hello repeats it.
			session.Close()
		}
		if len(message.Checkpoints) > 0 {
			l.takeCheckpoints(session, message.Checkpoints)
		}
		if message.Delivered != nil {
			l.nodes.delivered(session, message.Delivered)
		}
	}
	close(results)
	err = errors.Join(err, <-committed)
	// A hand-over that is refused or fails leaves this server the leader.
	for l.order(&state.Command{NodeDown: &state.NodeDown{Name: session.name}}) != nil && l.breathe() {
		continue
	}
	return err
}

func clipped(condition pbs.Condition) pbs.Condition {
	for _, text := range []*string{&condition.Containment, &condition.Unhealthy, &condition.InUse, &condition.Processor.Model} {
		*text = clip(*text, keptNoteBytes)
	}
	condition.Load, condition.Processor.Score = min(max(condition.Load, 0), 10_000), min(max(condition.Processor.Score, 0), 1<<40)
	return condition
}

// nodeUp puts in the log only those of a node's runs that the state machine needs.
func (l *leader) nodeUp(session *nodeSession) *state.NodeUp {
	hello := session.hello
	up := &state.NodeUp{Name: session.name, Mom: hello.Host, Journal: hello.Journal, Resources: hello.Resources, Condition: clipped(hello.Condition)}
	l.store.Read(func(view store.View) {
		host := view.Host(session.name)
		for _, run := range hello.Runs {
			if run.ID < view.Roster().Gap.Fresh {
				up.Earlier = append(up.Earlier, run)
			}
			if host != nil && host.Journal != hello.Journal {
				up.Salvaged = append(up.Salvaged, run.ID)
			}
		}
	})
	return up
}

// commitResults puts the results that arrive during one commit into the next.
// After a failure it ends the session, so that the node sends them again.
func (l *leader) commitResults(session *nodeSession, results <-chan []pbs.Result) (err error) {
	for batch := range results {
		for range len(results) {
			batch = append(batch, <-results...)
		}
		if err != nil {
			continue
		}
		err = l.commitReport(session.name, batch)
		if err != nil && l.running.Err() == nil {
			session.Close()
		}
	}
	return err
}

func (l *leader) takeSamples(node string, samples []pbs.Sample) {
	l.store.Read(func(view store.View) {
		var measured []pbs.Sample
		for _, sample := range samples {
			if job := view.JobOf(sample.Run); job != nil && job.Run.GoesOn(node) {
				if l.usage.record(job.Run, node, sample.Usage); node == job.Run.Node() {
					measured = append(measured, l.usage.forScheduler(sample.Run))
					l.trade.sampled(job.Guest, pbs.Sample{Run: sample.Run, Usage: l.usage.of(job.Run)})
				} else {
					l.nodes.sampled(view, job)
				}
			}
		}
		l.scheduler.measure(measured)
	})
}
