package status

import (
	"bufio"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestMain(m *testing.M) {
	time.Local = time.UTC
	os.Exit(m.Run())
}

// noon is a Tuesday.
var noon = time.Date(2030, time.March, 5, 12, 0, 0, 0, time.UTC)

// hostile has what could break a line, a field, JSON or a terminal.
const hostile = "a b\tc\nJob Id: 9.hub\r\n\n\x1b[2J\x7f\u009b\u00a0\u2028\u202e\xff\xc3\"',|\\"

func size(text string) pbs.Value {
	value, _ := pbs.ParseValue(pbs.KindSize, text)
	return value
}

func duration(d pbs.Duration) pbs.Value { return pbs.Amount(pbs.KindDuration, int64(d)) }

// queuedJob asks for chunks of four CPUs, and for the extra resources.
func queuedJob(seq uint64, name string, chunks int, extra ...pbs.Resource) *pbs.JobStatus {
	request := &pbs.Request{Chunks: []pbs.Chunk{{Count: chunks, Resources: pbs.Resources{{Name: pbs.ResCPUs, Value: pbs.Long(4)}}}}}
	request.List = request.List.With(pbs.ResCPUs, pbs.Long(4*int64(chunks))).With(pbs.ResNodeCount, pbs.Long(int64(chunks)))
	for _, resource := range extra {
		request.List = request.List.With(resource.Name, resource.Value)
	}
	spec := &pbs.Spec{Name: name, Owner: "maria", Host: "desk", WorkDir: "/data", SubmitQueue: "batch", Request: request}
	return &pbs.JobStatus{Server: "hub", Job: pbs.Job{ID: pbs.JobID{Seq: seq}, Spec: spec, State: pbs.Queued, Queue: "batch", Created: pbs.TimeOf(noon)}}
}

func started(job *pbs.JobStatus) *pbs.JobStatus {
	job.State, job.Run = pbs.Running, &pbs.Run{Started: job.Created.Add(pbs.Minute)}
	for chunk := range job.Spec.Request.ChunkCount() {
		job.Run.Slots = append(job.Run.Slots, pbs.Slot{Node: "compute" + string(rune('a'+chunk)) + ".example.org"})
	}
	job.Usage = &pbs.Usage{Session: 4321, Walltime: 45 * pbs.Minute, CPUTime: 3*pbs.Hour + 5*pbs.Second, Mem: 2 << 20}
	return job
}

func ended(job *pbs.JobStatus, status int) *pbs.JobStatus {
	job.State, job.End = pbs.Finished, &pbs.End{Time: job.Created.Add(pbs.Hour), Status: &status}
	return job
}

func arrayJob(seq uint64, subjobs int, progress pbs.Array) *pbs.JobStatus {
	job := queuedJob(seq, "scan", 1)
	job.ID, job.State, job.Array = pbs.ArrayID(seq), pbs.Begun, &progress
	job.Spec.Indices = pbs.Indices{{First: 1, Last: subjobs, Step: 1}}
	return job
}

// render is what write prints.
func render(write func(out *bufio.Writer)) string {
	var text strings.Builder
	out := bufio.NewWriter(&text)
	write(out)
	_ = out.Flush() // a strings.Builder takes everything
	return text.String()
}

// qstatWith is what write prints under those flags of qstat.
func qstatWith(t testing.TB, args string, write func(*qstatReport)) string {
	t.Helper()
	options, flags := new(qstatOptions), pflag.NewFlagSet("qstat", pflag.ContinueOnError)
	options.declare(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	if err := options.check(flags); err != nil {
		t.Fatal(err)
	}
	return render(func(out *bufio.Writer) {
		write(&qstatReport{qstatOptions: options, client: &api.Client{Conf: api.Conf{Server: "hub"}}, out: out, outcome: &cli.Outcome{Command: Qstat()}, now: noon})
	})
}

func qstatOf(t testing.TB, args string, jobs ...*pbs.JobStatus) string {
	t.Helper()
	return qstatWith(t, args, func(r *qstatReport) {
		printer := r.printer(r.client.Server, "")
		for _, job := range jobs {
			line := api.Listed{Job: job}
			if printer.view() == api.ViewRow {
				line = api.Listed{Row: new(rowOf(line))}
				if job.Usage != nil {
					line.Row.CPUTime = &job.Usage.CPUTime
				}
			}
			printer.print(line)
		}
		printer.finish()
	})
}

// wantLines compares with a layout that starts on its second line, and in
// which $ marks the end of a line that has trailing spaces.
func wantLines(t *testing.T, what, got, want string) {
	t.Helper()
	if want = strings.ReplaceAll(strings.TrimPrefix(want, "\n"), "$\n", "\n"); got != want {
		t.Errorf("%s: got\n%s\nwant\n%s", what, strings.ReplaceAll(got, " \n", " $\n"), strings.ReplaceAll(want, " \n", " $\n"))
	}
}
