package store

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// batch is the changes that one transaction writes. It keeps only the latest
// record of each job, so a short job is written once.
type batch struct {
	config   *pbs.Config
	roster   *pbs.Roster
	members  map[string]*pbs.Member
	nodes    map[string]*pbs.Node
	dealings map[string]*state.Dealings
	jobs     map[pbs.JobID]*pbs.Job
	contents map[pbs.Digest]newContent
	receipts []*state.Receipt

	reservations map[string]*pbs.Reservation

	events []pbs.Event
	past   pastBatch
	// cluster is the name that the events' job ids end in.
	cluster string
}

type newContent struct {
	bytes []byte
	users int64
}

func newBatch() *batch {
	return &batch{past: newPastBatch(), dealings: map[string]*state.Dealings{}, members: map[string]*pbs.Member{}, nodes: map[string]*pbs.Node{}, jobs: map[pbs.JobID]*pbs.Job{}, contents: map[pbs.Digest]newContent{}}
}

func (b *batch) add(changes *state.Changes) {
	if changes.Config != nil {
		b.config = changes.Config
	}
	if changes.Roster != nil {
		b.roster = changes.Roster
	}
	for _, change := range changes.Members {
		b.members[change.Name] = change.Member
	}
	for _, change := range changes.Nodes {
		b.nodes[change.Name] = change.Node
	}
	b.addReservations(changes.Reservations)
	for _, change := range changes.Jobs {
		b.jobs[change.New.ID] = change.New
	}
	for _, content := range changes.Contents {
		if content.Digest != "" {
			b.contents[content.Digest] = newContent{bytes: content.Bytes, users: b.contents[content.Digest].users + 1}
		}
	}
	if changes.Receipt != nil {
		b.receipts = append(b.receipts, changes.Receipt)
	}
	b.past.add(changes)
	for _, dealings := range changes.Dealings {
		b.dealings[dealings.Site] = dealings
	}
	b.events = append(b.events, changes.Events...)
}

// writer is a transaction that remembers its first error.
type writer struct {
	*bbolt.Tx
	err error
}

func (w *writer) check(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *writer) put(bucket, key, value []byte) { w.check(w.Bucket(bucket).Put(key, value)) }
func (w *writer) delete(bucket, key []byte)     { w.check(w.Bucket(bucket).Delete(key)) }

func putRecord[Record any](w *writer, bucket, key []byte, record *Record) {
	value, err := cbor.Marshal(record)
	w.check(errors.Join(err, w.Bucket(bucket).Put(key, seal(value))))
}

// putNamed deletes the names whose record is nil.
func putNamed[Record any](w *writer, bucket []byte, records map[string]*Record) {
	for name, record := range records {
		if record == nil {
			w.delete(bucket, []byte(name))
		} else {
			putRecord(w, bucket, []byte(name), record)
		}
	}
}

func (b *batch) write(w *writer) {
	// These mostly grow at the end, so half-empty pages would be wasted.
	for _, name := range [][]byte{jobsBucket, historyBucket, endedBucket, receiptsBucket} {
		w.Bucket(name).FillPercent = 0.9
	}
	if b.config != nil {
		putRecord(w, metaBucket, configKey, b.config)
	}
	if b.roster != nil {
		putRecord(w, metaBucket, rosterKey, b.roster)
	}
	putNamed(w, membersBucket, b.members)
	putNamed(w, nodesBucket, b.nodes)
	b.writeReservations(w)
	b.past.write(w)
	putSorted(w, dealingsBucket, b.dealings)
	// bbolt splits pages only at commit, so unsorted keys cost quadratic time.
	for _, digest := range slices.Sorted(maps.Keys(b.contents)) {
		w.addUsers(digest, b.contents[digest].users, b.contents[digest].bytes)
	}
	var ended []string
	for _, id := range slices.SortedFunc(maps.Keys(b.jobs), pbs.JobID.Compare) {
		job := b.jobs[id]
		if job.State != pbs.Finished {
			putRecord(w, jobsBucket, jobKey(id), job)
			continue
		}
		w.delete(jobsBucket, jobKey(id))
		putRecord(w, historyBucket, jobKey(id), job)
		if !id.IsSubjob() {
			ended = append(ended, endedKey(job))
		}
	}
	slices.Sort(ended)
	for _, key := range ended {
		w.put(endedBucket, []byte(key), nil)
	}
	for _, receipt := range b.receipts {
		putRecord(w, receiptsBucket, numberKey(receipt.Serial), receipt)
	}
}

// endedKey sorts jobs in the order in which they are to be purged.
func endedKey(job *pbs.Job) string {
	when := uint64(job.End.Time)
	if job.End.Forgotten {
		when = 0
	}
	return string(append(numberKey(when), jobKey(job.ID)...))
}

// addUsers keeps a script or environment for as long as a job uses it.
func (w *writer) addUsers(digest pbs.Digest, more int64, content []byte) {
	key := []byte(digest)
	var users int64
	if stored := w.Bucket(usersBucket).Get(key); stored != nil {
		users = int64(binary.BigEndian.Uint64(stored))
	}
	if users+more <= 0 {
		w.delete(usersBucket, key)
		w.delete(contentsBucket, key)
		return
	}
	if users == 0 {
		w.put(contentsBucket, key, content)
	}
	w.put(usersBucket, key, numberKey(uint64(users+more)))
}
