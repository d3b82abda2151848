package confattr

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// ruleAttributes are those that the server and each queue have alike. The
// initial rules are what unset goes back to.
func ruleAttributes(initial pbs.Rules) []attribute[pbs.Rules] {
	type rules = pbs.Rules
	arraySize := amount(func(r *rules) *int { return &r.MaxArraySize }, pbs.KindLong, 0, 1, math.MaxInt32)
	maxima := func(r *rules) *pbs.Resources { return &r.Max }
	return slices.Concat([]attribute[rules]{
		{"acl_host_enable", manager, option(func(r *rules) *bool { return &r.Hosts.Enabled })},
		{"acl_hosts", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Hosts.Entries }, false)},
		{"acl_user_enable", manager, option(func(r *rules) *bool { return &r.Users.Enabled })},
		{"acl_users", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Users.Entries }, false)},
		{"acl_group_enable", manager, option(func(r *rules) *bool { return &r.Groups.Enabled })},
		{"acl_groups", manager, accessList(func(r *rules) *pbs.AccessList { return &r.Groups.Entries }, true)},
		{"resources_max", operator, givenToJobs(maxima, bound(maxima))},
		{"resources_min", operator, bound(func(r *rules) *pbs.Resources { return &r.Min })},
		{"resources_default", operator, defaults()},
		{"default_chunk", operator, defaultChunk(initial.DefaultChunk)},
		{"resources_available", operator, resources(func(r *rules) *pbs.Resources { return &r.Available }, nil)},
		{"max_array_size", operator, arraySize},
		{"max_job_array_size", operator, arraySize.alias()},
		{"backfill_depth", manager, backfillDepth()},
		{"comment", operator, text(func(r *rules) *string { return &r.Comment }, nil)},
	}, limitAttributes())
}

// resources is NAME.RESOURCE = VALUE. check, if set, vets the resource.
func resources[T any](at func(*T) *pbs.Resources, check func(pbs.ResourceDef) error) field[T] {
	return field[T]{
		dotted: true,
		read:   func(target *T) []pbs.Attribute { return listResources("", *at(target)) },
		write: func(e *edit, target *T, setting pbs.Setting) error {
			if setting.Resource == "" {
				*at(target) = nil
				return nil
			}
			def, known, err := e.resource(setting)
			if !known {
				return err
			}
			if check != nil && setting.Op != pbs.Unset {
				if err := check(def); err != nil {
					return err
				}
			}
			*at(target), err = e.editResource(*at(target), def, setting)
			return err
		},
	}
}

func listResources(name string, list pbs.Resources) []pbs.Attribute {
	var lines []pbs.Attribute
	for _, resource := range list {
		lines = append(lines, pbs.Attribute{Name: name, Resource: resource.Name, Value: resource.Value})
	}
	return lines
}

func (e *edit) editResource(list pbs.Resources, def pbs.ResourceDef, setting pbs.Setting) (pbs.Resources, error) {
	if setting.Op == pbs.Unset {
		return list.Without(def.Name), nil
	}
	old, _ := list.Get(def.Name)
	if def.Kind == pbs.KindStringArray {
		if words := e.editList(pbs.SplitList(old.Text), setting, pbs.SplitList(setting.Value)); len(words) > 0 {
			return list.With(def.Name, listValue(words)), nil
		}
		return list.Without(def.Name), nil
	}
	value, err := combine(def.Kind, old, setting)
	if err == nil && value.N < 0 && (def.Pooled() || isBuiltin(def.Name) && def.Name != pbs.ResNice) {
		err = errors.New("the amount must not be below zero")
	}
	return list.With(def.Name, value), cmp.Or(err, request.CheckUnit(def.Name, string(setting.Value)))
}

// givenToJobs is for a list whose values become those of jobs that name none.
// A value that qsub would refuse must not reach them this way.
func givenToJobs(at func(*pbs.Rules) *pbs.Resources, plain field[pbs.Rules]) field[pbs.Rules] {
	checked := plain
	checked.write = func(e *edit, rules *pbs.Rules, setting pbs.Setting) error {
		before := *at(rules)
		if err := plain.write(e, rules, setting); err != nil {
			return err
		}
		for _, resource := range *at(rules) {
			if slices.Contains(before, resource) {
				continue
			}
			def, _ := e.config.Resource(resource.Name)
			if err := request.CheckDefault(e.config, def, resource.Value); err != nil {
				return err
			}
		}
		return nil
	}
	return checked
}

// bound is resources_max or resources_min, with Torque's names for the counts.
func bound(at func(*pbs.Rules) *pbs.Resources) field[pbs.Rules] {
	plain := resources(at, refuseSelect)
	torque := plain
	torque.write = func(e *edit, rules *pbs.Rules, setting pbs.Setting) error {
		_, own := findResource(e.config.Resources, setting.Resource)
		switch name := strings.ToLower(setting.Resource); {
		case own:
		case name == "procs" || name == "procct":
			setting.Resource = pbs.ResCPUs
		case name == "gpus":
			setting.Resource = pbs.ResGPUs
		case name == pbs.ResNodes:
			if _, err := strconv.Atoi(string(setting.Value)); err != nil && setting.Op != pbs.Unset {
				e.drop(setting.FullName(), "only a plain count can be compared; set "+setting.Name+".nodect and .ncpus")
				return nil
			}
			setting.Resource = pbs.ResNodeCount
		}
		return plain.write(e, rules, setting)
	}
	return torque
}

func refuseSelect(def pbs.ResourceDef) error {
	if def.Name == pbs.ResSelect {
		return errors.New("select has no default or bound: use default_chunk, or the totals such as ncpus")
	}
	return nil
}

// defaults is resources_default. Torque ties a queue to the nodes that have a
// property with neednodes, which is default_chunk.PROPERTY here.
func defaults() field[pbs.Rules] {
	at := func(r *pbs.Rules) *pbs.Resources { return &r.Defaults }
	plain := givenToJobs(at, resources(at, refuseSelect))
	torque := plain
	torque.write = func(e *edit, rules *pbs.Rules, setting pbs.Setting) error {
		_, own := findResource(e.config.Resources, setting.Resource)
		if own || !strings.EqualFold(setting.Resource, "neednodes") || setting.Op != pbs.Assign {
			return plain.write(e, rules, setting)
		}
		for property := range strings.SplitSeq(string(setting.Value), ":") {
			if def, ok := e.property(setting, property); ok {
				rules.DefaultChunk = rules.DefaultChunk.With(def.Name, pbs.Bool(true))
			}
		}
		return nil
	}
	return torque
}

func defaultChunk(initial pbs.Resources) field[pbs.Rules] {
	at := func(r *pbs.Rules) *pbs.Resources { return &r.DefaultChunk }
	plain := resources(at, func(def pbs.ResourceDef) error {
		if !def.PerChunk() {
			return pbs.ErrNotChunkResource.Because("%s lacks flag h, so its default goes in resources_default.%[1]s", def.Name).On(def.Name)
		}
		return nil
	})
	restoring := plain
	restoring.write = func(e *edit, rules *pbs.Rules, setting pbs.Setting) error {
		err := plain.write(e, rules, setting)
		for _, resource := range initial {
			if _, set := rules.DefaultChunk.Get(resource.Name); !set {
				rules.DefaultChunk = rules.DefaultChunk.With(resource.Name, resource.Value)
			}
		}
		return err
	}
	return givenToJobs(at, restoring)
}
