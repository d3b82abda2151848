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
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Options configure a Store.
type Options struct {
	// Dir holds the server's files; ID is its name in raft.
	Dir, ID string
	Log     *slog.Logger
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
	raft    *replication

	// mu guards the fields down to flushing.
	mu      sync.RWMutex
	state   *state.State
	applied uint64
	// dirty has the changes that no flush has begun on, and flushing those being
	// written. A reader looks in dirty, flushing and the file, in that order.
	dirty, flushing *batch

	// file is replaced only under both mu and flushMu, and used under either.
	file *bbolt.DB

	flushMu  sync.Mutex
	progress progress
	// sinceSnapshot is the log that a restart would have to read.
	sinceSnapshot logSize

	wake    chan struct{}
	stop    context.CancelFunc
	flusher sync.WaitGroup
}

// Open loads a server's state, or starts a new cluster of one in an empty folder.
func Open(options Options) (_ *Store, err error) {
	// The log, the state and the snapshots all hold users' environments.
	if err := os.MkdirAll(options.dataDir(), 0o700); err != nil {
		return nil, err
	}
	s := &Store{options: options, wake: make(chan struct{}, 1)}
	if s.raft, err = openReplication(options); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.closeFiles())
		}
	}()
	if err := s.load(); err != nil {
		return nil, err
	}
	if err := s.raft.start(s); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.flusher.Go(func() { s.keepFlushing(ctx) })
	return s, nil
}

func (o *Options) dataDir() string   { return filepath.Join(o.Dir, "data") }
func (o *Options) statePath() string { return filepath.Join(o.dataDir(), "state.db") }

// Close stops raft and writes out the state. Calls of Apply must have returned.
func (s *Store) Close() error {
	s.stop()
	s.flusher.Wait()
	err := s.raft.node.Shutdown().Error()
	_, flushErr := s.flush()
	return errors.Join(err, flushErr, s.closeFiles())
}

func (s *Store) closeFiles() error {
	err := s.raft.log.Close()
	if s.file != nil {
		err = errors.Join(err, s.file.Close())
	}
	return err
}

// Lead waits until this server leads and has applied all of its log.
func (s *Store) Lead(ctx context.Context) error {
	for leads := false; !leads; {
		select {
		case leads = <-s.raft.node.LeaderCh():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return await(ctx, s.raft.node.Barrier(0))
}

// Apply stamps a command with the time, commits it and returns its outcome.
// After an error the command may or may not have taken effect.
func (s *Store) Apply(ctx context.Context, command *state.Command) (state.Outcome, error) {
	command.Time = pbs.TimeOf(time.Now())
	entry, err := encodeCommand(command)
	if err != nil {
		return state.Outcome{}, err
	}
	future := s.raft.node.Apply(entry, 0)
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
