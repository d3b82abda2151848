package contain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/conf"
	"github.com/peerbatch/peerbatch/pkg/mom/cgroup"
	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// settingsFile lets the supervisor go by what the mom read at its start,
// whatever has become of pbsmom.toml since.
const settingsFile = "containment.json"

// settings are the configuration, resolved against the hardware.
type settings struct {
	Containment string `json:"containment"`
	// CPUs are those to pin jobs to, if any.
	CPUs []int `json:"cpus,omitzero"`
	// Memory is what the node offers, and Bounded is true if that was configured.
	Memory        int64         `json:"memory"`
	Bounded       bool          `json:"bounded,omitzero"`
	ThrashControl bool          `json:"thrash_control,omitzero"`
	Ulimits       []conf.Ulimit `json:"ulimits,omitzero"`
	// The first OfferedGPUs are given to jobs. They need not be among GPUs.
	OfferedGPUs int   `json:"offered_gpus,omitzero"`
	GPUs        []GPU `json:"gpus,omitzero"`
}

// GPU is one that has a device file.
type GPU struct {
	Device cgroup.Device `json:"device"`
	// UUID is known for NVIDIA's.
	UUID string `json:"uuid,omitzero"`
}

// Publish leaves the settings in the node's folder for its supervisor.
func Publish(dir string, mom conf.Mom, offered pbs.Resources) (err error) {
	s := settings{
		Containment: cmp.Or(mom.Containment, conf.ContainAuto), Memory: offered.N(pbs.ResMem), Bounded: mom.Mem != "",
		ThrashControl: mom.ThrashControl == nil || *mom.ThrashControl, OfferedGPUs: int(offered.N(pbs.ResGPUs)),
	}
	if cpus := ownCPUs(); (mom.Pin == nil || *mom.Pin) && offered.N(pbs.ResCPUs) <= int64(len(cpus)) {
		s.CPUs = cpus
	}
	if s.Ulimits, err = mom.ParsedUlimits(); err != nil {
		return err
	}
	if s.GPUs, err = FindGPUs("/", mom.GPUDevices); err != nil {
		return err
	}
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return publish(filepath.Join(dir, settingsFile), text)
}

// publish spares a file that is right, since a full disk must not stop a node from starting.
func publish(path string, text []byte) error {
	if present, err := os.ReadFile(path); err == nil && slices.Equal(present, text) {
		return nil
	}
	return conf.Publish(path, string(text))
}

func readJSON[Value any](path string) (value Value, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// ownCPUs are those that this process may run on.
func ownCPUs() (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(os.Getpid(), &set) // with none, nothing is pinned
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// FindGPUs lists the declared devices or else, in the order of their numbers,
// NVIDIA's in the /dev beneath root.
func FindGPUs(root string, declared []string) ([]GPU, error) {
	paths := declared
	if declared == nil {
		paths, _ = filepath.Glob(filepath.Join(root, "dev/nvidia[0-9]*")) // the pattern is sound
		slices.SortFunc(paths, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	}
	uuids := nvidiaUUIDs(root)
	var gpus []GPU
	for _, path := range paths {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFCHR {
			if declared == nil {
				continue
			}
			return nil, fmt.Errorf("gpu_devices: %s is not a character device: load its driver, or correct pbsmom.toml", path)
		}
		gpu := GPU{Device: cgroup.Device{Major: unix.Major(stat.Rdev), Minor: unix.Minor(stat.Rdev)}}
		if strings.HasPrefix(filepath.Base(path), "nvidia") {
			gpu.UUID = uuids[gpu.Device.Minor]
		}
		gpus = append(gpus, gpu)
	}
	return gpus, nil
}

// nvidiaUUIDs maps minor numbers to what the driver says.
func nvidiaUUIDs(root string) map[uint32]string {
	uuids := map[uint32]string{}
	files, _ := filepath.Glob(filepath.Join(root, "proc/driver/nvidia/gpus/*/information")) // the pattern is sound
	for _, file := range files {
		text, _ := os.ReadFile(file) // without it the GPU goes by its number
		field := func(name string) string {
			_, rest, _ := strings.Cut(string(text), name+":")
			value, _, _ := strings.Cut(rest, "\n")
			return strings.TrimSpace(value)
		}
		// A GPU that nobody has used yet may show question marks.
		if minor, err := strconv.ParseUint(field("Device Minor"), 10, 32); err == nil && !strings.Contains(field("GPU UUID"), "?") {
			uuids[uint32(minor)] = field("GPU UUID")
		}
	}
	return uuids
}
