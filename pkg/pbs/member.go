package pbs

import (
	"fmt"
	"slices"
)

// HostRole is what a host joined the cluster as. Its certificate says so.
type HostRole string

// The roles. Servers have names of their own, so one machine can be both a
// server and a node under its host name.
const (
	ServerHost  HostRole = "server"
	LoginHost   HostRole = "login"
	ComputeHost HostRole = "compute"
)

// PeerSite is the role of a token that lets in no host, but makes a peer of one other cluster.
const PeerSite HostRole = "peer"

// Check refuses any other role.
func (r HostRole) Check() error {
	if r != ServerHost && r != LoginHost && r != ComputeHost {
		return fmt.Errorf("there is no role %q: choose compute, login or server", string(r))
	}
	return nil
}

// Member is a host that has joined the cluster.
type Member struct {
	Name string   `json:"name"`
	Role HostRole `json:"role"`
	// Admin marks a host whose root is a manager, and from which the rights of
	// managers and operators count. Every server is one.
	Admin bool `json:"admin,omitzero"`
	// Workstation marks a compute node that others control. It vouches for nobody.
	Workstation bool `json:"workstation,omitzero"`
	// Key is the fingerprint of the host's public key. A certificate for any
	// other key is worthless, so removing the member revokes them all.
	Key string `json:"key"`
	// Address is where a server is reached, as HOST:PORT.
	Address string `json:"address,omitzero"`
}

// Token lets hosts join until it expires. One for a server works once.
type Token struct {
	// Hash is the fingerprint of the token's secret.
	Hash  string   `json:"hash"`
	Role  HostRole `json:"role"`
	Admin bool     `json:"admin,omitzero"`
	// Workstation is passed on to the Member.
	Workstation bool `json:"workstation,omitzero"`
	// Replace lets a host take over the name of a node that is not connected.
	Replace bool `json:"replace,omitzero"`
	Expires Time `json:"expires"`
}

// Roster is what the cluster knows about its servers and its own past.
type Roster struct {
	// Level is the version of the state machine's rules that is in force.
	Level   int      `json:"level,omitzero"`
	Servers []Member `json:"servers,omitzero"`
	// Revoked has the keys of removed servers. Raft goes by this list and not by
	// Servers, since a server that lags must accept a leader it has not heard of.
	Revoked []string `json:"revoked,omitzero"`
	Tokens  []Token  `json:"tokens,omitzero"`
	Gap     Gap      `json:"gap,omitzero"`
	// Gossip is here and not in the settings, which every user can read.
	Gossip GossipKey `json:"gossip,omitzero"`
}

// Server returns the named server, or nil.
func (r *Roster) Server(name string) *Member {
	if at := slices.IndexFunc(r.Servers, func(m Member) bool { return m.Name == name }); at >= 0 {
		return &r.Servers[at]
	}
	return nil
}

// Addresses says where the servers are.
func (r *Roster) Addresses() []string {
	addresses := make([]string, len(r.Servers))
	for i, server := range r.Servers {
		addresses[i] = server.Address
	}
	return addresses
}

// Gap is the past that the latest restore or recovery may have lost.
type Gap struct {
	// Since is the last moment that the state knew of.
	Since Time `json:"since,omitzero"`
	// The runs up to Known were in that state, and those from Fresh on were
	// started afterwards. Any in between belong to the lost past.
	Known RunID `json:"known,omitzero"`
	Fresh RunID `json:"fresh,omitzero"`
}

// Has reports whether the run was started in the lost past.
func (g Gap) Has(run RunID) bool { return g.Known < run && run < g.Fresh }

// ServerStatus is one server as it reports itself, or as the leader sees it.
type ServerStatus struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Standing is leader, follower, candidate, joining or unreachable.
	Standing string `json:"standing"`
	Version  string `json:"version,omitzero"`
	// Level is the highest level of the state machine that its program has.
	Level int `json:"level,omitzero"`
	// Applied and Stored are the last log entries in its memory and its state file.
	Applied  uint64 `json:"applied,omitzero"`
	Stored   uint64 `json:"stored,omitzero"`
	DiskFull bool   `json:"disk_full,omitzero"`
	Problem  string `json:"problem,omitzero"`
}

// Serves reports whether the server runs, has its vote and knows of no election.
func (s ServerStatus) Serves() bool { return s.Standing == Leader || s.Standing == Follower }

// The standings.
const (
	Leader      = "leader"
	Follower    = "follower"
	Candidate   = "candidate"
	Joining     = "joining"
	Unreachable = "unreachable"
)
