package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
)

// IdentityFile is in a daemon's folder. It holds the host's certificate, the
// authority's certificate and the host's key.
const IdentityFile = "identity.pem"

// Identity is what a host proves itself with, and whom it believes.
type Identity struct {
	path      string
	key       ed25519.PrivateKey
	authority *x509.Certificate
	pool      *x509.CertPool
	current   atomic.Pointer[tls.Certificate]
}

// SaveIdentity puts a new identity in a daemon's folder.
func SaveIdentity(dir string, key ed25519.PrivateKey, certificate, authority []byte) error {
	return SaveSecret(filepath.Join(dir, IdentityFile), encodePEM(key, certificate, authority))
}

// SaveSecret replaces a file, wholly or not at all, by one for its owner alone.
func SaveSecret(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o600, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
}

// LoadIdentity reads the identity in a daemon's folder.
func LoadIdentity(dir string) (*Identity, error) {
	path := filepath.Join(dir, IdentityFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pair, key, err := decodePEM(text)
	if err == nil && len(pair.Certificate) != 2 {
		err = errors.New("it lacks the authority's certificate")
	}
	i := &Identity{path: path, key: key, pool: x509.NewCertPool()}
	if err == nil {
		i.authority, err = x509.ParseCertificate(pair.Certificate[1])
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): remove this host from the cluster, and join again", path, err)
	}
	i.pool.AddCert(i.authority)
	i.current.Store(pair)
	return i, nil
}

// Holder is this host, as its present certificate describes it.
func (i *Identity) Holder() Holder { return HolderOf(i.current.Load().Leaf) }

// Cluster is the name of the cluster.
func (i *Identity) Cluster() string { return i.authority.Subject.CommonName }

// BelongsWith reports whether a token is of this host's cluster.
func (i *Identity) BelongsWith(token Token) bool {
	return Fingerprint(i.authority.Raw) == token.Authority
}

// Renew takes a new certificate for the same key. Later connections use it,
// even if it cannot be saved.
func (i *Identity) Renew(certificate []byte) error {
	text := encodePEM(i.key, certificate, i.authority.Raw)
	pair, _, err := decodePEM(text)
	if err != nil {
		return err
	}
	i.current.Store(pair)
	return SaveSecret(i.path, text)
}

// CheckExpiry says what to do about a certificate that has run out.
func (i *Identity) CheckExpiry() error {
	if expires := i.Holder().Expires; time.Now().After(expires) {
		return fmt.Errorf("this host's certificate expired on %s: check the clock, or join again with a token made with --replace", expires.Local().Format(time.DateTime))
	}
	return nil
}

// ClientConfig proves this host, and accepts only the cluster's servers.
func (i *Identity) ClientConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, RootCAs: i.pool, ServerName: serverName,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return i.current.Load(), nil },
	}
}

// ClientConfigFor accepts only the server whose key has that fingerprint.
func (i *Identity) ClientConfigFor(key string) *tls.Config {
	config := i.ClientConfig()
	config.VerifyConnection = func(connection tls.ConnectionState) error {
		if holder := HolderOf(connection.PeerCertificates[0]); Fingerprint(holder.Key) != key {
			return fmt.Errorf("another server, %s, answers at this address", holder.Name)
		}
		return nil
	}
	return config
}

// ServerConfig accepts the cluster's hosts. It also lets in one without a
// certificate, which may only present a token to get one, and other sites.
func (i *Identity) ServerConfig() *tls.Config {
	return admitSites(&tls.Config{
		MinVersion: tls.VersionTLS13, ClientCAs: i.pool, ClientAuth: tls.VerifyClientCertIfGiven, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.current.Load(), nil },
	})
}
