package server

import (
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const maxPacketBytes = 8 << 10

// addGossipRoutes needs no approval of the site, which has shown that it has the gossip key.
func (l *leader) addGossipRoutes(mux *http.ServeMux, site pbs.Site) {
	mux.Handle("GET "+api.PathSiteSync, refusing(l.peers.TakeSync))
	mux.Handle("POST "+api.PathSitePackets, refusing(func(w http.ResponseWriter, r *http.Request) error {
		packet, err := decodeBody[[]byte](w, r, maxPacketBytes)
		if err == nil {
			l.peers.TakePacket(site, *packet)
			link.Respond(w, http.StatusOK, struct{}{})
		}
		return err
	}))
}

func (l *leader) gossip() {
	hint := func() (hint pbs.SiteHint) {
		l.store.Read(func(view store.View) { hint = view.SiteHint() })
		return hint
	}
	if err := l.peers.Gossip(hint, l.stirred); err != nil {
		l.Log.Error("gossip with other sites has stopped", "error", err)
	}
}

// recordSites puts the sites that gossip has into the log, so that any leader
// can find the federation again, even without the site that invited this one.
func (l *leader) recordSites() {
	for l.running.Err() == nil {
		news := l.peers.News()
		for _, heard := range l.peers.Heard() {
			var isNews bool
			l.store.Read(func(view store.View) { isNews = view.PeerAsHeard(heard.Site, state.FromGossip) != nil })
			if isNews {
				_ = l.order(&state.Command{Peering: &state.Peering{Site: heard.Site, Heard: state.FromGossip}}) // the next news brings it up again
				// No site gets to fill the log.
				l.breathe()
			}
		}
		select {
		case <-news:
		case <-l.running.Done():
		}
	}
}
