package api

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The paths by which a user looks at a peer: the first at the user's own
// cluster, which asks the others over its link.
const (
	PathVisit        = "/v1/peers/visit"
	PathSiteOverview = "/v1/peer/overview"
	PathSiteJobs     = "/v1/peer/listing"
)

// Visit asks a user's own cluster for a peer's Overview.
type Visit struct {
	Site  string `json:"site"`
	Nodes bool   `json:"nodes,omitzero"`
}

// Visitor is a site's word on which of its users is asking, and for what.
type Visitor struct {
	User  string `json:"user"`
	Nodes bool   `json:"nodes,omitzero"`
	Query Query  `json:"query,omitzero"`
}

// Overview is as much of a cluster as it shows to the users of a peer.
type Overview struct {
	Cluster pbs.ClusterStatus `json:"cluster"`
	Nodes   []pbs.NodeStatus  `json:"nodes,omitzero"`
}

// Visit returns a peer's queues and, if asked, its nodes.
func (c *Client) Visit(ctx context.Context, visit Visit) (*Overview, error) {
	return change[Overview](ctx, c, PathVisit, visit)
}

// VisitorsJobs is Jobs over a link to a peer. It tries once.
func (c *Client) VisitorsJobs(ctx context.Context, visitor *Visitor, visit func(Listed) error) error {
	body, err := json.Marshal(visitor)
	if err != nil {
		return err
	}
	r, err := c.exchange(ctx, call{method: http.MethodPost, path: PathSiteJobs, body: body})
	if err != nil {
		return err
	}
	return c.readList(r, visit)
}
