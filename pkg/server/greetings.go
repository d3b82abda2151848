package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/peer"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	greetingInterval = 2 * time.Second
	// A key from far in the future could never be superseded.
	furthestKeyTime = pbs.Day
)

// greetings holds how the last greeting of each approved peer went, by fingerprint.
type greetings struct {
	mu       sync.Mutex
	outcomes map[string]error
}

var errNotGreeted = errors.New("it has not answered yet")

// note reports whether the link has come up or gone down.
func (g *greetings) note(site pbs.Site, outcome error) (turned bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.outcomes == nil {
		g.outcomes = map[string]error{}
	}
	earlier, greeted := g.outcomes[site.Fingerprint()]
	g.outcomes[site.Fingerprint()] = outcome
	return !greeted || (earlier == nil) != (outcome == nil)
}

func (g *greetings) outcome(site pbs.Site) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if outcome, greeted := g.outcomes[site.Fingerprint()]; greeted {
		return outcome
	}
	return errNotGreeted
}

func (l *leader) followPeers(view store.View) {
	l.peers.Follow(peer.Settings{Config: view.Config(), Gossip: view.Roster().Gossip, Addresses: view.SiteAddresses()})
}

// tendPeers keeps one greeter going for each site that has been approved in this term.
func (l *leader) tendPeers() {
	tended := map[string]bool{}
	for {
		settings, changed := l.peers.Settings()
		for _, other := range settings.Config.Peers {
			if other.Approved() && !tended[other.Fingerprint()] {
				tended[other.Fingerprint()] = true
				l.work.Go(func() { l.keepGreeting(other.Site) })
			}
		}
		select {
		case <-changed:
		case <-l.running.Done():
			return
		}
	}
}

// keepGreeting spreads this site's addresses and the gossip key as soon as they
// change, and finds out whether the link works.
func (l *leader) keepGreeting(site pbs.Site) {
	for l.running.Err() == nil {
		settings, changed := l.peers.Settings()
		var again <-chan time.Time
		if settings.Config.PeerFor(site).Approved() {
			_ = l.greet(l.running, site) // pbsserver peer list shows it
			again = time.After(greetingInterval)
		}
		select {
		case <-changed:
		case <-again:
		case <-l.running.Done():
		}
	}
}

func (l *leader) ownGreeting() api.Greeting {
	settings, _ := l.peers.Settings()
	return api.Greeting{Addresses: settings.Addresses, Gossip: settings.Gossip}
}

func (l *leader) greet(ctx context.Context, site pbs.Site) error {
	ctx, cancel := context.WithTimeout(ctx, api.SilenceLimit)
	defer cancel()
	// Read first: a key that is made after the site's removal must not reach it.
	own := l.ownGreeting()
	theirs, err := api.CallOnce[api.Greeting](ctx, l.peers.Client(site.Name), api.PathSiteGreeting, own)
	if down, ok := errors.AsType[*api.Unreachable](err); ok {
		err = down.Cause
	} else if err == nil {
		err = l.takeGreeting(site, theirs)
	}
	if l.greetings.note(site, err) && l.running.Err() == nil {
		l.Log.Info("link to a peer", "site", site.Name, "up", err == nil, "problem", err)
	}
	return err
}

func (l *leader) answerGreeting(c *peerCall, theirs *api.Greeting) (api.Greeting, error) {
	if err := l.takeGreeting(c.peer.Site, theirs); err != nil {
		return api.Greeting{}, err
	}
	// The request may have been held back until after a removal and a new key.
	settings, _ := l.peers.Settings()
	if !settings.Config.PeerFor(c.peer.Site).Approved() {
		return api.Greeting{}, peer.NotApproved(l.authority.Site(), c.peer.Site)
	}
	return api.Greeting{Addresses: settings.Addresses, Gossip: settings.Gossip}, nil
}

// takeGreeting writes to the log only what is new.
func (l *leader) takeGreeting(site pbs.Site, greeting *api.Greeting) error {
	site.Addresses = slices.Clip(greeting.Addresses)
	if err := confattr.CheckSiteAddresses(site.Addresses); err != nil {
		return pbs.ErrBadValue.Because("the addresses of %s: %v", site.Name, err)
	}
	change, isNews := &state.Peering{Site: site, Heard: state.FromItself}, false
	l.store.Read(func(view store.View) {
		if greeting.Gossip.Supersedes(view.Roster().Gossip) {
			change.Gossip = &greeting.Gossip
		}
		isNews = view.PeerAsHeard(site, state.FromItself) != nil
	})
	if l.ownGreeting().Gossip.Secret == nil && change.Gossip == nil {
		// Neither is in a federation, so these two found one.
		change.Gossip = l.newGossipKey()
	}
	if key := change.Gossip; key != nil && (len(key.Secret) != pbs.GossipKeyBytes || key.Made > pbs.TimeOf(time.Now()).Add(furthestKeyTime)) {
		return pbs.ErrBadValue.Because("the gossip key of %s is damaged, or from the future: check the clocks", site.Name)
	}
	if !isNews && change.Gossip == nil {
		return nil
	}
	return l.order(&state.Command{Peering: change})
}
