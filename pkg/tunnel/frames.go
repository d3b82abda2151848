package tunnel

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
)

// A frame is a kind and a number.
const (
	// resumeFrame opens each connection with the count of bytes that have arrived.
	resumeFrame byte = iota + 1
	// dataFrame is followed by that many bytes.
	dataFrame
	// readFrame has the count of bytes that have been read.
	readFrame
	// closeFrame follows the last byte, and is answered by another.
	closeFrame

	headerBytes  = 9
	largestFrame = 128 << 10
)

var errProtocol = errors.New("the other end of the connection breaks the protocol")

func appendFrame(frames []byte, kind byte, number uint64) []byte {
	return binary.BigEndian.AppendUint64(append(frames, kind), number)
}

func readHeader(reader io.Reader) (kind byte, number uint64, err error) {
	var header [headerBytes]byte
	_, err = io.ReadFull(reader, header[:])
	return header[0], binary.BigEndian.Uint64(header[1:]), err
}

// leg is one connection of a tunnel. The tunnel's lock guards it.
type leg struct {
	sent, toldRead uint64
	broken         bool
}

// exchange returns when the connection fails or the tunnel is over.
func (c *Conn) exchange(conn net.Conn) {
	c.mu.Lock()
	arrived := c.read + uint64(c.inbox.Len())
	c.mu.Unlock()
	if _, err := conn.Write(appendFrame(nil, resumeFrame, arrived)); err != nil {
		return
	}
	reader := bufio.NewReaderSize(conn, largestFrame)
	kind, from, err := readHeader(reader)
	if err != nil {
		return
	}
	c.mu.Lock()
	// A process that has been started anew has lost its half of the tunnel.
	valid := kind == resumeFrame && c.holds(from)
	c.mu.Unlock()
	if !valid {
		c.end(errProtocol)
		return
	}
	l, sending := &leg{sent: from}, make(chan struct{})
	go func() {
		defer close(sending)
		if c.send(conn, l) != nil {
			_ = conn.Close() // to end the receiving too
		}
	}()
	if err := c.receive(reader, l); err == nil {
		<-sending
		c.end(io.EOF)
		return
	} else if errors.Is(err, errProtocol) {
		c.end(err)
	}
	c.change(func() { l.broken = true })
	_ = conn.Close() // to end the sending too
	<-sending
}

// holds needs the lock.
func (c *Conn) holds(offset uint64) bool {
	return c.acknowledged <= offset && offset <= c.acknowledged+uint64(c.unread.Len())
}

// send returns nil after the closeFrame.
func (c *Conn) send(conn net.Conn, l *leg) error {
	var frames []byte
	for last := false; !last; {
		c.mu.Lock()
		for frames, last = c.nextFrames(frames[:0], l); len(frames) == 0 && !l.broken; frames, last = c.nextFrames(frames, l) {
			c.changed.Wait()
		}
		c.mu.Unlock()
		if len(frames) == 0 {
			return net.ErrClosed
		}
		if _, err := conn.Write(frames); err != nil {
			return err
		}
	}
	return nil
}

// nextFrames needs the lock.
func (c *Conn) nextFrames(frames []byte, l *leg) (_ []byte, last bool) {
	if c.read-l.toldRead >= window/4 {
		frames, l.toldRead = appendFrame(frames, readFrame, c.read), c.read
	}
	pending := c.unread.Bytes()[l.sent-c.acknowledged:]
	if size := min(len(pending), largestFrame); size > 0 && !c.finished {
		l.sent += uint64(size)
		return append(appendFrame(frames, dataFrame, uint64(size)), pending[:size]...), false
	}
	if c.closing || c.finished {
		return appendFrame(frames, closeFrame, 0), true
	}
	return frames, false
}

// receive returns nil after the closeFrame.
func (c *Conn) receive(reader io.Reader, l *leg) error {
	data := make([]byte, largestFrame)
	for {
		kind, number, err := readHeader(reader)
		if err != nil {
			return err
		}
		valid := false
		switch {
		case kind == closeFrame:
			c.change(func() { c.finished = true })
			return nil
		case kind == dataFrame && number <= largestFrame:
			if _, err := io.ReadFull(reader, data[:number]); err != nil {
				return err
			}
			c.change(func() {
				c.inbox.Write(data[:number])
				valid = c.inbox.Len() <= window
			})
		case kind == readFrame:
			c.change(func() {
				if valid = c.holds(number) && number <= l.sent; valid {
					c.unread.Next(int(number - c.acknowledged))
					c.acknowledged = number
				}
			})
		}
		if !valid {
			return errProtocol
		}
	}
}
