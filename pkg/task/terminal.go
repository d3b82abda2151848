package task

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// ErrEscaped means that the user typed ~. at the start of a line.
var ErrEscaped = errors.New(`the connection was closed with "~."`)

func sizeOf(terminal *os.File) Size {
	columns, rows, _ := term.GetSize(int(terminal.Fd())) // a size of zero is one that is not known
	return Size{Rows: uint16(rows), Columns: uint16(columns)}
}

// RunOnTerminal lends this process's terminal to a task until that ends. Keys
// such as Ctrl-C act there, and not here. It takes over the channel of
// signals, so that a caller which has been catching them loses none in between.
func (s *Session) RunOnTerminal(request Request, keyboard *os.File, screen io.Writer, signals chan os.Signal) (int, error) {
	request.Terminal = new(sizeOf(keyboard))
	if kind := os.Getenv("TERM"); kind != "" {
		request.Variables = append(request.Variables, "TERM="+kind)
	}
	signal.Notify(signals, syscall.SIGWINCH, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT)
	defer signal.Stop(signals)
	cooked, err := term.MakeRaw(int(keyboard.Fd()))
	if err != nil {
		return 0, err
	}
	defer term.Restore(int(keyboard.Fd()), cooked) //nolint:errcheck // it may have hung up
	keys := &escapable{keyboard: keyboard, escaped: make(chan struct{}), lineStart: true}
	t, err := s.Start(request, keys, screen, screen)
	if err != nil {
		return 0, err
	}
	var status int
	ended := make(chan error, 1)
	go func() {
		var err error
		status, err = t.Wait()
		ended <- err
	}()
	for {
		select {
		case err := <-ended:
			return status, err
		case <-keys.escaped:
			return 0, ErrEscaped
		case received := <-signals:
			if received != syscall.SIGWINCH {
				return 0, errors.New("the connection was closed by a signal: " + received.String())
			}
			go t.Resize(sizeOf(keyboard))
		}
	}
}

// escapable passes keys on until ~. starts a line. There ~~ is one ~.
type escapable struct {
	keyboard         io.Reader
	escaped          chan struct{}
	lineStart, tilde bool
}

func (e *escapable) Read(p []byte) (int, error) {
	// A tilde that was held back may have to go first.
	typed := make([]byte, len(p)-1)
	n, err := e.keyboard.Read(typed)
	passed := p[:0]
	for _, key := range typed[:n] {
		held := e.tilde
		e.tilde = !held && e.lineStart && key == '~'
		switch {
		case held && key == '.':
			close(e.escaped)
			return len(passed), io.EOF
		case held && key != '~':
			passed = append(passed, '~', key)
		case !e.tilde:
			passed = append(passed, key)
		}
		e.lineStart = key == '\r' || key == '\n'
	}
	return len(passed), err
}
