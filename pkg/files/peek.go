package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// followInterval is a poll, since no notice comes of writes on a network file system.
const followInterval = 200 * time.Millisecond

// ErrAbsent means that a host does not have the output.
var ErrAbsent = errors.New("there is no such file")

// Peek copies output from a helper. One that follows the file stops at its end
// once over is closed.
func Peek(ctx context.Context, client *api.Client, meeting api.Meeting, over <-chan struct{}, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := meet(ctx, client, meeting, api.Caller, false)
	defer w.close()
	go func() {
		select {
		case <-over:
			_, _ = w.conn.Write([]byte{0}) // the reader notices a failure
		case <-ctx.Done():
		}
	}()
	for {
		switch m, err := w.answer(); {
		case m.Absent:
			return fmt.Errorf("%w: %s", ErrAbsent, m.Problem)
		case m.Entry == nil:
			return err
		default:
			if err := w.receiveContent(out, m.Entry.Size); err != nil {
				return err
			}
		}
	}
}

func (o *Order) servePeek(w *wire) {
	over, gone := make(chan struct{}), make(chan struct{})
	go func() {
		_, _ = w.conn.Read(make([]byte, 1)) // a byte and an error both mean that
		close(over)
		_, _ = io.Copy(io.Discard, w.conn)
		close(gone)
	}()
	file, name, err := o.openOutput()
	if errors.Is(err, fs.ErrNotExist) {
		_ = w.send(message{Absent: true, Problem: name}) // nobody else to tell
	} else {
		if err == nil {
			defer file.Close()
			err = w.sendGrowing(file, o.Errand.Peek.Follow, over)
		}
		_ = w.send(outcome(err)) // likewise
	}
	if w.broken == nil {
		<-gone
	}
}

func (o *Order) openOutput() (file *os.File, name string, err error) {
	peek := o.Errand.Peek
	name = o.outputPath(peek.Stream, peek.Path)
	items, _ := ParcelOf(string(o.Spool), o.Errand.Job, peek.Run).items() // most runs have none
	for _, item := range items {
		if pbs.Stream(item.slot) == peek.Stream {
			file, err = openRegular(item.path)
			return file, name, err
		}
	}
	if mark := (&pbs.Spec{Landmarks: peek.Landmarks}).LandmarkOf("", name); mark != nil && !InSight(mark) {
		return nil, name, fs.ErrNotExist
	}
	file, err = openRegular(name)
	return file, name, err
}

// openRegular takes nothing from a FIFO that is meant for another reader.
func openRegular(name string) (*os.File, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("the output goes to %s, which is not a regular file", name)
	}
	return os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

func (w *wire) sendGrowing(file *os.File, follow bool, over <-chan struct{}) error {
	for sent := int64(0); ; {
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if info.Size() < sent {
			sent = 0
		}
		for sent < info.Size() {
			n, err := file.ReadAt(w.piece, sent)
			if n == 0 && errors.Is(err, io.EOF) {
				break
			} else if n == 0 {
				return err
			}
			if sent += int64(n); w.send(message{Entry: &entry{Size: int64(n)}}) != nil || w.write(w.piece[:n]) != nil {
				return w.broken
			}
		}
		if !follow {
			return nil
		}
		select {
		case <-over:
			follow = false
		case <-time.After(followInterval):
		}
	}
}
