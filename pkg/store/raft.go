package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// replication is raft with its log and its snapshots.
type replication struct {
	config    *raft.Config
	log       *raftboltdb.BoltStore
	snapshots *raft.FileSnapshotStore
	node      *raft.Raft
}

// lockPatience lets a server that was just killed release its files.
const lockPatience = 3 * time.Second

func boltOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: lockPatience, FreelistType: bbolt.FreelistMapType}
}

func openReplication(options Options) (*replication, error) {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(options.ID)
	config.Logger = hclog.New(&hclog.LoggerOptions{Name: "raft", Level: hclog.Error, Output: os.Stderr})
	// A lone voter waits out one heartbeat before it leads, and hears from nobody.
	config.HeartbeatTimeout, config.LeaderLeaseTimeout = 50*time.Millisecond, 50*time.Millisecond
	// Commands that arrive during one fsync share the next.
	config.BatchApplyCh, config.MaxAppendEntries = true, 512
	// The state file is its own starting point, and the flusher knows better
	// than a fixed count when copying it is worth while.
	config.NoSnapshotRestoreOnStart, config.SnapshotThreshold, config.TrailingLogs = true, 1<<62, 1024

	path := filepath.Join(options.dataDir(), "log.db")
	logOptions := boltOptions()
	logOptions.NoFreelistSync = true
	log, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: logOptions, MsgpackUseNewTimeFormat: true})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another pbsserver is using %s: stop it, or choose another folder", options.Dir)
	} else if err != nil {
		return nil, fmt.Errorf("opening %s: %w", path, err)
	}
	snapshots, err := raft.NewFileSnapshotStoreWithLogger(options.dataDir(), 1, config.Logger)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return &replication{config: config, log: log, snapshots: snapshots}, nil
}

func (r *replication) start(s *Store) error {
	if err := r.catchUp(s); err != nil {
		return err
	}
	address, transport := raft.NewInmemTransport(raft.ServerAddress(r.config.LocalID))
	// A first start that was killed may have written a term but no entry.
	if last, err := r.log.LastIndex(); err != nil {
		return err
	} else if last == 0 {
		members := raft.Configuration{Servers: []raft.Server{{ID: r.config.LocalID, Address: address}}}
		if err := errors.Join(r.log.SetUint64([]byte("CurrentTerm"), 0), raft.BootstrapCluster(r.config, r.log, r.log, r.snapshots, transport, members)); err != nil {
			return err
		}
	}
	// The cache spares the state machine reading back what was just written.
	cached, err := raft.NewLogCache(r.config.MaxAppendEntries, r.log)
	if err != nil {
		return err
	}
	r.node, err = raft.NewRaft(r.config, (*machine)(s), cached, r.log, r.snapshots, transport)
	return err
}

// catchUp makes sure that the log continues where the state file ends. Raft
// does not check, and a gap either way would lose jobs silently.
func (r *replication) catchUp(s *Store) error {
	last, err := r.log.LastIndex()
	if err != nil {
		return err
	}
	snapshots, err := r.snapshots.List()
	if err != nil {
		return err
	}
	if len(snapshots) > 0 && s.applied < snapshots[0].Index {
		var content io.ReadCloser
		if _, content, err = r.snapshots.Open(snapshots[0].ID); err != nil {
			return err
		}
		defer content.Close()
		if err := (*machine)(s).Restore(content); err != nil {
			return err
		}
	}
	if s.applied > last {
		return fmt.Errorf("the log in %s ends at entry %d, but the state has reached %d: restore the whole folder from one copy", s.options.dataDir(), last, s.applied)
	}
	if first, err := r.log.FirstIndex(); err != nil || first > 1 && len(snapshots) == 0 {
		return errors.Join(err, fmt.Errorf("the log in %s starts at entry %d, and the snapshot of those before is missing: restore the whole folder from one copy", s.options.dataDir(), first))
	}
	return nil
}
