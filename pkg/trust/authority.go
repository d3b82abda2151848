package trust

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// serverName is in the certificate of every server and of no other host. It
	// stands in for a host name, so no identity depends on DNS.
	serverName = "pbsserver"
	// clockSlack lets a host whose clock is behind accept a new certificate.
	clockSlack        = 24 * time.Hour
	authorityLifetime = 100 * 365 * 24 * time.Hour
)

// Authority signs the certificates of one cluster. Every server has it.
type Authority struct {
	Certificate *x509.Certificate
	key         ed25519.PrivateKey
}

// NewKey makes a host's or an authority's key.
func NewKey() ed25519.PrivateKey {
	_, key, _ := ed25519.GenerateKey(nil) // the system's randomness never fails
	return key
}

// Fingerprint names a key, a certificate or a secret without giving it away.
func Fingerprint(content []byte) string {
	sum := sha256.Sum256(content)
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// NewAuthority starts a cluster's authority.
func NewAuthority(cluster string) (*Authority, error) {
	key := NewKey()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: cluster},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(authorityLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &Authority{Certificate: certificate, key: key}, err
}

// Issue signs a certificate that gives the holder of a key a name and a role.
func (a *Authority) Issue(name string, role pbs.HostRole, key ed25519.PublicKey, lifetime time.Duration) ([]byte, error) {
	if len(key) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("the key has %d bytes, but an Ed25519 key has %d", len(key), ed25519.PublicKeySize)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name, OrganizationalUnit: []string{string(role)}},
		NotBefore: time.Now().Add(-clockSlack), NotAfter: time.Now().Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if role == pbs.ServerHost {
		template.DNSNames = []string{serverName}
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	return x509.CreateCertificate(rand.Reader, template, a.Certificate, key, a.key)
}

// Holder is who a certificate is for.
type Holder struct {
	Name string
	Role pbs.HostRole
	Key  ed25519.PublicKey
	// Issued and Expires bound the certificate's life.
	Issued, Expires time.Time
}

// HolderOf reads a certificate that the cluster's authority has signed.
func HolderOf(certificate *x509.Certificate) Holder {
	holder := Holder{Name: certificate.Subject.CommonName, Issued: certificate.NotBefore.Add(clockSlack), Expires: certificate.NotAfter}
	holder.Key, _ = certificate.PublicKey.(ed25519.PublicKey)
	if units := certificate.Subject.OrganizationalUnit; len(units) == 1 {
		holder.Role = pbs.HostRole(units[0])
	}
	return holder
}

// RenewalDue is when a certificate should be replaced by one of that lifetime.
// It leaves two thirds of the life for a host that is switched off.
func (h Holder) RenewalDue(lifetime time.Duration) time.Time {
	return h.Issued.Add(min(lifetime, h.Expires.Sub(h.Issued)) / 3)
}
