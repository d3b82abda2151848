package server

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/recur"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// maxReserveBytes keeps what is refused anyway out of the log.
const maxReserveBytes = 1 << 20

func (l *leader) reserve(c *call, order *pbs.Reserve, command *state.Command) (*pbs.Verdict, error) {
	if c.ContentLength < 0 || c.ContentLength > maxReserveBytes {
		return nil, pbs.ErrInvalidRequest.Because("a reservation's request must state its length, and have at most %d bytes", maxReserveBytes)
	}
	if order.Starts = nil; order.Rule == "" {
		order.Zone = ""
	} else {
		first, err := order.Period()
		if err != nil {
			return nil, err
		}
		if order.Starts, err = recur.Starts(order.Rule, order.Zone, first.From); err != nil {
			return nil, err
		}
	}
	command.Reserve = order
	outcome, err := l.apply(c.Context(), command)
	return outcome.Verdict, err
}

func (l *leader) getReservations(c *call) error {
	list := []pbs.ReservationStatus{}
	l.store.Read(func(view store.View) {
		privileged := c.caller.Role >= pbs.OperatorRole
		for _, record := range view.Reservations() {
			concerned := c.caller.Owns(record.Spec) || record.Admits(c.caller.User, c.caller.Host, c.caller.Groups...)
			if !privileged && !concerned && !view.Config().Server.QueryOtherJobs {
				continue
			}
			status := view.ReservationStatus(record)
			if !privileged {
				status.Spec = withoutInvisible(status.Spec, view.Config())
			}
			list = append(list, status)
		}
	})
	link.Respond(c.w, http.StatusOK, list)
	return nil
}
