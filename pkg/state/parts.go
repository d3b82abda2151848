package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func editParts(job *pbs.Job) (*pbs.Job, *pbs.Parts) {
	job = edit(job)
	job.Run = edit(job.Run)
	job.Run.Parts = edit(cmp.Or(job.Run.Parts, &pbs.Parts{}))
	return job, job.Run.Parts
}

// endPart acts on the end of one node's part of a run. The run ends with the
// last, so no node is booked again, and the job does not start again, while
// something of it may be left.
func (s *State) endPart(job *pbs.Job, node string, result pbs.Result) {
	if job.Run.Parts == nil && len(job.Run.Hosts()) == 1 {
		s.endRun(job, result)
		return
	}
	job, parts := editParts(job)
	run := job.Run
	switch {
	case node == run.Node():
		parts.First = &result
	case run.Leaves(node):
		run.Slots = slices.Clone(run.Slots)
		for number, slot := range run.Slots {
			run.Slots[number].Released = slot.Released || slot.Node == node
		}
	case !run.Ending(), result.Breach != nil && run.Stop == nil && parts.Failure == nil && parts.First.Status >= 0:
		// The kernel kills a rank at once, so the script may end before its node has noticed.
		if breach := result.Breach; breach != nil {
			result.Status, result.Reason, result.Breach = breach.Status, breach.Reason+" on node "+node, edit(breach)
			result.Breach.Message += " on node " + node
		}
		if !strings.Contains(result.Reason, "node "+node) {
			result.Reason = "on node " + node + ": " + cmp.Or(result.Reason, "the process that held it for the job was killed")
		}
		parts.Failure = &result
		s.trace(job, byNode, "Job to be stopped, %s", result.Reason)
	case result.Reason != "":
		s.trace(job, byNode, "On node %s: %s", node, result.Reason)
	}
	if parts.Over = append(slices.Clip(parts.Over), node); node != run.Node() {
		parts.Spent = parts.Spent.Plus(result.Usage)
	}
	if slices.ContainsFunc(run.Hosts(), func(host string) bool { return !slices.Contains(parts.Over, host) }) {
		s.put(job)
		return
	}
	run.Parts = nil
	s.endRun(job, outcomeOf(parts))
}

// outcomeOf is the first node's result, unless a sister's failure brought that about.
func outcomeOf(parts *pbs.Parts) pbs.Result {
	result, failure := *parts.First, parts.Failure
	result.Usage = result.Usage.Plus(parts.Spent)
	if failure == nil || result.Status == 0 && failure.Breach == nil {
		return result
	}
	nodesFault := failure.Rebooted || failure.Status == pbs.ExitRetry
	switch result.Reason = failure.Reason; {
	case nodesFault && parts.First.NeverStarted():
		result.Status = pbs.ExitRetry
	case nodesFault:
		result.Status, result.Rebooted = pbs.ExitSisterLost, true
	case failure.Status < 0:
		result.Status = failure.Status
	default:
		result.Status = pbs.ExitSisterLost
	}
	return result
}

// giveBack is pbs_release_nodes. A node is free once it has ended its part.
func (a *acting) giveBack(job *pbs.Job) error {
	hosts := job.Run.Hosts()
	leaving := hosts[1:]
	if named := a.action.GiveBack.Nodes; len(named) > 0 {
		leaving = nil
		for _, name := range named {
			node, err := a.NodeOf(job, name)
			if err != nil {
				return err
			}
			if node == hosts[0] {
				return pbs.ErrInvalidRequest.Because("%s runs the script, and stays until the job ends", node)
			}
			leaving = append(leaving, node)
		}
	}
	if job.Run.Ending() {
		return pbs.ErrBadState.Because("it is ending")
	}
	if len(leaving) == 0 {
		return nil
	}
	job, parts := editParts(job)
	for _, node := range leaving {
		if !job.Run.Leaves(node) {
			parts.Leaving = append(slices.Clip(parts.Leaving), node)
		}
	}
	a.deliver(job, "Release of "+strings.Join(leaving, ", "))
	return nil
}

// NodeOf finds the node of a running job that goes by a name, its own or its host's.
func (s *State) NodeOf(job *pbs.Job, name string) (string, error) {
	hosts := slices.DeleteFunc(job.Run.Hosts(), job.Run.Leaves)
	for _, matches := range []func(string) bool{
		func(node string) bool { return node == name },
		func(node string) bool { return pbs.SameHost(node, name) },
		func(node string) bool { return pbs.SameHost(s.Host(node).Mom, name) },
	} {
		if at := slices.IndexFunc(hosts, matches); at >= 0 {
			return hosts[at], nil
		}
	}
	return "", pbs.ErrUnknownNode.Because("%.100q is not one of the job's nodes: %.500s", name, strings.Join(hosts, ", "))
}
