package store

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"

	"github.com/peerbatch/peerbatch/pkg/link"
)

// network is raft's way to the other servers, over connections that the server
// has authenticated.
type network struct {
	store    *Store
	accepted chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

func newNetwork(s *Store) *network {
	n := &network{store: s, accepted: make(chan net.Conn)}
	n.open, n.close = context.WithCancel(context.Background())
	return n
}

// ServeRaft hands raft a connection from another server.
func (s *Store) ServeRaft(conn net.Conn) {
	select {
	case s.network.accepted <- conn:
	case <-s.network.open.Done():
		_ = conn.Close() // the other server dials again
	}
}

func (n *network) Accept() (net.Conn, error) {
	select {
	case conn := <-n.accepted:
		return conn, nil
	case <-n.open.Done():
		return nil, net.ErrClosed
	}
}

func (n *network) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(n.open, timeout)
	defer cancel()
	select {
	case <-n.store.started:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := n.store.options.Dial(ctx, string(address), n.store.keyAt(address), n.store.epoch)
	if err != nil {
		return nil, err
	}
	// Raft's shutdown waits for calls under way, even to a server that is frozen.
	return link.Until(n.open, conn), nil
}

func (n *network) Close() error {
	n.close()
	return nil
}

func (n *network) Addr() net.Addr { return advertised(n.store.options.Self.Address) }

type advertised string

func (a advertised) Network() string { return "tcp" }
func (a advertised) String() string  { return string(a) }

// insistent repeats a failed AppendEntries at a steady pace. Raft would back
// off to ten seconds, for which a server that has come back would be no help.
type insistent struct {
	*raft.NetworkTransport
	store *Store
}

const retryInterval = 100 * time.Millisecond

func (t insistent) AppendEntries(id raft.ServerID, address raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	for {
		err := t.NetworkTransport.AppendEntries(id, address, request, response)
		if err == nil {
			return nil
		}
		select {
		case <-time.After(retryInterval):
		case <-t.store.network.open.Done():
			return err
		}
		<-t.store.started
		if standing := t.store.Standing(); !standing.Leads || standing.Term != request.Term || t.store.seat(id).Address != address {
			return err
		}
	}
}
