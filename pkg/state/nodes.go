package state

import (
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Lead is a new leader's first command. No node has a session with it yet.
type Lead struct {
	// Config becomes the settings of a cluster that has none.
	Config *pbs.Config `json:"config"`
}

// NodeUp is a node's daemon connecting.
type NodeUp struct {
	Name      string        `json:"name"`
	Mom       string        `json:"mom"`
	Journal   string        `json:"journal"`
	Resources pbs.Resources `json:"resources"`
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
}

func (s *State) lead(lead *Lead) {
	if s.config.Name == "" {
		s.putConfig(lead.Config)
	}
	for _, host := range slices.Clone(s.Hosts()) {
		s.nodeDown(host.Name)
	}
}

func (s *State) nodeUp(up *NodeUp) {
	node := &pbs.Node{Name: up.Name}
	host := s.Host(up.Name)
	if host != nil {
		node = edit(host.Node)
	}
	amnesia := host != nil && node.Journal != up.Journal
	node.Up, node.Mom, node.Journal, node.Detected, node.StateChanged = true, up.Mom, up.Journal, up.Resources, s.now
	s.putNode(node.Name, node)
	if !amnesia {
		return
	}
	for _, job := range host.Jobs() {
		if job.Run.Node() == up.Name {
			s.endRun(s.runs[job.Run.ID], pbs.Result{Status: pbs.ExitLost, Ended: s.now, Reason: "node " + up.Name + " came back without its record of the run"})
		}
	}
}

func (s *State) nodeDown(name string) {
	if host := s.Host(name); host != nil && host.Up {
		node := edit(host.Node)
		node.Up, node.StateChanged = false, s.now
		s.putNode(name, node)
	}
}

// report ends runs. Nodes repeat a result until it is acknowledged, so one for
// a run that is over changes nothing.
func (s *State) report(report *Report) {
	for _, result := range report.Results {
		if job := s.runs[result.Run]; job != nil && job.Run.Node() == report.Node {
			s.endRun(job, result)
			s.settle()
		}
	}
}
