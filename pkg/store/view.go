package store

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// View is the state together with what lies on disk. It is valid only within
// the call that it was passed to.
type View struct {
	*state.State
	store *Store
}

func (s *Store) readFile(read func(*bbolt.Tx) error) {
	if err := guarded(func() error { return s.file.View(read) }); err != nil {
		s.options.Fatal(s.blame(stateFile, err))
	}
}

// Finished implements state.History.
func (v View) Finished(id pbs.JobID) *pbs.Job {
	job := v.store.dirty.jobs[id]
	if job == nil {
		job = v.store.flushing.jobs[id]
	}
	if job == nil {
		v.store.readFile(func(tx *bbolt.Tx) (err error) {
			if stored := tx.Bucket(historyBucket).Get(jobKey(id)); stored != nil {
				job, err = decode[pbs.Job](stored)
			}
			return err
		})
	}
	if job == nil || job.End == nil || job.End.Forgotten {
		return nil
	}
	return job
}

// Content returns a script or environment of a job that the View has.
func (v View) Content(digest pbs.Digest) (content []byte) {
	if digest == "" {
		return nil
	}
	for _, recent := range []*batch{v.store.dirty, v.store.flushing} {
		if found, ok := recent.contents[digest]; ok {
			return found.bytes
		}
	}
	v.store.readFile(func(tx *bbolt.Tx) error {
		content = bytes.Clone(tx.Bucket(contentsBucket).Get([]byte(digest)))
		// A finished job's may have been purged since it was looked up.
		if content != nil && pbs.DigestOf(content) != digest {
			return errors.New("a script or environment does not match its digest")
		}
		return nil
	})
	return content
}

// Page returns the next plain jobs and arrays, at most that many, from the
// sequence number first on; with history, finished ones too. Each page is
// consistent in itself, so paging neither misses nor repeats a job that
// finishes meanwhile.
func (v View) Page(first uint64, most int, history bool) []*pbs.Job {
	var page []*pbs.Job
	for from, more := first, true; more && len(page) < most; {
		more = false
		for job := range v.JobsFrom(pbs.JobID{Seq: from}) {
			if page = append(page, job); job.Array != nil || len(page) == most {
				from, more = job.ID.Seq+1, true
				break
			}
		}
	}
	if !history {
		return page
	}
	bySeq := v.finishedFrom(first, most)
	for _, job := range page {
		bySeq[job.ID.Seq] = job
	}
	page = page[:0]
	for _, seq := range slices.Sorted(maps.Keys(bySeq))[:min(most, len(bySeq))] {
		page = append(page, bySeq[seq])
	}
	return page
}

// finishedFrom holds at least the first finished jobs from that number on,
// forgotten ones included.
func (v View) finishedFrom(first uint64, most int) map[uint64]*pbs.Job {
	bySeq := map[uint64]*pbs.Job{}
	v.store.readFile(func(tx *bbolt.Tx) (err error) {
		cursor := tx.Bucket(historyBucket).Cursor()
		for key, value := cursor.Seek(numberKey(first)); key != nil && err == nil && len(bySeq) < most; {
			id := keyedJob(key)
			if !id.IsSubjob() {
				bySeq[id.Seq], err = decode[pbs.Job](value)
			}
			key, value = cursor.Seek(numberKey(id.Seq + 1))
		}
		return err
	})
	for _, recent := range []*batch{v.store.flushing, v.store.dirty} {
		for id, job := range recent.jobs {
			if id.Seq >= first && !id.IsSubjob() && job.End != nil {
				bySeq[id.Seq] = job
			}
		}
	}
	return bySeq
}
