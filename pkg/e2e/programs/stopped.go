package programs

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// Stopped reports whether a process is stopped by a signal, or frozen in a cgroup of either version.
func Stopped(pid int) bool {
	has := func(path, text string) bool {
		content, _ := os.ReadFile(path) // what is not there is not stopped
		return strings.Contains(string(content), text)
	}
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(groups)) {
		if _, group, ok := strings.Cut(strings.TrimSpace(line), ":freezer:"); ok && has("/sys/fs/cgroup/freezer"+group+"/freezer.state", "FROZEN") {
			return true
		}
		if group, ok := strings.CutPrefix(strings.TrimSpace(line), "0::"); ok && has("/sys/fs/cgroup"+group+"/cgroup.events", "frozen 1") {
			return true
		}
	}
	return has(fmt.Sprintf("/proc/%d/stat", pid), ") T ")
}

// Kill sends SIGKILL, and thaws the process's group, since one that the freezer
// of cgroup v1 holds would not die of it.
func Kill(pid int) {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	for line := range strings.Lines(string(groups)) {
		if _, group, ok := strings.Cut(strings.TrimSpace(line), ":freezer:"); ok && strings.Contains(group, "/peerbatch-") {
			_ = os.WriteFile("/sys/fs/cgroup/freezer"+group+"/freezer.state", []byte("THAWED"), 0) // the group may be gone
		}
	}
}
