package contain

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"

	"github.com/peerbatch/peerbatch/pkg/mom/cgroup"
	"github.com/peerbatch/peerbatch/pkg/mom/thrash"
)

// youth spares short jobs the cost of thrash control, and of a quota.
const youth = 500 * time.Millisecond

// pressure is the node's side of thrash control, and belongs to the caller of Balance.
type pressure struct {
	controller thrash.Controller
	looked     time.Time
	lastID     uint64
}

// paging is a cell's side.
type paging struct {
	id      uint64
	last    cgroup.Paging
	granted int64
	// emptied is true once memory has been reclaimed during this suspension.
	emptied bool
}

// Balance looks at the jobs' page faults, sets their soft limits, and says
// what else the node should do. Calls must not overlap.
func (n *Node) Balance() thrash.Verdict {
	p := &n.pressure
	now := time.Now()
	elapsed := now.Sub(p.looked)
	p.looked = now
	n.mu.Lock()
	on, allowance, cells := n.settings.ThrashControl, n.settings.Memory, slices.Collect(maps.Keys(n.cells))
	n.mu.Unlock()
	if !on {
		p.controller = thrash.Controller{}
		return thrash.Verdict{}
	}
	var jobs []thrash.Job
	var held, files int64
	watched := map[uint64]*Cell{}
	for _, c := range cells {
		if now.Sub(c.born) < youth {
			continue
		}
		if job, ok := c.observe(p, elapsed); ok {
			jobs, watched[job.ID] = append(jobs, job), c
			held, files = held+job.Resident, files+job.Resident-job.Fixed
		}
	}
	if len(jobs) > 0 {
		// The jobs' files count as available, and are theirs already.
		allowance = min(allowance, held+max(available(allowance)-files, 0))
	}
	slices.SortFunc(jobs, func(a, b thrash.Job) int { return cmp.Compare(a.ID, b.ID) })
	verdict := p.controller.Look(elapsed, allowance, jobs)
	for _, job := range jobs {
		c := watched[job.ID]
		c.grant(verdict.Grants[job.ID])
		// Left to itself, the kernel would take as much from the jobs that run.
		if surplus := job.Resident - verdict.Grants[job.ID]; verdict.Shed > 0 && job.Suspended && !c.paging.emptied && surplus > 0 {
			c.group.Reclaim(surplus)
			c.paging.emptied = true
		}
		c.paging.emptied = c.paging.emptied && job.Suspended
	}
	return verdict
}

func available(otherwise int64) int64 {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if info, err := fs.Meminfo(); err == nil && info.MemAvailableBytes != nil {
			return int64(*info.MemAvailableBytes)
		}
	}
	return otherwise
}

func (c *Cell) observe(p *pressure, elapsed time.Duration) (thrash.Job, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.group == nil || c.family == nil || c.released {
		return thrash.Job{}, false
	}
	now, err := c.group.Paging()
	if err != nil {
		return thrash.Job{}, false
	}
	if c.paging.id == 0 {
		p.lastID++
		c.paging = paging{id: p.lastID, last: now}
	}
	before := c.paging.last
	c.paging.last = now
	// Reading a file for the first time is no sign of too little memory.
	refaults := now.Refaults - before.Refaults
	return thrash.Job{
		ID: c.paging.id, Resident: now.Resident, Fixed: max(now.Resident-now.Files, 0), Limit: c.seat.Share.Mem, Suspended: c.suspended,
		Stretch: thrash.Stretch{
			Length: elapsed, Faults: min(now.MajorFaults-before.MajorFaults, refaults),
			Fetched: refaults * int64(os.Getpagesize()), Touched: max(now.Resident-now.Idle, 0),
		},
	}, true
}

func (c *Cell) grant(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released || bytes == c.paging.granted {
		return
	}
	c.paging.granted = bytes
	if err := c.group.Grant(bytes); err != nil {
		slog.Warn("cannot set a job's soft limit", "error", err)
	}
}
