package tunnel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// flaky is a leader that cuts each meeting after a seeded number of bytes.
type flaky struct {
	mu       sync.Mutex
	random   *rand.Rand
	waiting  net.Conn
	meetings int
}

func socketPair() (near, far net.Conn, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	if near, err = net.Dial("tcp", listener.Addr().String()); err == nil {
		far, err = listener.Accept()
	}
	return near, far, err
}

func (f *flaky) Meet(context.Context, api.Meeting, api.Side) (net.Conn, error) {
	near, far, err := socketPair()
	f.mu.Lock()
	defer f.mu.Unlock()
	other := f.waiting
	if f.waiting = nil; other == nil || err != nil {
		f.waiting = far
		return near, err
	}
	f.meetings++
	for _, pair := range [][2]net.Conn{{far, other}, {other, far}} {
		_, _ = pair[0].Write([]byte{1})
		defer func(most int64) {
			go func() {
				_, _ = io.CopyN(pair[0], pair[1], most)
				_, _ = pair[0].Close(), pair[1].Close()
			}()
		}(f.random.Int64N(window))
	}
	return near, nil
}

func TestEveryByteArrivesOnceHoweverOftenTheConnectionBreaks(t *testing.T) {
	leader := &flaky{random: rand.New(rand.NewPCG(1, 2))}
	caller, callee := Open(t.Context(), leader, Options{Side: api.Caller}), Open(t.Context(), leader, Options{Side: api.Callee})
	sent := make([]byte, 10*window)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	echoed := make(chan error)
	go func() {
		_, err := io.Copy(callee, callee)
		echoed <- err
	}()
	go func() { _, _ = caller.Write(sent) }()
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(caller, got); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("the echo differs: %v", err)
	}
	if err := errors.Join(caller.Close(), <-echoed); err != nil {
		t.Errorf("closing: %v", err)
	}
	leader.mu.Lock()
	defer leader.mu.Unlock()
	if leader.meetings < 10 {
		t.Errorf("the connection broke only %d times", leader.meetings-1)
	}
}

func TestAnEndThatIsLeftAloneGivesUp(t *testing.T) {
	conn := Open(t.Context(), new(flaky), Options{GiveUp: After(time.Second)})
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, ErrAlone) {
		t.Errorf("got %v", err)
	}
}
