package server

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// A backup is a gzipped tar file of these, in this order.
const (
	backupManifest = "manifest.json"
	backupState    = "state.db"
	backupVersion  = 1
)

var backupFiles = []string{backupManifest, authorityFile, backupState}

type manifest struct {
	Version int    `json:"version"`
	Epoch   uint64 `json:"epoch"`
}

func (l *leader) backup(c *call) error {
	described, err := json.Marshal(manifest{Version: backupVersion, Epoch: l.store.Epoch()})
	if err != nil {
		return err
	}
	authority := l.authority.PEM()
	return l.store.CopyState(func(size int64, content io.WriterTo) error {
		c.w.Header().Set("Content-Type", "application/gzip")
		packed, _ := gzip.NewWriterLevel(c.w, gzip.BestSpeed) // the level is valid
		archive := tar.NewWriter(packed)
		header := func(name string, size int64) error {
			return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: time.Now()})
		}
		small := func(name string, content []byte) error {
			err := header(name, int64(len(content)))
			_, writeErr := archive.Write(content)
			return errors.Join(err, writeErr)
		}
		err := errors.Join(small(backupManifest, described), small(authorityFile, authority), header(backupState, size))
		_, copyErr := content.WriteTo(archive)
		if errors.Join(err, copyErr, archive.Close(), packed.Close()) != nil {
			// An answer that ended in good order would pass for a whole backup.
			panic(http.ErrAbortHandler)
		}
		return nil
	})
}

// readBackup passes each file to use, and checks the backup's checksum.
func readBackup(backup io.Reader, use func(name string, content io.Reader) error) error {
	damaged := func(err error) error {
		return fmt.Errorf("this is no whole backup of pbsserver backup (%w): use another", err)
	}
	packed, err := gzip.NewReader(backup)
	if err != nil {
		return damaged(err)
	}
	archive := tar.NewReader(packed)
	for _, name := range backupFiles {
		if header, err := archive.Next(); err != nil || header.Name != name {
			return damaged(errors.Join(fmt.Errorf("it lacks %s", name), err))
		}
		if err := use(name, archive); err != nil {
			return err
		}
	}
	if _, err := io.Copy(io.Discard, packed); err != nil {
		return damaged(err)
	}
	return nil
}

// Restore sets up a cluster's only server from a backup, and returns the
// cluster's name.
func Restore(ctx context.Context, place *Place, backup io.ReadSeeker) (cluster string, founded store.Founded, err error) {
	// The checksum comes last, and nothing is written before it has matched.
	if err := readBackup(backup, func(string, io.Reader) error { return nil }); err != nil {
		return "", founded, err
	}
	if _, err := backup.Seek(0, io.SeekStart); err != nil {
		return "", founded, err
	}
	var described manifest
	var authority *trust.Authority
	err = readBackup(backup, func(name string, content io.Reader) error {
		switch name {
		case backupManifest:
			if err := json.NewDecoder(content).Decode(&described); err != nil || described.Version != backupVersion {
				return fmt.Errorf("the backup has format %d, and this release reads format %d: restore it with the release that wrote it, or a later one", described.Version, backupVersion)
			}
			return place.check(onlyAddress)
		case authorityFile:
			text, err := io.ReadAll(content)
			if err == nil {
				authority, err = trust.ParseAuthority(text)
			}
			return err
		}
		cluster = authority.Certificate.Subject.CommonName
		return place.found(authority, func(options store.Options) (err error) {
			founded, err = store.Restore(options, described.Epoch, content, func(view store.View) error { return checkStopped(ctx, view, authority) })
			return err
		})
	})
	return cluster, founded, err
}

// checkStopped keeps a restore from starting a second cluster beside the first.
func checkStopped(ctx context.Context, view store.View, authority *trust.Authority) error {
	ours := trust.Token{Authority: trust.Fingerprint(authority.Certificate.Raw)}
	for _, address := range view.Roster().Addresses() {
		if name := serverAt(ctx, address, ours); name != "" {
			return fmt.Errorf("server %s is running, at %s: stop every server first or, to add this host to them, use pbsserver join", name, address)
		}
	}
	return nil
}
