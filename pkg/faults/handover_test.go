package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/faults/trap"
)

const importTrap = `import "github.com/peerbatch/peerbatch/pkg/faults/trap"; import (`

// traps are planted in every build for a federation.
var traps = []planting{
	{"../store/store.go", "import (", importTrap},
	{"../store/store.go", "future := s.node.Apply(entry, 0)", "trap.Pass(s.options.Dir, trap.Before, command); future := s.node.Apply(entry, 0)"},
	{"../store/machine.go", "import (", importTrap},
	{"../store/machine.go", "s.applied = entry.Index", "s.applied = entry.Index; trap.Pass(s.options.Dir, trap.After, command)"},
}

// harm is what befalls the leader that has stopped in a trap.
type harm string

const (
	killed harm = "kill"
	// severed breaks its site's connections to the others, so what was on the way is lost.
	severed harm = "sever the sites"
	// deposed cuts it from everyone until another leads, and lets it run on.
	deposed harm = "cut off the leader"
)

// ambush is a fault at one step of a hand-over.
type ambush struct {
	harm   harm
	moment trap.Moment
	step   trap.Step
}

func (a ambush) kind() faultKind {
	return faultKind(fmt.Sprintf("%s %s: %s", a.step, a.moment, a.harm))
}

func allAmbushes() (all []ambush) {
	for _, step := range trap.Steps {
		for _, moment := range []trap.Moment{trap.Before, trap.After} {
			all = append(all, ambush{killed, moment, step}, ambush{severed, moment, step}, ambush{deposed, moment, step})
		}
	}
	return all
}

const (
	cutSite faultKind = "cut a site from the others"
	// longCut outlasts a link, and gossip's patience with a site.
	longCut = 50 * time.Second
)

// sidelong is the faults that strike between ambushes, at any site.
var sidelong = []card{
	{kind: killMom, most: 1000 * ms}, {kind: killLogin, most: 500 * ms}, {kind: killLeader, most: 1000 * ms},
	{kind: freezeLeader, least: election, most: 2 * election},
}

// settledScene waits until a site has got over the last fault.
func (c *cluster) settledScene(random *rand.Rand, id int) (s scene, err error) {
	var status clusterStatus
	if timeout := c.await(c.name+" has recovered", func() bool {
		status, err = c.status()
		return err == nil && status.serving()
	}); timeout != nil {
		return s, errors.Join(timeout, err)
	}
	leader := slices.IndexFunc(c.servers, func(h *host) bool { return h.name == status.Leader })
	return scene{cluster: c, id: id, leader: c.servers[leader], node: c.nodes[random.IntN(len(c.nodes))]}, nil
}

func (f federation) serversBeyond(site *cluster) (servers []*host) {
	for _, other := range f.sites() {
		if other != site {
			servers = append(servers, other.servers...)
		}
	}
	return servers
}

// spring sets a trap, and reports whether the leader has stopped in it.
func (s scene) spring(a ambush) (bool, error) {
	const trapPatience = 15 * time.Second
	file := trap.File(s.leader.dir, a.moment, a.step)
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		return false, err
	}
	for deadline := time.Now().Add(trapPatience); ; time.Sleep(5 * ms) {
		if s.leader.daemon.stopped() {
			return true, nil
		}
		// If the file is gone, the server is about to stop.
		if time.Now().After(deadline) && (os.Remove(file) == nil || time.Since(deadline) > patience) {
			return false, nil
		}
	}
}

func (d *daemon) stopped() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process == nil {
		return false
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.process.Pid)) // it may have ended
	return strings.Contains(string(status), "State:\tT")
}

func (d *daemon) resume() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process != nil {
		_ = d.process.Signal(syscall.SIGCONT) // one that has ended is noted elsewhere
	}
}

func (f federation) inflict(s scene, harm harm) (b blow) {
	defer s.leader.daemon.resume()
	beyond := f.serversBeyond(s.cluster)
	switch harm {
	case killed:
		return signal((*daemon).kill, s.leader.daemon)
	case severed:
		for _, server := range s.servers {
			b.add(server, server.rebuff(s.id, beyond...), true)
		}
		for _, server := range beyond {
			b.add(server, server.rebuff(s.id, s.servers...), true)
		}
	case deposed:
		others := slices.DeleteFunc(slices.Concat(beyond, s.servers, s.nodes, []*host{s.login}), func(h *host) bool { return h == s.leader })
		b.add(s.leader, s.leader.shun(s.id, others...), true)
	}
	return b
}

// ambushAll deals out the ambushes until that many have struck. An ordinary fault follows every fourth.
func (f federation) ambushAll(random *rand.Rand, deck []ambush, faults int) error {
	const mostMisses = 12
	var left []ambush
	for id, hits, misses := 1, 0, 0; hits < faults; id++ {
		if len(left) == 0 {
			left = slices.Clone(deck)
			random.Shuffle(len(left), func(i, j int) { left[i], left[j] = left[j], left[i] })
		}
		next, site := left[0], f.home
		if !next.step.AtHome() {
			site = f.sites()[1+random.IntN(2)]
		}
		s, err := site.settledScene(random, id)
		if err != nil {
			return err
		}
		if sprung, err := s.spring(next); err != nil {
			return err
		} else if !sprung {
			if misses++; misses > mostMisses {
				return fmt.Errorf("no job has come to the step %q at %s", next.step, site.name)
			}
			continue
		}
		lasts := between(random, 200*ms, 1000*ms)
		if next.harm == deposed {
			lasts += election
		}
		s.sitOut(next.kind(), time.Now(), f.inflict(s, next.harm), lasts)
		if left, hits = left[1:], hits+1; hits%4 == 0 {
			if s, err = f.sites()[random.IntN(3)].settledScene(random, id); err != nil {
				return err
			}
			c := sidelong[hits/4%len(sidelong)]
			_, finish := s.strike(c.kind, between(random, c.least, c.most))
			finish()
		}
	}
	return nil
}

// cutOff leaves the far site alone with its guests for that long.
func (f federation) cutOff(lasts time.Duration) {
	var b blow
	for _, server := range f.far.servers {
		b.add(server, server.shun(0, f.serversBeyond(f.far)...), true)
	}
	scene{cluster: f.far}.sitOut(cutSite, time.Now(), b, lasts)
}

// federatedTrial is one run of a federation under faults.
type federatedTrial struct {
	seed   uint64
	deck   []ambush
	faults int
	// cut is how long a site is cut off at the end, if at all.
	cut time.Duration
}

func (tr federatedTrial) run(t *testing.T, dir string) *history {
	t.Logf("seed %d, %d faults at steps of hand-overs", tr.seed, tr.faults)
	began := time.Now()
	f := startFederation(t, dir, shape{servers: 3, nodes: 1}, shape{servers: 3, nodes: 2}, shape{servers: 1, nodes: 2})
	f.home.user = homeUser
	stop := f.home.startTraffic(rand.New(rand.NewPCG(tr.seed, 1)), 6*time.Second)
	err := f.ambushAll(rand.New(rand.NewPCG(tr.seed, 2)), tr.deck, tr.faults)
	if tr.cut > 0 && err == nil {
		f.cutOff(tr.cut)
	}
	stop()
	h, collectErr := f.collect()
	conclude(t, dir, h, tr.seed, began, errors.Join(err, collectErr))
	return h
}

// collect has the jobs as home knows them, and the faults, nodes and servers of all sites.
func (f federation) collect() (*history, error) {
	h, err := f.home.collect()
	for _, host := range f.sites()[1:] {
		theirs, hostErr := host.collect()
		h.Faults, h.Exits = append(h.Faults, theirs.Faults...), append(h.Exits, theirs.Exits...)
		h.Nodes, h.Servers = append(h.Nodes, theirs.Nodes...), append(h.Servers, theirs.Servers...)
		err = errors.Join(err, hostErr)
	}
	lines, outputErr := f.home.outputs()
	h.Outputs = map[string]int{}
	for _, id := range lines {
		h.Outputs[id]++
	}
	return h, errors.Join(err, outputErr, f.awaitWhole())
}

// handOverFaultsVariable is the number of faults at steps of hand-overs.
const handOverFaultsVariable = "PEERBATCH_HANDOVER_FAULTS"

func TestFaultsInAFederation(t *testing.T) {
	skipUnlessAsked(t)
	dir := isolate(t, func() string { return buildWith(t, traps...) })
	if dir == "" {
		return
	}
	deck := allAmbushes()
	faults := int(setting(t, handOverFaultsVariable, uint64(3*len(deck))))
	least := quota{faults: faults, completed: 5 * faults, subjobs: faults, dependents: faults / 2, abroad: 2 * faults, kinds: []faultKind{cutSite}}
	for _, a := range deck[:len(deck)*count(faults >= len(deck))] {
		least.kinds = append(least.kinds, a.kind())
	}
	tr := federatedTrial{seed: setting(t, seedVariable, rand.Uint64N(1e9)), deck: deck, faults: faults, cut: longCut}
	requireNone(t, check(tr.run(t, dir), least))
}

// The bug has home take back a job whose start it had not recorded when the link broke.
func TestAPlantedBugInTheHandOverIsCaught(t *testing.T) {
	skipUnlessAsked(t)
	bug := planting{"../state/lend.go", "\t\tcase has:\n", "\t\tcase has && job.InTransit():\n\t\t\ts.takeBack(job, \"\")\n\t\tcase has:\n"}
	dir := isolate(t, func() string { return buildWith(t, append(slices.Clone(traps), bug)...) })
	if dir == "" {
		return
	}
	tr := federatedTrial{seed: 1, deck: []ambush{{killed, trap.Before, trap.Begin}}, faults: 8}
	requireCaught(t, check(tr.run(t, dir), quota{}), completedTwice, startedTwice)
}
