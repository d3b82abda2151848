package mail

import (
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// about begins the letter on an event, and returns what says who gets it.
func about(server string, event pbs.Event) (letter, *pbs.Spec) {
	if r := event.Reservation; r != nil {
		id := r.ID.At(server)
		return letter{subject: "PBS RESERVATION", job: id, body: reservationBody(id, event)}, r.Spec
	}
	id := event.Job.ID.At(server)
	return letter{job: id, body: body(id, event)}, event.Job.Spec
}

func wantedOfReservation(event pbs.Event) bool {
	spec := event.Reservation.Spec
	asked := func(point string) bool { return strings.Contains(spec.MailPoints, point) }
	switch event.Kind {
	case pbs.EventResvConfirmed:
		return asked("c")
	case pbs.EventResvBegun:
		return asked("b")
	case pbs.EventResvFinished:
		return asked("e")
	case pbs.EventResvRemoved:
		return asked("a") && event.Reason != ""
	case pbs.EventResvDeleted:
		return asked("a") && !strings.HasPrefix(event.By, spec.Owner+"@")
	default:
		return false
	}
}

func reservationBody(id string, event pbs.Event) string {
	r := event.Reservation
	lines := []string{"PBS Reservation Id: " + id, "Reservation Name:   " + r.Spec.Name}
	switch event.Kind {
	case pbs.EventResvConfirmed:
		lines = append(lines, "Confirmed", "From "+r.Next().From.String()+" until "+r.Next().To.String())
	case pbs.EventResvBegun:
		lines = append(lines, "Reservation period starting", "Until "+r.Next().To.String())
	case pbs.EventResvFinished:
		lines = append(lines, "Reservation terminated")
	case pbs.EventResvRemoved:
		lines = append(lines, "Aborted by PBS Server", "Reservation denied: "+event.Reason)
	default:
		lines = append(lines, "Aborted by PBS Server", "Reservation deleted at request of "+event.By)
	}
	return joinLines(lines)
}
