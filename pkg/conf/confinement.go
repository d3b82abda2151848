package conf

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

// The values of the containment setting.
const (
	ContainAuto = "auto"
	// ContainDelegated is ContainAuto with the word that the daemon's cgroup is its own.
	ContainDelegated = "delegated"
	ContainTracking  = "tracking"
)

// Confinement is how a node keeps its jobs apart.
type Confinement struct {
	Containment   string            `toml:"containment" json:"containment,omitzero"`
	Pin           *bool             `toml:"pin" json:"pin,omitzero"`
	ThrashControl *bool             `toml:"thrash_control" json:"thrash_control,omitzero"`
	GPUDevices    []string          `toml:"gpu_devices" json:"gpu_devices,omitzero"`
	Ulimits       map[string]Amount `toml:"ulimits" json:"ulimits,omitzero"`
}

// Amount is a number, a size or "unlimited", as it was written.
type Amount struct{ Text string }

// UnmarshalText lets a number go without quotes.
func (a *Amount) UnmarshalText(text []byte) error {
	a.Text = string(text)
	return nil
}

// MarshalText undoes UnmarshalText.
func (a Amount) MarshalText() ([]byte, error) { return []byte(a.Text), nil }

// Ulimit is the soft and hard limit of each process of a job on one resource.
type Ulimit struct {
	Name     string `json:"name"`
	Resource int    `json:"resource"`
	Value    uint64 `json:"value"`
}

// ulimits has the names of limits.conf.
var ulimits = map[string]struct {
	resource int
	isSize   bool
}{
	"as": {unix.RLIMIT_AS, true}, "core": {unix.RLIMIT_CORE, true}, "data": {unix.RLIMIT_DATA, true},
	"fsize": {unix.RLIMIT_FSIZE, true}, "memlock": {unix.RLIMIT_MEMLOCK, true}, "stack": {unix.RLIMIT_STACK, true},
	"nofile": {unix.RLIMIT_NOFILE, false}, "nproc": {unix.RLIMIT_NPROC, false},
}

// ParsedUlimits are the configured ones.
func (c Confinement) ParsedUlimits() (limits []Ulimit, err error) {
	for _, name := range slices.Sorted(maps.Keys(c.Ulimits)) {
		kind, known := ulimits[name]
		if !known {
			return nil, fmt.Errorf("ulimits: there is no limit %q: choose among %s", name, strings.Join(slices.Sorted(maps.Keys(ulimits)), ", "))
		}
		text := c.Ulimits[name].Text
		limit := Ulimit{Name: name, Resource: kind.resource}
		number, numberErr := strconv.ParseUint(text, 10, 63)
		switch size, sizeErr := pbs.ParseValue(pbs.KindSize, text); {
		case text == "unlimited":
			limit.Value = math.MaxUint64
		case !kind.isSize && (numberErr != nil || number == 0):
			return nil, fmt.Errorf(`ulimits: %s = %q: write a number above 0, or "unlimited"`, name, text)
		case !kind.isSize:
			limit.Value = number
		case sizeErr != nil || size.N < 0 || number > 0:
			// ulimit counts in kb, and PBS in bytes, so a bare number is likely a mistake.
			return nil, fmt.Errorf(`ulimits: %s = %q: write a size with its unit, such as "64mb", or "unlimited"`, name, text)
		default:
			limit.Value = uint64(size.N)
		}
		limits = append(limits, limit)
	}
	return limits, nil
}

func (c Confinement) checkConfinement() error {
	if !slices.Contains([]string{"", ContainAuto, ContainDelegated, ContainTracking}, c.Containment) {
		return fmt.Errorf("containment = %q: choose %q, %q or %q", c.Containment, ContainAuto, ContainDelegated, ContainTracking)
	}
	for i, path := range c.GPUDevices {
		if !filepath.IsAbs(path) || slices.Contains(c.GPUDevices[:i], path) {
			return fmt.Errorf("gpu_devices: %q: write the full path of each device, once", path)
		}
	}
	_, err := c.ParsedUlimits()
	return err
}

func (c Confinement) confinementText() string {
	// An inline table, so that it takes in no setting that is added below it.
	limits := `# ulimits = { stack = "unlimited", nofile = 65536 }`
	if len(c.Ulimits) > 0 {
		var entries []string
		for _, name := range slices.Sorted(maps.Keys(c.Ulimits)) {
			entries = append(entries, fmt.Sprintf("%s = %q", name, c.Ulimits[name].Text))
		}
		limits = "ulimits = { " + strings.Join(entries, ", ") + " }"
	}
	return setting(`How jobs are confined. The default is cgroups if possible; "tracking" does without.`, "containment", c.Containment, c.Containment != "", `"`+ContainAuto+`"`) +
		setting("Whether each job gets CPUs of its own. Turn it off if nodes share a machine.", "pin", c.Pin, c.Pin != nil, "true") +
		setting("Whether jobs are suspended while the node thrashes.", "thrash_control", c.ThrashControl, c.ThrashControl != nil, "true") +
		setting("The GPUs' device files. The default is NVIDIA's.", "gpu_devices", c.GPUDevices, c.GPUDevices != nil, `["/dev/nvidia0", "/dev/nvidia1"]`) +
		"\n# Limits of each process of a job. The default is the daemon's own, and unlimited memlock.\n" + limits + "\n"
}
