// Package journal keeps a node's notes on its runs: a small map, stored as an
// append-only file of checksummed lines.
//
// A change outlasts the death of the process once Put or Delete returns, and a
// loss of power once Sync returns.
package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"syscall"
)

// smallestFile is filled with zeros beforehand. Syncing a write that does not
// lengthen the file needs no commit of the file system's own journal, and a
// full disk cannot refuse it.
const smallestFile = 1 << 20

// Journal is safe for concurrent use. Only one process may have it open.
type Journal struct {
	path, name string
	isNew      bool

	mu      sync.Mutex
	entries map[uint64][]byte
	file    *os.File
	// end is where the next line goes, and size how far the zeros reach.
	end, size int64
	// suspect is set by a failure. The file is then replaced before further use.
	suspect bool
	// written and durable count changes.
	written, durable uint64
	syncing          bool
	synced           sync.Cond
}

// Open reads the journal at path, or starts one. It writes nothing: the first
// change or Sync replaces the file.
func Open(path string) (*Journal, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	j := &Journal{path: path, suspect: true, written: 1}
	j.synced.L = &j.mu
	if j.name, j.entries, err = parse(content); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if j.isNew = j.name == ""; j.isNew {
		j.name = rand.Text()
	}
	return j, nil
}

// IsNew reports whether Open had to make up the name, because the file was
// missing or damaged. A damaged one may still have entries.
func (j *Journal) IsNew() bool { return j.isNew }

// Name is random, and stays the same for as long as no synced entry is lost.
func (j *Journal) Name() string { return j.name }

// Entries returns the latest value of each key.
func (j *Journal) Entries() map[uint64][]byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.entries)
}

// Put sets a key. The value must be one line, not empty, and is not copied.
// After an error the change is still stored by the next call that succeeds.
func (j *Journal) Put(key uint64, value []byte) error {
	line := entryLine(key, value)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries[key] = value
	return j.append(line)
}

// Delete drops keys.
func (j *Journal) Delete(keys ...uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var lines []byte
	for _, key := range keys {
		delete(j.entries, key)
		lines = append(lines, entryLine(key, nil)...)
	}
	return j.append(lines)
}

func (j *Journal) append(lines []byte) error {
	j.written++
	if j.suspect || j.end+int64(len(lines)) > j.size {
		return j.compact()
	}
	n, err := j.file.WriteAt(lines, j.end)
	j.end += int64(n)
	j.suspect = err != nil
	return err
}

// Sync waits until all earlier changes are on disk. Concurrent callers share
// one fdatasync.
func (j *Journal) Sync() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	for wanted := j.written; j.durable < wanted; {
		switch {
		case j.syncing:
			j.synced.Wait()
		case j.suspect:
			return j.compact()
		default:
			j.syncFile()
		}
	}
	return nil
}

// syncFile gives up the lock while it waits for the disk. A second fdatasync
// after a failed one proves nothing, so a failure leads to a new file.
func (j *Journal) syncFile() {
	file, covered := j.file, j.written
	j.syncing = true
	j.mu.Unlock()
	err := fdatasync(file)
	j.mu.Lock()
	j.syncing = false
	j.synced.Broadcast()
	if file != j.file {
		return
	}
	if err != nil {
		j.suspect = true
	} else {
		j.durable = covered
	}
}

func fdatasync(file *os.File) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	err = raw.Control(func(fd uintptr) { syncErr = syscall.Fdatasync(int(fd)) })
	return errors.Join(err, syncErr)
}

// Rewrite is Sync that relies on nothing in the present file.
func (j *Journal) Rewrite() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.compact()
}

// compact replaces the file with one that holds only the live entries, and
// room for three times as much.
func (j *Journal) compact() error {
	j.suspect = true
	content := headerLine(j.name)
	for key, value := range j.entries {
		content = append(content, entryLine(key, value)...)
	}
	end, size := len(content), max(smallestFile, 4*len(content))
	file, err := replace(j.path, content, size)
	if err != nil {
		return err
	}
	if j.file != nil {
		_ = j.file.Close() // all that it held is in the new file
	}
	j.file, j.end, j.size, j.suspect, j.durable = file, int64(end), int64(size), false, j.written
	return nil
}

func replace(path string, content []byte, size int) (*os.File, error) {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	file, err := os.OpenFile(path+"~", os.O_CREATE|os.O_TRUNC|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	// Page by page: one large write makes large folios in the page cache, and
	// each later sync would then write a whole folio.
	zeros := make([]byte, os.Getpagesize())
	for filled := 0; filled < size && err == nil; filled += len(zeros) {
		_, err = file.Write(zeros)
	}
	if err == nil {
		_, err = file.WriteAt(content, 0)
	}
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		err = errors.Join(os.Rename(file.Name(), path), folder.Sync())
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Close syncs the journal and closes its file.
func (j *Journal) Close() error {
	err := j.Sync()
	j.mu.Lock()
	defer j.mu.Unlock()
	return errors.Join(err, j.file.Close())
}
