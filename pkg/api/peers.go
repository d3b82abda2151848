package api

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The paths by which an admin looks after the cluster's peers.
const (
	PathPeers       = "/v1/peers"
	PathPeerInvite  = "/v1/peers/invite"
	PathPeerJoin    = "/v1/peers/join"
	PathPeerApprove = "/v1/peers/approve"
	PathPeerRemove  = "/v1/peers/remove"
	PathPeerRotate  = "/v1/peers/rotate"
)

// The paths between sites. The first opens a link, and all others travel on one.
const (
	PathSiteLink     = "/v1/peer/link"
	PathSiteGreeting = "/v1/peer/greeting"
	PathSitePackets  = "/v1/peer/gossip/packets"
	PathSiteSync     = "/v1/peer/gossip/sync"
)

// The headers with which a site that is not approved may open a link.
const (
	// InvitationHeader has the secret of a token.
	InvitationHeader = "Peerbatch-Invitation"
	// FederationHeader shows that the site has the gossip key.
	FederationHeader = "Peerbatch-Federation"
)

// Greeting is what approved peers tell each other about themselves.
type Greeting struct {
	Addresses []string      `json:"addresses"`
	Gossip    pbs.GossipKey `json:"gossip,omitzero"`
}

// PeerInvitation asks for a token for one site.
type PeerInvitation struct {
	Lifetime pbs.Duration `json:"lifetime"`
}

// PeerJoin has another site's token.
type PeerJoin struct {
	Token string `json:"token"`
}

// PeerChoice names a site to approve, with its fingerprint, or to remove.
type PeerChoice struct {
	Name        string `json:"name"`
	Fingerprint string `json:"fingerprint,omitzero"`
	Force       bool   `json:"force,omitzero"`
}

// PeerStatus is a site as this cluster's leader sees it.
type PeerStatus struct {
	Name        string           `json:"name"`
	Fingerprint string           `json:"fingerprint"`
	Standing    pbs.PeerStanding `json:"standing,omitzero"`
	Drained     bool             `json:"drained,omitzero"`
	Addresses   []string         `json:"addresses,omitzero"`
	// Linked is true if each has approved the other, and the last greeting arrived.
	Linked bool `json:"linked"`
	// Hint is absent while gossip has nothing from the site.
	Hint    *pbs.SiteHint `json:"hint,omitzero"`
	Problem string        `json:"problem,omitzero"`
}

// Peers is this site and all that it knows of.
type Peers struct {
	Self  PeerStatus   `json:"self"`
	Sites []PeerStatus `json:"sites"`
	// KeyMade is when the gossip key was made. It is the same wherever that key has arrived.
	KeyMade pbs.Time `json:"key_made,omitzero"`
}

// Peers lists the sites.
func (c *Client) Peers(ctx context.Context) (*Peers, error) {
	return fetch[Peers](ctx, c, call{method: http.MethodGet, path: PathPeers})
}

// Call posts a request under one id, however often it has to try.
func Call[Answer, Request any](ctx context.Context, c *Client, path string, request Request) (*Answer, error) {
	return change[Answer](ctx, c, path, request)
}

// CallOnce is Call with a single attempt.
func CallOnce[Answer, Request any](ctx context.Context, c *Client, path string, request Request) (*Answer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return fetchOnce[Answer](ctx, c, call{method: http.MethodPost, path: path, header: http.Header{RequestIDHeader: {rand.Text()}}, body: body})
}
