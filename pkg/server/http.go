package server

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/pprof"
	"os"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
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
	// trusted is root or the user that the daemons run as.
	trusted bool
}

// unavailable is a failure after which the client should try again.
type unavailable struct{ error }

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]func(*call) error{
		"POST " + api.PathJobs:          exchange(s.submit),
		"POST " + api.PathActions:       exchange(s.act),
		"POST " + api.PathManage:        exchange(s.manage),
		"POST " + api.PathTerminate:     exchange(s.terminate),
		"POST " + api.PathQuery:         withBody(s.list),
		"POST " + api.PathWait:          withBody(s.wait),
		"GET " + api.PathJobs:           func(c *call) error { return s.list(c, &api.Query{}) },
		"GET " + api.PathJobs + "/{id}": s.getJob,
		"GET " + api.PathCluster:        s.getCluster,
		"GET " + api.PathNodes:          s.getNodes,
		"GET " + api.PathNode:           trustedOnly(s.serveNode),
		"GET " + api.PathScheduler:      trustedOnly(s.serveScheduler),
		"GET /debug/pprof/{name}":       trustedOnly(profile),
		"/":                             unknownPath,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			c, err := s.identify(w, r)
			if err == nil {
				err = handle(c)
			}
			if err != nil {
				refuse(w, err)
			}
		})
	}
	return mux
}

func unknownPath(c *call) error {
	return pbs.ErrInvalidRequest.Because("this server has no %s %s", c.Method, c.URL.Path)
}

func profile(c *call) error {
	if name := c.PathValue("name"); name == "profile" {
		pprof.Profile(c.w, c.Request)
	} else {
		pprof.Handler(name).ServeHTTP(c.w, c.Request)
	}
	return nil
}

type connKey struct{}

func withConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// identify asks the kernel who is calling. Nothing in the request has a say.
func (s *server) identify(w http.ResponseWriter, r *http.Request) (*call, error) {
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	uid, err := trust.PeerUID(conn)
	if err != nil {
		return nil, err
	}
	account, err := s.accounts.ByUID(uid)
	if errors.Is(err, trust.ErrNoAccount) {
		return nil, pbs.ErrBadUser.Because("user id %d has no account on %s", uid, s.host)
	} else if err != nil {
		return nil, err
	}
	c := &call{Request: r, w: w, trusted: uid == 0 || int(uid) == os.Getuid()}
	c.caller = pbs.Caller{User: account.Name, Host: s.host, Root: uid == 0}
	for _, group := range account.Groups {
		c.caller.Groups = append(c.caller.Groups, group.Name)
	}
	if c.trusted {
		c.caller.Role = pbs.ManagerRole
	} else {
		s.store.Read(func(view store.View) { c.caller.Role = view.RoleOf(c.caller) })
	}
	return c, nil
}

func trustedOnly(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		if !c.trusted {
			return pbs.ErrUnauthorized.Because("only root and the server's own user may use %s", c.URL.Path)
		}
		return handle(c)
	}
}

func withBody[Body any](handle func(*call, *Body) error) func(*call) error {
	return func(c *call) error {
		if c.ContentLength > maxBodyBytes {
			return pbs.ErrInvalidRequest.Because("the request has %d bytes, and the limit is %d", c.ContentLength, maxBodyBytes)
		}
		decoder := json.NewDecoder(http.MaxBytesReader(c.w, c.Body, maxBodyBytes))
		decoder.DisallowUnknownFields()
		body := new(Body)
		if err := decoder.Decode(body); err != nil {
			return pbs.ErrInvalidRequest.Because("reading the request: %v", err)
		}
		return handle(c, body)
	}
}

func exchange[Body, Answer any](handle func(*call, *Body) (Answer, error)) func(*call) error {
	return withBody(func(c *call, body *Body) error {
		answer, err := handle(c, body)
		if err == nil {
			respond(c.w, http.StatusOK, answer)
		}
		return err
	})
}

func respond[Answer any](w http.ResponseWriter, status int, answer Answer) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // a client that has gone retries by request id
}

func refuse(w http.ResponseWriter, err error) {
	refusal, status := pbs.AsError(err), http.StatusBadRequest
	switch refusal.Code {
	case pbs.ErrSystem:
		status = http.StatusInternalServerError
	case pbs.ErrUnauthorized:
		status = http.StatusForbidden
	case pbs.ErrUnknownJob:
		status = http.StatusNotFound
	}
	if _, retry := errors.AsType[unavailable](err); retry {
		status = http.StatusServiceUnavailable
	}
	respond(w, status, refusal)
}

// command starts a command in the caller's name, under the request's id.
func (c *call) command() (*state.Command, error) {
	id := c.Header.Get(api.RequestIDHeader)
	if len(id) > maxRequestIDLength {
		return nil, pbs.ErrInvalidRequest.Because("%s has %d characters, and the limit is %d", api.RequestIDHeader, len(id), maxRequestIDLength)
	}
	return &state.Command{Request: id, Caller: c.caller}, nil
}

// apply commits a command, and turns its refusal into an error.
func (s *server) apply(ctx context.Context, command *state.Command) (state.Outcome, error) {
	outcome, err := s.store.Apply(ctx, command)
	if err != nil {
		return outcome, unavailable{err}
	}
	if outcome.Refusal != nil {
		return outcome, outcome.Refusal
	}
	return outcome, nil
}
