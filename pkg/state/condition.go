package state

import (
	"cmp"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// NodeCondition is a node's word on its own fitness.
type NodeCondition struct {
	Name      string        `json:"name"`
	Condition pbs.Condition `json:"condition"`
}

func (s *State) nodeCondition(said *NodeCondition) {
	host := s.Host(said.Name)
	if host == nil {
		return
	}
	// A daemon that has just started has not measured the processor again yet.
	condition := said.Condition
	if condition.Processor = cmp.Or(condition.Processor, host.Condition.Processor); host.Condition != condition {
		node := edit(host.Node)
		if (node.Condition.Refusal() == "") != (said.Condition.Refusal() == "") {
			node.StateChanged = s.now
		}
		node.Condition = condition
		s.putNode(node.Name, node)
	}
	s.obey(host)
}

// obey makes a node's jobs do what its condition asks for.
func (s *State) obey(host *Host) {
	condition := host.Condition
	jobs := slices.DeleteFunc(host.Jobs(), func(job *pbs.Job) bool {
		return job.Run.Ending() || job.Run.Suspension != nil && job.Run.Suspension.By != pbs.ByNode && job.Run.Suspension.By != pbs.ByScheduler
	})
	// Those that are shed already stay so, and then the lowest level and the youngest go.
	slices.SortFunc(jobs, func(a, b *pbs.Job) int {
		return cmp.Or(cmp.Compare(shedRank(a), shedRank(b)), cmp.Compare(s.config.Sched.LevelOf(b), s.config.Sched.LevelOf(a)), cmp.Compare(b.Run.ID, a.Run.ID))
	})
	for place, job := range jobs {
		why := "Job suspended, as node " + host.Name + " says that " + condition.Refusal()
		switch stopped := suspendedByNode(job); {
		case condition.InUse != "" && condition.Evict && !job.Spec.NotRerunnable:
			job = edit(job)
			s.trace(job, byNode, "Job to be rerun, as node %s says that %s", host.Name, condition.Refusal())
			s.stop(job, &pbs.Stop{By: "node " + host.Name, Delay: s.KillDelay(job), Requeue: true}, false)
		case condition.InUse != "" || place < condition.Shed:
			if !stopped {
				s.suspendFor(job, &pbs.Suspension{By: pbs.ByNode, Node: host.Name}, byNode, why)
			}
		case stopped && job.Run.Suspension.Node == host.Name:
			s.reprieve(job, host)
		}
	}
}

func suspendedByNode(job *pbs.Job) bool {
	return job.Run.Suspension != nil && job.Run.Suspension.By == pbs.ByNode
}

func shedRank(job *pbs.Job) int {
	switch {
	case suspendedByNode(job):
		return 0
	case job.State == pbs.Running:
		return 1
	}
	return 2
}

// reprieve lets a job go on, unless another of its nodes has an owner at work.
func (s *State) reprieve(job *pbs.Job, host *Host) {
	for _, name := range job.Run.Hosts() {
		if condition := s.Host(name).Condition; condition.InUse != "" {
			s.suspendFor(job, &pbs.Suspension{By: pbs.ByNode, Node: name}, byNode, "Job suspended, as node "+name+" says that "+condition.Refusal())
			return
		}
	}
	if s.resumeIfRoom(job, byNode) != nil {
		s.suspend(job, pbs.ByScheduler, byNode, "Job released by node "+host.Name+", and waiting for its CPUs")
	}
}
