package peer

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func linkConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	// A leader that is frozen or cut off is given up after the sum of these two.
	config.KeepAliveInterval, config.ConnectionWriteTimeout = 2*time.Second, 8*time.Second
	// A stream carries at most its window in each round trip.
	config.MaxStreamWindowSize = 4 << 20
	config.StreamCloseTimeout = time.Minute
	config.LogOutput = io.Discard
	return config
}

// membership shows one site to another as having the gossip key. TLS has proved
// who both are, so it is of no use to a third.
func membership(key pbs.GossipKey, from, to pbs.Site) string {
	mac := hmac.New(sha256.New, key.Secret)
	mac.Write(slices.Concat([]byte("peerbatch federation "), from.Key, to.Key))
	return hex.EncodeToString(mac.Sum(nil))
}

func isRemoved(config *pbs.Config, site pbs.Site) bool {
	peer := config.PeerFor(site)
	return peer != nil && peer.Standing == pbs.PeerRemoved
}

// NotApproved is what a site is told that has no rights here.
func NotApproved(here, caller pbs.Site) *pbs.Error {
	return pbs.ErrUnauthorized.Because("%s has not approved %s: its admin can run pbsserver peer approve %[2]s %s", here.Name, caller.Name, caller.Fingerprint())
}

// Serve takes a site's link, and passes the requests on it to the handler. A
// site of the federation gets one without being approved, for gossip, so the
// handler must check its rights.
func (f *Federation) Serve(w http.ResponseWriter, r *http.Request, site pbs.Site, handler http.Handler) error {
	shown := []byte(r.Header.Get(api.FederationHeader))
	welcome := func(now Settings) bool {
		member := now.Gossip.Secret != nil && hmac.Equal(shown, []byte(membership(now.Gossip, site, f.self)))
		return now.Config.PeerFor(site).Approved() || member && !isRemoved(now.Config, site)
	}
	if settings, _ := f.Settings(); !welcome(settings) {
		return NotApproved(f.self, site)
	}
	conn, err := api.AcceptUpgrade(w, r)
	if err != nil {
		return err
	}
	session, err := yamux.Server(conn, linkConfig())
	if err != nil {
		return err
	}
	f.reconsider(site)
	open, closed := context.WithCancel(f.running)
	defer closed()
	web := link.NewServer(handler, f.Log)
	web.BaseContext = func(net.Listener) context.Context { return open }
	go web.Serve(streams{session}) //nolint:errcheck // it ends with the session
	f.guard(session, welcome)
	return nil
}

// guard waits for the end of a link, and brings it about once the term is over
// or the settings no longer allow it.
func (f *Federation) guard(session *yamux.Session, allowed func(Settings) bool) {
	defer session.Close()
	for settings, changed := f.Settings(); allowed(settings); settings, changed = f.Settings() {
		select {
		case <-changed:
		case <-session.CloseChan():
			return
		case <-f.running.Done():
			return
		}
	}
}

type streams struct{ *yamux.Session }

func (s streams) Accept() (net.Conn, error) {
	accepted, err := s.AcceptStream()
	if err != nil {
		return nil, net.ErrClosed
	}
	return &stream{Stream: accepted}, nil
}

// stream closes as a socket does. Yamux's own Close leaves a reader waiting.
type stream struct {
	*yamux.Stream
	mu     sync.Mutex
	closed bool
}

func (s *stream) Close() error {
	s.mu.Lock()
	s.closed = true
	_ = s.Stream.SetReadDeadline(time.Unix(1, 0)) // it cannot fail
	s.mu.Unlock()
	return s.Stream.Close()
}

func (s *stream) SetReadDeadline(deadline time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	return s.Stream.SetReadDeadline(deadline)
}

func (s *stream) SetDeadline(deadline time.Time) error {
	if err := s.SetReadDeadline(deadline); err != nil {
		return err
	}
	return s.SetWriteDeadline(deadline)
}
