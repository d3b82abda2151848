package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// appending keeps two streams that share a file, and our own messages, from
// overwriting each other.
const appending = unix.O_WRONLY | unix.O_APPEND | unix.O_NOCTTY | unix.O_NONBLOCK

// create opens the file, or the one called inFolder if the path is a folder.
// It waits for a FIFO's reader only until ctx ends.
func (o *Output) create(ctx context.Context, inFolder string, keep bool) (int, error) {
	flags := appending | unix.O_CREAT
	if !keep {
		flags |= unix.O_TRUNC
	}
	fd, err := open(string(o.Path), flags)
	if errors.Is(err, unix.EISDIR) {
		o.Path += pbs.Text("/" + inFolder)
		fd, err = open(string(o.Path), flags)
	}
	for errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.ENXIO) && hasType(string(o.Path), os.ModeNamedPipe) {
		select {
		case <-ctx.Done():
			return -1, ctx.Err()
		case <-time.After(100 * time.Millisecond):
			fd, err = open(string(o.Path), flags)
		}
	}
	if err == nil {
		// The job expects writes that block.
		if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_APPEND); err == nil {
			return fd, nil
		}
		_ = unix.Close(fd)
	}
	return -1, fmt.Errorf("cannot write output to %q: %w; create its folder, or name another file with -o or -e", o.Path, err)
}

func hasType(path string, kind os.FileMode) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().Type() == kind
}

// Say adds a line to an output file of a job that has started.
func (l *Launcher) Say(site *Site, stream pbs.Stream, line string) error {
	path := site.Stdout.Path
	if stream == pbs.Stderr {
		path = site.Stderr.Path
	}
	return l.threads.as(site.User, func() error {
		fd, err := open(string(path), appending)
		if err == nil {
			_, err = unix.Write(fd, []byte(line+"\n"))
			err = errors.Join(err, unix.Close(fd))
		}
		if err != nil {
			return fmt.Errorf("cannot write to %q: %w", path, err)
		}
		return nil
	})
}

// discard leaves devices, FIFOs and links alone.
func (o Output) discard() error {
	if info, err := os.Lstat(string(o.Path)); o.Remove && err == nil && info.Mode().IsRegular() {
		return os.Remove(string(o.Path))
	}
	return nil
}
