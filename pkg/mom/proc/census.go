package proc

import (
	"time"

	"github.com/prometheus/procfs"
)

// Census tells a node's own processes from the machine's others, from outside
// the supervisor. It is not safe for concurrent use.
type Census struct {
	Brand Brand
	known map[lifetime]bool
}

type lifetime struct {
	pid  int
	born time.Duration
}

// Count is what the branded processes have.
type Count struct {
	// CPU includes the children that they have reaped, so it does not fall when a job ends.
	CPU time.Duration
	// Terminals are the device numbers of their controlling terminals.
	Terminals map[uint64]bool
}

// Take scans /proc.
func (c *Census) Take() Count {
	// A new supervisor takes a moment to put the brand on.
	const settling = 10 * time.Second
	count, known, now := Count{Terminals: map[uint64]bool{}}, map[lifetime]bool{}, Uptime()
	entries, _ := procfs.AllProcs() // without /proc no job runs
	for _, entry := range entries {
		stat, err := entry.Stat()
		if err != nil {
			continue
		}
		life := lifetime{entry.PID, time.Duration(stat.Starttime) * tick}
		branded, settled := c.known[life]
		if !settled {
			branded = c.Brand.isOn(process{pid: entry.PID})
		}
		if branded || now-life.born > settling {
			known[life] = branded
		}
		if branded {
			count.CPU += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * tick
			count.Terminals[uint64(uint32(stat.TTY))] = true
		}
	}
	c.known = known
	return count
}
