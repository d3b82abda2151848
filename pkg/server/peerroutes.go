package server

import (
	"context"
	"net/http"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// peerCall is one request from the leader of an approved peer. Its context ends with the link.
type peerCall struct {
	*http.Request
	w    http.ResponseWriter
	peer *pbs.Peer
}

type peerHandler func(*peerCall) error

// peerHandlers is all that an approved peer may ask.
func (l *leader) peerHandlers() map[string]peerHandler {
	return map[string]peerHandler{
		"POST " + api.PathSiteGreeting: peerExchange(l.answerGreeting),
		"GET " + api.PathSiteLoans:     l.serveLoans,
		"POST " + api.PathSiteExchange: l.serveSiteExchange,
		"POST " + api.PathSiteErrand:   l.serveSiteErrand,
		"POST " + api.PathSiteDelivery: peerExchange(l.takeSiteDelivery),
		"GET " + api.PathSiteMeeting:   l.serveSiteMeeting,
		"POST " + api.PathSiteOverview: peerExchange(l.showOverview),
		"POST " + api.PathSiteJobs:     l.listForVisitor,
	}
}

// peerExchange is a handler with one value each way.
func peerExchange[Body, Answer any](handle func(*peerCall, *Body) (Answer, error)) peerHandler {
	return func(c *peerCall) error {
		body, err := decodeBody[Body](c.w, c.Request, maxBodyBytes)
		if err != nil {
			return err
		}
		answer, err := handle(c, body)
		if err == nil {
			link.Respond(c.w, http.StatusOK, answer)
		}
		return err
	}
}

// serveSite takes a connection from another cluster, which can only become a link.
func (s *server) serveSite(w http.ResponseWriter, r *http.Request) error {
	site, err := trust.SiteOf(r.TLS)
	if err != nil {
		return pbs.ErrUnauthorized.Because("the caller is refused: %v", err)
	}
	if r.URL.Path != api.PathSiteLink {
		return pbs.ErrUnauthorized.Because("another site may only open a link")
	}
	if err := api.CheckProtocol(r.Header); err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	waiting, cancel := context.WithTimeout(r.Context(), 2*peer.LeaderPatience)
	defer cancel()
	l := s.awaitLead(waiting)
	if l == nil {
		return errNotLeading
	}
	if err := l.confirm(waiting); err != nil {
		return err
	}
	if secret := r.Header.Get(api.InvitationHeader); secret != "" {
		if err := l.acceptInvited(site, trust.Fingerprint([]byte(secret))); err != nil {
			return err
		}
	}
	return l.peers.Serve(w, r, site, l.routesFor(site))
}

// acceptInvited is open to anybody, so it writes nothing to the log without a valid token.
func (l *leader) acceptInvited(site pbs.Site, token string) (err error) {
	l.store.Read(func(view store.View) { err = view.CheckInvited(site, token, pbs.TimeOf(time.Now())) })
	if err != nil {
		return err
	}
	if err := l.order(&state.Command{Peering: &state.Peering{Site: site, Token: token}}); err != nil {
		return err
	}
	l.Log.Info("a site has joined", "name", site.Name, "fingerprint", site.Fingerprint())
	return nil
}

// routesFor serves one site's link, and checks its standing anew for each request.
func (l *leader) routesFor(site pbs.Site) http.Handler {
	mux, handlers := http.NewServeMux(), l.peerHandlers()
	handlers["/"] = func(c *peerCall) error {
		return pbs.ErrInvalidRequest.Because("site %s has no %s %s for peers", l.identity.Cluster(), c.Method, c.URL.Path)
	}
	for pattern, handle := range handlers {
		mux.Handle(pattern, refusing(func(w http.ResponseWriter, r *http.Request) error {
			c := &peerCall{Request: r, w: w}
			l.store.Read(func(view store.View) { c.peer = view.Config().PeerFor(site) })
			if !c.peer.Approved() {
				return link.TurnAway("%s", peer.NotApproved(l.authority.Site(), site).Detail)
			}
			return handle(c)
		}))
	}
	l.addGossipRoutes(mux, site)
	return mux
}
