package sim

import (
	"fmt"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// SetSpeeds splits the nodes, in order, into as many equal parts as there are
// speeds. The log's run times are then those at speed 1.
func (s *Site) SetSpeeds(speeds []string) error {
	hosts := s.model.state.Hosts()
	for i, host := range hosts {
		speed := []pbs.Setting{{Name: "speed", Value: pbs.Text(strings.TrimSpace(speeds[i*len(speeds)/len(hosts)]))}}
		if _, err := s.manage(pbs.Directive{Verb: pbs.Set, Object: pbs.NodeObject, Name: host.Name, Settings: speed}); err != nil {
			return fmt.Errorf("--speeds: %v", err.Error())
		}
	}
	s.Notes = append(s.Notes, "Equal parts of the nodes have the speeds "+strings.Join(speeds, ", ")+", and a job runs at that of its slowest.")
	return nil
}

// slowest is the speed of a run.
func (c *Cluster) slowest(run *pbs.Run) pbs.Speed {
	if c.state.EqualNodes() {
		return c.state.Speed(c.state.Host(run.Node()))
	}
	speed := pbs.FastestSpeed
	for _, slot := range run.Slots {
		speed = min(speed, c.state.Speed(c.state.Host(slot.Node)))
	}
	return speed
}
