package api

import "github.com/peerbatch/peerbatch/pkg/pbs"

// PathPeerReclaim is how an admin takes back all that a peer was lent.
const PathPeerReclaim = "/v1/peers/reclaim"

// What the leaders of two sites ask of each other about lent jobs.
const (
	// PathSiteLoans is a host's session with the home of its guests.
	PathSiteLoans = "/v1/sites/loans"
	// PathSiteExchange is PathExchange at home, for a guest.
	PathSiteExchange = "/v1/sites/exchange"
	// PathSiteDelivery and PathSiteErrand are how home reaches a guest and its files.
	PathSiteDelivery = "/v1/sites/delivery"
	PathSiteErrand   = "/v1/sites/errand"
	// PathSiteMeeting takes a place at a meeting for a process of the calling site.
	PathSiteMeeting = "/v1/sites/meeting"
)

// GuestErrand asks a host for a helper. It names no path.
type GuestErrand struct {
	// Run is the number at home of the run to look at.
	Run    pbs.RunID  `json:"run,omitzero"`
	Stream pbs.Stream `json:"stream,omitzero"`
	Follow bool       `json:"follow,omitzero"`
	// Without a Run, Node is to hand over what it has kept of Owner's Job.
	Node  string    `json:"node,omitzero"`
	Owner string    `json:"owner,omitzero"`
	Job   pbs.JobID `json:"job,omitzero"`
}
