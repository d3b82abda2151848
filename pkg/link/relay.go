package link

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
)

const (
	// LeaderPatience is how long a request waits for an election. The command
	// then asks again.
	LeaderPatience = 2 * time.Second
	// answerPatience bounds the wait for a leader that has frozen and, for want
	// of a quorum, has no successor.
	answerPatience = 30 * time.Second
)

// Route is the way to the leader, for as long as its context lasts.
type Route struct {
	context.Context
	Address string
	end     context.CancelFunc
}

// Relay passes commands on to whichever server leads.
type Relay struct {
	transport *http.Transport
	buffers   bufferPool

	// open ends with Close, and so does every route.
	open  context.Context
	Close context.CancelFunc

	mu    sync.Mutex
	route Route
}

// NewRelay is a relay that knows of no leader yet.
func NewRelay(config *tls.Config) *Relay {
	const mostIdleConnections = 64
	r := &Relay{transport: &http.Transport{
		DialTLSContext:        func(ctx context.Context, _, address string) (net.Conn, error) { return Dial(ctx, address, config) },
		MaxIdleConnsPerHost:   mostIdleConnections,
		IdleConnTimeout:       idleConnectionLife,
		ResponseHeaderTimeout: answerPatience,
		DisableCompression:    true,
	}}
	r.open, r.Close = context.WithCancel(context.Background())
	r.route.Context, r.route.end = context.WithCancel(r.open)
	return r
}

// Closed reports whether Close has been called.
func (r *Relay) Closed() bool { return r.open.Err() != nil }

// Follow names the leader, or with "" none. Requests that are out with another
// are cut off, so that their commands try again.
func (r *Relay) Follow(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if address != r.route.Address {
		r.route.end()
		r.route = Route{Address: address}
		r.route.Context, r.route.end = context.WithCancel(r.open)
	}
}

// Route returns the way to the leader, after a short wait if there is none.
// Its Address is empty if none has come.
func (r *Relay) Route(ctx context.Context) Route {
	for deadline := time.Now().Add(LeaderPatience); ; {
		r.mu.Lock()
		route := r.route
		r.mu.Unlock()
		if route.Address != "" || r.Closed() {
			return route
		}
		select {
		case <-route.Done():
		case <-ctx.Done():
			return route
		case <-time.After(time.Until(deadline)):
			return route
		}
	}
}

// Forward sends a request along a route, and passes back the answer.
func (r *Relay) Forward(w http.ResponseWriter, request *http.Request, route Route, voucher Voucher) {
	vouched, err := json.Marshal(voucher)
	if err != nil {
		Refuse(w, err)
		return
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	defer context.AfterFunc(route, cancel)()
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }})
	proxy := httputil.ReverseProxy{
		Transport:  r.transport,
		BufferPool: &r.buffers,
		ErrorLog:   slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		Rewrite: func(proxied *httputil.ProxyRequest) {
			out := proxied.Out
			out.URL.Scheme, out.URL.Host = "https", route.Address
			out.Header.Set(api.CallerHeader, string(vouched))
			// A scheduler has a version of its own.
			if out.Header.Get(api.ProtocolHeader) == "" {
				out.Header.Set(api.ProtocolHeader, api.ProtocolRange())
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			Refuse(w, Retry{MaybeApplied: sent.Load(), Cause: fmt.Errorf("the leader at %s did not answer: %w", route.Address, err)})
		},
	}
	proxy.ServeHTTP(w, request.WithContext(ctx))
}

const bufferBytes = 32 << 10

type bufferPool struct{ sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.Pool.Get().(*[bufferBytes]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferBytes)
}

func (p *bufferPool) Put(buffer []byte) { p.Pool.Put((*[bufferBytes]byte)(buffer)) }
