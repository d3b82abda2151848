package server

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	// maxBodyBytes holds the largest script and environment in base64.
	maxBodyBytes       = 32 << 20
	maxRequestIDLength = 128
)

// call is one request with its caller.
type call struct {
	*http.Request
	w      http.ResponseWriter
	caller pbs.Caller
	host   *pbs.Member
	// privileged is root or the daemons' own user, on a server's host.
	privileged bool
	share      *share
	// visitor is set if the caller stands for the user of a peer.
	visitor *visitorOf
}

type handler func(*call) error

type callKey struct{}

func (l *leader) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]handler{
		"POST " + api.PathJobs:          exchange(l.submit),
		"POST " + api.PathActions:       exchange(l.act),
		"POST " + api.PathManage:        exchange(l.manage),
		"POST " + api.PathReservations:  exchange(l.reserve),
		"GET " + api.PathReservations:   l.reading(l.getReservations),
		"POST " + api.PathTerminate:     exchange(l.terminate),
		"POST " + api.PathGuests:        exchange(l.admitGuest),
		"POST " + api.PathAttach:        exchange(l.attach),
		"POST " + api.PathDead:          exchange(l.declareDead),
		"POST " + api.PathTokens:        forManagers(exchange(l.invite)),
		"POST " + api.PathRemove:        forManagers(exchange(l.remove)),
		"POST " + api.PathPeerInvite:    forManagers(exchange(l.invitePeer)),
		"POST " + api.PathPeerJoin:      forManagers(exchange(l.joinPeer)),
		"POST " + api.PathPeerApprove:   forManagers(exchange(l.approvePeer)),
		"POST " + api.PathPeerRemove:    forManagers(exchange(l.removePeer)),
		"POST " + api.PathPeerReclaim:   forManagers(exchange(l.reclaim)),
		"POST " + api.PathPeerRotate:    forManagers(exchange(l.rotateGossipKey)),
		"POST " + api.PathVisit:         withBody(l.visit),
		"GET " + api.PathPeers:          l.reading(l.getPeers),
		"POST " + api.PathQuery:         l.reading(withBody(l.listAnywhere)),
		"POST " + api.PathWait:          l.reading(withBody(l.wait)),
		"POST " + api.PathPeek:          l.reading(withBody(l.peek)),
		"POST " + api.PathFetch:         l.reading(withBody(l.fetch)),
		"GET " + api.PathJobs:           l.reading(func(c *call) error { return l.list(c, &api.Query{}) }),
		"GET " + api.PathJobs + "/{id}": l.reading(l.getJob),
		"GET " + api.PathWhy + "{id}":   l.reading(l.why),
		"GET " + api.PathCluster:        l.reading(l.getCluster),
		"GET " + api.PathResources:      l.reading(l.getResources),
		"GET " + api.PathFairShare:      l.reading(l.getFairShare),
		"POST " + api.PathFairShare:     forManagers(exchange(l.editUsage)),
		"GET " + api.PathNodes:          l.reading(l.getNodes),
		"GET " + api.PathMembers:        l.reading(l.getMembers),
		"GET " + api.PathBackup:         forManagers(l.reading(l.backup)),
		"GET " + api.PathScheduler:      l.serveScheduler,
		"/":                             unknownPath,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			c, _ := r.Context().Value(callKey{}).(*call)
			c.Request = r
			if err := handle(c); err != nil {
				link.Refuse(w, err)
			}
		})
	}
	return mux
}

// answer serves a user's request, for which that host vouches.
func (l *leader) answer(w http.ResponseWriter, r *http.Request, host *pbs.Member, voucher link.Voucher) (err error) {
	if r.URL.Path == api.PathMeeting {
		return l.serveMeeting(w, r, voucher.User)
	}
	if r.URL.Path == api.PathExchange {
		return l.serveExchange(w, r, host, voucher.User)
	}
	if r.URL.Path == api.PathPresence {
		return l.presence(w, r, host, voucher)
	}
	c := &call{w: w, host: host, privileged: host.Role == pbs.ServerHost && voucher.Privileged}
	l.store.Read(func(view store.View) { c.caller, err = believe(view, host, voucher) })
	if err != nil {
		return err
	}
	c.share = l.shares.of(c.caller.User)
	l.routes.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
	return nil
}

func unknownPath(c *call) error {
	return pbs.ErrInvalidRequest.Because("this server has no %s %s for users", c.Method, c.URL.Path)
}

func forManagers(handle handler) handler {
	return func(c *call) error {
		if c.caller.Role < pbs.ManagerRole {
			return pbs.ErrUnauthorized.Because("this needs a manager, on a server's host or one that joined with --admin")
		}
		return handle(c)
	}
}

// reading keeps a leader that has been deposed unawares from showing stale state.
func (l *leader) reading(handle handler) handler {
	return func(c *call) error {
		if err := l.confirm(c.Context()); err != nil {
			return err
		}
		return handle(c)
	}
}

func (l *leader) confirm(ctx context.Context) error {
	if l.store.Confirm(ctx, l.term) != nil {
		return errNotLeading
	}
	return nil
}

func decodeBody[Body any](w http.ResponseWriter, r *http.Request, most int64) (*Body, error) {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, most))
	decoder.DisallowUnknownFields()
	body := new(Body)
	if err := decoder.Decode(body); err != nil {
		return nil, pbs.ErrInvalidRequest.Because("reading the request: %v", err)
	}
	return body, nil
}

func withBody[Body any](handle func(*call, *Body) error) handler {
	return func(c *call) error {
		size := c.ContentLength
		if size > maxBodyBytes {
			return pbs.ErrInvalidRequest.Because("the request has %d bytes, and the limit is %d", size, maxBodyBytes)
		} else if size < 0 {
			size = maxBodyBytes
		}
		if err := c.share.bodies.Acquire(c.Context(), size); err != nil {
			return link.Retry{Cause: err}
		}
		defer c.share.bodies.Release(size)
		body, err := decodeBody[Body](c.w, c.Request, maxBodyBytes)
		if err != nil {
			return err
		}
		return handle(c, body)
	}
}

// exchange is a handler of changes.
func exchange[Body, Answer any](handle func(*call, *Body, *state.Command) (Answer, error)) handler {
	return withBody(func(c *call, body *Body) error {
		id := c.Header.Get(api.RequestIDHeader)
		if len(id) > maxRequestIDLength {
			return pbs.ErrInvalidRequest.Because("%s has %d characters, and the limit is %d", api.RequestIDHeader, len(id), maxRequestIDLength)
		}
		if c.caller.User == "" {
			return pbs.ErrUnauthorized.Because("root on %s may only look, since that host did not join with --admin: use an ordinary account, or a server's host", c.caller.Host)
		}
		answer, err := handle(c, body, &state.Command{Request: id, Caller: c.caller})
		if err == nil {
			link.Respond(c.w, http.StatusOK, answer)
		}
		return err
	})
}
