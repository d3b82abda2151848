package accounting

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func noon(day int) pbs.Time {
	return pbs.TimeOf(time.Date(2027, time.January, day, 12, 0, 0, 0, time.Local))
}

func sampleJob() *pbs.Job {
	size := pbs.Resources{{Name: "mem", Value: pbs.Amount(pbs.KindSize, 100<<20)}, {Name: "ncpus", Value: pbs.Long(2)}}
	return &pbs.Job{
		ID: pbs.JobID{Seq: 93}, Queue: "workq", Created: 1000, Enqueued: 2000, Eligible: 3000, RunCount: 1,
		Spec: &pbs.Spec{Name: "my job;\n1", Owner: "alice", OwnerGroup: "chem", Account: `a "b"`,
			Depend:  []pbs.Dependency{{Kind: pbs.AfterOK, Job: pbs.JobID{Seq: 90}}},
			Request: &pbs.Request{List: size, Chunks: []pbs.Chunk{{Count: 1, Resources: size}}}},
		Run: &pbs.Run{Started: 4000, Slots: []pbs.Slot{{Node: "n01"}}},
		End: &pbs.End{Time: 6000, Status: new(7), Usage: pbs.Usage{Session: 42, Walltime: 2000, CPUTime: 1000, Mem: 2048}},
	}
}

func TestRecords(t *testing.T) {
	const (
		who   = `user=alice group=chem account="a__b_" project=_pbs_project_default jobname=my_job__1 queue=workq ctime=1 qtime=2 etime=3 `
		where = "start=4 exec_host=n01/0*2 exec_vnode=(n01:ncpus=2:mem=102400kb) "
		list  = "Resource_List.mem=100mb Resource_List.ncpus=2"
		end   = " session=42 end=6 Exit_status=7 "
		used  = "resources_used.cpupercent=50 resources_used.cput=00:00:01 resources_used.mem=2kb resources_used.ncpus=2 " +
			"resources_used.vmem=0kb resources_used.walltime=00:00:02 "
	)
	job, array := sampleJob(), sampleJob()
	array.ID, array.Run, array.Array, array.Spec.Indices = pbs.ArrayID(93), nil, &pbs.Array{Started: 5000}, pbs.Indices{{First: 1, Last: 3, Step: 1}}
	for want, event := range map[string]pbs.Event{
		"Q;93.head;" + who + "depend=afterok:90.head " + list:                                           {Kind: pbs.EventQueued, Job: job},
		"S;93.head;" + who + where + list + " resource_assigned.mem=102400kb resource_assigned.ncpus=2": {Kind: pbs.EventStarted, Job: job},
		"E;93.head;" + who + where + list + end + used + "run_count=1":                                  {Kind: pbs.EventEnded, Job: job},
		"S;93[].head;" + who + "start=5 array_indices=1-3 " + list:                                      {Kind: pbs.EventStarted, Job: array},
		"E;93[].head;" + who + "start=5 array_indices=1-3 " + list + end + "run_count=1":                {Kind: pbs.EventEnded, Job: array},
		"D;93.head;requestor=bob@login1":                                                                {Kind: pbs.EventDeleted, Job: job, By: "bob@login1"},
		"A;93.head;two lines  one record":                                                               {Kind: pbs.EventAborted, Job: job, Reason: "two\nlines; one record"},
		"a;93.head;Job_Name=a_b Variable_List=(hidden)":                                                 {Kind: pbs.EventAltered, Job: job, Settings: []pbs.Setting{{Name: "Job_Name", Value: "a b"}, {Name: "Variable_List", Value: "TOKEN=secret"}}},
		"r;93.head;": {Kind: pbs.EventResumed, Job: job},
	} {
		event.Time = noon(2)
		if got, want := string(appendRecord(nil, "head", event)), "01/02/2027 12:00:00;"+want+"\n"; got != want {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}

func resumed(seq uint64, day int) pbs.Event {
	return pbs.Event{Kind: pbs.EventResumed, Time: noon(day), Job: &pbs.Job{ID: pbs.JobID{Seq: seq}}}
}

func lines(events ...pbs.Event) string {
	var text []byte
	for _, event := range events {
		text = appendRecord(text, "head", event)
	}
	return string(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, dir, day, want string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, day))
	must(t, err)
	if string(got) != want {
		t.Fatalf("%s holds\n%s\nwant\n%s", day, got, want)
	}
}

func TestEachRecordIsWrittenOnceAcrossCrashes(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	// Equal records follow each other, and the clock is set back after midnight.
	first := []pbs.Event{resumed(1, 2), resumed(1, 2), resumed(2, 2), resumed(1, 2), resumed(1, 2)}
	second := []pbs.Event{resumed(3, 3), resumed(4, 2), resumed(3, 3), resumed(3, 3)}
	events := slices.Concat(first, second)
	for range 60 {
		dir := filepath.Join(t.TempDir(), "accounting")
		var saved Position
		for done := 0; done < len(events); {
			at, next := saved, done
			for range 1 + random.IntN(3) {
				end := next + random.IntN(len(events)-next+1)
				var err error
				at, err = Append(dir, "head", events[next:end], at)
				must(t, err)
				next = end
			}
			floor := saved.Offset
			if at.Day != saved.Day {
				floor = 0
			}
			switch outcome := random.IntN(3); {
			case outcome == 0:
				saved, done = at, next
			case outcome == 1 && at.Offset > floor:
				must(t, os.Truncate(filepath.Join(dir, at.Day), floor+random.Int64N(at.Offset-floor)))
			}
		}
		expect(t, dir, "20270102", lines(first...))
		expect(t, dir, "20270103", lines(second...))
	}
}

func TestForeignFilesAreOnlyAppendedTo(t *testing.T) {
	events := []pbs.Event{resumed(1, 2), resumed(2, 2)}
	for name, c := range map[string]struct {
		held, between string
		from          Position
	}{
		"copied from another system": {held: "old one\nold two\n"},
		"without a last newline":     {held: "old", between: "\n"},
		"rotated":                    {from: Position{"20270102", 9000}},
		"rotated, soon as long":      {from: Position{"20270102", 10}},
		"replaced":                   {held: strings.Repeat("other\n", 50), from: Position{"20270102", 100}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.WriteFile(filepath.Join(dir, "20270102"), []byte(c.held), 0o600))
			for _, count := range []int{1, 2, 2} {
				at, err := Append(dir, "head", events[:count], c.from)
				must(t, err)
				want := c.held + c.between + lines(events[:count]...)
				expect(t, dir, "20270102", want)
				if at != (Position{"20270102", int64(len(want))}) {
					t.Fatalf("the position is %v, not the end of %d bytes", at, len(want))
				}
			}
		})
	}
}

func TestFailureKeepsThePosition(t *testing.T) {
	dir, from := t.TempDir(), Position{Day: "20270101", Offset: 5}
	must(t, os.Mkdir(filepath.Join(dir, "20270103"), 0o700))
	if at, err := Append(dir, "head", []pbs.Event{resumed(1, 2), resumed(2, 3)}, from); err == nil || at != from {
		t.Errorf("got %v and error %v", at, err)
	}
}
