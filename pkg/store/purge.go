package store

import (
	"bytes"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// purgeStep bounds the records that one transaction deletes, so that a large
// purge does not hold up the flushing of new work.
const purgeStep = 5000

// keysBetween returns up to most keys from first up to, but not including, end.
// They are copied out because deleting under a cursor makes it skip keys.
func (w *writer) keysBetween(bucket, first, end []byte, most int) [][]byte {
	var keys [][]byte
	cursor := w.Bucket(bucket).Cursor()
	for key, _ := cursor.Seek(first); key != nil && bytes.Compare(key, end) < 0 && len(keys) < most; key, _ = cursor.Next() {
		keys = append(keys, bytes.Clone(key))
	}
	return keys
}

// purge deletes what the state machine no longer knows, and reports whether
// more is left. When it happens affects no outcome, only the size of the file.
func (w *writer) purge(counters state.Counters) (more bool) {
	for _, key := range w.keysBetween(receiptsBucket, nil, numberKey(counters.FirstReceipt), purgeStep) {
		w.delete(receiptsBucket, key)
	}
	budget := purgeStep
	for _, key := range w.keysBetween(endedBucket, nil, numberKey(uint64(max(counters.Horizon, 1))), purgeStep) {
		id := keyedJob(key[len(key)-jobKeyBytes:])
		if id.IsArray() {
			for _, subjob := range w.keysBetween(historyBucket, jobKey(pbs.SubjobID(id.Seq, 0)), jobKey(pbs.JobID{Seq: id.Seq + 1}), budget) {
				w.delete(historyBucket, subjob)
				budget--
			}
		}
		if budget == 0 {
			return true
		}
		w.purgeJob(id)
		w.delete(endedBucket, key)
		budget--
	}
	return budget == 0 || len(w.keysBetween(receiptsBucket, nil, numberKey(counters.FirstReceipt), 1)) > 0
}

func (w *writer) purgeJob(id pbs.JobID) {
	// A job that was forgotten after it ended is listed twice in endedBucket.
	stored := w.Bucket(historyBucket).Get(jobKey(id))
	if stored == nil {
		return
	}
	job, err := decode[pbs.Job](stored)
	if w.check(err); err != nil {
		return
	}
	for _, digest := range []pbs.Digest{job.Spec.Script, job.Spec.Environment} {
		if digest != "" {
			w.addUsers(digest, -1, nil)
		}
	}
	w.delete(historyBucket, jobKey(id))
}
