package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
)

// encodePEM writes certificates, the holder's first, and then the holder's key.
func encodePEM(key ed25519.PrivateKey, chain ...[]byte) []byte {
	var text []byte
	for _, certificate := range chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	}
	der, _ := x509.MarshalPKCS8PrivateKey(key) // it fails only for other kinds of key
	return append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})...)
}

func decodePEM(text []byte) (*tls.Certificate, ed25519.PrivateKey, error) {
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, nil, err
	}
	key, ok := pair.PrivateKey.(ed25519.PrivateKey)
	if !ok {
		return nil, nil, errors.New("its key is no Ed25519 key")
	}
	return &pair, key, nil
}

// PEM is the authority's certificate and its secret key.
func (a *Authority) PEM() []byte { return encodePEM(a.key, a.Certificate.Raw) }

// ParseAuthority reads what PEM wrote.
func ParseAuthority(text []byte) (*Authority, error) {
	pair, key, err := decodePEM(text)
	if err != nil {
		return nil, err
	}
	return &Authority{Certificate: pair.Leaf, key: key}, nil
}
