package store

import (
	"cmp"
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/predict"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// These buckets are made when they are first written.
var (
	runsBucket     = []byte("runs")     // digest of the user: history of run times
	accountsBucket = []byte("accounts") // digest of the holder: usage for fair share
)

// pastBatch is the histories and accounts that a batch has changed. A nil
// record is deleted.
type pastBatch struct {
	histories map[string]*predict.History
	accounts  map[fairshare.Holder]*fairshare.Account
}

func newPastBatch() pastBatch {
	return pastBatch{histories: map[string]*predict.History{}, accounts: map[fairshare.Holder]*fairshare.Account{}}
}

func (b *pastBatch) add(changes *state.Changes) {
	for _, lesson := range changes.Lessons {
		b.histories[lesson.Owner] = nil
	}
	for at := range changes.Accounts {
		b.accounts[changes.Accounts[at].Holder] = &changes.Accounts[at]
	}
}

// seal copies the histories, which change in place, as the batch is closed.
func (b *pastBatch) seal(s *state.State) {
	for owner := range b.histories {
		b.histories[owner] = s.RunsOf(owner).Clone()
	}
}

func (b *pastBatch) write(w *writer) {
	accounts := make(map[string]*fairshare.Account, len(b.accounts))
	for holder, account := range b.accounts {
		if account.Closed {
			account = nil
		}
		accounts[string(holder.Entity)+" "+holder.Name] = account
	}
	putSorted(w, runsBucket, b.histories)
	putSorted(w, accountsBucket, accounts)
}

func putSorted[Record any](w *writer, bucket []byte, records map[string]*Record) {
	if len(records) == 0 {
		return
	}
	if _, err := w.CreateBucketIfNotExists(bucket); err != nil {
		w.check(err)
		return
	}
	// Users choose some of these names, and bbolt refuses an empty or a long key.
	keyed := make(map[pbs.Digest]*Record, len(records))
	for name, record := range records {
		keyed[pbs.DigestOf([]byte("/"+name))] = record
	}
	for _, key := range slices.Sorted(maps.Keys(keyed)) {
		if keyed[key] == nil {
			w.delete(bucket, []byte(key))
		} else {
			putRecord(w, bucket, []byte(key), keyed[key])
		}
	}
}

func (s *Store) loadPast(tx *bbolt.Tx) error {
	var update state.Update
	var runsErr, accountsErr error
	if tx.Bucket(runsBucket) != nil {
		runsErr = eachRecord(tx, runsBucket, func(history *predict.History) { update.Histories = append(update.Histories, history) })
	}
	if tx.Bucket(accountsBucket) != nil {
		accountsErr = eachRecord(tx, accountsBucket, func(account *fairshare.Account) { update.Accounts = append(update.Accounts, *account) })
	}
	s.state.Load(&update)
	return cmp.Or(runsErr, accountsErr)
}
