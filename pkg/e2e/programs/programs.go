// Package programs builds peerbatch for the tests that drive it from outside.
// They must be in a folder directly under pkg.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"testing"
)

// Variable names a folder of programs to test in place of new ones.
const Variable = "PEERBATCH_BIN"

// Main is a TestMain that first sets dir to a folder with the programs. They
// have the race detector if the tests do.
func Main(m *testing.M, dir *string) {
	if *dir = os.Getenv(Variable); *dir != "" {
		os.Exit(m.Run())
	}
	status, err := buildAndRun(m, dir)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func buildAndRun(m *testing.M, dir *string) (status int, err error) {
	if *dir, err = PublicTempDir(); err != nil {
		return 1, err
	}
	defer os.RemoveAll(*dir)
	var settings []string
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		settings = []string{"BUILD_FLAGS=-race", "BUILD_CGO=1"}
	}
	if err := Build(*dir, settings...); err != nil {
		return 1, err
	}
	return m.Run(), nil
}

// Build puts the programs in dir, with those settings of the Makefile.
func Build(dir string, settings ...string) error {
	args := append([]string{"-s", "-C", "../..", "build", "BIN=" + dir}, settings...)
	if output, err := exec.Command("make", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("make build: %w\n%s", err, output)
	}
	return nil
}

// PublicTempDir is a folder that other users can enter, unlike t.TempDir.
func PublicTempDir() (string, error) {
	dir, err := os.MkdirTemp("", "peerbatch-test-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}
