package peer

import (
	"crypto/ed25519"
	"errors"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"github.com/hashicorp/memberlist"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

// card is all that gossip says about a site. The site signs it, since the
// gossip key shows only that the sender is somewhere in the federation.
type card struct {
	Name      string   `cbor:"1,keyasint"`
	Key       []byte   `cbor:"2,keyasint"`
	Addresses []string `cbor:"3,keyasint"`
	// Serial is the epoch, the term and a count, so no clock orders cards.
	Serial      [3]uint64 `cbor:"4,keyasint"`
	CPUs        int64     `cbor:"5,keyasint"`
	SpareCPUs   int64     `cbor:"6,keyasint"`
	WaitingJobs int       `cbor:"7,keyasint"`
}

func (c card) site() pbs.Site { return pbs.Site{Name: c.Name, Key: c.Key, Addresses: c.Addresses} }

func (c card) hint() pbs.SiteHint {
	return pbs.SiteHint{CPUs: c.CPUs, SpareCPUs: c.SpareCPUs, WaitingJobs: c.WaitingJobs}
}

func (c card) follows(other card) bool { return slices.Compare(c.Serial[:], other.Serial[:]) > 0 }

// seal signs a card, leaving out the addresses that memberlist has no room for.
func (c card) seal(authority *trust.Authority) []byte {
	for {
		encoded, _ := cbor.Marshal(c) // these types always encode
		if len(encoded)+ed25519.SignatureSize <= memberlist.MetaMaxSize || len(c.Addresses) == 0 {
			return append(authority.Sign(encoded), encoded...)
		}
		c.Addresses = c.Addresses[:len(c.Addresses)-1]
	}
}

var errForged = errors.New("the card is not signed by the site that it names")

func openCard(sealed []byte) (c card, err error) {
	if len(sealed) < ed25519.SignatureSize {
		return c, errForged
	}
	signature, encoded := sealed[:ed25519.SignatureSize], sealed[ed25519.SignatureSize:]
	if cbor.Unmarshal(encoded, &c) != nil || !trust.IsSigned(c.site(), encoded, signature) {
		return c, errForged
	}
	return c, errors.Join(trust.CheckSiteName(c.Name), confattr.CheckSiteAddresses(c.Addresses))
}

// Heard is a site that gossip takes for alive.
type Heard struct {
	pbs.Site
	Hint pbs.SiteHint
}

// Heard lists the other sites that gossip takes for alive, in no order. Two may have one name.
func (f *Federation) Heard() (sites []Heard) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, heard := range f.cards {
		if !isRemoved(f.settings.Config, heard.site()) {
			sites = append(sites, Heard{heard.site(), heard.hint()})
		}
	}
	return sites
}

// News is closed when a site next comes, goes or changes its hint.
func (f *Federation) News() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.news.next()
}
