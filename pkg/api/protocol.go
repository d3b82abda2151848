package api

import (
	"fmt"
	"net/http"
)

// A release speaks every version of the daemons' protocol from OldestProtocol
// to Protocol. Daemons work together if their ranges meet, so a cluster can be
// upgraded one daemon at a time.
const (
	OldestProtocol = 1
	Protocol       = 1
)

// The headers that daemons send to servers.
const (
	// ProtocolHeader is the sender's range, as OLDEST-NEWEST.
	ProtocolHeader = "Peerbatch-Protocol"
	// CallerHeader is the user whom a daemon vouches for.
	CallerHeader = "Peerbatch-Caller"
	// EpochHeader keeps the servers of different epochs out of each other's raft.
	EpochHeader = "Peerbatch-Epoch"
	// KeyHeader has the fingerprint of the server that a raft connection is meant for.
	KeyHeader = "Peerbatch-Key"
)

// ProtocolRange is this release's value of ProtocolHeader.
func ProtocolRange() string { return fmt.Sprintf("%d-%d", OldestProtocol, Protocol) }

// CheckProtocol refuses a daemon that has no version in common with this one.
func CheckProtocol(header http.Header) error {
	var oldest, newest int
	theirs := header.Get(ProtocolHeader)
	switch _, err := fmt.Sscanf(theirs, "%d-%d", &oldest, &newest); {
	case err != nil || newest < OldestProtocol:
		return fmt.Errorf("the daemon speaks protocol versions %.20q, and the server %q: upgrade the daemon", theirs, ProtocolRange())
	case oldest > Protocol:
		return fmt.Errorf("the daemon speaks protocol versions %.20q, and the server %q: upgrade the servers first", theirs, ProtocolRange())
	}
	return nil
}
