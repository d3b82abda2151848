package mom

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// uplink carries the supervisor's reports to the server.
type uplink struct {
	mu     sync.Mutex
	server *session
	// held are the results that wait for the server to come up.
	held []pbs.Result
}

func (u *uplink) send(message api.FromNode) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.server == nil {
		u.held = append(u.held, message.Results...)
	} else if message.Samples == nil || u.server.Backlog() < supervisor.SampleBacklog {
		u.server.Send(message)
	}
}

func (u *uplink) open(server *session, hello api.Hello) {
	u.mu.Lock()
	defer u.mu.Unlock()
	server.Send(api.FromNode{Hello: &hello})
	if u.held != nil {
		server.Send(api.FromNode{Results: u.held})
	}
	u.server, u.held = server, nil
}

// serve holds one session with the server. It returns nil when the server or
// the supervisor is lost.
func (a *agent) serve(ctx context.Context, at *attachment) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a.condition.fromSupervisor(at.hello.Condition)
	a.yielder.follow(at)
	var up uplink
	go func() {
		defer cancel()
		for report, err := at.stream.Receive(); err == nil; report, err = at.stream.Receive() {
			if report.Condition != nil {
				a.condition.fromSupervisor(*report.Condition)
				report.Condition = nil
			}
			up.send(report.FromNode)
		}
	}()
	var server *session
	select {
	case server = <-a.servers.arrived:
	case <-ctx.Done():
		return nil
	}
	defer server.end()
	defer context.AfterFunc(ctx, server.end)()
	hello := at.hello
	hello.Host, hello.Resources = a.node.Host, a.resources
	a.condition.open(&up, server, hello)
	slog.Info("connected to the server", "runs", len(hello.Runs))

	orders := newDispatcher(a.prepare, func(order supervisor.Order) { at.stream.Send(order) })
	for {
		message, err := a.servers.receive(server)
		if err != nil {
			if ctx.Err() == nil {
				slog.Warn("lost the server", "error", err)
			}
			return nil
		}
		orders.dispatch(message)
		if message.Shutdown {
			orders.wait()
			at.stream.Flush()
			return errShutdown
		}
	}
}

// attendOnly holds the sessions of a login node, which gets no orders for jobs.
func (a *agent) attendOnly(ctx context.Context) {
	for {
		select {
		case server := <-a.servers.arrived:
			for err := error(nil); err == nil; {
				_, err = a.servers.receive(server)
			}
			server.end()
		case <-ctx.Done():
			return
		}
	}
}

// prepare waits for the user to be looked up.
func (a *agent) prepare(start *api.Start) *supervisor.Start {
	order := &supervisor.Start{Control: start.Control}
	user := start.Job.Spec.User()
	switch account, err := a.accounts.ByName(user); {
	case errors.Is(err, trust.ErrNoAccount):
		order.Failure = launch.Failf(pbs.ExitBadUser, "node %s has no user %s: create the account there", a.node.Name, user)
	case err != nil:
		order.Failure = launch.Failf(pbs.ExitRetry, "node %s cannot look up %v", a.node.Name, err)
		order.Failure.Personal = true
	default:
		order.Plan, order.Failure = a.node.Plan(start, account)
	}
	return order
}
