package submit

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/peerbatch/peerbatch/pkg/cli"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/pbs/jobattr"
	"github.com/peerbatch/peerbatch/pkg/pbs/request"
)

func testSite() request.Context {
	config := pbs.NewConfig("head")
	for _, name := range []string{"intel", "highmem", "native", "noflash", "Xeon"} {
		config.Resources = append(config.Resources, pbs.ResourceDef{Name: name, Kind: pbs.KindBool, Flags: "h"})
	}
	config.Resources = append(config.Resources,
		pbs.ResourceDef{Name: "gpu_model", Kind: pbs.KindString, Flags: "h"},
		pbs.ResourceDef{Name: "scratch_local", Kind: pbs.KindSize, Flags: "nh"},
		pbs.ResourceDef{Name: "filesystems", Kind: pbs.KindString},
		pbs.ResourceDef{Name: "storage", Kind: pbs.KindString},
		pbs.ResourceDef{Name: "partition", Kind: pbs.KindString},
		pbs.ResourceDef{Name: "jobfs", Kind: pbs.KindSize},
		pbs.ResourceDef{Name: "wd", Kind: pbs.KindBool})
	return request.Context{Config: config, Queue: config.Queues[0], IsNode: func(name string) bool { return name == "gpu01" || name == "a" }}
}

// outcome is what qsub and then the server make of a script.
type outcome struct {
	// listing has a line "NAME = VALUE" for each attribute.
	listing []string
	script  string
	stderr  string
	status  int
}

// understand takes a submission through all that the server does with it, but
// without a server. The work folder is shown as /work.
func understand(t *testing.T, defaults, script string, args ...string) outcome {
	t.Helper()
	var got outcome
	command := newCommand("qsub", "", "", func(command *cobra.Command, args []string) error {
		q := &qsub{command: command, args: args}
		if err := q.readCommandLine(); err != nil {
			return err
		}
		if err := q.readScript(); err != nil {
			return err
		}
		job, err := q.prepare(defaults)
		if err != nil {
			return err
		}
		got.script = string(job.Script)
		got.listing, err = admit(job)
		return locate(err, job.request)
	})
	var stderr bytes.Buffer
	command.SetIn(strings.NewReader(script))
	command.SetErr(&stderr)
	got.status = cli.Run(command, args)
	got.stderr = stderr.String()
	return got
}

func admit(job *prepared) (listing []string, err error) {
	spec := &pbs.Spec{Owner: "alice", Host: "login", WorkDir: job.WorkDir, SubmitQueue: job.Queue, Notes: job.Notes, Program: job.Program, ScriptArguments: job.ScriptArguments}
	if err := jobattr.Apply(spec, job.Settings, jobattr.Context{Server: "head"}); err != nil {
		return nil, err
	}
	if spec.Request, err = request.Resolve(spec.Asked, testSite()); err != nil {
		return nil, err
	}
	status := &pbs.JobStatus{Job: pbs.Job{ID: pbs.JobID{Seq: 7}, Spec: spec, State: pbs.Queued, Queue: job.Queue}, Server: "head", Home: "/home/alice", Environment: job.Environment}
	if len(spec.Indices) > 0 {
		status.ID = pbs.ArrayID(7)
	}
	if job.Hold {
		status.Holds = pbs.UserHold
	}
	work, err := os.Getwd()
	for _, attribute := range jobattr.List(status) {
		listing = append(listing, strings.TrimPrefix(attribute.FullName(), "Resource_List.")+" = "+strings.ReplaceAll(attribute.Text, work, "/work"))
	}
	return listing, err
}

func inWorkFolder(t *testing.T) {
	t.Helper()
	work, err := filepath.EvalSymlinks(t.TempDir())
	if err == nil {
		err = os.MkdirAll(filepath.Join(work, "logs"), 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(work)
	t.Setenv("PBS_DPREFIX", "")
	t.Setenv("SIZE", "3")
}

// expect checks lines of the listing, separated by " | ". "no NAME" means that
// the attribute is unset, and "NAME ~ TEXT" that its value holds the text.
func (got outcome) expect(t *testing.T, input, wanted string) {
	t.Helper()
	if got.status != 0 || got.stderr != "" {
		t.Errorf("%q: status %d, %s", input, got.status, got.stderr)
		return
	}
	has := func(name, text string) bool {
		return slices.ContainsFunc(got.listing, func(line string) bool { return strings.HasPrefix(line, name+" = ") && strings.Contains(line, text) })
	}
	for want := range strings.SplitSeq(wanted, " | ") {
		ok := slices.Contains(got.listing, want)
		if name, unset := strings.CutPrefix(want, "no "); unset {
			ok = !has(name, "")
		} else if name, text, partial := strings.Cut(want, " ~ "); partial {
			ok = has(name, text)
		}
		if !ok {
			t.Errorf("%q: want %q in\n%s", input, want, strings.Join(got.listing, "\n"))
		}
	}
}

func (got outcome) expectRefusal(t *testing.T, input string, status int, wanted string) {
	t.Helper()
	for want := range strings.SplitSeq(wanted, " | ") {
		if got.status != status || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got status %d and %q, want %d and %q", input, got.status, got.stderr, status, want)
		}
	}
}

func TestHeaderLayouts(t *testing.T) {
	inWorkFolder(t)
	for _, row := range [][2]string{
		{"#!/bin/sh\n\n# a comment\n#PBS -N x\n\n: nothing\n#PBS -A y\n", "Job_Name = x | Account_Name = y | no Submit_notes"},
		{"##PBS -N a\n###PBS -N b\n# #PBS -N c\n### #PBS -N d\n# PBS -N e\n# use #PBS -N f\n", "Job_Name = STDIN | no Submit_notes"},
		{"#PBS -l soft_walltime=10\n", "Submit_notes ~ soft_walltime has no effect"},
		{"#pbs -N x\n", "Job_Name = STDIN | Submit_notes ~ line 1 is a comment"},
		{"#PBS_O_WORKDIR=/tmp\n#PBS\n#PBS -N x", "Job_Name = x"},
		{"\n# first\n#!/bin/bash -l\n#PBS -N x\n", "Job_Name = x"},
		{"!/bin/bash\n#PBS -N x\n#PBS -A y\n", "Job_Name = STDIN | Submit_notes ~ line 2 (#PBS -N x) and 1 more did not apply | Submit_notes ~ starts with #!"},
		{"#PBS -N x\nX=1\n#PBS -o $X\n", "Output_Path = login:/work/x.o7 | Submit_notes ~ line 3 (#PBS -o $X) did not apply, because line 2 (X=1)"},
		{"#PBS -N x\n<<<<<<< HEAD\n#PBS -A a\n=======\n#PBS -A b\n>>>>>>> b\n", "no Account_Name | Submit_notes ~ merge conflict"},
		{"  #PBS -N x\n\t#PBS  -l  mem=1gb \t\n", "Job_Name = x | mem = 1gb"},
		{"#PBS-l nodes=1\n#PBS-N x\n", "Job_Name = x | nodes = 1"},
		{"#$ -N a\n#SBATCH -J b\n#MSUB -N c\n#PBS -A y\n", "Job_Name = STDIN | Account_Name = y"},
		{"#PBS -l nodes=1:ppn=2,\\\n  mem=1gb \\\n#PBS -N x\n", "ncpus = 2 | mem = 1gb | Job_Name = x"},
		{"#PBS -N x # in C:\\\n#PBS -A y\n", "Job_Name = x | Account_Name = y"},
		{"#PBS -N a\n#PBS -N b\n#PBS -q one\n#PBS -q two\n", "Job_Name = b | queue = two | Submit_notes ~ -N a did not apply, because line 2 | Submit_notes ~ -q one did not apply"},
		{"#PBS -M a@b -J 1-2\n#PBS -M c@d -t 3\n", "Mail_Users = c@d | array_indices_submitted = 3 | Submit_notes ~ -M a@b did not apply | Submit_notes ~ -J 1-2 did not apply"},
		{"#PBS -N a -q one -J 1-2\n#PBS -N a -q one -J 1-2\n", "Job_Name = a | no Submit_notes"},
		{"#PBS -N x #PBS -A y\n", "Job_Name = x | no Account_Name | Submit_notes ~ in the middle of line 1"},
		{"#!/bin/sh #PBS -N x\n", "Job_Name = STDIN | Submit_notes ~ in the middle of line 1"},
		{"#!/bin/sh\n\x1b[1m\x1b[32m#PBS -N x\x1b[0m\n", "Job_Name = STDIN | Submit_notes ~ line 2 (?[1m?[32m#PBS -N x?[0m) is a command"},
		{"PBS -N x\n", "Job_Name = STDIN | Submit_notes ~ line 1 (PBS -N x) is a command"},
		{"\\#PBS -N x\n", "Job_Name = STDIN | Submit_notes ~ a directive starts with #PBS"},
		{"echo '#PBS -N x' > next.sh\n", "Job_Name = STDIN | no Submit_notes"},
		{"#PBS -l mem=1gb\n#PBS -l MEM=2gb\n", "mem = 1gb | Submit_notes ~ MEM=2gb did not apply, because line 1"},
		{"#PBS -v A=1,B=2\n#PBS -v B=3\n", "Variable_List.A = 1 | Variable_List.B = 3"},
		{"#PBS -W depend=afterok:1\n#PBS -W depend=afterany:2\n", "depend = afterok:1.head@head,afterany:2.head@head"},
		{"#PBS -C '#X'\n#X -N x\n", "Job_Name = STDIN | Submit_notes ~ -C has no effect"},
		{"", "Job_Name = STDIN | select = 1:ncpus=1 | place = pack"},
	} {
		understand(t, "", row[0]).expect(t, row[0], row[1])
	}
}

func TestDirectivesBehindACarriageReturnAreNotLost(t *testing.T) {
	inWorkFolder(t)
	for script, line := range map[string]string{
		"#!/bin/sh\r#PBS -N x\recho\r\necho\n":    "(script line 1)",
		"#!/bin/sh\n#PBS -N x\r#PBS -A y\recho\r": "(script line 2)",
	} {
		understand(t, "", script).expectRefusal(t, script, 1, "carriage return | "+line)
	}
}

func TestDirectivesThatHaveOneMeaning(t *testing.T) {
	inWorkFolder(t)
	for _, row := range [][2]string{
		// Layout.
		{"-lselect=1 -lwalltime=1:0:0 -WMail_Users=x", "select = 1 | walltime = 01:00:00 | Mail_Users = x"},
		{"-l nodes=1:ppn=2 -l mem=20gb -m ae -M a@b -V -j oe", "ncpus = 2 | mem = 20gb | Mail_Points = ae | Join_Path = oe | Variable_List.SIZE = 3"},
		{"-l procs=1 # cœurs, it's one", "ncpus = 1"},
		{"-m abe # (a = abort) ##", "Mail_Points = abe"},
		{"-l nodes=2#excl", "place = scatter:excl"},
		{"–l walltime=1:00 —N x −J 1–3", "walltime = 00:01:00 | Job_Name = x | array_indices_submitted = 1-3"},
		{"\u00a0-l\u00a0mem=1gb\u200b -N “my job” -A ‘a’", "mem = 1gb | Job_Name = my_job | Account_Name = a"},
		{`-N "x" -l "nodes=3:ppn=8" -l feature='Xeon'`, "Job_Name = x | select = 3:ncpus=8:Xeon=True:mpiprocs=8"},
		{`-N="name" -l="mem=1gb,ncpus=2"`, "Job_Name = name | select = 1:mem=1gb:ncpus=2"},
		{"-l walltime = 6:00:00 -N = x", "walltime = 06:00:00 | Job_Name = x"},
		{"-l select = 1 : ncpus = 4 + 2 : ncpus = 1 -W group_list= g", "select = 1:ncpus=4+2:ncpus=1 | group_list = g"},
		{"-l nodes=1:ppn=16, mem=64gb -M a@b, c@d", "ncpus = 16 | mem = 64gb | Mail_Users = a@b,c@d"},
		// Times and sizes.
		{"-l walltime=24:0:0,cput=28:00:00", "walltime = 24:00:00 | cput = 28:00:00"},
		{"-l walltime=1000:00:00", "walltime = 1000:00:00"},
		{"-l walltime=30547", "walltime = 08:29:07"},
		{"-l walltime=07:00:00:00", "walltime = 168:00:00"},
		{"-a 202505270351.34", "Execution_Time = Tue May 27 03:51:34 2025"},
		{"-l Mem=200Gb,VMEM=60G,file=1000m,pvmem=100MB", "mem = 200gb | vmem = 60gb | file = 1000mb | pvmem = 100mb"},
		{"-l nodes=1:ppn=4,pmem=1.5g", "pmem = 1536mb | mem = 6gb"},
		{"-l mem=0.1gb", "mem = 104858kb"},
		{"-l mem=2147483648", "mem = 2147483648b"},
		{"-l walltime=40:00:0,cput=1:00:00", "walltime = 40:00:00 | cput = 01:00:00"},
		{"-l walltime=30:00,cput=05:00", "walltime = 00:30:00 | cput = 00:05:00"},
		{"-l mem=20GB,vmem=30g,file=64000mb", "mem = 20gb | vmem = 30gb | file = 64000mb | no walltime"},
		// Nodes.
		{"-l nodes=1:gpus=2", "select = 1:ncpus=1:ngpus=2"},
		{"-l select=1:ompthreads=2:mem=1gb:mpiprocs=4:ncpus=8 -l place=scatter", "ncpus = 8 | mpiprocs = 4 | mem = 1gb | place = scatter"},
		{"-l nodes=4", "select = 4:ncpus=1 | place = scatter | nodect = 4"},
		{"-l walltime=10,nodes=1:ppn=16,vmem=8gb", "select = 1:ncpus=16:mpiprocs=16:vmem=8gb"},
		{"-l nodes=2:intel:ppn=16", "select = 2:ncpus=16:intel=True:mpiprocs=16"},
		{"-l nodes=1:ppn=22:HIGHMEM", "select = 1:ncpus=22:highmem=True:mpiprocs=22"},
		{"-l nodes=1:ppn=16:native:noflash", "select = 1:ncpus=16:mpiprocs=16:native=True:noflash=True"},
		{"-l nodes=gpu01:ppn=8+a.b.edu", "select = 1:ncpus=8:host=gpu01:mpiprocs=8+1:ncpus=1:host=a"},
		{"-l nodes=18:ppn=8+1:ppn=6", "ncpus = 150 | nodect = 19"},
		{"-l nodes=2:gpus=1:shared", "ngpus = 2 | place = scatter"},
		{"-l nodes=1:ppn=2:gpus=1:exclusive_process:mem=1gb", "select = 1:ncpus=2:mem=1gb:mpiprocs=2:ngpus=1"},
		{"-l nodes=2,ppn=4", "ncpus = 8"},
		{"-l procs=16", "select = 16:ncpus=1:mpiprocs=1 | place = free"},
		{"-l procs=8,tpn=2", "select = 4:ncpus=2:mpiprocs=2 | place = scatter"},
		{"-l nodes=1:ncpus=1", "select = 1:ncpus=1"},
		{"-l mppwidth=10,mppnppn=4,mppdepth=2", "select = 2:ncpus=8:mpiprocs=4:ompthreads=2+1:ncpus=4:mpiprocs=2:ompthreads=2"},
		{"-l select=1:ncpus=8:mem=32gb:ngpus=1:mpiprocs=4:ompthreads=2", "ncpus = 8 | mem = 32gb | ngpus = 1 | mpiprocs = 4 | place = free"},
		{"-l select=4", "select = 4 | ncpus = 4"},
		{"-l select=ncpus=4:mem=8gb", "ncpus = 4 | nodect = 1"},
		{"-l select=1:ngpus=1:mem=440G", "ncpus = 1 | mem = 440gb"},
		{"-l select=1:ncpus=2:mpiprocs=8,walltime=60,place=free", "ncpus = 2 | mpiprocs = 8"},
		{"-l place=vscatter:excl,select=2", "place = vscatter:excl"},
		{"-l select=1 -l place=pack:exclhost -n", "place = pack:exclhost"},
		{"-l ncpus=2 -l mem=1gb -l ngpus=1 -l host=gpu01", "select = 1:host=gpu01:mem=1gb:ncpus=2:ngpus=1 | place = pack"},
		{"-n -l nodes=2", "place = scatter:excl"},
		// Site resources.
		{"-l select=2:gpu_model=A100:scratch_local=40gb", "scratch_local = 80gb"},
		{"-l filesystems=home:eagle,storage=gdata/a+scratch/b,jobfs=2G -l wd", "filesystems = home:eagle | storage = gdata/a+scratch/b | jobfs = 2gb | wd = True"},
		{`-l software="a,b"`, "software = a,b"},
		{`-W x="PARTITION:p" -W x=NACCESSPOLICY:SINGLEJOB -W x=HOSTLIST:gpu01`, "partition = p | place = pack:excl | host = gpu01"},
		{"-l partition=p -l naccesspolicy=singlejob", "partition = p | place = pack:excl"},
		// Output.
		{"-j oe -o out -e err", "Join_Path = oe | Output_Path = login:/work/out"},
		{"-o $HOME/${PBS_JOBID}.out -e $PBS_O_WORKDIR/$PBS_QUEUE.err", "Output_Path = login:/home/alice/7.head.out | no Submit_notes"},
		{"-o out.$SIZE", "Output_Path = login:/work/out.$SIZE | Submit_notes ~ $SIZE in -o stays as typed"},
		{"-o out.$SIZE -V", "Output_Path = login:/work/out.3 | no Submit_notes"},
		{"-k o", "Output_Path = login:/home/alice/STDIN.o7 | Error_Path = login:/work/STDIN.e7"},
		{"-k oed -o out -W umask=002", "Output_Path = login:/work/out | umask = 2 | no Submit_notes"},
		{"-W umask=0007", "umask = 7"},
		{"-j eo -o out -e out", "Join_Path = eo | Error_Path = login:/work/out"},
		{"-j oe -e nowhere/err", "Join_Path = oe"},
		{"-o logs -e ./logs/", "Output_Path = login:/work/logs/7.head.OU | Error_Path = login:/work/logs/7.head.ER"},
		{"-o /dev/null -e localhost:/dev/null", "Output_Path = login:/dev/null | Error_Path = localhost:/dev/null"},
		{"-o elsewhere.example:no/such/out", "Output_Path = elsewhere.example:/home/alice/no/such/out | Submit_notes ~ not copied to elsewhere.example"},
		{"-N x -o logs/${PBS_JOBNAME}.$PBS_JOBID -v D=logs -e $D/${LOGNAME}", "Output_Path = login:/work/logs/x.7.head | Error_Path = login:/work/logs/alice"},
		{"-J 1-2 -o run_^array_index^/out", "Output_Path = login:/work/run_^array_index^/out"},
		{"-o later/out -W depend=afterok:1", "Submit_notes ~ must by the time the job starts"},
		{"-k doe -W umask=0027", "Keep_Files = doe | umask = 27"},
		{"-k oe -o out", "Output_Path = login:/home/alice/STDIN.o7 | Submit_notes ~ -o did not apply"},
		{"-k n -R oe", "Keep_Files = n | Remove_Files = oe"},
		// The rest.
		{"-N 01_obs.a-b+c/d", "Job_Name = 01_obs.a-b+c/d | Output_Path = login:/work/01_obs.a-b+c_d.o7"},
		{"-N " + strings.Repeat("n", 236), "Job_Name = " + strings.Repeat("n", 236)},
		{"-m bea -M $USER@site", "Mail_Points = bea | Mail_Users = alice@site"},
		{"-N 6176-6275 -m ea -r y -c s", "Job_Name = 6176-6275 | Mail_Points = ea | Rerunable = True | Checkpoint = s"},
		{"-m n -c n", "Mail_Points = n | Checkpoint = n"},
		{"-m a -d /", "Mail_Points = a | init_work_dir = /"},
		{"-J 1-7298", "array_indices_submitted = 1-7298"},
		{"-t 0-4", "array_indices_submitted = 0-4"},
		{"-t 2-22%1", "array_indices_submitted = 2-22 | max_run_subjobs = 1"},
		{"-t 1", "array = True | array_indices_submitted = 1"},
		{"-vmem=1 -v SIZE,PATH", "Variable_List.mem = 1 | Variable_List.SIZE = 3 | Variable_List.PATH ~ /"},
		{"-m p", "Mail_Points = n"},
		{"-m af -K 30 -b 5 -f -z -h", "Mail_Points = af | kill_delay = 30 | Hold_Types = u"},
		{"-q name@head -A acct -P proj -p -5", "queue = name@head | Account_Name = acct | project = proj | Priority = -5"},
		{"-S /bin/bash -r n -c enabled,shutdown,periodic", "Shell_Path_List = /bin/bash | Rerunable = False | Checkpoint = enabled,shutdown,periodic"},
		{"-d ./", "init_work_dir = /work"},
		{"-d logs/../logs -w logs", "init_work_dir = /work/logs | Variable_List.PBS_O_WORKDIR = /work/logs"},
		{`-F "-a 'b c'"`, "argument_list = <jsdl-hpcpa:Argument>-a</jsdl-hpcpa:Argument><jsdl-hpcpa:Argument>b c</jsdl-hpcpa:Argument>"},
		{`-v SIZE,A="x,y",B=p\,q, C = 1 -v "D='u,v'",E=`, "Variable_List.SIZE = 3 | Variable_List.A = x,y | Variable_List.B = p,q | Variable_List.C = 1 | Variable_List.D = u,v | Variable_List.E = "},
		{"-v P=/lib:$LD_LIBRARY_PATH", "Variable_List.P = /lib:$LD_LIBRARY_PATH | Submit_notes ~ stays as typed"},
		{"-v PBS_O_HOST=fake", "Variable_List.PBS_O_HOST = login | Submit_notes ~ cannot set PBS_O_HOST"},
		{"-J 1-10%5", "array_indices_submitted = 1-10 | max_run_subjobs = 5"},
		{"-J 0-0", "array = True"},
		{"-t 1,5-9%2 -r n -o out", "array_indices_submitted = 1,5-9 | Output_Path = login:/work/out-^array_index^"},
		{"-W depend=afterok:1:2:3,afterokarray:12[],block=true", "depend = afterok:1.head@head:2.head@head:3.head@head:12[].head@head | block = True"},
		{"-W stagein=a@localhost:b,c@localhost:/d,stageout=*.o@localhost:e", "stagein = a@localhost:b,c@localhost:/d | stageout = *.o@localhost:e"},
	} {
		understand(t, "", "#!/bin/sh\n#PBS "+row[0]+"\necho\n").expect(t, row[0], row[1])
	}
}

func TestSiteResourcesAreRefusedWithALineThatDefinesThem(t *testing.T) {
	inWorkFolder(t)
	for asked, definition := range map[string]string{
		"select=1:gpu_type=v100":    "gpu_type type=string, flag=h",
		"select=1:gpuname=volta":    "gpuname type=string, flag=h",
		"select=1:nodetype=fat":     "nodetype type=string, flag=h",
		"select=1:cpu_flag=avx2":    "cpu_flag type=string, flag=h",
		"select=1:scratch_ssd=40gb": "scratch_ssd type=size, flag=nh",
		"select=1:pcmem=6gb":        "pcmem type=size, flag=nh",
		"ddisk=10gb":                "ddisk type=size",
	} {
		understand(t, "", "#PBS -l "+asked).expectRefusal(t, asked, 187, `nearest known name | "create resource `+definition+`" | (script line 1)`)
	}
}

func TestRefusedDirectivesNameTheLineTheWordAndTheFix(t *testing.T) {
	inWorkFolder(t)
	for _, row := range []struct {
		directive string
		status    int
		want      string
	}{
		{"-q", 1, "directive error: -q: option requires an argument"},
		{`-q ""`, 1, "-q needs a value"},
		{"-A -V", 1, "option requires an argument -- 'A'"},
		{"-A <project>", 1, `"<project>"`},
		{"-N my job", 1, `"job" is no option | quote`},
		{"-l nodes=1 walltime=60", 1, `"walltime=60" | commas`},
		{"directives follow", 1, `"directives" | ##`},
		{`-N "open`, 1, `unmatched "`},
		{"\x96l mem=1gb", 1, "not UTF-8"},
		{"-V NAME", 1, "-v passes the named"},
		{"--custom x", 1, `"--custom"`},
		{"-nodes=1:ppn=2", 1, "write -l nodes=1:ppn=2"},
		{"-walltime=1:00:00", 1, "write -l walltime=1:00:00"},
		{"-output=log", 1, "write -o log"},
		{"-l nodes=1;ppn=2", 187, "1;ppn | write : between"},
		{"-o $SCRATCH/out", 1, "no variable SCRATCH | -v SCRATCH"},
		{"-e logs/${SIZE}/err", 1, "no variable SIZE | -v SIZE"},
		{"-y", 1, "invalid option -- 'y'"},
		{"-cwd", 1, "Grid Engine | -d ."},
		{"-j y", 2, "illegal -j value | -j oe"},
		{"-j o", 2, "illegal -j value"},
		{"-l h_rt=1:00:00", 187, "Unknown resource Resource_List.h_rt | write walltime=1:00:00"},
		{"-l mem_free=4G", 187, "write mem=4G"},
		{"-l elapstim_req=1:00:00", 187, "NQSV"},
		{"-T openmpi", 1, "-T is not supported"},
		{"-G", 1, "use -I -X"},
		{"-L tasks=1", 1, "select="},
		{"-W x=GRES:gpu@1", 2, "gpus=N"},
		{"-W x=advres:r", 2, "-q R12"},
		{"-W depend=afterok:", 2, "illegal -W value | job id is missing"},
		{"-W depend=", 2, "depend has no value"},
		{"-W depend=later:1", 2, `"later" is no kind`},
		{"-W depend=afterok:1.other", 206, "another cluster"},
		{"-W unmask=022", 154, "Undefined attribute unmask | umask"},
		{"-W tolerate_node_failures=all", 2, "spare nodes"},
		{"-W stageout=a@elsewhere.example:b", 2, "stageout cannot reach elsewhere.example"},
		{"-w group_list=g", 2, "set with -W"},
		{"-d nowhere", 1, `"nowhere" | no such file`},
		{"-o nowhere/out", 1, "nowhere/ | create the directory"},
		{"-e nowhere/$PBS_JOBID/err", 1, "Error_Path | create the directory"},
		{"-o " + strings.Repeat("x", 300), 1, "file name too long"},
		{"-v NOT_SET_ANYWHERE", 1, "cannot send environment with the job | NOT_SET_ANYWHERE"},
		{"-v A= B=2", 1, `"B=2"`},
		{"-l mem=", 2, "mem has no value"},
		{"-l walltime", 2, "walltime has no value"},
		{"-l mem=45", 166, "Resource_List.mem | 45 bytes | 45gb"},
		{"-l walltime=1h", 166, "Illegal attribute or resource value Resource_List.walltime | 1h"},
		{"-l waltime=60", 187, "nearest known name is walltime"},
		{"-l select=1:model=bro", 187, `Unknown resource: model | "create resource model type=string, flag=h"`},
		{"-l nodes=1:ppn=2:bigmem", 187, `"create resource bigmem type=boolean, flag=h"`},
		{"-l qos=long", 187, `"create resource qos type=string"`},
		{"-l select=1:ncpus=1:walltime=1:00:00", 4, `specification: walltime | comma`},
		{"-l select=1 -l mem=1gb", 5, "resource is: mem"},
		{"-l select=1,nodes=1", 6, "select or place: nodes"},
		{"-l place=free", 7, `without "select"`},
		{"-l select=1:ncpus=1:ncpus=2", 12, "resource is: ncpus"},
		{"-l nodes=1:ppn=x", 241, "ppn=x"},
		{"-m abej", 1, "mail option 'j' can not be used without array job"},
		{"-J 1-3 -r n", 2, "qsub:  cannot submit non-rerunable Array Job"},
		{"-J 5-1", 2, "illegal -J value"},
		{"-J 0-1000000", 3, "Array job exceeds"},
		{"-N " + strings.Repeat("n", pbs.MaxNameLength+1), 2, "qsub: Job name is too long"},
		{"-a 2460", 2, "illegal -a value"},
		{"-p 5000", 2, "-1024 to 1023"},
		{"-S bash", 2, "absolute"},
		{"-M -oQ/tmp", 2, "illegal -M value"},
	} {
		understand(t, "", "#!/bin/sh\n#PBS "+row.directive+"\n").expectRefusal(t, row.directive, row.status, row.want+" | (script line 2)")
	}
}

func TestABadRangeIsQuotedOnce(t *testing.T) {
	inWorkFolder(t)
	for indices, want := range map[string]string{"5-1": `value: "5-1": the first`, "1,5-1": `value: "1,5-1": at "5-1": the first`} {
		if got := understand(t, "", "true\n", "-J", indices); !strings.Contains(got.stderr, want) {
			t.Errorf("got %q, want %q", got.stderr, want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	inWorkFolder(t)
	const defaults = "-N site -A site -P site -l walltime=10,cput=10,mem=1gb -v A=site,B=site,C=site"
	const script = "#PBS -N script -A script -l walltime=20,cput=20 -v A=script,B=script -t 1-4 -W depend=after:1\n#X -N other\n"
	understand(t, defaults, script, "-N", "line", "-lwalltime=1", "-l", "walltime=30", "-v", "A=line", "-J", "1-2", "-Wdepend=after:2").expect(t, "all three",
		"Job_Name = line | Account_Name = script | project = site | walltime = 00:00:30 | cput = 00:00:20 | mem = 1gb | "+
			"Variable_List.A = line | Variable_List.B = script | Variable_List.C = site | array_indices_submitted = 1-2 | depend = after:2.head@head")
	understand(t, "", script, "-l", "cput=").expect(t, "unsetting", "no cput")
	understand(t, "", script, "-C", "").expect(t, "no prefix", "Job_Name = STDIN | no walltime")
	understand(t, "", "#PBS -v ONLY_LISTED\n", "-v", "ONLY_LISTED=1").expect(t, "a listed name", "Variable_List.ONLY_LISTED = 1")
	understand(t, "-l mem=lots", "").expectRefusal(t, "bad defaults", 166, "default_qsub_arguments")
	t.Setenv("PBS_DPREFIX", "#X")
	understand(t, "", script).expect(t, "PBS_DPREFIX", "Job_Name = other")
	understand(t, "", script, "-C", "#PBS").expect(t, "-C", "Job_Name = script")
}

func TestOperands(t *testing.T) {
	inWorkFolder(t)
	if err := os.WriteFile("my job\xff.sh", []byte("\ufeff#!/bin/sh\r\n#PBS -A x\r\necho\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got := understand(t, "", "", "my job\xff.sh")
	got.expect(t, "a file", "Job_Name = my_job_.sh | Account_Name = x")
	if want := "#!/bin/sh\n#PBS -A x\necho\n"; got.script != want {
		t.Errorf("script is %q, want %q", got.script, want)
	}
	understand(t, "", "#PBS -N unread\n", "-hV", "--", "/bin/echo", "-N").expect(t, "a program", "Job_Name = STDIN | executable ~ /bin/echo | argument_list ~ -N")
	understand(t, "", "#PBS -N x\n", "--dry-run", "-A", "y", "-").expect(t, "a dash", "Job_Name = x | Account_Name = y")
	understand(t, "", strings.Repeat("#", pbs.MaxScriptBytes+1)).expectRefusal(t, "a huge script", 71, "jobscript size exceeded")
	long := strings.Repeat("x", pbs.MaxStringBytes-10)
	for _, row := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"missing.sh"}, 1, `qsub: script file:: No such file or directory: "missing.sh"`},
		{[]string{"logs"}, 1, "qsub: script not a file"},
		{[]string{"/dev/zero"}, 71, "16mb"},
		{[]string{"job.sh", "-h"}, 2, `"-h" comes after the script | usage: qsub`},
		{[]string{"--"}, 2, "a program must follow"},
		{[]string{"--wait"}, 2, `unrecognized option "--wait"`},
		{[]string{"-N"}, 2, "option requires an argument -- 'N'"},
		{[]string{"-N", "a\x1bb"}, 2, `qsub: illegal -N value: "a\x1bb"`},
		{[]string{"-F", "a", "--", "/bin/true"}, 2, "-F gives arguments to a script"},
		{[]string{"-v", "A=" + long + long}, 1, `"A" has`},
		{[]string{"-vA=" + long, "-vB=" + long, "-vC=" + long, "-vD=" + long, "-vE=" + long, "-vF=" + long, "-vG=" + long, "-vH=" + long, "-vI=" + long}, 1, "more than 1mb"},
		{[]string{"--", "/bin/true", long, long, long, long, long}, 1, "arguments are too long"},
	} {
		understand(t, "", "", row.args...).expectRefusal(t, pbs.Excerpt(strings.Join(row.args, " ")), row.status, row.want)
	}
}

func TestExportAllLeavesOutAnotherJobsOrigin(t *testing.T) {
	inWorkFolder(t)
	for name, value := range map[string]string{"PBS_O_INITDIR": "/stale", "PBS_O_HOME": "/stale", "HOME": "/fresh", "PBS_CONF_FILE": "/conf"} {
		t.Setenv(name, value)
	}
	got := understand(t, "", "", "-V", "-v", "SIZE=4")
	got.expect(t, "-V", "no Variable_List.PBS_O_INITDIR | Variable_List.PBS_O_HOME = /fresh | Variable_List.PBS_CONF_FILE = /conf | Variable_List.SIZE = 4")
	if slices.Contains(got.listing, "Variable_List.SIZE = 3") {
		t.Error("SIZE is passed twice")
	}
}

func TestStartFolderAboveTheCurrentOne(t *testing.T) {
	inWorkFolder(t)
	if err := os.Mkdir("scripts", 0o755); err != nil {
		t.Fatal(err)
	}
	logs, err := filepath.Abs("logs")
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir("scripts")
	understand(t, "", "#PBS -d ../logs\n").expect(t, "-d ../logs", "init_work_dir = "+logs)
}
