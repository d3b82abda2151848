package supervisor

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Lock is one process's claim on a folder. It ends with the process.
type Lock struct {
	file *os.File
}

// ErrLocked means that another process has the lock.
var ErrLocked = errors.New("another process holds the lock")

// TakeLock does not wait.
func TakeLock(path string) (*Lock, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return &Lock{file: file}, nil
}

// Deleted reports whether the lock's file, and so presumably its folder, is gone.
func (l *Lock) Deleted() bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(l.file.Fd()), &stat) == nil && stat.Nlink == 0
}

// Release ends the claim.
func (l *Lock) Release() {
	_ = l.file.Close() // nothing was written
}
