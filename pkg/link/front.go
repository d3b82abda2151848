package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Voucher is a daemon's word on who is calling. The leader believes as much of
// it as the host's role allows.
type Voucher struct {
	pbs.Caller
	// Privileged is root, or the user that the daemon runs as.
	Privileged bool `json:"privileged,omitzero"`
}

// ListenForCommands opens a daemon's Unix socket.
func ListenForCommands(path string) (net.Listener, error) {
	// Only root can run other users' jobs, so only root's daemons let them in.
	mode := fs.FileMode(0o600)
	if os.Getuid() == 0 {
		mode = 0o666
	}
	listener, err := api.Listen(path, mode)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(pbs.ErrUnavailable.Because("you have %d connections to this host's daemon, which is the limit: one qstat --wait can wait for many jobs", MostConnectionsPerUser))
	refusal := fmt.Appendf(nil, "HTTP/1.1 429 Too Many Requests\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	return &fairListener[uint32]{Listener: listener, most: MostConnectionsPerUser, partyOf: trust.PeerUID, refusal: refusal}, err
}

type uidKey struct{}

// NewServer serves the connections of Listen or of ListenForCommands.
func NewServer(handler http.Handler, log *slog.Logger) *http.Server {
	const mostHeaderBytes = 128 << 10
	return &http.Server{
		Handler: handler,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if local, ok := conn.(*counted[uint32]); ok {
				return context.WithValue(ctx, uidKey{}, local.party)
			}
			return ctx
		},
		ReadHeaderTimeout: api.SilenceLimit,
		IdleTimeout:       2 * idleConnectionLife,
		MaxHeaderBytes:    mostHeaderBytes,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
}

const idleConnectionLife = 30 * time.Second

// Vouch says who sent a request to this host's socket, as the kernel has it.
// Nothing in the request has a say.
func Vouch(r *http.Request, accounts *trust.Accounts, host string) (Voucher, error) {
	uid, ok := r.Context().Value(uidKey{}).(uint32)
	if !ok {
		return Voucher{}, errors.New("the connection does not say who is calling")
	}
	account, err := accounts.ByUID(uid)
	if errors.Is(err, trust.ErrNoAccount) {
		return Voucher{}, pbs.ErrBadUser.Because("user id %d has no account on %s", uid, host)
	} else if err != nil {
		return Voucher{}, err
	}
	voucher := Voucher{Caller: pbs.Caller{User: account.Name, Host: host, Root: uid == 0}, Privileged: uid == 0 || int(uid) == os.Getuid()}
	for _, group := range account.Groups {
		voucher.Groups = append(voucher.Groups, group.Name)
	}
	return voucher, nil
}
