package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	tokenPrefix = "pbs1."
	// proofPrefix keeps a signature from a TLS handshake from passing for a proof.
	proofPrefix = "peerbatch join "
)

// ErrWrongCluster means that a server is not of the cluster that made a token.
var ErrWrongCluster = errors.New("it does not belong to the cluster that made the token")

// Token is all that a host needs to join.
type Token struct {
	Role pbs.HostRole
	// Authority is the fingerprint of the cluster's certificate, so the secret
	// is shown to nobody but its servers.
	Authority string
	Secret    string
	Servers   []string
}

func checksum(text string) string { return fmt.Sprintf(".%08x", crc32.ChecksumIEEE([]byte(text))) }

// String is one word that needs no quoting. Its checksum catches a bad paste.
func (t Token) String() string {
	servers := base64.RawURLEncoding.EncodeToString([]byte(strings.Join(t.Servers, " ")))
	text := tokenPrefix + strings.Join([]string{string(t.Role), servers, t.Authority, t.Secret}, ".")
	return text + checksum(text)
}

// ParseToken reads a token, which a terminal or a mail may have wrapped.
func ParseToken(text string) (Token, error) {
	text = strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), "")
	fields := strings.Split(strings.TrimPrefix(text, tokenPrefix), ".")
	if !strings.HasPrefix(text, tokenPrefix) {
		return Token{}, fmt.Errorf("a token starts with %q, not %.5q: get one with pbsserver token", tokenPrefix, text)
	}
	if end := strings.LastIndexByte(text, '.'); len(fields) != 5 || text[end:] != checksum(text[:end]) {
		return Token{}, errors.New("the token is cut short or mistyped: copy the whole line that pbsserver token printed")
	}
	servers, err := base64.RawURLEncoding.DecodeString(fields[1])
	return Token{Role: pbs.HostRole(fields[0]), Servers: strings.Fields(string(servers)), Authority: fields[2], Secret: fields[3]}, err
}

// ClientConfig accepts only a server of the authority that the token names.
func (t Token) ClientConfig() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		// The usual check needs the authority's certificate, which only arrives now.
		InsecureSkipVerify: true,
		VerifyConnection: func(connection tls.ConnectionState) error {
			chain := connection.PeerCertificates
			if len(chain) != 2 || Fingerprint(chain[1].Raw) != t.Authority {
				return ErrWrongCluster
			}
			roots := x509.NewCertPool()
			roots.AddCert(chain[1])
			_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: serverName})
			return err
		},
	}
}

// ProveKey shows, beside a token's secret, that a key is the joining host's own.
func ProveKey(key ed25519.PrivateKey, secret string) []byte {
	return ed25519.Sign(key, []byte(proofPrefix+secret))
}

// KeyIsProven checks what ProveKey made.
func KeyIsProven(key ed25519.PublicKey, secret string, proof []byte) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.Verify(key, []byte(proofPrefix+secret), proof)
}
