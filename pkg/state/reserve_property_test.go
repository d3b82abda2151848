package state_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// resvTrial is random traffic on a cluster with reservations, followed by a mirror.
type resvTrial struct {
	resvCluster
	random *rand.Rand
	mirror *state.State
	// calm trials have no failing nodes and no maintenance, so every promise must hold.
	calm          bool
	startedInside int
}

func TestReservationsUnderRandomTraffic(t *testing.T) {
	startedInside := 0
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := &resvTrial{resvCluster: newResvCluster(t, 4, 4, 2), random: rand.New(rand.NewPCG(seed, 1)), calm: seed%2 == 0}
			r.mirror = mirrorOf(t, r.State)
			r.Observe = func(changes *state.Changes) {
				if update := changes.Update(); update != nil {
					r.mirror.Load(statetest.OverTheWire(t, update))
				}
			}
			for step := range 300 {
				r.step()
				r.checkPromises()
				if step%20 == 0 {
					r.checkAgrees("the mirror", r.mirror)
					r.checkAgrees("a reloaded state", mirrorOf(t, r.State))
				}
			}
			replay := statetest.Empty(t)
			for _, command := range r.Log {
				replay.Do(command)
			}
			r.checkAgrees("a replay", replay.State)
			startedInside += r.startedInside
		})
	}
	if startedInside < 100 {
		t.Fatalf("only %d jobs started in reservations", startedInside)
	}
}

func mirrorOf(t *testing.T, original *state.State) *state.State {
	mirror := state.New(nil)
	for _, update := range original.Dump() {
		mirror.Load(statetest.OverTheWire(t, update))
	}
	return mirror
}

func (r *resvTrial) asks(widest int) []string {
	chunk := fmt.Sprintf("-l select=%d:ncpus=%d", 1+r.random.IntN(widest), 1+r.random.IntN(widest))
	if r.random.IntN(2) == 0 {
		chunk += fmt.Sprintf(":mem=%dgb", 1+r.random.IntN(4*widest))
	}
	return []string{chunk, "-l place=" + []string{"free", "free", "free", "scatter", "pack", "excl"}[r.random.IntN(6)]}
}

func (r *resvTrial) step() {
	random, now := r.random, int(r.Now.Since(statetest.Epoch)/pbs.Minute)
	from := now + random.IntN(40)
	to := from + 1 + random.IntN(40)
	some, job := "R0", pbs.JobID{}
	if all := r.Reservations(); len(all) > 0 {
		some = string(all[random.IntN(len(all))].ID)
	}
	jobs := slices.Collect(r.JobsFrom(pbs.JobID{}))
	if len(jobs) > 0 {
		job = jobs[random.IntN(len(jobs))].ID
	}
	walltime := fmt.Sprintf("-l walltime=%d:00", 1+random.IntN(30))
	switch random.IntN(20) {
	case 0, 1:
		order := []pbs.Reserve{during(from, to), repeated(from, to, 45, 3)}[random.IntN(2)]
		order.Users = pbs.AccessList{"*"}
		r.Reserve(statetest.Admin, order, r.asks(2)...)
	case 2:
		r.Reserve(statetest.Admin, altering(some, []pbs.Reserve{during(from, to), {End: atMinute(to)}, {Delete: true}}[random.IntN(3)]))
	case 3:
		r.Reserve(statetest.Admin, altering(some, pbs.Reserve{}), r.asks(2)...)
	case 4, 5, 6:
		r.Offer(statetest.Alice, "", append(r.asks(2), walltime)...)
	case 7, 8, 9:
		r.Offer(statetest.Alice, some, r.asks(1)...)
	case 10:
		r.Act(statetest.Admin, pbs.Action{Alter: &pbs.AlterAction{Settings: statetest.Settings(walltime)}}, job)
	case 11:
		r.Reserve(statetest.Admin, []pbs.Reserve{{RunningJob: new(job.Ref())}, {WaitingJob: new(job.Ref())}}[random.IntN(2)])
	case 12, 13:
		r.disturb(during(from, to), job)
	case 14, 15, 16:
		for _, job := range jobs {
			if job.State == pbs.Queued && r.TryStart(job.ID) && r.ReservationOf(job) != nil {
				r.startedInside++
			}
		}
	default:
		for range 1 + random.IntN(8) {
			r.Pass(pbs.Minute)
			r.Do(&state.Command{})
			r.endDue()
		}
	}
	r.endDue()
}

func (r *resvTrial) disturb(order pbs.Reserve, job pbs.JobID) {
	if r.calm {
		return
	}
	node := fmt.Sprint("n", 1+r.random.IntN(3))
	manage := func(verb pbs.Verb, settings ...string) {
		r.Do(&state.Command{Caller: statetest.Admin, Manage: &pbs.Directive{Verb: verb, Object: pbs.NodeObject, Name: node, Settings: statetest.Settings(settings...)}})
	}
	switch r.random.IntN(9) {
	case 0:
		r.Reserve(statetest.Admin, onHosts(order, node))
	case 1:
		r.Do(&state.Command{NodeDown: &state.NodeDown{Name: node}})
	case 2:
		manage(pbs.Delete)
	case 3:
		manage(pbs.Set, "state="+[]string{"offline", "free", "free"}[r.random.IntN(3)])
	case 4:
		r.Act(statetest.Admin, pbs.Action{Signal: &pbs.SignalAction{Name: []string{"suspend", "resume"}[r.random.IntN(2)]}}, job)
	case 5:
		r.Manage(pbs.Create, pbs.ResourceObject, fmt.Sprint("extra", len(r.Log)), "type=long", "flag=nh")
	default:
		resources := pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(int64(1+r.random.IntN(5)))).With(pbs.ResMem, pbs.InKB(16<<30))
		r.Do(&state.Command{NodeUp: &state.NodeUp{Name: node, Journal: "first", Resources: resources}})
	}
}

// endDue ends the jobs that have been stopped or have used their walltime.
func (r *resvTrial) endDue() {
	for _, job := range slices.Collect(r.JobsFrom(pbs.JobID{})) {
		if job.State.Active() && (job.Run.Stop != nil || state.LatestEnd(job) <= r.Now) {
			r.End(job.ID, 0)
		}
	}
}

// resvLoad is CPUs and memory, and the number of holders, of which whole want to be alone.
type resvLoad struct{ cpus, mem, holders, whole int64 }

func loadOn(node string, request *pbs.Request, nodes []string, whole bool) (load resvLoad) {
	for number, chunk := range request.EachChunk() {
		if nodes[number] == node {
			load.cpus, load.mem, load.holders = load.cpus+chunk.N(pbs.ResCPUs), load.mem+chunk.N(pbs.ResMem), 1
		}
	}
	if whole {
		load.whole = load.holders
	}
	return load
}

func (l *resvLoad) add(other resvLoad) {
	*l = resvLoad{l.cpus + other.cpus, l.mem + other.mem, l.holders + other.holders, l.whole + other.whole}
}

// checkPromises adds up the records anew, at every time at which something begins.
func (r *resvTrial) checkPromises() {
	times := []pbs.Time{r.Now}
	for _, reservation := range r.Reservations() {
		if reservation.Over {
			r.T.Fatalf("%s is over and has no jobs, but is still there", reservation.ID)
		}
		for _, o := range reservation.Occurrences {
			times = append(times, max(o.From, r.Now))
		}
	}
	for _, host := range r.Hosts() {
		for _, at := range times {
			if load := r.promised(host, at); load.cpus > host.CPUs() || load.mem > 16<<30 || load.whole > 0 && load.holders > 1 {
				r.T.Fatalf("%s is promised %+v at %d, after %+v", host.Name, load, at, r.Log[len(r.Log)-1])
			}
		}
	}
	for job := range r.Active() {
		if reservation := r.ReservationOf(job); reservation != nil && (!reservation.Begun || r.Now < reservation.Next().From || r.Now >= reservation.Next().To) {
			r.T.Fatalf("job %s runs outside the period of %s", job.ID, reservation.ID)
		}
	}
}

func (r *resvTrial) promised(host *state.Host, at pbs.Time) (load resvLoad) {
	inside := map[*pbs.Reservation]*resvLoad{}
	for _, job := range host.Jobs() {
		takes, reservation := loadOn(host.Name, job.Spec.Request, job.Run.Nodes(), job.Run.Exclusive), r.ReservationOf(job)
		if inside[reservation] == nil {
			inside[reservation] = new(resvLoad)
		}
		if state.LatestEnd(job) > at && (reservation == nil || at < reservation.Next().To) {
			inside[reservation].add(takes)
		}
	}
	if r.calm && inside[nil] != nil {
		load = *inside[nil]
	}
	for _, reservation := range r.Reservations() {
		for _, o := range reservation.Occurrences {
			share, used := loadOn(host.Name, reservation.Spec.Request, o.Nodes, slices.Contains(o.Whole, host.Name)), inside[reservation]
			switch {
			case at < o.From || at >= o.To || reservation.ID.Kind() == pbs.Maintenance:
				continue
			case used == nil || !r.calm:
				// A node that shrinks under running jobs stays with their reservation.
				if used == nil {
					load.add(share)
				}
				continue
			case used.cpus > share.cpus || share.mem > 0 && used.mem > share.mem || used.whole > share.whole:
				r.T.Fatalf("the jobs of %s take %+v of %s, and its share is %+v", reservation.ID, *used, host.Name, share)
			}
			share.mem = max(share.mem, used.mem)
			load.add(share)
		}
	}
	return load
}

// checkAgrees compares the records, and what the ledger makes of them.
func (r *resvTrial) checkAgrees(what string, other *state.State) {
	view := func(s *state.State) string {
		fits := map[string][]string{}
		for job := range s.JobsFrom(pbs.JobID{}) {
			fits[job.ID.String()+job.Queue+string(job.State)] = s.Fit(job, state.Fitting{Now: r.Now})
		}
		text, _ := json.Marshal([]any{s.Reservations(), fits})
		return string(text)
	}
	if got, want := view(other), view(r.State); got != want {
		r.T.Fatalf("%s has\n%s\nbut the state has\n%s", what, got, want)
	}
}

// BenchmarkJobAmongReservations submits, places, starts and ends a job on 100 nodes.
func BenchmarkJobAmongReservations(b *testing.B) {
	for _, count := range []int{0, 1000} {
		for _, walltime := range []string{"1:00:00", "1000:00:00"} {
			b.Run(fmt.Sprintf("%d/walltime=%s", count, walltime), func(b *testing.B) {
				c := newResvCluster(b, slices.Repeat([]int{32}, 100)...)
				for i := range count {
					c.confirmed(statetest.Admin, during(30+40*i, 150+40*i), fmt.Sprintf("-l select=1:ncpus=32:host=n%d", 1+i%99))
				}
				for b.Loop() {
					c.Run(c.Submit("-l walltime="+walltime), 0)
				}
			})
		}
	}
}
