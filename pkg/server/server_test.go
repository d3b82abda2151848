package server

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/link"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
	"github.com/peerbatch/peerbatch/pkg/store"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

const patience = 90 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPlace(t *testing.T, name string) *Place {
	address, err := link.FreeLoopbackAddress()
	must(t, err)
	return &Place{Dir: filepath.Join(t.TempDir(), name), Name: name, Address: address}
}

// release runs a server as if its program had that level.
func release(t *testing.T, place *Place, level int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := Run(ctx, Options{Dir: place.Dir, Log: slog.New(slog.DiscardHandler), Level: level}); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

// trio is three servers in this process.
type trio struct {
	t      *testing.T
	places []*Place
	stops  []func()
	client *api.Client
}

func newTrio(t *testing.T) *trio {
	t.Parallel()
	c := &trio{t: t, places: []*Place{newPlace(t, "a"), newPlace(t, "b"), newPlace(t, "c")}}
	c.client = &api.Client{Conf: conf.ForCommands(c.places[0].Dir, "head"), Patience: patience}
	must(t, Init(c.places[0], pbs.NewConfig("head")))
	for i, place := range c.places {
		if i > 0 {
			must(t, c.join(place))
		}
		c.stops = append(c.stops, release(t, place, state.Level))
	}
	c.await("all vote", allVote)
	return c
}

func (c *trio) join(place *Place) error {
	invited, err := c.client.Invite(c.t.Context(), api.Invitation{Role: pbs.ServerHost, Lifetime: pbs.Hour})
	must(c.t, err)
	token, err := trust.ParseToken(invited.Token)
	must(c.t, err)
	_, err = Join(c.t.Context(), place, token)
	return err
}

func (c *trio) await(what string, holds func(*api.Members) bool) *api.Members {
	for began := time.Now(); time.Since(began) < patience; time.Sleep(10 * time.Millisecond) {
		if members, err := c.client.Members(c.t.Context()); err == nil && holds(members) {
			return members
		}
	}
	c.t.Fatal("gave up waiting until " + what)
	return nil
}

func allVote(members *api.Members) bool {
	return !slices.ContainsFunc(members.Servers, func(s pbs.ServerStatus) bool { return !s.Serves() })
}

func TestANewLevelTakesEffectOnlyOnceEveryServerHasIt(t *testing.T) {
	c := newTrio(t)
	for i, place := range c.places {
		if level := c.await("all vote", allVote).Level; level != state.Level {
			t.Fatalf("the level is %d with %d servers upgraded", level, i)
		}
		c.stops[i]()
		c.stops[i] = release(t, place, state.Level+1)
	}
	c.await("the level has risen everywhere", func(members *api.Members) bool {
		return members.Level == state.Level+1 && members.Servers[0].Applied == members.Servers[2].Applied && members.Servers[1].Applied == members.Servers[2].Applied
	})

	if err := c.join(newPlace(t, "d")); err == nil || !strings.Contains(err.Error(), "install the release") {
		t.Errorf("a server of the old release joined: %v", err)
	}
	c.stops[2]()
	if err := Run(t.Context(), Options{Dir: c.places[2].Dir, Log: slog.Default()}); err == nil || !strings.Contains(err.Error(), "run the release that wrote it") {
		t.Errorf("the old release started: %v", err)
	}
}

func TestOnlyOverlappingListingsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all shares
		list := func(user string) time.Duration {
			began := time.Now()
			done, err := all.of(user).list(t.Context())
			must(t, err)
			defer done()
			for range 100 {
				must(t, all.of(user).spendOn(t.Context(), api.ViewFull, pageSize))
			}
			return time.Since(began)
		}
		if took := list("alice") + list("alice"); took != 0 {
			t.Errorf("listings in turn waited %s", took)
		}
		done, err := all.of("alice").list(t.Context())
		must(t, err)
		if alice, bob := list("alice"), list("bob"); alice < 4*time.Second || bob != 0 {
			t.Errorf("an overlapping listing waited %s, and another user's %s", alice, bob)
		}
		done()
		time.Sleep(pacedFor)
		if took := list("alice"); took != 0 {
			t.Errorf("a later listing waited %s", took)
		}
	})
}

func TestWhenASilentNodesRunIsCertainlyOver(t *testing.T) {
	c := statetest.New(t, 8, 1)
	hour, endless, suspended := c.Submit("-l walltime=3600"), c.Submit(), c.Submit("-l walltime=1")
	for _, id := range []pbs.JobID{hour, endless, suspended} {
		c.Start(id)
	}
	c.Accepted(c.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: "suspend"}}, suspended))
	c.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n1"}})
	view, l := store.View{State: c.State}, new(leader)
	expect := func(silent pbs.Duration, hadChance bool, want int) {
		t.Helper()
		runs := 0
		for _, order := range l.overdue(view, "n1", silent, hadChance) {
			runs += len(order.Runs)
		}
		if runs != want {
			t.Errorf("after %s, %d runs are given up, want %d", silent, runs, want)
		}
	}
	const slack = pbs.DefaultKillDelay + returnTime
	expect(2*pbs.Hour+slack-1, true, 0)
	expect(2*pbs.Hour+slack, true, 1)
	l.usage.record(c.Get(hour).Run, "n1", pbs.Usage{Session: 7, Walltime: 50 * pbs.Minute})
	expect(10*pbs.Minute+slack-1, true, 0)
	expect(10*pbs.Minute+slack, true, 1)
	expect(1000*pbs.Day, true, 1)

	c.Manage(pbs.Set, pbs.ServerObject, "", "node_fail_requeue=310")
	expect(6*pbs.Minute, true, 0)
	c.Manage(pbs.Set, pbs.ServerObject, "", "node_fail_requeue=00:05:10")
	expect(6*pbs.Minute, false, 0)
	expect(6*pbs.Minute, true, 3)

	if counted := countSilence(view, countSilence(view, nil)); counted["n1"].counted != pbs.Second {
		t.Errorf("counted %v", counted)
	}
	c.Do(&state.Command{NodeDown: &state.NodeDown{Name: "n2"}})
	if counted := countSilence(view, nil); counted != nil {
		t.Errorf("a server that hears no node counted %v", counted)
	}
}

func TestAServerThatHasMissedTheLogGetsASnapshot(t *testing.T) {
	c := newTrio(t)
	config := func(value string) *pbs.Directive {
		return &pbs.Directive{Verb: pbs.Set, Object: pbs.ServerObject, Settings: statetest.Settings("comment=" + value)}
	}
	c.stops[2]()
	// More entries than the log keeps behind a snapshot.
	var writers errgroup.Group
	for range 50 {
		writers.Go(func() (err error) {
			for i := 0; i < 90 && err == nil; i++ {
				_, err = c.client.Manage(t.Context(), config("early"))
			}
			return err
		})
	}
	must(t, writers.Wait())
	_, err := c.client.Manage(t.Context(), config("last"))
	must(t, err)
	c.await("two servers are in step", func(m *api.Members) bool { return m.Servers[0].Applied == m.Servers[1].Applied })
	for _, place := range c.places[:2] {
		_, err := (&api.Client{Conf: conf.ForCommands(place.Dir, "head")}).Compact(t.Context())
		must(t, err)
	}
	c.stops[2] = release(t, c.places[2], state.Level)
	c.await("it has caught up", func(m *api.Members) bool { return m.Servers[2].Applied == m.Servers[0].Applied })

	for _, stop := range c.stops {
		stop()
	}
	_, err = Recover(t.Context(), c.places[2].Dir)
	must(t, err)
	release(t, c.places[2], state.Level)
	status, err := (&api.Client{Conf: conf.ForCommands(c.places[2].Dir, "head"), Patience: patience}).Cluster(t.Context())
	if err != nil || status.Config.Server.Comment != "last" {
		t.Errorf("alone, it has %+v, %v", status, err)
	}
}
