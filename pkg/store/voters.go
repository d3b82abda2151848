package store

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// raftID has the key in it, so a server that is rebuilt under its old name is a
// new one to raft.
func raftID(server pbs.Member) raft.ServerID { return raft.ServerID(server.Name + "/" + server.Key) }

func (s *Store) seats() []raft.Server { return s.node.GetConfiguration().Configuration().Servers }

func (s *Store) seat(id raft.ServerID) raft.Server {
	for _, seat := range s.seats() {
		if seat.ID == id {
			return seat
		}
	}
	return raft.Server{Suffrage: raft.Nonvoter}
}

// keyAt is the key of the server that belongs at an address, or "".
func (s *Store) keyAt(address raft.ServerAddress) (key string) {
	for _, seat := range s.seats() {
		if seat.Address == address {
			_, key, _ = strings.Cut(string(seat.ID), "/")
		}
	}
	return key
}

// KnownAddress is where the other servers look for this one, or "" if it knows of none.
func (s *Store) KnownAddress() string {
	if len(s.seats()) < 2 {
		return ""
	}
	return string(s.seat(raftID(s.options.Self)).Address)
}

func (s *Store) voters() (count int) {
	for _, seat := range s.seats() {
		if seat.Suffrage == raft.Voter {
			count++
		}
	}
	return count
}

// Votes reports whether a server counts towards the quorum.
func (s *Store) Votes(server pbs.Member) bool { return s.seat(raftID(server)).Suffrage == raft.Voter }

// Seat makes raft's servers those of the roster. A new one gets the log but no
// vote, since it would count towards the quorum before it could help to make one.
func (s *Store) Seat(ctx context.Context, servers []pbs.Member) error {
	for _, seat := range s.seats() {
		if !slices.ContainsFunc(servers, func(server pbs.Member) bool { return raftID(server) == seat.ID }) {
			if err := await(ctx, s.node.RemoveServer(seat.ID, 0, 0)); err != nil {
				return err
			}
		}
	}
	for _, server := range servers {
		// For a voter this changes only the address.
		if address := raft.ServerAddress(server.Address); s.seat(raftID(server)).Address != address {
			if err := await(ctx, s.node.AddNonvoter(raftID(server), address, 0, 0)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Promote gives a server its vote.
func (s *Store) Promote(ctx context.Context, server pbs.Member) error {
	return await(ctx, s.node.AddVoter(raftID(server), raft.ServerAddress(server.Address), 0, 0))
}

// HandOver makes another server the leader, without the wait for an election.
func (s *Store) HandOver(ctx context.Context, to pbs.Member) error {
	return await(ctx, s.node.LeadershipTransferToServer(raftID(to), raft.ServerAddress(to.Address)))
}
