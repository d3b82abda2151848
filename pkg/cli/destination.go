package cli

import (
	"context"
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

// ClusterNamed is this cluster or, if the name is a peer's, what that shows of itself.
func ClusterNamed(ctx context.Context, client *api.Client, own *pbs.ClusterStatus, typed string) (*pbs.ClusterStatus, error) {
	if own.Config.Peer(typed) == nil {
		return own, CheckServer(own, typed)
	}
	overview, err := client.Visit(ctx, api.Visit{Site: typed})
	if err != nil {
		return nil, err
	}
	return &overview.Cluster, nil
}
