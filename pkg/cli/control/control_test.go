package control

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestMistakesAreRefusedBeforeAnyRequest(t *testing.T) {
	t.Setenv("PBS_CONF_FILE", filepath.Join(t.TempDir(), "absent"))
	for _, test := range []struct {
		command func() *cobra.Command
		args    string
		status  int
		stderr  string
	}{
		{Qdel, "", 2, "qdel: name at least one job\nusage: qdel "},
		{Qdel, "-Z 1", 2, "qdel: invalid option -- 'Z'\n"},
		{Qdel, "12x", 1, "qdel: illegally formed job identifier: 12x\n"},
		{Qdel, "-W forse 1", 2, `illegal -W value "forse"`},
		{Qdel, "-W -5 1", 2, "illegal -W value"},
		{Qdel, "-Wsuppress_email=-2 1", 2, "illegal -W value"},
		{Qdel, "-t 9-2 1", 2, "illegal -t value"},
		{Qdel, "-t 2 1[3]", 2, "1[3] already names subjobs"},
		{Qdel, "all 7", 2, `"all" goes with neither`},
		{Qdel, "-t 1 all", 2, `"all" goes with neither`},
		{Qhold, "-h x 1", 2, "qhold: illegal -h value"},
		{Qrls, "-h un 1", 2, "qrls: illegal -h value"},
		{Qsig, "-s TERM", 2, "name at least one job"},
		{Qrerun, "-W gently 1", 2, `illegal -W value "gently"`},
		{Qmove, "12", 2, "name a queue, then"},
		{Qorder, "1 2 3", 2, "exactly two"},
		{Qorder, "1 two", 1, "illegally formed job identifier: two"},
		{Qrun, "-H (a+b) 1", 2, "illegal -H value"},
		{Qrun, "-H (a:ncpus) 1", 2, "NAME=VALUE"},
		{Qmsg, "hello", 2, "then at least one job"},
		{Qstop, "", 2, "name at least one queue"},
		{Qterm, "-t now", 2, `illegal -t value "now"`},
	} {
		var stdout, stderr strings.Builder
		command := test.command()
		command.SetOut(&stdout)
		command.SetErr(&stderr)
		if status := cli.Run(command, strings.Fields(test.args)); status != test.status || !strings.Contains(stderr.String(), test.stderr) || stdout.Len() > 0 {
			t.Errorf("%s %s: got %d, %q and %q, want %d and %q", command.Name(), test.args, status, &stdout, &stderr, test.status, test.stderr)
		}
	}
}

func TestDeleteExtras(t *testing.T) {
	for extras, want := range map[string]pbs.DeleteAction{
		"force":                   {Force: true},
		"0":                       {Delay: new(pbs.Duration(0))},
		"90":                      {Delay: new(90 * pbs.Second)},
		"suppress_email=-1":       {MaxMails: new(0)},
		"force,suppress_email=20": {Force: true, MaxMails: new(20)},
		"5 force":                 {Force: true, Delay: new(5 * pbs.Second)},
	} {
		var got pbs.DeleteAction
		if err := applyDeleteExtras(&got, strings.Fields(extras)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("-W %s: got %+v and %v, want %+v", extras, got, err, want)
		}
	}
}

func TestPlacement(t *testing.T) {
	for text, want := range map[string][]placedChunk{
		"n1":                       {{node: "n1"}},
		"n1+n2":                    {{node: "n1"}, {node: "n2"}},
		"(n1) + (n2)":              {{node: "n1"}, {node: "n2"}},
		"(n1:ncpus=2:mem=1g)+(n2)": {{node: "n1", amounts: []pbs.Ask{{Name: "ncpus", Value: "2"}, {Name: "mem", Value: "1g"}}}, {node: "n2"}},
		"":                         nil,
		"n1+":                      nil,
		"(n1":                      nil,
		"(:ncpus=1)":               nil,
	} {
		if got, err := parsePlacement(text); !reflect.DeepEqual(got, want) || (err != nil) != (want == nil) {
			t.Errorf("-H %q: got %+v and %v, want %+v", text, got, err, want)
		}
	}
}

func TestEmptyDestinationIsNotEveryQueue(t *testing.T) {
	cluster := &pbs.ClusterStatus{Config: pbs.NewConfig("head")}
	for _, destination := range []string{"", "@", "@elsewhere"} {
		if queues, err := queuesOf(cluster, []string{destination}); err == nil {
			t.Errorf("%q selects %q", destination, queues)
		}
	}
}
