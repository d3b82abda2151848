package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Parcel is a folder on a node with what one run has for the submit host. Each
// item is alone in a slot, under the name that it is to have: a stream's file
// in "o" or "e", and a link to a file to stage out in "INDEX.NUMBER". An item
// leaves once it has arrived, so whatever is there is undelivered.
type Parcel string

// SpoolOf is where a user's parcels lie in a daemon's folder.
func SpoolOf(daemonDir string, uid uint32) string {
	return filepath.Join(daemonDir, "output", strconv.FormatUint(uint64(uid), 10))
}

// SpoolFor keeps the parcels of another site's jobs, whose ids may be those of
// local ones, apart. The site is empty for a local job.
func SpoolFor(spool, site string) string {
	if site == "" {
		return spool
	}
	return filepath.Join(spool, "@"+site)
}

const runInfix = ".run"

// ParcelOf is a run's parcel in a user's spool.
func ParcelOf(spool string, job pbs.JobID, run pbs.RunID) Parcel {
	return Parcel(filepath.Join(spool, fmt.Sprintf("%s%s%d", job, runInfix, run)))
}

func (p Parcel) place(slot, from string) (string, error) {
	name := path.Base(from)
	if !isName(name) {
		name = "files"
	}
	return filepath.Join(string(p), slot, name), os.MkdirAll(filepath.Join(string(p), slot), 0o700)
}

// PlaceOutput returns the path at which to spool a stream.
func (p Parcel) PlaceOutput(stream pbs.Stream, destination string) (string, error) {
	return p.place(string(stream), destination)
}

// AddStaged adds the files that match one of the job's stage-outs.
func (p Parcel) AddStaged(index int, matches []string) error {
	for number, from := range matches {
		slot := fmt.Sprintf("%d.%d", index, number)
		// An earlier supervisor may have come this far.
		if err := os.RemoveAll(filepath.Join(string(p), slot)); err != nil {
			return err
		}
		link, err := p.place(slot, from)
		if err == nil {
			err = os.Symlink(from, link)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type item struct{ slot, path string }

func (p Parcel) items() ([]item, error) {
	slots, err := os.ReadDir(string(p))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var items []item
	for _, slot := range slots {
		dir := filepath.Join(string(p), slot.Name())
		entries, slotErr := os.ReadDir(dir)
		for _, entry := range entries {
			items = append(items, item{slot.Name(), filepath.Join(dir, entry.Name())})
		}
		err = errors.Join(err, slotErr)
	}
	return items, err
}

// staged returns the index of the item's stage-out.
func (i item) staged() (index int, ok bool) {
	number, _, _ := strings.Cut(i.slot, ".")
	index, err := strconv.Atoi(number)
	return index, err == nil
}

// source is the file that the item stands for.
func (i item) source() string {
	if target, err := os.Readlink(i.path); err == nil {
		return target
	}
	return i.path
}

// Empty reports whether there is certainly nothing to send.
func (p Parcel) Empty() bool {
	items, err := p.items()
	return err == nil && len(items) == 0
}

// Settle removes the parcel unless something in it is left to fetch.
func (p Parcel) Settle() (kept bool) {
	items, err := p.items()
	for _, item := range items {
		if _, err := os.Stat(item.path); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return err != nil || os.RemoveAll(string(p)) != nil
}

// lock keeps a helper that has outlived its supervisor, the successor's and
// qfetch from sending the same item.
func (p Parcel) lock() (unlock func()) {
	dir, err := os.Open(string(p))
	if err != nil {
		return func() {}
	}
	for errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX), unix.EINTR) {
		continue
	}
	return func() { _ = dir.Close() }
}
