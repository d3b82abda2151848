// Package supervisor is the one long-lived process of a node that starts,
// watches and reaps jobs. It keeps each run in its journal until the server
// has the result, so that the mom can die at any moment.
package supervisor

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/journal"
	"github.com/peerbatch/peerbatch/pkg/mom/launch"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const (
	// firstMomPatience is how long a new supervisor waits for the mom that started it.
	firstMomPatience = 10 * time.Second
	upkeepInterval   = time.Second
)

type link = api.Stream[Report, Order]

type supervisor struct {
	post     post
	boot     string
	brand    proc.Brand
	journal  *journal.Journal
	tracker  *proc.Tracker
	launcher *launch.Launcher
	// quieter is signalled when the supervisor may have nothing left to do.
	quieter chan struct{}

	// active is read-locked by all that works on a run, and locked by an upgrade.
	// That only ever tries, so a reader may lock it again.
	active sync.RWMutex

	// mu is taken after a run's own lock.
	mu sync.Mutex
	// runs are the noted ones, and results those of them that have ended.
	runs    map[pbs.RunID]*run
	results map[pbs.RunID]pbs.Result
	mom     *link
	// wanted is true while a mom is attached, attaching or expected.
	wanted bool
	// closed refuses moms.
	closed bool
	// yielding is the last Order.Yield.
	yielding bool
}

// Run supervises the jobs of that folder, until no mom is attached and no job
// is running. It returns at once if another supervisor is there.
func Run(dir string) error {
	p, lineages, err := takePost(dir)
	if errors.Is(err, ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer p.leave(dir)
	// Started through /proc/self/exe, we would be "exe" in ps.
	_ = os.WriteFile("/proc/self/comm", []byte("pbs-supervisor"), 0)
	s, err := recoverFrom(dir, lineages)
	if err != nil {
		return err
	}
	s.post = p
	go s.accept()
	go s.acceptUpgrades()
	s.upkeep()
	if err := s.journal.Close(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// upkeep returns when the supervisor should exit.
func (s *supervisor) upkeep() {
	unattended := time.AfterFunc(firstMomPatience, func() { s.detach(nil) })
	defer unattended.Stop()
	ticker := time.NewTicker(upkeepInterval)
	defer ticker.Stop()
	for !s.closeIfIdle() {
		select {
		case <-s.quieter:
		case <-ticker.C:
			if s.post.lock.Deleted() {
				s.abandon()
			} else if err := s.journal.Sync(); err != nil {
				// Results do not wait for the disk, and reach it here at the latest.
				slog.Error("cannot sync the journal", "error", err)
			}
		}
	}
}

func (s *supervisor) closeIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := (s.closed || !s.wanted) && len(s.runs) == len(s.results)
	s.closed = s.closed || idle
	return idle
}

// abandon kills the jobs, since nobody could ever report or stop them.
func (s *supervisor) abandon() {
	s.active.RLock()
	defer s.active.RUnlock()
	s.mu.Lock()
	s.closed = true
	if s.mom != nil {
		s.mom.Close()
	}
	ids := slices.Collect(maps.Keys(s.runs))
	s.mu.Unlock()
	slog.Warn("the node's folder has been deleted: killing its jobs")
	s.forget(ids)
}

func (s *supervisor) hello() *api.Hello {
	hello := &api.Hello{Journal: s.journal.Name(), Boot: s.boot}
	for _, id := range slices.Sorted(maps.Keys(s.runs)) {
		hello.Runs = append(hello.Runs, s.runs[id].ordered)
	}
	return hello
}

// nextCaller returns nil once the listener is closed.
func nextCaller(listener net.Listener) *net.UnixConn {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			slog.Error("cannot accept a mom", "error", err)
			time.Sleep(upkeepInterval)
			continue
		}
		uid, err := trust.PeerUID(conn)
		if err == nil && (uid == 0 || int(uid) == os.Geteuid()) {
			return conn.(*net.UnixConn)
		}
		slog.Warn("refused a caller who is neither root nor this daemon's user", "uid", uid, "error", err)
		_ = conn.Close()
	}
}

func (s *supervisor) accept() {
	served := make(chan struct{})
	close(served)
	for conn := nextCaller(s.post.moms); conn != nil; conn = nextCaller(s.post.moms) {
		mom := api.NewStream[Report, Order](conn, conn)
		s.displace()
		<-served
		done := make(chan struct{})
		served = done
		s.greet(mom)
		go func() {
			defer close(done)
			s.serve(mom)
		}()
	}
}

// displace cuts off the present mom for the sake of a new one.
func (s *supervisor) displace() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mom != nil {
		s.mom.Close()
	}
	s.mom, s.wanted = nil, true
}

func (s *supervisor) greet(mom *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		mom.Close()
		return
	}
	s.mom, s.wanted = mom, true
	mom.Send(Report{Protocol: Protocol, FromNode: api.FromNode{Hello: s.hello()}})
	var results []pbs.Result
	for _, result := range s.results {
		results = append(results, result)
	}
	if results != nil {
		mom.Send(Report{FromNode: api.FromNode{Results: results}})
	}
}

func (s *supervisor) detach(mom *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mom == mom {
		s.mom, s.wanted = nil, false
		poke(s.quieter)
	}
}

// serve takes orders one by one. None waits for the disk or a user's files.
func (s *supervisor) serve(mom *link) {
	defer s.detach(mom)
	defer mom.Close()
	for {
		order, err := mom.Receive()
		if err != nil {
			return
		}
		s.obey(order)
	}
}

func (s *supervisor) obey(order Order) {
	s.active.RLock()
	defer s.active.RUnlock()
	if order.Start != nil {
		s.start(order.Start)
	}
	if order.Control != nil {
		if r := s.find(order.Control.Run); r != nil {
			r.control(*order.Control)
		}
	}
	if order.Yield != nil {
		s.yield(*order.Yield)
	}
	if order.Forget != nil {
		s.forget(order.Forget)
	}
	if order.Guest != nil {
		s.receiveGuest(order.Guest)
	}
	if order.Delivery != nil {
		if r := s.find(order.Delivery.Run); r != nil {
			r.enqueue(errand{Delivery: order.Delivery})
		} else {
			s.answer(order.Delivery, errNotRunning)
		}
	}
}

func (s *supervisor) find(id pbs.RunID) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[id]
}

func (s *supervisor) start(order *Start) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id := order.Control.Run; s.runs[id] == nil && !s.closed {
		r := s.newRun(id, entry{order.Run, record{Boot: s.boot, Control: order.Control, Yielded: s.yielding}})
		s.runs[id] = r
		s.spawn(func() { r.live(order) })
	}
}

func (s *supervisor) forget(ids []pbs.RunID) {
	var ended []uint64
	for _, id := range ids {
		if r := s.find(id); r != nil && r.forget() {
			ended = append(ended, uint64(id))
		}
	}
	s.erase(ended...)
}

// erase drops runs that have ended.
func (s *supervisor) erase(ids ...uint64) {
	if err := s.journal.Delete(ids...); err != nil {
		slog.Error("cannot drop runs from the journal", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		delete(s.runs, pbs.RunID(id))
		delete(s.results, pbs.RunID(id))
	}
	if s.closed || !s.wanted {
		poke(s.quieter)
	}
}

// publish keeps a result for every later mom, and sends it to the present one.
func (s *supervisor) publish(result pbs.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.results[result.Run] = result
	if s.mom != nil {
		s.mom.Send(Report{FromNode: api.FromNode{Results: []pbs.Result{result}}})
	} else {
		poke(s.quieter)
	}
}

// tell sends what need not be repeated, unless the mom has stopped reading.
func (s *supervisor) tell(message api.FromNode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mom != nil && (message.Samples == nil || s.mom.Backlog() < SampleBacklog) {
		s.mom.Send(Report{FromNode: message})
	}
}

// SampleBacklog is the number of unsent messages past which samples are dropped.
const SampleBacklog = 10_000

func poke(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
