package api

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
)

// SessionProtocol is the Upgrade token of the daemons' sessions.
const SessionProtocol = "peerbatch/1"

// Stream exchanges JSON messages over one connection. Send never blocks, and
// messages that pile up leave in one write.
type Stream[Out, In any] struct {
	conn    net.Conn
	decoder *json.Decoder

	mu      sync.Mutex
	changed sync.Cond
	pending []Out
	writing bool
	closed  bool
}

// NewStream takes over conn. It reads through reader, which may hold bytes
// that have been read from conn already.
func NewStream[Out, In any](conn net.Conn, reader io.Reader) *Stream[Out, In] {
	s := &Stream[Out, In]{conn: conn, decoder: json.NewDecoder(bufio.NewReaderSize(reader, 32<<10))}
	s.changed.L = &s.mu
	go s.write()
	return s
}

// Send queues a message, which the caller must not modify afterwards. A failed
// write closes the stream, which Receive then reports.
func (s *Stream[Out, In]) Send(message Out) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.pending = append(s.pending, message)
		s.changed.Broadcast()
	}
}

// Backlog is the number of messages that wait to be written.
func (s *Stream[Out, In]) Backlog() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pending)
}

// Flush waits until every queued message is written or the stream is closed.
func (s *Stream[Out, In]) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.closed && (s.writing || len(s.pending) > 0) {
		s.changed.Wait()
	}
}

// Receive waits for the next message. Only one goroutine may call it.
func (s *Stream[Out, In]) Receive() (In, error) {
	var message In
	err := s.decoder.Decode(&message)
	return message, err
}

// Close drops what is unsent and makes Receive fail.
func (s *Stream[Out, In]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.pending = true, nil
	s.changed.Broadcast()
	_ = s.conn.Close() // nothing is lost that the protocol does not repeat
}

func (s *Stream[Out, In]) write() {
	defer s.Close()
	buffered := bufio.NewWriterSize(s.conn, 32<<10)
	encoder := json.NewEncoder(buffered)
	for batch := s.nextBatch(); batch != nil; batch = s.nextBatch() {
		for i := range batch {
			if encoder.Encode(&batch[i]) != nil {
				return
			}
		}
		if buffered.Flush() != nil {
			return
		}
	}
}

func (s *Stream[Out, In]) nextBatch() []Out {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writing = false
	s.changed.Broadcast()
	for len(s.pending) == 0 && !s.closed {
		s.changed.Wait()
	}
	batch := s.pending
	s.pending, s.writing = nil, true
	return batch
}

// OpenSession starts a daemon's session with the server. It tries once.
func OpenSession[Out, In any](ctx context.Context, c *Client, path string) (*Stream[Out, In], error) {
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {SessionProtocol}}
	reply, err := c.exchange(ctx, call{method: http.MethodGet, path: path, header: header})
	if err != nil {
		return nil, err
	}
	reply.detach()
	return NewStream[Out, In](reply.conn, reply.reader), nil
}

// AcceptSession is the server's side of OpenSession.
func AcceptSession[Out, In any](w http.ResponseWriter, r *http.Request) (*Stream[Out, In], error) {
	if got := r.Header.Get("Upgrade"); got != SessionProtocol {
		return nil, fmt.Errorf("the daemon speaks %q, but this server speaks %q: run the same version on both", got, SessionProtocol)
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	stream := NewStream[Out, In](conn, buffered)
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+SessionProtocol+"\r\n\r\n"); err != nil {
		stream.Close()
	}
	return stream, nil
}
