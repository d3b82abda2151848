package sim_test

import (
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/sim"
)

// twoJobs arrive together, and run for 10 seconds each.
func twoJobs(t *testing.T, rest string) *sim.Workload {
	rest = "exec_vnode=(n1:ncpus=1) " + rest
	return readAccounting(t, ended("1", 100, 100, 110, rest)+ended("2", 100, 100, 110, rest))
}

func TestTheSiteDecidesWhichRequestsCount(t *testing.T) {
	const together, inTurn = "1,100,110,1 2,100,110,1", "1,100,110,1 2,110,120,1"
	for name, test := range map[string]struct{ asks, nodes, dump, schedule, says string }{
		"what no node has is ignored": {
			asks:     "Resource_List.select=ncpus=1:model=fast:host=gone:arch=linux Resource_List.place=group=rack Resource_List.matlab=1",
			schedule: together, says: "lacks them: arch, host, matlab, model, rack.",
		},
		"--nodes comes before the log":       {asks: "Resource_List.select=1", nodes: "1:ncpus=1", schedule: inTurn, says: "1:ncpus=1 (from --nodes)"},
		"memory counts":                      {asks: "Resource_List.select=1:mem=3gb", nodes: "1:ncpus=8:mem=4gb", schedule: inTurn},
		"unless it is not given":             {asks: "Resource_List.select=1:mem=3gb", nodes: "1:ncpus=8", schedule: together},
		"exclusive use counts":               {asks: "Resource_List.select=1 Resource_List.place=excl", nodes: "1:ncpus=8", schedule: inTurn},
		"--nodes defines an amount":          {asks: "Resource_List.select=1:disk=3gb", nodes: "1:ncpus=8:disk=4gb", schedule: inTurn},
		"and a property":                     {asks: "Resource_List.select=1:model=fast", nodes: "1:ncpus=8:model=slow + 1:ncpus=1:model=fast", schedule: inTurn},
		"a GPU that is missing is no detail": {asks: "Resource_List.select=1:ngpus=1", nodes: "1:ncpus=8", says: "Can Never Run: Insufficient amount of resource: ngpus"},
		"a dump's limits count, and its gates do not": {
			asks: "queue=q Resource_List.select=1", schedule: inTurn,
			dump: "create queue q queue_type=Execution, from_route_only=True, enabled=False, max_run=[u:PBS_GENERIC=1], max_queued=[u:PBS_GENERIC=1]\n" +
				"set queue q acl_user_enable=True, acl_users=bob, default_chunk.arch=linux\nset server scheduling=False\n",
		},
		"a dump's licences count": {
			asks: "Resource_List.select=1 Resource_List.matlab=2", schedule: inTurn,
			dump: "create resource matlab type=long, flag=q\nset server resources_available.matlab=3\n",
		},
		"a dump's nodes come before the log": {
			asks: "Resource_List.select=1", schedule: inTurn, says: "1:ncpus=1 (from ",
			dump: "create node a\nset node a resources_available.ncpus=1\nset node a state=offline\n",
		},
		"the log sizes a node that the dump does not": {
			asks: "Resource_List.select=1", dump: "create node n1\n", schedule: together, says: "Nodes without ncpus in the dump (1)",
		},
		"a dump may refuse a job": {asks: "Resource_List.select=1 Resource_List.walltime=2:00", dump: "set server resources_max.walltime=60\n", says: "allows at most 00:01:00"},
	} {
		t.Run(name, func(t *testing.T) {
			var setup sim.Setup
			if test.nodes != "" {
				setup.Nodes = []string{test.nodes}
			}
			if test.dump != "" {
				setup.Dumps = []string{write(t, "dump", test.dump)}
			}
			site, err := sim.NewSite(twoJobs(t, test.asks), setup)
			must(t, err)
			result := replay(t, site.Workload, setup)
			equal(t, "schedule", scheduleOf(t, result), test.schedule)
			if said := strings.Join(site.Notes, " ") + site.DescribeMachine() + result.Dropped.String(); !strings.Contains(said, test.says) {
				t.Errorf("%q lacks %q", said, test.says)
			}
		})
	}
}

func TestWholeDumpsLoad(t *testing.T) {
	const samples = "../cli/qmgr/testdata/"
	for _, dumps := range [][]string{{samples + "openpbs-server.qmgr", samples + "openpbs-nodes.qmgr"}, {samples + "openpbs-server.qmgr"}, {samples + "torque.qmgr"}} {
		result := replay(t, twoJobs(t, "queue=short Resource_List.select=1"), sim.Setup{Dumps: dumps})
		equal(t, "dropped", result.Dropped.String(), "")
		equal(t, "jobs", result.Metrics().Jobs, 2)
	}
}

func TestABadSetupNamesTheFix(t *testing.T) {
	for nodes, want := range map[string]string{
		"ncpus=4":                "write COUNT:ncpus=N",
		"0:ncpus=4":              "write COUNT:ncpus=N",
		"99999999:ncpus=4":       "1000000 nodes",
		"4":                      "write COUNT:ncpus=N",
		"4:ncpus=":               "write COUNT:ncpus=N",
		"4:ncpus=many":           "ncpus=many: write a whole number",
		"4:ncpus=1:ncpus=2":      "give it once",
		"4:ncpus=1:memory=4gb":   "memory is not built in, and no job asks for it",
		"4:ncpus=1:walltime=100": "a resource of jobs",
	} {
		_, err := sim.NewSite(twoJobs(t, ""), sim.Setup{Nodes: []string{nodes}})
		refused(t, err, "--nodes "+nodes, want)
	}
	_, err := sim.NewSite(twoJobs(t, ""), sim.Setup{Dumps: []string{write(t, "dump", "\nset queue nowhere Priority=1\n")}})
	refused(t, err, "dump:2: ", "Unknown queue")
	_, err = sim.NewSite(swfOf(t, -1, job{0, 1, 1, 1}), sim.Setup{})
	refused(t, err, "MaxProcs", "--nodes")
	_, err = sim.NewSite(swfOf(t, 1, job{0, 0, 1, 1}), sim.Setup{})
	refused(t, err, "no job that can be replayed: no run time (1)")
}
