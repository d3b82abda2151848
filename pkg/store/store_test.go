package store

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/state"
	"github.com/peerbatch/peerbatch/pkg/state/statetest"
)

type fixture struct {
	*Store
	t   *testing.T
	dir string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func optionsFor(dir string) Options {
	return Options{
		Dir: dir, Self: pbs.Member{Name: "server1", Role: pbs.ServerHost, Address: "here:1"}, Level: state.Level,
		Log: slog.Default(), Observe: func(View, *state.Changes) {}, Fatal: func(err error) { panic(err) },
		Dial: func(context.Context, string, string, uint64) (net.Conn, error) { return nil, net.ErrClosed },
	}
}

func open(t *testing.T, dir string) *fixture {
	t.Helper()
	s, err := Open(optionsFor(dir))
	must(t, err)
	for !s.Standing().Leads {
		s.AwaitNews(t.Context())
	}
	must(t, s.CatchUp(t.Context()))
	return &fixture{Store: s, t: t, dir: dir}
}

func create(t *testing.T) *fixture {
	dir := t.TempDir()
	must(t, Create(optionsFor(dir), pbs.NewConfig("head")))
	f := open(t, dir)
	f.do(&state.Command{NodeUp: &state.NodeUp{Name: "n1", Resources: pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(8))}})
	return f
}

func (f *fixture) do(command *state.Command) state.Outcome {
	f.t.Helper()
	outcome, err := f.Apply(f.t.Context(), command)
	must(f.t, err)
	if outcome.Refusal != nil || outcome.Failures != nil || outcome.Notes != nil {
		f.t.Fatalf("%+v", outcome)
	}
	return outcome
}

func (f *fixture) submit(request, script string, indices pbs.Indices) pbs.JobID {
	f.t.Helper()
	spec := &pbs.Spec{Name: "job", WorkDir: "/caf\xe9", Script: pbs.DigestOf([]byte(script)), Indices: indices}
	return f.do(&state.Command{Request: request, Caller: statetest.Alice, Submit: &state.Submit{Spec: spec, Script: []byte(script)}}).Job
}

func (f *fixture) start(id pbs.JobID) {
	f.do(&state.Command{Plan: &state.Plan{Steps: []state.Step{{Kind: state.StartJob, Job: id, Nodes: []string{"n1"}}}}})
}

func (f *fixture) run(id pbs.JobID) {
	f.start(id)
	var run pbs.RunID
	f.Read(func(v View) { run = v.Job(id).Run.ID })
	f.do(&state.Command{Report: &state.Report{Node: "n1", Results: []pbs.Result{{Run: run, Status: 3, Ended: pbs.TimeOf(time.Now())}}}})
}

// work leaves a job of every kind: finished, running, waiting and a begun array.
func (f *fixture) work(round int) {
	f.run(f.submit(fmt.Sprint("request ", round), "shared", nil))
	f.start(f.submit("", "shared", nil))
	f.submit("", fmt.Sprint("script ", round), nil)
	f.run(pbs.SubjobID(f.submit("", "", pbs.Indices{{First: 1, Last: 5, Step: 2}}).Seq, 3))
}

// everything is all that a reader can find.
func (f *fixture) everything() string {
	var all strings.Builder
	encoder := json.NewEncoder(&all)
	f.Read(func(v View) {
		must(f.t, encoder.Encode(v.Dump()))
		for _, job := range v.Page(0, 1000, true) {
			must(f.t, encoder.Encode(job))
			all.Write(v.Content(job.Spec.Script))
			for index := range job.Spec.Indices.All() {
				must(f.t, encoder.Encode(v.Subjob(job, index)))
			}
		}
		fmt.Fprint(&all, v.Host("n1").FreeCPUs())
	})
	return all.String()
}

func (f *fixture) accounting() string {
	files, err := filepath.Glob(filepath.Join(f.dir, "accounting", "*"))
	must(f.t, err)
	all := ""
	for _, file := range files {
		content, err := os.ReadFile(file)
		must(f.t, err)
		all += string(content)
	}
	return all
}

func TestTheStateComesBackWhole(t *testing.T) {
	for name, test := range map[string]struct{ snapshot, loseStateFile bool }{
		"from the state file":            {},
		"from the log alone":             {loseStateFile: true},
		"from a snapshot and the log":    {snapshot: true, loseStateFile: true},
		"from a file beyond a snapshot ": {snapshot: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := create(t)
			f.work(1)
			if test.snapshot {
				must(t, f.node.Snapshot().Error())
			}
			f.work(2)
			want := f.everything()
			must(t, f.Close())
			records := f.accounting()
			if test.loseStateFile {
				must(t, os.Remove(f.statePath()))
			}

			f = open(t, f.dir)
			if got := f.everything(); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
			if id := f.submit("request 1", "shared", nil); id.Seq != 0 {
				t.Errorf("a repeated request made job %s", id)
			}
			must(t, f.Close())
			if got := f.accounting(); got != records || strings.Count(got, ";E;") != 4 {
				t.Errorf("the accounting log became\n%s\nfrom\n%s", got, records)
			}
		})
	}
}

func TestPurgingKeepsOnlyWhatLiveJobsUse(t *testing.T) {
	f := create(t)
	defer f.Close()
	f.run(f.submit("request", "shared", nil))
	f.run(pbs.SubjobID(f.submit("", "the array's", pbs.Indices{{First: 1, Last: 1, Step: 1}}).Seq, 1))
	f.submit("", "shared", nil)
	erased := f.submit("", "secret", nil)
	f.do(&state.Command{Caller: statetest.Alice, Act: &pbs.Action{Jobs: []pbs.Ref{erased.Ref()}, Delete: &pbs.DeleteAction{Forget: true}}})
	expect := func(want string) {
		t.Helper()
		_, err := f.flush()
		must(t, err)
		got := ""
		must(t, f.file.View(func(tx *bbolt.Tx) error {
			for _, name := range [][]byte{jobsBucket, historyBucket, endedBucket, contentsBucket, usersBucket, receiptsBucket} {
				got += fmt.Sprintf("%s=%d ", name, tx.Bucket(name).Stats().KeyN)
			}
			return nil
		}))
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	expect("jobs=1 history=3 ended=2 contents=2 users=2 receipts=1 ")

	later, err := encodeCommand(&state.Command{Time: pbs.TimeOf(time.Now()).Add(15 * pbs.Day)})
	must(t, err)
	must(t, f.node.Apply(later, 0).Error())
	expect("jobs=1 history=0 ended=0 contents=1 users=1 receipts=0 ")
}

func TestPagingMissesNoJobThatFinishesMeanwhile(t *testing.T) {
	f := create(t)
	defer f.Close()
	const jobs = 20
	for range jobs {
		f.submit("", "", nil)
	}
	var seen []uint64
	for len(seen) < jobs {
		next := uint64(len(seen))
		f.run(pbs.JobID{Seq: next + 1})
		if next%3 == 0 {
			_, err := f.flush()
			must(t, err)
		}
		f.Read(func(v View) {
			for i, job := range v.Page(next, 2, true) {
				if seen = append(seen, job.ID.Seq); job.ID.Seq != next+uint64(i) {
					t.Fatalf("listed %v", seen)
				}
			}
		})
	}
}
