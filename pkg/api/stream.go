package api

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"net"
	"sync"
	"time"
)

// Stream exchanges JSON messages over one connection. Send never blocks, and
// messages that pile up leave in one write.
type Stream[Out, In any] struct {
	conn    net.Conn
	decoder *json.Decoder
	// allowance is what is left of most, the bytes that one Receive may read.
	allowance io.LimitedReader
	most      int64

	mu      sync.Mutex
	changed sync.Cond
	pending []Out
	writing bool
	closed  bool
}

// NewStream takes over conn, and reads it through reader.
func NewStream[Out, In any](conn net.Conn, reader io.Reader) *Stream[Out, In] {
	s := &Stream[Out, In]{conn: conn, allowance: io.LimitedReader{R: bufio.NewReaderSize(reader, 32<<10)}, most: math.MaxInt64}
	s.decoder = json.NewDecoder(&s.allowance)
	s.changed.L = &s.mu
	go s.write()
	return s
}

// Send queues a message, which the caller must not modify afterwards, and
// reports whether the stream was open. A failed write closes the stream, which
// Receive then reports.
func (s *Stream[Out, In]) Send(message Out) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.pending = append(s.pending, message)
		s.changed.Broadcast()
	}
	return !s.closed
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

// Limit makes Receive fail once it has read that many bytes of one message. It must precede Receive.
func (s *Stream[Out, In]) Limit(bytes int64) { s.most = bytes }

// Receive waits for the next message. Only one goroutine may call it.
func (s *Stream[Out, In]) Receive() (In, error) {
	var message In
	s.allowance.N = s.most
	err := s.decoder.Decode(&message)
	return message, err
}

// Close drops what is unsent and makes Receive fail.
func (s *Stream[Out, In]) Close() {
	s.mu.Lock()
	s.closed, s.pending = true, nil
	s.changed.Broadcast()
	s.mu.Unlock()
	// A TLS connection says goodbye, which can take seconds if nobody listens.
	_ = s.conn.SetReadDeadline(time.Unix(1, 0))
	go s.conn.Close() // nothing is lost that the protocol does not repeat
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
