package proc

import (
	"bufio"
	"os"
	"os/exec"
	"testing"
)

func TestTheSamePathInAContainerIsAnotherFolder(t *testing.T) {
	dir := t.TempDir()
	brand, err := BrandOf(dir)
	if err != nil {
		t.Fatal(err)
	}
	for setUp, want := range map[string]bool{"true": true, `mount -t tmpfs none "$0"`: false} {
		cmd := exec.Command("unshare", "--mount", "sh", "-c", setUp+" && echo ready && read end", dir)
		cmd.Env = append(os.Environ(), MarkerVariable+"="+brand.Marker("run"))
		input, _ := cmd.StdinPipe()
		output, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Skip(err)
		}
		t.Cleanup(func() { _, _ = input.Close(), cmd.Wait() })
		if !bufio.NewScanner(output).Scan() {
			t.Skip("this user cannot mount")
		}
		if got := brand.isOn(process{pid: cmd.Process.Pid}); got != want {
			t.Errorf("after %s: got %v", setUp, got)
		}
	}
}
