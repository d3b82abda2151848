package cli

import (
	"fmt"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// CheckServer refuses a server name that does not mean this cluster.
func CheckServer(cluster *pbs.ClusterStatus, typed string) error {
	if pbs.NamesCluster(typed, cluster.Config.Name, cluster.Host) {
		return nil
	}
	return &api.Unreachable{Server: typed, Cause: fmt.Errorf("this host belongs to %s: name that server, or set PBS_CONF_FILE", cluster.Config.Name)}
}
