package faults

import (
	"cmp"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
)

// binDir holds the programs under test.
var binDir string

func TestMain(m *testing.M) { programs.Main(m, &binDir) }

const (
	seedVariable = "PEERBATCH_SEED"
	// faultsVariable is the length of the long run, and turns on the tests that need root.
	faultsVariable = "PEERBATCH_FAULTS"

	ms = time.Millisecond
	// election is the longest that it should take to replace a leader.
	election = 1500 * ms
)

// fullDeck has 200 cards.
var fullDeck = []card{
	{kind: killLeader, copies: 26, most: 1500 * ms},
	{kind: killFollower, copies: 8, most: 1500 * ms},
	{kind: killQuorum, copies: 6, most: 3000 * ms},
	{kind: killSchedulers, copies: 10, most: 1000 * ms},
	{kind: killMom, copies: 16, most: 3000 * ms, lingers: true},
	{kind: killLogin, copies: 6, most: 500 * ms},
	{kind: killSupervisor, copies: 14},
	{kind: rebootNode, copies: 16, most: 3000 * ms, lingers: true},

	{kind: freezeLeader, copies: 14, least: election, most: 2 * election},
	{kind: freezeFollower, copies: 4, least: election, most: 2 * election},
	{kind: freezeQuorum, copies: 2, least: election, most: 2 * election},
	{kind: freezeSchedulers, copies: 4, least: 500 * ms, most: 2000 * ms},
	{kind: freezeMom, copies: 6, least: election, most: 3 * election, lingers: true},

	{kind: cutLeader, copies: 8, least: election, most: 2 * election},
	{kind: cutLeaderFromRaft, copies: 7, least: election, most: 2 * election},
	{kind: cutOneWay, copies: 8, least: 500 * ms, most: 2 * election},
	{kind: cutServers, copies: 2, least: election, most: 2 * election},
	{kind: cutNode, copies: 7, least: election, most: 3 * election, lingers: true},
	{kind: cutNodeFromLeader, copies: 7, least: election, most: 3 * election, lingers: true},
	{kind: loseAnswers, copies: 8, most: 1000 * ms},

	{kind: fillDisk, copies: 12, least: 1000 * ms, most: 3000 * ms},
	{kind: fillAllDisks, copies: 3, least: 1000 * ms, most: 3000 * ms},

	// These outlast the patience of the leader with a node, and of qsub with the servers.
	{kind: cutNode, copies: 2, least: api.SilenceLimit + 2000*ms, most: api.SilenceLimit + 5000*ms, lingers: true},
	{kind: freezeMom, copies: 2, least: api.SilenceLimit + 2000*ms, most: api.SilenceLimit + 5000*ms, lingers: true},
	{kind: killQuorum, copies: 1, least: 13000 * ms, most: 14000 * ms},
	{kind: loseAnswersAndQuorum, copies: 1, least: api.RetryWindow + 4000*ms, most: api.RetryWindow + 5000*ms},
}

var loopbackDeck = []card{
	{kind: killLeader, copies: 2, most: 500 * ms},
	{kind: killQuorum, copies: 1, most: 500 * ms},
	{kind: killSchedulers, copies: 1, most: 500 * ms},
	{kind: killMom, copies: 1, most: 1000 * ms, lingers: true},
	{kind: killLogin, copies: 1, most: 500 * ms},
	{kind: killSupervisor, copies: 1},
	{kind: rebootNode, copies: 2, most: 1000 * ms, lingers: true},
	{kind: freezeLeader, copies: 1, least: election, most: election + 500*ms},
}

// trial is one run of a cluster under faults.
type trial struct {
	seed     uint64
	deck     []card
	faults   int
	isolated bool
	// longestJob should span several faults.
	longestJob time.Duration
}

// kinds is those that must come up: all of the deck's, if it is dealt out.
func (tr trial) kinds() (kinds []faultKind) {
	cards := 0
	for _, c := range tr.deck {
		cards, kinds = cards+c.copies, append(kinds, c.kind)
	}
	if tr.faults < cards {
		return nil
	}
	return kinds
}

// run returns the history, or as much of it as could be had.
func (tr trial) run(t *testing.T, dir string) *history {
	t.Logf("seed %d, %d faults", tr.seed, tr.faults)
	began := time.Now()
	s := shape{name: "trial", servers: serverCount, nodes: nodeCount}
	if tr.isolated {
		s.bridge, s.disks = mainBridge, true
		addBridge(t, s.bridge)
	}
	c := startCluster(t, dir, s)
	stop := c.startTraffic(rand.New(rand.NewPCG(tr.seed, 1)), tr.longestJob)
	faultsErr := c.inflict(rand.New(rand.NewPCG(tr.seed, 2)), tr.deck, tr.faults)
	stop()
	h, collectErr := c.collect()
	conclude(t, dir, h, tr.seed, began, errors.Join(faultsErr, collectErr))
	return h
}

// conclude saves a history, and sums it up.
func conclude(t *testing.T, dir string, h *history, seed uint64, began time.Time, failure error) {
	h.Seed = seed
	text, err := json.MarshalIndent(h, "", " ")
	if err := errors.Join(failure, err, os.WriteFile(filepath.Join(dir, "history.json"), text, 0o600)); err != nil {
		t.Error(err)
	}
	t.Logf("seed %d, %d faults in %s:\n%s", seed, len(h.Faults), time.Since(began).Round(time.Second), h.totals())
}

// trialFolder is kept if the test fails.
func trialFolder(t *testing.T) string {
	dir, err := programs.PublicTempDir()
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the history and the logs are in %s", dir)
		} else {
			must(t, os.RemoveAll(dir))
		}
	})
	return dir
}

func setting(t *testing.T, variable string, otherwise uint64) uint64 {
	number, err := strconv.ParseUint(cmp.Or(os.Getenv(variable), strconv.FormatUint(otherwise, 10)), 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", variable, err)
	}
	return number
}

func requireNone(t *testing.T, violations []violation) {
	const mostShown = 5
	shown := map[rule]int{}
	for _, v := range violations {
		if shown[v.rule]++; shown[v.rule] <= mostShown {
			t.Error(v)
		}
	}
	if len(violations) > 0 {
		t.Errorf("in all: %v", shown)
	}
}

func skipUnlessAsked(t *testing.T) {
	if os.Getenv(faultsVariable) == "" {
		t.Skip("this needs root and takes minutes: run make test-faults")
	}
}

func TestFaultsOnLoopback(t *testing.T) {
	tr := trial{seed: setting(t, seedVariable, 1), deck: loopbackDeck, faults: 10, longestJob: 4 * time.Second}
	requireNone(t, check(tr.run(t, trialFolder(t)), quota{faults: tr.faults, kinds: tr.kinds(), completed: 30, subjobs: 1, dependents: 1}))
}

func TestFaultsInNamespaces(t *testing.T) {
	skipUnlessAsked(t)
	dir := isolate(t, func() string { return binDir })
	if dir == "" {
		return
	}
	faults := int(setting(t, faultsVariable, 0))
	tr := trial{seed: setting(t, seedVariable, rand.Uint64N(1e9)), deck: fullDeck, faults: faults, isolated: true, longestJob: 12 * time.Second}
	least := quota{faults: faults, kinds: tr.kinds(), completed: 5 * faults, subjobs: faults, dependents: faults / 2, reruns: faults / 40}
	requireNone(t, check(tr.run(t, dir), least))
}
