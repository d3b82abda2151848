package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// Site is a workload with the nodes and settings to replay it on. It makes a
// cluster for each policy.
type Site struct {
	Workload *Workload
	Machine  Machine
	// Notes says what of the log and the settings does not apply.
	Notes []string

	name       string
	directives []pbs.Directive
	// model has had all the directives, which are therefore known to hold.
	model *Cluster
}

// Setup is what is known of a site besides its log. All of it is optional.
type Setup struct {
	Name string
	// Nodes has a COUNT:NAME=VALUE[:NAME=VALUE...] for each kind of node.
	Nodes []string
	// Dumps are files that qmgr's print wrote.
	Dumps []string
}

// NewSite takes the machine from the setup's Nodes, or else from its Dumps, or
// else from the log. It takes over the workload, and trims its requests to the
// resources that the site has.
func NewSite(workload *Workload, setup Setup) (*Site, error) {
	if len(workload.Jobs) == 0 {
		return nil, fmt.Errorf("the log has no job that can be replayed: %s", workload.Dropped)
	}
	s := &Site{Workload: workload, Notes: slices.Clone(workload.Notes), name: cmp.Or(setup.Name, "sim")}
	s.model = newCluster(s.name, workload)
	for _, path := range setup.Dumps {
		if err := s.load(path, len(setup.Nodes) == 0); err != nil {
			return nil, err
		}
	}
	if len(s.Machine.Nodes) == 0 {
		if err := s.equip(setup.Nodes); err != nil {
			return nil, err
		}
	} else if err := s.sizeNodes(); err != nil {
		return nil, err
	}
	if err := s.openQueues(); err != nil {
		return nil, err
	}
	return s, s.trimRequests()
}

// NewCluster is an idle cluster whose scheduler has these settings, as from
// qmgr's "set sched". One that would have no effect is refused.
func (s *Site) NewCluster(settings ...pbs.Setting) (*Cluster, error) {
	c := newCluster(s.name, s.Workload)
	c.addNodes(s.Machine.Nodes)
	for _, directive := range s.directives {
		if _, err := c.Manage(directive); err != nil {
			return nil, err
		}
	}
	notes, err := c.Manage(pbs.Directive{Verb: pbs.Set, Object: pbs.SchedObject, Settings: settings})
	// Rules are for comparing with the policies that have no use for them.
	if notes = slices.DeleteFunc(notes, func(note string) bool { return note == confattr.RulesIdle }); len(notes) > 0 {
		return nil, errors.New(strings.Join(notes, "; "))
	}
	return c, err
}

// DescribeMachine says how many nodes of each kind there are, and how that is known.
func (s *Site) DescribeMachine() string {
	var nodes []Node
	for _, host := range s.model.state.Hosts() {
		nodes = append(nodes, Node{Name: host.Name, Has: host.Has})
	}
	return describeNodes(nodes) + " (" + s.Machine.Source + ")"
}

func (s *Site) config() *pbs.Config { return s.model.state.Config() }

func (s *Site) manage(directive pbs.Directive) (notes []string, err error) {
	if notes, err = s.model.Manage(directive); err == nil {
		s.directives = append(s.directives, directive)
	}
	return notes, err
}

func (s *Site) equip(kinds []string) error {
	if s.Machine = s.Workload.Machine; len(kinds) > 0 {
		s.Machine = Machine{Source: "from --nodes"}
	}
	for _, list := range kinds {
		for kind := range strings.SplitSeq(list, "+") {
			if err := s.addKind(strings.TrimSpace(kind)); err != nil {
				return fmt.Errorf("--nodes %s: %w", pbs.Excerpt(kind), err)
			}
		}
	}
	if len(s.Machine.Nodes) == 0 {
		return errors.New("the log does not say how large the machine is: add a line such as '; MaxProcs: 128', or give --nodes 128:ncpus=1")
	}
	s.model.addNodes(s.Machine.Nodes)
	return nil
}

func (s *Site) addKind(kind string) error {
	const form = "write COUNT:ncpus=N[:NAME=VALUE...], such as 16:ncpus=64:mem=256gb"
	words := strings.Split(kind, ":")
	count, err := strconv.Atoi(words[0])
	if err != nil || count < 1 || count > maxNodes-len(s.Machine.Nodes) {
		return fmt.Errorf("%s, for 1 to %d nodes in all", form, maxNodes)
	}
	var has pbs.Resources
	for _, word := range words[1:] {
		name, text, _ := strings.Cut(word, "=")
		if name == "" || text == "" {
			return errors.New(form)
		}
		def, err := s.nodeResource(name, text)
		if err != nil {
			return err
		}
		value, err := pbs.ParseValue(def.Kind, text)
		if _, twice := has.Get(def.Name); twice || value.N < 0 {
			err = errors.New("give it once, and not below 0")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", pbs.Excerpt(word), err)
		}
		has = has.With(def.Name, value)
	}
	if has.N(pbs.ResCPUs) < 1 {
		return errors.New(form)
	}
	s.Machine.add(count, has)
	return nil
}

// nodeResource finds a resource of nodes. One that is new is defined by the look
// of its value, provided that some job asks for it: any other is a typing error.
func (s *Site) nodeResource(name, value string) (pbs.ResourceDef, error) {
	if def, known := confattr.FindResource(s.config(), name); known && def.PerChunk() {
		return def, nil
	} else if known {
		return def, fmt.Errorf("%s is a resource of jobs, not of nodes: leave it out", def.Name)
	}
	asksForIt := func(job Job) bool {
		return strings.Contains(":"+job.Asked[0].Value, ":"+name+"=") || job.groupsBy(name)
	}
	if !slices.ContainsFunc(s.Workload.Jobs, asksForIt) {
		return pbs.ResourceDef{}, fmt.Errorf("%s is not built in, and no job asks for it: write ncpus, mem, ngpus, or a name from the log's select", pbs.Excerpt(name))
	}
	def := pbs.ResourceDef{Name: name, Kind: pbs.KindStringArray, Flags: "h"}
	for _, kind := range []pbs.Kind{pbs.KindBool, pbs.KindSize, pbs.KindLong} {
		if _, err := pbs.ParseValue(kind, value); err == nil {
			def.Kind = kind
		}
	}
	if def.Kind.Numeric() {
		def.Flags = "nh"
	}
	_, err := s.manage(pbs.Directive{Verb: pbs.Create, Object: pbs.ResourceObject, Name: name,
		Settings: []pbs.Setting{{Name: "type", Value: pbs.Text(def.Kind)}, {Name: "flag", Value: pbs.Text(def.Flags)}}})
	return def, err
}

func (o *Order) groupsBy(resource string) bool {
	return slices.ContainsFunc(o.Asked, func(ask pbs.Ask) bool {
		return ask.Name == pbs.ResPlace && slices.Contains(strings.Split(ask.Value, ":"), "group="+resource)
	})
}

// openQueues makes the queues that the log names, and lets all take and run jobs.
func (s *Site) openQueues() error {
	tried := map[string]bool{"": true}
	for _, job := range s.Workload.Jobs {
		if !tried[job.Queue] && s.config().Queue(job.Queue) == nil {
			// If the name is no queue's, its jobs are refused, and reported then.
			_, _ = s.manage(pbs.Directive{Verb: pbs.Create, Object: pbs.QueueObject, Name: job.Queue,
				Settings: []pbs.Setting{{Name: "queue_type", Value: pbs.Text(pbs.ExecutionQueue)}}})
		}
		tried[job.Queue] = true
	}
	for _, queue := range s.config().Queues {
		if queue.Type == "" || queue.Enabled && queue.Started {
			continue
		}
		open := []pbs.Setting{{Name: "enabled", Value: "True"}, {Name: "started", Value: "True"}}
		if _, err := s.manage(pbs.Directive{Verb: pbs.Set, Object: pbs.QueueObject, Name: queue.Name, Settings: open}); err != nil {
			return err
		}
	}
	return nil
}

// trimmer takes out of requests what the site knows nothing about. Otherwise a
// log could be replayed only with a full account of every node.
type trimmer struct {
	*Site
	// offered has the resources that some node has.
	offered, ignored map[string]bool
}

func (s *Site) trimRequests() error {
	t := trimmer{s, map[string]bool{}, map[string]bool{}}
	for _, host := range s.model.state.Hosts() {
		for _, resource := range host.Has {
			t.offered[resource.Name] = true
		}
	}
	trimmed := map[*Order]bool{}
	for _, job := range s.Workload.Jobs {
		if !trimmed[job.Order] {
			trimmed[job.Order], job.Asked = true, t.trim(job.Asked)
		}
	}
	err := t.trimDefaults(pbs.ServerObject, "", &s.config().Server.Rules)
	for _, queue := range s.config().Queues {
		err = errors.Join(err, t.trimDefaults(pbs.QueueObject, queue.Name, &queue.Rules))
	}
	if len(t.ignored) > 0 {
		s.Notes = append(s.Notes, "Requests for these are ignored, as the simulated site lacks them: "+strings.Join(slices.Sorted(maps.Keys(t.ignored)), ", ")+".")
	}
	return err
}

// keeps reports whether a chunk's NAME=VALUE can mean anything on these nodes.
func (t trimmer) keeps(name, value string) bool {
	def, known := confattr.FindResource(t.config(), name)
	_, builtin := new(pbs.Config).Resource(def.Name)
	kept := known && (t.offered[def.Name] || builtin && def.Kind.Numeric())
	if def.Name == pbs.ResHost || def.Name == pbs.ResVnode {
		short, _, _ := strings.Cut(value, ".")
		kept = value == "" || t.model.state.Host(value) != nil || t.model.state.Host(short) != nil
	}
	if !kept {
		t.ignored[name] = true
	}
	return kept
}

func (t trimmer) trim(asked []pbs.Ask) (kept []pbs.Ask) {
	for _, ask := range asked {
		switch def, known := confattr.FindResource(t.config(), ask.Name); {
		case ask.Name == pbs.ResSelect:
			chunks := strings.Split(ask.Value, "+")
			for i, chunk := range chunks {
				chunks[i] = cmp.Or(trimWords(chunk, t.keeps), "1")
			}
			ask.Value = strings.Join(chunks, "+")
		case ask.Name == pbs.ResPlace:
			ask.Value = cmp.Or(trimWords(ask.Value, func(_, group string) bool { return t.keeps(group, "") }), "free")
		case !known:
			t.ignored[ask.Name] = true
			continue
		case def.PerChunk():
			// A total over the chunks is no request of its own.
			continue
		}
		kept = append(kept, ask)
	}
	return kept
}

// trimWords filters the NAME=VALUE among words that have colons between them.
func trimWords(words string, keeps func(name, value string) bool) string {
	return strings.Join(slices.DeleteFunc(strings.Split(words, ":"), func(word string) bool {
		name, value, assigned := strings.Cut(word, "=")
		return assigned && !keeps(name, value)
	}), ":")
}

// trimDefaults keeps a dump's defaults from putting back what trim takes out.
func (t trimmer) trimDefaults(object pbs.ObjectKind, name string, rules *pbs.Rules) error {
	directive := pbs.Directive{Verb: pbs.Set, Object: object, Name: name}
	unset := func(attribute string, defaults pbs.Resources) {
		for _, resource := range defaults {
			if def, _ := t.config().Resource(resource.Name); def.PerChunk() && !t.keeps(resource.Name, resource.Text) {
				directive.Settings = append(directive.Settings, pbs.Setting{Name: attribute, Resource: resource.Name, Op: pbs.Unset})
			}
		}
	}
	unset("default_chunk", rules.DefaultChunk)
	if unset("resources_default", rules.Defaults); len(directive.Settings) == 0 {
		return nil
	}
	_, err := t.manage(directive)
	return err
}
