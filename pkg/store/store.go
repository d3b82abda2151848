// Package store puts raft and bbolt around the state machine.
//
// The raft log is the write-ahead log: a command is answered once it is there.
// The state file trails it and is written in batches, each with the index of
// the last entry that it holds, so a restart loads the file and replays the rest.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Options configure a Store.
type Options struct {
	// Dir holds the server's files.
	Dir  string
	Self pbs.Member
	// Level is the highest level of the state machine that this server may apply.
	Level int
	Log   *slog.Logger
	// Dial reaches the raft of the server with that key, in that epoch.
	Dial func(ctx context.Context, address, key string, epoch uint64) (net.Conn, error)
	// Observe sees each command's changes, replayed ones too, before any reader
	// does. It must not block, and may call only the View's methods.
	Observe func(View, *state.Changes)
	// Fatal must end the process. A server that cannot read or write its state
	// has to stop rather than diverge.
	Fatal func(error)
}

// Store is one server's replica of a cluster.
type Store struct {
	options Options
	// dir is the folder of the log, the state file and the snapshots.
	dir       string
	epoch     uint64
	log       *raftLog
	snapshots *raft.FileSnapshotStore
	network   *network
	// started is closed once node is set.
	started chan struct{}
	node    *raft.Raft
	news    chan raft.Observation

	// mu guards the fields down to flushing.
	mu      sync.RWMutex
	state   *state.State
	applied uint64
	// dirty has the changes that no flush has begun on, and flushing those being
	// written. A reader looks in dirty, flushing and the file, in that order.
	dirty, flushing *batch

	// file is replaced only under both mu and flushMu, and used under either.
	file *bbolt.DB

	flushMu sync.Mutex
	// progress is what the file holds, and next what it will with flushing, if a
	// flush is under way or has failed.
	progress progress
	next     *progress
	stored   atomic.Uint64
	// sinceSnapshot is the log that a restart would have to read.
	sinceSnapshot logSize

	wake    chan struct{}
	stop    context.CancelFunc
	flusher sync.WaitGroup
}

const dataDir = "data"

func newStore(options Options, dir string) *Store {
	return &Store{options: options, dir: dir, wake: make(chan struct{}, 1), started: make(chan struct{}), news: make(chan raft.Observation, 1)}
}

// Open loads a server's state, and joins the other servers in raft.
func Open(options Options) (*Store, error) {
	s := newStore(options, filepath.Join(options.Dir, dataDir))
	for _, step := range []func() error{s.openLog, s.openSnapshots, s.load, s.catchUp, s.startRaft} {
		if err := step(); err != nil {
			return nil, errors.Join(err, s.closeFiles())
		}
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.flusher.Go(func() { s.keepFlushing(ctx) })
	return s, nil
}

func (s *Store) statePath() string { return filepath.Join(s.dir, stateFile) }

// Epoch changes only with a restore or a recovery.
func (s *Store) Epoch() uint64 { return s.epoch }

// Progress is the last entry in memory, and the last in the state file.
func (s *Store) Progress() (applied, stored uint64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.applied, s.stored.Load()
}

// Close stops raft and writes out the state. Calls of Apply must have returned.
func (s *Store) Close() error {
	s.stop()
	s.flusher.Wait()
	stopped := s.node.Shutdown()
	s.network.close()
	err := stopped.Error()
	_, flushErr := s.flush()
	return errors.Join(err, flushErr, s.closeFiles())
}

func (s *Store) closeFiles() (err error) {
	if s.log != nil {
		err = s.log.close()
	}
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// Apply stamps a command with the time, commits it and returns its outcome.
// After an error the command may or may not have taken effect.
func (s *Store) Apply(ctx context.Context, command *state.Command) (state.Outcome, error) {
	if ctx.Err() != nil {
		return state.Outcome{}, raft.ErrNotLeader
	}
	command.Time = pbs.TimeOf(time.Now())
	entry, err := encodeCommand(command)
	if err != nil {
		return state.Outcome{}, err
	}
	future := s.node.Apply(entry, 0)
	if err := await(ctx, future); err != nil {
		return state.Outcome{}, fmt.Errorf("writing to the log: %w", err)
	}
	outcome, _ := future.Response().(state.Outcome)
	return outcome, nil
}

// await bounds a future, which can hang for ever once raft shuts down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Read runs look on the present state. Writers wait meanwhile, so look must
// be brief. The records that it finds are immutable, and may be kept.
func (s *Store) Read(look func(View)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	look(View{State: s.state, store: s})
}
