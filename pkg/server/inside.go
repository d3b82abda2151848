package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// enter sends a delivery to one node of the caller's own running job. Not even
// a manager may put a process into another's. Only a patient caller waits for a
// suspended job.
func (l *leader) enter(c *call, command *state.Command, ref pbs.Ref, name string, patient bool, fill func(store.View, *pbs.Job, *api.Delivery)) (node string, err error) {
	if err := l.confirm(c.Context()); err != nil {
		return "", err
	}
	var answer <-chan string
	l.describing(c.caller, func(d *describer) {
		var job *pbs.Job
		if job, node, err = d.ownPart(ref, name, patient); err == nil {
			delivery := &api.Delivery{ID: c.caller.User + ":" + cmp.Or(command.Request, rand.Text()), Run: job.Run.ID}
			fill(d.view, job, delivery)
			answer = l.nodes.deliver(node, delivery)
		}
	})
	if err != nil {
		return "", err
	}
	return node, awaitDelivery(c.Context(), node, answer)
}

func (d *describer) ownPart(ref pbs.Ref, name string, patient bool) (*pbs.Job, string, error) {
	job, refusal := d.one(ref)
	switch {
	case refusal != nil:
		return nil, "", refusal.On(ref.At(d.view.Config().Name))
	case job.Spec.User() != d.caller.User:
		return nil, "", pbs.ErrUnauthorized.Because("the job runs as %s, and only that user may enter it", job.Spec.User())
	case job.Array != nil:
		return nil, "", pbs.ErrInvalidRequest.Because("name a subjob, not the whole array")
	case !job.State.Active() || job.Run.Ending():
		return nil, "", pbs.ErrBadState.Because("it is not running")
	case job.State == pbs.Suspended && !patient:
		return nil, "", pbs.ErrBadState.Because("it is suspended: try again when qstat shows it as R")
	}
	node, err := d.view.NodeOf(job, cmp.Or(name, job.Run.Node()))
	if err == nil && d.nodes.withholds(job.Run) {
		err = link.TurnAway("the job is still starting")
	}
	return job, node, err
}

// awaitDelivery has the command try again if the node may yet act. The node
// makes a repeated delivery once.
func awaitDelivery(ctx context.Context, node string, answer <-chan string) error {
	problem := problemSilent
	select {
	case problem = <-answer:
	case <-time.After(deliveryPatience):
	case <-ctx.Done():
	}
	switch problem {
	case "":
		return nil
	case problemSilent, problemDown, problemLost:
		return link.TurnAway("node %s: %s", node, problem)
	}
	return pbs.ErrUnavailable.Because("node %s: %s", node, problem)
}

func (l *leader) admitGuest(c *call, guest *api.Guest, command *state.Command) (*api.Admitted, error) {
	if len(guest.Meeting) < shortestMeeting || len(guest.Meeting) > longestMeeting {
		return nil, pbs.ErrInvalidRequest.Because("a meeting needs a name of %d to %d characters", shortestMeeting, longestMeeting)
	}
	node, err := l.enter(c, command, guest.Job, guest.Node, guest.Patient, func(view store.View, job *pbs.Job, delivery *api.Delivery) {
		delivery.Meeting = guest.Meeting
		delivery.Guest = &api.Start{Server: view.Config().Name, Job: job, Environment: view.Content(job.Spec.Environment), SharesMachine: sharesMachine(view, job.Run)}
	})
	return &api.Admitted{Node: node}, err
}

func (l *leader) attach(c *call, attachment *api.Attachment, command *state.Command) (none struct{}, err error) {
	if c.host.Role != pbs.ComputeHost {
		return none, pbs.ErrInvalidRequest.Because("%s is no compute node: run this on one of the job's nodes", c.host.Name)
	}
	if attachment.PID <= 1 {
		return none, pbs.ErrBadValue.Because("%d is no process of yours", attachment.PID)
	}
	_, err = l.enter(c, command, attachment.Job, c.host.Name, attachment.Patient, func(_ store.View, _ *pbs.Job, delivery *api.Delivery) {
		delivery.Attach = attachment.PID
	})
	return none, err
}

// presence tells a node only what it has been sent anyway, so no setting bars it.
func (l *leader) presence(w http.ResponseWriter, r *http.Request, member *pbs.Member, voucher link.Voucher) error {
	if member.Role != pbs.ComputeHost || !voucher.Privileged {
		return pbs.ErrUnauthorized.Because("only root on a compute node may ask who has jobs there")
	}
	if err := l.confirm(r.Context()); err != nil {
		return err
	}
	presence := api.Presence{Users: []string{}}
	l.store.Read(func(view store.View) {
		if host := view.Host(member.Name); host != nil {
			for _, job := range host.Jobs() {
				if job.State == pbs.Running && !job.Run.Ending() && !job.Run.Leaves(host.Name) {
					presence.Users = append(presence.Users, job.Spec.User())
				}
			}
		}
	})
	slices.Sort(presence.Users)
	presence.Users = slices.Compact(presence.Users)
	link.Respond(w, http.StatusOK, presence)
	return nil
}
