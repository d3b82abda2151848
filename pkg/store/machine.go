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
			s.options.Fatal(s.blame(logFile, fmt.Errorf("entry %d: %w", entry.Index, err)))
		}
		s.mu.Lock()
		outcome, changes := s.state.Apply(command)
		if err := s.checkLevel(s.state.Roster()); err != nil {
			s.options.Fatal(s.blame(logFile, err))
		}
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
	tx, err := (*Store)(m).flushedView()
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
	if err := s.replaceStateFile(content); err != nil {
		return err
	}
	// Closing waits for a snapshot that may be reading the old file.
	go s.file.Close() // the file has no name any more
	if err := s.load(); err != nil {
		s.options.Fatal(err)
	}
	return nil
}

func (s *Store) replaceStateFile(content io.Reader) error {
	fresh, err := renameio.NewPendingFile(s.statePath(), renameio.WithTempDir(s.dir))
	if err != nil {
		return err
	}
	defer fresh.Cleanup() //nolint:errcheck // a leftover file harms nothing
	if _, err := io.Copy(fresh, content); err != nil {
		return err
	}
	return errors.Join(fresh.CloseAtomicallyReplace(), syncDir(s.dir))
}

// syncDir makes the names of new files durable.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
