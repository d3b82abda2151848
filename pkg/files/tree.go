package files

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// sendTree sends a file or folder as cp -RHp would copy it. It goes on past what
// it cannot read, and both ends learn of the first such problem.
func (w *wire) sendTree(top string) error {
	info, err := os.Stat(top)
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is neither a file nor a folder", top)
	} else if err == nil {
		err = w.sendEntry(top, ".", info)
	}
	return cmp.Or(w.send(outcome(err)), err)
}

func (w *wire) sendEntry(full, name string, info fs.FileInfo) error {
	e := &entry{Name: pbs.Text(name), Mode: info.Mode(), Modified: info.ModTime().UnixNano()}
	switch info.Mode().Type() {
	case 0:
		file, err := os.OpenFile(full, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		e.Size = info.Size()
		return cmp.Or(w.send(message{Entry: e}), w.sendContent(file, e.Size))
	case fs.ModeSymlink:
		target, err := os.Readlink(full)
		if err != nil {
			return err
		}
		e.Link = pbs.Text(target)
		return w.send(message{Entry: e})
	case fs.ModeDir:
		children, err := os.ReadDir(full)
		err = cmp.Or(w.send(message{Entry: e}), err)
		for _, child := range children {
			info, childErr := child.Info()
			if childErr == nil && w.broken == nil {
				childErr = w.sendEntry(full+"/"+child.Name(), path.Join(name, child.Name()), info)
			}
			err = cmp.Or(err, childErr)
		}
		return err
	}
	// Sockets, FIFOs and devices have no content.
	return nil
}

// planting writes a tree that another host sends, and believes nothing about it.
type planting struct {
	root *os.Root
	// top is the name of the tree in root.
	top string
	// durable is set where the sender will remove its copy.
	durable bool
	// confined refuses links that lead out of the tree, through which a path in
	// the job's record might later be made to lead anywhere.
	confined bool
	// open are the folders that lead to the latest entry. Each is known to be no link.
	open []*entry
}

// receiveTree goes on past what it cannot write, and returns the first such problem.
func (w *wire) receiveTree(p *planting) (problem error) {
	for first := true; ; first = false {
		m, err := w.receive()
		if m.Entry == nil {
			return cmp.Or(err, m.err(), problem, p.leave(0))
		}
		name := string(m.Entry.Name)
		if first != (name == ".") || !filepath.IsLocal(name) || path.Clean(name) != name || first && m.Entry.Mode.Type() == fs.ModeSymlink {
			return w.fail(errProtocol)
		}
		content := &pending{wire: w, size: m.Entry.Size}
		problem = cmp.Or(problem, p.plant(m.Entry, content))
		_ = content.writeTo(io.Discard) // only the wire can fail, and stays broken
	}
}

// pending is content that has yet to be taken off the wire.
type pending struct {
	wire *wire
	size int64
}

func (c *pending) writeTo(to io.Writer) error {
	size := c.size
	c.size = 0
	return c.wire.receiveContent(to, size)
}

func (p *planting) plant(e *entry, content *pending) error {
	var left error
	if e.Name != "." {
		parent := slices.IndexFunc(p.open, func(dir *entry) bool { return string(dir.Name) == path.Dir(string(e.Name)) })
		if parent < 0 {
			return fmt.Errorf("%q has no folder", e.Name)
		}
		left = p.leave(parent + 1)
	}
	switch name := p.name(e); e.Mode.Type() {
	case 0:
		return cmp.Or(p.replace(name, func(fresh string) error { return p.writeFile(fresh, e, content) }), left)
	case fs.ModeDir:
		return cmp.Or(p.enter(e), left)
	case fs.ModeSymlink:
		return cmp.Or(p.replace(name, func(fresh string) error { return p.link(fresh, string(e.Link)) }), left)
	}
	return errProtocol
}

func (p *planting) name(e *entry) string { return path.Join(p.top, string(e.Name)) }

func (p *planting) link(name, target string) error {
	if err := p.root.Symlink(target, name); err != nil || !p.confined {
		return err
	}
	// The root's own refusal, of a way out by a link that was there before, is no errno.
	_, err := p.root.Stat(name)
	if _, isErrno := errors.AsType[syscall.Errno](err); err != nil && !isErrno || !staysInside(target, len(p.open)-1) {
		return fmt.Errorf("the link leads out of its folder, to %q", target)
	}
	return nil
}

// staysInside judges a link that lies that many folders below the top. A ".."
// after a name could follow another link.
func staysInside(target string, depth int) bool {
	parts := strings.Split(target, "/")
	for ; len(parts) > 0 && (parts[0] == ".." || parts[0] == "."); parts = parts[1:] {
		if parts[0] == ".." {
			depth--
		}
	}
	return depth >= 0 && !path.IsAbs(target) && !slices.Contains(parts, "..")
}

// replace writes through no link, and leaves the old file if the new one is not whole.
func (p *planting) replace(name string, create func(fresh string) error) error {
	fresh := path.Join(path.Dir(name), ".pbs."+rand.Text()[:12])
	err := create(fresh)
	if err == nil {
		err = p.root.Rename(fresh, name)
	}
	if err != nil {
		_ = p.root.Remove(fresh) // it may never have been made
		return fmt.Errorf("%s: %w", path.Join(p.root.Name(), name), cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

func (p *planting) writeFile(name string, e *entry, content *pending) error {
	file, err := p.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if p.durable {
		err = writeDurably(file, content)
	} else {
		err = content.writeTo(file)
	}
	return cmp.Or(err, file.Close(), p.describe(name, e))
}

func (p *planting) describe(name string, e *entry) error {
	return cmp.Or(p.root.Chtimes(name, time.Time{}, time.Unix(0, e.Modified)), p.root.Chmod(name, e.Mode.Perm()))
}

func (p *planting) enter(e *entry) error {
	name := p.name(e)
	if err := p.root.Mkdir(name, 0o700); errors.Is(err, fs.ErrExist) {
		info, err := p.root.Lstat(name)
		if err != nil || !info.IsDir() {
			return fmt.Errorf("%s is in the way of a folder", path.Join(p.root.Name(), name))
		}
		_ = p.root.Chmod(name, info.Mode()|0o700) // writing in it tells
	} else if err != nil {
		return fmt.Errorf("in %s: %w", p.root.Name(), err)
	}
	p.open = append(p.open, e)
	return nil
}

// leave finishes all open folders but the first ones.
func (p *planting) leave(keep int) (err error) {
	for ; len(p.open) > keep; p.open = p.open[:len(p.open)-1] {
		dir := p.open[len(p.open)-1]
		// The folder that the tree is put in stays as its owner made it.
		if name := p.name(dir); name != "." {
			err = cmp.Or(err, p.describe(name, dir))
		}
	}
	return err
}

// syncBytes keeps each wait for the disk far below stallPatience.
const syncBytes = 64 << 20

type syncing struct {
	*os.File
	unsynced int
}

func (s *syncing) Write(p []byte) (int, error) {
	n, err := s.File.Write(p)
	if s.unsynced += n; err == nil && s.unsynced >= syncBytes {
		err = s.sync()
	}
	return n, err
}

func (s *syncing) sync() error {
	s.unsynced = 0
	// Devices and FIFOs cannot be synced.
	if err := s.Sync(); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

func writeDurably(file *os.File, content *pending) error {
	if content.size == 0 {
		return nil
	}
	to := &syncing{File: file}
	return cmp.Or(content.writeTo(to), to.sync())
}

// plantingAt puts a tree at a path of the user's own choice, links and all.
func plantingAt(target string) (*planting, error) {
	if resolved, err := filepath.EvalSymlinks(target); err == nil {
		target = resolved
	}
	dir, top := path.Split(target)
	root, err := os.OpenRoot(dir)
	return &planting{root: root, top: cmp.Or(top, ".")}, err
}
