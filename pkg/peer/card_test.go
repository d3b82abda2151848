package peer

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/memberlist"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func cardOf(t *testing.T, name string) (card, *trust.Authority) {
	t.Helper()
	authority, err := trust.NewAuthority(name)
	if err != nil {
		t.Fatal(err)
	}
	return card{Name: name, Key: authority.Site().Key, Addresses: []string{"192.0.2.1:15001"}, Serial: [3]uint64{1, 1, 1}}, authority
}

func nodeOf(site pbs.Site, sealed []byte) *memberlist.Node {
	address := addressOf(site)
	return &memberlist.Node{Name: site.Fingerprint(), Addr: address.Addr().AsSlice(), Port: address.Port(), Meta: sealed}
}

func TestTheLargestCardFitsMemberlist(t *testing.T) {
	large, authority := cardOf(t, strings.Repeat("n", 128))
	large.Addresses = slices.Repeat([]string{strings.Repeat("h", 128) + ":15001"}, pbs.MaxSiteAddresses)
	large.Serial, large.CPUs, large.SpareCPUs, large.WaitingJobs = [3]uint64{1 << 60, 1 << 60, 1 << 60}, 1<<60, 1<<60, 1<<30
	sealed := large.seal(authority)
	if opened, err := openCard(sealed); len(sealed) > memberlist.MetaMaxSize || err != nil || len(opened.Addresses) == 0 {
		t.Errorf("%d bytes, %d addresses, error %v", len(sealed), len(opened.Addresses), err)
	}
}

func TestNoSiteSpeaksForAnother(t *testing.T) {
	_, ours := cardOf(t, "ours")
	honest, itsAuthority := cardOf(t, "honest")
	other, otherAuthority := cardOf(t, "other")
	g := &gossip{Federation: New(t.Context(), Options{Authority: ours})}
	genuine := honest.seal(itsAuthority)
	if err := g.NotifyAlive(nodeOf(honest.site(), genuine)); err != nil {
		t.Fatal(err)
	}
	redirected := nodeOf(other.site(), genuine)
	redirected.Name = honest.site().Fingerprint()
	for name, node := range map[string]*memberlist.Node{
		"signed by another": nodeOf(honest.site(), honest.seal(otherAuthority)),
		"another's card":    nodeOf(honest.site(), other.seal(otherAuthority)),
		"another's address": redirected,
		"cut short":         nodeOf(honest.site(), genuine[:10]),
	} {
		if g.NotifyAlive(node) == nil {
			t.Errorf("%s: it is let in", name)
		}
	}

	later := honest
	later.Serial, later.SpareCPUs = [3]uint64{1, 2, 0}, 9
	g.NotifyJoin(nodeOf(honest.site(), later.seal(itsAuthority)))
	g.NotifyUpdate(nodeOf(honest.site(), genuine))
	if heard := g.Heard(); len(heard) != 1 || heard[0].Hint.SpareCPUs != 9 {
		t.Errorf("after an old card was replayed: %+v", heard)
	}
}
