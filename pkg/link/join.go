package link

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// ErrPeerToken is the answer to a host that would join with a site's invitation.
var ErrPeerToken = errors.New("this token is for another cluster: use pbsserver peer join")

// ReadToken reads a token from an operand or, for "-", from the input, which
// keeps it out of the process list.
func ReadToken(operand string, input io.Reader) (trust.Token, error) {
	const longestToken = 64 << 10
	if operand != "-" {
		return trust.ParseToken(operand)
	}
	text, err := io.ReadAll(io.LimitReader(input, longestToken))
	if err != nil {
		return trust.Token{}, err
	}
	if strings.TrimSpace(string(text)) == "" {
		return trust.Token{}, errors.New("standard input has no token: give it the line that pbsserver token prints")
	}
	return trust.ParseToken(string(text))
}

// HostName is this host's name without its domain.
func HostName() string {
	host, _ := os.Hostname() // without one, --name is asked for
	host, _, _ = strings.Cut(host, ".")
	return host
}

// Reach connects to one of a token's servers.
func Reach(ctx context.Context, token trust.Token) (net.Conn, error) {
	var problems []error
	for _, address := range token.Servers {
		conn, err := Dial(ctx, address, token.ClientConfig())
		if err == nil {
			return conn, nil
		}
		problems = append(problems, fmt.Errorf("%s: %w", address, err))
	}
	return nil, fmt.Errorf("no server in the token can be reached: check that pbsserver runs, that its port is open, and that the clocks agree\n%w", errors.Join(problems...))
}

// Join presents a token with a new key. The caller saves the identity last,
// since that marks a folder as set up.
func Join(ctx context.Context, token trust.Token, request api.Join) (ed25519.PrivateKey, *api.Joined, error) {
	if err := pbs.CheckHostName(request.Name); err != nil {
		return nil, nil, fmt.Errorf("--name: %w", err)
	}
	conn, err := Reach(ctx, token)
	if err != nil {
		return nil, nil, err
	}
	_ = conn.Close() // it only showed that the cluster is there
	key := trust.NewKey()
	request.Secret, request.Role, request.Proof = token.Secret, token.Role, trust.ProveKey(key, token.Secret)
	request.Key, _ = key.Public().(ed25519.PublicKey)
	// Any server passes the request on to the leader.
	client := &api.Client{Dial: func(ctx context.Context) (net.Conn, error) { return Reach(ctx, token) }}
	client.Server = token.Servers[0]
	joined, err := client.Join(ctx, request)
	return key, joined, err
}

// CheckUnused refuses a folder that holds a daemon already.
func CheckUnused(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, trust.IdentityFile)); err == nil {
		return fmt.Errorf("%s belongs to a cluster already: start its daemon, or choose another --dir; to set this host up anew, move that folder away first", dir)
	}
	return nil
}

// JoinNode makes a folder that of a compute or login node. What else is in it,
// such as the record of running jobs, stays.
func JoinNode(ctx context.Context, dir string, token trust.Token, name string, settings conf.Mom) error {
	if token.Role == pbs.PeerSite {
		return ErrPeerToken
	}
	if token.Role == pbs.ServerHost {
		return errors.New("this token is for a server: use pbsserver join, or make one with pbsserver token --role compute")
	}
	key, joined, err := Join(ctx, token, api.Join{Name: name})
	if err != nil {
		return err
	}
	settings.Servers = joined.Servers
	if err := errors.Join(settings.Write(dir), Known{Epoch: joined.Epoch}.Save(dir)); err != nil {
		return err
	}
	return trust.SaveIdentity(dir, key, joined.Certificate, joined.Authority)
}
