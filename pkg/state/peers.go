package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// Peering changes what the cluster holds about other sites. Site goes with
// one of Token, Standing and Heard.
type Peering struct {
	Site pbs.Site `json:"site,omitzero"`
	// Token is the hash of the invitation that the site presents.
	Token string `json:"token,omitzero"`
	// Standing is an admin's word on the site.
	Standing pbs.PeerStanding `json:"standing,omitzero"`
	// Force removes a site with which jobs are under way.
	Force bool `json:"force,omitzero"`
	// Heard says where the site's addresses come from.
	Heard Source `json:"heard,omitzero"`
	// Gossip replaces the gossip key, if it supersedes it.
	Gossip *pbs.GossipKey `json:"gossip,omitzero"`
}

// Source is the way by which news of a site came.
type Source string

// The sources.
const (
	FromGossip Source = "gossip"
	// FromItself is over the link, from a site that this one has approved.
	FromItself Source = "itself"
)

func (s *State) peering(caller pbs.Caller, change *Peering) (err error) {
	if caller.Role < pbs.ManagerRole {
		return pbs.ErrUnauthorized.Because("only managers may change the cluster's peers")
	}
	switch {
	case change.Token != "":
		err = s.acceptInvited(change.Site, change.Token)
	case change.Standing == pbs.PeerRemoved:
		err = s.removePeer(change.Site.Name, change.Force)
	case change.Standing != "":
		err = s.approvePeer(change.Site, change.Standing)
	case change.Heard != "":
		// The site may have been removed since it spoke, and then its key counts for nothing.
		if change.Heard == FromItself && !s.config.PeerFor(change.Site).Approved() {
			return confattr.UnknownPeer(change.Site.Name)
		}
		if peer := s.PeerAsHeard(change.Site, change.Heard); peer != nil {
			s.putPeer(peer)
		}
	}
	if key := change.Gossip; err == nil && key != nil && key.Supersedes(s.roster.Gossip) {
		roster := edit(s.roster)
		roster.Gossip = *key
		s.putRoster(roster)
	}
	return err
}

// putPeer replaces the record of that name, and keeps the list in order.
func (s *State) putPeer(peer *pbs.Peer) {
	config, old := edit(s.config), s.config.Peer(peer.Name)
	config.Peers = append(slices.DeleteFunc(slices.Clone(config.Peers), func(p *pbs.Peer) bool { return p == old }), peer)
	slices.SortFunc(config.Peers, func(a, b *pbs.Peer) int { return cmp.Compare(a.Name, b.Name) })
	s.putConfig(config)
}

// CheckPeer says why a site could not be approved, if so. Job ids and rights go
// by a site's name, so a name passes to another key only once it is unused.
func (s *State) CheckPeer(site pbs.Site) error {
	holder := s.config.Peer(site.Name)
	switch {
	case strings.EqualFold(site.Name, s.config.Name):
		return pbs.ErrInvalidRequest.Because("both clusters are named %s, and peers need names of their own: set one up anew, with pbsserver init --cluster or pbsserver local --name", site.Name)
	case holder == nil || holder.Is(site):
		return nil
	case holder.Approved():
		return pbs.ErrInvalidRequest.Because("cluster %s has another peer named %s, with fingerprint %s: if that one is gone, first run pbsserver peer remove %[2]s at %[1]s", s.config.Name, holder.Name, holder.Fingerprint())
	case s.jobsWithPeer(holder.Name) > 0:
		return pbs.ErrBusy.Because("cluster %s has jobs under way with an earlier site named %s: its admin must end them first", s.config.Name, holder.Name)
	}
	return nil
}

// CheckInvited says why a site could not join with that token, if so. One that
// is approved needs none, so that it can repeat a join that was cut short.
func (s *State) CheckInvited(site pbs.Site, token string, now pbs.Time) error {
	valid := slices.ContainsFunc(s.roster.Tokens, func(t pbs.Token) bool { return t.Hash == token && t.Role == pbs.PeerSite && t.Expires > now })
	if !valid && !s.config.PeerFor(site).Approved() {
		return pbs.ErrUnauthorized.Because("the invitation has expired, was used or was withdrawn: ask the admin of %s for another from pbsserver peer invite", s.config.Name)
	}
	return s.CheckPeer(site)
}

func (s *State) acceptInvited(site pbs.Site, token string) error {
	if err := s.CheckInvited(site, token, s.now); err != nil {
		return err
	}
	roster := edit(s.roster)
	roster.Tokens = slices.DeleteFunc(slices.Clone(roster.Tokens), func(t pbs.Token) bool { return t.Hash == token && t.Role == pbs.PeerSite })
	s.putRoster(roster)
	return s.approvePeer(site, pbs.PeerInvited)
}

// approvePeer leaves the rights of a site that is approved already, and gives none to any other.
func (s *State) approvePeer(site pbs.Site, standing pbs.PeerStanding) error {
	if err := s.CheckPeer(site); err != nil {
		return err
	}
	peer := &pbs.Peer{Site: site, Standing: standing}
	if old := s.config.PeerFor(site); old != nil {
		if old.Approved() {
			peer = edit(old)
		}
		if peer.Addresses = site.Addresses; len(site.Addresses) == 0 {
			peer.Addresses = old.Addresses
		}
	}
	s.putPeer(peer)
	return nil
}

// removePeer keeps the site's key, so that gossip does not bring it back.
func (s *State) removePeer(name string, force bool) error {
	peer := s.config.Peer(name)
	if peer == nil {
		return confattr.UnknownPeer(name)
	}
	if jobs := s.jobsWithPeer(peer.Name); jobs > 0 && !force && peer.Approved() {
		return pbs.ErrBusy.Because("%d jobs are under way with %s: run pbsserver peer drain %[2]s and let them end, or add --force to cut them off", jobs, peer.Name)
	}
	s.putPeer(&pbs.Peer{Site: peer.Site, Standing: pbs.PeerRemoved})
	return nil
}

// PeerAsHeard is a site's record after news of it, or nil if the news changes
// nothing. Gossip can only add a site without rights, or move such a site.
func (s *State) PeerAsHeard(site pbs.Site, source Source) *pbs.Peer {
	old := s.config.Peer(site.Name)
	switch {
	case len(site.Addresses) == 0:
	case old == nil:
		if len(s.config.Peers) < pbs.MaxPeers && s.CheckPeer(site) == nil {
			return &pbs.Peer{Site: site, Standing: pbs.PeerKnown}
		}
	case !old.Is(site) || slices.Equal(old.Addresses, site.Addresses):
	case old.Standing == pbs.PeerKnown || old.Approved() && source == FromItself:
		moved := edit(old)
		moved.Addresses = site.Addresses
		return moved
	}
	return nil
}

// checkPeersUnused refuses settings that delete a site with jobs, or the queue of a peer's jobs.
func (s *State) checkPeersUnused(next *pbs.Config) error {
	for _, peer := range s.config.Peers {
		if jobs := s.jobsWithPeer(peer.Name); jobs > 0 && next.Peer(peer.Name) == nil {
			return pbs.ErrBusy.Because("%d jobs are under way with %s: end them first", jobs, peer.Name)
		}
	}
	for _, peer := range next.Peers {
		if peer.Queue != "" && !next.Defines(peer.Queue) {
			return pbs.ErrBusy.Because("the jobs of peer %s go to queue %s: change its queue attribute first", peer.Name, peer.Queue)
		}
	}
	return nil
}

// SiteAddresses is where other sites reach this one.
func (s *State) SiteAddresses() []string {
	if published := s.config.Server.PeerAddresses; len(published) > 0 {
		return published
	}
	addresses := s.roster.Addresses()
	return addresses[:min(len(addresses), pbs.MaxSiteAddresses)]
}

// SiteHint is this cluster's spare and waiting work.
func (s *State) SiteHint() (hint pbs.SiteHint) {
	for _, host := range s.Hosts() {
		if host.InService() {
			hint.CPUs += host.CPUs()
			if !host.Exclusive() {
				hint.SpareCPUs += max(host.FreeCPUs(), 0)
			}
		}
	}
	for _, queue := range s.config.Queues {
		if counts := s.Counts(queue.Name); queue.PeerExport {
			hint.WaitingJobs += counts.Queued + counts.Begun
		}
	}
	return hint
}
