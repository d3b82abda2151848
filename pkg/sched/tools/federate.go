package tools

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sim"
	"github.com/peerbatch/peerbatch/pkg/sim/report"
)

func (s *simulation) checkFederation() error {
	switch several := len(s.swfs) > 1; {
	case !several && (s.whole || len(s.peerSettings) > 0):
		return cli.Usagef("--whole and --set-peer are for several sites: give --swf once for each")
	case several && (s.schedule != "" || s.html != "" || len(s.setup.Nodes) > 0):
		return cli.Usagef("--schedule, --html and --nodes are for one site: give one --swf; each of several takes its size from its log's MaxProcs")
	}
	return nil
}

// federate replays each log alone, and then all of them as peers.
func (s *simulation) federate(command *cobra.Command, status *statusLine) error {
	sites, err := s.readSites()
	if err != nil {
		return err
	}
	// Both have a row for each policy, with a cluster for each site.
	alone, err := s.clustersOfSites(sites)
	if err != nil {
		return err
	}
	federated, err := s.clustersOfSites(sites)
	if err != nil {
		return err
	}
	var settings []pbs.Setting
	for _, typed := range s.peerSettings {
		settings = append(settings, parseSetting(typed))
	}
	for _, clusters := range federated {
		if err := sim.Federate(clusters, settings...); err != nil {
			return errors.New("set peer: " + err.Error())
		}
	}
	if err := s.checkOutputs(); err != nil {
		return err
	}
	var federations report.Federations
	err = s.profiled(func() error {
		for i, policy := range s.policies {
			status.show("replaying the sites alone under " + policy)
			apart, err := replayEach(command.Context(), alone[i], 1, newStatusLine(nil))
			if err != nil {
				return err
			}
			together, err := sim.Replay(command.Context(), func(done int) {
				status.show(fmt.Sprintf("replaying them as peers under %s: %d jobs done", policy, done))
			}, federated[i]...)
			if err != nil {
				return err
			}
			federations = append(federations, report.Federated(s.swfs, apart, together))
		}
		return nil
	})
	if status.show(""); err != nil {
		return err
	} else if s.json {
		return federations.WriteJSON(command.OutOrStdout())
	}
	return federations.WriteTable(command.OutOrStdout())
}

func (s *simulation) readSites() (sites []*sim.Site, err error) {
	workloads := make([]*sim.Workload, len(s.swfs))
	for i, path := range s.swfs {
		if workloads[i], err = sim.ReadSWF(path); err != nil {
			return nil, err
		}
	}
	sim.Align(s.whole, workloads...)
	for i, workload := range workloads {
		site, err := sim.NewSite(workload, sim.Setup{Name: "site" + strconv.Itoa(i+1), Dumps: s.setup.Dumps})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.swfs[i], err)
		}
		sites = append(sites, site)
	}
	return sites, nil
}

func (s *simulation) clustersOfSites(sites []*sim.Site) ([][]*sim.Cluster, error) {
	byPolicy := make([][]*sim.Cluster, len(s.policies))
	for _, site := range sites {
		clusters, err := s.clusters(site)
		if err != nil {
			return nil, err
		}
		for i, cluster := range clusters {
			byPolicy[i] = append(byPolicy[i], cluster)
		}
	}
	return byPolicy, nil
}
