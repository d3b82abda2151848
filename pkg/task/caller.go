package task

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/tunnel"
)

// returnTime is ample for an agent whose node is connected to come back.
const returnTime = 30 * time.Second

// ErrLost means that the agent went away before a task's end was known.
var ErrLost = errors.New("the connection to the job has ended")

// Session is a caller's connection to one agent.
type Session struct {
	session *yamux.Session
	// opening keeps the streams of one task together.
	opening sync.Mutex
}

// NewMeeting makes up a meeting.
func NewMeeting() api.Meeting { return api.Meeting(rand.Text()) }

// Over takes a tunnel to an agent.
func Over(conn *tunnel.Conn) (*Session, error) {
	session, err := yamux.Client(conn, patientConfig())
	return &Session{session: session}, err
}

// Enter has an agent started in a job, on one of its nodes or else the first.
// The session outlasts any outage of that node or of the servers, but not the job.
func Enter(ctx context.Context, client *api.Client, job pbs.Ref, node string) (*Session, error) {
	meeting := NewMeeting()
	admitted, err := client.AdmitGuest(ctx, api.Guest{Job: job, Node: node, Meeting: meeting, Patient: client.Patience > 0})
	if err != nil {
		return nil, err
	}
	return Over(tunnel.Open(ctx, client, tunnel.Options{Meeting: meeting, Side: api.Caller, GiveUp: func(alone time.Duration) bool {
		const between = 5 * time.Second
		return (alone == time.Second || alone%between == 0) && agentIsGone(ctx, client, job, admitted.Node, alone)
	}}))
}

// agentIsGone reports whether the job has left the node, or the agent has had
// time to come back and has not.
func agentIsGone(ctx context.Context, client *api.Client, job pbs.Ref, node string, alone time.Duration) bool {
	running := false
	err := client.Jobs(ctx, &api.Query{Jobs: []pbs.Ref{job}}, func(line api.Listed) error {
		if status := line.Job; status != nil && status.State.Active() && status.Run.GoesOn(node) {
			running = true
			if status.State == pbs.Suspended || status.Run.Resumed.Local().After(time.Now().Add(-returnTime)) {
				alone = 0
			}
		}
		return nil
	})
	if err != nil || !running || alone < returnTime {
		return err == nil && !running
	}
	nodes, _ := client.Nodes(ctx) // without an answer it is too soon to say
	return slices.ContainsFunc(nodes, func(status pbs.NodeStatus) bool {
		return status.Name == node && status.Up && time.Since(status.StateChanged.Local()) > returnTime
	})
}

// Close leaves tasks without a terminal running.
func (s *Session) Close() { _ = s.session.Close() } // there is nobody to tell

// Task is a program that runs in a job.
type Task struct {
	control, data, errors net.Conn
	ordering              sync.Mutex
	shown                 sync.WaitGroup
}

// Start starts a task. Its input may be nil.
func (s *Session) Start(request Request, input io.Reader, output, errorOutput io.Writer) (t *Task, err error) {
	t = new(Task)
	s.opening.Lock()
	defer s.opening.Unlock()
	for _, stream := range []*net.Conn{&t.control, &t.data, &t.errors} {
		if *stream, err = s.session.Open(); err != nil {
			return nil, ErrLost
		}
	}
	if json.NewEncoder(t.control).Encode(request) != nil {
		return nil, ErrLost
	}
	if input == nil {
		_ = t.data.Close() // Wait reports a broken session
	} else {
		go pass(t.data, input)
	}
	t.shown.Go(func() { t.show(output, t.data) })
	t.shown.Go(func() { t.show(errorOutput, t.errors) })
	return t, nil
}

// show treats a task whose output nobody takes as a pipe would.
func (t *Task) show(sink io.Writer, stream net.Conn) {
	if _, err := io.Copy(sink, stream); err != nil {
		t.Signal(syscall.SIGPIPE)
		_, _ = io.Copy(io.Discard, stream) // so that it can end
	}
}

func (t *Task) send(next order) {
	t.ordering.Lock()
	defer t.ordering.Unlock()
	_ = json.NewEncoder(t.control).Encode(next) // Wait reports a broken session
}

// Signal goes to the task's process group.
func (t *Task) Signal(signal syscall.Signal) { t.send(order{Signal: int(signal)}) }

// Resize is for a task with a terminal.
func (t *Task) Resize(size Size) { t.send(order{Resize: &size}) }

// Wait returns the task's exit status, once all its output has been written.
func (t *Task) Wait() (int, error) {
	var result end
	err := json.NewDecoder(t.control).Decode(&result)
	t.shown.Wait()
	_, _, _ = t.control.Close(), t.data.Close(), t.errors.Close()
	switch {
	case err != nil:
		return 0, ErrLost
	case result.Problem != "":
		return result.Status, errors.New(result.Problem)
	}
	return result.Status, nil
}
