package mom

import (
	"log/slog"
	"net/http"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// serveCommands passes this host's commands to the leader until it is closed.
func (a *agent) serveCommands() (*http.Server, error) {
	if err := conf.WriteForCommands(a.commands); err != nil {
		return nil, err
	}
	listener, err := link.ListenForCommands(a.commands.Socket)
	if err != nil {
		return nil, err
	}
	web := link.NewServer(http.HandlerFunc(a.passOn), slog.Default())
	go web.Serve(listener) //nolint:errcheck // it returns only once it is closed
	return web, nil
}

func (a *agent) passOn(w http.ResponseWriter, r *http.Request) {
	voucher, err := link.Vouch(r, &a.accounts, a.node.Name)
	if r.URL.Path == api.PathSelf || r.URL.Path == api.PathCompact {
		err = pbs.ErrInvalidRequest.Because("this works only on a server's own host")
	}
	if err != nil {
		link.Refuse(w, err)
	} else if route := a.servers.relay.Route(r.Context()); route.Address == "" {
		link.Refuse(w, a.servers.noLeader())
	} else {
		a.servers.relay.Forward(w, r, route, voucher)
	}
}
