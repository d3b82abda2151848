package status

import (
	"bufio"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
)

func sampleAttributes() []pbs.Attribute {
	return []pbs.Attribute{
		{Name: "Job_Name", Value: pbs.String("007")},
		{Name: "ctime", Value: pbs.Value{Kind: pbs.KindTime, N: 1, Text: pbs.TimeOf(noon).String()}},
		{Name: "Rerunable", Value: pbs.Amount(pbs.KindBool, 1)},
		{Name: "Resource_List", Resource: "load", Value: pbs.Amount(pbs.KindFloat, 1_500_000)},
		{Name: "Resource_List", Resource: "ncpus", Value: pbs.Long(2)},
		{Name: "Variable_List", Resource: "PBS_O_HOME", Value: pbs.String("/home/maria")},
		{Name: "Variable_List", Resource: "COUNT", Value: pbs.String("12")},
		{Name: "Variable_List", Resource: "LIST", Value: pbs.String("a,b|c")},
		{Name: "Variable_List", Resource: "TEXT", Value: pbs.String("<one>\n<two> and some more")},
		{Name: "comment", Value: pbs.String("Not Running: Insufficient amount of resource: ngpus (R: 4 A: 0 T: 16) on any node")},
		{Name: "Exit_status", Value: pbs.Long(-29)},
	}
}

func TestFullListings(t *testing.T) {
	for args, want := range map[string]string{
		"-f": `
Job Id: 7.hub
    Job_Name = 007
    ctime = Tue Mar  5 12:00:00 2030
    Rerunable = True
    Resource_List.load = 1.5
    Resource_List.ncpus = 2
    Variable_List = PBS_O_HOME=/home/maria,COUNT=12,LIST=a\,b|c,
	TEXT=<one>\n<two> and some more
    comment = Not Running: Insufficient amount of resource: ngpus (R: 4 A: 0 T:
	 16) on any node
    Exit_status = -29

`,
		"-f -F dsv": `
Job Id: 7.hub|Job_Name=007|ctime=Tue Mar  5 12:00:00 2030|Rerunable=True|Resource_List.load=1.5|Resource_List.ncpus=2|` +
			`Variable_List=PBS_O_HOME=/home/maria,COUNT=12,LIST=a\,b\|c,TEXT=<one>\n<two> and some more|` +
			`comment=Not Running: Insufficient amount of resource: ngpus (R: 4 A: 0 T: 16) on any node|Exit_status=-29
`,
		"-f -F JSON": `
{
	"timestamp":	1898942400,
	"pbs_version":	"` + pbs.PBSVersion + `",
	"pbs_server":	"hub",
	"Jobs":	{
		"7.hub":	{
			"Job_Name":	"007",
			"ctime":	"Tue Mar  5 12:00:00 2030",
			"Rerunable":	"True",
			"Resource_List":	{
				"load":	1.5,
				"ncpus":	2
			},
			"Variable_List":	{
				"PBS_O_HOME":	"/home/maria",
				"COUNT":	"12",
				"LIST":	"a,b|c",
				"TEXT":	"<one>\n<two> and some more"
			},
			"comment":	"Not Running: Insufficient amount of resource: ngpus (R: 4 A: 0 T: 16) on any node",
			"Exit_status":	-29
		}
	}
}
`,
	} {
		wantLines(t, "qstat "+args, qstatWith(t, args, func(r *qstatReport) {
			listing := r.listing("Job Id: ", "Jobs")
			listing.record("7.hub", sampleAttributes())
			listing.finish()
		}), want)
	}
}

func TestJSONWithoutJobsStillHasTheKey(t *testing.T) {
	if got := qstatOf(t, "-fFjson"); !json.Valid([]byte(got)) || !strings.Contains(got, "\"Jobs\":\t{}") {
		t.Errorf("got %s", got)
	}
}

// wrapByCharacter is OpenPBS's rule, step by step.
func wrapByCharacter(value string, column int) (text string) {
	for at, piece := range strings.Split(value, ",") {
		if at > 0 {
			text += ","
		}
		if length := utf8.RuneCountInString(piece); column+length < 78 {
			text, column = text+piece, column+length
			continue
		}
		if at > 0 {
			text, column = text+"\n\t", 9
		}
		for _, r := range piece {
			if text, column = text+string(r), column+1; column > 78 {
				text, column = text+"\n\t", 8
			}
		}
	}
	return strings.TrimSuffix(text, "\n\t")
}

func TestWrappingFollowsTheRule(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		var pieces []string
		for range 1 + random.IntN(5) {
			pieces = append(pieces, strings.Repeat([]string{"x", "é"}[random.IntN(2)], random.IntN(2)*random.IntN(160)))
		}
		value, column := strings.Join(pieces, ","), 8+random.IntN(80)
		got := render(func(out *bufio.Writer) { writeWrapped(out, value, column) })
		if want := wrapByCharacter(value, column); got != want || strings.ReplaceAll(got, "\n\t", "") != value {
			t.Fatalf("%q from column %d: got %q, want %q", value, column, got, want)
		}
	}
}

func FuzzTextCannotBreakALayout(f *testing.F) {
	for _, text := range []string{hostile, "job_state = F", strings.Repeat(hostile, 9), `ends in \`, "\ufffd"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		job := started(queuedJob(1, "n"+text, 1))
		job.Comment, job.Spec.SubmitArguments = text, pbs.Text(text)
		job.Environment = job.Environment.With("V", text).With("N"+text, "1")
		for _, args := range []string{"", "-s", "-s1", "-f", "-fw", "-fFdsv", "-fFjson"} {
			got := qstatOf(t, args, job)
			if !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return unsafeRune(r) && r != '\n' && r != '\t' }) {
				t.Fatalf("qstat %s lets a character through: %q", args, got)
			}
		}
		checkFraming(t, qstatOf(t, "-f", job))
		checkFraming(t, qstatOf(t, "-fw", job))
		dsv := strings.NewReplacer(`\\`, "", `\|`, "").Replace(qstatOf(t, "-fFdsv", job))
		if strings.Count(dsv, "\n") != 1 || strings.Count(dsv, "|") != len(joinVariables(jobattr.List(job))) {
			t.Errorf("dsv is not one line with a field for each attribute: %q", dsv)
		}
		var parsed struct {
			Jobs map[string]struct {
				Name string `json:"Job_Name"`
			}
		}
		err := json.Unmarshal([]byte(qstatOf(t, "-fFjson", job)), &parsed)
		if got, want := parsed.Jobs["1.hub"].Name, string([]rune(job.Spec.Name)); err != nil || got != want {
			t.Errorf("JSON gives the name %q and %v, want %q", got, err, want)
		}
	})
}

func checkFraming(t *testing.T, listing string) {
	t.Helper()
	body, closed := strings.CutSuffix(listing, "\n\n")
	if !closed || strings.Count(body, "Job Id:") != 1 || strings.Count(body, "job_state =") != 1 {
		t.Fatalf("not exactly one job: %q", listing)
	}
	for _, line := range strings.Split(body, "\n")[1:] {
		attribute := strings.HasPrefix(line, "    ") && strings.Contains(line, " = ")
		if !attribute && !strings.HasPrefix(line, "\t") || line == "\t" {
			t.Errorf("stray line %q in %q", line, listing)
		}
	}
}
