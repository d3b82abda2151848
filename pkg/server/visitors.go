package server

import (
	"context"
	"net/http"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// visitors ends all that a host has open at the moment when it is removed.
type visitors struct {
	mu sync.Mutex
	// nodes go by name, and servers by key.
	nodes, servers map[string]visitor
	news           chan struct{}
}

type visitor struct {
	stay  context.Context
	expel context.CancelFunc
}

// welcome returns a context that lasts while the host belongs. It needs the
// store's lock, under which the host was found to belong.
func (v *visitors) welcome(host *pbs.Member) context.Context {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.nodes == nil {
		v.nodes, v.servers = map[string]visitor{}, map[string]visitor{}
	}
	list, name := v.nodes, host.Name
	if host.Role == pbs.ServerHost {
		list, name = v.servers, host.Key
	}
	entry, known := list[name]
	if !known {
		entry.stay, entry.expel = context.WithCancel(context.Background())
		list[name] = entry
	}
	return entry.stay
}

func (v *visitors) follow(view store.View, changes *state.Changes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	expel := func(list map[string]visitor, name string) {
		if entry, known := list[name]; known {
			entry.expel()
			delete(list, name)
		}
	}
	for _, change := range changes.Members {
		expel(v.nodes, change.Name)
	}
	for _, key := range view.Roster().Revoked {
		expel(v.servers, key)
	}
}

// alerted is closed when the servers or the settings next change.
func (v *visitors) alerted() <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.news == nil {
		v.news = make(chan struct{})
	}
	return v.news
}

func (v *visitors) alert() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.news != nil {
		close(v.news)
		v.news = nil
	}
}

// asMember serves a request if its certificate is that of a present member,
// and for as long as it is.
func (l *leader) asMember(r *http.Request, holder trust.Holder, serve func(*http.Request, *pbs.Member) error) error {
	var host *pbs.Member
	var stay context.Context
	l.store.Read(func(view store.View) {
		if host = view.Member(holder.Role, holder.Name); host != nil && host.Key == trust.Fingerprint(holder.Key) {
			stay = l.visitors.welcome(host)
		}
	})
	if stay == nil {
		// A leader that has been deposed unawares would not know a new host.
		if err := l.confirm(r.Context()); err != nil {
			return err
		}
		return pbs.ErrUnauthorized.Because("%s host %s does not belong to the cluster any more: join it again", holder.Role, holder.Name)
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(stay, cancel)()
	return serve(r.WithContext(ctx), host)
}
