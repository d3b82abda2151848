// Package tunnel connects two processes of one user, on any hosts of a cluster.
// Both call their own host's daemon and meet at the leader, so nothing has to
// reach either host. A tunnel outlasts restarts of the daemons and changes of
// leader: each end keeps what it has sent until the other has read it.
package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
)

const (
	// window bounds what either end holds in each direction.
	window       = 1 << 20
	longestPause = 500 * time.Millisecond
	// closePatience is how long Close waits for the other end to hear of it.
	closePatience = 5 * time.Second
)

// ErrAlone means that the other end did not come, or did not come back.
var ErrAlone = errors.New("the other end of the connection is gone")

// Options describe one end.
type Options struct {
	Meeting api.Meeting
	Side    api.Side
	// GiveUp is asked each second that this end waits alone at a leader, with the
	// time that it has so waited. Time without a leader does not count. If it
	// is nil, the tunnel waits for ever.
	GiveUp func(alone time.Duration) bool
}

// After is a GiveUp that waits that long.
func After(patience time.Duration) func(time.Duration) bool {
	return func(alone time.Duration) bool { return alone >= patience }
}

// Conn is one end of a tunnel.
type Conn struct {
	met     chan struct{}
	meet    func()
	ended   context.Context
	end     context.CancelCauseFunc
	options Options

	mu      sync.Mutex
	changed sync.Cond
	// unread is what has been written here and not read there; it starts at
	// offset acknowledged. inbox is what has arrived and has not been read here.
	unread, inbox      bytes.Buffer
	acknowledged, read uint64
	closing, finished  bool
}

// Dialer takes a place at a meeting; an api.Client is one.
type Dialer interface {
	Meet(ctx context.Context, meeting api.Meeting, side api.Side) (net.Conn, error)
}

// Open returns at once. Reads and writes wait for the other end, and fail when
// ctx ends.
func Open(ctx context.Context, dialer Dialer, options Options) *Conn {
	c := &Conn{options: options, met: make(chan struct{})}
	c.meet = sync.OnceFunc(func() { close(c.met) })
	c.changed.L = &c.mu
	c.ended, c.end = context.WithCancelCause(ctx)
	context.AfterFunc(c.ended, func() { c.change(func() {}) })
	go c.keepConnected(dialer)
	return c
}

func (c *Conn) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	c.changed.Broadcast()
}

// Met is closed once the other end has been there.
func (c *Conn) Met() <-chan struct{} { return c.met }

// Ended is done when the tunnel is over, and its cause says why.
func (c *Conn) Ended() context.Context { return c.ended }

// Read returns io.EOF after the other end's Close.
func (c *Conn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.inbox.Len() == 0 {
		switch {
		case c.finished:
			return 0, io.EOF
		case c.closing:
			return 0, net.ErrClosed
		case c.ended.Err() != nil:
			return 0, context.Cause(c.ended)
		}
		c.changed.Wait()
	}
	n, _ := c.inbox.Read(p)
	c.read += uint64(n)
	c.changed.Broadcast()
	return n, nil
}

func (c *Conn) Write(p []byte) (written int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		switch room := window - c.unread.Len(); {
		case c.closing || c.finished:
			return written, io.ErrClosedPipe
		case c.ended.Err() != nil:
			return written, context.Cause(c.ended)
		case room == 0:
			c.changed.Wait()
		default:
			n, _ := c.unread.Write(p[written:min(len(p), written+room)])
			written += n
			c.changed.Broadcast()
		}
	}
	return written, nil
}

// Close sends what has been written, but waits only briefly for that. A writer
// that must know of its arrival has the reader answer.
func (c *Conn) Close() error {
	c.change(func() { c.closing = true })
	select {
	case <-c.met:
		select {
		case <-c.ended.Done():
		case <-time.After(closePatience):
		}
	default:
	}
	c.end(net.ErrClosed)
	return nil
}

func (c *Conn) keepConnected(dialer Dialer) {
	var alone time.Duration
	for pause := time.Millisecond; c.ended.Err() == nil; pause = min(2*pause, longestPause) {
		if conn, err := dialer.Meet(c.ended, c.options.Meeting, c.options.Side); err == nil {
			spare := context.AfterFunc(c.ended, func() { _ = conn.Close() })
			if c.awaitOther(conn, &alone) {
				alone, pause = 0, time.Millisecond
				c.meet()
				c.exchange(conn)
			}
			spare()
			_ = conn.Close() // the next connection repeats what is lost
		}
		select {
		case <-c.ended.Done():
		case <-time.After(pause):
		}
	}
}

func (c *Conn) awaitOther(conn net.Conn, alone *time.Duration) bool {
	arrived := make(chan error, 1)
	go func() {
		_, err := conn.Read(make([]byte, 1))
		arrived <- err
	}()
	// Ticks, unlike a clock, do not count the time in which a job is suspended.
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case err := <-arrived:
			return err == nil
		case <-ticker.C:
			if *alone += time.Second; c.options.GiveUp != nil && c.options.GiveUp(*alone) {
				c.end(ErrAlone)
			}
		}
	}
}
