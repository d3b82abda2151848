package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Fetch moves what a node's helper offers into a folder, which it makes if need
// be, and tells arrived of each path. It replaces nothing.
func Fetch(ctx context.Context, client *api.Client, meeting api.Meeting, dir string, arrived func(path string)) error {
	w := meet(ctx, client, meeting, api.Caller, false)
	defer w.close()
	for {
		m, err := w.answer()
		if m.Ask == nil {
			return err
		}
		name, err := w.take(dir, string(m.Ask.Name))
		if err == nil {
			arrived(filepath.Join(dir, name))
		}
		_ = w.send(outcome(err)) // the helper's last message repeats it
	}
}

func (w *wire) take(dir, wanted string) (name string, err error) {
	if !isName(wanted) {
		return "", w.fail(errProtocol)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	name = wanted
	for number := 2; ; number++ {
		if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return "", err
		}
		name = fmt.Sprintf("%s.%d", wanted, number)
	}
	_ = w.send(message{}) // receiveTree finds the wire broken
	return name, w.receiveTree(&planting{root: root, top: name, durable: true})
}

func (o *Order) serveFetch(w *wire) {
	parcels, err := o.keptParcels()
	for _, parcel := range parcels {
		err = cmp.Or(err, w.handOver(parcel))
	}
	_ = w.send(outcome(err)) // nobody else to tell
	_, _ = w.receive()       // returns when the other end has read it and gone
}

// keptParcels puts earlier runs first.
func (o *Order) keptParcels() ([]Parcel, error) {
	entries, err := os.ReadDir(string(o.Spool))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	wanted, byRun := o.Errand.Job, map[pbs.RunID]Parcel{}
	var runs []pbs.RunID
	for _, entry := range entries {
		job, number, _ := strings.Cut(entry.Name(), runInfix)
		run, err := strconv.ParseUint(number, 10, 64)
		ours := job == wanted.String() || !wanted.IsSubjob() && strings.HasPrefix(job, fmt.Sprintf("%d[", wanted.Seq))
		if err == nil && ours && !slices.Contains(o.Errand.Fetch.Going, pbs.RunID(run)) {
			runs, byRun[pbs.RunID(run)] = append(runs, pbs.RunID(run)), Parcel(filepath.Join(string(o.Spool), entry.Name()))
		}
	}
	slices.Sort(runs)
	var parcels []Parcel
	for _, run := range runs {
		parcels = append(parcels, byRun[run])
	}
	return parcels, err
}

func (w *wire) handOver(parcel Parcel) error {
	defer parcel.lock()()
	defer parcel.Settle()
	items, err := parcel.items()
	for _, item := range items {
		if _, gone := os.Stat(item.path); errors.Is(gone, fs.ErrNotExist) {
			continue
		}
		_, problem := w.ask(ask{Name: pbs.Text(path.Base(item.path))})
		if problem == nil {
			sendErr := w.sendTree(item.source())
			_, problem = w.answer()
			problem = cmp.Or(sendErr, problem)
		}
		if problem == nil {
			problem = os.Remove(item.path)
		}
		err = cmp.Or(err, problem)
	}
	return err
}
