package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// withShortPath calls use with a name for the socket that fits in a
// sockaddr_un, however deep its folder is.
func withShortPath[T any](path string, use func(string) (T, error)) (T, error) {
	if len(path) < len(syscall.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	const openPathOnly = 0x200000 // O_PATH needs no read permission on the folder
	folder, err := os.OpenFile(filepath.Dir(path), openPathOnly, 0)
	if err != nil {
		var none T
		return none, err
	}
	defer folder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(path)))
}

// Dial connects to a Unix socket.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withShortPath(path, func(short string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", short)
	})
}

// Listen replaces any socket at path with a new one of that mode. The caller
// must hold a lock that proves the old one dead. Closing the listener leaves
// the file.
func Listen(path string, mode fs.FileMode) (net.Listener, error) {
	// The name never vanishes or shows the wrong mode, which clients would
	// take for a server that was stopped on purpose.
	fresh := path + "~"
	if err := os.Remove(fresh); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := withShortPath(fresh, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Name: short, Net: "unix"})
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chmod(fresh, mode), os.Rename(fresh, path)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}
