package server

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// Place is a new server's folder, name and address. Without an address it gets
// the one that this machine has.
type Place struct{ Dir, Name, Address string }

// check completes the place, before anything is written.
func (p *Place) check(ownAddress func() (string, error)) (err error) {
	if err := pbs.CheckHostName(p.Name); err != nil {
		return fmt.Errorf("--name: %w", err)
	}
	if err := link.CheckUnused(p.Dir); err != nil {
		return err
	}
	if p.Address == "" {
		if p.Address, err = ownAddress(); err != nil {
			return err
		}
	}
	if p.Address, err = conf.Address(p.Address); err != nil {
		return fmt.Errorf("--address: %w", err)
	}
	p.Dir, err = conf.OwnFolder(p.Dir)
	return err
}

// onlyAddress does not guess between networks.
func onlyAddress() (string, error) {
	networks, err := net.InterfaceAddrs()
	var found []string
	for _, network := range networks {
		if network, ok := network.(*net.IPNet); ok && network.IP.IsGlobalUnicast() && network.IP.To4() != nil {
			found = append(found, network.IP.String())
		}
	}
	if len(found) != 1 {
		return "", errors.Join(fmt.Errorf("say with --address where the other hosts reach this one; it has: %s", strings.Join(append(found, "127.0.0.1"), ", ")), err)
	}
	return found[0], nil
}

// save writes all but the store. The identity marks the folder as set up.
func (p *Place) save(authority *trust.Authority, key ed25519.PrivateKey) error {
	public, _ := key.Public().(ed25519.PublicKey)
	certificate, err := authority.Issue(p.Name, pbs.ServerHost, public, ownCertificateLife)
	if err := cmp.Or(err, conf.Server{Address: p.Address}.Write(p.Dir), trust.SaveSecret(filepath.Join(p.Dir, authorityFile), authority.PEM())); err != nil {
		return err
	}
	return trust.SaveIdentity(p.Dir, key, certificate, authority.Certificate.Raw)
}

func offline(dir string, self pbs.Member) store.Options {
	return store.Options{Dir: dir, Self: self, Level: state.Level, Log: slog.Default(), Fatal: func(err error) {
		slog.Error("nothing has been changed", "error", err)
		os.Exit(1)
	}}
}

// found sets up the first server of an epoch, around the store that fill makes.
func (p *Place) found(authority *trust.Authority, fill func(store.Options) error) error {
	key := trust.NewKey()
	public, _ := key.Public().(ed25519.PublicKey)
	if err := fill(offline(p.Dir, serverMember(p.Name, public, p.Address))); err != nil {
		return err
	}
	return p.save(authority, key)
}

// CheckClusterName refuses a name that cannot end a job id.
func CheckClusterName(name string) error {
	// Listings cut a job id at its second dot.
	if pbs.CheckHostName(name) != nil || strings.Contains(name, ".") {
		return fmt.Errorf("%q: use letters, digits, dashes and underscores", name)
	}
	return nil
}

// Init creates a cluster with those settings, and its certificate authority.
func Init(place *Place, config *pbs.Config) error {
	if err := place.check(onlyAddress); err != nil {
		return err
	}
	authority, err := trust.NewAuthority(config.Name)
	if err != nil {
		return err
	}
	return place.found(authority, func(options store.Options) error { return store.Create(options, config) })
}

// serverAt names the server of the token's cluster that answers at an address, if one does.
func serverAt(ctx context.Context, address string, token trust.Token) string {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	conn, err := link.Dial(ctx, address, token.ClientConfig())
	if err != nil {
		return ""
	}
	defer conn.Close()
	secured, _ := conn.(*tls.Conn)
	return trust.HolderOf(secured.ConnectionState().PeerCertificates[0]).Name
}

// Join adds a server to the token's cluster, and returns the cluster's name.
func Join(ctx context.Context, place *Place, token trust.Token) (cluster string, err error) {
	if token.Role == pbs.PeerSite {
		return "", link.ErrPeerToken
	}
	if token.Role != pbs.ServerHost {
		return "", fmt.Errorf("this token is for a %s node: use pbsmom join, or make one with pbsserver token --role server", token.Role)
	}
	err = place.check(func() (string, error) {
		conn, err := link.Reach(ctx, token)
		if err != nil {
			return "", err
		}
		defer conn.Close()
		host, _, err := net.SplitHostPort(conn.LocalAddr().String())
		return host, err
	})
	if err != nil {
		return "", err
	}
	if name := serverAt(ctx, place.Address, token); name != "" {
		return "", fmt.Errorf("server %s answers at %s: give --address the address of this host, with a port that is free", name, place.Address)
	}
	key, joined, err := link.Join(ctx, token, api.Join{Name: place.Name, Address: place.Address, Level: state.Level})
	if err != nil {
		return "", err
	}
	authority, err := trust.ParseAuthority(joined.AuthorityPEM)
	if err != nil {
		return "", err
	}
	if err := store.Prepare(place.Dir, joined.Epoch); err != nil {
		return "", err
	}
	return authority.Certificate.Subject.CommonName, place.save(authority, key)
}

// Recover makes a stopped server the only one, after the others have been lost.
func Recover(ctx context.Context, dir string) (store.Founded, error) {
	f, err := openFolder(dir)
	if err != nil {
		return store.Founded{}, err
	}
	if err := f.renewCertificate(); err != nil {
		return store.Founded{}, err
	}
	return store.Recover(offline(f.dir, f.self), func(view store.View) error {
		for _, other := range view.Roster().Servers {
			ctx, cancel := context.WithTimeout(ctx, probePatience)
			status, err := link.Client(other.Address, f.identity.ClientConfig()).Self(ctx)
			if cancel(); err == nil {
				return fmt.Errorf("server %s is running, as a %s: start this one too, or stop every server and recover the one that has applied the most (it has %d)", status.Name, status.Standing, status.Applied)
			}
		}
		return nil
	})
}
