package server

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	authorityFile = "authority.pem"
	// A server signs its own certificate, so the lifetime hardly matters.
	ownCertificateLife = 90 * 24 * time.Hour
)

// folder is what a server is, apart from its store.
type folder struct {
	dir       string
	settings  conf.Server
	identity  *trust.Identity
	authority *trust.Authority
	self      pbs.Member
}

func openFolder(dir string) (f *folder, err error) {
	f = new(folder)
	if f.settings, err = conf.ReadServer(dir); err != nil {
		return nil, err
	}
	if f.dir, err = conf.OwnFolder(dir); err != nil {
		return nil, err
	}
	if f.identity, err = trust.LoadIdentity(f.dir); err != nil {
		return nil, err
	}
	path := filepath.Join(f.dir, authorityFile)
	text, err := os.ReadFile(path)
	if err == nil {
		f.authority, err = trust.ParseAuthority(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read (%w): copy it from another server, or from a backup", path, err)
	}
	holder := f.identity.Holder()
	f.self = serverMember(holder.Name, holder.Key, f.settings.Address)
	return f, nil
}

func serverMember(name string, key []byte, address string) pbs.Member {
	return pbs.Member{Name: name, Role: pbs.ServerHost, Admin: true, Key: trust.Fingerprint(key), Address: address}
}

func (f *folder) renewCertificate() error {
	holder := f.identity.Holder()
	// One that began with the lifetime of a node's may be about to expire.
	if time.Now().Before(holder.RenewalDue(ownCertificateLife)) && time.Until(holder.Expires) > ownCertificateLife/2 {
		return nil
	}
	certificate, err := f.authority.Issue(holder.Name, holder.Role, holder.Key, ownCertificateLife)
	if err != nil {
		return err
	}
	return f.identity.Renew(certificate)
}

func (s *server) keepCertificate(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Hour):
		}
		if err := s.renewCertificate(); err != nil {
			s.Log.Error("cannot save the renewed certificate", "error", err)
		}
	}
}
