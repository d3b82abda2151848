package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// CopyState passes a consistent copy of the state, with every change applied so
// far, to use. The server goes on meanwhile.
func (s *Store) CopyState(use func(size int64, content io.WriterTo) error) error {
	tx, err := s.flushedView()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it has only read
	return use(tx.Size(), tx)
}

func (s *Store) flushedView() (*bbolt.Tx, error) {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if _, err := s.flushAll(); err != nil {
		return nil, err
	}
	return s.file.Begin(false)
}

// Size is the length of the log's and the state's files together.
func (s *Store) Size() (size int64) {
	for _, path := range []string{s.logPath(), s.statePath()} {
		if info, err := os.Stat(path); err == nil {
			size += info.Size()
		}
	}
	return size
}

// Compact rewrites both files without their free pages, which bbolt reuses but
// never gives back. Commands wait only while the log's short tail is copied.
func (s *Store) Compact() error {
	if size := s.Size(); !s.HasRoom(size) {
		return fmt.Errorf("compaction may need %d bytes beside %s: make room first", size, s.dir)
	}
	if err := s.compactState(); err != nil {
		return err
	}
	if err := s.node.Snapshot().Error(); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return s.log.compact()
}

// compactState holds up only the flusher. Changes gather in memory, and are
// safe in the log.
func (s *Store) compactState() error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	if _, err := s.flushAll(); err != nil {
		return err
	}
	if err := replaceByCompactCopy(s.file); err != nil {
		return err
	}
	fresh, err := openStateFile(s.statePath())
	if err != nil {
		s.options.Fatal(s.blame(stateFile, err))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Closing waits for a backup that may be reading the old file.
	go s.file.Close() // the file has no name any more
	s.file = fresh
	return nil
}

func (l *raftLog) compact() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	path := l.store.logPath()
	err := l.file.Close()
	if err == nil {
		var old *bbolt.DB
		if old, err = bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockPatience}); err == nil {
			err = errors.Join(replaceByCompactCopy(old), old.Close())
		}
	}
	var openErr error
	if l.file, openErr = openLogFile(path); openErr != nil {
		l.store.options.Fatal(l.store.blame(logFile, openErr))
	}
	return err
}

func replaceByCompactCopy(old *bbolt.DB) error {
	const bytesPerTransaction = 32 << 20
	path := old.Path() + "~"
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	defer os.Remove(path)
	fresh, err := bbolt.Open(path, 0o600, boltOptions())
	if err != nil {
		return err
	}
	if err := errors.Join(bbolt.Compact(fresh, old, bytesPerTransaction), fresh.Close()); err != nil {
		return err
	}
	if err := os.Rename(path, old.Path()); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}
