package sim

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

// gate matches the settings that keep jobs out or stop them all. The log shows
// that its jobs got in, and what was closed on the day of the dump says nothing
// about the time of the log.
var gate = regexp.MustCompile(`(?i)^(enabled|started|scheduling|state|from_route_only|acl_.*|max_(user_)?queu.*|queued_jobs_threshold.*)$`)

// load applies a file of qmgr's statements, with or without those about nodes.
func (s *Site) load(path string, withNodes bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder: name a file that qmgr -c 'print server' wrote", path)
	}
	unapplied := 0
	statements := script.NewReader(file)
	for item, more := statements.Next(); more; item, more = statements.Next() {
		if item.Err != nil {
			return fmt.Errorf("%s:%d: %w", path, item.Line, item.Err)
		}
		for _, directive := range directivesOf(item.Statement) {
			if directive.Object == pbs.NodeObject && !withNodes {
				continue
			}
			notes, err := s.loadDirective(directive, path)
			if err != nil {
				return fmt.Errorf("%s:%d: %w", path, item.Line, err)
			}
			unapplied += len(notes)
		}
	}
	if unapplied > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("Settings in %s that peerbatch does not have are ignored (%d); loading the file with qmgr names them.", path, unapplied))
	}
	return nil
}

// directivesOf is empty for a statement that has no bearing on a replay.
func directivesOf(statement script.Statement) (directives []pbs.Directive) {
	verb := pbs.Verb(statement.Verb)
	if statement.Verb == script.Unset {
		verb = pbs.Set
	}
	settings := slices.DeleteFunc(statement.Settings, func(setting pbs.Setting) bool { return gate.MatchString(setting.Name) })
	if verb != pbs.Create && verb != pbs.Delete && (verb != pbs.Set || len(settings) == 0) {
		return nil
	}
	names := statement.Names
	switch statement.Object {
	case pbs.ServerObject:
		names = []string{""}
	case pbs.SchedObject:
		if len(names) > 0 && !slices.Contains(names, confattr.DefaultSched) {
			return nil
		}
		names = []string{""}
	case pbs.QueueObject, pbs.NodeObject, pbs.ResourceObject:
	default:
		return nil
	}
	for _, name := range names {
		name, _, _ = strings.Cut(name, "@")
		directives = append(directives, pbs.Directive{Verb: verb, Object: statement.Object, Name: name, Settings: settings})
	}
	return directives
}

func (s *Site) loadDirective(directive pbs.Directive, path string) (notes []string, err error) {
	for _, creation := range confattr.Prerequisites(&directive) {
		if _, exists := confattr.FindResource(s.config(), creation.Name); !exists {
			// If this is refused, the directive itself says what is missing.
			_, _ = s.manage(creation)
		}
	}
	switch {
	case directive.Verb != pbs.Create:
	case directive.Object == pbs.NodeObject:
		node := Node{Name: directive.Name}
		s.Machine = Machine{Nodes: append(s.Machine.Nodes, node), Source: "from " + path}
		s.model.addNodes([]Node{node})
		directive.Verb = pbs.Set
	case directive.Object == pbs.QueueObject && s.config().Queue(directive.Name) != nil:
		directive.Verb = pbs.Set
	}
	if directive.Verb == pbs.Set && len(directive.Settings) == 0 {
		return nil, nil
	}
	return s.manage(directive)
}

// sizeNodes gives the nodes of a dump what the log shows them to have, since
// our own print node leaves out what a node reports by itself.
func (s *Site) sizeNodes() error {
	inferred := map[string]pbs.Resources{}
	for _, node := range s.Workload.Machine.Nodes {
		inferred[node.Name] = node.Has
	}
	unsized := 0
	for at, node := range s.Machine.Nodes {
		if host := s.model.state.Host(node.Name); host == nil || host.CPUs() > 0 {
			continue
		}
		unsized++
		s.Machine.Nodes[at].Has = inferred[node.Name]
		s.model.addNodes(s.Machine.Nodes[at : at+1])
	}
	if s.model.state.CPUs() == 0 {
		return fmt.Errorf("the nodes %s have no resources_available.ncpus, and the log names none of them: add that to the file, or give --nodes", s.Machine.Source)
	}
	if unsized > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("Nodes without ncpus in the dump (%d) get the most that the log's jobs held of each at once.", unsized))
	}
	return nil
}
