package state_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

func TestEarliestWaitsForEveryKindOfResource(t *testing.T) {
	for name, test := range map[string]struct {
		asks    []string
		seconds int
	}{
		"what is free":     {[]string{"-l ncpus=1"}, 0},
		"CPUs":             {[]string{"-l ncpus=2"}, 10},
		"memory":           {[]string{"-l mem=8gb"}, 20},
		"a licence":        {[]string{"-l licence=1"}, 30},
		"the node":         {[]string{"-l select=1", "-l place=excl"}, 30},
		"CPUs over chunks": {[]string{"-l select=3:ncpus=1"}, 20},
	} {
		t.Run(name, func(t *testing.T) {
			c := statetest.New(t, 4)
			c.Manage(pbs.Create, pbs.ResourceObject, "licence", "type=long", "flag=q")
			c.Start(c.Submit("-l walltime=10"))
			c.Start(c.Submit("-l walltime=20", "-l mem=10gb"))
			c.Start(c.Submit("-l walltime=30", "-l licence=1"))
			c.Manage(pbs.Set, pbs.ServerObject, "", "resources_available.licence=1")
			at, nodes := c.Earliest(c.Get(c.Submit(test.asks...)), state.Fitting{})
			if nodes == nil || at != c.Now.Add(pbs.Duration(test.seconds)*pbs.Second) {
				t.Errorf("the job can start on %v after %s, want %d s", nodes, at.Since(c.Now), test.seconds)
			}
		})
	}
}

// Pencilled jobs are checked against a plain table of CPUs by second.
func TestEarliestAgreesWithATableOfSeconds(t *testing.T) {
	const cpus, horizon = 8, 2000
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 2))
		c := statetest.New(t, cpus)
		var used [horizon]int
		var jobs []*pbs.Job
		for range 40 {
			jobs = append(jobs, c.Get(c.Submit(fmt.Sprint("-l ncpus=", 1+random.IntN(cpus)), fmt.Sprint("-l walltime=", 1+random.IntN(40)))))
		}
		c.Rehearse(c.Now, func(func(state.Step) error) {
			for _, job := range jobs {
				width, length := int(job.Spec.Request.List.N(pbs.ResCPUs)), job.Spec.Request.Walltime()
				want := 0
				for second := 0; second < want+int(length.Seconds()); second++ {
					if used[second]+width > cpus {
						want = second + 1
					}
				}
				at, nodes := c.Earliest(job, state.Fitting{})
				if got := int(at.Since(c.Now).Seconds()); got != want {
					t.Fatalf("seed %d: job %s starts after %d s, want %d", seed, job.ID, got, want)
				}
				c.Pencil(job, nodes, pbs.Period{From: at, To: at.Add(length)})
				for second := range int(length.Seconds()) {
					used[want+second] += width
				}
			}
		})
		if c.Host("n1").BookedDuring(pbs.Period{To: c.Now.Add(pbs.OpenEnded)}) {
			t.Fatal("a booking outlasted the rehearsal")
		}
	}
}
