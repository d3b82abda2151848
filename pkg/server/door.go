package server

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const pathProfiles = "/debug/pprof/"

// serveUser takes a request from this host's socket.
func (s *server) serveUser(w http.ResponseWriter, r *http.Request) error {
	voucher, err := link.Vouch(r, &s.accounts, s.host)
	if err != nil {
		return err
	}
	profile, profiling := strings.CutPrefix(r.URL.Path, pathProfiles)
	compacting := r.URL.Path == api.PathCompact && r.Method == http.MethodPost
	switch {
	case r.URL.Path == api.PathSelf:
		link.Respond(w, http.StatusOK, s.status())
	case (profiling || compacting) && !voucher.Privileged:
		return errPrivileged(r)
	case profile == "profile":
		pprof.Profile(w, r)
	case profiling:
		pprof.Handler(profile).ServeHTTP(w, r)
	case compacting:
		compacted, err := s.compact()
		if err != nil {
			return err
		}
		link.Respond(w, http.StatusOK, compacted)
	default:
		return s.atLeader(w, r, &voucher, func(l *leader) error { return l.answer(w, r, &s.self, voucher) })
	}
	return nil
}

func errPrivileged(r *http.Request) error {
	return pbs.ErrUnauthorized.Because("only root and the server's own user, on a server's host, may use %s", r.URL.Path)
}

// atLeader serves a request here if this server leads. If not, it passes the
// request on with the voucher or, without one, turns it away.
func (s *server) atLeader(w http.ResponseWriter, r *http.Request, voucher *link.Voucher, serve func(*leader) error) error {
	switch route, l := s.relay.Route(r.Context()), s.leader.Load(); {
	case route.Address == s.self.Address && l != nil:
		return serve(l)
	case s.relay.Closed():
		return link.TurnAway("server %s is stopping", s.self.Name)
	case route.Address == "" && !s.store.HasRoom(0):
		return link.TurnAway("no server leads, and the disk of %s is full: make room in %s", s.self.Name, s.dir)
	case route.Address == "" && s.status().Applied == 0:
		return link.TurnAway("no leader has called server %s since it joined: check that the others reach %s, and that pbsserver status there lists it", s.self.Name, s.self.Address)
	case route.Address == "":
		return link.TurnAway("no server leads: more than half of the servers must be running, and reach each other")
	case route.Address == s.self.Address || voucher == nil:
		return errNotLeading
	default:
		s.relay.Forward(w, r, route, *voucher)
		return nil
	}
}

// serveHost takes a request from the network. It is a user's if it has a
// voucher, which a daemon adds to all that it passes on; otherwise the host's own.
func (s *server) serveHost(w http.ResponseWriter, r *http.Request) error {
	if trust.FromSite(r.TLS) {
		return s.serveSite(w, r)
	}
	vouched := r.Header.Get(api.CallerHeader)
	joining := r.URL.Path == api.PathJoin
	if !joining && len(r.TLS.VerifiedChains) == 0 {
		return pbs.ErrUnauthorized.Because("this needs a host's certificate: join the cluster first")
	}
	if err := api.CheckProtocol(r.Header); err != nil {
		return pbs.ErrInvalidRequest.Because("%v", err)
	}
	if joining {
		anonymous := &link.Voucher{}
		if vouched != "" {
			anonymous = nil
		}
		return s.atLeader(w, r, anonymous, func(l *leader) error { return l.join(w, r) })
	}
	holder := trust.HolderOf(r.TLS.VerifiedChains[0][0])
	if vouched == "" {
		return s.serveDaemon(w, r, holder)
	}
	var voucher link.Voucher
	if err := json.Unmarshal([]byte(vouched), &voucher); err != nil {
		return pbs.ErrInvalidRequest.Because("reading %s: %v", api.CallerHeader, err)
	}
	return s.atLeader(w, r, nil, func(l *leader) error {
		return l.asMember(r, holder, func(r *http.Request, host *pbs.Member) error { return l.answer(w, r, host, voucher) })
	})
}

func (s *server) serveDaemon(w http.ResponseWriter, r *http.Request, holder trust.Holder) error {
	switch path := r.URL.Path; {
	case path == api.PathNode && holder.Role != pbs.ServerHost:
		l := s.awaitLead(r.Context())
		if l == nil {
			return errNotLeading
		}
		return l.asMember(r, holder, func(r *http.Request, host *pbs.Member) error { return l.serveNode(w, r, host, holder) })
	case path == api.PathSelf && holder.Role == pbs.ServerHost:
		link.Respond(w, http.StatusOK, s.status())
		return nil
	case path == api.PathErrand && holder.Role == pbs.ServerHost:
		return s.takeErrand(w, r, holder)
	case path == api.PathRaft && holder.Role == pbs.ServerHost:
		return s.acceptRaft(w, r, holder)
	}
	return pbs.ErrUnauthorized.Because("a %s host may not use %s", holder.Role, r.URL.Path)
}

// awaitLead returns nil if ctx ends or the server stops before it leads.
func (s *server) awaitLead(ctx context.Context) *leader {
	for ctx.Err() == nil && !s.relay.Closed() {
		route := s.relay.Route(ctx)
		if l := s.leader.Load(); route.Address == s.self.Address && l != nil && l.running.Err() == nil {
			return l
		}
		if route.Address != "" {
			select {
			case <-route.Done():
			case <-ctx.Done():
			}
		}
	}
	return nil
}

func (s *server) acceptRaft(w http.ResponseWriter, r *http.Request, holder trust.Holder) error {
	epoch, err := strconv.ParseUint(r.Header.Get(api.EpochHeader), 10, 64)
	if err != nil || epoch > s.store.Epoch() {
		return pbs.ErrInvalidRequest.Because("the cluster has been restored without server %s", s.self.Name)
	}
	var welcome context.Context
	s.store.Read(func(view store.View) {
		if key := trust.Fingerprint(holder.Key); epoch == s.store.Epoch() && !slices.Contains(view.Roster().Revoked, key) {
			welcome = s.visitors.welcome(&pbs.Member{Name: holder.Name, Role: holder.Role, Key: key})
		}
	})
	if welcome == nil {
		return pbs.ErrHostDenied.Because("server %s was removed, or the cluster has been restored without it", holder.Name)
	}
	// Two addresses may lead to one server, which must not count twice in a quorum.
	if r.Header.Get(api.KeyHeader) != s.self.Key {
		return pbs.ErrInvalidRequest.Because("another server, %s, answers at this address", s.self.Name)
	}
	conn, err := api.AcceptUpgrade(w, r)
	if err != nil {
		return err
	}
	s.store.ServeRaft(link.Until(welcome, conn))
	return nil
}

func (s *server) dialRaft(ctx context.Context, address, key string, epoch uint64) (net.Conn, error) {
	// Whichever server answers checks the key, so that it can first say if this one is out of date.
	header := http.Header{api.EpochHeader: {strconv.FormatUint(epoch, 10)}, api.KeyHeader: {key}}
	conn, err := link.Client(address, s.identity.ClientConfig()).Upgrade(ctx, api.PathRaft, header)
	if refusal, ok := errors.AsType[*pbs.Error](err); ok && refusal.Code == pbs.ErrHostDenied {
		s.stop(errors.Join(errors.New(refusal.Detail), ErrExpelled))
	}
	return conn, err
}

func (s *server) checkExpulsion(view store.View) {
	if slices.Contains(view.Roster().Revoked, s.self.Key) {
		s.stop(ErrExpelled)
	}
}
