package mom

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/files/porter"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	shortestRedial = 5 * time.Millisecond
	longestRedial  = time.Second
	// refusedRedial spares a server the handshakes of a node that it has shut out.
	refusedRedial = 5 * time.Second
)

// session is the node's connection to a leader.
type session struct {
	*api.Stream[api.FromNode, api.ToNode]
	welcome api.Welcome
	// live ends with the session, and end ends it.
	live context.Context
	end  context.CancelFunc
}

// servers keeps a request for a session waiting at every server, and follows
// whichever leads.
type servers struct {
	dir        string
	identity   *trust.Identity
	configured []string
	relay      *link.Relay
	porter     porter.Porter
	// arrived has the latest session until the agent takes it.
	arrived chan *session

	mu      sync.Mutex
	running context.Context
	known   link.Known
	calls   map[string]context.CancelFunc
	current *session
	// problem is the latest reason why there is no session.
	problem error
}

func newServers(dir string, identity *trust.Identity, configured []string) (*servers, error) {
	known, err := link.LoadKnown(dir)
	return &servers{
		dir: dir, identity: identity, configured: configured, known: known,
		relay: link.NewRelay(identity.ClientConfig()), arrived: make(chan *session, 1), calls: map[string]context.CancelFunc{},
	}, err
}

func (s *servers) start(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = ctx
	s.callAll()
}

// callAll needs the lock.
func (s *servers) callAll() {
	wanted := slices.Concat(s.configured, s.known.Servers)
	for address, hangUp := range s.calls {
		if !slices.Contains(wanted, address) {
			hangUp()
			delete(s.calls, address)
		}
	}
	for _, address := range wanted {
		if s.calls[address] == nil {
			var ctx context.Context
			ctx, s.calls[address] = context.WithCancel(s.running)
			go s.keepCalling(ctx, address)
		}
	}
}

func (s *servers) keepCalling(ctx context.Context, address string) {
	logged := ""
	for wait := shortestRedial; ctx.Err() == nil; wait = min(2*wait, longestRedial) {
		began := time.Now()
		err := s.call(ctx, address)
		if time.Since(began) > longestRedial {
			wait = shortestRedial
		}
		if _, refused := errors.AsType[*pbs.Error](err); refused {
			wait = refusedRedial
		}
		if err == nil {
			// The server was there, however soon the session ended.
			logged, wait = "", min(wait, longestPause)
		} else if err = cmp.Or(s.identity.CheckExpiry(), err); ctx.Err() == nil {
			s.complain(err)
			if wait >= longestRedial && err.Error() != logged {
				logged = err.Error()
				slog.Warn("no session", "server", address, "error", err)
			}
		}
		// Chance keeps a cluster's nodes from all calling at once.
		pause(ctx, wait/2+rand.N(wait/2))
	}
}

func (s *servers) complain(problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.problem = problem
}

// call waits until that server leads, and then until the node's session ends.
func (s *servers) call(ctx context.Context, address string) error {
	stream, err := api.OpenSession[api.FromNode, api.ToNode](ctx, link.Client(address, s.identity.ClientConfig()), api.PathNode)
	if err != nil {
		return err
	}
	defer stream.Close()
	offered := &session{Stream: stream}
	offered.live, offered.end = context.WithCancel(ctx)
	defer offered.end()
	context.AfterFunc(offered.live, stream.Close)
	first, err := stream.Receive()
	if err != nil || first.Welcome == nil {
		return fmt.Errorf("%s sent no welcome: %w", address, err)
	}
	offered.welcome = *first.Welcome
	followed, err := s.choose(offered, address)
	if err != nil {
		return err
	}
	if followed != offered {
		offered.end()
	}
	<-followed.live.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == followed {
		s.current, s.problem = nil, nil
		s.relay.Follow("")
	}
	return nil
}

// choose returns the session to follow: the offered one, unless it is with
// the present leader. One from an earlier leader is refused.
func (s *servers) choose(offered *session, address string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	welcome := offered.welcome
	if welcome.Epoch < s.known.Epoch {
		return nil, pbs.ErrUnauthorized.Because("the server at %s is from before the cluster was restored: stop it", address)
	}
	if s.current != nil {
		switch present := s.current.welcome; {
		case s.current.live.Err() != nil || welcome.Epoch != present.Epoch:
		case welcome.Term == present.Term:
			// It is the same server, by another address.
			return s.current, nil
		case welcome.Term < present.Term:
			// It must be called again soon: it may be the next to lead, and a
			// leader that has frozen does not end its session.
			return nil, fmt.Errorf("the server at %s has not yet noticed that it no longer leads", address)
		}
		s.current.end()
	}
	s.current = offered
	s.learn(welcome)
	s.relay.Follow(address)
	select {
	case <-s.arrived:
	default:
	}
	s.arrived <- offered
	slog.Info("following a leader", "server", address, "term", welcome.Term)
	return offered, nil
}

// learn needs the lock.
func (s *servers) learn(welcome api.Welcome) {
	if welcome.Epoch == s.known.Epoch && slices.Equal(welcome.Servers, s.known.Servers) {
		return
	}
	s.known.Epoch, s.known.Servers = welcome.Epoch, welcome.Servers
	if err := s.known.Save(s.dir); err != nil {
		slog.Error("cannot save the list of servers", "error", err)
	}
	s.callAll()
}

// receive returns the leader's next message, having acted on what concerns the
// host and not its jobs.
func (s *servers) receive(from *session) (api.ToNode, error) {
	message, err := from.Receive()
	if errand := message.Errand; errand != nil {
		go func() { from.Send(api.FromNode{Errand: s.porter.Start(errand)}) }()
	}
	if message.Certificate != nil {
		if err := s.identity.Renew(message.Certificate); err != nil {
			slog.Error("cannot save the renewed certificate", "error", err)
		}
	}
	if message.Welcome != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.current == from {
			s.learn(*message.Welcome)
		}
	}
	return message, err
}

// noLeader tells a command why it cannot be passed on.
func (s *servers) noLeader() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if refusal, ok := errors.AsType[*pbs.Error](s.problem); ok {
		return refusal
	}
	const text = "no server leads: more than half of the servers must be running, and reach each other"
	if s.problem != nil {
		return link.TurnAway("%s (%v)", text, s.problem)
	}
	return link.TurnAway(text)
}
