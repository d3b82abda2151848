package e2e

import (
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
)

func TestALinkFollowsTheLeaderAndOutlastsRestarts(t *testing.T) {
	sites := federation(t, site{name: "north", flags: []string{"--servers", "3"}}, site{name: "south"})
	north, south := sites[0], sites[1]
	north.awaitLink("south")
	south.awaitLink("north")

	north.kill(north.leadingServer())
	north.awaitLink("south")

	south.stop()
	north.awaitSite("south", "is cut off", func(s api.PeerStatus) bool { return !s.Linked })
	south.start()
	north.awaitLink("south")
	south.awaitLink("north")
}
