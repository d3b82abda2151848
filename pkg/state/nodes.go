package state

import (
	"fmt"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// mostFailedStarts in a row, by the node's own fault, take it offline.
const mostFailedStarts = 3

// Lead is a new leader's first command. No node has a session with it yet.
type Lead struct {
	Server  string `json:"server"`
	Address string `json:"address"`
}

// NodeUp is a node's daemon connecting.
type NodeUp struct {
	Name      string        `json:"name"`
	Mom       string        `json:"mom"`
	Journal   string        `json:"journal"`
	Resources pbs.Resources `json:"resources"`
	Condition pbs.Condition `json:"condition,omitzero"`
	// Earlier has the node's runs from before the present epoch.
	Earlier []pbs.NotedRun `json:"earlier,omitzero"`
	// Salvaged has the runs that outlasted a change of Journal.
	Salvaged []pbs.RunID `json:"salvaged,omitzero"`
}

// NodeDown is the end of a node's session. Its jobs stay as they are: silence
// is not death.
type NodeDown struct {
	Name string `json:"name"`
}

// Report is the results of runs on one node.
type Report struct {
	Node    string       `json:"node"`
	Results []pbs.Result `json:"results"`
	// Others are more reports that came at the same time; they have no Others
	// themselves. Results for one run should follow each other.
	Others []Report `json:"others,omitzero"`
}

// GiveUp stops waiting for runs on a node that is silent.
type GiveUp struct {
	Node string `json:"node"`
	// Without Runs, an operator declares the node dead, and all its runs are over.
	Runs   []pbs.RunID `json:"runs,omitzero"`
	Reason string      `json:"reason,omitzero"`
}

func (s *State) lead(lead *Lead) {
	s.moveServer(lead.Server, lead.Address)
	for _, host := range slices.Clone(s.Hosts()) {
		s.nodeDown(host.Name)
	}
}

// runsGoingOn returns the jobs whose part on the host has not ended.
func runsGoingOn(host *Host) []*pbs.Job {
	return slices.DeleteFunc(host.Jobs(), func(job *pbs.Job) bool { return !job.Run.GoesOn(host.Name) })
}

func (s *State) nodeUp(up *NodeUp) {
	node := &pbs.Node{Name: up.Name}
	if host := s.Host(up.Name); host != nil {
		node = edit(host.Node)
	}
	amnesia := node.Journal != up.Journal
	node.Up, node.Mom, node.Journal, node.Detected, node.StateChanged = true, up.Mom, up.Journal, up.Resources, s.now
	s.putNode(node.Name, node)
	host := s.Host(up.Name)
	if amnesia {
		for _, job := range runsGoingOn(host) {
			if !slices.Contains(up.Salvaged, job.Run.ID) {
				s.lose(job, up.Name, "node "+up.Name+" came back without the run")
			}
		}
	}
	s.reconcile(host, up.Earlier)
	s.nodeCondition(&NodeCondition{Name: up.Name, Condition: up.Condition})
}

func (s *State) nodeDown(name string) {
	if host := s.Host(name); host != nil && host.Up {
		node := edit(host.Node)
		node.Up, node.StateChanged = false, s.now
		s.putNode(name, node)
	}
}

// lose ends a node's part of a run, whose result will never be known. The job
// runs again if it may.
func (s *State) lose(job *pbs.Job, node, reason string) {
	s.endPart(job, node, pbs.Result{Status: pbs.ExitLost, Rebooted: true, Ended: s.now, Reason: reason})
	s.settle()
}

func (s *State) giveUp(caller pbs.Caller, order *GiveUp) error {
	host := s.Host(order.Node)
	switch {
	case caller.Role < pbs.OperatorRole:
		return pbs.ErrUnauthorized.Because("only operators and managers may declare a node dead")
	case host == nil:
		return pbs.ErrUnknownNode.Err()
	case host.Up:
		return pbs.ErrInvalidRequest.Because("node %s is connected: use qrerun or qdel on its jobs", host.Name)
	}
	reason := order.Reason
	if order.Runs == nil {
		reason = fmt.Sprintf("node %s was declared dead by %s", host.Name, caller)
	}
	for _, job := range runsGoingOn(host) {
		if order.Runs == nil || slices.Contains(order.Runs, job.Run.ID) {
			s.lose(job, host.Name, reason)
		}
	}
	return nil
}

// countFailure keeps a broken node from using up the attempts of every job.
// One broken account must not take node after node offline, so it counts once.
func (s *State) countFailure(host *Host, user string, result pbs.Result) {
	failed := result.Status == pbs.ExitRetry
	if host.Offline || result.HostAway || !failed && host.FailedStarts == 0 || result.Personal && user == host.FailedFor {
		return
	}
	node := edit(host.Node)
	if node.FailedStarts, node.FailedFor = node.FailedStarts+1, user; !failed {
		node.FailedStarts, node.FailedFor = 0, ""
	} else if node.FailedStarts == mostFailedStarts {
		node.FailedStarts, node.FailedFor, node.Offline, node.StateChanged = 0, "", true, s.now
		node.Comment = fmt.Sprintf("offline after %d jobs in a row failed to start: %s", mostFailedStarts, result.Reason)
	}
	s.putNode(node.Name, node)
}
