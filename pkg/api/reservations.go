package api

import (
	"context"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// PathReservations lists reservations, and takes a pbs.Reserve.
const PathReservations = "/v1/reservations"

// Reserve makes, alters or deletes a reservation.
func (c *Client) Reserve(ctx context.Context, order *pbs.Reserve) (*pbs.Verdict, error) {
	return change[pbs.Verdict](ctx, c, PathReservations, order)
}

// Reservations returns those that the caller may see, oldest first.
func (c *Client) Reservations(ctx context.Context) ([]pbs.ReservationStatus, error) {
	list, err := fetch[[]pbs.ReservationStatus](ctx, c, call{method: http.MethodGet, path: PathReservations})
	if err != nil {
		return nil, err
	}
	return *list, nil
}
