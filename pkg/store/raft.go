package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

const (
	// lockPatience lets a server that was just killed release its files.
	lockPatience = 3 * time.Second
	// heartbeat is how long servers wait for each other. An election follows a
	// leader's death within three of them.
	heartbeat    = 500 * time.Millisecond
	callPatience = 10 * time.Second
	snapshotsDir = "snapshots"
)

func boltOptions() *bbolt.Options {
	return &bbolt.Options{Timeout: lockPatience, FreelistType: bbolt.FreelistMapType}
}

// raftLogger is silent about servers that cannot be reached, on which raft has
// something to say at every attempt. pbsserver status shows them.
func raftLogger() hclog.Logger {
	routine := hclog.ExcludeFuncs{
		hclog.ExcludeByPrefix("failed to make requestVote").Exclude, hclog.ExcludeByPrefix("failed to heartbeat").Exclude,
		hclog.ExcludeByPrefix("failed to appendEntries").Exclude, hclog.ExcludeByPrefix("failed to pipeline").Exclude,
		hclog.ExcludeByPrefix("failed to start pipeline").Exclude, hclog.ExcludeByPrefix("failed to decode incoming").Exclude,
		hclog.ExcludeByPrefix("failed to get log").Exclude, hclog.ExcludeByPrefix("failed to accept").Exclude,
	}
	return hclog.New(&hclog.LoggerOptions{Name: "raft", Level: hclog.Error, Output: os.Stderr, Exclude: routine.Exclude})
}

func (s *Store) openSnapshots() (err error) {
	s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(s.dir, 1, raftLogger())
	return err
}

func (s *Store) startRaft() error {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = raftID(s.options.Self), raftLogger()
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = heartbeat+1, heartbeat+1, heartbeat
	// Commands that arrive during one fsync share the next.
	config.BatchApplyCh, config.MaxAppendEntries = true, 512
	// The state file is its own starting point, and the flusher knows better
	// than a fixed count when copying it is worth while.
	config.NoSnapshotRestoreOnStart, config.SnapshotThreshold, config.TrailingLogs = true, 1<<62, 4096
	// The cache spares the state machine reading back what was just written.
	cached, err := raft.NewLogCache(config.MaxAppendEntries, s.log)
	if err != nil {
		return err
	}
	s.network = newNetwork(s)
	transport := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: s.network, Logger: config.Logger, MaxPool: 3, Timeout: callPatience, MsgpackUseNewTimeFormat: true,
	})
	// This reads every entry since the snapshot, and panics at a bad one.
	err = guarded(func() (err error) {
		s.node, err = raft.NewRaft(config, (*machine)(s), cached, s.log, s.snapshots, insistent{transport, s})
		return err
	})
	if err != nil {
		return errors.Join(s.blame(logFile, err), transport.Close())
	}
	close(s.started)
	s.node.RegisterObserver(raft.NewObserver(s.news, false, func(o *raft.Observation) bool {
		_, leader := o.Data.(raft.LeaderObservation)
		_, state := o.Data.(raft.RaftState)
		return leader || state
	}))
	if s.voters() != 1 {
		return nil
	}
	// Shortening the timeout, by however little, ends the wait for a leader that
	// a lone voter would otherwise sit out.
	timing := s.node.ReloadableConfig()
	timing.HeartbeatTimeout = heartbeat
	return s.node.ReloadConfig(timing)
}

// catchUp makes sure that the log continues where the state file ends. Raft
// does not check, and a gap either way would lose jobs silently.
func (s *Store) catchUp() error {
	covered, err := s.restoreIfBehind()
	if err != nil {
		return err
	}
	first, firstErr := s.log.FirstIndex()
	last, lastErr := s.log.LastIndex()
	switch err := errors.Join(firstErr, lastErr); {
	case err != nil:
		return s.blame(logFile, err)
	case covered == 0 && s.applied+last > 0:
		// Every epoch begins with a snapshot.
		return s.blame(snapshotsDir, errors.New("it has no snapshot"))
	case first > covered+1:
		return s.blame(logFile, fmt.Errorf("it starts at entry %d, but the snapshot ends at %d", first, covered))
	case s.applied > max(last, covered):
		return s.blame(logFile, fmt.Errorf("it ends at entry %d, but the state has reached %d", last, s.applied))
	}
	return nil
}

// restoreIfBehind returns the last entry that the snapshot covers, or 0.
func (s *Store) restoreIfBehind() (uint64, error) {
	snapshots, err := s.snapshots.List()
	if err != nil || len(snapshots) == 0 {
		return 0, s.blame(snapshotsDir, err)
	}
	if s.applied >= snapshots[0].Index {
		return snapshots[0].Index, nil
	}
	_, content, err := s.snapshots.Open(snapshots[0].ID)
	if err != nil {
		return 0, s.blame(snapshotsDir, err)
	}
	defer content.Close()
	return snapshots[0].Index, (*machine)(s).Restore(content)
}

// Standing is a server's place in raft at one moment.
type Standing struct {
	Leads, Campaigns, Votes bool
	Term                    uint64
	// Leader is the address of the leader, if one is known.
	Leader string
}

// Standing is this server's present place.
func (s *Store) Standing() Standing {
	// In this order, a server that leads does so in that term or a later one.
	term := s.node.CurrentTerm()
	leader, _ := s.node.LeaderWithID()
	state := s.node.State()
	return Standing{Leads: state == raft.Leader, Campaigns: state == raft.Candidate, Votes: s.Votes(s.options.Self), Term: term, Leader: string(leader)}
}

// AwaitNews returns when the Standing may have changed. Only one goroutine may call it.
func (s *Store) AwaitNews(ctx context.Context) {
	select {
	case <-s.news:
	case <-ctx.Done():
	}
}

// CatchUp waits until a new leader has applied all of its log.
func (s *Store) CatchUp(ctx context.Context) error { return await(ctx, s.node.Barrier(0)) }

// Confirm makes sure that this server has led without a break since that term
// began, so that what it reads now is not stale.
func (s *Store) Confirm(ctx context.Context, term uint64) error {
	if s.voters() > 1 {
		if err := await(ctx, s.node.VerifyLeader()); err != nil {
			return err
		}
	}
	if s.node.CurrentTerm() != term {
		return raft.ErrNotLeader
	}
	return nil
}

// Unwritten reports whether an error of Apply means that the command is
// certainly not in the log.
func Unwritten(err error) bool {
	return errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrLeadershipTransferInProgress)
}
