package tools_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/sched/tools"
)

const threeJobs = `; MaxProcs: 1
1 0 0 60 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1
2 0 60 10 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1
3 30 40 20 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1
4 30 0 0 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1
`

// simulate runs the command in a folder of its own, which has the file "log".
func simulate(t *testing.T, log, args string) (status int, stdout, stderr string) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("log", []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	var out, problems strings.Builder
	command := tools.Simulate()
	command.SetOut(&out)
	command.SetErr(&problems)
	return cli.Run(command, strings.Fields(args)), out.String(), problems.String()
}

func contentOf(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func mustSay(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is missing from\n%s", want, text)
		}
	}
}

func TestSimulateWritesJSONAndTheSchedule(t *testing.T) {
	status, stdout, stderr := simulate(t, threeJobs, "--swf log --policy mlfq-strict --set quanta=16 --set quanta+=32 --set ageing=0 --schedule out.csv --json")
	var got struct {
		Jobs     int     `json:"jobs"`
		Wait     float64 `json:"mean_wait"`
		Slowdown float64 `json:"mean_bounded_slowdown"`
		Longest  float64 `json:"max_wait"`
	}
	if err := json.Unmarshal([]byte(stdout), &got); status != 0 || stderr != "" || err != nil {
		t.Fatal(status, stderr, err)
	}
	if got.Jobs != 3 || got.Wait != 74/3.0 || got.Slowdown != 6.5/3 || got.Longest != 30 {
		t.Errorf("the figures are %+v", got)
	}
	mustSay(t, contentOf(t, "out.csv"), "job,start,end,processors 1,0,16,1 2,16,26,1 1,26,30,1 3,30,46,1")
}

func TestSimulateComparesPolicies(t *testing.T) {
	_, stdout, _ := simulate(t, threeJobs, "--swf log --policy mlfq-strict,mlfq --policy MLFQ --set quanta=16,32")
	mustSay(t, stdout, "1:ncpus=1 (from the log's header)", "mlfq-strict 3 2.17 00:00:25 00:00:30 00:00:30 100.0% 4 0 mlfq 3 ",
		"recorded 3 3.67 00:00:33 00:01:00 00:01:00", "1 job left out (first: 4): no run time")
	_, stdout, _ = simulate(t, threeJobs, "--swf log --policy mlfq-strict,mlfq --json")
	var got []struct{ Policy string }
	if err := json.Unmarshal([]byte(stdout), &got); err != nil || len(got) != 2 || got[1].Policy != "mlfq" {
		t.Error(got, err)
	}
}

func TestSimulateComparesSitesAloneAndAsPeers(t *testing.T) {
	// The other site's first job is shifted to the common start, and its second comes after the first log has ended.
	other := filepath.Join(t.TempDir(), "other")
	if err := os.WriteFile(other, []byte("; MaxProcs: 2\n1 900 0 50 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1\n2 999 0 5 1 -1 -1 1 100 -1 1 1 1 -1 -1 -1 -1 -1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	both := "--swf log --swf " + other + " --policy easy"
	_, stdout, _ := simulate(t, threeJobs, both)
	mustSay(t, stdout, "easy 1 3 00:00:33 00:00:00 -100% 00:01:00 00:00:00 2 0", "easy 2 1 00:00:00 00:00:00 - 00:00:00 00:00:00 0 2")
	_, stdout, _ = simulate(t, threeJobs, both+" --whole --set-peer max_share=1")
	mustSay(t, stdout, "easy all 5 00:00:20 00:00:20 +0% 00:01:00 00:01:00 0 0")
}

func TestALogsTextStaysText(t *testing.T) {
	const record = "01/04/2027 10:00:00;E;1\x1b[2J.h;user=<script>x</script> etime=5 start=5 end=9 exec_vnode=(n1:ncpus=1) "
	log := record + "Resource_List.select=1:<img>\x1b[2J=1\n" + strings.Replace(record, "start=5", "start=0", 1) + "\n"
	status, stdout, stderr := simulate(t, log, "--accounting log --policy mlfq --html out.html")
	page := contentOf(t, "out.html")
	if status != 0 || strings.Contains(stdout, "\x1b") || strings.Contains(page, "<script") || strings.Contains(page, "<img") {
		t.Errorf("status %d, and\n%s%s%s", status, stderr, stdout, page)
	}
	mustSay(t, page, "&lt;script&gt;x", "&lt;img&gt;", "<polyline", "<rect")
	if strings.Contains(page, "NaN") || strings.Contains(page, "Inf") || strings.Contains(page, "ZgotmplZ") {
		t.Errorf("a plot is broken:\n%s", page)
	}
}

func TestSimulateRefusesMistakes(t *testing.T) {
	for args, want := range map[string]string{
		"":                               "either --swf FILE or --accounting PATH",
		"--swf log --accounting log":     "either --swf FILE or --accounting PATH",
		"log":                            "log stands alone",
		"--swf log --whole":              "for several sites",
		"--swf log --swf log --html out": "are for one site",
		"--swf log --swf log --set-peer max_share=0": "max_share",
		"--swf absent":                                       "absent: no such file",
		"--swf .":                                            "is a directory",
		"--swf log --policy best":                            "mlfq-strict",
		"--swf log --policy=":                                "--policy is empty",
		"--swf log --set quanta":                             "write NAME=VALUE",
		"--swf log --policy mlfq --set quant=1":              "quanta",
		"--swf log --set policy=easy":                        "use --policy",
		"--swf log --schedule out.csv":                       "choose it with --policy",
		"--swf log --policy mlfq --html ./log":               "would be overwritten",
		"--swf log --policy mlfq --html no/out":              "no/out: no such file",
		"--swf log --policy mlfq --set sched_cycle_length=1": "sched_cycle_length",
	} {
		status, stdout, stderr := simulate(t, threeJobs, args)
		if mustSay(t, stderr, want); status == 0 || stdout != "" || contentOf(t, "log") != threeJobs {
			t.Errorf("%s: status %d, output %q", args, status, stdout)
		}
	}
}
