package store

import (
	"context"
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
		if isFull(err) {
			// The changes are safe in the log, and wait in memory for room.
			s.wakeFlusher()
			continue
		} else if err != nil {
			s.options.Fatal(err)
		}
		s.keepReserve()
		if s.sinceSnapshot.outweighs(size) && s.HasRoom(size) && snapshotting.CompareAndSwap(false, true) {
			s.sinceSnapshot.reset()
			s.flusher.Go(func() {
				defer snapshotting.Store(false)
				if err := s.node.Snapshot().Error(); err != nil {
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
	return s.flushAll()
}

// flushAll needs flushMu. It first repeats a flush that has failed.
func (s *Store) flushAll() (size int64, err error) {
	if s.next != nil {
		if _, err := s.writeOut(); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	if s.applied == 0 {
		s.mu.Unlock()
		return 0, nil
	}
	s.next = &progress{Applied: s.applied, Counters: s.state.Counters(), Jobs: s.state.Records(), Nodes: len(s.state.Hosts())}
	s.next.Reservations = s.state.ReservationCount()
	s.dirty, s.flushing = newBatch(), s.dirty
	s.flushing.past.seal(s.state)
	s.flushing.cluster = s.state.Config().Name
	s.mu.Unlock()
	return s.writeOut()
}

func (s *Store) writeOut() (size int64, err error) {
	changes, next := s.flushing, s.next
	// Accounting goes first. If the transaction is then lost, the replay gives
	// the same records, and Append finds them written.
	err = s.withReserve(func() (err error) {
		next.Accounting, err = accounting.Append(filepath.Join(s.options.Dir, "accounting"), changes.cluster, changes.events, s.progress.Accounting)
		return err
	})
	if err != nil {
		return 0, err
	}
	write := func(tx *bbolt.Tx) error {
		w := &writer{Tx: tx}
		changes.write(w)
		putRecord(w, metaBucket, progressKey, next)
		if w.purge(next.Counters) {
			s.wakeFlusher()
		}
		size = tx.Size()
		return w.err
	}
	if err := s.withReserve(func() error { return guarded(func() error { return s.file.Update(write) }) }); err != nil {
		return 0, s.blame(stateFile, err)
	}
	s.progress, s.next = *next, nil
	s.stored.Store(next.Applied)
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
