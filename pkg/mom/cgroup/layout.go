// Package cgroup keeps a node's jobs in control groups of either version.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

const (
	unifiedMount = "/sys/fs/cgroup"
	// daemonLeaf is where the daemons go under version 2, which allows no
	// process in a group whose children have controllers.
	daemonLeaf = "daemons"
)

// Layout has a group's folder for each controller, or "" where that is not to
// be had. Controllers share a folder if they are mounted together.
type Layout struct {
	Unified    bool   `json:"unified,omitzero"`
	Memory     string `json:"memory,omitzero"`
	Accounting string `json:"accounting,omitzero"`
	Freezer    string `json:"freezer,omitzero"`
	CPU        string `json:"cpu,omitzero"`
	CPUSet     string `json:"cpuset,omitzero"`
	Devices    string `json:"devices,omitzero"`
}

func (l Layout) child(name string) Layout {
	for _, dir := range []*string{&l.Memory, &l.Accounting, &l.Freezer, &l.CPU, &l.CPUSet, &l.Devices} {
		if *dir != "" {
			*dir += "/" + name
		}
	}
	return l
}

// dirs has each folder once, and last the freezer's, by which groups are found.
func (l Layout) dirs() []string {
	var dirs []string
	for _, dir := range []string{l.Memory, l.Accounting, l.CPU, l.CPUSet, l.Devices} {
		if dir != "" && dir != l.Freezer && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return append(dirs, l.Freezer)
}

// create is safe to repeat.
func (l Layout) create() error {
	for _, dir := range l.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	if l.Unified || l.CPUSet == "" {
		return nil
	}
	return errors.Join(inherit(l.CPUSet, "cpuset.cpus"), inherit(l.CPUSet, "cpuset.mems"))
}

func inherit(dir, file string) error {
	value, err := cgroups.ReadFile(filepath.Dir(dir), file)
	if err != nil {
		return err
	}
	return cgroups.WriteFile(dir, file, value)
}

// remove takes subgroups along, and fails if any has a process.
func (l Layout) remove() error {
	for _, dir := range l.dirs() {
		if err := cgroups.RemovePath(filepath.Clean(dir)); err != nil {
			return err
		}
	}
	return nil
}

// Own is the group beneath which this process may make others. With delegated,
// a version 2 group is taken to be ours even if it is not marked so.
func Own(delegated bool) (Layout, error) {
	return locate(func(dir string) (Layout, error) { return claimV2(dir, delegated) })
}

func locate(inV2 func(dir string) (Layout, error)) (Layout, error) {
	if !cgroups.IsCgroup2UnifiedMode() {
		return ownV1()
	}
	paths, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return Layout{}, err
	}
	dir := filepath.Join(unifiedMount, paths[""])
	if filepath.Base(dir) == daemonLeaf {
		dir = filepath.Dir(dir)
	}
	return inV2(dir)
}

func ownV1() (Layout, error) {
	own := func(controller string) string {
		dir, err := cgroups.GetOwnCgroupPath(controller)
		if err == nil {
			dir, err = filepath.EvalSymlinks(dir)
		}
		// A thread must be able to come back, too.
		if err != nil || unix.Access(dir, unix.W_OK) != nil || unix.Access(dir+"/tasks", unix.W_OK) != nil {
			return ""
		}
		return dir
	}
	l := Layout{Memory: own("memory"), Accounting: own("cpuacct"), Freezer: own("freezer"), CPU: own("cpu"), CPUSet: own("cpuset")}
	if os.Geteuid() == 0 {
		l.Devices = own("devices")
	}
	if l.Memory == "" || l.Accounting == "" || l.Freezer == "" {
		return Layout{}, errors.New("this user may not write to the memory, cpuacct and freezer controllers")
	}
	return l, nil
}

// claimV2 changes a group's settings only if it is delegated and holds nothing but our daemons.
func claimV2(dir string, delegated bool) (Layout, error) {
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return Layout{}, fmt.Errorf("%s is not delegated to this user: %w", dir, err)
	}
	if !slices.Contains(words(dir, "cgroup.subtree_control"), "memory") {
		switch {
		case !delegated && !isDelegated(dir):
			return Layout{}, fmt.Errorf("%s is not delegated: run pbsmom in a systemd unit with Delegate=yes", dir)
		case !slices.Contains(words(dir, "cgroup.controllers"), "memory"):
			return Layout{}, fmt.Errorf("%s lacks the memory controller", dir)
		}
		if err := vacate(dir); err != nil {
			return Layout{}, err
		}
		if err := enableControllers(dir); err != nil {
			return Layout{}, err
		}
	}
	return layoutV2(dir), nil
}

func layoutV2(dir string) Layout {
	l := Layout{Unified: true, Memory: dir, Accounting: dir, Freezer: dir}
	enabled := words(dir, "cgroup.subtree_control")
	if slices.Contains(enabled, "cpu") {
		l.CPU = dir
	}
	if slices.Contains(enabled, "cpuset") {
		l.CPUSet = dir
	}
	if os.Geteuid() == 0 {
		l.Devices = dir
	}
	return l
}

func words(dir, file string) []string {
	text, _ := cgroups.ReadFile(dir, file) // unreadable is the same as empty
	return strings.Fields(text)
}

// isDelegated is asked of a group that we can write. Root can write all, and
// so goes by systemd's mark wherever systemd is in charge.
func isDelegated(dir string) bool {
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		if size, err := unix.Getxattr(dir, mark, nil); err == nil && size > 0 {
			return true
		}
	}
	return !cgroups.PathExists("/run/systemd/system")
}

// vacate moves the daemons into their leaf.
func vacate(dir string) error {
	pids, err := cgroups.GetPids(dir)
	if err != nil {
		return err
	}
	if at := slices.IndexFunc(pids, isStranger); at >= 0 {
		return fmt.Errorf("%s also holds process %d: give pbsmom a group of its own, as a systemd unit with Delegate=yes has", dir, pids[at])
	}
	leaf := filepath.Join(dir, daemonLeaf)
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	for _, pid := range pids {
		if err := cgroups.WriteCgroupProc(leaf, pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

func isStranger(pid int) bool {
	program, err := os.Readlink("/proc/" + strconv.Itoa(pid) + "/exe")
	if err != nil {
		// A pid of 0 is a process outside our namespace.
		return pid == 0 || cgroups.PathExists("/proc/"+strconv.Itoa(pid))
	}
	own, _ := os.Readlink("/proc/self/exe") // without it only the names count
	name := strings.TrimSuffix(filepath.Base(program), " (deleted)")
	return program != own && !slices.Contains([]string{"pbsmom", "pbsserver", "pbssched"}, name)
}

func enableControllers(dir string) error {
	for _, controller := range words(dir, "cgroup.controllers") {
		if controller != "memory" && controller != "cpu" && controller != "cpuset" {
			continue
		}
		if err := cgroups.WriteFile(dir, "cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	return nil
}
