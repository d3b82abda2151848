// Package mailtest has the two kinds of receiver that tests send mail to.
package mailtest

import (
	"net"
	"net/textproto"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Inbox returns the mails received so far. Each starts with a line that gives
// its envelope.
type Inbox func() []string

// Sendmail writes a program that keeps what it is given, after running the
// shell commands in first. The envelope is its arguments.
func Sendmail(t *testing.T, first string) (path string, inbox Inbox) {
	t.Helper()
	const separator = "=== end of mail ==="
	path = filepath.Join(t.TempDir(), "sendmail")
	script := "#!/bin/sh\n" + first + "\n{ echo \"$@\"; cat; echo " + separator + "; } >> \"$0.mbox\"\n"
	// A child that was forked while the file was open would keep it from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(script), 0o700)
	syscall.ForkLock.RUnlock()
	if err != nil {
		t.Fatal(err)
	}
	return path, func() []string {
		content, _ := os.ReadFile(path + ".mbox") // absent until the first mail
		mails := strings.Split(string(content), separator+"\n")
		return mails[:len(mails)-1]
	}
}

// SMTP starts a server on loopback. It answers the first RCPT commands with the
// given replies, and accepts the rest. The envelope is the MAIL and RCPT commands.
func SMTP(t *testing.T, replies ...string) (address string, inbox Inbox) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	s := &server{replies: replies}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(textproto.NewConn(conn))
		}
	}()
	return listener.Addr().String(), func() []string {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Clone(s.mails)
	}
}

type server struct {
	mu             sync.Mutex
	replies, mails []string
}

func (s *server) serve(conn *textproto.Conn) {
	defer conn.Close()
	var envelope string
	for reply := "220 ready"; conn.PrintfLine("%s", reply) == nil; {
		line, err := conn.ReadLine()
		if err != nil {
			return
		}
		command, _, _ := strings.Cut(line, " ")
		var data []byte
		if command == "DATA" {
			_ = conn.PrintfLine("354 go on") // a failure shows in the next read
			if data, err = conn.ReadDotBytes(); err != nil {
				return
			}
		}
		reply = "250 ok"
		s.mu.Lock()
		switch command {
		case "MAIL":
			envelope = line
		case "RCPT":
			if envelope += " " + line; len(s.replies) > 0 {
				reply, s.replies = s.replies[0], s.replies[1:]
			}
		case "DATA":
			s.mails = append(s.mails, envelope+"\n"+string(data))
		case "QUIT":
			reply = "221 bye"
		}
		s.mu.Unlock()
	}
}
