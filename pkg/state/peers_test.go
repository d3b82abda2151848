package state_test

import (
	"reflect"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func siteWith(name, key, address string) pbs.Site {
	return pbs.Site{Name: name, Key: []byte(key), Addresses: []string{address}}
}

func changePeering(c *statetest.Cluster, change state.Peering) {
	c.Do(&state.Command{Caller: statetest.Admin, Peering: &change})
}

func setPeerUsers(c *statetest.Cluster, users pbs.Text) *pbs.Error {
	directive := &pbs.Directive{Verb: pbs.Set, Object: pbs.PeerObject, Name: "lab", Settings: []pbs.Setting{{Name: "users", Value: users}}}
	return c.Do(&state.Command{Caller: statetest.Admin, Manage: directive}).Refusal
}

func TestGossipChangesNothingAboutASiteThatAnAdminHasRuledOn(t *testing.T) {
	for _, standing := range []pbs.PeerStanding{pbs.PeerJoined, pbs.PeerRemoved} {
		c := statetest.New(t)
		changePeering(c, state.Peering{Site: siteWith("lab", "key", "old:1"), Standing: pbs.PeerJoined})
		changePeering(c, state.Peering{Site: siteWith("lab", "key", "old:1"), Standing: standing})
		want := []*pbs.Peer{{Site: siteWith("lab", "key", "old:1"), Standing: standing}}
		for _, heard := range []pbs.Site{siteWith("lab", "key", "new:1"), siteWith("lab", "other", "new:1"), siteWith("LAB", "other", "new:1"), siteWith("Head", "other", "new:1")} {
			if changePeering(c, state.Peering{Site: heard, Heard: state.FromGossip}); !reflect.DeepEqual(c.Config().Peers, want) {
				t.Errorf("%s, after hearing %v: %v", standing, heard, c.Config().Peers[0])
			}
		}
	}
}

func TestOnlyAnApprovedSiteCanReplaceTheGossipKey(t *testing.T) {
	c, lab := statetest.New(t), siteWith("lab", "key", "old:1")
	offer := func(made pbs.Time) pbs.Time {
		changePeering(c, state.Peering{Site: lab, Heard: state.FromItself, Gossip: &pbs.GossipKey{Made: made, Secret: []byte("secret")}})
		return c.Roster().Gossip.Made
	}
	changePeering(c, state.Peering{Site: lab, Heard: state.FromGossip})
	whileKnown := offer(1)
	changePeering(c, state.Peering{Site: lab, Standing: pbs.PeerApproved})
	newer, older := offer(3), offer(2)
	changePeering(c, state.Peering{Site: lab, Standing: pbs.PeerRemoved})
	if got, want := [...]pbs.Time{whileKnown, newer, older, offer(4)}, [...]pbs.Time{0, 3, 3, 3}; got != want {
		t.Errorf("the keys in force were %v, want %v", got, want)
	}
}

func TestAPeersUsersAreMappedOneWayAndNeverToRoot(t *testing.T) {
	c := statetest.New(t)
	changePeering(c, state.Peering{Site: siteWith("lab", "key", "old:1"), Standing: pbs.PeerJoined})
	if err := setPeerUsers(c, "*:guest,ann:alice"); err != nil {
		t.Fatal(err)
	}
	for users, complaint := range map[pbs.Text]string{
		"ann:root": "never run as root", "*:0": "never run as root", "ann": "is no entry", "ann:": "is no entry",
		":bob": "is no entry", "*:*": "is no entry", "a:b:c": "is no entry", "ann:alice,ann:bob": "mapped to both",
	} {
		if err := setPeerUsers(c, users); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("users = %s: got %v, want %q", users, err, complaint)
		}
	}
	for theirs, want := range map[string]string{"ann": "alice", "alice": "guest", "": ""} {
		if ours, mapped := c.Config().Peer("lab").LocalUser(theirs); ours != want || mapped != (want != "") {
			t.Errorf("%q is %q, want %q", theirs, ours, want)
		}
	}
}

func TestOnlyASiteThatIsNotApprovedCanBeForgotten(t *testing.T) {
	c := statetest.New(t)
	for _, standing := range []pbs.PeerStanding{pbs.PeerJoined, pbs.PeerRemoved} {
		changePeering(c, state.Peering{Site: siteWith("lab", "key", "old:1"), Standing: standing})
		c.Do(&state.Command{Caller: statetest.Admin, Manage: &pbs.Directive{Verb: pbs.Delete, Object: pbs.PeerObject, Name: "lab"}})
		if forgotten := c.Config().Peer("lab") == nil; forgotten != (standing == pbs.PeerRemoved) {
			t.Errorf("a site that is %s is forgotten: %v", standing, forgotten)
		}
	}
}
