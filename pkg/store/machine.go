package store

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// machine is the Store as raft sees it.
type machine Store

var _ raft.BatchingFSM = (*machine)(nil)

func (m *machine) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

func (m *machine) ApplyBatch(entries []*raft.Log) []any {
	s := (*Store)(m)
	outcomes := make([]any, len(entries))
	for i, entry := range entries {
		s.sinceSnapshot.add(entry)
		// Only this goroutine writes applied, so it may read it unlocked.
		if entry.Type != raft.LogCommand || entry.Index <= s.applied {
			continue
		}
		command, err := decodeCommand(entry.Data)
		if err != nil {
			s.options.Fatal(fmt.Errorf("reading log entry %d: %w", entry.Index, err))
		}
		s.mu.Lock()
		outcome, changes := s.state.Apply(command)
		s.applied = entry.Index
		s.dirty.add(&changes)
		s.options.Observe(View{State: s.state, store: s}, &changes)
		s.mu.Unlock()
		outcomes[i] = outcome
	}
	s.wakeFlusher()
	return outcomes
}

// Snapshot is a copy of the state file, read while later flushes go on.
func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	s := (*Store)(m)
	if _, err := s.flush(); err != nil {
		return nil, err
	}
	tx, err := s.file.Begin(false)
	return snapshot{tx}, err
}

type snapshot struct{ tx *bbolt.Tx }

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	if _, err := s.tx.WriteTo(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (s snapshot) Release() { _ = s.tx.Rollback() } // fails only if already released

// Restore replaces the state file, and all that is in memory, by a snapshot.
func (m *machine) Restore(content io.ReadCloser) error {
	s := (*Store)(m)
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh, err := renameio.NewPendingFile(s.options.statePath(), renameio.WithTempDir(s.options.dataDir()))
	if err != nil {
		return err
	}
	defer fresh.Cleanup() //nolint:errcheck // a leftover file harms nothing
	if _, err := io.Copy(fresh, content); err != nil {
		return err
	}
	if err := errors.Join(fresh.CloseAtomicallyReplace(), s.file.Close()); err != nil {
		return err
	}
	return s.load()
}

// syncDir makes the names of new files durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
