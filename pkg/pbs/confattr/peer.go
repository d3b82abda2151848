package confattr

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func peerObject() object[pbs.Peer] {
	type peer = pbs.Peer
	return object[peer]{
		kind: pbs.PeerObject,
		attributes: []attribute[peer]{
			{"users", manager, peerUsers()},
			{"queue", manager, text(func(p *peer) *string { return &p.Queue }, checkPeerQueue)},
			{"max_share", manager, amount(func(p *peer) *int { return &p.MaxShare }, pbs.KindLong, 0, 1, 100)},
			{"drained", operator, option(func(p *peer) *bool { return &p.Drained })},
			{"addresses", manager, addresses(func(p *peer) *[]string { return &p.Addresses })},
		},
		readOnly: "standing fingerprint",
	}
}

func checkPeerQueue(e *edit, name string) error {
	if !e.config.Defines(name) {
		return pbs.ErrUnknownQueue.Because("there is no queue %s: create it first", pbs.Excerpt(name))
	}
	return nil
}

func peerUsers() field[pbs.Peer] {
	return field[pbs.Peer]{
		read: func(peer *pbs.Peer) []pbs.Attribute { return one(listValue(peer.Users)) },
		write: func(e *edit, peer *pbs.Peer, setting pbs.Setting) error {
			peer.Users = e.editList(peer.Users, setting, pbs.SplitList(setting.Value))
			mapped := map[string]string{}
			for _, entry := range peer.Users {
				theirs, ours, _ := strings.Cut(entry, ":")
				switch {
				case theirs != pbs.AnyUser && !isUserName(theirs) || !isUserName(ours):
					return fmt.Errorf("%.100q is no entry: write THEIRS:OURS with two user names, or *:OURS for all their other users", entry)
				case ours == "root" || strings.Trim(ours, "+0") == "":
					return fmt.Errorf("a peer's jobs never run as root: map %s to an ordinary account", theirs)
				case mapped[theirs] != "":
					return fmt.Errorf("%s is mapped to both %s and %s: keep one", theirs, mapped[theirs], ours)
				}
				mapped[theirs] = ours
			}
			return nil
		},
	}.unless(func(peer *pbs.Peer) bool { return len(peer.Users) == 0 })
}

func isUserName(name string) bool {
	return name != "" && name[0] != '-' && !strings.ContainsAny(name, " \t:;*/\"'")
}

// addresses is a list of HOST:PORT.
func addresses[T any](at func(*T) *[]string) field[T] {
	return field[T]{
		read: func(target *T) []pbs.Attribute { return one(listValue(*at(target))) },
		write: func(e *edit, target *T, setting pbs.Setting) error {
			*at(target) = e.editList(*at(target), setting, pbs.SplitList(setting.Value))
			return CheckSiteAddresses(*at(target))
		},
	}.unless(func(target *T) bool { return len(*at(target)) == 0 })
}

// CheckSiteAddresses refuses a list that could not lead to a site's servers.
func CheckSiteAddresses(list []string) error {
	if len(list) > pbs.MaxSiteAddresses {
		return fmt.Errorf("give at most %d addresses", pbs.MaxSiteAddresses)
	}
	for _, address := range list {
		host, port, splitErr := net.SplitHostPort(address)
		number, portErr := strconv.ParseUint(port, 10, 16)
		if splitErr != nil || portErr != nil || number == 0 || net.ParseIP(host) == nil && pbs.CheckHostName(host) != nil {
			return fmt.Errorf("%.100q is no address: write HOST:PORT", address)
		}
	}
	return nil
}

// UnknownPeer is the refusal for a name that no site has.
func UnknownPeer(name string) *pbs.Error {
	return pbs.ErrInvalidRequest.Because("there is no peer %s: pbsserver peer list shows the sites", pbs.Excerpt(name))
}

func (e *edit) applyToPeer(directive *pbs.Directive) error {
	peer := e.config.Peer(directive.Name)
	switch {
	case directive.Verb == pbs.Create:
		return pbs.ErrInvalidRequest.Because("a peer must prove its key: use pbsserver peer invite, join or approve")
	case peer == nil:
		return UnknownPeer(directive.Name)
	case directive.Verb == pbs.Delete && peer.Approved():
		return pbs.ErrBusy.Because("%s is a peer: first run pbsserver peer remove %[1]s", peer.Name)
	case directive.Verb == pbs.Delete:
		e.config.Peers = slices.DeleteFunc(slices.Clone(e.config.Peers), func(p *pbs.Peer) bool { return p == peer })
		return nil
	case !peer.Approved():
		// Anyone in the federation can take a name, so rights are given only to a key that was checked.
		return pbs.ErrUnauthorized.Because("site %s is %s, not approved: check its fingerprint with its admin, and run pbsserver peer approve", peer.Name, peer.Standing)
	}
	changed := new(*peer)
	e.config.Peers = slices.Clone(e.config.Peers)
	e.config.Peers[slices.Index(e.config.Peers, peer)] = changed
	return peerObject().apply(e, changed, directive.Settings)
}

// ListPeer is a peer's attributes.
func ListPeer(peer *pbs.Peer) []pbs.Attribute {
	return slices.Concat(line("standing", pbs.String(string(peer.Standing))), line("fingerprint", pbs.String(peer.Fingerprint())), peerObject().list(peer))
}

// PeerSettings rebuilds a peer's rights. Its addresses are its own to tell.
func PeerSettings(peer *pbs.Peer) []pbs.Setting {
	return slices.DeleteFunc(peerObject().settings(peer), func(s pbs.Setting) bool { return s.Name == "addresses" })
}
