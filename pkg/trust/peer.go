// Package trust finds out who is calling: a user by the kernel, a host by its
// certificate. It also makes those certificates, and the tokens that get one.
package trust

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// PeerUID asks the kernel which user opened the other end of a Unix socket.
func PeerUID(conn net.Conn) (uint32, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, fmt.Errorf("a %s connection does not say who is calling", conn.LocalAddr().Network())
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var credentials *unix.Ucred
	var lookupErr error
	err = raw.Control(func(fd uintptr) {
		credentials, lookupErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err := errors.Join(err, lookupErr); err != nil {
		return 0, err
	}
	return credentials.Uid, nil
}
