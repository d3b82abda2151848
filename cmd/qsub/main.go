// Command qsub is every user command: it acts by the name that it is called
// by, and the other names are links to it.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/cli/control"
	"github.com/peerbatch/peerbatch/pkg/cli/inside"
	"github.com/peerbatch/peerbatch/pkg/cli/output"
	"github.com/peerbatch/peerbatch/pkg/cli/qmgr"
	"github.com/peerbatch/peerbatch/pkg/cli/reserve"
	"github.com/peerbatch/peerbatch/pkg/cli/status"
	"github.com/peerbatch/peerbatch/pkg/cli/submit"
)

// commands must agree with LINKS in the Makefile.
var commands = []struct {
	name  string
	build func() *cobra.Command
}{
	{"qsub", submit.Qsub},
	{"qalter", submit.Qalter},
	{"qpeek", output.Qpeek},
	{"qfetch", output.Qfetch},
	{"pbs_files", output.Helper},
	{"qstat", status.Qstat},
	{"qselect", status.Qselect},
	{"pbsnodes", status.Pbsnodes},
	{"pbsfs", status.Pbsfs},
	{"tracejob", status.Tracejob},
	{"pbs_rstat", status.Rstat},
	{"pbs_rsub", reserve.Rsub},
	{"pbs_ralter", reserve.Ralter},
	{"pbs_rdel", reserve.Rdel},
	{"qdel", control.Qdel},
	{"qhold", control.Qhold},
	{"qrls", control.Qrls},
	{"qsig", control.Qsig},
	{"qrerun", control.Qrerun},
	{"qmove", control.Qmove},
	{"qorder", control.Qorder},
	{"qrun", control.Qrun},
	{"qmsg", control.Qmsg},
	{"qstart", control.Qstart},
	{"qstop", control.Qstop},
	{"qenable", control.Qenable},
	{"qdisable", control.Qdisable},
	{"qterm", control.Qterm},
	{"qmgr", qmgr.Qmgr},
	{"qshell", inside.Qshell},
	{"pbsdsh", inside.Pbsdsh},
	{"pbs_tmrsh", inside.Tmrsh},
	{"pbs_rsh", inside.Rsh},
	{"pbs_attach", inside.Attach},
	{"pbs_release_nodes", inside.ReleaseNodes},
	{"pbs_agent", inside.Agent},
}

func main() {
	called := filepath.Base(os.Args[0])
	var names []string
	for _, command := range commands {
		if command.name == called {
			os.Exit(cli.Run(command.build(), os.Args[1:]))
		}
		names = append(names, command.name)
	}
	fmt.Fprintf(os.Stderr, "%s: call this program by one of the names %v\n", called, names)
	os.Exit(2)
}
