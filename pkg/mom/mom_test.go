package mom

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const awaitGo = "while [ ! -e go ]; do sleep 0.02; done; "

func TestResultsOutlastBothDaemonsUntilForgotten(t *testing.T) {
	r := newRig(t)
	r.settings.CPUs, r.settings.Mem = new(3), "1gb"
	first := r.startMom()
	if mem, _ := first.Resources.Get(pbs.ResMem); first.Resources.N(pbs.ResCPUs) != 3 || mem.Text != "1048576kb" {
		t.Errorf("got %+v", first)
	}
	r.start(1, "echo $$ >> pid; "+awaitGo+"exit 7")
	pid, watcher := r.pid("pid"), r.supervisor()
	r.session.Send(api.ToNode{Shutdown: true})
	r.must(r.mom.Wait())
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	r.eventually("the idle supervisor exits", func() bool { return !alive(watcher) })

	if again := r.startMom(); again.Journal != first.Journal || !slices.Equal(runIDs(again), []pbs.RunID{1}) {
		t.Errorf("got %+v after %+v", again, first)
	}
	r.start(1, "echo again >> pid")
	if got := r.expect(1, 7); got.Usage.Session != pid {
		t.Errorf("got %+v, want session %d", got, pid)
	}
	r.session.Send(api.ToNode{Forget: []pbs.RunID{1}})
	r.start(2, "true")
	r.expect(2, 0)
	r.session.Close()
	if last := r.hello(); !slices.Equal(runIDs(last), []pbs.RunID{2}) || strings.Contains(r.read("pid"), "again") {
		t.Errorf("got %+v, and the job wrote %q", last, r.read("pid"))
	}
	r.expect(2, 0)
}

func TestOrdersBeforeTheStart(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.session.Send(r.order(api.Control{Run: 1, Stop: true}, "echo 1 >> ran"))
	r.session.Send(r.order(api.Control{Run: 2, Suspended: true}, "echo 2 >> ran"))
	r.start(3, "echo 3 >> ran")
	stranger := r.order(api.Control{Run: 4}, "echo 4 >> ran")
	stranger.Start.Job.Spec.Owner = "no-such-user"
	r.session.Send(stranger)
	r.expect(1, 271)
	r.expect(3, 0)
	if reason := r.expect(4, pbs.ExitBadUser).Reason; !strings.Contains(reason, "no-such-user") {
		t.Errorf("the reason is %q", reason)
	}
	r.session.Send(api.ToNode{Control: &api.Control{Run: 2}})
	if r.expect(2, 0); r.read("ran") != "3\n2\n" {
		t.Errorf("these ran: %q", r.read("ran"))
	}
}

func TestARepeatedDeliveryIsMadeOnce(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.start(1, "exec sleep 300")
	note := api.Delivery{ID: "a", Run: 1, Message: &pbs.MessageAction{Text: "hello"}}
	kill := api.Delivery{ID: "b", Run: 1, Signal: new(int(syscall.SIGHUP))}
	problems := r.deliver(note) + r.deliver(note) + r.deliver(kill)
	r.expect(1, 257)
	if problems += r.deliver(kill); problems != "" || r.read("job.e1") != "hello\n" {
		t.Errorf("got problems %q and output %q", problems, r.read("job.e1"))
	}
	if kill.ID = "c"; r.deliver(kill) == "" {
		t.Error("a new signal to an ended run succeeded")
	}
}

func TestSupersededAndAbandonedRunsAreKilled(t *testing.T) {
	r := newRig(t)
	r.startMom()
	for id, name := range map[pbs.RunID]string{1: "superseded", 2: "abandoned"} {
		r.session.Send(r.order(api.Control{Run: id, KillDelay: pbs.Hour}, "trap '' TERM; echo $$ > "+name+"; exec sleep 300"))
	}
	superseded, abandoned, watcher := r.pid("superseded"), r.pid("abandoned"), r.supervisor()
	r.session.Send(api.ToNode{Forget: []pbs.RunID{1}})
	r.eventually("the superseded run is dead", func() bool { return !alive(superseded) })
	if !alive(abandoned) {
		t.Error("the other run died too")
	}
	r.eventually("the folder is removed", func() bool { return os.RemoveAll(r.dir) == nil })
	r.eventually("all has ended", func() bool { return !alive(abandoned) && !alive(watcher) && !alive(r.mom.Process.Pid) })
}

func TestSuspensionCatchesAForkingJob(t *testing.T) {
	r := newRig(t)
	r.startMom()
	// Each process starts the next and exits.
	r.must(os.WriteFile(r.path("hop"), []byte("echo $$ > pid~; mv pid~ pid; sh hop &\n"), 0o600))
	r.start(1, "sh hop; exec sleep 300")
	r.pid("pid")
	r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Suspended: true}})
	var last string
	still := 0
	r.eventually("the chain stands still", func() bool {
		if still++; r.read("pid") != last {
			last, still = r.read("pid"), 0
		}
		return still > 30
	})
	r.session.Send(api.ToNode{Control: &api.Control{Run: 1}})
	r.eventually("the chain goes on", func() bool { return r.read("pid") != last })
	r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Stop: true}})
	r.expect(1, 271)
}

func TestRecoveryFromEachMomentOfAStart(t *testing.T) {
	r := newRig(t)
	r.startMom()
	const unrecorded, unstarted, reused, rebooted = 1, 2, 3, 4
	r.start(unrecorded, `exec env -i /bin/sh -c 'echo $$ > pid; exec sleep 300'`)
	r.session.Send(r.order(api.Control{Run: unstarted, Suspended: true}, "true"))
	r.start(reused, "echo $$ > reused; "+awaitGo)
	r.start(rebooted, "echo $$ > rebooted; "+awaitGo)
	pid, ended := r.pid("pid"), []int{r.pid("reused"), r.pid("rebooted")}
	// Processes of one tick of the clock cannot be told apart, but then no pid is reused so soon.
	r.start(5, "sleep 0.1")
	r.expect(5, 0)
	bystander := exec.Command("sleep", "300")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	r.must(bystander.Start())
	t.Cleanup(func() { _, _ = bystander.Process.Kill(), bystander.Wait() })

	r.crash(func(id uint64, record map[string]any) {
		switch origin, _ := record["origin"].(map[string]any); id {
		case unrecorded:
			delete(origin, "pid")
			delete(origin, "before")
		case reused:
			origin["pid"] = bystander.Process.Pid
		case rebooted:
			record["boot"] = "earlier"
		}
	})
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	r.eventually("two jobs have ended", func() bool { return !slices.ContainsFunc(ended, alive) })
	if runs := runIDs(r.startMom()); slices.Contains(runs, unstarted) || len(runs) != 4 {
		t.Errorf("the node lists %v", runs)
	}
	if r.expect(reused, pbs.ExitLost).Rebooted || !r.expect(rebooted, pbs.ExitLost).Rebooted {
		t.Errorf("got %+v", r.results)
	}
	if !alive(pid) {
		t.Error("the survivor was killed")
	}
	r.session.Send(api.ToNode{Control: &api.Control{Run: unrecorded, Walltime: 1}})
	if r.expect(unrecorded, pbs.ExitOverTime); alive(pid) || !alive(bystander.Process.Pid) {
		t.Errorf("the survivor lives: %v; the bystander lives: %v", alive(pid), alive(bystander.Process.Pid))
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	r.startMom()
	servers := r.settings.Servers
	for want, settings := range map[string]conf.Mom{
		"another pbsmom is using":      {Servers: servers},
		"pbsmom.toml: mem lots: write": {Servers: servers, Hardware: conf.Hardware{Mem: "lots"}},
		"ncpus -1: choose":             {Servers: servers, Hardware: conf.Hardware{CPUs: new(-1)}},
		"/no/such, which is not":       {Servers: servers, Scratch: "/no/such"},
		"names no server":              {},
	} {
		r.settings = settings
		if output, err := r.command().CombinedOutput(); err == nil || !strings.Contains(string(output), want) {
			t.Errorf("got %q and %v, want %q", output, err, want)
		}
	}
}
