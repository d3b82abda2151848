package server

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/peer"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func (l *leader) invitePeer(c *call, invitation *api.PeerInvitation, command *state.Command) (*api.Invited, error) {
	settings, _ := l.peers.Settings()
	token := trust.Token{Role: pbs.PeerSite, Authority: trust.Fingerprint(l.authority.Certificate.Raw), Secret: l.secretFor(command), Servers: settings.Addresses}
	if err := checkTokenLife(invitation.Lifetime); err != nil {
		return nil, err
	}
	command.Membership = &state.Membership{Invite: &pbs.Token{
		Hash: trust.Fingerprint([]byte(token.Secret)), Role: token.Role, Expires: pbs.TimeOf(time.Now()).Add(invitation.Lifetime),
	}}
	_, err := l.apply(c.Context(), command)
	return &api.Invited{Token: token.String()}, err
}

// joinPeer can be repeated from any point at which it was cut short.
func (l *leader) joinPeer(c *call, join *api.PeerJoin, command *state.Command) (*api.PeerStatus, error) {
	token, err := readInvitation(join.Token)
	if err != nil {
		return nil, pbs.ErrBadValue.Because("%v", err)
	}
	if l.identity.BelongsWith(token) {
		return nil, pbs.ErrBadValue.Because("this cluster made the token: run pbsserver peer join at the other site")
	}
	site, err := l.peers.Meet(c.Context(), token)
	if err != nil {
		return nil, pbs.ErrUnavailable.Because("no server in the token can be reached: check that its port is open to this cluster's servers, or have its admin set peer_addresses (%v)", err)
	}
	l.store.Read(func(view store.View) { err = view.CheckPeer(site) })
	if err != nil {
		return nil, err
	}
	if err := l.peers.Present(c.Context(), site, token.Secret); err != nil {
		if _, refused := errors.AsType[*pbs.Error](err); refused {
			return nil, fromPeer(err)
		}
		return nil, pbs.ErrUnavailable.Because("no leader of %s answers: try again with the same token (%v)", site.Name, err)
	}
	command.Peering = &state.Peering{Site: site, Standing: pbs.PeerJoined}
	return l.admitPeer(c, command)
}

func readInvitation(text string) (trust.Token, error) {
	token, err := trust.ParseToken(text)
	if err == nil && token.Role != pbs.PeerSite {
		err = errors.New("this token is for a host of that cluster: ask for one from pbsserver peer invite")
	}
	return token, cmp.Or(err, confattr.CheckSiteAddresses(token.Servers))
}

// admitPeer records a site and greets it, so that both have all they need when the admin gets the answer.
func (l *leader) admitPeer(c *call, command *state.Command) (*api.PeerStatus, error) {
	site := command.Peering.Site
	if _, err := l.apply(c.Context(), command); err != nil {
		return nil, err
	}
	l.Log.Info("a site is approved", "name", site.Name, "fingerprint", site.Fingerprint(), "by", c.caller.String())
	_ = l.greet(c.Context(), site) // the status tells
	settings, _ := l.peers.Settings()
	return new(l.peerStatus(cmp.Or(settings.Config.PeerFor(site), &pbs.Peer{Site: site}))), nil
}

func (l *leader) newGossipKey() *pbs.GossipKey {
	settings, _ := l.peers.Settings()
	key := &pbs.GossipKey{Made: max(pbs.TimeOf(time.Now()), settings.Gossip.Made+1), Secret: make([]byte, pbs.GossipKeyBytes)}
	rand.Read(key.Secret)
	return key
}

func (l *leader) approvePeer(c *call, choice *api.PeerChoice, command *state.Command) (*api.PeerStatus, error) {
	var others []string
	for _, known := range l.knownSites() {
		if !strings.EqualFold(known.Name, choice.Name) {
			continue
		}
		if strings.EqualFold(known.Fingerprint(), choice.Fingerprint) {
			command.Peering = &state.Peering{Site: known.Site, Standing: pbs.PeerApproved}
			return l.admitPeer(c, command)
		}
		others = append(others, known.Fingerprint())
	}
	if others == nil {
		return nil, confattr.UnknownPeer(choice.Name)
	}
	return nil, pbs.ErrBadValue.Because("no site named %s has the fingerprint %s: ask its admin for the first line of pbsserver peer list", choice.Name, pbs.Excerpt(choice.Fingerprint))
}

func (l *leader) removePeer(c *call, choice *api.PeerChoice, command *state.Command) (none struct{}, err error) {
	command.Peering = &state.Peering{Site: pbs.Site{Name: choice.Name}, Standing: pbs.PeerRemoved, Force: choice.Force}
	if _, err = l.apply(c.Context(), command); err == nil {
		l.Log.Info("a site is removed", "name", choice.Name, "by", c.caller.String())
	}
	return none, err
}

func (l *leader) rotateGossipKey(c *call, _ *struct{}, command *state.Command) (none struct{}, err error) {
	if settings, _ := l.peers.Settings(); settings.Gossip.Secret == nil {
		return none, pbs.ErrInvalidRequest.Because("this cluster has never had a peer, so it has no gossip key")
	}
	command.Peering = &state.Peering{Gossip: l.newGossipKey()}
	_, err = l.apply(c.Context(), command)
	return none, err
}

// knownSites is the recorded sites, and those that only gossip has because their names are taken.
func (l *leader) knownSites() []*pbs.Peer {
	settings, _ := l.peers.Settings()
	sites := slices.Clone(settings.Config.Peers)
	for _, heard := range l.peers.Heard() {
		if settings.Config.PeerFor(heard.Site) == nil {
			sites = append(sites, &pbs.Peer{Site: heard.Site, Standing: pbs.PeerKnown})
		}
	}
	slices.SortFunc(sites, func(a, b *pbs.Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Fingerprint(), b.Fingerprint()))
	})
	return sites
}

func (l *leader) peerStatus(site *pbs.Peer) api.PeerStatus {
	status := api.PeerStatus{Name: site.Name, Fingerprint: site.Fingerprint(), Standing: site.Standing, Drained: site.Drained, Addresses: site.Addresses}
	heard := l.peers.Heard()
	if at := slices.IndexFunc(heard, func(h peer.Heard) bool { return h.Is(site.Site) }); at >= 0 {
		status.Hint = &heard[at].Hint
	}
	settings, _ := l.peers.Settings()
	switch holder := settings.Config.Peer(site.Name); {
	case site.Approved():
		if problem := l.greetings.outcome(site.Site); problem != nil {
			status.Problem = pbs.Hearsay(problem.Error())
		}
		status.Linked = status.Problem == ""
	case holder != nil && !holder.Is(site.Site) || strings.EqualFold(site.Name, settings.Config.Name):
		status.Problem = "another site has the same name"
	}
	return status
}

func (l *leader) getPeers(c *call) error {
	self := l.authority.Site()
	peers := api.Peers{Self: api.PeerStatus{Name: self.Name, Fingerprint: self.Fingerprint(), Linked: true}, Sites: []api.PeerStatus{}}
	l.store.Read(func(view store.View) {
		peers.Self.Addresses, peers.Self.Hint, peers.KeyMade = view.SiteAddresses(), new(view.SiteHint()), view.Roster().Gossip.Made
	})
	for _, site := range l.knownSites() {
		peers.Sites = append(peers.Sites, l.peerStatus(site))
	}
	link.Respond(c.w, http.StatusOK, peers)
	return nil
}
