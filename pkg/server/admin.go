package server

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

func (l *leader) manage(c *call, directive *pbs.Directive, command *state.Command) (*api.Managed, error) {
	command.Manage = directive
	outcome, err := l.apply(c.Context(), command)
	return &api.Managed{Notes: outcome.Notes}, err
}

func (l *leader) getCluster(c *call) error {
	status := pbs.ClusterStatus{Host: l.host, Leader: l.self.Name, SchedulerConnected: l.scheduler.connected()}
	l.store.Read(func(view store.View) {
		status.Config, status.NextJobNumber = view.Config(), view.NextJobNumber()
		status.Config = new(*status.Config)
		status.Config.Queues = view.Queues()
		status.Load, status.QueueLoads = view.Loads()
	})
	link.Respond(c.w, http.StatusOK, status)
	return nil
}

func (l *leader) getNodes(c *call) error {
	nodes := []pbs.NodeStatus{}
	l.store.Read(func(view store.View) {
		for _, host := range view.Hosts() {
			nodes = append(nodes, view.NodeStatus(host))
		}
	})
	link.Respond(c.w, http.StatusOK, nodes)
	return nil
}

// terminate is qterm. Its orders to stop jobs are in the log before the server
// goes, and the nodes keep the results until it is back.
func (l *leader) terminate(c *call, termination *api.Termination, _ *state.Command) (struct{}, error) {
	if c.caller.Role < pbs.OperatorRole {
		return struct{}{}, pbs.ErrUnauthorized.Err()
	}
	l.scheduler.retire(termination.Scheduler)
	rerun, remove := &pbs.Action{Rerun: &pbs.RerunAction{}}, &pbs.Action{Delete: &pbs.DeleteAction{Message: "the server was shut down"}}
	l.store.Read(func(view store.View) {
		for job := range view.Active() {
			if termination.Requeue && !job.Spec.NotRerunnable {
				rerun.Jobs = append(rerun.Jobs, job.ID.Ref())
			} else if termination.Requeue && termination.Delete {
				remove.Jobs = append(remove.Jobs, job.ID.Ref())
			}
		}
	})
	defer l.stop(ErrTerminated)
	for _, action := range []*pbs.Action{rerun, remove} {
		if _, err := l.apply(c.Context(), &state.Command{Caller: c.caller, Act: action}); err != nil {
			return struct{}{}, err
		}
	}
	if termination.Moms {
		l.nodes.broadcast(api.ToNode{Shutdown: true})
	}
	l.Log.Info("stopping at request", "by", c.caller.String())
	return struct{}{}, nil
}
