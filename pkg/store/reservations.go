package store

import (
	"fmt"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
)

// reservationsBucket has each reservation by its id. It is made when the first is written.
var reservationsBucket = []byte("reservations")

func (b *batch) addReservations(changes []state.ReservationChange) {
	for _, change := range changes {
		if b.reservations == nil {
			b.reservations = map[string]*pbs.Reservation{}
		}
		b.reservations[string(change.ID)] = change.Reservation
	}
}

func (b *batch) writeReservations(w *writer) {
	if b.reservations == nil {
		return
	}
	_, err := w.CreateBucketIfNotExists(reservationsBucket)
	if w.check(err); err == nil {
		putNamed(w, reservationsBucket, b.reservations)
	}
}

// loadReservations needs the nodes, and must come before the jobs.
func (s *Store) loadReservations(tx *bbolt.Tx) (err error) {
	if tx.Bucket(reservationsBucket) != nil {
		err = eachRecord(tx, reservationsBucket, func(record *pbs.Reservation) {
			s.state.Load(&state.Update{Reservations: []state.ReservationChange{{ID: record.ID, Reservation: record}}})
		})
	}
	if held := s.state.ReservationCount(); err == nil && held != s.progress.Reservations {
		return fmt.Errorf("it should hold %d reservations, but holds %d", s.progress.Reservations, held)
	}
	return err
}
