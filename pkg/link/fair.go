package link

import (
	"net"
	"sync"
)

// The most connections that are open at once.
const (
	MostConnectionsPerUser = 2048
	MostConnectionsPerHost = 16384
)

// fairListener keeps one party from using up the daemon's file descriptors.
type fairListener[Party comparable] struct {
	net.Listener
	most    int
	partyOf func(net.Conn) (Party, error)
	// refusal is written to a connection that is one too many.
	refusal []byte

	mu   sync.Mutex
	open map[Party]int
}

// counted is a connection that knows whose it is.
type counted[Party comparable] struct {
	net.Conn
	party   Party
	release func()
}

func (c *counted[Party]) Close() error {
	c.release()
	return c.Conn.Close()
}

func (l *fairListener[Party]) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		party, err := l.partyOf(conn)
		if err == nil && l.count(party, +1) {
			return &counted[Party]{Conn: conn, party: party, release: sync.OnceFunc(func() { l.count(party, -1) })}, nil
		}
		// A new connection has room for these few bytes, so this does not block.
		_, _ = conn.Write(l.refusal)
		_ = conn.Close()
	}
}

// count reports whether the party stays within its limit.
func (l *fairListener[Party]) count(party Party, change int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[Party]int{}
	}
	if l.open[party]+change > l.most {
		return false
	}
	if l.open[party] += change; l.open[party] == 0 {
		delete(l.open, party)
	}
	return true
}
