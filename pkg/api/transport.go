package api

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// crashPatience is how long a command waits for a daemon that died, and so
	// left its socket behind, to be restarted, or for the servers to find a leader.
	crashPatience = 10 * time.Second
	// RetryWindow is how long a command tries to learn the outcome of a request
	// that it has sent. The server remembers request ids for longer.
	RetryWindow  = time.Minute
	longestPause = 100 * time.Millisecond
)

// Unreachable means that the server did not answer.
type Unreachable struct {
	Server string
	// MaybeApplied is true if a change was sent and its answer was lost.
	MaybeApplied bool
	Cause        error
	// cutOff is true if a listing had begun.
	cutOff bool
}

func (e *Unreachable) Error() string {
	return fmt.Sprintf("cannot connect to server %s: %v", e.Server, e.Cause)
}

func (e *Unreachable) Unwrap() error { return e.Cause }

type call struct {
	method, path string
	query        url.Values
	header       http.Header
	body         []byte
}

// reply owns a connection on which the server has accepted a call.
type reply struct {
	conn   net.Conn
	reader *bufio.Reader
	body   io.Reader
	// detach stops the context from closing the connection.
	detach func() bool
}

func (r *reply) close() {
	r.detach()
	_ = r.conn.Close() // the answer has been read, or is not wanted
}

// exchange makes one attempt on a connection of its own. A command makes one
// or two calls, for which http.Transport's goroutines and pools cost more than
// they save.
func (c *Client) exchange(ctx context.Context, request call) (*reply, error) {
	conn, err := c.connect(ctx, &request)
	if err != nil {
		return nil, &Unreachable{Server: c.Server, Cause: err}
	}
	r := &reply{conn: conn, reader: bufio.NewReader(conn), detach: context.AfterFunc(ctx, func() { _ = conn.Close() })}
	if err := r.roundTrip(request); err != nil {
		r.close()
		if _, refused := errors.AsType[*pbs.Error](err); refused {
			return nil, err
		}
		_, untouched := errors.AsType[turnedAway](err)
		return nil, &Unreachable{Server: c.Server, MaybeApplied: !untouched && request.header.Get(RequestIDHeader) != "", Cause: err}
	}
	return r, nil
}

func (c *Client) connect(ctx context.Context, request *call) (net.Conn, error) {
	if c.Dial == nil {
		return Dial(ctx, c.Socket)
	}
	if request.header == nil {
		request.header = http.Header{}
	}
	request.header.Set(ProtocolHeader, ProtocolRange())
	return c.Dial(ctx)
}

// turnedAway is an answer that the request was not acted on, and may be later.
type turnedAway struct{ error }

func (r *reply) roundTrip(request call) error {
	sent := &http.Request{Method: request.method, URL: &url.URL{Path: request.path, RawQuery: request.query.Encode()}, Host: "pbs", Header: request.header}
	if request.body != nil {
		sent.Body, sent.ContentLength = io.NopCloser(bytes.NewReader(request.body)), int64(len(request.body))
	}
	// One buffer makes it one write. A server that refuses a request early
	// stops reading, and its answer matters more than the broken pipe.
	var message bytes.Buffer
	if err := sent.Write(&message); err != nil {
		return err
	}
	_, writeErr := message.WriteTo(r.conn)
	response, err := http.ReadResponse(r.reader, sent) //nolint:bodyclose // closed with the connection
	if err != nil {
		return errors.Join(writeErr, err)
	}
	r.body = response.Body
	if response.StatusCode < http.StatusBadRequest {
		return nil
	}
	refusal := new(pbs.Error)
	if err := json.NewDecoder(r.body).Decode(refusal); err != nil {
		return fmt.Errorf("the server answered %s: %w", response.Status, err)
	}
	switch response.StatusCode {
	case StatusTurnedAway:
		return turnedAway{errors.New(refusal.Detail)}
	case StatusOutcomeUnknown:
		return errors.New(refusal.Detail)
	}
	return refusal
}

// persist repeats attempt while the server is unreachable and may come back.
func (c *Client) persist(ctx context.Context, attempt func() error) error {
	// The wall clock, unlike the monotonic one, counts a laptop's sleep.
	began := time.Now().Round(0)
	var sent time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		tried := time.Now().Round(0)
		err := attempt()
		down, ok := errors.AsType[*Unreachable](err)
		if !ok {
			return err
		}
		if down.MaybeApplied && sent.IsZero() {
			sent = tried
		}
		down.MaybeApplied = !sent.IsZero()
		deadline := began.Add(max(crashPatience, c.Patience))
		if down.MaybeApplied {
			deadline = sent.Add(RetryWindow)
		} else if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.EACCES) {
			deadline = began.Add(c.Patience)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
		// Checked last, so that a command that was stopped for long does not
		// resend a request that the server has forgotten.
		if time.Now().After(deadline) {
			return err
		}
	}
}

// fetch makes a call whose answer is one value.
func fetch[Answer any](ctx context.Context, c *Client, request call) (answer *Answer, err error) {
	err = c.persist(ctx, func() (err error) {
		answer, err = fetchOnce[Answer](ctx, c, request)
		return err
	})
	return answer, err
}

func fetchOnce[Answer any](ctx context.Context, c *Client, request call) (*Answer, error) {
	r, err := c.exchange(ctx, request)
	if err != nil {
		return nil, err
	}
	defer r.close()
	answer := new(Answer)
	if err := json.NewDecoder(r.body).Decode(answer); err != nil {
		return nil, &Unreachable{Server: c.Server, MaybeApplied: request.header.Get(RequestIDHeader) != "", Cause: err}
	}
	return answer, nil
}

// change sends a request under one id, however often it has to try.
func change[Answer, Request any](ctx context.Context, c *Client, path string, request Request) (*Answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return fetch[Answer](ctx, c, call{method: http.MethodPost, path: path, header: http.Header{RequestIDHeader: {rand.Text()}}, body: body})
}

// list passes each line of a streamed answer to visit. A stream that is cut
// short is an error, never a shorter list.
func list[Request any](ctx context.Context, c *Client, path string, request Request, visit func(Listed) error) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	var r *reply
	err = c.persist(ctx, func() (err error) {
		r, err = c.exchange(ctx, call{method: http.MethodPost, path: path, body: body})
		return err
	})
	if err != nil {
		return err
	}
	return c.readList(r, visit)
}

func (c *Client) readList(r *reply, visit func(Listed) error) error {
	defer r.close()
	for decoder := json.NewDecoder(bufio.NewReaderSize(r.body, 32<<10)); ; {
		var line Listed
		if err := decoder.Decode(&line); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return &Unreachable{Server: c.Server, Cause: err, cutOff: true}
		}
		if err := visit(line); err != nil {
			return err
		}
	}
}
