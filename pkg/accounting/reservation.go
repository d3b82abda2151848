package accounting

import (
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// reservation adds TYPE;ID;TEXT for an event in a reservation's life.
func (r *record) reservation(server string, event pbs.Event) {
	reservation, next := event.Reservation, event.Reservation.Next()
	r.add(string(event.Kind), ";", reservation.ID.At(server), ";")
	switch event.Kind {
	case pbs.EventResvBegun, pbs.EventResvFinished:
		r.text("owner", reservation.Spec.Owner+"@"+reservation.Spec.Host)
		r.text("name", reservation.Spec.Name)
		r.text("queue", string(reservation.ID))
		r.number("ctime", reservation.Created.Unix())
		r.number("start", next.From.Unix())
		r.number("end", next.To.Unix())
		r.number("duration", next.Length().Seconds())
		r.text("nodes", reservation.ExecVnode())
		r.list("Authorized_Users", reservation.Users)
		r.list("Authorized_Groups", reservation.Groups)
		r.list("Authorized_Hosts", reservation.Hosts)
		r.resources("Resource_List", reservation.Spec.Request.List)
	case pbs.EventResvConfirmed:
		r.text("requestor", event.By)
		r.number("start", next.From.Unix())
		r.number("end", next.To.Unix())
		if r.text("nodes", reservation.ExecVnode()); reservation.Rule != "" {
			r.number("count", int64(reservation.Passed+len(reservation.Occurrences)))
		}
	default:
		r.text("requestor", event.By)
	}
}

func (r *record) list(key string, entries pbs.AccessList) {
	if len(entries) > 0 {
		r.text(key, strings.Join(entries, ","))
	}
}
