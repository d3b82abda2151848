package confattr

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

const maxLimits = 5000

var errTooManyLimits = fmt.Errorf("a queue or the server may have at most %d limits: use groups or PBS_GENERIC", maxLimits)

func limitAttributes() []attribute[pbs.Rules] {
	var attributes []attribute[pbs.Rules]
	for _, kind := range []pbs.LimitKind{pbs.LimitRunning, pbs.LimitSoft, pbs.LimitPresent, pbs.LimitWaiting} {
		attributes = append(attributes,
			limitAttribute(string(kind), pbs.Limit{Kind: kind}, false),
			limitAttribute(kind.ForResources(), pbs.Limit{Kind: kind}, true))
	}
	old := func(name string, kind pbs.LimitKind, entity pbs.Entity, who string) attribute[pbs.Rules] {
		return limitAttribute(name, pbs.Limit{Kind: kind, Entity: entity, Name: who, OldStyle: name}, strings.Contains(name, "_res"))
	}
	return append(attributes,
		old("max_running", pbs.LimitRunning, pbs.Everyone, pbs.All),
		old("max_queuable", pbs.LimitPresent, pbs.Everyone, pbs.All),
		old("max_user_run", pbs.LimitRunning, pbs.EachUser, pbs.Generic),
		old("max_user_res", pbs.LimitRunning, pbs.EachUser, pbs.Generic),
		old("max_user_queuable", pbs.LimitPresent, pbs.EachUser, pbs.Generic),
		old("max_user_run_soft", pbs.LimitSoft, pbs.EachUser, pbs.Generic),
		old("max_user_res_soft", pbs.LimitSoft, pbs.EachUser, pbs.Generic),
		old("max_group_run_soft", pbs.LimitSoft, pbs.EachGroup, pbs.Generic),
		old("max_group_res_soft", pbs.LimitSoft, pbs.EachGroup, pbs.Generic),
		old("max_group_run", pbs.LimitRunning, pbs.EachGroup, pbs.Generic),
		old("max_group_res", pbs.LimitRunning, pbs.EachGroup, pbs.Generic))
}

// limitName is one attribute's view of Rules.Limits. Its entries start as
// copies of the pattern.
type limitName struct {
	pattern pbs.Limit
	dotted  bool
}

func limitAttribute(name string, pattern pbs.Limit, dotted bool) attribute[pbs.Rules] {
	view := limitName{pattern, dotted}
	return attribute[pbs.Rules]{name, operator, field[pbs.Rules]{dotted: dotted, read: view.read, entries: splitEntries, write: view.write}}
}

func (n limitName) owns(limit pbs.Limit) bool {
	return limit.Kind == n.pattern.Kind && limit.OldStyle == n.pattern.OldStyle && (limit.Resource != "") == n.dotted
}

func splitEntries(text string) []string { return strings.Split(text, ",") }

func (n limitName) read(rules *pbs.Rules) []pbs.Attribute {
	var lines []pbs.Attribute
	var entries []string
	for at, limit := range rules.Limits {
		switch {
		case !n.owns(limit):
		case limit.OldStyle != "":
			lines = append(lines, pbs.Attribute{Resource: limit.Resource, Value: limit.Max})
		default:
			entries = append(entries, fmt.Sprintf("[%s:%s=%s]", limit.Entity, limit.Name, limit.Max.Text))
			if next := at + 1; next == len(rules.Limits) || rules.Limits[next].Attribute() != limit.Attribute() {
				lines = append(lines, pbs.Attribute{Resource: limit.Resource, Value: pbs.String(strings.Join(entries, ","))})
				entries = nil
			}
		}
	}
	return lines
}

func (n limitName) write(e *edit, rules *pbs.Rules, setting pbs.Setting) (err error) {
	pattern, kind := n.pattern, pbs.KindLong
	if setting.Resource != "" {
		def, known, err := e.resource(setting)
		if !known {
			return err
		}
		if !def.Kind.Numeric() {
			return fmt.Errorf("%s is a %s, and only amounts can be limited", def.Name, def.Kind)
		}
		pattern.Resource, kind = def.Name, def.Kind
	}
	limits := slices.Clone(rules.Limits)
	switch {
	case setting.Op == pbs.Unset:
		limits = slices.DeleteFunc(limits, func(have pbs.Limit) bool {
			return n.owns(have) && (pattern.Resource == "" || have.Resource == pattern.Resource)
		})
	case pattern.OldStyle != "":
		limits, err = putLimit(limits, pattern, kind, setting)
	default:
		limits, err = e.editEntries(limits, pattern, kind, setting)
	}
	// Read relies on each attribute's entries being neighbours.
	slices.SortStableFunc(limits, func(a, b pbs.Limit) int { return strings.Compare(a.Attribute(), b.Attribute()) })
	rules.Limits = limits
	return cmp.Or(err, checkStyles(limits))
}

// editEntries treats = as +=, since some versions of PBS print each entry of
// one limit with "=".
func (e *edit) editEntries(limits []pbs.Limit, pattern pbs.Limit, kind pbs.Kind, setting pbs.Setting) ([]pbs.Limit, error) {
	entries := pbs.SplitList(setting.Value)
	if len(entries) == 0 {
		return nil, errEntry
	}
	if len(entries) > maxLimits {
		return nil, errTooManyLimits
	}
	for _, entry := range entries {
		limit, most, err := parseEntry(pattern, entry)
		if err != nil {
			return nil, err
		}
		if setting.Op != pbs.Subtract {
			if limits, err = putLimit(limits, limit, kind, pbs.Setting{Value: pbs.Text(most)}); err != nil {
				return nil, err
			}
		} else if at := indexLimit(limits, limit); at >= 0 {
			limits = slices.Delete(limits, at, at+1)
		} else {
			e.notes = append(e.notes, fmt.Sprintf("%s has no entry %s to remove", setting.FullName(), entry))
		}
	}
	return limits, nil
}

var errEntry = errors.New("write [u:NAME=N], [g:NAME=N], [p:NAME=N] or [o:PBS_ALL=N], where NAME may be PBS_GENERIC, with commas between entries")

// parseEntry reads [ENTITY:NAME=AMOUNT]. The amount may be missing, as after -=.
func parseEntry(limit pbs.Limit, entry string) (pbs.Limit, string, error) {
	inner, opened := strings.CutPrefix(entry, "[")
	inner, closed := strings.CutSuffix(inner, "]")
	entity, rest, _ := strings.Cut(inner, ":")
	name, most, _ := strings.Cut(rest, "=")
	limit.Entity = pbs.Entity(strings.ToLower(strings.TrimSpace(entity)))
	limit.Name = strings.Trim(name, " \t\"'")
	for _, keyword := range []string{pbs.Generic, pbs.All} {
		if strings.EqualFold(limit.Name, keyword) {
			limit.Name = keyword
		}
	}
	known := slices.Contains([]pbs.Entity{pbs.Everyone, pbs.EachUser, pbs.EachGroup, pbs.EachProject}, limit.Entity)
	if !opened || !closed || !known || limit.Name == "" || strings.ContainsAny(inner, "[]") || (limit.Entity == pbs.Everyone) != (limit.Name == pbs.All) {
		return limit, "", errEntry
	}
	return limit, most, nil
}

func indexLimit(limits []pbs.Limit, like pbs.Limit) int {
	return slices.IndexFunc(limits, func(have pbs.Limit) bool {
		have.Max = like.Max
		return have == like
	})
}

// putLimit sets the amount of one entry, adding the entry if it is new.
func putLimit(limits []pbs.Limit, limit pbs.Limit, kind pbs.Kind, setting pbs.Setting) (_ []pbs.Limit, err error) {
	at := indexLimit(limits, limit)
	if at < 0 && len(limits) >= maxLimits {
		return nil, errTooManyLimits
	}
	if at < 0 {
		at, limits = len(limits), append(limits, limit)
	}
	if limits[at].Max, err = combine(kind, limits[at].Max, setting); err == nil && limits[at].Max.N < 0 {
		err = errors.New("a limit must not be below zero")
	}
	return limits, cmp.Or(err, request.CheckUnit(limit.Resource, string(setting.Value)))
}

func checkStyles(limits []pbs.Limit) error {
	old := slices.IndexFunc(limits, func(limit pbs.Limit) bool { return limit.OldStyle != "" })
	modern := slices.IndexFunc(limits, func(limit pbs.Limit) bool { return limit.OldStyle == "" })
	if old < 0 || modern < 0 {
		return nil
	}
	same := limits[old]
	same.OldStyle = ""
	return pbs.ErrMixedLimits.Because("%s cannot stand beside %s: in its place write %s = [%s:%s=%s]",
		limits[old].Attribute(), limits[modern].Attribute(), same.Attribute(), same.Entity, same.Name, same.Max.Text)
}
