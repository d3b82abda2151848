package faults

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/peerbatch/peerbatch/pkg/mom"
)

type faultKind string

const (
	killLeader     faultKind = "kill the leader"
	killFollower   faultKind = "kill a follower"
	killQuorum     faultKind = "kill two or three servers"
	killSchedulers faultKind = "kill schedulers"
	killMom        faultKind = "kill a mom"
	killLogin      faultKind = "kill the login node's mom"
	killSupervisor faultKind = "kill a supervisor"
	rebootNode     faultKind = "reboot a node, and lose its journal"

	freezeLeader     faultKind = "freeze the leader"
	freezeFollower   faultKind = "freeze a follower"
	freezeQuorum     faultKind = "freeze the leader and a follower"
	freezeSchedulers faultKind = "freeze schedulers"
	freezeMom        faultKind = "freeze a mom"

	cutLeader            faultKind = "cut the leader from all"
	cutLeaderFromRaft    faultKind = "cut the leader from the servers"
	cutOneWay            faultKind = "cut the leader one way"
	cutServers           faultKind = "cut every server from the others"
	cutNode              faultKind = "cut a node from all"
	cutNodeFromLeader    faultKind = "cut a node from the leader"
	loseAnswers          faultKind = "drop the leader's answers, then kill it"
	loseAnswersAndQuorum faultKind = "drop the leader's answers, then freeze it and a follower"

	fillDisk     faultKind = "fill a server's disk"
	fillAllDisks faultKind = "fill every server's disk"
)

// scene is the hosts that a fault may strike, drawn before it is known who leads.
type scene struct {
	*cluster
	// id is unique to the fault.
	id                      int
	leader, follower, other *host
	node                    *host
	// heads is a coin for the faults that have two forms.
	heads bool
}

// blow is a fault in effect. One that found nothing to strike has no hosts.
type blow struct {
	hosts []*host
	undo  []func()
}

func (b *blow) add(h *host, undo func(), hit bool) {
	if b.undo = append(b.undo, undo); hit && !slices.Contains(b.hosts, h) {
		b.hosts = append(b.hosts, h)
	}
}

// strikes are made so that any may be in effect together, on one host too.
var strikes = map[faultKind]func(scene) blow{
	killLeader:     func(s scene) blow { return signal((*daemon).kill, s.leader.daemon) },
	killFollower:   func(s scene) blow { return signal((*daemon).kill, s.follower.daemon) },
	killQuorum:     scene.killQuorum,
	killSchedulers: func(s scene) blow { return signal((*daemon).kill, s.schedulers()...) },
	killMom:        func(s scene) blow { return signal((*daemon).kill, s.node.daemon) },
	killLogin:      func(s scene) blow { return signal((*daemon).kill, s.login.daemon) },
	killSupervisor: scene.killSupervisor,
	rebootNode:     scene.reboot,

	freezeLeader:     func(s scene) blow { return signal((*daemon).freeze, s.leader.daemon) },
	freezeFollower:   func(s scene) blow { return signal((*daemon).freeze, s.follower.daemon) },
	freezeQuorum:     func(s scene) blow { return signal((*daemon).freeze, s.leader.daemon, s.follower.daemon) },
	freezeSchedulers: func(s scene) blow { return signal((*daemon).freeze, s.schedulers()...) },
	freezeMom:        func(s scene) blow { return signal((*daemon).freeze, s.node.daemon) },

	cutLeader:            func(s scene) blow { return s.cut(s.leader, slices.Concat(s.followers(), s.nodes, []*host{s.login})...) },
	cutLeaderFromRaft:    func(s scene) blow { return s.cut(s.leader, s.followers()...) },
	cutOneWay:            scene.cutOneWay,
	cutServers:           scene.cutServers,
	cutNode:              func(s scene) blow { return s.cut(s.node, s.servers...) },
	cutNodeFromLeader:    func(s scene) blow { return s.cut(s.node, s.leader) },
	loseAnswers:          func(s scene) blow { return s.loseAnswers((*daemon).kill, s.leader.daemon) },
	loseAnswersAndQuorum: func(s scene) blow { return s.loseAnswers((*daemon).freeze, s.leader.daemon, s.follower.daemon) },

	fillDisk:     scene.fillDisk,
	fillAllDisks: func(s scene) blow { return s.fill(s.servers...) },
}

// sender is kill or freeze.
type sender func(*daemon) (undo func(), hit bool)

func signal(send sender, daemons ...*daemon) (b blow) {
	for _, d := range daemons {
		undo, hit := send(d)
		b.add(d.host, undo, hit)
	}
	return b
}

func (s scene) followers() []*host { return []*host{s.follower, s.other} }

// schedulers is all, or all but one.
func (s scene) schedulers() []*daemon {
	return []*daemon{s.leader.scheduler, s.follower.scheduler, s.other.scheduler}[:2+count(s.heads)]
}

func (s scene) killQuorum() blow {
	return signal((*daemon).kill, []*daemon{s.follower.daemon, s.other.daemon, s.leader.daemon}[:2+count(s.heads)]...)
}

// killSupervisor leaves it to the mom to start another.
func (s scene) killSupervisor() (b blow) {
	for _, pid := range s.node.processes() {
		if slices.Contains(procList(pid, "cmdline"), mom.SuperviseCommand) && syscall.Kill(pid, syscall.SIGKILL) == nil {
			// A second match would be a job between its fork and its exec.
			return blow{hosts: []*host{s.node}}
		}
	}
	return b
}

func (s scene) reboot() blow {
	// The mom goes first, so that nothing reports the deaths of the jobs.
	revive, _ := s.node.daemon.kill()
	s.node.killAll()
	if err := os.RemoveAll(filepath.Join(s.node.dir, "journal")); err != nil {
		s.t.Error(err)
	}
	return blow{hosts: []*host{s.node}, undo: []func(){revive}}
}

func (s scene) cut(one *host, others ...*host) (b blow) {
	b.add(one, one.ignore(s.id, others...), true)
	for _, other := range others {
		b.add(other, other.ignore(s.id, one), true)
	}
	return b
}

// cutOneWay makes the leader deaf to the other servers, or them to it.
func (s scene) cutOneWay() (b blow) {
	if s.heads {
		b.add(s.leader, s.leader.ignore(s.id, s.followers()...), true)
		return b
	}
	for _, follower := range s.followers() {
		b.add(follower, follower.ignore(s.id, s.leader), true)
	}
	return b
}

func (s scene) cutServers() (b blow) {
	for _, server := range s.servers {
		others := slices.DeleteFunc(slices.Clone(s.servers), func(other *host) bool { return other == server })
		b.add(server, server.ignore(s.id, others...), true)
	}
	return b
}

// loseAnswers has the next leader asked for jobs that this one has already made.
func (s scene) loseAnswers(send sender, daemons ...*daemon) blow {
	hear := s.login.ignore(s.id, s.leader)
	time.Sleep(3 * submitInterval)
	b := signal(send, daemons...)
	// Even a frozen leader's kernel would send the answers again.
	b.undo = append(b.undo, hear)
	return b
}

func (s scene) fillDisk() blow {
	if s.id%3 == 0 {
		return s.fill(s.follower)
	}
	return s.fill(s.leader)
}

// fill may go on, and so also take the reserve that a server gives up.
func (s scene) fill(servers ...*host) (b blow) {
	name := "filler" + strconv.Itoa(s.id)
	for _, server := range servers {
		ctx, stop := context.WithCancel(s.open)
		var filler sync.WaitGroup
		filler.Go(func() {
			for again := true; again; again = s.heads && ctx.Err() == nil {
				if err := server.fill(name); err != nil {
					s.t.Error(err)
				}
				sleep(ctx, 10*time.Millisecond)
			}
		})
		b.add(server, func() {
			stop()
			filler.Wait()
			if err := os.Remove(filepath.Join(server.dir, name)); err != nil {
				s.t.Error(err)
			}
		}, true)
	}
	return b
}

// card is one entry of a deck of faults. It lasts between least and most.
type card struct {
	kind        faultKind
	copies      int
	least, most time.Duration
	// lingers is true if later faults do not wait for its end.
	lingers bool
}

// dealer deals whole decks, so that a run as long as the deck has every kind.
type dealer struct {
	random *rand.Rand
	deck   []card
	left   []card
	dealt  int
}

func (d *dealer) deal() card {
	if len(d.left) == 0 {
		for _, c := range d.deck {
			d.left = append(d.left, slices.Repeat([]card{c}, c.copies)...)
		}
		d.random.Shuffle(len(d.left), func(i, j int) { d.left[i], d.left[j] = d.left[j], d.left[i] })
	}
	next := d.left[0]
	d.left, d.dealt = d.left[1:], d.dealt+1
	return next
}

// inflict goes on until that many faults have taken effect, and been undone. A
// round is one fault or two, and begins when the servers have got over the last.
func (c *cluster) inflict(random *rand.Rand, deck []card, faults int) error {
	d := &dealer{random: random, deck: deck}
	var lingering sync.WaitGroup
	defer lingering.Wait()
	for hits := 0; hits < faults; {
		var status clusterStatus
		var err error
		if timeout := c.await("the servers have recovered", func() bool {
			status, err = c.status()
			return err == nil && status.serving()
		}); timeout != nil {
			c.t.Logf("the last status: %+v, %v", status, err)
			return timeout
		}
		leader := slices.IndexFunc(c.servers, func(h *host) bool { return h.name == status.Leader })
		var round sync.WaitGroup
		for range 1 + count(random.IntN(3) == 0) {
			next, turn := d.deal(), 1+random.IntN(2)
			// The first nodes get the most jobs, and so the most faults.
			node := c.nodes[min(random.IntN(nodeCount), random.IntN(nodeCount))]
			s := scene{
				cluster: c, id: d.dealt, node: node, heads: random.IntN(2) == 0,
				leader: c.servers[leader], follower: c.servers[(leader+turn)%serverCount], other: c.servers[(leader+2*turn)%serverCount],
			}
			time.Sleep(between(random, 100*time.Millisecond, 600*time.Millisecond))
			hit, finish := s.strike(next.kind, between(random, next.least, next.most))
			if hits += count(hit); !hit {
				// Its target was already down, so it goes back under the deck.
				d.left = append(d.left, next)
			}
			if next.lingers {
				lingering.Go(finish)
			} else {
				round.Go(finish)
			}
		}
		round.Wait()
	}
	return nil
}

// strike begins a fault. finish sits it out, undoes it and records it.
func (s scene) strike(kind faultKind, lasts time.Duration) (hit bool, finish func()) {
	began := time.Now()
	b := strikes[kind](s)
	return b.hosts != nil, func() { s.sitOut(kind, began, b, lasts) }
}

func (s scene) sitOut(kind faultKind, began time.Time, b blow, lasts time.Duration) {
	f := fault{Kind: kind, span: span{From: began}}
	for _, h := range b.hosts {
		f.Hosts = append(f.Hosts, h.name)
	}
	time.Sleep(lasts)
	for _, undo := range b.undo {
		undo()
	}
	if f.To = time.Now(); f.Hosts != nil {
		s.note(func(past *history) { past.Faults = append(past.Faults, f) })
	}
}
