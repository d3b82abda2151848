package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type simulatedJob struct{ submit, run, cpus, hours int }

// The jobs run for seconds and ask for hours, so no decision hangs on how long
// the test takes. No two arrivals or ends share an instant.
var simulatedJobs = map[string][]simulatedJob{
	"easy": {{0, 41, 3, 10}, {1, 23, 4, 5}, {2, 17, 1, 20}, {3, 29, 1, 4}, {4, 13, 2, 30}, {5, 31, 1, 2}, {6, 19, 2, 15}, {7, 11, 3, 7}},
	// Only the second is short enough to suspend another, and the sizes of the rest
	// lie too far apart for real run times to change the order of their predictions.
	"mlfq": {{0, 41, 4, 400}, {1, 23, 4, 1}, {2, 17, 4, 200_000}, {3, 29, 3, 2000}, {4, 13, 1, 200}, {5, 31, 3, 20_000}},
}

// stretch is a row of the simulator's schedule.
type stretch struct{ job, start, end int }

func simulatedSchedule(c *cluster, policy string) (stretches []stretch) {
	log := ""
	for i, job := range simulatedJobs[policy] {
		log += fmt.Sprintf("%d %d -1 %d -1 -1 -1 %d %d -1 1 1 1 -1 -1 -1 -1 -1\n", i, job.submit, job.run, job.cpus, job.hours*3600)
	}
	c.run("pbssched", "simulate", "--swf", c.write("log.swf", log), "--nodes", "1:ncpus=4:mem=8gb", "--policy", policy, "--schedule", "schedule.csv")
	rows, err := csv.NewReader(strings.NewReader(c.read("schedule.csv"))).ReadAll()
	must(c.t, err)
	for _, row := range rows[1:] {
		var s stretch
		_, err := fmt.Sscan(strings.Join(row, " "), &s.job, &s.start, &s.end)
		must(c.t, err)
		stretches = append(stretches, s)
	}
	return stretches
}

// enact submits and ends the jobs as the schedule has them, and after each event
// waits until the same jobs run as in the simulator.
func enact(c *cluster, jobs []simulatedJob, stretches []stretch) {
	ids, ends, events := map[int]string{}, map[int]int{}, map[int]func(){}
	for _, s := range stretches {
		ends[s.job] = s.end
	}
	for i, job := range jobs {
		events[job.submit] = func() {
			ids[i] = c.sh(until("end$PBS_JOBID"), "-l", fmt.Sprintf("select=%d:ncpus=1,walltime=%d:00:00", job.cpus, job.hours))
		}
		events[ends[i]] = func() {
			c.touch("end" + ids[i])
			c.finish(ids[i], 0)
		}
	}
	if len(events) != 2*len(jobs) {
		c.t.Fatalf("two events of %v share an instant: change a run time", stretches)
	}
	for _, now := range slices.Sorted(maps.Keys(events)) {
		events[now]()
		var running []string
		for _, s := range stretches {
			if s.start <= now && now < s.end {
				running = append(running, ids[s.job])
			}
		}
		slices.Sort(running)
		c.eventually(fmt.Sprintf("just %v run, as at second %d of %v", running, now, stretches), func() bool {
			return slices.Equal(slices.Sorted(strings.FieldsSeq(c.run("qselect", "-s", "R"))), running)
		})
	}
}

func TestRealJobsStartAsTheSimulatorSaid(t *testing.T) {
	for policy, jobs := range simulatedJobs {
		t.Run(policy, func(t *testing.T) {
			c := startCluster(t)
			c.qmgr("set sched policy = " + policy)
			stretches := simulatedSchedule(c, policy)
			if slices.IsSortedFunc(stretches, func(a, b stretch) int { return a.job - b.job }) {
				t.Fatalf("%v is in the order of arrival, which would prove little", stretches)
			}
			enact(c, jobs, stretches)

			var replayed struct {
				Jobs    int
				Machine string
			}
			c.eventually("the cluster's own accounting log replays in full", func() bool {
				got := c.try("pbssched", "simulate", "--accounting", filepath.Join(c.dir, "server1", "accounting"), "--policy", policy, "--json")
				return json.Unmarshal([]byte(got.stdout), &replayed) == nil && replayed.Jobs == len(jobs)
			})
			contains(t, "the machine", replayed.Machine, "1:ncpus=4 (inferred")
		})
	}
}
