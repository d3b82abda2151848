package state_test

import (
	"go/build"
	"slices"
	"strings"
	"testing"
)

// The state machine and the planner must give the same result wherever and
// whenever they run.
func TestTheCoreHasNoClockRandomnessOrIO(t *testing.T) {
	forbidden := []string{"time", "os", "net", "io", "syscall", "sync", "log", "math/rand", "crypto/rand"}
	for _, dir := range []string{".", "../sched", "../predict", "../fairshare", "../fuzzy"} {
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range pkg.Imports {
			if slices.ContainsFunc(forbidden, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") }) {
				t.Errorf("package %s imports %s", pkg.Name, path)
			}
		}
	}
}
