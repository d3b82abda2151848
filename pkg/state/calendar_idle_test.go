package state

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const gapEpoch pbs.Time = 1_800_000_000_000

func stateWithNodes(nodes int, cpus int64) *State {
	s := New(nil)
	s.Apply(&Command{Time: gapEpoch, Found: &Found{Config: pbs.NewConfig("head"), Server: pbs.Member{Name: "server1", Role: pbs.ServerHost}}})
	for i := range nodes {
		s.Apply(&Command{Time: gapEpoch, NodeUp: &NodeUp{Name: "n" + strconv.Itoa(i), Journal: "first", Resources: pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(cpus))}})
	}
	return s
}

func submitShape(t testing.TB, s *State, chunks, cpus int, length pbs.Duration) *pbs.Job {
	asked := []pbs.Ask{{Name: "select", Value: fmt.Sprintf("%d:ncpus=%d", chunks, cpus)}, {Name: "place", Value: "scatter"}, {Name: "walltime", Value: length.String()}}
	outcome, _ := s.Apply(&Command{Time: gapEpoch, Caller: pbs.Caller{User: "alice", Groups: []string{"chem"}}, Submit: &Submit{Spec: &pbs.Spec{Name: "job", Asked: asked}}})
	if outcome.Refusal != nil {
		t.Fatal(outcome.Refusal)
	}
	return s.Job(outcome.Job)
}

// Bookings come and go, so that the indexes are made, kept up and dropped.
func TestGapSearchFindsTheFirstSecondThatFits(t *testing.T) {
	const nodes, cpus = 4, 4
	for seed := range uint64(8) {
		random, s := rand.New(rand.NewPCG(seed, 8)), stateWithNodes(nodes, cpus)
		for _, host := range s.Hosts()[:seed%nodes] {
			job := submitShape(t, s, 1, 1+random.IntN(cpus), pbs.Duration(1+random.IntN(60))*pbs.Second)
			s.start(job, []string{host.Name})
		}
		var bookings []*Booking
		indexed := false
		for range 250 {
			length := pbs.Duration(1+random.IntN(25)) * pbs.Second
			job := submitShape(t, s, 1+random.IntN(3), 1+random.IntN(cpus), length)
			from := gapEpoch.Add(pbs.Duration(random.IntN(2)*random.IntN(400)) * pbs.Second)
			want := from
			for s.Fit(job, Fitting{From: want}) == nil {
				want = want.Add(pbs.Second)
			}
			at, found := s.Earliest(job, Fitting{From: from})
			if at != want {
				t.Fatalf("seed %d, %d bookings: job %s starts after %s, want %s", seed, len(bookings), job.ID, at.Since(gapEpoch), want.Since(gapEpoch))
			}
			bookings = append(bookings, &Booking{Period: pbs.Period{From: at, To: at.Add(length)}, Request: job.Spec.Request, Nodes: found})
			s.book(bookings[len(bookings)-1], +1)
			if gone := random.IntN(4 * len(bookings)); gone < len(bookings) {
				s.book(bookings[gone], -1)
				bookings = slices.Delete(bookings, gone, gone+1)
			}
			indexed = indexed || len(s.Hosts()[0].idle) > 1
		}
		if !indexed {
			t.Fatalf("seed %d: no index was used", seed)
		}
	}
}

// BenchmarkGapSearch has 32 nodes of 8 CPUs. On each, bookings of 5 to 8 CPUs and
// of up to two hours follow one another, with gaps of up to an hour. The job wants 4
// CPUs for 90 minutes, on one node or on eight, so it fits only after nearly all of them.
func BenchmarkGapSearch(b *testing.B) {
	const nodes, cpus = 32, 8
	for _, bookings := range []int{1_000, 10_000, 100_000} {
		random, s := rand.New(rand.NewPCG(1, 2)), stateWithNodes(nodes, cpus)
		var shapes []*pbs.Request
		for width := 5; width <= cpus; width++ {
			shapes = append(shapes, submitShape(b, s, 1, width, pbs.Hour).Spec.Request)
		}
		ends := slices.Repeat([]pbs.Time{gapEpoch}, nodes)
		for i := range bookings {
			from := ends[i%nodes].Add(pbs.Duration(random.IntN(3600)) * pbs.Second)
			ends[i%nodes] = from.Add(pbs.Duration(60+random.IntN(7140)) * pbs.Second)
			s.book(&Booking{Period: pbs.Period{From: from, To: ends[i%nodes]}, Request: shapes[random.IntN(len(shapes))], Nodes: []string{s.Hosts()[i%nodes].Name}}, +1)
		}
		slices.Sort(ends)
		search := func(name string, chunks int, prepare func() pbs.Time) {
			job := submitShape(b, s, chunks, 4, 90*pbs.Minute)
			b.Run(fmt.Sprintf("%s/bookings=%d", name, bookings), func(b *testing.B) {
				s.Earliest(job, Fitting{})
				for b.Loop() {
					if at, _ := s.Earliest(job, Fitting{From: prepare()}); at != ends[chunks-1] {
						b.Fatalf("the job starts at %s, want %s", at, ends[chunks-1])
					}
				}
			})
		}
		search("one node", 1, func() pbs.Time { return 0 })
		search("eight nodes", 8, func() pbs.Time { return 0 })
		search("from any time", 1, func() pbs.Time { return gapEpoch + pbs.Time(random.Int64N(int64(ends[0]-gapEpoch))) })
		search("without an index", 1, func() pbs.Time {
			for _, host := range s.Hosts() {
				host.idle = nil
			}
			return 0
		})
	}
}
