package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"

	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"
)

// The files of a store.
const (
	stateFile = "state.db"
	logFile   = "log.db"
)

// unharmed is an error that says nothing against the file.
type unharmed struct{ error }

func (u unharmed) Unwrap() error { return u.error }

// guarded turns what a damaged file does to bbolt, a panic or a fault in the
// mapping, into an error.
func guarded(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return read()
}

// blame adds to an error in reading one of the files the way to rebuild it.
func (s *Store) blame(file string, err error) error {
	const rebuild = "If other servers run, rebuild this one from them: pbsserver remove --server, move this folder away, and pbsserver join. Otherwise"
	path := filepath.Join(s.dir, file)
	_, innocent := errors.AsType[unharmed](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("another pbsserver is using %s: stop it, or choose another folder", s.options.Dir)
	case innocent, isFull(err), isAny(err, unix.EACCES, unix.EROFS, unix.ENOMEM, unix.EMFILE):
		return fmt.Errorf("%s: %w", path, err)
	case file == stateFile:
		return fmt.Errorf("%s is damaged (%w). Move it away and start again: it is rebuilt from the snapshot and the log, and nothing is lost", path, err)
	case file == logFile:
		return fmt.Errorf("%s is damaged (%w). %s move the file away and run pbsserver recover, which may lose the last moments, or use pbsserver restore", path, err, rebuild)
	}
	return fmt.Errorf("%s is damaged (%w). %s move it away and run pbsserver recover, or use pbsserver restore", path, err, rebuild)
}
