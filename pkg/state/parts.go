package state

import (
	"cmp"
	"iter"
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

// ending is a run whose nodes are reporting the ends of their parts. Any number
// of them in one command make one new record, so the cost of ending a run
// follows its width, not the square of it.
type ending struct {
	// job is being edited, and has Parts of its own.
	job *pbs.Job
	// goingOn has the nodes whose part has not ended.
	goingOn map[string]struct{}
}

func beginEnding(job *pbs.Job) ending {
	job, parts := editParts(job)
	goingOn := make(map[string]struct{}, len(job.Run.Slots))
	for _, slot := range job.Run.Slots {
		goingOn[slot.Node] = struct{}{}
	}
	for _, node := range parts.Over {
		delete(goingOn, node)
	}
	parts.Over = slices.Grow(slices.Clip(parts.Over), len(goingOn))
	return ending{job, goingOn}
}

func onOneNode(run *pbs.Run) bool {
	return run.Parts == nil && !slices.ContainsFunc(run.Slots, func(slot pbs.Slot) bool { return slot.Node != run.Node() })
}

// endPart acts on the end of one node's part of a run.
func (s *State) endPart(job *pbs.Job, node string, result pbs.Result) {
	if onOneNode(job.Run) {
		s.endRun(job, result)
		return
	}
	e := beginEnding(job)
	s.notePart(e, node, result)
	s.putEnding(e)
}

// report ends runs. Nodes repeat a result until it is acknowledged, so one for
// a run that is over changes nothing.
func (s *State) report(report *Report) {
	var e ending
	flush := func() {
		if e.job != nil {
			s.putEnding(e)
			s.settle()
			e = ending{}
		}
	}
	for node, result := range report.each() {
		if e.job != nil && e.job.Run.ID != result.Run {
			flush()
		}
		job, host := s.runs[result.Run], s.Host(node)
		switch _, goesOn := e.goingOn[node]; {
		case e.job == nil && job != nil && job.Run.GoesOn(node) && onOneNode(job.Run):
			s.countFailure(host, job.Spec.User(), *result)
			s.endRun(job, *result)
			s.settle()
		case e.job == nil && job != nil && job.Run.GoesOn(node):
			e = beginEnding(job)
			fallthrough
		case goesOn:
			s.countFailure(host, job.Spec.User(), *result)
			s.notePart(e, node, *result)
		case host != nil && host.HasStray(result.Run):
			s.keepStrays(host, func(stray pbs.NotedRun) bool { return stray.ID != result.Run })
			s.pruneStrays()
		}
	}
	flush()
}

// each yields every result with its node.
func (r *Report) each() iter.Seq2[string, *pbs.Result] {
	return func(yield func(string, *pbs.Result) bool) {
		for _, reports := range [][]Report{{*r}, r.Others} {
			for _, report := range reports {
				for i := range report.Results {
					if !yield(report.Node, &report.Results[i]) {
						return
					}
				}
			}
		}
	}
}

func (s *State) notePart(e ending, node string, result pbs.Result) {
	job, run, parts := e.job, e.job.Run, e.job.Run.Parts
	switch {
	case node == run.Node():
		parts.First = new(result)
	case run.Leaves(node):
		run.Slots = slices.Clone(run.Slots)
		for number, slot := range run.Slots {
			run.Slots[number].Released = slot.Released || slot.Node == node
		}
	case job.Sending():
		// It was stopped because the script is over, and must not stop the files.
	case !run.Ending(), result.Breach != nil && run.Stop == nil && parts.Failure == nil && parts.First.Status >= 0:
		// The kernel kills a rank at once, so the script may end before its node has noticed.
		if breach := result.Breach; breach != nil {
			result.Status, result.Reason, result.Breach = breach.Status, breach.Reason+" on node "+node, edit(breach)
			result.Breach.Message += " on node " + node
		}
		if !strings.Contains(result.Reason, "node "+node) {
			result.Reason = "on node " + node + ": " + cmp.Or(result.Reason, "the process that held it for the job was killed")
		}
		parts.Failure = new(result)
		s.trace(job, byNode, "Job to be stopped, %s", result.Reason)
	case result.Reason != "":
		s.trace(job, byNode, "On node %s: %s", node, result.Reason)
	}
	delete(e.goingOn, node)
	if parts.Over = append(parts.Over, node); node != run.Node() {
		parts.Spent = parts.Spent.Plus(result.Usage)
	}
}

// putEnding ends the run with its last part, so no node is booked again, and the
// job does not start again, while something of it may be left.
func (s *State) putEnding(e ending) {
	if len(e.goingOn) > 0 {
		if _, first := e.goingOn[e.job.Run.Node()]; first && len(e.goingOn) == 1 && e.job.Sending() {
			s.giveUpRoom(e.job)
		}
		s.put(e.job)
		return
	}
	parts := e.job.Run.Parts
	e.job.Run.Parts = nil
	s.endRun(e.job, outcomeOf(parts))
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
	if err := onlyThere(job, "release its nodes"); err != nil {
		return err
	}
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
	if err := onlyThere(job, "enter it"); err != nil {
		return "", err
	}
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
