package status

import (
	"strings"
	"testing"
	"time"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

func sampleJobs() []*pbs.JobStatus {
	running := started(queuedJob(7, "relax_the_lattice_again", 2,
		pbs.Resource{Name: pbs.ResMem, Value: size("600mb")}, pbs.Resource{Name: pbs.ResWalltime, Value: duration(90 * pbs.Minute)}))
	running.Comment = "Job run at Tue Mar 05 at 12:01 on (computea.example.org:ncpus=4)+(computeb.example.org:ncpus=4)"
	held := queuedJob(8, "sixteen_letters_", 1, pbs.Resource{Name: pbs.ResWalltime, Value: duration(150 * pbs.Hour)})
	held.State = pbs.Held
	return []*pbs.JobStatus{running, held, arrayJob(9, 8, pbs.Array{Succeeded: 1, Failed: 1})}
}

func TestJobTables(t *testing.T) {
	for args, want := range map[string]string{
		"": `
Job id            Name             User              Time Use S Queue
----------------  ---------------- ----------------  -------- - -----
7.hub             relax_the_latti* maria             03:00:05 R batch           $
8.hub             sixteen_letters* maria                    0 H batch           $
9[].hub           scan             maria                    0 B batch           $
`,
		"-w": `
Job id                         Name            User             Time Use S Queue
-----------------------------  --------------- ---------------  -------- - ---------------
7.hub                          relax_the_latt* maria            03:00:05 R batch          $
8.hub                          sixteen_letter* maria                   0 H batch          $
9[].hub                        scan            maria                   0 B batch          $
`,
		"-p": `
Job id            Name             User               % done  S Queue
----------------  ---------------- ----------------  -------- - -----
7.hub             relax_the_latti* maria                  50  R batch           $
8.hub             sixteen_letters* maria                  --  H batch           $
9[].hub           scan             maria                  25  B batch           $
`,
		"-ns": `

hub: $
                                                            Req'd  Req'd   Elap
Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time
--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----
7.hub           maria    batch    relax_the*   4321   2   8  600mb 01:30 R 00:45
   computea/0*4+computeb/0*4
   Job run at Tue Mar 05 at 12:01 on (computea.example.org:ncpus=4)+(comput...
8.hub           maria    batch    sixteen_l*    --    1   4    --  150:0 H   -- $
    -- $
    -- $
9[].hub         maria    batch    scan          --    1   4    --    --  B   -- $
    -- $
    -- $
`,
		"-wn1G": `

hub: $
                                                                                                   Req'd  Req'd   Elap
Job ID                         Username        Queue           Jobname         SessID   NDS  TSK   Memory Time  S Time
------------------------------ --------------- --------------- --------------- -------- ---- ----- ------ ----- - -----
7.hub                          maria           batch           relax_the_latt*     4321    2     8    1gb 01:30 R 00:45 computea/0*4+computeb/0*4
8.hub                          maria           batch           sixteen_letter*      --     1     4    --  150:0 H   --   -- $
9[].hub                        maria           batch           scan                 --     1     4    --    --  B   --   -- $
`,
	} {
		wantLines(t, "qstat "+args, qstatOf(t, args, sampleJobs()...), want)
		wantLines(t, "qstat "+args+" with no job", qstatOf(t, args), "")
	}
}

func TestDefaultTableAlwaysHasSixFields(t *testing.T) {
	for _, name := range []string{hostile, "", " ", "\u2003x", "\x1c", strings.Repeat("é", 300)} {
		job := started(queuedJob(1<<62, name, 1))
		job.Server, job.Spec.Owner, job.Usage.CPUTime = "a-long-name.example.org", "Domain User With A Long Name", 100_000*pbs.Hour
		for _, args := range []string{"", "-w", "-p"} {
			lines := strings.Split(qstatOf(t, args, job), "\n")
			fields := strings.Fields(lines[2])
			if len(lines) != 4 || len(fields) != 6 || fields[0] != job.ID.At(job.Server) || fields[4] != "R" || printable(lines[2]) != lines[2] {
				t.Errorf("qstat %s with the name %q: %q", args, name, lines)
			}
		}
	}
}

func TestHostsWrapAfterAPlus(t *testing.T) {
	_, got, _ := strings.Cut(qstatOf(t, "-n", started(queuedJob(1, "wide", 7))), "00:45\n")
	wantLines(t, "qstat -n", got, `
   computea/0*4+computeb/0*4+computec/0*4+computed/0*4+computee/0*4+
   computef/0*4+computeg/0*4
`)
}

func TestCPUTimeReplacesWalltimeOnceAskedFor(t *testing.T) {
	job := started(queuedJob(1, "x", 1, pbs.Resource{Name: pbs.ResCPUTime, Value: duration(4 * pbs.Hour)}, pbs.Resource{Name: pbs.ResWalltime, Value: duration(pbs.Hour)}))
	if got := qstatOf(t, "-a", job); !strings.HasSuffix(got, " 04:00 R 03:00\n") {
		t.Errorf("qstat -a:\n%s", got)
	}
}

func TestMemoryColumn(t *testing.T) {
	for _, test := range []struct {
		options   qstatOptions
		mem, want string
	}{
		{qstatOptions{}, "9999kb", "9999kb"},
		{qstatOptions{}, "10000kb", "10mb"},
		{qstatOptions{}, "64000mb", "63gb"},
		{qstatOptions{}, "20000", "20kb"},
		{qstatOptions{}, "2mw", "2mw"},
		{qstatOptions{}, "4000000tb", "3907pb"},
		{qstatOptions{gigabytes: true}, "1025mb", "2gb"},
		{qstatOptions{megawords: true}, "1gb", "128mw"},
	} {
		if got := test.options.memoryText(pbs.Resources{{Name: pbs.ResMem, Value: size(test.mem)}}); got != test.want {
			t.Errorf("mem=%s: got %s, want %s", test.mem, got, test.want)
		}
	}
}

func TestStartTimesAreSortedAndAbridged(t *testing.T) {
	jobs := []*pbs.JobStatus{queuedJob(0, "unknown", 1)}
	for at, hours := range []time.Duration{60_000, 9000, 1000, 27, 3} {
		job := queuedJob(uint64(at+1), "later", 1)
		job.State, job.Spec.NotBefore = pbs.Waiting, pbs.TimeOf(noon.Add(hours*time.Hour))
		jobs = append(jobs, job)
	}
	wantLines(t, "qstat -T", qstatOf(t, "-T", append(jobs, started(queuedJob(6, "now", 1)))...), `

hub: $
                                                                           Est
                                                            Req'd  Req'd   Start
Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time
--------------- -------- -------- ---------- ------ --- --- ------ ----- - -----
6.hub           maria    batch    now          4321   1   4    --    --  R   -- $
5.hub           maria    batch    later         --    1   4    --    --  W 15:00
4.hub           maria    batch    later         --    1   4    --    --  W We 15
3.hub           maria    batch    later         --    1   4    --    --  W   Apr
2.hub           maria    batch    later         --    1   4    --    --  W  2031
1.hub           maria    batch    later         --    1   4    --    --  W >5yrs
0.hub           maria    batch    unknown       --    1   4    --    --  Q   -- $
`)
}

func TestQueueAndServerTables(t *testing.T) {
	config := pbs.NewConfig("hub")
	config.Queues = append(config.Queues, &pbs.Queue{Name: "entry", Type: pbs.RoutingQueue, Rules: pbs.Rules{
		Max:    pbs.Resources{{Name: pbs.ResMem, Value: size("64gb")}, {Name: pbs.ResNodeCount, Value: pbs.Long(8)}, {Name: pbs.ResWalltime, Value: duration(pbs.Day)}},
		Limits: []pbs.Limit{{Kind: pbs.LimitRunning, Entity: pbs.Everyone, Name: pbs.All, Max: pbs.Long(40)}},
	}})
	load := pbs.Load{Counts: pbs.StateCounts{Queued: 10, Running: 20, Held: 3, Waiting: 4, Begun: 1}}
	cluster := &pbs.ClusterStatus{Config: config, Load: load, QueueLoads: []pbs.Load{load, {Counts: pbs.StateCounts{Queued: 1}}}}
	for args, want := range map[string]string{
		"-Q": `
Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type
---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----
workq                0    38 yes yes    10    20     3     4     0     0 Exe*
entry               40     1  no  no     1     0     0     0     0     0 Rou*
`,
		"-Qwe": `
Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type
---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----
workq                0    38 yes yes    10    20     3     4     0     0 Execution
`,
		"-q": `

server: hub

Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State
---------------- ------ -------- -------- ---- ----- ----- ----  -----
workq              --      --       --     --     20    17   --   E R
entry              64gb    --    24:00:00    8     0     1   40   D S
                                               ----- -----
                                                  20    18
`,
		"-B": `
Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status
---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------
hub                  0    38    10    20     3     4     0     0 Active    $
`,
	} {
		wantLines(t, "qstat "+args, qstatWith(t, args, func(r *qstatReport) {
			show := r.showQueues
			if r.server {
				show = r.showServers
			}
			if err := show(t.Context(), cluster, nil); err != nil {
				t.Error(err)
			}
		}), want)
	}
}
