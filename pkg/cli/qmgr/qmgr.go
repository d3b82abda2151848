// Package qmgr is the command that configures the server, the scheduler,
// queues, nodes and resources.
package qmgr

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/jobscript"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

type options struct {
	abort, echo, checkOnly, silent bool
	directives                     []string
}

// Qmgr is the qmgr command.
func Qmgr() *cobra.Command {
	command := cli.New("qmgr [-a] [-e] [-n] [-z] [-c DIRECTIVE] [SERVER...]", "Configure the server, queues, nodes and resources", overview)
	command.Example = `  qmgr -c 'create queue short queue_type=execution, enabled=true, started=true'
  qmgr -c 'set queue short resources_max.walltime = 01:00:00'
  qmgr -c 'print server' > backup
  qmgr < backup`
	var o options
	flags := command.Flags()
	flags.BoolVarP(&o.abort, "abort", "a", false, "stop at the first error")
	flags.BoolVarP(&o.echo, "echo", "e", false, "echo each directive")
	flags.BoolVarP(&o.checkOnly, "check", "n", false, "check the syntax and change nothing")
	flags.BoolVarP(&o.silent, "silent", "z", false, "print no errors or notes")
	flags.StringArrayVarP(&o.directives, "command", "c", nil, "run this `DIRECTIVE` instead of reading standard input")
	command.RunE = func(command *cobra.Command, servers []string) error {
		s := &session{options: o, command: command, active: map[pbs.ObjectKind][]string{}, noted: map[string]bool{}}
		if err := s.connect(servers); err != nil {
			return err
		}
		return s.run(s.open())
	}
	return command
}

// session is one run of qmgr.
type session struct {
	options
	command *cobra.Command
	client  *api.Client
	// load is set while a file is read, as opposed to -c or a terminal.
	load     *load
	numbered bool
	line     int
	// active holds the names that directives without any apply to.
	active map[pbs.ObjectKind][]string
	noted  map[string]bool
	status int
}

func (s *session) connect(servers []string) (err error) {
	if s.checkOnly {
		return nil
	}
	if s.client, err = cli.Connect(); err != nil {
		return err
	}
	for _, server := range servers {
		if err := s.checkServer(server); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) open() *script.Reader {
	if s.directives != nil {
		text := strings.Join(s.directives, "\n")
		s.numbered = strings.Contains(strings.TrimSpace(text), "\n")
		return script.NewReader(strings.NewReader(text))
	}
	input := s.command.InOrStdin()
	if file, ok := input.(*os.File); ok && cli.IsTerminal(file) {
		reader := script.NewReader(input)
		reader.Prompt = func() { fmt.Fprint(s.command.OutOrStdout(), "Qmgr: ") }
		return reader
	}
	s.load, s.numbered = &load{}, true
	return script.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
}

func (s *session) run(reader *script.Reader) error {
	for item, ok := reader.Next(); ok; item, ok = reader.Next() {
		s.line = item.Line
		if s.echo && item.Err == nil {
			fmt.Fprintln(s.command.OutOrStdout(), item.Text)
		}
		if item.Statement.Verb == script.Quit {
			break
		}
		s.noteInvisible(item.Statement.Settings)
		err := item.Err
		if err == nil && !s.checkOnly {
			err = s.execute(item.Statement)
		}
		if _, down := errors.AsType[*api.Unreachable](err); down {
			if s.numbered {
				s.warnf("qmgr: stopped at line %d", s.line)
			}
			return err
		}
		if err != nil {
			s.status = 1
			s.warnf("qmgr: %v%s", err, s.where())
		}
		if s.stopped() {
			return cli.Exit(s.status)
		}
	}
	if s.load != nil && s.line == 0 {
		s.note("the input held no directives, so nothing was done")
	}
	if s.load != nil && !s.checkOnly && cli.IsTerminal(s.command.ErrOrStderr()) {
		s.advise()
	}
	if s.status != 0 {
		return cli.Exit(s.status)
	}
	return nil
}

// noteInvisible points out what pasting left between quotes, where it is kept:
// with it, an entry of an access list matches nobody.
func (s *session) noteInvisible(settings []pbs.Setting) {
	for _, setting := range settings {
		if strings.ContainsFunc(string(setting.Value), jobscript.IsInvisible) {
			s.warnf("qmgr: warning: %s = %q keeps an invisible character; if it was pasted, type it again%s", setting.FullName(), pbs.Excerpt(string(setting.Value)), s.where())
		}
	}
}

func (s *session) stopped() bool { return s.abort && s.status != 0 }

func (s *session) execute(statement script.Statement) error {
	switch {
	case statement.Verb == script.Help:
		_, err := io.WriteString(s.command.OutOrStdout(), help(statement.Words))
		return err
	case statement.Object == script.Hook || statement.Object == script.PBSHook:
		return s.hook(statement)
	case statement.Verb == script.Active:
		return s.activate(statement)
	case statement.Verb == script.List || statement.Verb == script.Print:
		return s.show(statement)
	}
	return s.change(statement)
}

func (s *session) where() string {
	if !s.numbered {
		return ""
	}
	return fmt.Sprintf(" (line %d)", s.line)
}

func (s *session) warnf(format string, args ...any) {
	if !s.silent {
		fmt.Fprintf(s.command.ErrOrStderr(), format+"\n", args...)
	}
}

// note says each thing once, since a dump repeats itself for every node.
func (s *session) note(text string) {
	if !s.noted[text] {
		s.noted[text] = true
		s.warnf("qmgr: %s", text)
	}
}

// refused reports the server's refusal for one object.
func (s *session) refused(name string, refusal *pbs.Error, status int) {
	s.status = status
	s.warnf("qmgr obj=%s svr=default: %v%s", cmp.Or(name, refusal.Attribute), refusal, s.where())
	s.warnf("qmgr: Error (%d) returned from server", refusal.Code)
}
