package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	upgradeToken = "peerbatch"
	// HeartbeatInterval is how often a daemon sends something.
	HeartbeatInterval = 4 * time.Second
	// SilenceLimit is how long a session may be quiet before the server ends it.
	SilenceLimit = 15 * time.Second
)

// upgraded is a connection whose first bytes may be in a buffer.
type upgraded struct {
	net.Conn
	reader *bufio.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.reader.Read(p) }

// Upgrade turns a request into a connection of the caller's own. It tries once.
func (c *Client) Upgrade(ctx context.Context, path string, header http.Header) (net.Conn, error) {
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", upgradeToken)
	header.Set(ProtocolHeader, ProtocolRange())
	reply, err := c.exchange(ctx, call{method: http.MethodGet, path: path, header: header})
	if err != nil {
		return nil, err
	}
	reply.detach()
	return upgraded{reply.conn, reply.reader}, nil
}

// AcceptUpgrade is the server's side of Upgrade.
func AcceptUpgrade(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	if err := CheckProtocol(r.Header); err != nil {
		return nil, err
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+upgradeToken+"\r\n\r\n"); err != nil {
		_ = conn.Close() // the first read reports it
	}
	return upgraded{conn, buffered.Reader}, nil
}

// OpenSession starts a daemon's session with the server. It tries once. The
// session sends empty messages as heartbeats.
func OpenSession[Out, In any](ctx context.Context, c *Client, path string) (*Stream[Out, In], error) {
	conn, err := c.Upgrade(ctx, path, http.Header{})
	if err != nil {
		return nil, err
	}
	awake := &wakeful{Conn: conn, last: time.Now().Round(0)}
	stream := NewStream[Out, In](conn, awake)
	var beat func()
	beat = func() {
		var empty Out
		if awake.check(); stream.Send(empty) {
			time.AfterFunc(HeartbeatInterval, beat)
		}
	}
	time.AfterFunc(HeartbeatInterval, beat)
	return stream, nil
}

// AcceptSession is the server's side of OpenSession.
func AcceptSession[Out, In any](w http.ResponseWriter, r *http.Request) (*Stream[Out, In], error) {
	conn, err := AcceptUpgrade(w, r)
	if err != nil {
		return nil, err
	}
	return NewStream[Out, In](conn, impatient{conn}), nil
}

// impatient fails a read that gets nothing for SilenceLimit.
type impatient struct{ net.Conn }

func (i impatient) Read(p []byte) (int, error) {
	if err := i.SetReadDeadline(time.Now().Add(SilenceLimit)); err != nil {
		return 0, err
	}
	return i.Conn.Read(p)
}

// wakeful drops what arrived while this process was frozen for so long that
// the server has ended the session. An order in it may have been given up.
type wakeful struct {
	net.Conn
	mu sync.Mutex
	// last is by the wall clock, which also counts a machine's sleep.
	last time.Time
}

func (w *wakeful) check() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.last) > SilenceLimit {
		_ = w.Close() // the reader learns of it
		return false
	}
	w.last = time.Now().Round(0)
	return true
}

func (w *wakeful) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err == nil && !w.check() {
		return 0, net.ErrClosed
	}
	return n, err
}
