package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// hostOf is a host with a certificate from one authority, which it shows beside that of another.
func hostOf(t *testing.T, signer, shown *Authority, role pbs.HostRole) *Identity {
	t.Helper()
	key, dir := NewKey(), t.TempDir()
	public, _ := key.Public().(ed25519.PublicKey)
	certificate, err := signer.Issue("host", role, public, time.Hour)
	if err != nil {
		t.Fatal(err)
	}
	if err := SaveIdentity(dir, key, certificate, shown.Certificate.Raw); err != nil {
		t.Fatal(err)
	}
	identity, err := LoadIdentity(dir)
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

// handshake returns what the server knows afterwards.
func handshake(t *testing.T, server *Identity, client *tls.Config) (tls.ConnectionState, error) {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server.ServerConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer near.Close()
	go tls.Client(near, client).Handshake() //nolint:errcheck // the server's side tells
	accepted, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	far, _ := accepted.(*tls.Conn)
	err = far.Handshake()
	return far.ConnectionState(), err
}

func TestOnlyAPeersServerIsThatPeerAndNoPeerIsAMember(t *testing.T) {
	authority := func(name string) *Authority {
		made, err := NewAuthority(name)
		if err != nil {
			t.Fatal(err)
		}
		return made
	}
	ours, theirs, namesake := authority("ours"), authority("theirs"), authority("theirs")
	server := hostOf(t, ours, ours, pbs.ServerHost)
	for name, c := range map[string]struct {
		host     *Identity
		isTheirs bool
	}{
		"their server":                          {hostOf(t, theirs, theirs, pbs.ServerHost), true},
		"their compute node":                    {hostOf(t, theirs, theirs, pbs.ComputeHost), false},
		"their login node":                      {hostOf(t, theirs, theirs, pbs.LoginHost), false},
		"a namesake's server":                   {hostOf(t, namesake, namesake, pbs.ServerHost), false},
		"a namesake that shows their authority": {hostOf(t, namesake, theirs, pbs.ServerHost), false},
		"their server that shows our authority": {hostOf(t, theirs, ours, pbs.ServerHost), false},
	} {
		asSite := c.host.SiteConfig(func(pbs.Site, string) error { return nil })
		seen, err := handshake(t, server, asSite)
		if err != nil || !FromSite(&seen) || len(seen.VerifiedChains) > 0 {
			t.Errorf("%s as a site: error %v, from a site %v, %d verified chains", name, err, FromSite(&seen), len(seen.VerifiedChains))
		}
		site, err := SiteOf(&seen)
		if isTheirs := err == nil && site.Is(theirs.Site()); isTheirs != c.isTheirs || err == nil && site.Is(ours.Site()) {
			t.Errorf("%s is taken for %s %s (%v)", name, site.Name, site.Fingerprint(), err)
		}
		asMember := asSite.Clone()
		asMember.ServerName = serverName
		if seen, err := handshake(t, server, asMember); err == nil {
			t.Errorf("%s passes for a member, with %d verified chains", name, len(seen.VerifiedChains))
		}
	}
}
