package tools_test

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/sched/tools"
)

// shape is a user's jobs: CPUs, and seconds of running and of walltime.
type shape struct{ cpus, run, walltime int }

var (
	// In planted, the narrow job is the smaller, and so goes first, though the wide one should.
	planted = [2]shape{{1, 200, 200}, {4, 60, 60}}
	// In reversed the requests are the same, and the narrow job is right to go first.
	reversed = [2]shape{{1, 10, 200}, {4, 60, 60}}
)

// pairs is a log for four CPUs in which two users each submit a job on the hour,
// for 50 hours in each half.
func pairs(halves ...[2]shape) string {
	var log strings.Builder
	log.WriteString("; MaxProcs: 4\n")
	for hour := range 50 * len(halves) {
		for user, s := range halves[hour/50] {
			fmt.Fprintf(&log, "%d %d 0 %d %d -1 -1 %[4]d %d -1 1 %d 1 -1 -1 -1 -1 -1\n", 2*hour+user+1, 3600*hour, s.run, s.cpus, s.walltime, user+1)
		}
	}
	return log.String()
}

// tune runs the command in a folder of its own, which has the log as "log" and as "log.swf".
func tune(t *testing.T, log string, args ...string) (status int, stdout, stderr string) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"log", "log.swf"} {
		if err := os.WriteFile(name, []byte(log), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out, problems strings.Builder
	command := tools.Tune()
	command.SetOut(&out)
	command.SetErr(&problems)
	return cli.Run(command, append([]string{"--budget=16000"}, args...)), out.String(), problems.String()
}

var directive = regexp.MustCompile(`(?m)^[^#].*`)

func TestTuneFindsAPlantedOrderOnAnyNumberOfCores(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	status, stdout, stderr := tune(t, pairs(planted, planted), "log.swf")
	lines := directive.FindAllString(stdout, -1)
	if status != 0 || stderr != "" || len(lines) != 1 {
		t.Fatal(status, stdout, stderr)
	}
	// From (1 + 260/60) / 2 to (260/200 + 1) / 2, but for the jobs left out.
	mustSay(t, stdout, "on 100 jobs (1 to 100)", "Held out: 100 jobs (101 to 200)", "as it is 2.6", "learnt rules 1.1", "Gain: the slowdown falls by 5", `set sched rules = "if `)
	runtime.GOMAXPROCS(4)
	if _, again, _ := tune(t, pairs(planted, planted), "log.swf"); again != stdout {
		t.Errorf("one core gives\n%s\nand four\n%s", stdout, again)
	}
	rule := strings.Split(lines[0], `"`)[1]
	_, installed, _ := tune(t, pairs(planted, planted), "--swf", "log", "--set", "rules="+rule)
	mustSay(t, installed, "as it is 1.1", "No gain: with the learnt rules the slowdown does not fall")
}

func TestTuneSaysWhenThereIsNoGain(t *testing.T) {
	alike, roomy := [2]shape{{4, 60, 60}, {4, 60, 60}}, [2]shape{{1, 200, 200}, {2, 60, 60}}
	for name, test := range map[string]struct{ log, want string }{
		"like jobs":                    {pairs(alike, alike), "No gain: no rule that was tried helps"},
		"no waiting":                   {pairs(roomy, roomy), "in 4 replays"},
		"a gain only where held out":   {pairs(alike, planted), "No gain: no rule that was tried helps"},
		"a gain only where it learned": {pairs(planted, reversed), "No gain: with the learnt rules the slowdown does not fall"},
	} {
		status, stdout, stderr := tune(t, test.log, "log.swf")
		if mustSay(t, stdout, "No gain", test.want); status != 0 || directive.MatchString(stdout) {
			t.Errorf("with %s the status is %d, after\n%s%s", name, status, stdout, stderr)
		}
	}
}

func TestTuneRefusesBadInput(t *testing.T) {
	for args, want := range map[string]string{
		"":                          "name one site's log",
		"log.swf log.swf":           "name one site's log",
		"log.swf log":               "name one site's log",
		"log":                       "name it with --swf",
		"absent.swf":                "absent.swf",
		"log.swf --budget 5":        "from 16000 up",
		"log.swf --held-out 100":    "from 1 to 99",
		"log.swf --held-out 10":     "180 jobs to learn from and 20 to judge by",
		"log.swf --set quanta":      "write NAME=VALUE",
		"log.swf --set quant=1":     "quanta",
		"log.swf --set policy=easy": "rules apply only under mlfq",
		"log.swf --nodes 1:ncpus=1": "no job from 1 to 100 could run",
	} {
		wide := [2]shape{{4, 60, 60}, {4, 60, 60}}
		status, stdout, stderr := tune(t, pairs(wide, wide), strings.Fields(args)...)
		if mustSay(t, stderr, want); status == 0 || stdout != "" {
			t.Errorf("%q gives the status %d and %q", args, status, stdout)
		}
	}
}
