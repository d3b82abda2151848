package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Queues lists the queues that were defined, and then those of reservations.
func (s *State) Queues() []*pbs.Queue {
	queues := slices.Clip(s.config.Queues)
	for _, record := range s.Reservations() {
		queues = append(queues, record.Queue())
	}
	return queues
}

// Loads says how busy the server is, and each of Queues.
func (s *State) Loads() (server pbs.Load, queues []pbs.Load) {
	assigned := map[string]map[string]int64{"": {}}
	all := s.Queues()
	for _, queue := range all {
		assigned[queue.Name] = map[string]int64{}
	}
	for _, job := range s.runs {
		for _, resource := range job.Spec.Request.List {
			freed := resource.Name == pbs.ResCPUs && job.State == pbs.Suspended
			if def, _ := s.config.Resource(resource.Name); def.Pooled() && !freed {
				assigned[""][resource.Name] += resource.N
				assigned[job.Queue][resource.Name] += resource.N
			}
		}
	}
	server.Assigned = s.assigned(assigned[""], pbs.ResCPUs)
	for _, queue := range all {
		counts := s.Counts(queue.Name)
		queues = append(queues, pbs.Load{Counts: counts, Assigned: s.assigned(assigned[queue.Name], pbs.ResCPUs)})
		server.Counts.Queued += counts.Queued
		server.Counts.Held += counts.Held
		server.Counts.Waiting += counts.Waiting
		server.Counts.Running += counts.Running
		server.Counts.Begun += counts.Begun
	}
	return server, queues
}

// assigned is resources_assigned: the amounts above zero, and those named always.
func (s *State) assigned(amounts map[string]int64, always ...string) pbs.Resources {
	var list pbs.Resources
	for _, name := range slices.AppendSeq(slices.Clone(always), maps.Keys(amounts)) {
		if def, _ := s.config.Resource(name); amounts[name] == 0 && !slices.Contains(always, name) {
			continue
		} else if def.Kind == pbs.KindSize {
			list = list.With(name, pbs.InKB(amounts[name]))
		} else {
			list = list.With(name, pbs.Amount(def.Kind, amounts[name]))
		}
	}
	return list
}

// NodeStatus is a node as pbsnodes shows it.
func (s *State) NodeStatus(host *Host) pbs.NodeStatus {
	status := pbs.NodeStatus{Node: *host.Node, Assigned: s.assigned(host.usedByName(), pbs.ResCPUs, pbs.ResMem, pbs.ResVMem)}
	status.MeasuredSpeed, status.OutsideLoad = s.measuredSpeed(host), s.outsideLoad(host)
	for _, job := range host.Jobs() {
		status.Jobs = append(status.Jobs, pbs.NodeJob{ID: s.fullID(job.ID), CPUs: int(CPUsByNode(job)[host.Name]), Suspended: job.State == pbs.Suspended})
	}
	var reservedWhole bool
	status.Reservations, reservedWhole = s.reservationsNowOn(host)
	for _, state := range []struct {
		name  string
		holds bool
	}{
		{"down", !host.Up},
		{"offline", host.Offline || host.Condition.Unhealthy != ""},
		{"maintenance", host.InMaintenance()},
		{"busy", host.Engaged() && host.Condition.Unhealthy == ""},
		{"job-exclusive", host.Exclusive()},
		{"resv-exclusive", reservedWhole},
		{"job-busy", !host.Exclusive() && host.Used(pbs.ResCPUs) > 0 && host.FreeCPUs() <= 0},
	} {
		if state.holds {
			status.States = append(status.States, state.name)
		}
	}
	status.Comment = cmp.Or(status.Comment, host.Condition.Refusal())
	if len(host.Strays) > 0 && status.Comment == "" {
		status.Comment = fmt.Sprintf("takes no jobs until %d that the restored cluster does not know have ended", len(host.Strays))
	}
	if status.States == nil {
		status.States = []string{"free"}
	}
	return status
}
