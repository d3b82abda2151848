package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// Founded says what an epoch began with.
type Founded struct {
	Since         pbs.Time
	Jobs          int
	NextJobNumber uint64
	// WithoutLog is true if a recovery had only the state file to go by.
	WithoutLog bool
}

// Prepare makes the empty store of a server that has joined.
func Prepare(dir string, epoch uint64) error {
	return replaceData(dir, func(scratch string) error { return createLog(filepath.Join(scratch, logFile), epoch, 0) })
}

// Create makes the store of a new cluster.
func Create(options Options, config *pbs.Config) error {
	_, err := found(options, 0, config, func(s *Store) error { return s.load() })
	return err
}

// Restore makes a store from a copy of the state, which was taken in that epoch.
// It goes ahead if check accepts the state.
func Restore(options Options, epoch uint64, content io.Reader, check func(View) error) (Founded, error) {
	return found(options, epoch, nil, func(s *Store) error {
		if err := s.loadCopy(content); err != nil {
			return err
		}
		return check(View{State: s.state, store: s})
	})
}

// Recover makes a stopped server the only one, with all that is in its log,
// committed or not. It goes ahead if check accepts the state.
func Recover(options Options, check func(View) error) (Founded, error) {
	old := newStore(options.offline(), filepath.Join(options.Dir, dataDir))
	defer old.closeFiles() //nolint:errcheck // they are of no more use
	_, statErr := os.Stat(old.logPath())
	if !errors.Is(statErr, fs.ErrNotExist) {
		if err := old.openLog(); err != nil {
			return Founded{}, err
		}
	}
	if err := errors.Join(old.openSnapshots(), old.load()); err != nil {
		return Founded{}, err
	}
	covered, err := old.restoreIfBehind()
	if err != nil {
		return Founded{}, err
	}
	founded, err := found(options, old.epoch, nil, func(s *Store) error {
		content, err := os.Open(old.statePath())
		if err != nil {
			return err
		}
		defer content.Close()
		if err := s.loadCopy(content); err != nil {
			return err
		}
		if old.log != nil {
			if err := old.blame(logFile, s.replay(old.log, covered)); err != nil {
				return err
			}
		}
		return check(View{State: s.state, store: s})
	})
	founded.WithoutLog = old.log == nil
	return founded, err
}

func (o Options) offline() Options {
	o.Observe = func(View, *state.Changes) {}
	return o
}

func (s *Store) loadCopy(content io.Reader) error {
	if err := s.replaceStateFile(content); err != nil {
		return err
	}
	if err := s.load(); err != nil {
		return err
	}
	if s.applied == 0 {
		return errors.New("this server never received the cluster's state: use another, or pbsserver restore")
	}
	return nil
}

// replay starts after the snapshot, which may end in entries that are raft's
// own: the state does not count those, and the log need not have them.
func (s *Store) replay(log *raftLog, covered uint64) error {
	last, err := log.LastIndex()
	for index := max(s.applied, covered) + 1; err == nil && index <= last; index++ {
		var entry raft.Log
		if err = log.GetLog(index, &entry); err == nil {
			(*machine)(s).Apply(&entry)
		}
	}
	return err
}

// found starts an epoch from the state that fill loads: a snapshot with this
// server as the only voter, and an empty log. An epoch is the time that it
// began, so two restores of one backup differ.
func found(options Options, lastEpoch uint64, config *pbs.Config, fill func(*Store) error) (founded Founded, err error) {
	now := time.Now()
	epoch := max(uint64(now.Unix()), lastEpoch+1)
	entry, err := encodeCommand(&state.Command{Time: pbs.TimeOf(now), Found: &state.Found{Epoch: epoch, Server: options.Self, Config: config}})
	if err != nil {
		return founded, err
	}
	err = replaceData(options.Dir, func(scratch string) (err error) {
		s := newStore(options.offline(), scratch)
		defer func() { err = errors.Join(err, s.closeFiles()) }()
		if err := errors.Join(s.openSnapshots(), fill(s)); err != nil {
			return err
		}
		(*machine)(s).Apply(&raft.Log{Index: s.applied + 1, Type: raft.LogCommand, Data: entry})
		founded = Founded{Since: s.state.Roster().Gap.Since, Jobs: s.state.Records(), NextJobNumber: s.state.NextJobNumber()}
		return errors.Join(s.firstSnapshot(), createLog(s.logPath(), epoch, 1))
	})
	return founded, err
}

func (s *Store) firstSnapshot() error {
	self := s.options.Self
	alone := raft.Configuration{Servers: []raft.Server{{ID: raftID(self), Address: raft.ServerAddress(self.Address)}}}
	_, encoder := raft.NewInmemTransport("")
	content, err := (*machine)(s).Snapshot()
	if err != nil {
		return err
	}
	defer content.Release()
	sink, err := s.snapshots.Create(raft.SnapshotVersionMax, s.applied, 1, alone, s.applied, encoder)
	if err != nil {
		return err
	}
	return content.Persist(sink)
}

// replaceData builds a data folder aside, and then puts it in place in one
// step. An earlier one is kept as data.old.
func replaceData(dir string, build func(scratch string) error) error {
	data := filepath.Join(dir, dataDir)
	scratch, kept := data+".new", data+".old"
	// The log, the state and the snapshots all hold users' environments.
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(scratch, 0o700)); err != nil {
		return err
	}
	if err := errors.Join(build(scratch), syncDir(scratch)); err != nil {
		return errors.Join(err, os.RemoveAll(scratch))
	}
	err := unix.Renameat2(unix.AT_FDCWD, scratch, unix.AT_FDCWD, data, unix.RENAME_EXCHANGE)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Rename(scratch, data)
	} else if err == nil {
		err = errors.Join(os.RemoveAll(kept), os.Rename(scratch, kept))
	}
	return errors.Join(err, syncDir(dir))
}
