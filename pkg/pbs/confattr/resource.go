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

// flagLetters is in the order in which flags are printed.
const flagLetters = "hnfqri"

func resourceObject() object[pbs.ResourceDef] {
	type def = pbs.ResourceDef
	flags := field[def]{read: func(d *def) []pbs.Attribute { return one(pbs.String(d.Flags)) }, write: writeFlags}
	return object[def]{
		kind: pbs.ResourceObject,
		attributes: []attribute[def]{
			{"type", manager, choice(func(d *def) *pbs.Kind { return &d.Kind },
				pbs.KindString, pbs.KindBool, pbs.KindLong, pbs.KindFloat, pbs.KindSize, pbs.KindStringArray)},
			{"flag", manager, flags.unless(func(d *def) bool { return d.Flags == "" })},
		},
	}
}

func writeFlags(e *edit, def *pbs.ResourceDef, setting pbs.Setting) error {
	typed := string(setting.Value)
	if strings.Trim(typed, flagLetters+"m") != "" {
		return fmt.Errorf("use the letters %s, such as nh for an amount that each node has", flagLetters)
	}
	if strings.Contains(typed, "m") && setting.Op != pbs.Subtract {
		e.drop("flag m of "+def.Name, "it shows a resource to a node's hooks, and "+noHooks)
	}
	var flags []rune
	for _, letter := range flagLetters {
		had, named := strings.ContainsRune(def.Flags, letter), strings.ContainsRune(typed, letter)
		if setting.Op == pbs.Assign && named || setting.Op == pbs.Add && (had || named) || setting.Op == pbs.Subtract && had && !named {
			flags = append(flags, letter)
		}
	}
	def.Flags = string(flags)
	return nil
}

func checkFlags(def pbs.ResourceDef) error {
	has := func(letters string) bool { return strings.ContainsAny(def.Flags, letters) }
	switch {
	case has("nfq") && !def.Kind.Numeric():
		return errors.New("only an amount can be consumed: set type to long, float or size first")
	case has("nf") && !has("h"):
		return errors.New("n and f need h as well")
	case has("n") && has("f"):
		return errors.New("choose n or f")
	case has("r") && has("i"):
		return errors.New("choose r or i")
	}
	return nil
}

func checkResourceName(name string) error {
	if strings.HasSuffix(name, "-") {
		return errors.New("do not end it with -, which would read as -=")
	}
	return checkName(name, "_-", 64)
}

// findResource ignores case, as PBS does.
func findResource(defs []pbs.ResourceDef, name string) (at int, found bool) {
	at = slices.IndexFunc(defs, func(def pbs.ResourceDef) bool { return strings.EqualFold(def.Name, name) })
	return at, at >= 0
}

func isBuiltin(name string) bool {
	_, found := findResource(pbs.BuiltinResources, name)
	return found
}

// FindResource finds a built-in or site-defined resource, in any case.
func FindResource(config *pbs.Config, name string) (pbs.ResourceDef, bool) {
	for _, defs := range [][]pbs.ResourceDef{pbs.BuiltinResources, config.Resources} {
		if at, found := findResource(defs, name); found {
			return defs[at], true
		}
	}
	return pbs.ResourceDef{}, false
}

// resource finds the resource that a setting names. One that only other PBS
// systems have, or heed, gives a note in place of an error.
func (e *edit) resource(setting pbs.Setting) (def pbs.ResourceDef, known bool, err error) {
	reason := request.WhyIdle(setting.Resource)
	if def, known = FindResource(e.config, setting.Resource); known && reason == "" {
		return def, true, nil
	}
	if reason = cmp.Or(reason, reasonFor(droppedResources(), strings.ToLower(setting.Resource))); reason != "" {
		if setting.Op != pbs.Unset {
			e.drop(setting.FullName(), reason)
		}
		return def, false, nil
	}
	return def, false, e.unknownResource(setting.Resource)
}

func (e *edit) unknownResource(name string) error {
	var names []string
	for _, def := range slices.Concat(pbs.BuiltinResources, e.config.Resources) {
		names = append(names, def.Name)
	}
	return pbs.ErrUnknownResource.Because("there is no resource %.100q; the nearest is %s, and \"create resource\" makes a new one", name, pbs.Nearest(name, names))
}

// property is the boolean resource that stands for a Torque node property.
func (e *edit) property(setting pbs.Setting, name string) (pbs.ResourceDef, bool) {
	def, known := FindResource(e.config, name)
	switch {
	case known && def.Kind == pbs.KindBool && def.PerChunk():
		return def, true
	case known:
		e.drop(setting.FullName(), fmt.Sprintf("the property %s has the name of a resource that is not a boolean with flag h", name))
	case checkResourceName(name) != nil:
		e.drop(setting.FullName(), fmt.Sprintf("the property %q cannot be a resource's name: %v", name, checkResourceName(name)))
	default:
		e.drop(setting.FullName(), fmt.Sprintf("first run \"create resource %s type=boolean,flag=h\"", name))
	}
	return def, false
}

// Prerequisites creates the boolean resources that stand for the Torque node
// properties in a directive. They are separate directives, because one changes
// a single object.
func Prerequisites(directive *pbs.Directive) []pbs.Directive {
	var creations []pbs.Directive
	for _, setting := range directive.Settings {
		var names []string
		switch name := strings.ToLower(setting.FullName()); {
		case setting.Op != pbs.Assign && setting.Op != pbs.Add:
		case directive.Object == pbs.NodeObject && name == "properties":
			names = pbs.SplitList(setting.Value)
		case directive.Object != pbs.NodeObject && name == "resources_default.neednodes":
			names = strings.Split(string(setting.Value), ":")
		}
		for _, name := range names {
			if checkResourceName(name) == nil {
				creations = append(creations, pbs.Directive{Verb: pbs.Create, Object: pbs.ResourceObject, Name: name,
					Settings: []pbs.Setting{{Name: "type", Value: pbs.Text(pbs.KindBool)}, {Name: "flag", Value: "h"}}})
			}
		}
	}
	return creations
}

func (e *edit) applyToResource(directive *pbs.Directive) error {
	if at, found := findResource(pbs.BuiltinResources, directive.Name); found {
		return e.applyToBuiltin(pbs.BuiltinResources[at], directive)
	}
	defs := slices.Clone(e.config.Resources)
	at, found := findResource(defs, directive.Name)
	switch {
	case directive.Verb == pbs.Create && found:
		return pbs.ErrInvalidRequest.Because("resource %s already exists: change it with \"set resource\"", defs[at].Name)
	case directive.Verb == pbs.Create:
		if err := checkResourceName(directive.Name); err != nil {
			return pbs.ErrBadValue.Because("%.100q is no resource name: %v", directive.Name, err)
		}
		at, defs = len(defs), append(defs, pbs.ResourceDef{Name: directive.Name, Kind: pbs.KindString})
	case !found:
		return e.unknownResource(directive.Name)
	case directive.Verb == pbs.Delete:
		name := defs[at].Name
		e.config.Resources = slices.Delete(defs, at, at+1)
		return e.checkUnused(name, "")
	}
	old := defs[at]
	e.config.Resources = defs
	if err := resourceObject().apply(e, &defs[at], directive.Settings); err != nil {
		return err
	}
	switch def := defs[at]; {
	case checkFlags(def) != nil:
		return pbs.ErrBadValue.Because("type = %s with flag = %s: %v", def.Kind, def.Flags, checkFlags(def))
	case def.Kind != old.Kind:
		return e.checkUnused(def.Name, "")
	case !def.PerChunk():
		return e.checkUnused(def.Name, "default_chunk")
	}
	return nil
}

// applyToBuiltin lets a dump define what is built in here, such as ngpus.
func (e *edit) applyToBuiltin(builtin pbs.ResourceDef, directive *pbs.Directive) error {
	if directive.Verb == pbs.Delete {
		return pbs.ErrInvalidRequest.Because("%s is built in and cannot be deleted", builtin.Name)
	}
	asked := builtin
	if err := resourceObject().apply(e, &asked, directive.Settings); err != nil {
		return err
	}
	// PBS calls a duration a long.
	if asked.Kind != builtin.Kind && (asked.Kind != pbs.KindLong || builtin.Kind != pbs.KindDuration) {
		return pbs.ErrBadValue.Because("%s is built in as a %s, not a %s: choose another name", builtin.Name, builtin.Kind, asked.Kind)
	}
	if asked.PerChunk() != builtin.PerChunk() || asked.ConsumedBy(1) != builtin.ConsumedBy(1) || asked.Restricted() != builtin.Restricted() {
		e.drop("flag of "+builtin.Name, fmt.Sprintf("the resource is built in, with flag %q", builtin.Flags))
	}
	return nil
}

// checkUnused refuses a change to a resource while the server or a queue has a
// value for it: in the named attribute, or in any if that is empty.
func (e *edit) checkUnused(resource, attribute string) error {
	check := func(owner string, rules *pbs.Rules) error {
		for _, line := range (object[pbs.Rules]{attributes: ruleAttributes(pbs.Rules{})}).list(rules) {
			if line.Resource == resource && (attribute == "" || line.Name == attribute) {
				return pbs.ErrBusy.Because("%s is in use: first run \"unset %s %s\"", resource, owner, line.FullName())
			}
		}
		return nil
	}
	for _, queue := range e.config.Queues {
		if err := check("queue "+queue.Name, &queue.Rules); err != nil {
			return err
		}
	}
	return check("server", &e.config.Server.Rules)
}
