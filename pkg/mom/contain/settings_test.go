package contain

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/cgroup"
)

func TestNVIDIAsDevicesAreFoundWithTheirUUIDs(t *testing.T) {
	root := t.TempDir()
	driver := filepath.Join(root, "proc/driver/nvidia/gpus")
	for _, err := range []error{
		os.MkdirAll(driver+"/a", 0o700), os.MkdirAll(driver+"/b", 0o700), os.MkdirAll(root+"/dev/nvidia-caps", 0o700),
		os.Symlink("/dev/zero", root+"/dev/nvidia2"), os.Symlink("/dev/full", root+"/dev/nvidia10"), os.Symlink("/dev/null", root+"/dev/nvidiactl"),
		os.WriteFile(driver+"/a/information", []byte("Model: \t X\nGPU UUID: \t GPU-12ab\nDevice Minor: \t 7\n"), 0o600),
		os.WriteFile(driver+"/b/information", []byte("GPU UUID: \t GPU-????\nDevice Minor: \t 5\n"), 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	want := []GPU{{Device: cgroup.Device{Major: 1, Minor: 5}}, {Device: cgroup.Device{Major: 1, Minor: 7}, UUID: "GPU-12ab"}}
	if got, err := FindGPUs(root, nil); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := FindGPUs(root, []string{root}); err == nil {
		t.Error("a folder passed for a GPU")
	}
}

func TestSettingsAreCheckedAndSurviveRewriting(t *testing.T) {
	for line, refusal := range map[string]string{
		`ulimits = { nofile = 4096, stack = "unlimited", core = 0, memlock = "1gb" }`: "",
		"pin = false\ngpu_devices = [\"/dev/a\"]\n[ulimits]\nnproc = 10":              "",
		`containment = "docker"`:             `choose "auto"`,
		`ulimits = { stak = 1 }`:             `no limit "stak"`,
		`ulimits = { stack = 8192 }`:         "with its unit",
		`ulimits = { nofile = "1mb" }`:       "a number above 0",
		`gpu_devices = ["/dev/a", "/dev/a"]`: "once",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/pbsmom.toml", []byte("servers = [\"head\"]\n"+line), 0o600); err != nil {
			t.Fatal(err)
		}
		first, err := conf.ReadMom(dir)
		if refusal != "" {
			if err == nil || !strings.Contains(err.Error(), refusal) {
				t.Errorf("%s: got %v", line, err)
			}
			continue
		}
		writeErr := first.Write(dir)
		if second, readErr := conf.ReadMom(dir); err != nil || writeErr != nil || readErr != nil || len(first.Ulimits) == 0 || !reflect.DeepEqual(first, second) {
			t.Errorf("%s: got %+v and then %+v; %v, %v, %v", line, first, second, err, writeErr, readErr)
		}
	}
}

func TestHowAJobsGPUsAreNamed(t *testing.T) {
	for _, each := range []struct {
		fenced, severalNodes bool
		want                 string
	}{{false, false, "GPU-b"}, {false, true, "GPU-b"}, {true, false, "GPU-b"}, {true, true, "0"}} {
		n := &Node{fenced: each.fenced, settings: settings{GPUs: []GPU{{UUID: "GPU-a"}, {UUID: "GPU-b"}}}}
		if got := n.describeGPUs([]int{1}, each.severalNodes)[0].Name; got != each.want {
			t.Errorf("%+v: got %q", each, got)
		}
	}
}
