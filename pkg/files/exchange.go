package files

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

var errNotOffered = errors.New("the job's record has no such file")

// serveExchange is the submit host's end of a Trip. Each Ask is answered, and
// if it is granted, a tree follows. A tree that comes here is answered too.
func (o *Order) serveExchange(w *wire) {
	for m, _ := w.receive(); m.Ask != nil; m, _ = w.receive() {
		var err error
		switch a := m.Ask; {
		case a.StageIn != nil:
			err = o.provide(w, *a.StageIn)
		case a.StageOut != nil:
			err = o.store(w, a)
		default:
			err = o.storeOutput(w, a.Output)
		}
		if err != nil {
			_ = w.send(outcome(err)) // a broken wire ends the loop
		}
	}
}

func (o *Order) local(name pbs.Text) string {
	return strings.ReplaceAll(string(name), api.HomeMark, string(o.Home))
}

func (o *Order) provide(w *wire, index int) error {
	storage, offered := o.Errand.Exchange.StageIn[index]
	if !offered {
		return errNotOffered
	}
	_, _ = w.send(message{}), w.sendTree(o.local(storage)) // the tree's end has any problem
	return nil
}

func (o *Order) store(w *wire, a *ask) error {
	file, offered := o.Errand.Exchange.StageOut[*a.StageOut]
	if !offered {
		return errNotOffered
	}
	p, err := storing(o.local(file.Storage), path.Base(o.local(file.Exec)), a)
	if err != nil {
		return err
	}
	defer p.root.Close()
	p.durable, p.confined = true, true
	old, err := p.root.Stat(p.top)
	_ = w.send(message{Twin: err == nil && inodeOf(old) == a.Inode}) // receiveTree finds the wire broken
	if err := w.receiveTree(p); err != nil {
		return err
	}
	return w.send(message{})
}

// storing finds where cp would put a file. In a folder, the node can choose
// only a name that the user's pattern stands for.
func storing(storage, pattern string, a *ask) (*planting, error) {
	if info, err := os.Stat(storage); err != nil || !info.IsDir() {
		if a.Several {
			return nil, fmt.Errorf("several files match, but %q is not a folder", storage)
		}
		return plantingAt(storage)
	}
	name := string(a.Name)
	if matched, _ := path.Match(pattern, name); !isName(pattern) {
		name = "."
	} else if !isName(name) || name != pattern && (!matched || name[0] == '.' && pattern[0] != '.') {
		return nil, fmt.Errorf("%q does not match %q", name, pattern)
	}
	root, err := os.OpenRoot(storage)
	return &planting{root: root, top: name}, err
}

// isName reports whether that is the name of something in a folder.
func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

func inodeOf(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

// outputPath is the file of a stream whose path may be a folder.
func (o *Order) outputPath(stream pbs.Stream, typed pbs.Text) string {
	name := o.local(typed)
	if info, err := os.Stat(name); err != nil || !info.IsDir() {
		return name
	}
	return name + "/" + o.Errand.Job.At(o.Errand.Server) + map[pbs.Stream]string{pbs.Stdout: ".OU", pbs.Stderr: ".ER"}[stream]
}

// storeOutput opens the file as a node that saw it would have.
func (o *Order) storeOutput(w *wire, stream pbs.Stream) error {
	exchange := o.Errand.Exchange
	typed, offered := exchange.Outputs[stream]
	if !offered {
		return errNotOffered
	}
	file, err := os.OpenFile(o.outputPath(stream, typed), os.O_WRONLY|os.O_CREATE|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0o666)
	if err != nil {
		return err
	}
	defer file.Close()
	// Subjobs that share a file take turns, where the file system has locks.
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	_ = w.send(message{}) // receive finds the wire broken
	m, err := w.answer()
	if m.Entry == nil {
		return cmp.Or(err, errProtocol)
	}
	if !exchange.Append {
		_ = file.Truncate(0) // a device has no length
	}
	before, _ := file.Seek(0, io.SeekEnd) // nor a FIFO
	err = writeDurably(file, &pending{wire: w, size: m.Entry.Size})
	if end, endErr := w.answer(); end.Entry != nil {
		err = w.fail(errProtocol)
	} else {
		err = cmp.Or(err, endErr)
	}
	if err != nil {
		// The node keeps the whole.
		_ = file.Truncate(before)
		return err
	}
	return w.send(message{})
}
