package supervisor

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
)

// errand is a delivery or, with a plan, a guest.
type errand struct {
	*api.Delivery
	guest *launch.Plan
}

func (s *supervisor) receiveGuest(guest *Guest) {
	e := errand{Delivery: &api.Delivery{ID: guest.ID, Run: guest.Run}, guest: guest.Plan}
	if e.guest == nil {
		e.guest = new(launch.Plan) // which is refused
	}
	if r := s.find(guest.Run); r != nil {
		r.enqueue(e)
	} else {
		s.answer(e.Delivery, errNotRunning)
	}
}

// joins is true of an errand that adds a process to the job.
func (e errand) joins() bool { return e.guest != nil || e.Attach != 0 }

// admit may hang with the job's directory, so it runs without the lock.
func (r *run) admit(e errand, site *launch.Site) {
	var err error
	if e.guest != nil {
		err = r.launcher.StartGuest(site, e.guest, r.family)
	} else {
		_, err = r.family.Attach(e.Attach)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		// A retry must not be told that it worked.
		r.Delivered = slices.DeleteFunc(r.Delivered, func(id string) bool { return id == e.ID })
	}
	if !r.ended {
		r.Joiners = r.family.Joiners()
		r.save()
		if r.Clock.Paused {
			r.family.Suspend()
		}
	}
	r.answer(e.Delivery, err)
}
