package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

var (
	// epochKey is written when a log is made. A log without it has been lost,
	// along with the votes that this server has cast.
	epochKey = []byte("Epoch")
	termKey  = []byte("CurrentTerm")
)

// raftLog is raft's log and its votes, in a file that can be replaced by a
// compact copy. It checks each entry that it reads.
type raftLog struct {
	store *Store
	mu    sync.RWMutex
	file  *raftboltdb.BoltStore
}

func (s *Store) logPath() string { return filepath.Join(s.dir, logFile) }

func openLogFile(path string) (*raftboltdb.BoltStore, error) {
	options := boltOptions()
	options.NoFreelistSync = true
	return raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options, MsgpackUseNewTimeFormat: true})
}

func createLog(path string, epoch, term uint64) error {
	file, err := openLogFile(path)
	if err != nil {
		return err
	}
	return errors.Join(file.SetUint64(termKey, term), file.SetUint64(epochKey, epoch), file.Close())
}

// openLog sets s.log and s.epoch.
func (s *Store) openLog() error {
	return s.blame(logFile, guarded(func() error {
		if err := walk(s.logPath()); err != nil {
			return err
		}
		file, err := openLogFile(s.logPath())
		if err != nil {
			return err
		}
		s.log = &raftLog{store: s, file: file}
		s.epoch, err = file.GetUint64(epochKey)
		return err
	}))
}

// walk touches every page of a file. Opening it for writing does that too, but
// in a goroutine where a bad page would end the process.
func walk(path string) error {
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		return errors.Join(errors.New("it is missing or empty"), err)
	}
	file, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockPatience})
	if err != nil {
		return err
	}
	defer file.Close()
	return file.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

func using[Result any](l *raftLog, use func() (Result, error)) (Result, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return use()
}

func (l *raftLog) write(change func() error) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.store.withReserve(change)
}

// promise stores a term or a vote. Raft would panic if that failed.
func (l *raftLog) promise(change func() error) error {
	err := l.write(change)
	if err != nil {
		l.store.options.Fatal(fmt.Errorf("writing %s: %w: make room, or mend the disk, and start again", l.store.logPath(), err))
	}
	return err
}

func (l *raftLog) FirstIndex() (uint64, error) {
	return using(l, func() (uint64, error) { return l.file.FirstIndex() })
}

func (l *raftLog) LastIndex() (uint64, error) {
	return using(l, func() (uint64, error) { return l.file.LastIndex() })
}

func (l *raftLog) Get(key []byte) ([]byte, error) {
	return using(l, func() ([]byte, error) { return l.file.Get(key) })
}

func (l *raftLog) GetUint64(key []byte) (uint64, error) {
	return using(l, func() (uint64, error) { return l.file.GetUint64(key) })
}

func (l *raftLog) GetLog(index uint64, entry *raft.Log) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	err := l.file.GetLog(index, entry)
	if err == nil && entry.Index != index {
		err = fmt.Errorf("entry %d calls itself %d", index, entry.Index)
	}
	if err == nil && len(entry.Data) > 0 && entry.Type != raft.LogConfiguration {
		if _, err = unseal(entry.Data); err == nil && entry.Type != raft.LogCommand {
			err = fmt.Errorf("entry %d has lost its type", index)
		}
	}
	return err
}

func (l *raftLog) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *raftLog) StoreLogs(entries []*raft.Log) error {
	return l.write(func() error { return l.file.StoreLogs(entries) })
}

func (l *raftLog) DeleteRange(first, last uint64) error {
	return l.write(func() error { return l.file.DeleteRange(first, last) })
}

func (l *raftLog) Set(key, value []byte) error {
	return l.promise(func() error { return l.file.Set(key, value) })
}

func (l *raftLog) SetUint64(key []byte, value uint64) error {
	return l.promise(func() error { return l.file.SetUint64(key, value) })
}

func (l *raftLog) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Close()
}
