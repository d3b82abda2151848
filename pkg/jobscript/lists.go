package jobscript

import (
	"strings"
	"unicode"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

// namedItems splits the value of -l or -v.
func namedItems(option Option) ([]item, error) {
	items := splitList(option.Value)
	if len(items) == 0 {
		return nil, option.Illegal("the list is empty; write NAME=VALUE[,...]")
	}
	for _, entry := range items {
		if entry.name == "" || strings.ContainsFunc(entry.name, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
			return nil, option.Illegal("%q is no name; write NAME=VALUE[,...], with quotes round a value that has commas", pbs.Excerpt(entry.name))
		}
	}
	return items, nil
}

// addResources reads -l. A name alone sets a boolean.
func (r *Request) addResources(option Option) error {
	items, err := namedItems(option)
	if len(items) > jobattr.MaxSettings {
		return option.Illegal("a job can ask for at most %d resources", jobattr.MaxSettings)
	}
	for _, entry := range items {
		value := strings.TrimSpace(entry.value)
		switch {
		case !entry.assigned && !request.NeedsValue(entry.name):
			value = "True"
		case !entry.assigned || value == "" && option.Origin.Source == Directives:
			return option.Illegal("%s has no value; write %[1]s=VALUE, or leave it out", pbs.Excerpt(entry.name))
		}
		r.ask(option, entry.name, value)
	}
	return err
}

func (r *Request) addVariables(option Option) error {
	items, err := namedItems(option)
	for _, entry := range items {
		if strings.ContainsRune(entry.value, 0) {
			return option.Illegal("the value of %s has a NUL byte, which no variable can hold", pbs.Excerpt(entry.name))
		}
		r.noteUnexpanded(option, "the value of "+entry.name, entry.value)
		r.Variables = append(r.Variables, Variable{Name: entry.name, Value: entry.value, Inherit: !entry.assigned, Origin: option.Origin})
	}
	return err
}

// addAttributes reads -W, where a value may be a list itself: an item that is
// not NAME=VALUE belongs to the one before it.
func (r *Request) addAttributes(option Option) error {
	items := splitList(option.Value)
	if len(items) == 0 || !items[0].assigned || items[0].name == "" {
		return option.Illegal("%q: write NAME=VALUE[,...], such as block=true", pbs.Excerpt(option.Value))
	}
	for len(items) > 0 && len(r.Settings) <= jobattr.MaxSettings {
		name, values := items[0].name, []string{strings.TrimSpace(items[0].value)}
		for items = items[1:]; len(items) > 0 && !items[0].assigned; items = items[1:] {
			values = append(values, items[0].name)
		}
		if err := r.addAttribute(option, name, strings.Join(values, ",")); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) addAttribute(option Option, name, value string) error {
	attribute, resource, _ := strings.Cut(name, ".")
	switch {
	// A wrapper whose variable is empty must not get a job with no dependency.
	case value == "" && r.grammar == Qsub:
		return option.Illegal("%s has no value; write %[1]s=VALUE, or leave it out", printable(name))
	case strings.EqualFold(name, jobattr.Deadline):
		return r.addDeadline(option, value)
	case name == "x":
		return r.addMoab(option, value)
	case strings.EqualFold(attribute, jobattr.ResourceList):
		r.ask(option, resource, value)
	default:
		r.set(option, name, value)
	}
	return nil
}

// addMoab translates Moab's -W x=KEY:VALUE[;...].
func (r *Request) addMoab(option Option, value string) error {
	for extension := range strings.SplitSeq(strings.TrimSuffix(value, ";"), ";") {
		key, argument := extension, ""
		if at := strings.IndexAny(extension, ":="); at >= 0 {
			key, argument = extension[:at], extension[at+1:]
		}
		key = strings.ToLower(strings.TrimSpace(key))
		fix := "ask for resources with -l"
		switch {
		case argument == "":
			fix = "write x=KEY:VALUE"
		case key == request.NodeAccess || key == "partition" || key == "qos":
			r.ask(option, key, argument)
			continue
		case key == "hostlist" && !strings.ContainsAny(argument, ",+:^*"):
			r.ask(option, pbs.ResHost, argument)
			continue
		case key == "hostlist":
			fix = "write -l nodes=HOST1+HOST2"
		case key == "gres":
			fix = "write -l nodes=1:gpus=N for GPUs, or -l NAME=COUNT for a resource of this site"
		case key == "advres" || key == "flags" && strings.Contains(strings.ToLower(argument), "advres"):
			fix = "submit into a reservation with -q and its queue, such as -q R12"
		}
		return option.Illegal("Moab's x=%s is not supported; %s", printable(extension), fix)
	}
	return nil
}
