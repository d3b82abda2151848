package store

import (
	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/state"
)

// dealingsBucket has a record for each site, and is made when it is first written.
var dealingsBucket = []byte("dealings")

func (s *Store) loadDealings(tx *bbolt.Tx) error {
	if tx.Bucket(dealingsBucket) == nil {
		return nil
	}
	return eachRecord(tx, dealingsBucket, func(dealings *state.Dealings) {
		s.state.Load(&state.Update{Dealings: []*state.Dealings{dealings}})
	})
}
