package trust

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func sampleToken() Token {
	return Token{Role: pbs.LoginHost, Authority: Fingerprint([]byte("hpc")), Secret: "s3-cr_et", Servers: []string{"10.0.0.5:15001", "[fd00::5]:7"}}
}

func TestTokenSurvivesPasting(t *testing.T) {
	text := sampleToken().String()
	if !regexp.MustCompile(`^[\w.-]+$`).MatchString(text) {
		t.Errorf("%q needs quoting in a shell", text)
	}
	for _, pasted := range []string{text, text + "\n", "\ufeff" + text + "\r\n", " \u00a0" + text + "\t", text[:40] + "\r\n  " + text[40:]} {
		if got, err := ParseToken(pasted); !reflect.DeepEqual(got, sampleToken()) || err != nil {
			t.Errorf("%q: got %+v, %v", pasted, got, err)
		}
	}
}

func TestTokenRefusalsNameTheFix(t *testing.T) {
	const foreign, mangled = "get one with pbsserver token", "copy the whole line"
	text := sampleToken().String()
	cases := map[string]string{
		"": foreign, "TOKEN": foreign, `"` + text + `"`: foreign,
		text + text: mangled, text + ".": mangled, strings.Replace(text, "login", "server", 1): mangled,
	}
	for at := len(tokenPrefix); at < len(text); at++ {
		cases[text[:at]], cases[text[:at]+string(text[at]^1)+text[at+1:]] = mangled, mangled
	}
	for pasted, fix := range cases {
		if _, err := ParseToken(pasted); err == nil || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), sampleToken().Secret) {
			t.Errorf("%q: got %v, want %q and not the secret", pasted, err, fix)
		}
	}
}

func TestTokenAcceptsOnlyItsClustersServers(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ours, err := NewAuthority("hpc")
	check(err)
	namesake, err := NewAuthority("hpc")
	check(err)
	issue := func(by *Authority, role pbs.HostRole, lifetime time.Duration) *x509.Certificate {
		der, err := by.Issue(serverName, role, NewKey().Public().(ed25519.PublicKey), lifetime)
		check(err)
		certificate, err := x509.ParseCertificate(der)
		check(err)
		return certificate
	}
	verify := Token{Authority: Fingerprint(ours.Certificate.Raw)}.ClientConfig().VerifyConnection
	check(verify(tls.ConnectionState{PeerCertificates: []*x509.Certificate{issue(ours, pbs.ServerHost, time.Hour), ours.Certificate}}))
	for name, chain := range map[string][]*x509.Certificate{
		"another cluster of that name":      {issue(namesake, pbs.ServerHost, time.Hour), namesake.Certificate},
		"a stranger with our authority":     {issue(namesake, pbs.ServerHost, time.Hour), ours.Certificate},
		"a node that is named like servers": {issue(ours, pbs.ComputeHost, time.Hour), ours.Certificate},
		"an expired server":                 {issue(ours, pbs.ServerHost, -time.Hour), ours.Certificate},
		"a server without its authority":    {issue(ours, pbs.ServerHost, time.Hour)},
	} {
		if verify(tls.ConnectionState{PeerCertificates: chain}) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
