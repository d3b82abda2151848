package task

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/hashicorp/yamux"
)

// The job gets a cookie that is made up for it. The caller checks that, and
// puts the real one in its place, which therefore never leaves its host.

const (
	cookieKind  = "MIT-MAGIC-COOKIE-1"
	cookieBytes = 16
	firstXPort  = 6000
	// Lower displays are those of real screens and of ssh.
	firstDisplay, lastDisplay = 50, 1000
)

// display is the agent's side.
type display struct {
	listener  net.Listener
	authority string
	variables []string
}

func openDisplay(session *yamux.Session, cookie []byte) (*display, error) {
	d, number := new(display), firstDisplay
	for err := error(nil); ; number++ {
		if d.listener, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(firstXPort+number)); err == nil {
			break
		} else if number == lastDisplay {
			return nil, fmt.Errorf("no X11 display is free: %w", err)
		}
	}
	const anyFamily = 0xffff
	entry := binary.BigEndian.AppendUint16(nil, anyFamily)
	for _, field := range []string{"", strconv.Itoa(number), cookieKind, string(cookie)} {
		entry = append(binary.BigEndian.AppendUint16(entry, uint16(len(field))), field...)
	}
	file, err := os.CreateTemp("", "Xauthority-")
	if err != nil {
		return nil, errors.Join(err, d.listener.Close())
	}
	_, err = file.Write(entry)
	d.authority, d.variables = file.Name(), []string{fmt.Sprintf("DISPLAY=127.0.0.1:%d.0", number), "XAUTHORITY=" + file.Name()}
	go func() {
		for client, err := d.listener.Accept(); err == nil; client, err = d.listener.Accept() {
			if stream, err := session.Open(); err == nil {
				go pass(stream, client)
				go pass(client, stream)
			}
		}
	}()
	return d, errors.Join(err, file.Close())
}

func (d *display) close() { _, _ = d.listener.Close(), os.Remove(d.authority) } // TMPDIR goes with the job

// Screen is the caller's X server.
type Screen struct {
	network, address string
	real, madeUp     []byte
}

// FindScreen finds the X server that DISPLAY names.
func FindScreen() (*Screen, error) {
	name := os.Getenv("DISPLAY")
	colon := strings.LastIndexByte(name, ':')
	digits, _, _ := strings.Cut(name[colon+1:], ".")
	number, err := strconv.ParseUint(digits, 10, 16)
	if colon < 0 || err != nil {
		return nil, fmt.Errorf("-X needs a display, but DISPLAY is %q: log in with ssh -X", name)
	}
	s := &Screen{network: "tcp", address: net.JoinHostPort(name[:colon], strconv.FormatUint(firstXPort+number, 10)), madeUp: make([]byte, cookieBytes)}
	switch name[:colon] {
	case "", "unix":
		s.network, s.address = "unix", "/tmp/.X11-unix/X"+digits
	case "localhost":
		// ssh files its cookie under the host's own name.
		name = "unix:" + digits
	}
	_, _ = rand.Read(s.madeUp) // it never fails
	// A server that wants no cookie needs no xauth.
	listed, _ := exec.Command("xauth", "list", name).Output()
	if _, cookie, found := strings.Cut(string(listed), cookieKind); found {
		cookie, _, _ = strings.Cut(cookie, "\n")
		s.real, err = hex.DecodeString(strings.TrimSpace(cookie))
	}
	return s, err
}

// Show lets a request's task open windows on the screen.
func (s *Session) Show(request *Request, screen *Screen) {
	request.Cookie = screen.madeUp
	go func() {
		for stream, err := s.session.Accept(); err == nil; stream, err = s.session.Accept() {
			go screen.admit(stream)
		}
	}()
}

func (s *Screen) admit(client net.Conn) {
	defer client.Close()
	greeting, err := s.regreet(client)
	if err != nil {
		return
	}
	server, err := net.Dial(s.network, s.address)
	if err != nil {
		return
	}
	if _, err := server.Write(greeting); err == nil {
		go pass(server, client)
		_, _ = io.Copy(client, server) // either side may end it
	}
	_ = server.Close()
}

// regreet reads a client's first message, and returns it with the real cookie.
func (s *Screen) regreet(client io.Reader) ([]byte, error) {
	const kindAt, cookieAt, headerBytes = 6, 8, 12
	padded := func(length int) int { return (length + 3) &^ 3 }
	header := make([]byte, headerBytes)
	if _, err := io.ReadFull(client, header); err != nil {
		return nil, err
	}
	var ordering binary.ByteOrder = binary.LittleEndian
	if header[0] == 'B' {
		ordering = binary.BigEndian
	}
	refused := errors.New("the X11 client has the wrong cookie")
	if int(ordering.Uint16(header[kindAt:])) != len(cookieKind) || ordering.Uint16(header[cookieAt:]) != cookieBytes {
		return nil, refused
	}
	shown := make([]byte, padded(len(cookieKind))+cookieBytes)
	if _, err := io.ReadFull(client, shown); err != nil || subtle.ConstantTimeCompare(shown[padded(len(cookieKind)):], s.madeUp) != 1 {
		return nil, cmp.Or(err, refused)
	}
	ordering.PutUint16(header[cookieAt:], uint16(len(s.real)))
	if s.real == nil {
		ordering.PutUint16(header[kindAt:], 0)
		return header, nil
	}
	greeting := append(append(header, shown[:padded(len(cookieKind))]...), s.real...)
	return append(greeting, make([]byte, padded(len(s.real))-len(s.real))...), nil
}
