// Package proc tracks the processes of jobs without cgroups: it starts and
// reaps them, finds their descendants, signals them and measures them.
package proc

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// tick is the unit of times in /proc/PID/stat, on every architecture that Go supports.
const tick = 10 * time.Millisecond

// Uptime is the time since boot. Unlike Go's monotonic clock it means the same
// in every process, and it is the clock of processes' start times.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

// BootID changes when the machine restarts.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id)), err
}

// process is one reading of /proc/PID/stat. A pid and a start time together
// name a process for the whole of a boot.
type process struct {
	pid, parent, session int
	born, cpu            time.Duration
	resident, virtual    int64
	stopped, dead        bool
}

// inspect fails only for a process that is gone.
func inspect(pid int) (process, bool) {
	entry, err := procfs.NewProc(pid)
	if err != nil {
		return process{}, false
	}
	stat, err := entry.Stat()
	return process{
		pid: pid, parent: stat.PPID, session: stat.Session,
		born:     time.Duration(stat.Starttime) * tick,
		cpu:      time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick,
		resident: int64(stat.ResidentMemory()), virtual: int64(stat.VSize),
		stopped: stat.State == "T" || stat.State == "t",
		// A process whose first thread has ended shows as a zombie too.
		dead: (stat.State == "Z" || stat.State == "X") && stat.NumThreads <= 1,
	}, err == nil
}

func everyProcess() []process {
	entries, _ := procfs.AllProcs() // NewTracker has shown that /proc can be read
	var all []process
	for _, entry := range entries {
		if p, ok := inspect(entry.PID); ok {
			all = append(all, p)
		}
	}
	return all
}

func (p process) path(name string) string { return "/proc/" + strconv.Itoa(p.pid) + "/" + name }

// children lists those of every thread.
func (p process) children() []int {
	threads, _ := os.ReadDir(p.path("task")) // a process that is gone has none
	var pids []int
	for _, thread := range threads {
		list, _ := os.ReadFile(p.path("task/" + thread.Name() + "/children"))
		pids = append(pids, parsePIDs(list)...)
	}
	return pids
}

func parsePIDs(list []byte) []int {
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// badge is what a process shows of where it came from.
type badge struct {
	uid    uint32
	marker string
}

func (p process) badge() badge {
	const unknown = ^uint32(0)
	shown := badge{uid: unknown}
	entry, err := procfs.NewProc(p.pid)
	if err != nil {
		return shown
	}
	if status, err := entry.NewStatus(); err == nil {
		shown.uid = uint32(status.UIDs[0])
	}
	environment, _ := entry.Environ() // unreadable is the same as unmarked
	if at := slices.IndexFunc(environment, func(v string) bool { return strings.HasPrefix(v, MarkerVariable+"=") }); at >= 0 {
		shown.marker = environment[at][len(MarkerVariable)+1:]
	}
	return shown
}

// signal cannot hit a later process with the same pid: the handle is a pidfd,
// and the start time is checked after it was opened.
func (p process) signal(signal syscall.Signal) error {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return err
	}
	defer handle.Release() //nolint:errcheck // never fails on Linux
	if now, ok := inspect(p.pid); !ok || now.born != p.born {
		return nil
	}
	if err := handle.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}
