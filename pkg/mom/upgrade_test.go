package mom

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/mom/supervisor"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// install restarts the mom from a copy of its program.
func (r *rig) install(name string) *api.Hello {
	r.Helper()
	r.program = r.path(name)
	r.must(exec.Command("cp", os.Args[0], r.program).Run())
	r.killMom()
	return r.startMom()
}

func (r *rig) isUpgraded() bool {
	program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", r.supervisor()))
	return program == r.program
}

func TestUpgradeUnderRunningJobs(t *testing.T) {
	r := newRig(t)
	first := r.startMom()
	const exits, limited, graced, unstarted, ended, later = 1, 2, 3, 4, 5, 6
	const inheritance = "{ ulimit -n; ls /proc/self/fd; grep ^Sig[IB] /proc/self/status; env | grep -c HANDOVER; } > "
	// Its CPU time is all in an orphan that is reaped before the upgrade.
	r.start(exits, `(sh -c 'ulimit -t 2; echo $$ > burner; while :; do :; done' &); (setsid env -i sh -c 'echo $$ > daemon; exec sleep 300' &); `+awaitGo+"exit 7")
	burner, daemon := r.pid("burner"), r.pid("daemon")
	r.eventually("the orphan has ended", func() bool { return !alive(burner) })
	r.session.Send(r.order(api.Control{Run: graced, KillDelay: pbs.Hour}, `sh -c 'trap "" TERM; echo $$ > graced; `+awaitGo+`echo saved > state'; true`))
	r.pid("graced")
	r.session.Send(api.ToNode{Control: &api.Control{Run: graced, KillDelay: pbs.Hour, Stop: true}})
	r.session.Send(r.order(api.Control{Run: unstarted, Suspended: true}, "true"))
	r.start(ended, inheritance+"before; exit 5")
	r.expect(ended, 5)
	r.session.Send(r.order(api.Control{Run: limited, Walltime: 3 * pbs.Second}, "echo $$ > limited; exec sleep 300"))
	r.pid("limited")
	watcher := r.supervisor()
	r.must(os.Remove(r.path("mom/journal")))

	for _, name := range []string{"second", "third"} {
		hello := r.install(name)
		if !r.isUpgraded() || r.supervisor() != watcher || hello.Journal != first.Journal || !slices.Equal(runIDs(hello), []pbs.RunID{exits, limited, graced, ended}) {
			t.Fatalf("upgraded: %v; the pid was %d and is %d; got %+v after %+v", r.isUpgraded(), watcher, r.supervisor(), hello, first)
		}
	}
	r.expect(ended, 5)
	r.expect(limited, pbs.ExitOverTime)
	if !alive(daemon) {
		t.Error("a job's daemon was killed")
	}
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	if usage := r.expect(exits, 7).Usage; usage.CPUTime < pbs.Second || usage.Walltime < 3*pbs.Second || alive(daemon) {
		t.Errorf("got %+v; the daemon lives: %v", usage, alive(daemon))
	}
	if r.expect(graced, 271); r.read("state") != "saved\n" {
		t.Error("the handler's time was cut short")
	}
	r.start(later, inheritance+"after; true")
	if r.expect(later, 0); r.read("after") != r.read("before") {
		t.Errorf("jobs inherited %q, and now %q", r.read("before"), r.read("after"))
	}
}

func TestUpgradeKeepsAdoptedJobs(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.start(1, "echo $$ > pid; exec sleep 300")
	pid := r.pid("pid")
	r.crash(func(uint64, map[string]any) {})
	r.startMom()
	if r.install("second"); !r.isUpgraded() || !alive(pid) {
		t.Fatalf("upgraded: %v; the job lives: %v", r.isUpgraded(), alive(pid))
	}
	r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Walltime: 1}})
	if r.expect(1, pbs.ExitOverTime); alive(pid) {
		t.Error("the job outlived its walltime")
	}
}

func TestUpgradeWaitsForAHungLaunch(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.must(syscall.Mkfifo(r.path("job.o1"), 0o600))
	r.start(1, "exit 3")
	r.start(2, awaitGo+"exit 4")
	r.start(3, "true")
	r.expect(3, 0)
	if r.install("second"); r.isUpgraded() || !strings.Contains(r.read("log"), "still being started") {
		t.Fatalf("upgraded: %v; the mom says %s", r.isUpgraded(), r.read("log"))
	}
	r.read("job.o1")
	r.expect(1, 3)
	r.session.Close()
	if r.hello(); !r.isUpgraded() {
		t.Error("the next attachment did not upgrade")
	}
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	r.expect(2, 4)
}

func TestAFailedUpgradeLosesNothing(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.start(1, "echo $$ > pid; "+awaitGo+"exit 7")
	r.pid("pid")
	watcher := r.supervisor()
	limits := func() string {
		content, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", watcher))
		r.must(err)
		return string(content)
	}
	before := limits()
	r.killMom()
	r.must(os.WriteFile(r.path("broken"), []byte("no program"), 0o700))
	if err := supervisor.Upgrade(t.Context(), r.dir, r.path("broken")); err == nil || !strings.Contains(err.Error(), "cannot execute") {
		t.Errorf("got %v", err)
	}
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	r.startMom()
	if r.expect(1, 7); r.supervisor() != watcher || limits() != before {
		t.Errorf("the supervisor was %d and is %d; its limits were %s and are %s", watcher, r.supervisor(), before, limits())
	}
}
