package store

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// New jobs are refused while less than the margin is free. Should others fill
// the disk all the same, the reserve is given up, and leaves room to record
// what the running jobs do. On a small disk each is an eighth of it.
const (
	marginBytes  = 64 << 20
	reserveBytes = 16 << 20
)

func isFull(err error) bool { return isAny(err, unix.ENOSPC, unix.EDQUOT) }

// isAny goes by the text, since bbolt does not always wrap the system's errors.
func isAny(err error, numbers ...unix.Errno) bool {
	return err != nil && slices.ContainsFunc(numbers, func(number unix.Errno) bool { return strings.Contains(err.Error(), number.Error()) })
}

func (s *Store) reservePath() string { return filepath.Join(s.dir, "reserve") }

func (s *Store) space() (free, size int64) {
	var stat unix.Statfs_t
	if err := unix.Statfs(s.dir, &stat); err != nil {
		return 0, 0
	}
	return int64(stat.Bavail) * int64(stat.Bsize), int64(stat.Blocks) * int64(stat.Bsize) //nolint:unconvert // Bsize is narrower elsewhere
}

// HasRoom reports whether that many bytes can be stored above the margin. A
// file system that does not tell its size is taken to have room.
func (s *Store) HasRoom(bytes int64) bool {
	free, size := s.space()
	return size == 0 || free-bytes >= min(marginBytes, size/8)
}

// keepReserve sets the reserve aside if it is gone and there is room.
func (s *Store) keepReserve() {
	if _, err := os.Stat(s.reservePath()); err == nil {
		return
	}
	_, size := s.space()
	if size = min(reserveBytes, size/8); !s.HasRoom(size) {
		return
	}
	if file, err := os.Create(s.reservePath()); err == nil {
		// Without a reserve a full disk stops the server sooner, and loses nothing.
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size)
		_ = file.Close()
	}
}

// withReserve repeats a write that found the disk full, if the reserve can help.
func (s *Store) withReserve(write func() error) error {
	err := write()
	if isFull(err) && os.Remove(s.reservePath()) == nil {
		s.options.Log.Error("the disk is full: new jobs are refused until there is room", "folder", s.dir)
		return write()
	}
	return err
}
