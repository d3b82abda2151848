package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"testing"
)

// binDir holds the programs under test.
var binDir string

// TestMain builds the programs, with the race detector if the tests have it.
// PEERBATCH_BIN names a folder of programs to test instead.
func TestMain(m *testing.M) {
	if binDir = os.Getenv("PEERBATCH_BIN"); binDir != "" {
		os.Exit(m.Run())
	}
	status, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M) (status int, err error) {
	if binDir, err = publicTempDir(); err != nil {
		return 1, err
	}
	defer os.RemoveAll(binDir)
	args := []string{"-s", "-C", "../..", "build", "BIN=" + binDir}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "BUILD_FLAGS=-race", "BUILD_CGO=1")
	}
	if output, err := exec.Command("make", args...).CombinedOutput(); err != nil {
		return 1, fmt.Errorf("make build: %w\n%s", err, output)
	}
	return m.Run(), nil
}

// publicTempDir is a folder that other users can enter, unlike t.TempDir.
func publicTempDir() (string, error) {
	dir, err := os.MkdirTemp("", "peerbatch-test-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
