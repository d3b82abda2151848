package mom

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/api"
	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/e2e/programs"
	"github.com/peerbatch/peerbatch/pkg/mom/proc"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// inBothModes runs a test with cgroups, where there are any to be had, and with tracking.
func inBothModes(t *testing.T, prepare func(*rig), test func(r *rig, grouped bool)) {
	t.Parallel()
	for _, mode := range []string{conf.ContainAuto, conf.ContainTracking} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t)
			if r.settings.Containment = mode; prepare != nil {
				prepare(r)
			}
			kind := r.install("first").Condition.Containment
			if mode == conf.ContainAuto && kind == conf.ContainTracking {
				t.Skip("no cgroup is delegated to this test:", r.read("mom/supervisor.log"))
			}
			if grouped := strings.HasPrefix(kind, "cgroup"); grouped != (mode == conf.ContainAuto) {
				t.Fatalf("the containment is %q", kind)
			}
			t.Log("containment:", kind)
			test(r, mode == conf.ContainAuto)
		})
	}
}

// ask orders a run with a chunk of that much of one resource, on this node.
func (r *rig) ask(id pbs.RunID, resource string, amount int64, commands string) api.ToNode {
	order := r.order(api.Control{Run: id}, commands)
	job := order.Start.Job
	job.Spec.Request.Chunks = []pbs.Chunk{{Count: 1, Resources: pbs.Resources{}.With(resource, pbs.Long(amount))}}
	job.Run.Slots = []pbs.Slot{{Node: "node1"}}
	return order
}

func (r *rig) line(name string) string {
	r.Helper()
	r.eventually(name+" has a line", func() bool { return strings.HasSuffix(r.read(name), "\n") })
	return strings.TrimSpace(r.read(name))
}

func (r *rig) stop(id pbs.RunID) {
	r.session.Send(api.ToNode{Control: &api.Control{Run: id, Stop: true}})
}

func (r *rig) ended(id pbs.RunID) {
	r.Helper()
	for r.results[id].Run != id {
		r.receive()
	}
}

// groups lists the node's cgroups.
func (r *rig) groups() (dirs []string) {
	brand, err := proc.BrandOf(r.dir)
	r.must(err)
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, brand.Name()) {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// hold is a command that keeps that many megabytes until the file "go" exists, or just for a moment.
func hold(megabytes int, lasting bool) string {
	reader := "cat >/dev/null"
	if lasting {
		reader = "{ head -c 1 >/dev/null; echo > holding; " + awaitGo + "}"
	}
	return fmt.Sprintf("dd if=/dev/zero bs=%dM count=1 2>/dev/null | %s; ", megabytes, reader)
}

func TestAJobOverItsMemoryIsKilledAndItsNeighbourIsNot(t *testing.T) {
	inBothModes(t, nil, func(r *rig, grouped bool) {
		r.session.Send(r.ask(1, pbs.ResMem, 64<<20, hold(40, true)))
		r.line("holding")
		r.session.Send(r.ask(2, pbs.ResMem, 32<<20, hold(100, true)+"sleep 300"))
		r.session.Send(r.ask(3, pbs.ResVMem, 64<<20, hold(100, true)))
		for id, want := range map[pbs.RunID]struct {
			status          int
			resource, limit string
		}{2: {pbs.ExitOverMem, "mem", "32768kb"}, 3: {pbs.ExitOverVMem, "vmem", "65536kb"}} {
			result, said := r.expect(id, want.status), r.read(fmt.Sprint("job.e", id))
			if result.Reason != "exceeded resource "+want.resource || strings.Count(said, "=>> PBS: job killed: "+want.resource+" ") != 1 || !strings.Contains(said, "exceeded limit "+want.limit) {
				r.Errorf("got %+v, and the job was told %q", result, said)
			}
		}
		if grouped {
			// It is over before any sample, and its script exits with 0.
			r.session.Send(r.ask(4, pbs.ResMem, 16<<20, hold(24, false)))
			if r.expect(4, pbs.ExitOverMem); !strings.Contains(r.read("job.e4"), "exceeded limit 16384kb") {
				r.Errorf("the job was told %q", r.read("job.e4"))
			}
		}
		// Under the race detector the supervisor is larger than the job, so only a sample can show its peak.
		for r.sampled[1].Mem < 40<<20 {
			r.receive()
		}
		r.must(os.WriteFile(r.path("go"), nil, 0o600))
		if mem := r.expect(1, 0).Usage.Mem; mem < 40<<20 || mem > 64<<20 {
			r.Errorf("the neighbour's peak was %d", mem)
		}
	})
}

func TestAGroupThatIsUsedAgainStartsAfresh(t *testing.T) {
	inBothModes(t, nil, func(r *rig, grouped bool) {
		if !grouped {
			r.Skip("tracking has no groups")
		}

		r.session.Send(r.ask(1, pbs.ResMem, 20<<20, hold(10, false)+`sh -c 'ulimit -t 1; while :; do :; done'; true`))
		first := r.expect(1, 0).Usage
		r.start(2, "true")
		second := r.expect(2, 0).Usage
		if first.Mem < 10<<20 || first.CPUTime < pbs.Second/2 || second.Mem > 8<<20 || second.CPUTime > first.CPUTime/2 {
			r.Errorf("the first job used %+v, and the second %+v", first, second)
		}
		r.start(3, hold(40, false))
		if mem := r.expect(3, 0).Usage.Mem; mem < 40<<20 {
			r.Errorf("the third job's peak was %d", mem)
		}
		if len(r.groups()) == 0 {
			r.Error("the node has no group")
		}
		watcher := r.supervisor()
		r.killMom()
		r.eventually("the supervisor exits", func() bool { return !alive(watcher) })
		if left := r.groups(); left != nil {
			r.Errorf("these are left: %v", left)
		}
	})
}

func cpusOf(pid int) (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(pid, &set)
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func TestJobsHaveTheirOwnCPUs(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("this needs two CPUs")
	}
	inBothModes(t, nil, func(r *rig, _ bool) {
		own := cpusOf(0)
		start := func(id pbs.RunID) int {
			r.session.Send(r.ask(id, pbs.ResCPUs, 1, fmt.Sprintf("echo $$ > pid%d; exec sleep 300", id)))
			return r.pid(fmt.Sprint("pid", id))
		}
		isOn := func(pid, cpu int) {
			r.Helper()
			r.eventually(fmt.Sprintf("process %d is on CPU %d", pid, cpu), func() bool { return fmt.Sprint(cpusOf(pid)) == fmt.Sprint([]int{cpu}) })
		}
		first := start(1)
		isOn(first, own[0])
		r.crash(func(uint64, map[string]any) {})
		r.startMom()
		isOn(start(2), own[1])
		r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Suspended: true}})
		isOn(start(3), own[0])
		r.stop(2)
		r.ended(2)
		r.session.Send(api.ToNode{Control: &api.Control{Run: 1}})
		isOn(first, own[1])
	})
}

func TestNoPinningWhereMoreCPUsAreOfferedThanExist(t *testing.T) {
	inBothModes(t, func(r *rig) { r.settings.CPUs = new(runtime.NumCPU() + 1) }, func(r *rig, grouped bool) {
		r.session.Send(r.ask(1, pbs.ResCPUs, 1, "echo $$ > pid; exec sleep 300"))
		pid := r.pid("pid")
		if got := cpusOf(pid); len(got) != runtime.NumCPU() {
			r.Errorf("the job is on %v", got)
		}
		if !grouped || runtime.NumCPU() == 1 {
			return
		}
		r.eventually("the job has a quota of one CPU", func() bool {
			return slices.ContainsFunc(r.groups(), func(dir string) bool {
				quota, _ := exec.Command("/bin/sh", "-c", `cd "$0"; cat cgroup.procs cpu.cfs_quota_us cpu.max`, dir).Output()
				return strings.HasPrefix(string(quota), fmt.Sprintf("%d\n100000", pid))
			})
		})
	})
}

func TestJobsHaveTheirOwnGPUs(t *testing.T) {
	const show = `echo "[${CUDA_VISIBLE_DEVICES-unset}]" $(cat ${PBS_GPUFILE:-/dev/null}) > seen%d; exec sleep 300`
	inBothModes(t, func(r *rig) { r.settings.GPUs = new(3) }, func(r *rig, _ bool) {
		start := func(id pbs.RunID, gpus int64, want string) {
			r.Helper()
			order := r.ask(id, pbs.ResGPUs, gpus, fmt.Sprintf(show, id))
			order.Start.Environment = pbs.Environment{}.With("CUDA_VISIBLE_DEVICES", "7").With("PBS_GPUFILE", "/etc/passwd")
			r.session.Send(order)
			if got := r.line(fmt.Sprint("seen", id)); got != want {
				r.Errorf("run %d saw %q, want %q", id, got, want)
			}
		}
		start(1, 1, "[0] node1-gpu0")
		start(2, 0, "[]")
		r.crash(func(uint64, map[string]any) {})
		r.startMom()
		start(3, 1, "[1] node1-gpu1")
		r.install("second")
		// The server has given run 1 up, and does not wait for its end.
		r.session.Send(api.ToNode{Forget: []pbs.RunID{1}})
		start(4, 2, "[0,2] node1-gpu0 node1-gpu2")
	})
}

func TestAJobCannotOpenAnothersGPU(t *testing.T) {
	const try = "for d in zero full; do (: < /dev/$d) 2>/dev/null && printf '%s ' $d; done > "
	inBothModes(t, func(r *rig) { r.settings.GPUDevices = []string{"/dev/zero", "/dev/full"} }, func(r *rig, grouped bool) {
		if !grouped || os.Getuid() != 0 {
			r.Skip("only root's cgroups can deny a device")
		}
		for id, want := range []string{"zero 0", "full 0", ""} {
			name := fmt.Sprint("opened", id)
			r.session.Send(r.ask(pbs.RunID(id+1), pbs.ResGPUs, int64(min(len(want), 1)), try+name+"; echo $CUDA_VISIBLE_DEVICES >> "+name+"; exec sleep 300"))
			if got := r.line(name); got != want {
				r.Errorf("job %d got %q, want %q", id, got, want)
			}
		}
	})
}

func TestUlimits(t *testing.T) {
	r := newRig(t)
	r.settings.Ulimits = map[string]conf.Amount{"nofile": {Text: "300"}, "core": {Text: "0"}, "stack": {Text: "4mb"}}
	r.startMom()
	r.start(1, "echo $(ulimit -n; ulimit -Hn; ulimit -Hc; ulimit -s) > seen; ulimit -l > locked")
	if r.expect(1, 0); r.line("seen") != "300 300 0 4096" {
		t.Errorf("the limits are %q", r.line("seen"))
	}
	most, err := exec.Command("/bin/sh", "-c", "ulimit -l unlimited 2>/dev/null; ulimit -Hl").Output()
	if r.must(err); r.read("locked") != string(most) {
		t.Errorf("a job may lock %q, and the daemon could allow %q", r.read("locked"), most)
	}
}

// guest runs shell commands in a run, in place of the agent.
func (r *rig) guest(id string, run pbs.RunID, commands string) (problem string) {
	r.Helper()
	r.must(os.WriteFile(r.path("guest.sh"), []byte(commands), 0o600))
	return r.deliver(api.Delivery{ID: id, Run: run, Guest: r.order(api.Control{Run: run}, "").Start, Meeting: "m"})
}

func TestGuestsAndAttachedProcessesShareTheJobsFate(t *testing.T) {
	t.Parallel()
	for name, upset := range map[string]func(*rig){
		"undisturbed": func(*rig) {},
		"upgraded":    func(r *rig) { r.install(fmt.Sprint("after", len(r.read("log")))) },
		"adopted":     func(r *rig) { r.crash(func(uint64, map[string]any) {}); r.startMom() },
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, nil, func(r *rig, grouped bool) { checkJoiners(r, upset, grouped || name != "adopted") })
		})
	}
}

func checkJoiners(r *rig, upset func(*rig), unmarked bool) {
	// Tracking alone loses a daemon that has no marker when its supervisor is killed.
	detach := "setsid"
	if unmarked {
		detach += " env -i"
	}
	const facts = `echo $TMPDIR $PBS_RUN $PWD $PBS_NODEFILE "[$CUDA_VISIBLE_DEVICES]" $(grep -E 'freezer|^0::|memory' /proc/self/cgroup) $(grep Cpus_allowed: /proc/self/status) > `
	r.must(os.WriteFile(r.path("agent"), []byte("#!/bin/sh\n. ./guest.sh\n"), 0o700))
	r.must(exec.Command("cp", r.path("agent"), r.path(api.AgentProgram)).Run())
	r.session.Send(r.ask(1, pbs.ResCPUs, 1, facts+"top; "+awaitGo))
	r.line("top")
	upset(r)
	for range 2 {
		if problem := r.guest("g", 1, facts+`guest; echo >> made; (`+detach+` sh -c 'echo $$ > daemon; exec sleep 300' &); echo $$ > guest.pid; exec env -i sleep 300`); problem != "" {
			r.Fatal(problem)
		}
		r.pid("guest.pid")
	}
	if r.line("guest") != r.line("top") || r.read("made") != "\n" {
		r.Errorf("the job has %q, and its guest %q; made: %q", r.line("top"), r.line("guest"), r.read("made"))
	}
	outsider := exec.Command("/bin/sh", "-c", `sh -c 'echo $$ > child; while :; do sleep 0.01; done'; true`)
	outsider.Dir, outsider.SysProcAttr = r.work, &syscall.SysProcAttr{Setpgid: true}
	r.must(outsider.Start())
	r.Cleanup(func() { _ = syscall.Kill(-outsider.Process.Pid, syscall.SIGKILL); _ = outsider.Wait() })
	pids := []int{r.pid("guest.pid"), r.pid("daemon"), r.pid("child"), outsider.Process.Pid}
	if problem := r.deliver(api.Delivery{ID: "a", Run: 1, Attach: outsider.Process.Pid}); problem != "" {
		r.Fatal(problem)
	}
	upset(r)
	for _, suspended := range []bool{true, false} {
		r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Suspended: suspended}})
		for _, pid := range pids {
			r.eventually(fmt.Sprintf("process %d is stopped: %v", pid, suspended), func() bool { return programs.Stopped(pid) == suspended })
		}
	}
	r.must(os.WriteFile(r.path("go"), nil, 0o600))
	r.ended(1)
	for _, pid := range pids {
		if alive(pid) {
			r.Errorf("process %d of %v outlived the job", pid, pids)
		}
	}
	if problem := r.guest("late", 1, "true"); !strings.Contains(problem, "not running") {
		r.Errorf("a late guest got %q", problem)
	}
}

func TestWhatCannotBeAttached(t *testing.T) {
	r := newRig(t)
	r.startMom()
	r.start(1, "echo $$ > one; exec sleep 300")
	r.start(2, "echo $$ > two; exec sleep 300")
	r.pid("one")
	refused := map[int]string{r.pid("two"): "another job", r.supervisor(): "runs this node", 1 << 30: "no process"}
	if os.Getuid() == 0 {
		stranger := exec.Command("sleep", "300")
		stranger.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1, Gid: 1}}
		r.must(stranger.Start())
		t.Cleanup(func() { _ = stranger.Process.Kill(); _ = stranger.Wait() })
		refused[stranger.Process.Pid] = "does not belong"
	}
	for pid, want := range refused {
		if problem := r.deliver(api.Delivery{ID: strconv.Itoa(pid), Run: 1, Attach: pid}); !strings.Contains(problem, want) {
			t.Errorf("got %q, want %q", problem, want)
		}
	}
}

func TestASuspendedJobDiesOfSIGKILL(t *testing.T) {
	inBothModes(t, nil, func(r *rig, _ bool) {
		r.start(1, "echo $$ > pid; exec sleep 300")
		pid := r.pid("pid")
		r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Suspended: true}})
		r.eventually("the job is stopped", func() bool { return programs.Stopped(pid) })
		r.deliver(api.Delivery{ID: "k", Run: 1, Signal: new(int(syscall.SIGKILL))})
		r.expect(1, 265)
	})
}

func TestASuspendedJobOfALostJournalIsKilled(t *testing.T) {
	inBothModes(t, nil, func(r *rig, _ bool) {
		r.start(1, "echo $$ > pid; exec sleep 300")
		pid := r.pid("pid")
		r.session.Send(api.ToNode{Control: &api.Control{Run: 1, Suspended: true}})
		r.eventually("the job is stopped", func() bool { return programs.Stopped(pid) })
		r.crash(func(uint64, map[string]any) {})
		r.must(os.Remove(r.path("mom/journal")))
		if r.startMom(); alive(pid) {
			r.Error("it lives on")
		}
	})
}
