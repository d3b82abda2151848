package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// session upgrades a call to a daemon's session and runs it. When the server
// stops, what has been sent gets a moment to leave.
func session[Out, In any](s *server, c *call, run func(*api.Stream[Out, In])) error {
	s.work.Add(1)
	defer s.work.Done()
	stream, err := api.AcceptSession[Out, In](c.w, c.Request)
	if err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	defer stream.Close()
	defer context.AfterFunc(s.running, func() {
		defer time.AfterFunc(time.Second, stream.Close).Stop()
		stream.Flush()
		stream.Close()
	})()
	run(stream)
	if s.running.Err() != nil {
		stream.Flush()
	}
	return nil
}

func (s *server) serveNode(c *call) error {
	return session(s, c, func(stream *nodeStream) {
		first, err := stream.Receive()
		if err != nil || first.Hello == nil {
			return
		}
		session := &nodeSession{nodeStream: stream, hello: first.Hello, deliveries: map[string]chan<- string{}, ended: make(chan struct{})}
		if err = pbs.CheckHostName(first.Hello.Node); err == nil {
			err = s.attendNode(session, first)
		}
		if s.running.Err() == nil {
			s.Log.Warn("node session ended", "node", first.Hello.Node, "error", err)
		}
	})
}

func (s *server) attendNode(session *nodeSession, message api.FromNode) (err error) {
	if err := s.nodes.claim(session); err != nil {
		return err
	}
	defer s.nodes.release(session)
	hello := session.hello
	up := &state.NodeUp{Name: hello.Node, Mom: hello.Host, Journal: hello.Journal, Resources: hello.Resources}
	if _, err := s.apply(s.running, &state.Command{NodeUp: up}); err != nil {
		return err
	}
	s.store.Read(func(view store.View) { s.nodes.reconcile(view, session) })
	s.Log.Info("node connected", "node", hello.Node, "runs", len(hello.Runs))

	const resultBacklog = 1024
	results, committed := make(chan []pbs.Result, resultBacklog), make(chan error)
	go func() { committed <- s.commitResults(session, results) }()
	for ; err == nil; message, err = session.Receive() {
		if len(message.Results) > 0 {
			results <- message.Results
		}
		if len(message.Samples) > 0 {
			s.takeSamples(hello.Node, message.Samples)
		}
		if message.Delivered != nil {
			s.nodes.delivered(session, message.Delivered)
		}
	}
	close(results)
	err = errors.Join(err, <-committed)
	_, downErr := s.apply(s.running, &state.Command{NodeDown: &state.NodeDown{Name: hello.Node}})
	return errors.Join(err, downErr)
}

// commitResults puts the results that arrive during one commit into the next.
// After a failure it ends the session, so that the node sends them again.
func (s *server) commitResults(session *nodeSession, results <-chan []pbs.Result) (err error) {
	for batch := range results {
		for range len(results) {
			batch = append(batch, <-results...)
		}
		if err != nil {
			continue
		}
		_, err = s.apply(s.running, &state.Command{Report: &state.Report{Node: session.hello.Node, Results: batch}})
		if err != nil && s.running.Err() == nil {
			session.Close()
		}
	}
	return err
}

func (s *server) takeSamples(node string, samples []pbs.Sample) {
	s.store.Read(func(view store.View) {
		samples = slices.DeleteFunc(samples, func(sample pbs.Sample) bool {
			job := view.JobOf(sample.Run)
			return job == nil || job.Run.Node() != node
		})
		s.usage.record(samples)
		s.scheduler.measure(samples)
	})
}
