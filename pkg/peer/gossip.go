package peer

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	gossipLabel = "peerbatch"
	// hintInterval is the least time between two cards of one site.
	hintInterval = 200 * time.Millisecond
	// Memberlist forgets a site for good after a partition, so each that is
	// missing is called again, at pauses that grow between these two.
	shortestRejoin = 500 * time.Millisecond
	longestRejoin  = 10 * time.Second
)

// gossip is this leader's part in memberlist, whose delegates it is.
type gossip struct {
	*Federation
	list *memberlist.Memberlist
	ring *memberlist.Keyring

	ownMu  sync.Mutex
	own    card
	sealed []byte
}

// Gossip takes part in gossip from when the cluster has a key until the term
// ends. After each signal on stirred, it asks hint what there is to tell.
func (f *Federation) Gossip(hint func() pbs.SiteHint, stirred <-chan struct{}) error {
	settings, changed := f.Settings()
	for ; settings.Gossip.Secret == nil; settings, changed = f.Settings() {
		select {
		case <-changed:
		case <-f.running.Done():
			return nil
		}
	}
	g := &gossip{Federation: f, own: card{Name: f.self.Name, Key: f.self.Key, Serial: [3]uint64{f.Epoch, f.Term}}}
	g.revise(settings.Addresses, hint())
	if err := g.start(settings.Gossip); err != nil {
		return err
	}
	var work sync.WaitGroup
	work.Go(func() { g.keepJoining(&work) })
	err := g.keepTelling(hint, stirred)
	work.Wait()
	// It does not leave: the next leader carries on under the same name.
	return errors.Join(err, g.list.Shutdown())
}

func (g *gossip) start(key pbs.GossipKey) (err error) {
	if g.ring, err = memberlist.NewKeyring(nil, key.Secret); err != nil {
		return err
	}
	config := memberlist.DefaultWANConfig()
	config.Name, config.Label, config.Keyring, config.Transport = g.self.Fingerprint(), gossipLabel, g.ring, g.transport
	config.Delegate, config.Events, config.Alive = g, g, g
	config.GossipInterval, config.DisableTcpPings = hintInterval, true
	// A link's troubles are reported with its greeting.
	config.LogOutput = io.Discard
	g.list, err = memberlist.Create(config)
	return err
}

func (g *gossip) keepTelling(hint func() pbs.SiteHint, stirred <-chan struct{}) error {
	for {
		settings, changed := g.Settings()
		if old := g.ring.GetPrimaryKey(); !bytes.Equal(old, settings.Gossip.Secret) {
			if err := errors.Join(g.ring.AddKey(settings.Gossip.Secret), g.ring.UseKey(settings.Gossip.Secret), g.ring.RemoveKey(old)); err != nil {
				return err
			}
		}
		if g.revise(settings.Addresses, hint()) {
			_ = g.list.UpdateNode(time.Nanosecond) // it says only that the card is still on its way
		}
		select {
		case <-time.After(hintInterval):
		case <-g.running.Done():
		}
		select {
		case <-changed:
		case <-stirred:
		case <-g.running.Done():
			return nil
		}
	}
}

// revise reports whether the site's card has changed.
func (g *gossip) revise(addresses []string, hint pbs.SiteHint) bool {
	g.ownMu.Lock()
	defer g.ownMu.Unlock()
	next := g.own
	next.Addresses, next.CPUs, next.SpareCPUs, next.WaitingJobs = addresses, hint.CPUs, hint.SpareCPUs, hint.WaitingJobs
	if g.sealed != nil && reflect.DeepEqual(next, g.own) {
		return false
	}
	next.Serial[2]++
	g.own, g.sealed = next, next.seal(g.Authority)
	return true
}

// keepJoining starts one caller for each site that gets a record in this term.
func (g *gossip) keepJoining(work *sync.WaitGroup) {
	called := map[string]bool{}
	for g.running.Err() == nil {
		settings, changed := g.Settings()
		for _, peer := range settings.Config.Peers {
			if !called[peer.Fingerprint()] {
				called[peer.Fingerprint()] = true
				work.Go(func() { g.keepCalling(peer.Site) })
			}
		}
		select {
		case <-changed:
		case <-g.running.Done():
		}
	}
}

// keepCalling compares notes with a site while it is missing, and once under
// each key, since what was said while their keys differed is lost.
func (g *gossip) keepCalling(site pbs.Site) {
	var joinedWith []byte
	for pause := shortestRejoin; g.running.Err() == nil; {
		settings, changed := g.Settings()
		news := g.News()
		g.mu.Lock()
		_, heard := g.cards[site.Fingerprint()]
		g.mu.Unlock()
		var again <-chan time.Time
		if peer := settings.Config.PeerFor(site); peer == nil || peer.Standing == pbs.PeerRemoved || heard && bytes.Equal(joinedWith, settings.Gossip.Secret) {
			pause = shortestRejoin
		} else {
			key := g.ring.GetPrimaryKey()
			if _, err := g.list.Join([]string{addressOf(site).String()}); err == nil {
				joinedWith = key
			}
			again, news, pause = time.After(pause), nil, min(2*pause, longestRejoin)
		}
		select {
		case <-changed:
			pause = shortestRejoin
		case <-news:
		case <-again:
		case <-g.running.Done():
		}
	}
}

func (g *gossip) NodeMeta(int) []byte {
	g.ownMu.Lock()
	defer g.ownMu.Unlock()
	return g.sealed
}

// Sites say nothing beside their cards.
func (g *gossip) NotifyMsg([]byte)                {}
func (g *gossip) GetBroadcasts(int, int) [][]byte { return nil }
func (g *gossip) LocalState(bool) []byte          { return nil }
func (g *gossip) MergeRemoteState([]byte, bool)   {}

// NotifyAlive keeps out what one site says in another's name.
func (g *gossip) NotifyAlive(node *memberlist.Node) error {
	shown, err := openCard(node.Meta)
	if err != nil {
		return err
	}
	if site := shown.site(); node.Name != site.Fingerprint() || node.Address() != addressOf(site).String() {
		return errForged
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, heard := g.cards[node.Name]; !heard && len(g.cards) >= pbs.MaxPeers && g.settings.Config.PeerFor(shown.site()) == nil && !shown.site().Is(g.self) {
		return errors.New("the federation has too many sites")
	}
	return nil
}

func (g *gossip) NotifyJoin(node *memberlist.Node) { g.NotifyUpdate(node) }

// NotifyUpdate runs under memberlist's lock, and so must not call it.
func (g *gossip) NotifyUpdate(node *memberlist.Node) {
	shown, err := openCard(node.Meta)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && node.Name != g.self.Fingerprint() && shown.follows(g.cards[node.Name]) {
		g.cards[node.Name] = shown
		g.news.flash()
	}
}

func (g *gossip) NotifyLeave(node *memberlist.Node) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.cards, node.Name)
	g.news.flash()
}
