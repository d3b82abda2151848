package peer

import (
	"context"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	// mostPackets bounds those that wait, each way. Gossip bears their loss.
	mostPackets    = 256
	packetPatience = 2 * time.Second
)

// addressOf stands for a site in memberlist, which wants an IP address. It is
// the site's fingerprint, so it outlasts changes of leader and of address, and
// is never given to the kernel.
func addressOf(site pbs.Site) netip.AddrPort {
	sum, _ := hex.DecodeString(site.Fingerprint()) // it is hexadecimal
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(sum)), 1)
}

// transport carries memberlist over the links, so gossip needs no port of its
// own, and gets through wherever jobs do.
type transport struct {
	*Federation
	packets chan *memberlist.Packet
	syncs   chan net.Conn
	sending chan struct{}
}

func newTransport(f *Federation) *transport {
	return &transport{Federation: f, packets: make(chan *memberlist.Packet, mostPackets), syncs: make(chan net.Conn), sending: make(chan struct{}, mostPackets)}
}

// clientAt prefers a site's record to its card.
func (t *transport) clientAt(address string) (*api.Client, error) {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	fingerprint := hex.EncodeToString(parsed.Addr().AsSlice())
	t.mu.Lock()
	defer t.mu.Unlock()
	site := t.cards[fingerprint].site()
	for _, peer := range t.settings.Config.Peers {
		if peer.Fingerprint() == fingerprint {
			site = peer.Site
		}
	}
	if site.Key == nil || isRemoved(t.settings.Config, site) {
		return nil, errors.New("the site is unknown, or was removed")
	}
	return &api.Client{Conf: api.Conf{Server: site.Name}, Dial: func(ctx context.Context) (net.Conn, error) { return t.open(ctx, site) }}, nil
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	own := addressOf(t.self)
	return own.Addr().AsSlice(), int(own.Port()), nil
}

// WriteTo does not wait, and loses a packet silently, as UDP does.
func (t *transport) WriteTo(packet []byte, address string) (time.Time, error) {
	client, err := t.clientAt(address)
	if err != nil {
		return time.Now(), nil //nolint:nilerr // after an error, memberlist would never take the site for dead
	}
	select {
	case t.sending <- struct{}{}:
		go func(packet []byte) {
			defer func() { <-t.sending }()
			ctx, cancel := context.WithTimeout(t.running, packetPatience)
			defer cancel()
			_, _ = api.CallOnce[struct{}](ctx, client, api.PathSitePackets, packet)
		}(append([]byte(nil), packet...))
	default:
	}
	return time.Now(), nil
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	client, err := t.clientAt(address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.running, timeout)
	defer cancel()
	return client.Upgrade(ctx, api.PathSiteSync, http.Header{})
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.syncs }
func (t *transport) Shutdown() error                     { return nil }

// TakePacket hands memberlist a packet that came over a site's link.
func (f *Federation) TakePacket(site pbs.Site, packet []byte) {
	if len(packet) == 0 {
		return
	}
	select {
	case f.transport.packets <- &memberlist.Packet{Buf: packet, From: net.UDPAddrFromAddrPort(addressOf(site)), Timestamp: time.Now()}:
	default:
	}
}

// TakeSync hands memberlist a stream on which a site compares all that it knows.
func (f *Federation) TakeSync(w http.ResponseWriter, r *http.Request) error {
	conn, err := api.AcceptUpgrade(w, r)
	if err != nil {
		return err
	}
	select {
	case f.transport.syncs <- conn:
	case <-time.After(packetPatience):
		// This site has no key yet, or its term is over.
		_ = conn.Close()
	}
	return nil
}
