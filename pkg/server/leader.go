package server

import (
	"context"
	"net/http"
	"sync"

	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/peer"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/store"
)

// leader is a server during one term in which it leads. Nothing in it outlasts
// the term, so a server that leads again starts as any other would.
type leader struct {
	*server
	term   uint64
	routes *http.ServeMux
	// running ends with the term, and work waits for what then winds down.
	running context.Context
	resign  context.CancelFunc
	workMu  sync.Mutex
	work    sync.WaitGroup

	// Their locks are taken after the store's, never before.
	nodes     nodeSessions
	scheduler schedulerSession
	usage     usageTable
	errands   *errands
	waiters   waiters
	alarm     alarm
	steward   steward
	shares    shares
	meetings  meetings
	reports   gatherer

	hooks       *hookCalls
	checkpoints checkpointNews

	peers     *peer.Federation
	greetings greetings
	trade     *trade
	// stirred tells gossip that the spare or the waiting work may have changed.
	stirred chan struct{}
}

// followElections leads when raft says so, and otherwise points the relay to
// the server that does.
func (s *server) followElections(ctx context.Context) {
	var current *leader
	for ; ctx.Err() == nil; s.store.AwaitNews(ctx) {
		standing := s.store.Standing()
		if current != nil && (!standing.Leads || standing.Term != current.term) {
			current.stepDown()
			current = nil
		}
		switch {
		case standing.Leads && current == nil:
			s.relay.Follow("")
			current = s.stepUp(ctx, standing.Term)
		case !standing.Leads && standing.Leader != s.self.Address:
			s.relay.Follow(standing.Leader)
		}
	}
	if current != nil {
		current.stepDown()
	}
}

// stepUp returns at once, so that the loss of the lead is noticed meanwhile.
func (s *server) stepUp(ctx context.Context, term uint64) *leader {
	l := &leader{server: s, term: term, alarm: newAlarm(), scheduler: newSchedulerSession(), steward: newSteward()}
	l.nodes.usage = &l.usage
	l.hooks = newHookCalls()
	l.routes = l.newRoutes()
	l.errands, l.trade = newErrands(), newTrade()
	l.stirred = make(chan struct{}, 1)
	l.running, l.resign = context.WithCancel(ctx)
	l.peers = peer.New(l.running, peer.Options{Identity: s.identity, Authority: s.authority, Log: s.Log, Epoch: s.store.Epoch(), Term: term})
	l.work.Go(func() {
		// A replay of the log must send nothing.
		for s.store.CatchUp(l.running) != nil {
			if !l.breathe() {
				return
			}
		}
		s.leader.Store(l)
		for lead := (state.Command{Lead: &state.Lead{Server: s.self.Name, Address: s.self.Address}}); ; {
			if _, err := s.store.Apply(l.running, &lead); err == nil {
				break
			} else if !l.breathe() {
				return
			}
		}
		s.store.Read(l.followPeers)
		s.relay.Follow(s.self.Address)
		s.Log.Info("leading", "term", term)
		l.work.Go(l.keepTime)
		l.work.Go(l.watchSilence)
		l.work.Go(l.tendPeers)
		l.work.Go(l.tendBorrowings)
		l.work.Go(l.gossip)
		l.work.Go(l.recordSites)
		l.tendServers()
	})
	return l
}

func (l *leader) stepDown() {
	l.workMu.Lock()
	l.resign()
	l.workMu.Unlock()
	l.work.Wait()
	l.relay.Follow("")
	l.leader.Store(nil)
	l.Log.Info("no longer leading", "term", l.term)
}

// begin makes stepDown wait for l.work.Done, unless the term is over.
func (l *leader) begin() error {
	l.workMu.Lock()
	defer l.workMu.Unlock()
	if l.running.Err() != nil {
		return errNotLeading
	}
	l.work.Add(1)
	return nil
}

var errNotLeading = link.TurnAway("the leader has changed")

func (l *leader) observe(view store.View, changes *state.Changes) {
	if l.running.Err() != nil {
		return
	}
	l.nodes.follow(view, changes)
	l.scheduler.follow(changes)
	l.usage.follow(changes)
	l.trade.follow()
	l.waiters.follow(changes)
	l.checkpoints.follow(changes)
	l.alarm.set(view.NextDue())
	signal(l.stirred)
	l.mailer.Notify(view.Config(), changes.Events)
	if changes.Roster != nil {
		signal(l.steward.wake)
	}
	if changes.Roster != nil || changes.Config != nil {
		l.visitors.alert()
		l.followPeers(view)
	}
}

// apply commits a command, and turns its refusal into an error.
func (l *leader) apply(ctx context.Context, command *state.Command) (state.Outcome, error) {
	outcome, err := l.store.Apply(ctx, command)
	if err != nil {
		return outcome, link.Retry{MaybeApplied: !store.Unwritten(err), Cause: err}
	}
	if outcome.Refusal != nil {
		return outcome, outcome.Refusal
	}
	return outcome, nil
}

// order commits a command of the leader's own.
func (l *leader) order(command *state.Command) error {
	command.Caller = pbs.Caller{User: "pbsserver", Host: l.self.Name, Role: pbs.ManagerRole}
	_, err := l.apply(l.running, command)
	return err
}
