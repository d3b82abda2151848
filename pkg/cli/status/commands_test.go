package status

import (
	"bufio"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func TestMistakesAreRefusedBeforeAnyRequest(t *testing.T) {
	t.Setenv("PBS_CONF_FILE", filepath.Join(t.TempDir(), "absent"))
	for _, test := range []struct {
		command func() *cobra.Command
		// args are separated by single spaces, so that one can be empty.
		args   string
		status int
		stderr string
	}{
		{Qstat, "-Z", 2, "qstat: invalid option -- 'Z'\nusage: qstat "},
		{Qstat, "-F json", 2, "qstat: conflicting options."},
		{Qstat, "-fa -F json", 2, "qstat: conflicting options."},
		{Qstat, "-f -F xml", 2, `illegal -F value "xml"`},
		{Qstat, "-f -D ;", 2, "-D needs -F dsv"},
		{Qstat, "-f -F dsv -D ", 2, "illegal -D value"},
		{Qstat, "-ir", 2, "one of -i, -r and -H"},
		{Qstat, "-GM", 2, "-G or -M"},
		{Qstat, "-ap", 2, "default table only"},
		{Qstat, "-QB", 2, "-Q does not go with -B"},
		{Qstat, "-qf", 2, "-f does not go with -q"},
		{Qstat, "-u ", 2, "illegal -u value"},
		{Qstat, "--wait", 2, "at least one job"},
		{Qstat, "--wait -f 1", 2, "-f does not go with --wait"},
		{Qstat, "--wait 1 workq", 1, "illegally formed job identifier: workq"},
		{Qselect, "workq", 2, "options only"},
		{Qselect, "-s QZ", 2, "illegal -s value"},
		{Qselect, "-s ", 2, "illegal -s value"},
		{Qselect, "-q ", 2, "illegal -q value"},
		{Qselect, "-u a,,b", 2, "illegal -u value"},
		{Qselect, "-N ", 2, "illegal -N value"},
		{Qselect, "-h x", 2, "illegal -h value"},
		{Qselect, "-r maybe", 2, "illegal -r value"},
		{Qselect, "-p .gte.1", 2, "illegal -p value"},
		{Qselect, "-a 02301200", 2, "write a real date"},
		{Qselect, "-t 01011200", 2, "start with one of the letters"},
		{Qselect, "-t g.gt.01011200", 2, "eligible_time is not kept"},
		{Pbsnodes, "-S", 1, "usage: pbsnodes"},
		{Pbsnodes, "-o", 2, "name the nodes"},
		{Pbsnodes, "-or n1", 2, "-o or -r"},
		{Pbsnodes, "-ao n1", 2, "-a does not go with a change"},
		{Pbsnodes, "-aj", 2, "need -S"},
		{Pbsnodes, "-l -F json", 2, "-F does not go with -l"},
		{Tracejob, "-v", 2, "at least one job"},
		{Tracejob, "-p /var/spool/pbs 1", 2, "reads no logs"},
		{Tracejob, "-f debug 1", 2, "no log types"},
		{Tracejob, "-w 10 1", 2, "illegal -w value"},
	} {
		var stdout, stderr strings.Builder
		command := test.command()
		command.SetOut(&stdout)
		command.SetErr(&stderr)
		if status := cli.Run(command, strings.Split(test.args, " ")); status != test.status || !strings.Contains(stderr.String(), test.stderr) || stdout.Len() > 0 {
			t.Errorf("%s %s: got %d, %q and %q, want %d and %q", command.Name(), test.args, status, &stdout, &stderr, test.status, test.stderr)
		}
	}
}

func TestCriteria(t *testing.T) {
	job := queuedJob(1, "a.gt.b", 2, pbs.Resource{Name: pbs.ResMem, Value: size("2gb")}, pbs.Resource{Name: pbs.ResWalltime, Value: duration(pbs.Hour)})
	job.Spec.Priority, job.Holds, job.Created = -5, pbs.UserHold|pbs.OperatorHold, job.Created+400
	for args, want := range map[string]bool{
		"-N a.gt.b": true, "-N a": false, "-A x": false, "-P _pbs_project_default": true,
		"-h ou": true, "-h u": false, "-r y": true, "-r n": false, "-c u": true, "-c .ne.u": false,
		"-p -5": true, "-p .lt.-5": false, "-p .le.-5": true, "-p .GT.-10": true, "-p .ge.0": false,
		"-t c03051200": true, "-t c.gt.3003051159.59": true, "-t c.lt.203003051200": false,
		"-t c.ge.03050000 -t c.lt.03060000": true, "-t c.ge.03060000 -t c.lt.03070000": false,
		"-t s.lt.12310000": false, "-a .ne.12310000": true,
		"-l ncpus.gt.4,mem.eq.2048mb": true, "-l ncpus.gt.4,mem.lt.1.5g": false, "-l ncpus.lt.10": true,
		"-l walltime=3600": true, "-l ngpus.ge.0": false, "-l ngpus.ne.1": true,
	} {
		flags := Qselect().Flags()
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		all, err := parseCriteria(flags, noon)
		if err == nil {
			err = all.addResources(pbs.NewConfig("hub"), valuesOf(flags, resourcesFlag))
		}
		if got := all.admit(job); err != nil || got != want {
			t.Errorf("qselect %s: got %v and %v, want %v", args, got, err, want)
		}
	}
}

func TestTrace(t *testing.T) {
	job := ended(started(queuedJob(7, "two\nlines", 1)), 3)
	for second, text := range []string{"Holds u set", "Holds u released", "Holds u set"} {
		job.Trail = append(job.Trail, pbs.Trace{Time: job.Created.Add(pbs.Duration(second*40) * pbs.Second), Source: fromServer, Text: text})
	}
	trace := func(options traceOptions, now pbs.Duration) string {
		return render(func(out *bufio.Writer) { options.write(out, job, job.Created.Add(now)) })
	}
	wantLines(t, "tracejob", trace(traceOptions{repeats: 15}, 9*pbs.Day), `

Job: 7.hub

03/05/2030 12:00:00  S    Job Queued at request of maria@desk, owner = maria@desk, job name = two\nlines, queue = batch
03/05/2030 12:00:00  S    Holds u set
03/05/2030 12:00:40  S    Holds u released
03/05/2030 12:01:00  L    Job run
03/05/2030 12:01:00  S    Job Run on exec_vnode (computea.example.org:ncpus=4)
03/05/2030 12:01:00  M    Started, pid = 4321
03/05/2030 12:01:20  S    Holds u set
03/05/2030 13:00:00  S    Exit_status=3 resources_used.cpupercent=400 resources_used.cput=03:00:05 resources_used.mem=2048kb resources_used.ncpus=4 resources_used.vmem=0kb resources_used.walltime=00:45:00
`)
	wantLines(t, "tracejob -n 1 -w 90", trace(traceOptions{repeats: 15, days: 1, width: 90}, pbs.Day+30*pbs.Minute), `

Job: 7.hub

03/05/2030 13:00:00  S    Exit_status=3 resources_used.cpupercent=400
                          resources_used.cput=03:00:05 resources_used.mem=2048kb
                          resources_used.ncpus=4 resources_used.vmem=0kb
                          resources_used.walltime=00:45:00
`)
	wantLines(t, "tracejob -s -l", trace(traceOptions{repeats: 15, noServer: true, noScheduler: true}, 0), "\n\nJob: 7.hub\n\n03/05/2030 12:01:00  M    Started, pid = 4321\n")
	if got := trace(traceOptions{repeats: 1}, 0); strings.Count(got, "Holds u set") != 1 || !strings.Contains(got, "12:01:20  S    Holds u set") {
		t.Errorf("tracejob -z:\n%s", got)
	}
}

func TestProgressCountsSubjobsAndRepeatsOnce(t *testing.T) {
	var terminal strings.Builder
	command := Qstat()
	command.SetErr(&terminal)
	w := newWaiter(command)
	w.terminal = &terminal
	failed := ended(started(queuedJob(1, "x", 1)), 4)
	for _, job := range []*pbs.JobStatus{
		arrayJob(2, 7, pbs.Array{Active: 2}), failed, failed, arrayJob(2, 7, pbs.Array{Active: 1, Succeeded: 3}), ended(arrayJob(2, 7, pbs.Array{Succeeded: 7}), 0),
	} {
		if err := w.visit(api.Listed{Job: job}); err != nil {
			t.Fatal(err)
		}
	}
	wantLines(t, "the terminal", strings.ReplaceAll(terminal.String(), "\r\x1b[K", "\n"), `

[                ] 0/7 ended, 2 running
qstat: 1.hub failed with Exit_status 4

[##              ] 1/8 ended, 2 running, 1 failed
[########        ] 4/8 ended, 1 running, 1 failed
[################] 8/8 ended, 0 running, 1 failed`)
	if w.outcome.Err() == nil {
		t.Error("a failed job leaves the exit status at 0")
	}
}
