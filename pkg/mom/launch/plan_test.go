package launch

import (
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/pbs"
	"github.com/peerbatch/peerbatch/pkg/trust"
)

func alice() *trust.Account {
	return &trust.Account{Name: "alice", UID: 1000, Home: "/home/alice", Shell: "/sbin/nologin", Groups: []trust.Group{{Name: "users", GID: 100}, {Name: "chem", GID: 200}}}
}

func order(spec pbs.Spec, variables ...string) *api.Start {
	spec.Name, spec.Owner, spec.Host, spec.WorkDir = "job", "alice", "login1", "/work"
	cpus := func(n int64) pbs.Resources { return pbs.Resources{}.With(pbs.ResCPUs, pbs.Long(n)) }
	spec.Request = &pbs.Request{List: cpus(9), Chunks: []pbs.Chunk{
		{Count: 2, Resources: cpus(4).With(pbs.ResMPIProcs, pbs.Long(2)).With(pbs.ResOMPThreads, pbs.Long(2))},
		{Count: 1, Resources: cpus(0)}, {Count: 1, Resources: cpus(1)},
	}}
	run := &pbs.Run{Slots: []pbs.Slot{{Node: "a"}, {Node: "b"}, {Node: "c"}, {Node: "a"}}}
	return &api.Start{Server: "head", Job: &pbs.Job{ID: pbs.JobID{Seq: 7}, Spec: &spec, Run: run}, Environment: pbs.Environment(strings.Join(variables, "\x00"))}
}

func TestWhoAJobRunsAs(t *testing.T) {
	root, own, other := Node{}, Node{UID: 1000, GID: 100}, Node{UID: 1001}
	as := func(gid uint32) *User {
		return &User{UID: 1000, GID: gid, Groups: []uint32{100, 200}, Switch: true, Umask: 0o077}
	}
	for name, test := range map[string]struct {
		node Node
		spec pbs.Spec
		want *User
	}{
		"the submitter's group":          {root, pbs.Spec{OwnerGroup: "chem"}, as(200)},
		"a group of the submit host":     {root, pbs.Spec{OwnerGroup: "elsewhere"}, as(100)},
		"group_list":                     {root, pbs.Spec{OwnerGroup: "users", RunAsGroup: "chem"}, as(200)},
		"group_list without membership":  {root, pbs.Spec{RunAsGroup: "wheel"}, nil},
		"the daemon's user, with a mask": {own, pbs.Spec{Umask: new(0)}, &User{UID: 1000, GID: 100}},
		"group_list without root":        {own, pbs.Spec{RunAsGroup: "chem"}, nil},
		"another user without root":      {other, pbs.Spec{}, nil},
	} {
		plan, failure := test.node.Plan(order(test.spec), alice())
		if test.want == nil && (failure == nil || failure.Status != pbs.ExitBadUser) || test.want != nil && (failure != nil || !reflect.DeepEqual(plan.User, *test.want)) {
			t.Errorf("%s: got %+v and %+v, want %+v", name, plan, failure, test.want)
		}
	}
}

func TestOnlyRootsJobsRunAsUIDZero(t *testing.T) {
	account := alice()
	account.UID = 0
	if plan, failure := (&Node{Name: "a"}).Plan(order(pbs.Spec{}), account); plan != nil || failure.Status != pbs.ExitBadUser || !strings.Contains(failure.Reason, "alice has uid 0") {
		t.Errorf("an ordinary user's job: got %+v and %+v", plan, failure)
	}
	if plan, failure := (&Node{Name: "a"}).Plan(order(pbs.Spec{Root: true}), account); failure != nil || plan.User.UID != 0 {
		t.Errorf("root's job: got %+v and %+v", plan, failure)
	}
}

func TestNologinIsReplacedOnlyWithoutRoot(t *testing.T) {
	for uid, want := range map[uint32]pbs.Text{0: "/sbin/nologin", 1000: "/bin/sh"} {
		if plan, _ := (&Node{Name: "a", UID: uid}).Plan(order(pbs.Spec{}), alice()); plan.Shell != want {
			t.Errorf("under uid %d the shell is %q, want %q", uid, plan.Shell, want)
		}
	}
}

func TestEnvironment(t *testing.T) {
	for _, test := range []struct{ given, name, want string }{
		{"", "PATH", "/opt/pb:" + defaultPath},
		{"PATH=/mine:/opt/pb", "PATH", "/mine:/opt/pb"},
		{"HOME=/elsewhere", "HOME", "/home/alice"},
		{"PBS_ARRAYID=7", "PBS_ARRAYID", "7"},
		{"PBS_ARRAYID=7 PBS_JOBID=1.head", "PBS_ARRAYID", ""},
		{"PBS_RUN=forged", "PBS_RUN", ""},
		{"", "NCPUS", "2"},
		{"", "PBS_NUM_PPN", "4"},
		{"", "PBS_NP", "9"},
		{"", "PBS_NUM_NODES", "3"},
	} {
		plan, _ := (&Node{Name: "a", Commands: "/opt/pb"}).Plan(order(pbs.Spec{}, strings.Fields(test.given)...), alice())
		if got, _ := lookUp(plan.Environment, test.name); got != test.want || strings.Count("\x00"+string(plan.Environment), "\x00"+test.name+"=") > 1 {
			t.Errorf("given %q, %s is %q, want once %q", test.given, test.name, got, test.want)
		}
	}
}

func TestFilesOfAPlan(t *testing.T) {
	plan, _ := (&Node{Name: "a"}).Plan(order(pbs.Spec{Keep: "o", Remove: "e", Stderr: pbs.OutputFile{Path: "$RUN/err"}}, "RUN=r1"), alice())
	if plan.Stdout != (Output{Path: "/home/alice/job.o7"}) || plan.Stderr != (Output{Path: "/work/r1/err", Remove: true}) || plan.NodeFile != "a\na\nb\nb\na\n" {
		t.Errorf("got %+v", plan)
	}
	shared := pbs.OutputFile{Path: "log"}
	if plan, _ = (&Node{Name: "a"}).Plan(order(pbs.Spec{Remove: "e", Stdout: shared, Stderr: shared}), alice()); plan.Stdout.Remove || plan.Stderr.Remove {
		t.Error("-R e removes a file that holds standard output too")
	}
}

func TestAnAbsurdNodeFileIsTheJobsFault(t *testing.T) {
	start := order(pbs.Spec{})
	start.Job.Spec.Request.Chunks[0].Resources = pbs.Resources{}.With(pbs.ResMPIProcs, pbs.Long(1<<40))
	if _, failure := (&Node{Name: "a"}).Plan(start, alice()); failure == nil || failure.Status != pbs.ExitNotStarted || !strings.Contains(failure.Reason, "mpiprocs") {
		t.Errorf("got %+v", failure)
	}
}

func TestStagingHosts(t *testing.T) {
	for host, accepted := range map[string]bool{"login1": true, "n1.example.org": true, "localhost": true, "archive": false} {
		plan, failure := (&Node{Name: "a", Host: "n1"}).Plan(order(pbs.Spec{StageOut: []pbs.Staging{{Exec: "a", Host: host, Storage: "b"}}}), alice())
		if accepted && (failure != nil || plan.StageOut[0] != Transfer{Exec: "a", Storage: "/home/alice/b"}) || !accepted && (failure == nil || !strings.Contains(failure.Reason, host)) {
			t.Errorf("%s: got %+v and %+v", host, plan, failure)
		}
	}
}

func TestShellsReadArgumentsAndPathUnchanged(t *testing.T) {
	const folder = "/it's a $dir!x"
	arguments := []pbs.Text{"-c", `printf '<%s>' "$PATH" "$@"`, "name", "", "a b", "it's", `\`, `\\'`, "!x", "$HOME`id`", "two\nlines", "*", "é"}
	want := "<" + folder + ":/usr/bin:/bin>"
	for _, argument := range arguments[3:] {
		want += "<" + string(argument) + ">"
	}
	for _, name := range []string{"sh", "bash", "ksh", "zsh", "tcsh"} {
		shell, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		for _, searched := range []string{"/usr/bin:/bin", folder + ":/usr/bin:/bin"} {
			cmd := exec.Command(shell, "-f")
			cmd.Env, cmd.Stdin = []string{"PATH=" + searched}, strings.NewReader(shellInput(shell, folder, "/bin/sh", arguments))
			if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
				t.Errorf("%s: got %q and %v, want %q", name, got, err, want)
			}
		}
	}
}
