package server

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// A user whose listings overlap is polling harder than any person reads. Those
// listings are paced, and stay so for pacedFor. One at a time is never slowed.
const (
	pacedFor = 5 * time.Second
	// The pace is in rows of qstat's table a second. A job in full costs the
	// server and the command about as much as ten, and a command's start 500.
	pacedRows   = 25_000
	rowsPerJob  = 10
	rowsPerCall = 500
	// mostBodyBytes is how much of one user's requests the server holds at once.
	mostBodyBytes = 2 * maxBodyBytes
)

// share is one user's part of the server.
type share struct {
	bodies *semaphore.Weighted
	pace   *rate.Limiter

	mu         sync.Mutex
	listings   int
	pacedUntil time.Time
}

type shares struct {
	mu     sync.Mutex
	byUser map[string]*share
}

func (s *shares) of(user string) *share {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byUser == nil {
		s.byUser = map[string]*share{}
	}
	if s.byUser[user] == nil {
		s.byUser[user] = &share{bodies: semaphore.NewWeighted(mostBodyBytes), pace: rate.NewLimiter(pacedRows, pacedRows)}
	}
	return s.byUser[user]
}

// list counts a listing until it calls done.
func (s *share) list(ctx context.Context) (done func(), err error) {
	count := func(change int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.listings += change
	}
	count(+1)
	return func() { count(-1) }, s.spend(ctx, rowsPerCall)
}

// spendOn waits for the right to send that many lines.
func (s *share) spendOn(ctx context.Context, view api.View, lines int) error {
	if view != api.ViewRow {
		lines *= rowsPerJob
	}
	return s.spend(ctx, lines)
}

func (s *share) spend(ctx context.Context, rows int) error {
	s.mu.Lock()
	if s.listings > 1 {
		s.pacedUntil = time.Now().Add(pacedFor)
	}
	paced := time.Now().Before(s.pacedUntil)
	s.mu.Unlock()
	if !paced {
		return ctx.Err()
	}
	return s.pace.WaitN(ctx, rows)
}
