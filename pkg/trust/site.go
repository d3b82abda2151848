package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// siteName is what another site asks for in its handshake. On such a
	// connection no chain is ever verified against this cluster's authority, so
	// it cannot pass for a member's.
	siteName = "pbspeer"
	// statementPrefix keeps a signed statement from passing for a certificate.
	statementPrefix = "peerbatch site "
)

// Site is the cluster of this authority, without addresses.
func (a *Authority) Site() pbs.Site {
	key, _ := a.key.Public().(ed25519.PublicKey)
	return pbs.Site{Name: a.Certificate.Subject.CommonName, Key: key}
}

// Sign shows that a statement is the site's own, whoever passes it on.
func (a *Authority) Sign(statement []byte) []byte {
	return ed25519.Sign(a.key, append([]byte(statementPrefix), statement...))
}

// IsSigned checks what Sign made.
func IsSigned(site pbs.Site, statement, signature []byte) bool {
	return len(site.Key) == ed25519.PublicKeySize && ed25519.Verify(site.Key, append([]byte(statementPrefix), statement...), signature)
}

// FromSite reports whether a connection was opened by another site, not by a host of this one.
func FromSite(connection *tls.ConnectionState) bool { return connection.ServerName == siteName }

// SiteOf says which cluster's server is at the other end. Anyone can make a
// cluster, so the caller must know the key.
func SiteOf(connection *tls.ConnectionState) (pbs.Site, error) {
	chain := connection.PeerCertificates
	if len(chain) != 2 {
		return pbs.Site{}, errors.New("it shows no certificate of a cluster")
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[1])
	verified, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: serverName})
	if err != nil {
		return pbs.Site{}, fmt.Errorf("it is no server of its cluster: %w", err)
	}
	key, _ := chain[1].PublicKey.(ed25519.PublicKey)
	site := pbs.Site{Name: chain[1].Subject.CommonName, Key: key}
	if len(verified[0]) != 2 || key == nil || HolderOf(chain[0]).Role != pbs.ServerHost {
		return pbs.Site{}, errors.New("it is no server of its cluster")
	}
	return site, CheckSiteName(site.Name)
}

// CheckSiteName refuses a name that no cluster can have.
func CheckSiteName(name string) error {
	if pbs.CheckHostName(name) != nil || strings.Contains(name, ".") {
		return fmt.Errorf("%.130q is no name of a cluster", name)
	}
	return nil
}

// SiteConfig proves this server to another site's, if accept takes that site
// and the fingerprint of its certificate.
func (i *Identity) SiteConfig(accept func(site pbs.Site, authority string) error) *tls.Config {
	config := i.ClientConfig()
	// The usual check knows only this cluster's authority.
	config.RootCAs, config.ServerName, config.InsecureSkipVerify = nil, siteName, true
	config.VerifyConnection = func(connection tls.ConnectionState) error {
		site, err := SiteOf(&connection)
		if err != nil {
			return err
		}
		return accept(site, Fingerprint(connection.PeerCertificates[1].Raw))
	}
	return config
}

// admitSites lets the servers of other clusters use the same port.
func admitSites(config *tls.Config) *tls.Config {
	forSites := config.Clone()
	forSites.ClientCAs, forSites.ClientAuth = nil, tls.RequireAnyClientCert
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (chosen *tls.Config, err error) {
		if hello.ServerName == siteName {
			chosen = forSites
		}
		return chosen, nil
	}
	return config
}
