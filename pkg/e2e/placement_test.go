package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// nodeOf is where a job runs or ran, or - if it has not started.
func nodeOf(job attributes) string {
	if node, _, started := strings.Cut(job["exec_host"], "/"); started {
		return node
	}
	return "-"
}

func TestEachPlacementPutsJobsElsewhere(t *testing.T) {
	c := startCluster(t, "--nodes", "3", "--ncpus", "1")
	c.qmgr("set node node2 speed = 5", "set node node3 speed = 2", "set sched suspension = False")
	contains(t, "pbsnodes", c.run("pbsnodes", "node2"), "speed = 5")
	contains(t, "the settings", c.run("qmgr", "-c", "list sched"), "placement = auto")
	for directive, want := range map[string]string{
		"set node node1 speed = fast":    "from 0.01 to 100",
		"set sched placement = best":     "min-min",
		"set sched placement_groups = 0": "from 1 to 64",
	} {
		contains(t, directive, c.try("qmgr", "-c", directive).stderr, want)
	}
	// Jobs that are deleted teach history nothing, so each round starts alike.
	// The scheduler takes the shortest first, which is the order of arrival for a mapper.
	for settings, want := range map[string]string{
		"auto":      "- - - 2 3 1",
		"olb":       "- - - 3 1 2",
		"mct":       "- 3 - - 2 -",
		"met":       "- - - - 2 -",
		"min-min":   "- 3 - - 2 -",
		"max-min":   "- 3 2 - - 1",
		"min-mean":  "- 3 - - 1 2",
		"sufferage": "- - 2 1 3 -",
		"sort-mid":  "- 3 2 - - 1",
		"sjfr":      "- - - 1 2 3",
		"ljfr":      "3 1 2 - - -",
		"priority":  "2 - 3 1 - -",

		"met, placement_groups = 3":                      "- 3 - - 2 -",
		"met, placement_groups = 3, job_grouping = etsb": "- - - 2 3 1",
	} {
		c.qmgr("set server scheduling = False", "unset sched placement_groups, job_grouping", "set sched placement = "+settings)
		var jobs []string
		for _, hours := range []int{7, 6, 8, 5, 2, 4} {
			jobs = append(jobs, c.sh("exec sleep 600", "-l", fmt.Sprintf("walltime=%d:00:00", hours), "-k", "n", "-o", "/dev/null", "-e", "/dev/null"))
		}
		c.qmgr("set server scheduling = True")
		// One plan starts them all.
		c.eventually("a job runs", func() bool { return c.run("qselect", "-s", "R") != "" })
		var nodes []string
		for _, id := range jobs {
			nodes = append(nodes, strings.TrimPrefix(nodeOf(c.job(id)), "node"))
		}
		equal(t, "the nodes under "+settings, strings.Join(nodes, " "), want)
		if settings == "met" {
			c.eventually("the next job says what it waits for", func() bool { return strings.Contains(c.job(jobs[1])["comment"], "waits for node node2") })
		}
		c.qmgr("set server scheduling = False")
		c.run("qdel", jobs...)
		c.eventually("the jobs are gone", func() bool { return c.run("qselect") == "" })
	}
}

func TestARepeatedProgramMovesToItsFastestNode(t *testing.T) {
	c := startCluster(t, "--nodes", "2", "--ncpus", "1")
	var nodes []string
	for range 4 {
		id := c.sh(`grep -q node2 "$PBS_NODEFILE" || sleep 3`)
		nodes = append(nodes, nodeOf(c.finish(id, 0)))
		// What was learnt is not the scheduler's to lose.
		if len(nodes) == 3 {
			c.kill("sched1")
		}
	}
	equal(t, "its nodes", strings.Join(nodes, " "), "node1 node2 node2 node2")

	c.eventually("both nodes have measured their processors", func() bool {
		return strings.Count(c.run("pbsnodes", "-a"), "processor = ") == 2
	})
	if listing := c.run("pbsnodes", "-a"); strings.Contains(listing, "measured_speed") {
		t.Errorf("equal machines look unequal:\n%s", listing)
	}
}

func TestAWorkflowsCriticalPathGoesFirst(t *testing.T) {
	c := startCluster(t, "--nodes", "2", "--ncpus", "1")
	c.qmgr("set server scheduling = False", "set node node2 speed = 2")
	step := func(name, walltime string, after ...string) string {
		options := []string{"-N", name, "-l", "walltime=" + walltime}
		if after != nil {
			options = append(options, "-W", "depend=afterok:"+strings.Join(after, ":"))
		}
		return c.sh(until("go"), options...)
	}
	first, second, head := step("first", "10:00"), step("second", "10:00"), step("head", "5:00")
	last := step("last", "1:00", first, second, step("middle", "30:00", head))
	c.qmgr("set server scheduling = True")
	equal(t, "the node of the critical path", nodeOf(c.await(head, "R")), "node2")
	equal(t, "the node of the first side job", nodeOf(c.await(first, "R")), "node1")
	contains(t, "qstat --why", c.run("qstat", "--why", second), "end of its workflow is about 00:11:02")
	c.touch("go")
	c.finish(last, 0)
}

func TestMapCommand(t *testing.T) {
	c := startCluster(t)
	matrix := c.write("times", "3 2\n1 3\n1 3\n6 20\n")
	for options, want := range map[string][]int{
		"":                 {1, 1, 0},
		"--policy min-min": {0, 0, 0},
		"--policy min-min --groups 2 --job-grouping etsb --machine-grouping simtog": {1, 1, 0},
	} {
		var got struct {
			Makespan   float64
			Assignment []int
		}
		must(t, json.Unmarshal([]byte(c.run("pbssched", append([]string{"map", "--etc", matrix, "--json"}, strings.Fields(options)...)...)), &got))
		if !slices.Equal(got.Assignment, want) || got.Makespan < 6 || got.Makespan > 8 {
			t.Errorf("%q gives %+v, want %v", options, got, want)
		}
	}
	contains(t, "the table", c.run("pbssched", "map", "--etc", matrix, "--bound"), "makespan of 6.", "No schedule can end before 6", "0 1\n")
	c.refuses(2, "choose from auto, olb", "pbssched", "map", "--etc", matrix, "--policy", "best")
	c.refuses(2, "add --groups", "pbssched", "map", "--etc", matrix, "--job-grouping", "etsb")
	c.refuses(1, "no such file", "pbssched", "map", "--etc", filepath.Join(c.work, "absent"))
}
