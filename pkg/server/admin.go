package server

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

func (s *server) manage(c *call, directive *pbs.Directive) (*api.Managed, error) {
	command, err := c.command()
	if err != nil {
		return nil, err
	}
	command.Manage = directive
	outcome, err := s.apply(c.Context(), command)
	return &api.Managed{Notes: outcome.Notes}, err
}

func (s *server) getCluster(c *call) error {
	status := pbs.ClusterStatus{Host: s.host, Leader: s.ID, SchedulerConnected: s.scheduler.connected()}
	s.store.Read(func(view store.View) {
		status.Config, status.NextJobNumber = view.Config(), view.NextJobNumber()
		status.Load, status.QueueLoads = view.Loads()
	})
	respond(c.w, http.StatusOK, status)
	return nil
}

func (s *server) getNodes(c *call) error {
	nodes := []pbs.NodeStatus{}
	s.store.Read(func(view store.View) {
		for _, host := range view.Hosts() {
			nodes = append(nodes, view.NodeStatus(host))
		}
	})
	respond(c.w, http.StatusOK, nodes)
	return nil
}

// terminate is qterm. Its orders to stop jobs are in the log before the server
// goes, and the nodes keep the results until it is back.
func (s *server) terminate(c *call, termination *api.Termination) (struct{}, error) {
	if c.caller.Role < pbs.OperatorRole {
		return struct{}{}, pbs.ErrUnauthorized.Err()
	}
	s.scheduler.retire(termination.Scheduler)
	rerun, remove := &pbs.Action{Rerun: &pbs.RerunAction{}}, &pbs.Action{Delete: &pbs.DeleteAction{Message: "the server was shut down"}}
	s.store.Read(func(view store.View) {
		for job := range view.Active() {
			if termination.Requeue && !job.Spec.NotRerunnable {
				rerun.Jobs = append(rerun.Jobs, job.ID.Ref())
			} else if termination.Requeue && termination.Delete {
				remove.Jobs = append(remove.Jobs, job.ID.Ref())
			}
		}
	})
	defer s.stop(ErrTerminated)
	for _, action := range []*pbs.Action{rerun, remove} {
		if _, err := s.apply(c.Context(), &state.Command{Caller: c.caller, Act: action}); err != nil {
			return struct{}{}, err
		}
	}
	if termination.Moms {
		s.nodes.broadcast(api.ToNode{Shutdown: true})
	}
	s.Log.Info("stopping at request", "by", c.caller.String())
	return struct{}{}, nil
}
