package cgroup

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"
)

const (
	// mostResidue is what a job may leave charged to a group that another is to use.
	mostResidue = 4 << 20
	// mostOldPeak bounds the peak that version 2, which cannot reset one, carries over.
	mostOldPeak = 16 << 20
)

// Mark names a group, and has its counters as they stood when the job got it.
type Mark struct {
	Name string        `json:"name"`
	CPU  time.Duration `json:"cpu,omitzero"`
	Peak int64         `json:"peak,omitzero"`
}

// Usage is what the present job has consumed.
type Usage struct {
	CPU time.Duration
	// Peak includes the files that the job has brought into memory. It is 0 if
	// it is not known: before Linux 5.19 under version 2, or if it is no higher than an earlier job's.
	Peak int64
	// Starved is true once the kernel has killed a process for want of memory.
	Starved bool
}

func readNumber(dir, file string) (int64, error) { return fscommon.GetCgroupParamInt(dir, file) }

// Usage reads the counters.
func (g *Group) Usage() (usage Usage, err error) {
	l := g.layout
	peakFile, eventFile := "memory.max_usage_in_bytes", "memory.oom_control"
	if l.Unified {
		peakFile, eventFile = "memory.peak", "memory.events"
		var micros uint64
		micros, err = fscommon.GetValueByKey(l.Accounting, "cpu.stat", "usage_usec")
		usage.CPU = time.Duration(micros) * time.Microsecond
	} else {
		var nanos int64
		nanos, err = readNumber(l.Accounting, "cpuacct.usage")
		usage.CPU = time.Duration(nanos)
	}
	usage.CPU = max(usage.CPU-g.mark.CPU, 0)
	if l.Memory != "" {
		if peak, peakErr := readNumber(l.Memory, peakFile); peakErr == nil && peak > g.mark.Peak {
			usage.Peak = peak
		}
		kills, eventErr := fscommon.GetValueByKey(l.Memory, eventFile, "oom_kill")
		usage.Starved, err = kills > 0, errors.Join(err, eventErr)
	}
	g.worn = g.worn || err != nil || usage.Starved
	return usage, err
}

// renew sets the counters for another job, and reports whether the group is fit for one.
func (g *Group) renew(last Usage) bool {
	g.mark.CPU += last.CPU
	dir := g.layout.Memory
	switch {
	case g.worn || dir == "":
		return !g.worn
	case g.layout.Unified:
		g.mark.Peak = max(g.mark.Peak, last.Peak)
		residue, err := readNumber(dir, "memory.current")
		return err == nil && residue <= mostResidue && g.mark.Peak <= mostOldPeak
	}
	residue, err := readNumber(dir, "memory.usage_in_bytes")
	return err == nil && residue <= mostResidue && cgroups.WriteFile(dir, "memory.max_usage_in_bytes", "0") == nil
}

// Paging is how a group's memory fares. Sizes are in bytes, and counts never fall.
type Paging struct {
	// Files is the part of Resident that can be read again, and Idle the part of that which has not been touched lately.
	Resident, Files, Idle int64
	MajorFaults           int64
	// Refaults counts pages that were read again after the kernel had dropped them.
	Refaults int64
}

// Paging reads the memory statistics.
func (g *Group) Paging() (p Paging, err error) {
	text, err := cgroups.ReadFile(g.layout.Memory, "memory.stat")
	if err != nil {
		return p, err
	}
	countsRefaults := false
	for line := range strings.Lines(text) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, _ := strconv.ParseInt(number, 10, 64) // the kernel writes numbers
		switch name {
		case "inactive_file":
			p.Idle, p.Files = value, p.Files+value
		case "active_file":
			p.Files += value
		case "pgmajfault":
			p.MajorFaults = value
		case "workingset_refault", "workingset_refault_file", "workingset_refault_anon":
			p.Refaults, countsRefaults = p.Refaults+value, true
		}
	}
	if !countsRefaults {
		p.Refaults = p.MajorFaults
	}
	usageFile := "memory.usage_in_bytes"
	if g.layout.Unified {
		usageFile = "memory.current"
	}
	p.Resident, err = readNumber(g.layout.Memory, usageFile)
	return p, err
}

// Grant sets the soft limit: when memory is short, the kernel takes first from groups that hold more than theirs.
func (g *Group) Grant(bytes int64) error {
	g.worn = true
	file := "memory.soft_limit_in_bytes"
	if g.layout.Unified {
		file = "memory.low"
	}
	if err := cgroups.WriteFile(g.layout.Memory, file, strconv.FormatInt(bytes, 10)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Reclaim has the kernel take back what it can of that many bytes, now. It may wait for the disk.
func (g *Group) Reclaim(bytes int64) {
	// Whatever is left goes in the kernel's own time.
	if g.layout.Unified {
		_ = cgroups.WriteFile(g.layout.Memory, "memory.reclaim", strconv.FormatInt(bytes, 10))
	} else {
		_ = cgroups.WriteFile(g.layout.Memory, "memory.force_empty", "1")
	}
}
