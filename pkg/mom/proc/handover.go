package proc

import (
	"maps"
	"slices"
	"syscall"
	"time"
)

// Lineage is what a Tracker knows of a family. It lets the tracking go on
// after an exec, which keeps this process's children but not its memory.
type Lineage struct {
	Origin    Origin                `json:"origin"`
	Adopted   bool                  `json:"adopted,omitzero"`
	Hosting   bool                  `json:"hosting,omitzero"`
	Attached  bool                  `json:"attached,omitzero"`
	Session   int                   `json:"session,omitzero"`
	Children  []int                 `json:"children,omitzero"`
	Seen      map[int]time.Duration `json:"seen,omitzero"`
	Status    *syscall.WaitStatus   `json:"status,omitzero"`
	ReapedCPU time.Duration         `json:"reaped_cpu,omitzero"`
	Usage     Usage                 `json:"usage,omitzero"`
}

// HandOver reaps nothing while exec runs, so each child's status is either in
// the lineages or still with the kernel. No call of Start may be under way.
func (t *Tracker) HandOver(exec func([]Lineage) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var lineages []Lineage
	for f := range t.families {
		lineages = append(lineages, Lineage{
			Origin: f.origin, Adopted: f.adopted, Session: f.session, Children: slices.Collect(maps.Keys(f.children)),
			Seen: f.seen, Status: f.status, ReapedCPU: f.reapedCPU, Usage: f.usage, Hosting: f.hosting, Attached: f.attached,
		})
	}
	return exec(lineages)
}

// inherit must precede the first reaping.
func (t *Tracker) inherit(lineage Lineage) *Family {
	var f *Family
	if lineage.Adopted {
		f = t.Adopt(lineage.Origin)
	} else {
		f = t.newFamily(lineage.Origin)
		t.families[f] = struct{}{}
	}
	f.session, f.seen, f.status, f.reapedCPU, f.usage = lineage.Session, lineage.Seen, lineage.Status, lineage.ReapedCPU, lineage.Usage
	f.hosting, f.attached = lineage.Hosting, lineage.Attached
	for _, pid := range lineage.Children {
		t.own(f, pid)
	}
	if f.status != nil {
		close(f.exited)
	}
	return f
}
