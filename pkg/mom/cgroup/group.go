package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/cgroups"
	_ "github.com/opencontainers/cgroups/devices" // provides cgroups.DevicesSetV2
	devices "github.com/opencontainers/cgroups/devices/config"
	"golang.org/x/sys/unix"
)

// quotaPeriod is the kernel's default, in microseconds.
const quotaPeriod = 100_000

// Device is a character device.
type Device struct {
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// Shape is what a group allows. Zero values limit nothing, and nor does a
// value whose controller is missing.
type Shape struct {
	Memory int64
	// CPUs is a quota of time, and Pinned are the only CPUs to run on.
	CPUs   int
	Pinned []int
	// Denied is fixed when the group is made.
	Denied []Device
}

// Group holds one job. Only Members and Reclaim may be called concurrently with other methods.
type Group struct {
	tree   *Tree
	layout Layout
	mark   Mark
	shape  Shape
	// worn is true of a group that is not fit for another job.
	worn bool
}

// Mark is what Adopt needs.
func (g *Group) Mark() Mark { return g.mark }

// Assume tells an adopted group the shape that it has.
func (g *Group) Assume(shape Shape) { g.shape = shape }

func orNone(value int64, none string) string {
	if value <= 0 {
		return none
	}
	return strconv.FormatInt(value, 10)
}

// Reshape writes only what differs.
func (g *Group) Reshape(shape Shape) (err error) {
	if shape.Memory != g.shape.Memory && g.layout.Memory != "" {
		err = g.limitMemory(shape.Memory)
	}
	if shape.CPUs != g.shape.CPUs && g.layout.CPU != "" {
		err = errors.Join(err, g.limitCPU(shape.CPUs))
	}
	if !slices.Equal(shape.Pinned, g.shape.Pinned) && g.layout.CPUSet != "" {
		err = errors.Join(err, g.pin(shape.Pinned))
	}
	g.shape, g.worn = shape, g.worn || err != nil
	return err
}

// limitMemory covers swap, where the kernel counts that, so that a job over its limit does not just crawl.
func (g *Group) limitMemory(bytes int64) error {
	dir := g.layout.Memory
	optional := func(file, value string) error {
		if err := cgroups.WriteFile(dir, file, value); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	if g.layout.Unified {
		swap := "max"
		if bytes > 0 {
			swap = "0"
		}
		return errors.Join(cgroups.WriteFile(dir, "memory.max", orNone(bytes, "max")), optional("memory.swap.max", swap))
	}
	// The limit with swap may never be the lower one.
	const withSwap = "memory.memsw.limit_in_bytes"
	limit := orNone(bytes, "-1")
	return errors.Join(optional(withSwap, "-1"), cgroups.WriteFile(dir, "memory.limit_in_bytes", limit), optional(withSwap, limit))
}

func (g *Group) limitCPU(cpus int) error {
	quota := int64(cpus) * quotaPeriod
	if g.layout.Unified {
		return cgroups.WriteFile(g.layout.CPU, "cpu.max", orNone(quota, "max"))
	}
	err := cgroups.WriteFile(g.layout.CPU, "cpu.cfs_quota_us", orNone(quota, "-1"))
	switch {
	case errors.Is(err, unix.EINVAL):
		// A group above has a lower quota, which holds for this one too.
		return cgroups.WriteFile(g.layout.CPU, "cpu.cfs_quota_us", "-1")
	case errors.Is(err, os.ErrNotExist):
		return nil // the kernel has no quotas
	}
	return err
}

func (g *Group) pin(cpus []int) error {
	if len(cpus) == 0 && !g.layout.Unified {
		return inherit(g.layout.CPUSet, "cpuset.cpus")
	}
	var list []string
	for _, cpu := range cpus {
		list = append(list, strconv.Itoa(cpu))
	}
	if len(cpus) == 0 {
		// A group with processes cannot go back to an empty list.
		list = words(filepath.Dir(g.layout.CPUSet), "cpuset.cpus.effective")
	}
	return cgroups.WriteFile(g.layout.CPUSet, "cpuset.cpus", strings.Join(list, ",")+"\n")
}

func (g *Group) deny(denied []Device) (err error) {
	if len(denied) == 0 {
		return nil
	}
	rules := []*devices.Rule{{Type: devices.WildcardDevice, Major: devices.Wildcard, Minor: devices.Wildcard, Permissions: "rwm", Allow: true}}
	for _, device := range denied {
		rules = append(rules, &devices.Rule{Type: devices.CharDevice, Major: int64(device.Major), Minor: int64(device.Minor), Permissions: "rwm"})
	}
	if g.layout.Unified {
		return cgroups.DevicesSetV2(g.layout.Devices, &cgroups.Resources{Devices: rules})
	}
	// What a group above denies cannot be allowed here, so only the denials are written.
	for _, rule := range rules[1:] {
		err = errors.Join(err, cgroups.WriteFile(g.layout.Devices, "devices.deny", rule.CgroupString()))
	}
	return err
}

// CanDeny reports whether the kernel lets us keep a device from a group.
func (t *Tree) CanDeny(device Device) error {
	if t.layout.Devices == "" {
		return errors.New("that takes root, and under version 1 the devices controller")
	}
	g, err := t.Take(Shape{Denied: []Device{device}})
	if err != nil {
		return err
	}
	return g.Remove()
}

// ErrStranded means that the calling thread is still in a job's group, and must end.
var ErrStranded = errors.New("cannot leave a job's control group")

// Bear has the child of fork born in the group. The caller must be locked to a
// thread other than the main one, and the group must not be frozen.
//
// Moving a process takes a lock of the whole system and waits for an RCU grace
// period. A thread that moves itself is spared both. It cannot be the victim of
// the group's memory limit, since the kernel looks only at main threads.
// Controllers that the job can do without are skipped; repinnable says that it
// may be given CPUs later. The quota waits for Throttle.
func (g *Group) Bear(attr *syscall.SysProcAttr, repinnable bool, fork func()) (err error) {
	if g.layout.Unified {
		fd, err := unix.Open(g.layout.Freezer, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: g.layout.Freezer, Err: err}
		}
		defer unix.Close(fd)
		attr.UseCgroupFD, attr.CgroupFD = true, fd
		fork()
		return nil
	}
	needed := g.layout
	if !repinnable {
		needed.CPUSet = ""
	}
	needed.CPU = ""
	if len(g.shape.Denied) == 0 {
		needed.Devices = ""
	}
	const thisThread = "0"
	for _, dir := range needed.dirs() {
		if err := cgroups.WriteFile(dir, "tasks", thisThread); err != nil {
			return err
		}
		defer func() {
			if _, homeErr := g.tree.home[filepath.Dir(dir)].WriteString(thisThread); homeErr != nil {
				err = fmt.Errorf("%w: %w", ErrStranded, homeErr)
			}
		}()
	}
	fork()
	return nil
}

// Throttle puts the job under its quota, if it has one. Under version 1 entering
// the cpu controller costs as much as all the others, which short jobs are spared.
func (g *Group) Throttle() error {
	l := g.layout
	if g.shape.CPUs == 0 || l.CPU == "" || l.CPU == l.Accounting {
		return nil
	}
	// The children of those inside are born inside, so soon there is nobody to move.
	inside, err := cgroups.GetPids(l.CPU)
	for _, pid := range g.Members() {
		if err == nil && !slices.Contains(inside, pid) {
			if err = cgroups.WriteCgroupProc(l.CPU, pid); errors.Is(err, unix.ESRCH) {
				err = nil
			}
		}
	}
	return err
}

// Add moves a process in, which is slow. One that has ended is no error.
func (g *Group) Add(pid int) error {
	for _, dir := range g.layout.dirs() {
		if err := cgroups.WriteCgroupProc(dir, pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// Members lists the living processes.
func (g *Group) Members() []int {
	pids, _ := cgroups.GetPids(g.layout.Freezer) // a group that is gone has none
	return slices.DeleteFunc(pids, func(pid int) bool { return pid == 0 || pid == self })
}

var self = os.Getpid()

// Freeze stops or continues every process, unnoticed by them. Under version 1
// a frozen process does not even die of SIGKILL.
func (g *Group) Freeze(frozen bool) error {
	file, stop, run := "freezer.state", "FROZEN", "THAWED"
	if g.layout.Unified {
		file, stop, run = "cgroup.freeze", "1", "0"
	}
	if frozen {
		g.worn = true
		return cgroups.WriteFile(g.layout.Freezer, file, stop)
	}
	return cgroups.WriteFile(g.layout.Freezer, file, run)
}

// Kill ends every process, and reports whether all went within the patience.
func (g *Group) Kill(patience time.Duration) bool {
	for deadline := time.Now().Add(patience); len(g.Members()) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		// Frozen, none can fork, or end and leave its pid to a stranger.
		_ = g.Freeze(true)
		for _, pid := range g.Members() {
			_ = unix.Kill(pid, unix.SIGKILL) // survivors are noticed by the loop
		}
		_ = g.Freeze(false)
	}
	return true
}

// Remove fails if the group has a process.
func (g *Group) Remove() error { return g.layout.remove() }
