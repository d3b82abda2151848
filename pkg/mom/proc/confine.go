package proc

import (
	"os"
	"strconv"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Enrol gives the family a sure list of members, such as a cgroup keeps.
func (f *Family) Enrol(roster func() []int) { f.roster.Store(&roster) }

func (f *Family) enrolled() []int {
	if roster := f.roster.Load(); roster != nil {
		return (*roster)()
	}
	return nil
}

// Descent lists a process and its descendants, parents first, as far as they are that user's.
func Descent(pid int, uid uint32) (pids []int) {
	p, ok := inspect(pid)
	if !ok || !p.belongsTo(uid) {
		return nil
	}
	for _, member := range withDescendants([]process{p}, 0) {
		pids = append(pids, member.pid)
	}
	return pids
}

// Pin moves the threads of a process to those CPUs. One that keeps to some of them already stays as it is.
func Pin(pid int, cpus *unix.CPUSet) {
	threads, _ := os.ReadDir(process{pid: pid}.path("task")) // a process that is gone has none
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		var own unix.CPUSet
		if tid == 0 || unix.SchedGetaffinity(tid, &own) != nil {
			continue
		}
		for i := range own {
			if own[i]&^cpus[i] != 0 {
				_ = unix.SchedSetaffinity(tid, cpus) // a setuid program may be out of reach
				break
			}
		}
	}
}

// Pin moves every member.
func (f *Family) Pin(cpus *unix.CPUSet) {
	for _, p := range f.current() {
		Pin(p.pid, cpus)
	}
}

// Proportional is the memory that the members hold now, with each shared page
// divided among those who share it. It costs a walk of their page tables.
func (f *Family) Proportional() (bytes int64) {
	for _, p := range f.members() {
		entry, err := procfs.NewProc(p.pid)
		if err != nil {
			continue
		}
		if rollup, err := entry.ProcSMapsRollup(); err == nil {
			bytes += int64(rollup.Pss)
		} else {
			bytes += p.resident
		}
	}
	return bytes
}
