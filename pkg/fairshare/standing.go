package fairshare

import (
	"fmt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// NoShare is the least Overuse of an entity without shares, and more than that
// of any other.
const NoShare = 1000

// RootName is what pbsfs calls the top of the tree.
const RootName = "TREEROOT"

// place is where an entity or a group stands at one time.
type place struct {
	// used is its usage, and entitled its part of everything, among those that
	// have usage. An idle group's shares go to its siblings.
	used, entitled float64
	overuse        float64
	// sheltered is true if overuse was lowered because of a group above.
	sheltered bool
}

// below is the place of a member that has that usage and that part of the
// active shares of the group at p.
func (p place) below(used, part float64) place {
	child := place{used: used, entitled: p.entitled * part, sheltered: p.sheltered}
	usedPart := 0.0
	if p.used > 0 {
		usedPart = min(used/p.used, 1)
	}
	if child.entitled == 0 {
		child.overuse = NoShare + float64(max(p.overuse-NoShare, 0)*usedPart)
		if p.entitled > 0 {
			child.overuse = NoShare * (1 + usedPart)
		}
		return child
	}
	ratio := usedPart / part
	child.overuse = min(p.overuse*ratio, NoShare-1)
	// A group gets its share even if a single member uses all of it. The margin
	// keeps rounding from making the only active group look short of its share.
	const underserved = 0.999
	if p.overuse < underserved && ratio > 1 {
		child.overuse, child.sheltered = 1-(1-p.overuse)/ratio, true
	}
	return child
}

func (l *Ledger) placeOf(v *vertex, now pbs.Time) place {
	used := float64(l.decay.usedAt(v.sum, now))
	if v.parent == nil {
		return place{used: used, entitled: 1, overuse: 1}
	}
	competing := v.parent.activeShares
	if v.accounts == 0 {
		used, competing = 0, competing+v.Shares
	}
	return l.placeOf(v.parent, now).below(used, float64(v.Shares)/float64(max(competing, 1)))
}

func (l *Ledger) placeOfEntity(name string, now pbs.Time) place {
	if v := l.listed[name]; v != nil {
		return l.placeOf(v, now)
	}
	account, active := l.accounts[Holder{l.settings.Entity, name}]
	competing := l.unknown.accounts
	if !active {
		competing++
	}
	return l.placeOf(l.unknown, now).below(float64(l.decay.usedAt(account.Tally, now)), 1/float64(competing))
}

// Overuse is an entity's part of recent usage over the part that it is entitled
// to: 0 without usage, and 1 at exactly its share. It stays below 1 while a
// group above the entity has had less than its share.
func (l *Ledger) Overuse(name string, now pbs.Time) float64 {
	return l.placeOfEntity(name, now).overuse
}

var entityWords = map[pbs.ShareEntity]string{
	pbs.ShareByUser: "user", pbs.ShareByGroup: "group", pbs.ShareByProject: "project",
	pbs.ShareByAccount: "account", pbs.ShareByQueue: "queue", pbs.ShareByGroupAndUser: "group and user",
}

// Explain puts Overuse into words.
func (l *Ledger) Explain(name string, now pbs.Time) string {
	who, at := entityWords[l.settings.Entity]+" "+name, l.placeOfEntity(name, now)
	switch {
	case at.entitled == 0 && l.listed[name] == nil:
		return who + " is not in the tree of shares and unknown_shares is 0, so others go first"
	case at.entitled == 0:
		return who + " has no shares, so others go first"
	case at.used == 0:
		return who + " has no recent usage"
	}
	total := max(l.placeOf(l.root, now).used, at.used)
	text := fmt.Sprintf("%s has %.3g%% of recent usage (%.0f of %.0f, in %s) and is entitled to %.3g%%: ",
		who, 100*at.used/total, at.used/float64(UnitSecond), total/float64(UnitSecond), l.settings.Formula, 100*at.entitled)
	if at.sheltered {
		return text + fmt.Sprintf("as its group has had less than its share, that counts as %.2f times its share", at.overuse)
	}
	return text + fmt.Sprintf("%.2f times its share", at.overuse)
}

// Standing is one line of pbsfs.
type Standing struct {
	Name string `json:"name"`
	// Depth is 0 for the root. The parent is the last line before with a lower one.
	Depth    int   `json:"depth"`
	ID       int64 `json:"id"`
	ParentID int64 `json:"parent_id"`
	Shares   int64 `json:"shares"`
	// Usage is in the unit of the formula.
	Usage float64 `json:"usage"`
	// Part is the part of the cluster that it is entitled to when all compete.
	Part    float64 `json:"part"`
	Overuse float64 `json:"overuse"`
}

// Report is the whole tree, with each vertex before its members.
type Report struct {
	Entity    pbs.ShareEntity `json:"entity"`
	Formula   string          `json:"formula"`
	Standings []Standing      `json:"standings"`
}

// Report says where everyone stands. The entities named also are in it even if
// they have neither shares nor usage.
func (l *Ledger) Report(now pbs.Time, also ...string) *Report {
	report := &Report{Entity: l.settings.Entity, Formula: l.settings.Formula}
	add := func(share pbs.Share, parent Standing, part float64, at place) Standing {
		standing := Standing{
			Name: share.Name, Depth: parent.Depth + 1, ID: share.ID, ParentID: parent.ID, Shares: share.Shares,
			Usage: at.used / float64(UnitSecond), Part: parent.Part * part, Overuse: at.overuse,
		}
		report.Standings = append(report.Standings, standing)
		return standing
	}
	var walk func(*vertex, Standing, float64) Standing
	walk = func(v *vertex, parent Standing, part float64) (last Standing) {
		self := add(v.Share, parent, part, l.placeOf(v, now))
		last = self
		for _, child := range v.children {
			last = walk(child, self, float64(child.Shares)/float64(max(v.allShares, 1)))
		}
		return last
	}
	unknown := walk(l.root, Standing{Depth: -1, ID: -1, Part: 1}, 1)
	names := l.unlisted(also)
	for _, name := range names {
		add(pbs.Share{Name: name, ID: -1, Shares: 1}, unknown, 1/float64(len(names)), l.placeOfEntity(name, now))
	}
	return report
}

func (l *Ledger) unlisted(also []string) (names []string) {
	for _, account := range l.Accounts() {
		if account.Entity == l.settings.Entity && l.listed[account.Name] == nil {
			names = append(names, account.Name)
		}
	}
	for _, name := range also {
		if _, active := l.accounts[Holder{l.settings.Entity, name}]; !active && l.vertexNamed(name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// PathTo is the lines from the root down to the named one, or nil.
func (r *Report) PathTo(name string) (path []Standing) {
	for _, standing := range r.Standings {
		if path = append(path[:standing.Depth], standing); standing.Name == name {
			return path
		}
	}
	return nil
}
