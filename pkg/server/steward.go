package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

const (
	probePatience = time.Second
	tendInterval  = 2 * time.Second
	// shortPause is between attempts at something that is about to work.
	shortPause = 100 * time.Millisecond
	// caughtUp is how many entries a server may lag and yet get its vote.
	caughtUp = 1000
)

// steward is the leader's care of the other servers.
type steward struct {
	wake chan struct{}
	// seating is held while raft's list of servers is changed.
	seating *sync.Mutex
}

func newSteward() steward { return steward{wake: make(chan struct{}, 1), seating: new(sync.Mutex)} }

// probed is a server as it answered just now.
type probed struct {
	pbs.ServerStatus
	member pbs.Member
	votes  bool
}

func (l *leader) roster() (roster *pbs.Roster) {
	l.store.Read(func(view store.View) { roster = view.Roster() })
	return roster
}

func (l *leader) probeServers() []probed {
	servers := l.roster().Servers
	all := make([]probed, len(servers))
	var asking sync.WaitGroup
	for i, member := range servers {
		asking.Go(func() {
			all[i] = probed{ServerStatus: l.probe(member), member: member, votes: l.store.Votes(member)}
			if !all[i].votes && all[i].Standing != pbs.Unreachable {
				all[i].Standing = pbs.Joining
			}
		})
	}
	asking.Wait()
	return all
}

func (l *leader) probe(server pbs.Member) pbs.ServerStatus {
	if server.Key == l.self.Key {
		return l.status()
	}
	ctx, cancel := context.WithTimeout(l.running, probePatience)
	defer cancel()
	status, err := link.Client(server.Address, l.identity.ClientConfigFor(server.Key)).Self(ctx)
	if err != nil {
		return pbs.ServerStatus{Name: server.Name, Address: server.Address, Standing: pbs.Unreachable, Problem: err.Error()}
	}
	return *status
}

func (l *leader) seatServers() error {
	l.steward.seating.Lock()
	defer l.steward.seating.Unlock()
	return l.store.Seat(l.running, l.roster().Servers)
}

// breathe pauses briefly, and reports whether the term goes on.
func (l *leader) breathe() bool {
	select {
	case <-l.running.Done():
		return false
	case <-time.After(shortPause):
		return true
	}
}

func (l *leader) tendServers() {
	for l.running.Err() == nil {
		pause := tendInterval
		if joining, err := l.tend(); err != nil && l.running.Err() == nil {
			l.Log.Warn("cannot bring the servers up to date", "error", err)
		} else if joining {
			pause = shortPause
		}
		select {
		case <-l.running.Done():
		case <-l.steward.wake:
		case <-time.After(pause):
		}
	}
}

// tend gives new servers their vote, raises the level once all have the
// release, and passes the lead on from a full disk.
func (l *leader) tend() (joining bool, err error) {
	if err := l.seatServers(); err != nil {
		return false, err
	}
	own := l.status()
	servers := l.probeServers()
	level := l.Level
	for _, server := range servers {
		level = min(level, server.Level)
		joining = joining || !server.votes
		if !server.votes && server.Applied > 0 && server.Applied+caughtUp >= own.Applied {
			if err := l.promote(server.member); err != nil {
				return true, err
			}
		}
	}
	if level > l.roster().Level {
		l.Log.Info("every server has the release: raising the level", "level", level)
		err = l.order(&state.Command{Membership: &state.Membership{Level: level}})
	}
	if successor := l.successor(servers); own.DiskFull && successor != nil && !successor.DiskFull {
		l.handOver()
	}
	return joining, err
}

func (l *leader) promote(server pbs.Member) error {
	l.steward.seating.Lock()
	defer l.steward.seating.Unlock()
	if !slices.Contains(l.roster().Servers, server) {
		return nil
	}
	l.Log.Info("a server has caught up, and gets its vote", "server", server.Name)
	return l.store.Promote(l.running, server)
}

// successor is the follower that is fittest to lead, or nil.
func (l *leader) successor(servers []probed) *probed {
	var best *probed
	for i, server := range servers {
		if server.Standing != pbs.Follower || server.member.Key == l.self.Key {
			continue
		}
		if best == nil || best.DiskFull && !server.DiskFull || best.DiskFull == server.DiskFull && server.Applied > best.Applied {
			best = &servers[i]
		}
	}
	return best
}

// handOver passes the lead on, if any server can take it.
func (l *leader) handOver() {
	if successor := l.successor(l.probeServers()); successor != nil {
		// Raft bounds the attempt, which has to outlast this term.
		ctx, cancel := context.WithTimeout(context.Background(), drainTime)
		defer cancel()
		err := l.store.HandOver(ctx, successor.member)
		l.Log.Info("handed the lead over", "to", successor.Name, "error", err)
	}
}
