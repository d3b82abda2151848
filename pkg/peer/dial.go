package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	// LeaderPatience is how long one attempt waits for a site to have a leader.
	LeaderPatience = 5 * time.Second
	// redialPause is the rest after a failure, however many callers want the site.
	redialPause = 250 * time.Millisecond
	// refusalPause is the longer rest after the site's leader has said no.
	refusalPause = time.Second
	pingPatience = 2 * time.Second
)

// route is one link to a site, or one attempt at it, which all callers share.
type route struct {
	// settled is closed once the other fields are set.
	settled chan struct{}
	session *yamux.Session
	err     error
	retry   time.Time
}

func (r *route) spent() bool {
	select {
	case <-r.settled:
		return r.err != nil && time.Now().After(r.retry) || r.err == nil && r.session.IsClosed()
	default:
		return false
	}
}

// open starts a stream to a site's leader.
func (f *Federation) open(ctx context.Context, site pbs.Site) (net.Conn, error) {
	// This is no attempt, or its failure would outlast the greeting that brings them.
	if len(site.Addresses) == 0 {
		return nil, errors.New("it has not told its addresses yet")
	}
	f.mu.Lock()
	r := f.routes[site.Fingerprint()]
	if r == nil || r.spent() {
		r = &route{settled: make(chan struct{})}
		f.routes[site.Fingerprint()] = r
		go f.establish(r, site, f.settings.Gossip)
	}
	f.mu.Unlock()
	select {
	case <-r.settled:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if r.err != nil {
		return nil, r.err
	}
	opened, err := r.session.OpenStream()
	if err != nil {
		return nil, err
	}
	return &stream{Stream: opened}, nil
}

// reconsider is for a site that has just shown that it is there. A failure to
// reach it is forgotten, and a link that it may have left with a dead leader is tried.
func (f *Federation) reconsider(site pbs.Site) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := f.routes[site.Fingerprint()]; r != nil {
		select {
		case <-r.settled:
			if r.retry = (time.Time{}); r.err == nil {
				go closeUnlessAlive(r.session)
			}
		default:
		}
	}
}

func closeUnlessAlive(session *yamux.Session) {
	overdue := time.AfterFunc(pingPatience, func() { _ = session.Close() })
	defer overdue.Stop()
	_, _ = session.Ping() // a session that has failed closes itself
}

func (f *Federation) establish(r *route, site pbs.Site, key pbs.GossipKey) {
	conn, err := reachLeader(f.running, site.Addresses, f.only(site), http.Header{api.FederationHeader: {membership(key, f.self, site)}})
	if err == nil {
		r.session, err = yamux.Client(conn, linkConfig())
	}
	if err != nil {
		r.err, r.retry = err, time.Now().Add(redialPause)
		// Callers take a *pbs.Error for a handler's answer.
		if refusal, refused := errors.AsType[*pbs.Error](err); refused {
			r.err, r.retry = errors.New(refusal.Detail), time.Now().Add(refusalPause)
		}
		close(r.settled)
		return
	}
	close(r.settled)
	f.guard(r.session, func(now Settings) bool { return !isRemoved(now.Config, site) })
}

// only accepts the servers of that very site.
func (f *Federation) only(site pbs.Site) *tls.Config {
	return f.Identity.SiteConfig(func(found pbs.Site, _ string) error {
		if !found.Is(site) {
			return fmt.Errorf("another cluster answers: %s, with fingerprint %s", found.Name, found.Fingerprint())
		}
		return nil
	})
}

// reachLeader asks all of a site's servers at once. Each answers only once it
// leads, so a change of leader costs no more than the election.
func reachLeader(ctx context.Context, addresses []string, config *tls.Config, header http.Header) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, LeaderPatience)
	defer cancel()
	conns, problems := make([]net.Conn, len(addresses)), make([]error, len(addresses))
	var attempts sync.WaitGroup
	for at, address := range addresses {
		attempts.Go(func() {
			conns[at], problems[at] = link.Client(address, config).Upgrade(ctx, api.PathSiteLink, header.Clone())
			if _, down := errors.AsType[*api.Unreachable](problems[at]); !down {
				cancel()
			}
		})
	}
	attempts.Wait()
	// A leader that has been deposed unawares may answer beside the real one. It soon closes the link.
	if conns = slices.DeleteFunc(conns, func(conn net.Conn) bool { return conn == nil }); len(conns) > 0 {
		for _, spare := range conns[1:] {
			_ = spare.Close() // nothing was sent on it
		}
		return conns[0], nil
	}
	var reasons []string
	for at, problem := range problems {
		down, ok := errors.AsType[*api.Unreachable](problem)
		switch {
		case !ok:
			return nil, problem
		case errors.Is(down, net.ErrClosed):
			reasons = append(reasons, addresses[at]+": it does not lead")
		default:
			reasons = append(reasons, fmt.Sprintf("%s: %v", addresses[at], down.Cause))
		}
	}
	return nil, errors.New(strings.Join(reasons, "; "))
}

// Meet finds out which site has made a token, without showing its secret.
func (f *Federation) Meet(ctx context.Context, token trust.Token) (pbs.Site, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	config := f.Identity.SiteConfig(func(_ pbs.Site, authority string) error {
		if authority != token.Authority {
			return trust.ErrWrongCluster
		}
		return nil
	})
	met, problems := make(chan pbs.Site, len(token.Servers)), make(chan error, len(token.Servers))
	for _, address := range token.Servers {
		go func() {
			conn, err := link.Dial(ctx, address, config)
			if err != nil {
				problems <- fmt.Errorf("%s: %w", address, err)
				return
			}
			defer conn.Close()
			secured, _ := conn.(*tls.Conn)
			site, _ := trust.SiteOf(new(secured.ConnectionState())) // the handshake has checked it
			met <- site
		}()
	}
	var reasons []string
	for range token.Servers {
		select {
		case site := <-met:
			site.Addresses = token.Servers
			return site, nil
		case problem := <-problems:
			reasons = append(reasons, problem.Error())
		}
	}
	return pbs.Site{}, errors.New(strings.Join(reasons, "; "))
}

// Present shows a token's secret to the site that made it, which then approves this one.
func (f *Federation) Present(ctx context.Context, site pbs.Site, secret string) error {
	conn, err := reachLeader(ctx, site.Addresses, f.only(site), http.Header{api.InvitationHeader: {secret}})
	if err == nil {
		_ = conn.Close() // that it opened is the answer
		f.reconsider(site)
	}
	return err
}
