package fairshare

import (
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// Edit is a manager's change to usage. Exactly one field is set.
type Edit struct {
	Set *Usage `json:"set,omitzero"`
	// Decay multiplies all usage by the decay factor once.
	Decay bool `json:"decay,omitzero"`
	// Trim forgets the usage of the entities that the tree does not list.
	Trim bool `json:"trim,omitzero"`
}

// Usage is an entity's usage in the unit of the formula, by default CPU seconds.
type Usage struct {
	Name    string `json:"name"`
	Seconds int64  `json:"seconds"`
}

// Apply carries out an edit, wholly or not at all.
func (l *Ledger) Apply(changed []Account, edit *Edit, now pbs.Time) ([]Account, error) {
	switch *edit {
	case Edit{Decay: true}, Edit{Trim: true}:
	case Edit{Set: edit.Set}:
		if edit.Set != nil {
			return l.set(changed, edit.Set, now)
		}
		fallthrough
	default:
		return changed, pbs.ErrInvalidRequest.Because("ask for exactly one of set, decay and trim")
	}
	for _, account := range l.Accounts() {
		account.Tally = l.decay.advance(account.Tally, now)
		switch {
		case edit.Decay:
			account.Used = l.decay.factor.of(account.Used)
		case account.Entity == l.settings.Entity && l.listed[account.Name] == nil:
			account.Used, account.Closed = 0, account.Rate == 0
		default:
			continue
		}
		changed = l.post(changed, account)
	}
	return changed, nil
}

func (l *Ledger) set(changed []Account, usage *Usage, now pbs.Time) ([]Account, error) {
	if err := checkName(usage.Name); err != nil {
		return changed, pbs.ErrBadValue.Because("%v", err)
	}
	if most := MaxUsed / UnitSecond; usage.Seconds < 0 || usage.Seconds > most {
		return changed, pbs.ErrBadValue.Because("a usage of %d: write a number from 0 to %d", usage.Seconds, most)
	}
	account := l.account(usage.Name, now)
	_, charged := l.accounts[account.Holder]
	if v := l.vertexNamed(usage.Name); !charged && v != nil && (len(v.children) > 0 || v == l.unknown) {
		return changed, pbs.ErrBadValue.Because("the usage of %s is the sum of its members': set theirs", usage.Name)
	}
	account.Used = usage.Seconds * UnitSecond
	account.Closed = account.Used == 0 && account.Rate == 0
	return l.post(changed, account), nil
}

func (l *Ledger) vertexNamed(name string) *vertex {
	switch name {
	case RootName:
		return l.root
	case pbs.ShareUnknown:
		return l.unknown
	}
	return l.listed[name]
}
