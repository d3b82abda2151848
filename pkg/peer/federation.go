// Package peer connects a cluster's leader to the leaders of other sites. It
// keeps one mutual-TLS link to each, and gossips over those links about who is
// there and who has room. It decides nothing: rights are in the settings, and
// what it hears is a hint.
package peer

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Options configure a Federation.
type Options struct {
	Identity  *trust.Identity
	Authority *trust.Authority
	Log       *slog.Logger
	// Epoch and Term put this leader's gossip after that of every earlier one.
	Epoch, Term uint64
}

// Settings is the part of the replicated state that a Federation follows.
type Settings struct {
	Config    *pbs.Config
	Gossip    pbs.GossipKey
	Addresses []string
}

// Federation is the other sites, as one leader sees them during its term.
type Federation struct {
	Options
	self      pbs.Site
	transport *transport
	// running ends with the term, and with it every link.
	running context.Context

	mu       sync.Mutex
	settings Settings
	changed  beacon
	// routes and cards go by the sites' fingerprints.
	routes map[string]*route
	cards  map[string]card
	news   beacon
}

// New is a federation without peers, until Follow names some.
func New(running context.Context, options Options) *Federation {
	f := &Federation{
		Options: options, self: options.Authority.Site(), running: running,
		settings: Settings{Config: &pbs.Config{}}, routes: map[string]*route{}, cards: map[string]card{},
	}
	f.transport = newTransport(f)
	return f
}

// Follow takes in new settings. It does not block.
func (f *Federation) Follow(settings Settings) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settings = settings
	f.changed.flash()
}

// Settings returns the latest, and a channel that is closed when they change.
func (f *Federation) Settings() (Settings, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.settings, f.changed.next()
}

// Client calls the leader of an approved peer. A *pbs.Error always comes from
// one of that site's handlers; whatever else fails is an *api.Unreachable.
func (f *Federation) Client(name string) *api.Client {
	return &api.Client{Conf: api.Conf{Server: name}, Dial: func(ctx context.Context) (net.Conn, error) {
		settings, _ := f.Settings()
		peer := settings.Config.Peer(name)
		if !peer.Approved() {
			return nil, fmt.Errorf("%s is no approved peer of %s", name, f.self.Name)
		}
		return f.open(ctx, peer.Site)
	}}
}

// beacon tells any number of waiters of the next change. Its owner locks it.
type beacon struct{ lit chan struct{} }

func (b *beacon) next() <-chan struct{} {
	if b.lit == nil {
		b.lit = make(chan struct{})
	}
	return b.lit
}

func (b *beacon) flash() {
	if b.lit != nil {
		close(b.lit)
		b.lit = nil
	}
}
