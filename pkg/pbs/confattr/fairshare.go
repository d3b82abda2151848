package confattr

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/fairshare"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// FairShareTree is the attribute that holds the lines of a resource_group file.
const FairShareTree = "fairshare_tree"

func fairShareAttributes() []attribute[pbs.Sched] {
	type shares = pbs.FairShare
	entity := choice(func(f *shares) *pbs.ShareEntity { return &f.Entity },
		pbs.ShareByUser, pbs.ShareByGroup, pbs.ShareByProject, pbs.ShareByAccount, pbs.ShareByQueue, pbs.ShareByGroupAndUser)
	factor := amount(func(f *shares) *int64 { return &f.DecayFactor }, pbs.KindFloat, 0, 1, pbs.WholeFactor-1)
	decayTime := field[shares]{read: func(f *shares) []pbs.Attribute { return one(spanValue(f.DecayTime)) }, write: writeDecayTime}
	formula := field[shares]{read: func(f *shares) []pbs.Attribute { return one(pbs.String(f.Formula)) }, write: writeFormula}
	tree := field[shares]{read: readTree, entries: treeEntries, later: pbs.Add, write: writeTree}
	return within(func(s *pbs.Sched) *shares { return &s.FairShare }, []attribute[shares]{
		{"fairshare_entity", manager, withDefault(entity)},
		{"fairshare_usage_res", manager, withDefault(formula)},
		{"fairshare_decay_time", manager, withDefault(decayTime)},
		{"fairshare_decay_factor", manager, withDefault(factor)},
		{"unknown_shares", manager, amount(func(f *shares) *int64 { return &f.UnknownShares }, pbs.KindLong, 0, 0, fairshare.MaxShares)},
		{FairShareTree, manager, tree.unless(func(f *shares) bool { return len(f.Tree) == 0 })},
	})
}

// withDefault shows the default of a setting that is zero, and lets += start from it.
func withDefault(plain field[pbs.FairShare]) field[pbs.FairShare] {
	return field[pbs.FairShare]{
		read: func(f *pbs.FairShare) []pbs.Attribute { return plain.read(new(f.Effective())) },
		write: func(e *edit, f *pbs.FairShare, setting pbs.Setting) error {
			*f = f.Effective()
			return plain.write(e, f, setting)
		},
	}
}

func writeDecayTime(_ *edit, f *pbs.FairShare, setting pbs.Setting) (err error) {
	switch setting.Op {
	case pbs.Unset:
		f.DecayTime = 0
	case pbs.Assign:
		if f.DecayTime, err = parseSpan(string(setting.Value)); err == nil && f.DecayTime < pbs.Second {
			err = errors.New("write at least one second")
		}
	default:
		err = errors.New("use = and the time itself")
	}
	return err
}

func writeFormula(e *edit, f *pbs.FairShare, setting pbs.Setting) (err error) {
	switch setting.Op {
	case pbs.Unset:
		f.Formula, f.Weights = "", nil
	case pbs.Assign:
		f.Formula = string(setting.Value)
		f.Weights, err = fairshare.ParseFormula(f.Formula, e.config)
	default:
		err = errOnlyAssign
	}
	return err
}

func readTree(f *pbs.FairShare) []pbs.Attribute {
	var lines []string
	for _, share := range f.Tree {
		lines = append(lines, fairshare.FormatShare(share))
	}
	return one(listValue(lines))
}

// treeEntries gives each entry of a small tree a line, and a large tree few
// lines, since every directive stores all the settings anew.
func treeEntries(text string) (lines []string) {
	const mostLines, mostPerLine = 100, 500
	entries := strings.Split(text, ",")
	for some := range slices.Chunk(entries, min(1+(len(entries)-1)/mostLines, mostPerLine)) {
		lines = append(lines, strings.Join(some, ","))
	}
	return lines
}

// writeTree lets += replace the entry of the same name, and -= go by the name alone.
func writeTree(_ *edit, f *pbs.FairShare, setting pbs.Setting) (err error) {
	if setting.Op == pbs.Unset {
		f.Tree = nil
		return nil
	}
	var entries []pbs.Share
	if setting.Op != pbs.Assign {
		entries = slices.Clone(f.Tree)
	}
	indexOf := make(map[string]int, len(entries))
	for at, entry := range entries {
		indexOf[entry.Name] = at
	}
	for _, line := range pbs.SplitList(setting.Value) {
		name := strings.Fields(line)[0]
		at, listed := indexOf[name]
		share, err := fairshare.ParseShare(line)
		switch {
		case setting.Op == pbs.Subtract && !listed:
			return fmt.Errorf("the tree has no entry %.100q", name)
		case setting.Op == pbs.Subtract:
			entries[at] = pbs.Share{}
		case err != nil:
			return err
		case listed:
			entries[at] = share
		default:
			entries = append(entries, share)
		}
	}
	f.Tree, err = fairshare.Arrange(slices.DeleteFunc(entries, func(entry pbs.Share) bool { return entry.Name == "" }))
	return err
}
