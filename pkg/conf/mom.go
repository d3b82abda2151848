package conf

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/peerbatch/peerbatch/pkg/pbs"
)

const (
	momFile        = "pbsmom.toml"
	defaultScratch = "/var/tmp"
)

// Hardware is what a node offers, where that is not what it has.
type Hardware struct {
	CPUs *int   `toml:"ncpus" json:"ncpus,omitzero"`
	Mem  string `toml:"mem" json:"mem,omitzero"`
	GPUs *int   `toml:"ngpus" json:"ngpus,omitzero"`
}

// Or fills in what is not set from other settings.
func (h Hardware) Or(other Hardware) Hardware {
	return Hardware{CPUs: cmp.Or(h.CPUs, other.CPUs), Mem: cmp.Or(h.Mem, other.Mem), GPUs: cmp.Or(h.GPUs, other.GPUs)}
}

// Resources has the amounts that are set. A refusal begins with the setting's name.
func (h Hardware) Resources() (resources pbs.Resources, err error) {
	for _, count := range []struct {
		name  string
		value *int
	}{{pbs.ResCPUs, h.CPUs}, {pbs.ResGPUs, h.GPUs}} {
		if count.value == nil {
			continue
		}
		if *count.value < 0 {
			return nil, fmt.Errorf("%s %d: choose 0 or more", count.name, *count.value)
		}
		resources = resources.With(count.name, pbs.Long(int64(*count.value)))
	}
	if h.Mem == "" {
		return resources, nil
	}
	size, err := pbs.ParseValue(pbs.KindSize, h.Mem)
	if err != nil || size.N < 1<<20 {
		return nil, fmt.Errorf("mem %s: write a size of at least 1mb, such as 16gb", h.Mem)
	}
	return resources.With(pbs.ResMem, pbs.InKB(size.N)), nil
}

// Mom is pbsmom.toml.
type Mom struct {
	Servers []string `toml:"servers"`
	Scratch string   `toml:"tmpdir"`
	Hardware
	Site
}

// ReadMom reads the file in a node's folder, and fills in the defaults.
func ReadMom(dir string) (settings Mom, err error) {
	path := filepath.Join(dir, momFile)
	const examples = `servers = ["10.0.0.5"], ncpus = 60, mem = "240gb", ngpus = 4, tmpdir = "/scratch"`
	if err := read(path, &settings, examples+siteExamples, "create a node with pbsmom join"); err != nil {
		return settings, err
	}
	if len(settings.Servers) == 0 {
		return settings, fmt.Errorf(`%s names no server: add a line such as servers = ["10.0.0.5:%s"]`, path, DefaultPort)
	}
	for i, server := range settings.Servers {
		if settings.Servers[i], err = Address(server); err != nil {
			return settings, fmt.Errorf("%s: servers: %w", path, err)
		}
	}
	if settings.Scratch = cmp.Or(settings.Scratch, defaultScratch); !filepath.IsAbs(settings.Scratch) {
		return settings, fmt.Errorf("%s: tmpdir = %q: write a full path", path, settings.Scratch)
	}
	if err := settings.check(); err != nil {
		return settings, fmt.Errorf("%s: %w", path, err)
	}
	if _, err := settings.Resources(); err != nil {
		return settings, fmt.Errorf("%s: %w", path, err)
	}
	return settings, nil
}

// Write puts the file in a node's folder.
func (m Mom) Write(dir string) error {
	return Publish(filepath.Join(dir, momFile), "# Read when pbsmom starts, which it can do under running jobs.\n"+
		setting("Servers to ask. The node learns of later ones by itself.", "servers", m.Servers, true, "")+
		setting("The CPUs to offer. The default is all.", "ncpus", m.CPUs, m.CPUs != nil, "60")+
		setting("The memory to offer. The default is all.", "mem", m.Mem, m.Mem != "", `"240gb"`)+
		setting("The GPUs to offer. The default is all of NVIDIA's.", "ngpus", m.GPUs, m.GPUs != nil, "4")+
		setting("Where each job gets its TMPDIR.", "tmpdir", m.Scratch, m.Scratch != "", `"`+defaultScratch+`"`)+
		m.text())
}
