package store

import (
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
}

// load opens the state file and builds the state from it.
func (s *Store) load() (err error) {
	path := s.options.statePath()
	options := boltOptions()
	// Growing the mapping waits for every open read, such as a snapshot's.
	// Address space is free, so start with plenty.
	options.InitialMmapSize = min(16<<30, math.MaxInt/4)
	if s.file, err = bbolt.Open(path, 0o600, options); err == nil {
		s.state, s.dirty, s.flushing = state.New(View{store: s}), newBatch(), newBatch()
		if err = s.file.Update(prepare); err == nil {
			err = s.file.View(s.loadRecords)
		}
	}
	if err != nil {
		return fmt.Errorf("opening %s: %w", path, err)
	}
	s.applied = s.progress.Applied
	return errors.Join(syncDir(s.options.dataDir()), syncDir(s.options.Dir))
}

func prepare(tx *bbolt.Tx) error {
	if meta := tx.Bucket(metaBucket); meta != nil {
		if version := binary.BigEndian.Uint64(meta.Get(versionKey)); version != formatVersion {
			return fmt.Errorf("it has format %d, and this release reads format %d: run the release that wrote it, or a later one", version, formatVersion)
		}
		return nil
	}
	for _, name := range allBuckets {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, numberKey(formatVersion))
}

func (s *Store) loadRecords(tx *bbolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	s.progress = progress{}
	if meta.Get(progressKey) == nil {
		return nil
	}
	config, err := decode[pbs.Config](meta.Get(configKey))
	if err := errors.Join(err, decoding.Unmarshal(meta.Get(progressKey), &s.progress)); err != nil {
		return err
	}
	s.state.Load(&state.Update{Counters: &s.progress.Counters, Config: config})
	return errors.Join(
		eachRecord(tx, nodesBucket, func(node *pbs.Node) {
			s.state.Load(&state.Update{Nodes: []state.NodeChange{{Name: node.Name, Node: node}}})
		}),
		eachRecord(tx, jobsBucket, func(job *pbs.Job) { s.state.Load(&state.Update{Jobs: []*pbs.Job{job}}) }),
		eachRecord(tx, receiptsBucket, func(receipt *state.Receipt) {
			s.state.Load(&state.Update{Receipts: []*state.Receipt{receipt}})
		}),
	)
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
