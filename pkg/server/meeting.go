package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// A meeting's name is all that admits to it, so it must be hard to guess.
const shortestMeeting, longestMeeting = 20, 128

type meetingKey struct {
	user    string
	meeting api.Meeting
}

// meeting is one or two connections. It ends with either, and both come again.
type meeting struct {
	sides map[api.Side]net.Conn
	full  chan struct{}
	on    context.Context
	end   context.CancelFunc
}

// meetings keeps nothing that a new leader would need.
type meetings struct {
	mu   sync.Mutex
	open map[meetingKey]*meeting
}

func (ms *meetings) enter(ctx context.Context, key meetingKey, side api.Side, conn net.Conn) *meeting {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if ms.open == nil {
		ms.open = map[meetingKey]*meeting{}
	}
	m := ms.open[key]
	if m != nil && m.sides[side] != nil {
		m.end()
	}
	if m == nil || m.on.Err() != nil {
		m = &meeting{sides: map[api.Side]net.Conn{}, full: make(chan struct{})}
		m.on, m.end = context.WithCancel(ctx)
		ms.open[key] = m
	}
	if m.sides[side] = conn; len(m.sides) == 2 {
		// Before either can pass anything on. New connections have room for a byte.
		for _, conn := range m.sides {
			_, _ = conn.Write([]byte{1}) // its reader notices a failure
		}
		close(m.full)
	}
	return m
}

func (ms *meetings) leave(key meetingKey, m *meeting) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if m.end(); ms.open[key] == m {
		delete(ms.open, key)
	}
}

// across writes to the other side.
type across struct {
	*meeting
	to api.Side
}

func (a across) Write(p []byte) (int, error) {
	select {
	case <-a.full:
		return a.sides[a.to].Write(p)
	case <-a.on.Done():
		return 0, net.ErrClosed
	}
}

// serveMeeting asks only that a member names the user: the secret is the proof.
func (l *leader) serveMeeting(w http.ResponseWriter, r *http.Request, user string) error {
	key, side := meetingKey{user, api.Meeting(r.Header.Get(api.MeetingHeader))}, api.Side(r.Header.Get(api.SideHeader))
	if far, elsewhere := strings.CutPrefix(string(key.meeting), farMeeting); elsewhere {
		return l.carryMeeting(w, r, far)
	}
	other, valid := map[api.Side]api.Side{api.Caller: api.Callee, api.Callee: api.Caller}[side]
	if !valid || len(key.meeting) < shortestMeeting || len(key.meeting) > longestMeeting {
		return pbs.ErrInvalidRequest.Because("a meeting needs a side, and a name of %d to %d characters", shortestMeeting, longestMeeting)
	}
	if strings.HasPrefix(string(key.meeting), api.OpenMeeting) {
		key.user = ""
	}
	conn, err := api.AcceptUpgrade(w, r)
	if err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	m := l.meetings.enter(l.running, key, side, conn)
	defer l.meetings.leave(key, m)
	defer context.AfterFunc(r.Context(), m.end)()
	context.AfterFunc(m.on, func() { _ = conn.Close() })
	_, _ = io.Copy(across{m, other}, conn) // the two ends know what has arrived
	return nil
}
