package files

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/tunnel"
)

const (
	largestMessage = 64 << 10
	pieceBytes     = 256 << 10
	// alonePatience is how long one end waits at the leader for the other.
	alonePatience = 20 * time.Second
	// stallPatience ends an exchange in which no byte moves, as on a hung mount.
	stallPatience = time.Minute
)

// message is all that the two ends say to each other, besides files' content.
type message struct {
	Ask   *ask   `json:"ask,omitzero"`
	Entry *entry `json:"entry,omitzero"`
	// A message without the above ends a tree, or answers an Ask or a tree.
	Problem string `json:"problem,omitzero"`
	// Absent means that the output is not on that host.
	Absent bool `json:"absent,omitzero"`
	// Twin means that the stored file may be the sender's own, by another path.
	Twin bool `json:"twin,omitzero"`
}

// ask names one of an errand's files. It can name no path.
type ask struct {
	Output   pbs.Stream `json:"output,omitzero"`
	StageIn  *int       `json:"stagein,omitzero"`
	StageOut *int       `json:"stageout,omitzero"`
	// Name is the last part of the sender's path.
	Name pbs.Text `json:"name,omitzero"`
	// Several files match the pattern.
	Several bool   `json:"several,omitzero"`
	Inode   uint64 `json:"inode,omitzero"`
}

// entry is a file, folder or link of a tree. Size bytes follow it.
type entry struct {
	// Name is "." for the top, which comes first. A folder precedes its content.
	Name     pbs.Text    `json:"name,omitzero"`
	Mode     fs.FileMode `json:"mode,omitzero"`
	Size     int64       `json:"size,omitzero"`
	Link     pbs.Text    `json:"link,omitzero"`
	Modified int64       `json:"modified,omitzero"`
}

// theirProblem is a failure at the other end.
type theirProblem string

func (p theirProblem) Error() string { return string(p) }

func (m message) err() error {
	if m.Problem != "" {
		return theirProblem(pbs.Hearsay(m.Problem))
	}
	return nil
}

func outcome(err error) message {
	if err != nil {
		return message{Problem: fmt.Sprintf("%.500s", err)}
	}
	return message{}
}

var errProtocol = errors.New("the other host breaks the protocol")

// wire is a connection that stays broken after its first failure. Any other
// error concerns one file, and the next can still be tried.
type wire struct {
	conn   io.ReadWriteCloser
	broken error
	// stall, if set, is put off whenever bytes move.
	stall *time.Timer
	piece []byte
}

func newWire(conn io.ReadWriteCloser) *wire {
	return &wire{conn: conn, piece: make([]byte, pieceBytes)}
}

// meet takes one side of a meeting. A person may take any time to read, so only
// a watched wire breaks when it stalls.
func meet(ctx context.Context, client *api.Client, meeting api.Meeting, side api.Side, watched bool) *wire {
	var stall *time.Timer
	if watched {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		stall = time.AfterFunc(stallPatience, func() { cancel(fmt.Errorf("nothing has moved for %v", stallPatience)) })
	}
	w := newWire(tunnel.Open(ctx, client, tunnel.Options{Meeting: meeting, Side: side, GiveUp: tunnel.After(alonePatience)}))
	w.stall = stall
	return w
}

func (w *wire) close() { _ = w.conn.Close() } // all that matters has been answered

func (w *wire) fail(err error) error {
	if w.broken == nil {
		w.broken = err
	}
	return w.broken
}

func (w *wire) move(transfer func() (int, error)) error {
	if w.broken != nil {
		return w.broken
	}
	if _, err := transfer(); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return w.fail(tunnel.ErrAlone)
	} else if err != nil {
		return w.fail(err)
	}
	if w.stall != nil {
		w.stall.Reset(stallPatience)
	}
	return nil
}

func (w *wire) write(p []byte) error { return w.move(func() (int, error) { return w.conn.Write(p) }) }

func (w *wire) read(p []byte) error {
	return w.move(func() (int, error) { return io.ReadFull(w.conn, p) })
}

func (w *wire) send(m message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return w.fail(err)
	}
	return w.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
}

func (w *wire) receive() (m message, err error) {
	if err := w.read(w.piece[:4]); err != nil {
		return m, err
	}
	size := binary.BigEndian.Uint32(w.piece)
	if size > largestMessage {
		return m, w.fail(errProtocol)
	}
	if err := w.read(w.piece[:size]); err != nil {
		return m, err
	}
	if json.Unmarshal(w.piece[:size], &m) != nil || m.Entry != nil && m.Entry.Size < 0 {
		return message{}, w.fail(errProtocol)
	}
	return m, nil
}

// answer is receive, with the other end's problem as the error.
func (w *wire) answer() (message, error) {
	m, err := w.receive()
	if err != nil {
		return m, err
	}
	return m, m.err()
}

// sendContent breaks the wire if there is less than was announced, so that the
// other end never takes part of a file for the whole.
func (w *wire) sendContent(from io.Reader, size int64) error {
	for ; size > 0 && w.broken == nil; size -= pieceBytes {
		piece := w.piece[:min(size, pieceBytes)]
		if _, err := io.ReadFull(from, piece); err != nil {
			return w.fail(fmt.Errorf("reading a file to its end: %w", err))
		}
		_ = w.write(piece) // sets broken
	}
	return w.broken
}

// receiveContent takes all the bytes off the wire even if they cannot be written.
func (w *wire) receiveContent(to io.Writer, size int64) (err error) {
	for ; size > 0; size -= pieceBytes {
		piece := w.piece[:min(size, pieceBytes)]
		if w.read(piece) != nil {
			return w.broken
		}
		if err == nil {
			_, err = to.Write(piece)
		}
	}
	return err
}
