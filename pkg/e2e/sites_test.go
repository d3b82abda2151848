package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
)

// site is one cluster of a test, with its flags for "pbsserver local".
type site struct {
	name  string
	flags []string
}

// startSites starts clusters that know nothing of each other. Each has a work folder of its own.
func startSites(t *testing.T, sites ...site) (clusters []*cluster) {
	t.Helper()
	t.Parallel()
	for _, s := range sites {
		clusters = append(clusters, launchCluster(t, append([]string{"--name", s.name}, s.flags...)...))
	}
	return clusters
}

// federation starts clusters and makes peers of every pair. It exports no queue and maps no user.
func federation(t *testing.T, sites ...site) []*cluster {
	t.Helper()
	clusters := startSites(t, sites...)
	for at, inviter := range clusters {
		for _, joiner := range clusters[at+1:] {
			joiner.join(inviter)
		}
	}
	return clusters
}

func (c *cluster) invitation(flags ...string) string {
	c.t.Helper()
	return strings.TrimSpace(c.run("pbsserver", append([]string{"peer", "invite"}, flags...)...))
}

// join makes peers of two clusters.
func (c *cluster) join(inviter *cluster) {
	c.t.Helper()
	c.run("pbsserver", "peer", "join", inviter.invitation())
}

func (c *cluster) peers() (peers api.Peers) {
	c.t.Helper()
	must(c.t, json.Unmarshal([]byte(c.run("pbsserver", "peer", "list", "--json")), &peers))
	return peers
}

// awaitSite waits until the cluster lists a site of that name of which something holds.
func (c *cluster) awaitSite(name, what string, holds func(api.PeerStatus) bool) {
	c.t.Helper()
	c.eventually(name+" "+what, func() bool {
		return slices.ContainsFunc(c.peers().Sites, func(s api.PeerStatus) bool { return s.Name == name && holds(s) })
	})
}

func (c *cluster) awaitLink(name string) {
	c.t.Helper()
	c.awaitSite(name, "is linked", func(s api.PeerStatus) bool { return s.Linked })
}
