package qmgr

import (
	"strings"

	"github.com/peerbatch/peerbatch/pkg/cli/qmgr/script"
	"github.com/peerbatch/peerbatch/pkg/pbs/confattr"
)

const overview = `qmgr runs directives from -c, a file on standard input or a terminal:

  create OBJECT NAMES [ATTR = VALUE, ...]   make queues, nodes or resources
  delete OBJECT NAMES                       remove them
  set OBJECT [NAMES] ATTR OP VALUE, ...     OP is =, or += and -= for lists and numbers
  unset OBJECT [NAMES] ATTR, ...            go back to the default
  list OBJECT [NAMES] [ATTR, ...]           show attributes
  print OBJECT [NAMES]                      write the directives that rebuild it
  active OBJECT NAMES                       choose what directives without names apply to
  help [OBJECT]                             show the attributes that it takes
  quit

OBJECT is server, sched, queue, node, resource or peer; verbs and objects may be
shortened. NAMES is NAME[,NAME...], or @default for all. ATTR is NAME or
NAME.RESOURCE. Quote a value that holds blanks, commas, ; or #. A directive ends
at a newline or ;, a \ continues a line, and # starts a comment.

To move from OpenPBS or Torque, give it their "print server" and then their
"print node @default". It says on standard error what it could not carry over.`

// help explains the language, or lists the attributes of the object named last.
func help(topic []string) string {
	if len(topic) == 0 {
		return overview + "\n"
	}
	kind := script.ObjectOf(topic[len(topic)-1])
	names := confattr.Settable(kind)
	if len(names) == 0 {
		return overview + "\n"
	}
	return "Attributes of a " + string(kind) + ":\n    " + strings.Join(names, "\n    ") + "\n"
}
