package status

import (
	"bufio"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func showSampleNodes(options nodeOptions) string {
	detected := pbs.Resources{{Name: pbs.ResMem, Value: size("65000mb")}, {Name: pbs.ResCPUs, Value: pbs.Long(3)}, {Name: pbs.ResGPUs, Value: pbs.Long(2)}}
	nodes := []pbs.NodeStatus{
		{
			Node:     pbs.Node{Name: "gpu1", Up: true, Detected: detected, StateChanged: pbs.TimeOf(noon)},
			States:   []string{"job-busy"},
			Assigned: pbs.Resources{{Name: pbs.ResMem, Value: size("63gb")}, {Name: pbs.ResCPUs, Value: pbs.Long(3)}},
			Jobs:     []pbs.NodeJob{{ID: "7.hub", CPUs: 2}, {ID: "9[4].hub", CPUs: 1}, {ID: "3.hub", Suspended: true}},
		},
		{
			Node:   pbs.Node{Name: "rack12-chassis3-blade4", Offline: true, Comment: "fan\nfailed", Queue: "batch", Detected: detected[1:2]},
			States: []string{"offline", "down"},
		},
	}
	options.format.separator = "|"
	return render(func(out *bufio.Writer) { options.show(out, nodes, "hub", noon) })
}

func TestNodeTables(t *testing.T) {
	wantLines(t, "-l", showSampleNodes(nodeOptions{unusable: true}), "rack12-chassis3-blade4 offline,down fan\\nfailed\n")
	wantLines(t, "-S", showSampleNodes(nodeOptions{summary: true}), `
vnode           state           OS       hardware host            queue        mem     ncpus   nmics   ngpus  comment
--------------- --------------- -------- -------- --------------- ---------- -------- ------- ------- ------- ---------
gpu1            job-busy        --       --       gpu1            --             63gb       3       0       2 --
rack12-chassis* offline,down    --       --       rack12-chassis* batch           0kb       3       0       0 fan\nfailed
`)
	wantLines(t, "-SjL", showSampleNodes(nodeOptions{summary: true, jobs: true, long: true}), `
                                                        mem       ncpus   nmics   ngpus
vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t   jobs
--------------- --------------- ------ ----- ------ ------------ ------- ------- ------- -------
gpu1            job-busy             3     2      1   488mb/63gb     0/3     0/0     2/2 7,9[4],3
rack12-chassis3-blade4 offline,down         0     0      0      0kb/0kb     3/3     0/0     0/0 --
`)
}

func TestNodeListings(t *testing.T) {
	if got := showSampleNodes(nodeOptions{}); !strings.HasPrefix(got, "gpu1\n     Mom = gpu1\n") || strings.Count(got, "\n\n") != 2 {
		t.Errorf("-a:\n%s", got)
	}
	if got := showSampleNodes(nodeOptions{format: format{name: formatDSV}}); !strings.HasPrefix(got, "Name=gpu1|Mom=gpu1|") ||
		!strings.Contains(got, "|jobs=7.hub/0,7.hub/1,9[4].hub/2,") || strings.Count(got, "\n") != 2 {
		t.Errorf("-a -F dsv:\n%s", got)
	}
	jobs := []any{"7.hub", "9[4].hub", "3.hub"}
	for _, test := range []struct {
		summary bool
		node    string
		want    map[string]any
	}{
		{false, "gpu1", map[string]any{
			"jobs": jobs, "last_state_change_time": float64(noon.Unix()), "resources_assigned": map[string]any{"mem": "66060288kb", "ncpus": 3.0},
		}},
		{true, "gpu1", map[string]any{"jobs": jobs, "State": "job-busy", "state": "job-busy", "Suspended Jobs": 1.0, "ngpus f/t": "2/2"}},
		{true, "rack12-chassis3-blade4", map[string]any{"jobs": []any{}}},
	} {
		var parsed struct{ Nodes map[string]map[string]any }
		if err := json.Unmarshal([]byte(showSampleNodes(nodeOptions{summary: test.summary, jobs: test.summary, format: format{name: formatJSON}})), &parsed); err != nil {
			t.Fatal(err)
		}
		for name, want := range test.want {
			if got := parsed.Nodes[test.node][name]; !reflect.DeepEqual(got, want) {
				t.Errorf("%s of %s: got %#v, want %#v", name, test.node, got, want)
			}
		}
	}
}
