package sched_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/sched"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// reserve returns the queue of a reservation from now, or "" if it is denied.
func reserve(c *statetest.Cluster, in, length pbs.Duration, settings ...string) string {
	order := pbs.Reserve{Start: c.Now.Add(in), Length: length, Users: pbs.AccessList{"*"}}
	if verdict := c.Accepted(c.Reserve(statetest.Admin, order, settings...)).Verdict; verdict.Denial == "" {
		return strings.TrimSuffix(verdict.ID, ".head")
	}
	return ""
}

// Whatever else waits, runs or is suspended, a job that fills its reservation
// starts at the very beginning and is never disturbed, and all others finish.
func TestThePlannerKeepsEveryReservation(t *testing.T) {
	for _, policy := range []string{"mlfq", "mlfq-strict", "easy", "fcfs"} {
		for seed := range uint64(4) {
			t.Run(fmt.Sprint(policy, seed), func(t *testing.T) {
				checkReservationsKept(t, policy, seed)
			})
		}
	}
}

func (w *world) addReservedTraffic(random *rand.Rand, promised map[pbs.JobID]pbs.Time) {
	shape := fmt.Sprintf("-l select=%d:ncpus=%d:mem=%dgb", 1+random.IntN(2), 1+random.IntN(4), 1+random.IntN(7))
	minutes := 2 + random.IntN(90)
	switch draw := random.IntN(20); {
	case draw < 2:
		w.add(statetest.Bob, "outside", 60*(1+random.IntN(minutes)), shape, fmt.Sprintf("-l walltime=%d:00", minutes))
	case draw < 4:
		w.add(statetest.Alice, "short", 60, "-l walltime=2:00")
	case draw == 4:
		in := pbs.Duration(1+random.IntN(200)) * pbs.Minute
		if queue := reserve(w.Cluster, in, pbs.Duration(minutes)*pbs.Minute, shape); queue != "" {
			id := w.Accepted(w.Offer(statetest.Alice, queue, shape)).Job
			w.lengths[id.Seq], promised[id] = pbs.Duration(minutes-1)*pbs.Minute, w.Now.Add(in)
		}
	}
}

// BenchmarkPlanAmongReservations plans for 200 shapes of job that wait on 100 half-full nodes.
func BenchmarkPlanAmongReservations(b *testing.B) {
	for _, count := range []int{0, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			c := statetest.New(b, slices.Repeat([]int{32}, 100)...)
			for i := range 100 {
				c.Start(c.Submit("-l ncpus=17", fmt.Sprintf("-l walltime=%d:00", 60+i)))
			}
			for i := range count {
				queue := reserve(c, pbs.Duration(200+40*i)*pbs.Minute, 2*pbs.Hour, fmt.Sprintf("-l select=1:ncpus=32:host=n%d", 1+i%100))
				c.Accepted(c.Offer(statetest.Alice, queue))
			}
			for i := range 200 {
				c.Submit(fmt.Sprintf("-l select=%d:ncpus=16", 1+i%20), fmt.Sprintf("-l walltime=%d:00:00", 1+i))
			}
			planner := sched.New()
			for _, update := range c.Dump() {
				planner.Observe(statetest.OverTheWire(b, update))
			}
			for b.Loop() {
				planner.Plan(c.Now)
			}
		})
	}
}

func checkReservationsKept(t *testing.T, policy string, seed uint64) {
	w, random := newWorld(t, []string{"policy=" + policy}, 4, 4, 2), rand.New(rand.NewPCG(seed, 2))
	w.offTheWire = true
	promised := map[pbs.JobID]pbs.Time{}
	for minute := 0; minute < 400 || w.Records() > 0; minute++ {
		if minute > 20_000 {
			t.Fatalf("%d jobs never finish", w.Records())
		}
		if minute < 400 {
			w.addReservedTraffic(random, promised)
		}
		w.runUntil(60 * (minute + 1))
		w.Do(&state.Command{})
		w.plan()
	}
	for id, start := range promised {
		if job := w.Get(id); !job.Succeeded() || job.Run.Started != start || job.Run.Paused != 0 || job.RunCount != 1 {
			t.Errorf("job %s was promised %s, and has %+v", id, start, job.Run)
		}
	}
	if len(promised) < 3 {
		t.Errorf("only %d reservations were confirmed", len(promised))
	}
}
