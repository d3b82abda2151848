package handover_test

import (
	"fmt"
	"go/build"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

// world is three sites between which messages are lost, repeated, reordered,
// and delivered long after their sessions were replaced.
type world struct {
	*rand.Rand
	t     *testing.T
	sites []*site
	// sessions has every one that there has been, and latest the newest of each pair.
	sessions []*session
	latest   map[[2]*site]*session
	// starts counts the times that each job has had processes, by its id at home.
	starts map[string]int
	jobs   map[*site][]pbs.JobID
	// statuses has what each job's last run ended with, and touched those that a command has stopped.
	statuses map[string]int
	touched  map[string]bool
	// running has the runs that have processes.
	running map[run]bool
}

type run struct {
	at *site
	id pbs.RunID
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{
		Rand: rand.New(rand.NewPCG(seed, 7)), t: t, latest: map[[2]*site]*session{}, starts: map[string]int{},
		jobs: map[*site][]pbs.JobID{}, statuses: map[string]int{}, touched: map[string]bool{}, running: map[run]bool{},
		sites: []*site{newSite(t, "a", 1), newSite(t, "b", 2, 2), newSite(t, "c", 3)},
	}
	w.eachPair(func(home, host *site) { home.approve(host) })
	w.eachPair(w.reconnect)
	return w
}

func (w *world) eachPair(visit func(home, host *site)) {
	for _, home := range w.sites {
		for _, host := range w.sites {
			if home != host {
				visit(home, host)
			}
		}
	}
}

func (w *world) reconnect(home, host *site) {
	s := connect(home, host)
	w.sessions, w.latest[[2]*site{home, host}] = append(w.sessions, s), s
}

func pick[T any](w *world, from []T) T { return from[w.IntN(len(from))] }

// take removes a message, mostly the first, and sometimes leaves a copy.
func take[T any](w *world, queue *[]T) T {
	at := 0
	if w.IntN(5) == 0 {
		at = w.IntN(len(*queue))
	}
	message := (*queue)[at]
	if w.IntN(8) > 0 {
		*queue = slices.Delete(*queue, at, at+1)
	}
	return message
}

func idOf(at *site, job *pbs.Job) string {
	job, home := job.AsSubmitted(at.name)
	return job.ID.At(home)
}

func (w *world) talk() {
	s := pick(w, w.sessions)
	if w.IntN(10) > 0 {
		s = w.latest[[2]*site{s.home, s.host}]
	}
	switch w.IntN(11) {
	case 0, 1:
		var samples []pbs.Sample
		for _, job := range s.host.guests(s.home) {
			if w.running[run{s.host, job.Run.ID}] {
				samples = append(samples, pbs.Sample{Run: job.Run.ID})
			}
		}
		s.sample(samples)
	case 2, 3, 4:
		if len(s.up) > 0 {
			s.hear(take(w, &s.up))
		}
	case 5, 6:
		s.lend()
		s.order()
	case 7, 8, 9:
		if len(s.down) > 0 {
			s.obey(take(w, &s.down))
		}
	case 10:
		switch w.IntN(6) {
		case 0:
			s.up = s.up[min(1, len(s.up)):]
		case 1:
			s.down = s.down[min(1, len(s.down)):]
		case 2:
			w.reconnect(s.home, s.host)
		}
	}
}

// work is a node taking one of its runs a step further.
func (w *world) work(at *site, fickle bool) {
	jobs := slices.SortedFunc(at.Active(), func(a, b *pbs.Job) int { return a.ID.Compare(b.ID) })
	if len(jobs) == 0 {
		return
	}
	job := pick(w, jobs)
	id, key := idOf(at, job), run{at, job.Run.ID}
	switch {
	case w.running[key]:
		delete(w.running, key)
		w.statuses[id] = w.IntN(100)
		at.end(job, pbs.Result{Status: w.statuses[id], Usage: ranWell.Usage})
	case job.Guest != nil && fickle && w.IntN(6) == 0:
		at.end(job, pbs.Result{Status: pbs.ExitDeclined})
	default:
		for other := range w.running {
			if twin := other.at.JobOf(other.id); idOf(other.at, twin) == id {
				w.t.Fatalf("%s runs at %s and at %s", id, other.at.name, at.name)
			}
		}
		w.running[key] = true
		w.starts[id]++
	}
}

func (w *world) submit(at *site) {
	settings := []string{fmt.Sprint("-l select=", 1+w.IntN(2), ":ncpus=1")}
	if w.IntN(4) == 0 {
		settings = append(settings, "array_indices_submitted=1-4%2")
	}
	id := at.roamer(settings...)
	if !id.IsArray() {
		w.jobs[at] = append(w.jobs[at], id)
		return
	}
	for index := 1; index <= 4; index++ {
		w.jobs[at] = append(w.jobs[at], pbs.SubjobID(id.Seq, index))
	}
}

func (w *world) schedule(at *site) {
	for _, id := range w.jobs[at] {
		if job := at.Get(id); job.State == pbs.Queued && at.Fit(job, state.Fitting{}) != nil && at.TryStart(id) {
			return
		}
	}
}

func (w *world) interfere(at *site) {
	if len(w.jobs[at]) == 0 {
		return
	}
	id := pick(w, w.jobs[at])
	if action := pick(w, []pbs.Action{{Delete: &pbs.DeleteAction{}}, {Rerun: &pbs.RerunAction{}}}); len(at.Act(statetest.Admin, action, id).Failures) == 0 {
		w.touched[id.At(at.name)] = true
	}
}

func (w *world) pass(time pbs.Duration) {
	for _, s := range w.sites {
		s.Now = s.Now.Add(time)
		for job := range s.JobsFrom(pbs.JobID{}) {
			if job.Array != nil && job.Array.Active > job.Spec.MaxRunning {
				w.t.Fatalf("%s has %d subjobs going", job.ID, job.Array.Active)
			}
		}
	}
}

func (w *world) step() {
	switch at, dice := pick(w, w.sites), w.IntN(100); {
	case dice < 2:
		w.submit(at)
	case dice < 4:
		w.schedule(at)
	case dice < 5:
		w.interfere(at)
	case dice < 15:
		w.work(at, true)
	case dice < 20:
		w.pass(pbs.Duration(w.IntN(60)) * pbs.Second)
	default:
		w.talk()
	}
}

// heal lets all work finish over sound connections.
func (w *world) heal() {
	w.eachPair(w.reconnect)
	for range 1000 {
		busy := false
		for _, s := range w.sites {
			w.schedule(s)
			w.work(s, false)
			busy = busy || s.Records() > 0
		}
		w.eachPair(func(home, host *site) { w.latest[[2]*site{home, host}].settle() })
		if w.pass(pbs.Minute); !busy {
			return
		}
	}
	w.t.Fatal("jobs are left unfinished")
}

func (w *world) check() (away int) {
	for _, s := range w.sites {
		for _, id := range w.jobs[s] {
			job, name := s.Get(id), id.At(s.name)
			if job.Away() {
				away++
			}
			if !w.touched[name] && (w.starts[name] != 1 || job.RunCount != 1 || *job.End.Status != w.statuses[name]) {
				w.t.Fatalf("%s started %d times and ended with %d, and its record is %+v %+v", name, w.starts[name], w.statuses[name], job, job.End)
			}
		}
	}
	w.eachPair(func(home, host *site) {
		if left := host.Dealings(home.name).Endings; len(left) > 0 {
			w.t.Fatalf("%s still keeps %v", host.name, left)
		}
	})
	return away
}

func TestEveryJobStartsOnceWhateverBecomesOfMessages(t *testing.T) {
	const seeds, steps = 40, 2000
	away := 0
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			for range steps {
				w.step()
			}
			w.heal()
			away += w.check()
		})
	}
	if away < 10*seeds {
		t.Errorf("only %d jobs ran at a peer, which proves little", away)
	}
}

func TestTheDecisionsNeedNoClockRandomnessOrIO(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range pkg.Imports {
		if root, _, _ := strings.Cut(path, "/"); slices.Contains([]string{"time", "os", "net", "io", "syscall", "sync", "log", "math", "crypto"}, root) {
			t.Errorf("the package imports %s", path)
		}
	}
}
