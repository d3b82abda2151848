package store

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/accounting"
)

// flushDelay gathers changes into one transaction. No reply waits for it.
const flushDelay = 100 * time.Millisecond

func (s *Store) wakeFlusher() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Store) keepFlushing(ctx context.Context) {
	var snapshotting atomic.Bool
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(flushDelay):
		case <-ctx.Done():
			return
		}
		size, err := s.flush()
		if err != nil {
			s.options.Fatal(err)
		}
		if s.sinceSnapshot.outweighs(size) && snapshotting.CompareAndSwap(false, true) {
			s.sinceSnapshot.reset()
			s.flusher.Go(func() {
				defer snapshotting.Store(false)
				if err := s.raft.node.Snapshot().Error(); err != nil {
					s.options.Log.Error("the log keeps growing, as a snapshot failed", "error", err)
				}
			})
		}
	}
}

// flush brings the accounting log and the state file up to date, and returns
// the size of the file.
func (s *Store) flush() (size int64, err error) {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.mu.Lock()
	changes, name := s.dirty, s.state.Config().Name
	next := progress{Applied: s.applied, Counters: s.state.Counters()}
	s.dirty, s.flushing = newBatch(), changes
	s.mu.Unlock()
	if next.Applied == 0 {
		return 0, nil
	}

	// Accounting goes first. If the transaction is then lost, the replay gives
	// the same records, and Append finds them written.
	next.Accounting, err = accounting.Append(filepath.Join(s.options.Dir, "accounting"), name, changes.events, s.progress.Accounting)
	if err != nil {
		return 0, fmt.Errorf("writing the accounting log: %w", err)
	}
	err = s.file.Update(func(tx *bbolt.Tx) error {
		w := &writer{Tx: tx}
		changes.write(w)
		putRecord(w, metaBucket, progressKey, &next)
		if w.purge(next.Counters) {
			s.wakeFlusher()
		}
		size = tx.Size()
		return w.err
	})
	if err != nil {
		return 0, fmt.Errorf("writing %s: %w", s.options.statePath(), err)
	}
	s.progress = next
	s.mu.Lock()
	s.flushing = newBatch()
	s.mu.Unlock()
	return size, nil
}

// logSize weighs a stretch of the log by the work of reading it.
type logSize struct{ bytes atomic.Int64 }

const (
	// entryOverhead is the bytes that cost as much to copy as an entry does to read.
	entryOverhead = 2 << 10
	smallestLog   = 32 << 20
)

func (l *logSize) add(entry *raft.Log) { l.bytes.Add(int64(len(entry.Data)) + entryOverhead) }
func (l *logSize) reset()              { l.bytes.Store(0) }

// outweighs reports whether a snapshot is due. Waiting until the log is as
// large as the file keeps the cost of snapshots per command constant, however
// long the history.
func (l *logSize) outweighs(fileSize int64) bool { return l.bytes.Load() > max(fileSize, smallestLog) }
