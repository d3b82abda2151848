package server

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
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
	probe, err := net.Listen("tcp", fmt.Sprintf("127.%d.%d.1:0", 1+rand.IntN(254), rand.IntN(256)))
	must(t, err)
	defer probe.Close()
	return &Place{Dir: filepath.Join(t.TempDir(), name), Name: name, Address: probe.Addr().String()}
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

func TestANewLevelTakesEffectOnlyOnceEveryServerHasIt(t *testing.T) {
	places := []*Place{newPlace(t, "a"), newPlace(t, "b"), newPlace(t, "c")}
	must(t, Init(places[0], pbs.NewConfig("head")))
	stops := []func(){release(t, places[0], state.Level)}
	client := &api.Client{Conf: conf.ForCommands(places[0].Dir, "head"), Patience: patience}
	join := func(place *Place) error {
		invited, err := client.Invite(t.Context(), api.Invitation{Role: pbs.ServerHost, Lifetime: pbs.Hour})
		must(t, err)
		token, err := trust.ParseToken(invited.Token)
		must(t, err)
		_, err = Join(t.Context(), place, token)
		return err
	}
	for _, place := range places[1:] {
		must(t, join(place))
		stops = append(stops, release(t, place, state.Level))
	}
	await := func(what string, holds func(*api.Members) bool) *api.Members {
		for began := time.Now(); time.Since(began) < patience; time.Sleep(10 * time.Millisecond) {
			if members, err := client.Members(t.Context()); err == nil && holds(members) {
				return members
			}
		}
		t.Fatal("gave up waiting until " + what)
		return nil
	}
	allVote := func(members *api.Members) bool {
		for _, server := range members.Servers {
			if server.Standing != pbs.Leader && server.Standing != pbs.Follower {
				return false
			}
		}
		return true
	}
	for i, place := range places {
		if level := await("all vote", allVote).Level; level != state.Level {
			t.Fatalf("the level is %d with %d servers upgraded", level, i)
		}
		stops[i]()
		stops[i] = release(t, place, state.Level+1)
	}
	await("the level has risen everywhere", func(members *api.Members) bool {
		return members.Level == state.Level+1 && members.Servers[0].Applied == members.Servers[2].Applied && members.Servers[1].Applied == members.Servers[2].Applied
	})

	if err := join(newPlace(t, "d")); err == nil || !strings.Contains(err.Error(), "install the release") {
		t.Errorf("a server of the old release joined: %v", err)
	}
	stops[2]()
	if err := Run(t.Context(), Options{Dir: places[2].Dir, Log: slog.Default()}); err == nil || !strings.Contains(err.Error(), "run the release that wrote it") {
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
