package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/accounting"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// progress says how far the state file has come. It is written in the same
// transaction as the records that it covers.
type progress struct {
	Applied    uint64              `json:"applied"`
	Counters   state.Counters      `json:"counters"`
	Accounting accounting.Position `json:"accounting"`
	// Jobs and Nodes count the records, to show if a page of them has been lost.
	Jobs         int `json:"jobs"`
	Nodes        int `json:"nodes"`
	Reservations int `json:"reservations,omitzero"`
}

func openStateFile(path string) (*bbolt.DB, error) {
	options := boltOptions()
	// Growing the mapping waits for every open read, such as a snapshot's.
	// Address space is free, so start with plenty.
	options.InitialMmapSize = min(16<<30, math.MaxInt/4)
	return bbolt.Open(path, 0o600, options)
}

// load opens the state file and builds the state from it.
func (s *Store) load() error {
	s.state, s.dirty, s.flushing, s.next = state.New(View{store: s}), newBatch(), newBatch(), nil
	err := guarded(func() (err error) {
		if s.file, err = openStateFile(s.statePath()); err != nil {
			return err
		}
		return s.file.View(s.loadRecords)
	})
	if errors.Is(err, errBlank) {
		err = errors.Join(s.file.Update(prepare), syncDir(s.dir))
	}
	s.applied = s.progress.Applied
	s.stored.Store(s.applied)
	return s.blame(stateFile, err)
}

var errBlank = errors.New("the file is new")

func prepare(tx *bbolt.Tx) error {
	for _, name := range allBuckets {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, numberKey(formatVersion))
}

func (s *Store) checkLevel(roster *pbs.Roster) error {
	if roster.Level > s.options.Level {
		return tooNew("the cluster is at level %d, and this release only at %d", roster.Level, s.options.Level)
	}
	return nil
}

func (s *Store) loadRecords(tx *bbolt.Tx) error {
	s.progress = progress{}
	if name, _ := tx.Cursor().First(); name == nil {
		return errBlank
	}
	for _, name := range allBuckets {
		if tx.Bucket(name) == nil {
			return fmt.Errorf("it has no bucket %s", name)
		}
	}
	meta := tx.Bucket(metaBucket)
	if version := binary.BigEndian.Uint64(meta.Get(versionKey)); version != formatVersion {
		return tooNew("it has format %d, and this release reads format %d", version, formatVersion)
	}
	if meta.Get(progressKey) == nil && meta.Get(configKey) == nil {
		return nil
	}
	reached, progressErr := decode[progress](meta.Get(progressKey))
	config, configErr := decode[pbs.Config](meta.Get(configKey))
	roster, rosterErr := decode[pbs.Roster](meta.Get(rosterKey))
	if err := cmp.Or(progressErr, configErr, rosterErr); err != nil {
		return err
	}
	s.progress = *reached
	s.state.Load(&state.Update{Counters: &reached.Counters, Config: config, Roster: roster})
	err := cmp.Or(s.checkLevel(roster), s.loadLists(tx), s.loadPast(tx), s.loadDealings(tx))
	if jobs, nodes := s.state.Records(), len(s.state.Hosts()); err == nil && (jobs != reached.Jobs || nodes != reached.Nodes) {
		return fmt.Errorf("it should hold %d jobs and %d nodes, but holds %d and %d", reached.Jobs, reached.Nodes, jobs, nodes)
	}
	return err
}

func (s *Store) loadLists(tx *bbolt.Tx) error {
	var missing error
	contents := tx.Bucket(contentsBucket)
	err := cmp.Or(
		eachRecord(tx, membersBucket, func(member *pbs.Member) { s.state.Load(&state.Update{Members: []*pbs.Member{member}}) }),
		eachRecord(tx, nodesBucket, func(node *pbs.Node) {
			s.state.Load(&state.Update{Nodes: []state.NodeChange{{Name: node.Name, Node: node}}})
		}),
		s.loadReservations(tx),
		eachRecord(tx, jobsBucket, func(job *pbs.Job) {
			for _, digest := range []pbs.Digest{job.Spec.Script, job.Spec.Environment} {
				if digest != "" && contents.Get([]byte(digest)) == nil {
					missing = fmt.Errorf("the script or environment of job %s is missing", job.ID)
				}
			}
			s.state.Load(&state.Update{Jobs: []*pbs.Job{job}})
		}),
		eachRecord(tx, receiptsBucket, func(receipt *state.Receipt) {
			s.state.Load(&state.Update{Receipts: []*state.Receipt{receipt}})
		}),
	)
	return cmp.Or(err, missing)
}

func eachRecord[Record any](tx *bbolt.Tx, bucket []byte, visit func(*Record)) error {
	return tx.Bucket(bucket).ForEach(func(key, value []byte) error {
		record, err := decode[Record](value)
		if err != nil {
			return fmt.Errorf("record %x of %s: %w", key, bucket, err)
		}
		visit(record)
		return nil
	})
}
