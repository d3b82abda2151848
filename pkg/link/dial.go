// Package link connects the hosts of a cluster. It takes a host's commands on
// its Unix socket, vouches for them to the leader over mutual TLS, and lets a
// new host join.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
)

const dialPatience = 5 * time.Second

// The kernel gives up on a host that has not answered for api.SilenceLimit,
// whether the connection is idle or has data to send.
func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: api.SilenceLimit / 2, Interval: api.SilenceLimit / 6, Count: 3}
}

func boundRetries(_, _ string, raw syscall.RawConn) error {
	var setErr error
	err := raw.Control(func(fd uintptr) {
		setErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(api.SilenceLimit.Milliseconds()))
	})
	return errors.Join(err, setErr)
}

// Dial connects to a server.
func Dial(ctx context.Context, address string, config *tls.Config) (net.Conn, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialPatience, KeepAliveConfig: keepAlive(), Control: boundRetries}, Config: config}
	return dialer.DialContext(ctx, "tcp", address)
}

// Client calls one server.
func Client(address string, config *tls.Config) *api.Client {
	return &api.Client{Conf: api.Conf{Server: address}, Dial: func(ctx context.Context) (net.Conn, error) { return Dial(ctx, address, config) }}
}

// Listen takes the connections of other hosts.
func Listen(ctx context.Context, address string, config *tls.Config) (net.Listener, error) {
	options := net.ListenConfig{KeepAliveConfig: keepAlive(), Control: boundRetries}
	// Multipath TCP, which is the default, has no TCP_USER_TIMEOUT.
	options.SetMultipathTCP(false)
	listener, err := options.Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	host := func(conn net.Conn) (string, error) {
		host, _, err := net.SplitHostPort(conn.RemoteAddr().String())
		return host, err
	}
	return tls.NewListener(&fairListener[string]{Listener: listener, most: MostConnectionsPerHost, partyOf: host}, config), nil
}

// FreeLoopbackAddress is on a loopback address of its own, where no outgoing
// connection and no other cluster takes the port while a server is down.
func FreeLoopbackAddress() (string, error) {
	probe, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.%d:0", 1+rand.IntN(254), rand.IntN(256), 1+rand.IntN(254)))
	if err != nil {
		return "", err
	}
	return probe.Addr().String(), probe.Close()
}

// Until is a connection that is also closed when ctx ends.
func Until(ctx context.Context, conn net.Conn) net.Conn {
	return &bounded{Conn: conn, spare: context.AfterFunc(ctx, func() { _ = conn.Close() })}
}

type bounded struct {
	net.Conn
	spare func() bool
}

func (b *bounded) Close() error {
	b.spare()
	return b.Conn.Close()
}
