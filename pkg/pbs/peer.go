package pbs

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// Bounds on what other sites can make this one store.
const (
	MaxPeers         = 256
	MaxSiteAddresses = 9
)

// Site is a cluster as other clusters see it.
type Site struct {
	// Name is the cluster's own name.
	Name string `json:"name"`
	// Key is the public key of its certificate authority. It alone proves who a site is.
	Key []byte `json:"key"`
	// Addresses lead to its servers, as HOST:PORT.
	Addresses []string `json:"addresses,omitzero"`
}

// Fingerprint is a short form of the key, for admins to compare.
func (s Site) Fingerprint() string {
	sum := sha256.Sum256(s.Key)
	return hex.EncodeToString(sum[:16])
}

// Is reports whether both are the same cluster.
func (s Site) Is(other Site) bool { return s.Name == other.Name && bytes.Equal(s.Key, other.Key) }

// PeerStanding is what this cluster's admin has said about a site.
type PeerStanding string

// The standings. A known site has only been heard of.
const (
	PeerKnown    PeerStanding = "known"
	PeerInvited  PeerStanding = "invited"
	PeerJoined   PeerStanding = "joined"
	PeerApproved PeerStanding = "approved"
	PeerRemoved  PeerStanding = "removed"
)

// AnyUser stands, in a peer's users, for all of its users who are not named.
const AnyUser = "*"

// Peer is another site, and its rights here.
type Peer struct {
	Site
	Standing PeerStanding `json:"standing"`
	// Drained stops new jobs from moving either way.
	Drained bool `json:"drained,omitzero"`
	// Users has entries THEIRS:OURS.
	Users []string `json:"users,omitzero"`
	// Queue takes the site's jobs here. Without it, the default queue does.
	Queue string `json:"queue,omitzero"`
	// MaxShare is 0 if unset; see Share.
	MaxShare int `json:"max_share,omitzero"`
}

// Approved reports whether this admin invited, joined or approved the site.
func (p *Peer) Approved() bool {
	return p != nil && (p.Standing == PeerInvited || p.Standing == PeerJoined || p.Standing == PeerApproved)
}

// Trading reports whether new jobs may move to and from the site.
func (p *Peer) Trading() bool { return p.Approved() && !p.Drained }

// Share is the percentage of this cluster's CPUs that the site's jobs may hold.
func (p *Peer) Share() int { return cmp.Or(p.MaxShare, 100) }

// LocalUser is who a user of the site is here, if anyone.
func (p *Peer) LocalUser(theirs string) (ours string, mapped bool) {
	if !p.Approved() || theirs == "" {
		return "", false
	}
	for _, entry := range p.Users {
		switch from, to, _ := strings.Cut(entry, ":"); from {
		case theirs:
			return to, true
		case AnyUser:
			ours = to
		}
	}
	return ours, ours != ""
}

// Peer returns the site of that name, in any case, or nil.
func (c *Config) Peer(name string) *Peer {
	if at := slices.IndexFunc(c.Peers, func(p *Peer) bool { return strings.EqualFold(p.Name, name) }); at >= 0 {
		return c.Peers[at]
	}
	return nil
}

// PeerFor returns the record of that very site, not one of a namesake, or nil.
func (c *Config) PeerFor(site Site) *Peer {
	if peer := c.Peer(site.Name); peer != nil && peer.Is(site) {
		return peer
	}
	return nil
}

// GossipKey encrypts what the sites of a federation tell each other. Approved
// peers pass it on, and keep the newest.
type GossipKey struct {
	Made   Time   `json:"made"`
	Secret []byte `json:"secret"`
}

// GossipKeyBytes is the length of a GossipKey's secret.
const GossipKeyBytes = 32

// Supersedes orders any two keys in the same way at every site.
func (k GossipKey) Supersedes(other GossipKey) bool {
	return cmp.Or(cmp.Compare(k.Made, other.Made), bytes.Compare(k.Secret, other.Secret)) > 0
}

// SiteHint is what a site gossips about itself. It may be stale, and decides nothing.
type SiteHint struct {
	// CPUs and SpareCPUs count the nodes that are in service.
	CPUs      int64 `json:"cpus"`
	SpareCPUs int64 `json:"spare_cpus"`
	// WaitingJobs counts the queued jobs and the begun arrays of exported queues.
	WaitingJobs int `json:"waiting_jobs"`
}
