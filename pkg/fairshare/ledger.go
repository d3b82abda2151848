package fairshare

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Holder names an account. Accounts of another kind of entity than the present
// one only decay, and count again if the setting is changed back.
type Holder struct {
	Entity pbs.ShareEntity `json:"entity"`
	Name   string          `json:"name"`
}

// Account is the record of one entity's usage.
type Account struct {
	Holder
	Tally
	// Closed deletes the account.
	Closed bool `json:"closed,omitzero"`
}

// vertex is a line of the tree. All but Share is derived from the accounts.
type vertex struct {
	pbs.Share
	parent   *vertex
	children []*vertex
	// sum and accounts cover the vertex and all below it.
	sum      Tally
	accounts int
	// allShares is the children's, and activeShares those with an account.
	allShares, activeShares int64
}

// Ledger is the accounts, with their sums along the tree. Its zero value needs
// Configure.
type Ledger struct {
	settings      pbs.FairShare
	decay         decay
	accounts      map[Holder]Account
	root, unknown *vertex
	listed        map[string]*vertex
}

// Configure follows new settings, and changes no account.
func (l *Ledger) Configure(settings pbs.FairShare) {
	settings = settings.Effective()
	if old := l.settings; old.CountsLike(settings) && old.UnknownShares == settings.UnknownShares && slices.Equal(old.Tree, settings.Tree) {
		l.settings = settings
		return
	}
	l.settings, l.decay = settings, decay{settings.DecayTime, fractionOf(settings.DecayFactor)}
	l.root, l.listed = &vertex{Share: pbs.Share{Name: RootName, Shares: -1}}, make(map[string]*vertex, len(settings.Tree))
	for _, share := range settings.Tree {
		parent := l.root
		if share.Parent != pbs.ShareRoot {
			parent = l.listed[share.Parent]
		}
		l.listed[share.Name] = parent.adopt(share)
	}
	unknown := pbs.Share{Name: pbs.ShareUnknown, ID: 1, Shares: settings.UnknownShares}
	if len(settings.Tree) == 0 {
		unknown.Shares = max(unknown.Shares, 1)
	}
	l.unknown = l.root.adopt(unknown)
	accounts := l.Accounts()
	l.accounts = make(map[Holder]Account, len(accounts))
	for _, account := range accounts {
		l.Put(account)
	}
}

func (v *vertex) adopt(share pbs.Share) *vertex {
	child := &vertex{Share: share, parent: v}
	v.children, v.allShares = append(v.children, child), v.allShares+share.Shares
	return child
}

// Accounts returns every account, in a fixed order.
func (l *Ledger) Accounts() []Account {
	return slices.SortedFunc(maps.Values(l.accounts), func(a, b Account) int {
		return cmp.Or(cmp.Compare(a.Entity, b.Entity), cmp.Compare(a.Name, b.Name))
	})
}

// Put takes in a record.
func (l *Ledger) Put(account Account) {
	old, existed := l.accounts[account.Holder]
	opened := 0
	if existed {
		opened--
	}
	if account.Closed {
		account.Tally = Tally{}
		delete(l.accounts, account.Holder)
	} else {
		opened++
		l.accounts[account.Holder] = account
	}
	if account.Entity != l.settings.Entity {
		return
	}
	for v := cmp.Or(l.listed[account.Name], l.unknown); v != nil; v = v.parent {
		v.sum = l.decay.advance(v.sum, max(account.AsOf, old.AsOf))
		v.sum.Used = bounded(v.sum.Used - l.decay.usedAt(old.Tally, v.sum.AsOf) + l.decay.usedAt(account.Tally, v.sum.AsOf))
		v.sum.Rate += account.Rate - old.Rate
		wasActive := v.accounts > 0
		if v.accounts += opened; v.parent != nil && wasActive != (v.accounts > 0) {
			v.parent.activeShares += int64(opened) * v.Shares
		}
	}
}

// EntityOf is the name of the entity whose usage a job adds to.
func (l *Ledger) EntityOf(job *pbs.Job) string { return l.settings.Entity.Of(job) }

func (l *Ledger) account(name string, now pbs.Time) Account {
	holder := Holder{l.settings.Entity, name}
	return Account{Holder: holder, Tally: l.decay.advance(l.accounts[holder].Tally, now)}
}

func (l *Ledger) post(changed []Account, account Account) []Account {
	l.Put(account)
	return append(changed, account)
}

// Follow acts on a change to a job. Like the other methods that change
// accounts, it appends their new records to changed.
func (l *Ledger) Follow(changed []Account, old, job *pbs.Job, now pbs.Time) []Account {
	before, after := rateOf(old, l.settings.Weights), rateOf(job, l.settings.Weights)
	if before == after && (before == 0 || l.EntityOf(old) == l.EntityOf(job)) {
		return changed
	}
	if before > 0 {
		account := l.account(l.EntityOf(old), now)
		account.Rate = max(account.Rate-before, 0)
		if job.End != nil {
			// The run may have ended long ago, while no server could be told.
			account.Used = bounded(account.Used - l.decay.usedAt(Tally{AsOf: job.End.Time, Rate: before}, now))
		}
		changed = l.post(changed, account)
	}
	if after > 0 {
		account := l.account(l.EntityOf(job), now)
		account.Rate += after
		changed = l.post(changed, account)
	}
	return changed
}

// Recount is for when the way of counting has changed. The time until now is
// counted by the earlier settings, and the running jobs from now by the present ones.
func (l *Ledger) Recount(changed []Account, earlier pbs.FairShare, jobs iter.Seq[*pbs.Job], now pbs.Time) []Account {
	earlier = earlier.Effective()
	past := decay{earlier.DecayTime, fractionOf(earlier.DecayFactor)}
	for _, account := range l.Accounts() {
		account.Tally = past.advance(account.Tally, now)
		account.Rate = 0
		changed = l.post(changed, account)
	}
	for job := range jobs {
		changed = l.Follow(changed, nil, job, now)
	}
	return changed
}

// Sweep closes the accounts that have been idle for a whole period and have
// next to nothing left, so that they no longer count as competing.
func (l *Ledger) Sweep(changed []Account, now pbs.Time) []Account {
	const negligible = 60 * UnitSecond
	for _, account := range l.Accounts() {
		if account.Rate == 0 && now.Since(account.AsOf) >= l.decay.period && l.decay.usedAt(account.Tally, now) < negligible {
			changed = l.post(changed, Account{Holder: account.Holder, Closed: true})
		}
	}
	return changed
}
